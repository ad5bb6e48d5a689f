"""One block of one case: a fresh process for each arm, taking turns."""

import contextlib
import random
from collections.abc import Iterator
from dataclasses import dataclass, field

from perfkit.machine.cpus import running_on
from perfkit.measure.arms import UNREACHED, Arm, CaseRun
from perfkit.measure.interrupts import shielded
from perfkit.measure.pacing import Pace
from perfkit.measure.pool import Pool
from perfkit.measure.provenance import check_provenance
from perfkit.measure.workers import RowEnded, Worker
from perfkit.results.model import Block, Process, Status
from perfkit.results.privacy import public_pyperf_metadata
from perfkit.stats import williams
from perfkit.stats.summary import median

_CONTROL_SAMPLES = 5
# A dearer check is repeated after the first block only.
CHEAP_CHECK = 0.02
_TIMER_BOUND = 1e-6


@dataclass
class _Turns:
    process: Process
    worker: Worker | None = None
    faults: list[int] = field(default_factory=list)


class BlockRun:
    def __init__(self, run: CaseRun, pool: Pool, controls: Worker | None, seed: int, start: float) -> None:
        assert run.pace
        self._run, self._pool, self._controls = run, pool, controls
        self._pace: Pace = run.pace
        self._index, self._start = run.blocks, start
        rng = random.Random(f"{seed}/{run.case.name}/{run.blocks}")
        self._heap_seed = rng.getrandbits(32)
        self._arms = rng.sample(run.live, len(run.live))
        seats = rng.sample(range(len(self._arms)), len(self._arms))
        orders = williams.schedule(len(seats), self._pace.rounds_for(run.contest_rows))
        self._schedule = [[seats[place] for place in order] for order in orders]
        self._turns = {arm: _Turns(Process(loops=arm.loops, block=run.blocks)) for arm in self._arms}
        self._control_samples: list[dict[str, float]] = []
        self._rounds_done = 0

    def measure(self) -> None:
        try:
            for arm in self._arms:
                self._start_arm(arm)
            with running_on(self._arms[0].launch.cpus):
                self._take_turns()
            for arm in self._arms:
                self._finish_arm(arm)
        finally:
            with shielded():
                self._record()
                for turns in self._turns.values():
                    if turns.worker:
                        turns.worker.close()

    def _take_turns(self) -> None:
        for _ in range(self._pace.warmups):
            self._round(self._schedule[-1], warmup=True)
        # After whole mirrored pairs only, so that no arm follows the controls more often than its turn.
        stride = 2 * max(1, len(self._schedule) // (2 * _CONTROL_SAMPLES))
        for order in self._schedule:
            self._round(order, warmup=False)
            self._rounds_done += 1
            if self._rounds_done % stride == 0:
                self._time_controls()

    @contextlib.contextmanager
    def _contained(self, arm: Arm) -> Iterator[None]:
        """A failure ends this arm, and the others go on."""
        try:
            yield
        except RowEnded as reason:
            check_provenance(arm, reason.reply)
            arm.end(reason)
            if worker := self._turns[arm].worker:
                worker.close()

    def _start_arm(self, arm: Arm) -> None:
        turns, pace = self._turns[arm], self._pace
        with self._contained(arm):
            worker = turns.worker = self._run.open(self._pool, arm, heap_seed=self._heap_seed)
            worker.ask("set-up", "set_up", threads=arm.launch.threads)
            turns.process.cold = worker.ask("the first call", "first_call")["seconds"]
            if arm.cost < pace.warmup_seconds:
                worker.timeout += pace.warmup_seconds
                worker.ask("warm-up", "warm_up", loops=arm.loops, seconds=pace.warmup_seconds)
                worker.timeout = self._run.timeout
            counts = {"loops": arm.loops, "warmups": pace.warmups, "values": len(self._schedule)}
            worker.ask("starting pyperf", "measure", **counts, rewarm=arm.loops > 1)
            worker.freeze()

    def _round(self, order: list[int], *, warmup: bool) -> None:
        for arm in (self._arms[index] for index in order):
            turns = self._turns[arm]
            if not arm.live or not turns.worker:
                continue
            with self._contained(arm):
                turns.worker.thaw()
                sample = turns.worker.ask("a sample", "go")
                turns.worker.freeze()
                (turns.process.warmups if warmup else turns.process.values).append(sample["seconds"] / arm.loops)
                if not warmup and sample["faults"] is not None:
                    turns.faults.append(sample["faults"])

    def _time_controls(self) -> None:
        if self._controls:
            try:
                self._control_samples.append(self._controls.ask("the controls", "controls")["seconds"])
            except RowEnded:
                self._controls = None

    def _finish_arm(self, arm: Arm) -> None:
        worker, row = self._turns[arm].worker, arm.row
        if not arm.live or not worker:
            return
        with self._contained(arm):
            worker.thaw()
            reply = worker.ask("finishing the pyperf run", "go")
            row.affinity, row.gc = reply["affinity"], reply["gc"]
            row.process_memory = max(row.process_memory or 0, reply["memory"] or 0) or None
            arm.side.result.pyperf_metadata = public_pyperf_metadata(reply["metadata"])
            if self._index == 0 or arm.check_cost < CHEAP_CHECK:
                self._check_again(arm, worker)
            worker.close()

    def _check_again(self, arm: Arm, worker: Worker) -> None:
        try:
            worker.ask("the check after timing", "check_again")
        except RowEnded as reason:
            if reason.status is not Status.WRONG:
                raise
            message = f"right at first, but after timing {reason}; reset it in `before`, or set `stateful = true`"
            raise RowEnded(reason.status, reason.code, message, reason.reply) from None
        if self._index == 0 and arm.side.place.root:
            check_provenance(arm, worker.ask("the check after timing", "provenance"))

    def _record(self) -> None:
        """After an interrupt, the rounds that were completed."""
        if not self._rounds_done:
            return
        for arm, turns in self._turns.items():
            process, row = turns.process, arm.row
            del process.values[self._rounds_done :]
            if not process.values:
                continue
            if turns.faults:
                process.faults = sum(turns.faults) / len(turns.faults) / process.loops
            row.processes.append(process)
            if arm.live and UNREACHED in row.notes:
                row.status = Status.OK
                row.notes.remove(UNREACHED)
            alone = arm.entry.program.before or arm.entry.program.cache == "cold"
            if arm.live and alone and median(process.values) < _TIMER_BOUND:
                arm.note("timer-bound", "calls under 1 µs are timed one by one here, so much of this is the clock")
        samples = self._control_samples
        block = Block(
            index=self._index,
            start=round(self._start, 3),
            arms=[arm.label for arm in self._arms],
            rounds=" ".join(",".join(map(str, order)) for order in self._schedule[: self._rounds_done]),
            controls={name: median([sample[name] for sample in samples]) for name in (samples[0] if samples else ())},
        )
        for side in {id(arm.side): arm.side for arm in self._run.arms}.values():
            side.result.blocks.setdefault(self._run.case.name, []).append(block)
        self._run.blocks += 1
