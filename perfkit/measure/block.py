"""One block of one case: a fresh process for each arm, taking turns."""

import contextlib
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean, median

from perfkit.machine.cpus import running_on
from perfkit.measure.arms import UNREACHED, Arm, CaseRun
from perfkit.measure.pacing import Pace
from perfkit.measure.visit import Visit, starting_order
from perfkit.processes import interrupts
from perfkit.processes.interrupts import shielded
from perfkit.processes.workers import RowEnded, Worker
from perfkit.results.metrics import Metric
from perfkit.results.model import Block, GpuState, Process, Status
from perfkit.results.privacy import public_pyperf_metadata
from perfkit.stats import williams
from perfkit.worker import protocol

_CONTROL_SAMPLES = 5
# A check that takes longer is repeated after the first block only.
CHEAP_CHECK = 0.02
_TIMER_BOUND = 1e-6


@dataclass
class _Turns:
    process: Process
    worker: Worker | None = None
    samples: list[protocol.Sample] = field(default_factory=list)


class BlockRun:
    def __init__(
        self, run: CaseRun, visit: Visit, rounds: int, controls: Worker | None, seed: int, start: float
    ) -> None:
        assert run.pace
        self._run, self._visit, self._controls = run, visit, controls
        self._pace: Pace = run.pace
        self._index, self._start = run.blocks, start
        rng = random.Random(f"{seed}/{run.case.name}/{run.blocks}")
        self._heap_seed = rng.getrandbits(32)
        self._arms = [run.live[i] for i in starting_order(len(run.live), run.visits, f"{seed}/{run.case.name}")]
        # Each block starts at another point of the cycle of rare costs, or it would always meet as many of them.
        self._skipped_samples = (
            rng.randrange(self._pace.rounds) if self._pace.soak_share and not self._pace.lead_in else 0
        )
        self._schedule = list(map(list, williams.schedule(len(self._arms), rounds)))
        if run.script:
            self._follow(run.script[run.blocks])
        self._turns = {arm: _Turns(Process(loops=arm.loops, block=run.blocks)) for arm in self._arms}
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

    def measure(self) -> None:
        try:
            for group in self._groups():
                self._measure_together(group)
        finally:
            with shielded():
                self._record()
                for turns in self._turns.values():
                    if turns.worker:
                        turns.worker.close()

    def _groups(self) -> list[list[Arm]]:
        """The arms that can be alive at once. A GPU in exclusive mode admits one process."""
        exclusive = [arm.gpu.uuid for arm in self._arms if arm.gpu and arm.gpu.is_exclusive]
        if len(exclusive) == len(set(exclusive)):
            return [self._arms]
        for arm in self._arms:
            arm.note("exclusive-gpu", "the GPU admits one process, so the arms took turns by block, which is noisier")
        return [[arm] for arm in self._arms]

    def _measure_together(self, group: list[Arm]) -> None:
        # Before this block's processes are among them.
        counts = {arm: arm.gpu.count_processes() for arm in group if arm.gpu}
        neighbours = {arm: count and max(0, count - self._visit.pool.spares) for arm, count in counts.items()}
        for arm in group:
            self._start_arm(arm)
        before = {arm: GpuState(**arm.gpu.read()) for arm in group if arm.gpu}
        with running_on(group[0].launch.cpus):
            self._take_turns([[index for index in order if self._arms[index] in group] for order in self._schedule])
        for arm in group:
            if arm.gpu:
                state = self._turns[arm].process.gpu = GpuState(**arm.gpu.read(), other_processes=neighbours[arm])
                if state.throttle_reasons is not None:
                    state.throttle_reasons |= before[arm].throttle_reasons or 0
        for arm in group:
            self._finish_arm(arm)

    def _take_turns(self, schedule: list[list[int]]) -> None:
        for _ in range(self._pace.warmups):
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
            arm.end(reason)
            if worker := self._turns[arm].worker:
                worker.close()

    def _start_arm(self, arm: Arm) -> None:
        turns, pace = self._turns[arm], self._pace
        with self._contained(arm):
            worker, turns.process = self._visit.start(arm, self._heap_seed)
            turns.worker = worker
            # A fork has yet to touch its pages, which its first call would pay for.
            batches = self._skipped_samples or int(turns.process.template is not None)
            seconds = pace.warmup_seconds if arm.cost < pace.warmup_seconds else 0
            if batches or seconds:
                worker.ask(protocol.WarmUp(arm.loops, batches, seconds), seconds + batches * self._sample_seconds(arm))
            # One call brings back what the other arm pushed out of the caches, and pays for a GPU's change of process.
            has_batches = any(other.loops > 1 for other in self._arms) and not pace.soak_share
            rewarm = (has_batches or arm.traits.accelerator) and arm.cost < protocol.SLOW_CALL
            lead_in = pace.lead_in if (rewarm or pace.lead_in) and not arm.manner.calls_per_sample else None
            worker.ask(protocol.StartSampling(arm.loops, pace.warmups, len(self._schedule), lead_in))
            worker.freeze()

    def _sample_seconds(self, arm: Arm) -> float:
        """What a sample is expected to take, where that is long."""
        return arm.watched.seconds if arm.watched and self._pace.soak_share else 0.0

    def _round(self, order: list[int], *, warmup: bool) -> None:
        interrupts.check()
        for arm in (self._arms[index] for index in order):
            turns = self._turns[arm]
            if not arm.live or not turns.worker:
                continue
            with self._contained(arm):
                turns.worker.thaw()
                sample = turns.worker.ask(protocol.TakeSample(), self._sample_seconds(arm))
                turns.worker.freeze()
                (turns.process.warmups if warmup else turns.process.values).append(sample.seconds / arm.loops)
                turns.samples += [] if warmup else [sample]

    def _time_controls(self) -> None:
        if self._controls:
            try:
                self._control_samples.append(self._controls.ask(protocol.TimeControls()))
            except RowEnded:
                self._controls = None

    def _finish_arm(self, arm: Arm) -> None:
        worker, row = self._turns[arm].worker, arm.row
        if not arm.live or not worker:
            return
        with self._contained(arm):
            worker.thaw()
            reply = worker.ask(protocol.FinishSampling())
            row.affinity, row.gc = reply.affinity, reply.gc
            arm.learn(worker.ask(protocol.ListNotes()))
            if reply.memory:
                row.metrics["process_memory"] = Metric("bytes", max(row.figure("process_memory") or 0, reply.memory))
            if reply.calls_timed_alone and median(self._turns[arm].process.values) < _TIMER_BOUND:
                arm.note("timer-bound", "calls under 1 µs are timed one by one here, so much of this is the clock")
            arm.side.result.pyperf_metadata = public_pyperf_metadata(reply.metadata)
            if self._index == 0 or arm.check_cost < CHEAP_CHECK:
                self._check_again(arm, worker)
            self._visit.finish(arm, worker)
            self._turns[arm].worker = None

    def _check_again(self, arm: Arm, worker: Worker) -> None:
        try:
            worker.ask(protocol.CheckAgain())
        except RowEnded as reason:
            if reason.status is not Status.WRONG:
                raise
            message = f"right at first, but after timing {reason}; reset it in `before`, or set `stateful = true`"
            raise RowEnded(reason.status, reason.code, message, reason.traceback, reason.loaded) from None
        if self._index == 0 and arm.side.place.root:
            arm.vouch_for(worker.ask(protocol.ListLoaded()))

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
            for name in turns.samples[0].metrics:
                typical = fmean if name == "faults" else median  # faults come in bursts, which a median would miss
                process.metrics[name] = typical([sample.metrics[name] for sample in turns.samples]) / process.loops
            row.processes.append(process)
            if arm.live and UNREACHED in row.notes:
                row.status = Status.OK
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
