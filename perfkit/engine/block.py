"""One block of one case: a fresh process for each arm, taking turns. This is the only place where samples are taken."""

import contextlib
import math
import random
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from statistics import median

from perfkit.engine import williams
from perfkit.engine.arms import Arm, CaseRun
from perfkit.engine.audit import BlockAudit
from perfkit.engine.findings import explain_turns
from perfkit.processes import interrupts
from perfkit.processes.interrupts import shielded
from perfkit.processes.nvml import multi_process_service
from perfkit.processes.pool import Pool
from perfkit.processes.workers import RowEnded, Worker
from perfkit.protocol import messages
from perfkit.protocol.metrics import METRICS
from perfkit.protocol.pinning import running_on
from perfkit.protocol.profiles import Profile
from perfkit.results.model import Block, GpuState, Process, Reading, Status
from perfkit.results.privacy import public_pyperf_metadata

# So many times in a block are enough for the controls to meet the machine's best speed, if the rows do.
_CONTROL_SAMPLES = 5
# Beside another arm, a set-up is taken to wait for that one after this many times its usual time, and these seconds.
_PATIENCE, _LEAST_PATIENCE = 10, 5.0
# The seconds of a turn within a slow call. Shorter turns leave the caches colder, and longer ones share less noise.
_TURN = 0.01


class _ArmsCollide(Exception):
    """An arm was disturbed by another or by its pauses. The plan now prevents that, and the block is void."""


def run_block(
    run: CaseRun,
    pool: Pool,
    rounds: int,
    start: float = 0.0,
    template: int | None = None,
    controls: Worker | None = None,
    profile: Profile | None = None,
) -> None:
    """Add a block to the case. `template` is the first of the blocks that this one is not independent of."""
    with contextlib.suppress(_ArmsCollide):
        _Block(run, pool, rounds, template, controls, profile).measure(start)


def starting_order(arms: int, block: int, seed: str) -> list[int]:
    """Return the order in which the arms' processes start. It is random, but balanced over every four blocks.

    Some pages of memory are slower than others, and the kernel hands those of one block to the next, either in the same
    order or in reverse. By chance alone, one arm would often get them four times in a row, which passes for a change.
    """
    rng = random.Random(f"{seed}/order/{block // 4}")
    order, shift = rng.sample(range(arms), arms), rng.choice([(0, 0, 1, 1), (0, 1, 1, 0)])[block % 4]
    return order[shift:] + order[:shift]


@dataclass
class _Turns:
    process: Process
    worker: Worker | None = None
    samples: list[messages.Sample] = field(default_factory=list)


