"""One block of one case: a fresh process for each arm, taking turns."""

import contextlib
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

from perfkit.engine import williams
from perfkit.engine.arms import UNREACHED, Arm, CaseRun
from perfkit.engine.audit import BlockAudit
from perfkit.engine.findings import explain_turns
from perfkit.engine.visit import ArmsCollide, Visit, starting_order
from perfkit.processes import interrupts
from perfkit.processes.cpus import running_on
from perfkit.processes.interrupts import shielded
from perfkit.processes.workers import RowEnded, Worker
from perfkit.protocol import messages
from perfkit.protocol.metrics import METRICS
from perfkit.results.model import Block, GpuState, Process, Reading, Status
from perfkit.results.privacy import public_pyperf_metadata

# So many times in a block are enough for the controls to meet the machine's best speed, if the rows do.
_CONTROL_SAMPLES = 5


@dataclass
class _Turns:
    process: Process
    worker: Worker | None = None
    samples: list[messages.Sample] = field(default_factory=list)


class BlockRun:
    def __init__(
        self,
        run: CaseRun,
        visit: Visit,
        rounds: int,
        start: float = 0.0,
        controls: Worker | None = None,
        profile: messages.Profile | None = None,
    ) -> None:
        self._run, self._visit, self._controls, self._profile = run, visit, controls, profile
        self._plan, self._index, self._start, seed = run.plan, run.blocks, start, run.settings.seed or 0
        rng = random.Random(f"{seed}/{run.case.name}/{run.blocks}")
        self._heap_seed = rng.getrandbits(32)
        self._arms = [run.live[i] for i in starting_order(len(run.live), run.visits, f"{seed}/{run.case.name}")]
        self._arms.sort(key=lambda arm: arm is not run.suspect)
        if run.plan.audited_samples and not run.plan.together:  # the others need the reference's results
            self._arms.sort(key=lambda arm: arm.baseline is not None)
        self._skipped_samples = rng.randrange(self._plan.rounds) if self._plan.random_start else 0
        self._schedule = list(map(list, williams.schedule(len(self._arms), rounds)))
        if run.script:
            self._follow(run.script[run.blocks])
        self._turns = {arm: _Turns(Process(loops=arm.loops, block=run.blocks)) for arm in self._arms}
        self._audit = BlockAudit(run, len(self._schedule)) if run.plan.audited_samples and not profile else None
        self._control_samples: list[dict[str, float]] = []
        self._rounds_run: list[list[int]] = []

    def _follow(self, block: Block) -> None:
        """A recorded block's schedule, if the same arms are here to keep it."""
        by_label = {arm.label: arm for arm in self._arms}
        orders = [word.split(",") for word in block.rounds.split()]
        everyone = {str(index) for index in range(len(by_label))}
        whole = all(len(order) == len(everyone) and set(order) == everyone for order in orders)
        if orders and whole and sorted(block.arms) == sorted(by_label):
            self._arms = [by_label[label] for label in block.arms]
            self._schedule = [list(map(int, order)) for order in orders]

    def measure(self) -> dict[Arm, list[messages.Sample]]:
        try:
            for group in [self._arms] if self._plan.together else [[arm] for arm in self._arms]:
                self._measure_together(group)
            self._after_trying_alone()
        except ArmsCollide:
            self._rounds_run.clear()
            for turns in self._turns.values():
                if turns.worker:
                    turns.worker.abandon()
            raise
        finally:
            with shielded():
                self._record()
                if self._audit:
                    self._audit.close()
                for turns in self._turns.values():
                    if turns.worker:
                        turns.worker.close()
        return {arm: turns.samples for arm, turns in self._turns.items()}

    def _after_trying_alone(self) -> None:
        """An arm that failed beside another has now been tried alone. If it failed again, the others may meet."""
        run = self._run
        if run.suspect and run.live:
            run.make_plan()
            explain_turns(run)
        run.suspect = None

    def _measure_together(self, group: list[Arm]) -> None:
        # Before this block's processes are among them.
        counts = {arm: arm.gpu.count_processes() for arm in group if arm.gpu}
        neighbours = {arm: count and max(0, count - self._visit.pool.spares) for arm, count in counts.items()}
        for arm in group:
            self._start_arm(arm)
        before = {arm: GpuState(**arm.gpu.read()) for arm in group if arm.gpu}
        with running_on(() if self._plan.all_cpus else group[0].launch.cpus):
            self._take_turns([[index for index in order if self._arms[index] in group] for order in self._schedule])
        for arm in group:
            if arm.gpu:
                state = self._turns[arm].process.gpu = GpuState(**arm.gpu.read(), other_processes=neighbours[arm])
                if state.throttle_reasons is not None:
                    state.throttle_reasons |= before[arm].throttle_reasons or 0
        for arm in sorted(group, key=lambda arm: bool(self._audit and arm.baseline)):
            self._finish_arm(arm)

    def _take_turns(self, schedule: list[list[int]]) -> None:
        for _ in range(self._plan.warmups):
            self._round(schedule[-1], warmup=True)
        # After whole mirrored pairs only, so that no arm follows the controls more often than its turn.
        stride = 2 * math.ceil(len(schedule) / (2 * _CONTROL_SAMPLES))
        for number, order in enumerate(schedule, start=1):
            self._round(order, warmup=False)
            self._rounds_run.append(order)
            if number % stride == 0 or len(schedule) == 1:
                self._time_controls()

    @contextlib.contextmanager
    def _contained(self, arm: Arm) -> Iterator[None]:
        """A failure ends this arm, and the others go on."""
        try:
            yield
        except RowEnded as reason:
            self._visit.blame(arm, reason)
            if worker := self._turns[arm].worker:
                worker.close()

    def _start_arm(self, arm: Arm) -> None:
        turns, plan = self._turns[arm], self._plan
        with self._contained(arm):
            worker, turns.process = self._visit.start(arm, self._heap_seed)
            turns.worker = worker
            if self._audit:
                self._audit.begin(arm, worker)
            request = messages.StartSampling(
                loops=arm.loops,
                warmups=plan.warmups,
                values=len(self._schedule),
                cpus=arm.launch.cpus if arm.launch.pins_late and not plan.all_cpus else (),
                # A fork has yet to touch its pages, which its first call would pay for.
                skipped_samples=self._skipped_samples or int(turns.process.template is not None and plan.forks),
                warmup_seconds=plan.warmup_seconds,
                lead_in=plan.lead_in,
                single_calls=plan.single_calls,
                leaves_out_lost_time=plan.leaves_out_lost_time,
                counts_lost_time=bool(self._controls) and (plan.totals == "waits" or not plan.leaves_out_lost_time),
                holds_stream=plan.holds_stream,
                checks_again=plan.checks_every_block or not self._index,
                lists_loaded=bool(arm.side.place.root) and not self._index,
                profile=self._profile,
            )
            worker.ask(request, plan.warmup_seconds + request.skipped_samples * arm.sample_seconds)
            worker.freeze()

    def _turn_seconds(self, arm: Arm) -> float:
        """What a turn is meant to take, which does not count towards the timeout."""
        planned = (self._plan.lead_in or 0) + (self._profile.seconds if self._profile else 0)
        return planned + arm.seen.calls.cost * (arm.loops - 1)

    def _round(self, order: list[int], *, warmup: bool) -> None:
        interrupts.check()
        for arm in (self._arms[index] for index in order):
            turns = self._turns[arm]
            if not arm.live or not turns.worker:
                continue
            with self._contained(arm):
                turns.worker.thaw()
                sample = turns.worker.ask(messages.TakeSample(), self._turn_seconds(arm))
                turns.worker.freeze()
                (turns.process.warmups if warmup else turns.process.values).append(sample.seconds)
                turns.samples += [] if warmup else [sample]

    def _time_controls(self) -> None:
        if self._controls:
            try:
                self._control_samples.append(self._controls.ask(messages.TimeControls()))
            except RowEnded:
                self._controls = None

    def _finish_arm(self, arm: Arm) -> None:
        worker, process, row = self._turns[arm].worker, self._turns[arm].process, arm.row
        if not arm.live or not worker:
            return
        with self._contained(arm):
            worker.thaw()
            try:
                reply = worker.ask(messages.FinishSampling(), self._plan.single_calls * arm.seen.calls.cost)
            except RowEnded as reason:
                if reason.status is not Status.WRONG:
                    raise
                message = f"right at first, but after timing {reason}; reset it in `before`, or set `stateful = true`"
                raise RowEnded(reason.status, reason.code, message, reason.traceback, reason.loaded) from None
            if self._audit and not self._audit.review(arm, worker):
                return
            # Those that came with each turn served only in case of an interrupt.
            process.values, process.warmups = list(reply.values), list(reply.warmups)
            process.lost = round(reply.lost, 3)
            for name, figure in reply.metrics.items():
                if METRICS[name].is_peak:
                    row.metrics[name] = Reading(METRICS[name].unit, max(row.figure(name) or 0, figure))
                else:
                    process.metrics[name] = figure
            row.affinity, row.gc = reply.affinity, reply.gc
            arm.side.result.pyperf_metadata = public_pyperf_metadata(reply.metadata)
            arm.add_notes(reply.notes)
            arm.vouch_for(reply.loaded)
            self._visit.finish(arm, worker)
            self._turns[arm].worker = None

    def _record(self) -> None:
        """After an interrupt, the rounds that were completed."""
        rounds = min((len(turns.process.values) for arm, turns in self._turns.items() if arm.live), default=None)
        if rounds == 0 or not self._rounds_run:
            return
        for arm, turns in self._turns.items():
            process, row = turns.process, arm.row
            process.values = process.values[:rounds]
            if not process.values:
                continue
            row.processes.append(process)
            if arm.live and row.unmeasured:
                row.status, row.unmeasured = Status.OK, False
                row.notes.remove(UNREACHED)
        samples = self._control_samples
        block = Block(
            index=self._index,
            start=round(self._start, 3),
            arms=[arm.label for arm in self._arms],
            rounds=" ".join(",".join(map(str, order)) for order in self._rounds_run),
            controls={name: median([sample[name] for sample in samples]) for name in (samples[0] if samples else ())},
            control_floors={name: min(sample[name] for sample in samples) for name in (samples[0] if samples else ())},
        )
        for side in {id(arm.side): arm.side for arm in self._run.arms}.values():
            side.result.blocks.setdefault(self._run.case.name, []).append(block)
        self._run.blocks += 1
