"""One visit to a case: its arms are set up afresh, and then timed for one block or several."""

import contextlib
import math
import random
import time
from collections.abc import Iterator

from perfkit.judge.policy import Policy
from perfkit.machine.nvml import multi_process_service
from perfkit.measure.arms import Arm, CaseRun
from perfkit.processes.forking import Forker
from perfkit.processes.pool import Pool
from perfkit.processes.workers import RowEnded, Worker
from perfkit.results.model import Process
from perfkit.worker import protocol

# Set-up that takes longer than this, for all arms together, serves several blocks.
_SLOW_SET_UP = 0.3
_MOST_FORKS = 8
_PROCESS_SECONDS = 0.015  # to fork a process, warm it up and end it
# With a fixed number of blocks, the set-ups that they are spread over. A verdict needs more than a lone figure does.
_SET_UPS_WHEN_JUDGED, _SET_UPS_OTHERWISE = 5, 3


def blocks_in_visit(run: CaseRun, policy: Policy, import_seconds: float) -> int:
    """More than one where set-up is slow. `import_seconds` is each arm's share of the time to make a template."""
    assert run.pace
    overhead = sum(arm.set_up_seconds + import_seconds for arm in run.live)
    block = sum(_PROCESS_SECONDS + max(arm.cost * arm.loops, 0.001) * (run.pace.rounds + 2) for arm in run.live)
    if overhead < max(_SLOW_SET_UP, block):
        return 1
    if run.contests and not (policy.blocks or run.script):
        # Sampling gets a quarter of the set-up's time, and as much as the set-up once the verdict proves hard.
        return max(1, min(_MOST_FORKS, int(overhead / block / (4 if run.visits < 3 else 1))))
    limit = len(run.script) or policy.block_limit(judged=False)
    return min(limit - run.blocks, math.ceil(limit / (_SET_UPS_WHEN_JUDGED if run.contests else _SET_UPS_OTHERWISE)))


def starting_order(arms: int, visit: int, seed: str) -> list[int]:
    """The order in which the arms' processes start. It is random, but balanced over every four visits.

    Some pages of memory are slower than others, and the kernel hands those of one block to the next, either in the same
    order or in reverse. By chance alone, one arm would often get them four times in a row, which passes for a change.
    """
    rng = random.Random(f"{seed}/order/{visit // 4}")
    order, shift = rng.sample(range(arms), arms), rng.choice([(0, 0, 1, 1), (0, 1, 1, 0)])[visit % 4]
    return order[shift:] + order[:shift]


class Visit:
    """Gives each block its processes. They are forked after one set-up if there are to be several blocks."""

    def __init__(self, run: CaseRun, pool: Pool, *, forks: bool) -> None:
        self._run, self.pool = run, pool
        self._template = run.blocks if forks else None
        self._forkers: dict[Arm, Forker] = {}

    def start(self, arm: Arm, heap_seed: int) -> tuple[Worker, Process]:
        """A process that has made its first call, and the record for its samples."""
        process = Process(loops=arm.loops, block=self._run.blocks, template=self._template)
        if arm not in self._forkers:
            worker = self._run.open(self.pool, arm, heap_seed=heap_seed)
            try:
                worker.may_freeze = not (arm.traits.accelerator and multi_process_service())
                start = time.perf_counter()
                arm.set_up(worker)
                cold = worker.ask(protocol.FirstCall())
                arm.set_up_seconds = max(0.0, time.perf_counter() - start - arm.cost)
            except BaseException:
                worker.close()
                raise
            if arm.traits.accelerator:  # only the trial had an empty kernel cache
                process.metrics |= {"cold": arm.cold} if arm.cold and not self._run.blocks else {}
            elif not arm.manner.starts_processes:
                process.metrics["cold"] = cold
            if self._template is None:
                return worker, process
            self._forkers[arm] = Forker(worker, self.pool.workspace)
        return self._forkers[arm].fork(), process

    def finish(self, arm: Arm, worker: Worker) -> None:
        if arm not in self._forkers:
            worker.ask(protocol.TearDown())
        if arm.traits.accelerator and not (arm.gpu and arm.gpu.is_exclusive):
            self.pool.keep_for_next_case(worker, arm.launch, self._run.job_of(arm, 0))
        else:
            worker.close()

    @contextlib.contextmanager
    def closing(self) -> Iterator[None]:
        try:
            yield
            for arm, forker in self._forkers.items():
                try:
                    if arm.live:
                        forker.worker.ask(protocol.TearDown())
                except RowEnded as reason:
                    arm.end(reason)
        finally:
            for forker in self._forkers.values():
                forker.close()