class _Block:
    def __init__(
        self,
        run: CaseRun,
        pool: Pool,
        rounds: int,
        template: int | None,
        controls: Worker | None,
        profile: Profile | None,
    ) -> None:
        self._run, self._pool, self._controls, self._profile = run, pool, controls, profile
        self._plan, self._index, seed = run.plan, len(run.state.blocks), run.settings.seed or 0
        rng = random.Random(f"{seed}/{run.case.name}/{self._index}")
        self._heap_seed = rng.getrandbits(32)
        self._arms = [run.live[i] for i in starting_order(len(run.live), self._index, f"{seed}/{run.case.name}")]
        self._arms.sort(key=lambda arm: arm.index != run.state.suspect)
        if run.plan.audited_samples and not run.plan.together:  # the others need the reference's results
            self._arms.sort(key=lambda arm: arm.baseline is not None)
        self._skipped_samples = rng.randrange(self._plan.rounds) if self._plan.random_start else 0
        self._schedule = list(map(list, williams.schedule(len(self._arms), rounds)))
        if run.state.script:
            self._follow(run.state.script[self._index])
        self._turns = {
            arm: _Turns(Process(loops=arm.state.loops, block=self._index, template=template)) for arm in self._arms
        }
        self._audit = BlockAudit(run, len(self._schedule)) if run.plan.audited_samples and not profile else None
        self._control_samples: list[dict[str, float]] = []
        self._rounds_run: list[list[int]] = []

    def _follow(self, block: Block) -> None:
        """Take a recorded block's schedule, if the same arms are here to keep it."""
        by_label = {arm.state.label: arm for arm in self._arms}
        orders = [word.split(",") for word in block.rounds.split()]
        everyone = {str(index) for index in range(len(by_label))}
        whole = all(len(order) == len(everyone) and set(order) == everyone for order in orders)
        if orders and whole and sorted(block.arms) == sorted(by_label):
            self._arms = [by_label[label] for label in block.arms]
            self._schedule = [list(map(int, order)) for order in orders]

    def measure(self, start: float) -> None:
        run = self._run
        try:
            if self._plan.together:
                self._pool.prepare([run.start_of(arm, self._heap_seed) for arm in self._arms])
            for group in [self._arms] if self._plan.together else [[arm] for arm in self._arms]:
                self._measure_together(group)
            # An arm that failed beside another has now been tried alone. If it failed again, the others may meet.
            if run.state.suspect is not None and run.live:
                run.make_plan()
                explain_turns(run)
            run.update(suspect=None)
        except _ArmsCollide:
            self._rounds_run.clear()
            for turns in self._turns.values():
                if turns.worker:
                    turns.worker.abandon()
            raise
        finally:
            with shielded():
                self._record(start)
                if self._audit:
                    self._audit.close()
                for turns in self._turns.values():
                    if turns.worker:
                        turns.worker.close()

    def _measure_together(self, group: list[Arm]) -> None:
        gpus = {arm: gpu for arm in group if (gpu := arm.state.gpu)}
        counts = {arm: gpu.count_processes() for arm, gpu in gpus.items()}  # before this block's are among them
        neighbours = {arm: count and max(0, count - self._pool.spares) for arm, count in counts.items()}
        for batch in [group] if self._plan.overlaps else [[arm] for arm in group]:
            set_up, warm_up = (self._begin_set_up, self._end_set_up), (self._begin_warm_up, self._end_warm_up)
            self._overlap(batch, *set_up, self._call_first, *warm_up)
        before = {arm: GpuState(**gpu.read()) for arm, gpu in gpus.items()}
        # With this thread on their CPUs, those never go idle and slow down between two turns.
        with running_on(() if self._plan.all_cpus else group[0].state.launch.cpus):
            self._take_turns([[index for index in order if self._arms[index] in group] for order in self._schedule])
        for arm, gpu in gpus.items():
            state = self._turns[arm].process.gpu = GpuState(**gpu.read(), other_processes=neighbours[arm])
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
        """End an arm that fails, unless the cause may be the existence of another. Then it is tried alone first."""
        run = self._run
        try:
            yield
        except RowEnded as reason:
            if run.plan.together and len(run.live) > 1:
                arm.observe(excludes_others=not run.plan.overlaps, may_overlap=False)
                run.update(suspect=arm.index, collision=f"beside another arm, {arm.state.label} failed with: {reason}")
                run.make_plan()
                raise _ArmsCollide from None
            arm.end(reason)
            if worker := self._turns[arm].worker:
                worker.close()

    def _overlap(self, arms: list[Arm], *steps: Callable[[Arm, Worker], None]) -> None:
        """Take each step in all the arms before the next step, so that what one step begins runs in all at once."""
        for step in steps:
            for arm in (arm for arm in arms if arm.live):
                with self._contained(arm):
                    step(arm, self._turns[arm].worker or self._open(arm))

    def _open(self, arm: Arm) -> Worker:
        worker = self._turns[arm].worker = self._run.open(self._pool, arm, heap_seed=self._heap_seed)
        worker.may_freeze = not (arm.seen.traits.accelerator and multi_process_service())
        return worker

    def _begin_set_up(self, arm: Arm, worker: Worker) -> None:
        run, usual = self._run, arm.seen.set_up_seconds
        if run.plan.together and len(run.live) > 1 and usual:
            worker.timeout = min(run.timeout, max(_LEAST_PATIENCE, _PATIENCE * (usual + arm.seen.calls.cost)))
        worker.send(run.set_up)

    def _end_set_up(self, arm: Arm, worker: Worker) -> None:
        _, seconds = worker.collect()
        self._turns[arm].process.metrics["setup"] = worker.shared_seconds + seconds
        arm.observe(set_up_seconds=seconds)

    def _call_first(self, arm: Arm, worker: Worker) -> None:
        if self._plan.makes_first_call:
            start = time.perf_counter()
            worker.ask(messages.FirstCall())
            beyond_later_calls = time.perf_counter() - start - arm.seen.calls.cost
            arm.observe(set_up_seconds=arm.seen.set_up_seconds + max(0.0, beyond_later_calls))
        worker.timeout = self._run.timeout
        if self._audit:
            self._audit.begin(arm, worker)

    def _begin_warm_up(self, arm: Arm, worker: Worker) -> None:
        plan, launch = self._plan, arm.state.launch
        request = messages.StartSampling(
            loops=arm.state.loops,
            warmups=plan.warmups,
            values=len(self._schedule),
            cpus=launch.cpus if launch.pins_late and not plan.all_cpus else (),
            skipped_samples=self._skipped_samples,
            warmup_seconds=plan.warmup_seconds,
            lead_in=plan.lead_in,
            single_calls=plan.single_calls,
            leaves_out_lost_time=plan.leaves_out_lost_time,
            counts_lost_time=bool(self._controls) and (plan.totals == "waits" or not plan.leaves_out_lost_time),
            is_paused=plan.pauses_calls,
            holds_stream=plan.holds_stream,
            checks_again=plan.checks_every_block or not self._index,
            lists_loaded=bool(arm.side.place.root) and not self._index,
            profile=self._profile,
        )
        worker.send(request)

    def _end_warm_up(self, arm: Arm, worker: Worker) -> None:
        worker.collect(self._plan.warmup_seconds + self._skipped_samples * arm.seen.calls.cost * arm.state.loops)
        worker.freeze()

    def _begin_preparing(self, _: Arm, worker: Worker) -> None:
        worker.thaw()
        worker.send(messages.Prepare())

    def _end_preparing(self, _: Arm, worker: Worker) -> None:
        worker.collect()
        worker.freeze()

    def _turn_seconds(self, arm: Arm) -> float:
        """Return what a turn is meant to take, which does not count towards the timeout."""
        planned = (self._plan.lead_in or 0) + (self._profile.seconds if self._profile else 0)
        return planned + arm.seen.calls.cost * (arm.state.loops - 1)

    def _round(self, order: list[int], *, warmup: bool) -> None:
        interrupts.check()
        arms = [self._arms[index] for index in order]
        if self._plan.prepares_early:
            self._overlap(arms, self._begin_preparing, self._end_preparing)
        workers = {arm: worker for arm in arms if arm.live and (worker := self._turns[arm].worker)}
        pauses = self._take_turns_within_calls(workers) if self._plan.pauses_calls else {}
        for arm, worker in workers.items():
            with self._contained(arm):
                worker.thaw()
                if arm not in pauses:
                    worker.send(messages.TakeSample())
                sample, turns = worker.collect(self._turn_seconds(arm)), self._turns[arm]
                worker.freeze()
                if sample.waits > pauses.get(arm, 0):  # The call itself waited, which its CPU time leaves out.
                    arm.observe(calls=replace(arm.seen.calls, can_be_paused=False))
                    self._run.make_plan()
                    raise _ArmsCollide
                (turns.process.warmups if warmup else turns.process.values).append(sample.seconds)
                turns.samples += [] if warmup else [sample]

    def _take_turns_within_calls(self, workers: dict[Arm, Worker]) -> dict[Arm, int]:
        """Begin a sample in each arm, and let them run in turns until one is left. Return how often each was paused.

        The machine's speed changes many times during a slow call, and in this way all the arms meet each change.
        """
        pauses, running = dict.fromkeys(workers, 0), deque(workers)
        for arm, worker in workers.items():
            with self._contained(arm):
                worker.send(messages.TakeSample())
        # A call that outlasts this goes on without pauses, under its timeout.
        end = time.perf_counter() + _PATIENCE * sum(arm.seen.calls.cost * arm.state.loops for arm in workers)
        while len(running) > 1 and time.perf_counter() < end:
            interrupts.check()
            worker = workers[arm := running.popleft()]
            worker.thaw()
            if not worker.replies_within(_TURN):
                pauses[arm] += 1
                running.append(arm)
            worker.freeze()
        return pauses

    def _time_controls(self) -> None:
        if self._controls:
            try:
                self._control_samples.append(self._controls.ask(messages.TimeControls()))
            except RowEnded:
                self._controls = None

    def _finish_arm(self, arm: Arm) -> None:
        worker, process = self._turns[arm].worker, self._turns[arm].process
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
            process.lost, metrics = round(reply.lost, 3), dict(arm.state.description.metrics)
            for name, figure in reply.metrics.items():
                if METRICS[name].is_peak:
                    metrics[name] = Reading(METRICS[name].unit, max(arm.state.description.figure(name) or 0, figure))
                else:
                    process.metrics[name] = figure
            arm.describe(metrics=metrics, affinity=reply.affinity, gc=reply.gc)
            arm.side.result.pyperf_metadata = public_pyperf_metadata(reply.metadata)
            arm.add_notes(reply.notes)
            arm.vouch_for(reply.loaded)
            worker.ask(messages.TearDown())
            # Only a backend that opened the device knows how to reset it.
            is_exclusive = arm.state.gpu and arm.state.gpu.is_exclusive
            if arm.entry.program.device != "cpu" and self._plan.together and not is_exclusive:
                self._turns[arm].worker = None
                self._pool.keep_for_next_case(worker, self._run.start_of(arm, 0))
            elif self._plan.overlaps and not self._plan.single_calls:
                worker.kill()  # It is waited for when the block ends.
            else:
                worker.close()

    def _record(self, start: float) -> None:
        """Add the block to the case's state. After an interrupt, it has the rounds that were completed."""
        rounds = min((len(turns.process.values) for arm, turns in self._turns.items() if arm.live), default=None)
        if rounds == 0 or not self._rounds_run:
            return
        for arm, turns in self._turns.items():
            turns.process.values = turns.process.values[:rounds]
            if turns.process.values:
                profiles = (*arm.state.profiles, tuple(turns.samples)) if self._profile else ()
                arm.update(processes=(*arm.state.processes, turns.process), profiles=profiles)
        samples = self._control_samples
        block = Block(
            index=self._index,
            start=round(start, 3),
            arms=[arm.state.label for arm in self._arms],
            rounds=" ".join(",".join(map(str, order)) for order in self._rounds_run),
            controls={name: median([sample[name] for sample in samples]) for name in (samples[0] if samples else ())},
            control_floors={name: min(sample[name] for sample in samples) for name in (samples[0] if samples else ())},
        )
        self._run.update(blocks=(*self._run.state.blocks, block))
