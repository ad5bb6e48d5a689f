"""One visit to a case: its arms are set up afresh, and then timed for one block or several."""

import contextlib
import random
import time
from collections.abc import Iterator

from perfkit.engine.arms import Arm, CaseRun
from perfkit.processes.forking import Forker
from perfkit.processes.nvml import multi_process_service
from perfkit.processes.pool import Pool
from perfkit.processes.workers import RowEnded, Worker
from perfkit.protocol import messages
from perfkit.results.model import Process

# Beside another arm, a set-up is taken to wait for that one after this many times its usual time, and these seconds.
_PATIENCE, _LEAST_PATIENCE = 10, 5.0


class ArmsCollide(Exception):
    """An arm failed while another existed. The plan now keeps them apart, and what was being measured is void."""


def starting_order(arms: int, visit: int, seed: str) -> list[int]:
    """The order in which the arms' processes start. It is random, but balanced over every four visits.

    Some pages of memory are slower than others, and the kernel hands those of one block to the next, either in the same
    order or in reverse. By chance alone, one arm would often get them four times in a row, which passes for a change.
    """
    rng = random.Random(f"{seed}/order/{visit // 4}")
    order, shift = rng.sample(range(arms), arms), rng.choice([(0, 0, 1, 1), (0, 1, 1, 0)])[visit % 4]
    return order[shift:] + order[:shift]


class Visit:
    """Gives each block its processes. Several blocks are forked after one set-up, unless each call needs its own."""

    def __init__(self, run: CaseRun, pool: Pool, *, has_several_blocks: bool = False) -> None:
        self._run, self.pool = run, pool
        self._template = run.blocks if has_several_blocks else None
        self._forkers: dict[Arm, Forker] = {}

    def blame(self, arm: Arm, reason: RowEnded) -> None:
        """End an arm, unless the cause may be the existence of another. Then it is tried alone first."""
        run = self._run
        if not run.plan.together or len(run.live) < 2:
            arm.end(reason)
            return
        arm.observe(excludes_others=True)
        run.suspect, run.collision = arm, f"beside another arm, {arm.label} failed with: {reason}"
        run.make_plan()
        raise ArmsCollide

    def start(self, arm: Arm, heap_seed: int) -> tuple[Worker, Process]:
        """A process that has made its first call, and the record for its samples."""
        process = Process(loops=arm.loops, block=self._run.blocks, template=self._template)
        if arm not in self._forkers:
            worker = self._run.open(self.pool, arm, heap_seed=heap_seed)
            try:
                self._set_up(arm, worker)
            except BaseException:
                worker.close()
                raise
            if self._template is None or self._run.plan.calls_once:
                return worker, process
            self._forkers[arm] = Forker(worker, self.pool.workspace)
        return self._forkers[arm].fork(), process

    def _set_up(self, arm: Arm, worker: Worker) -> None:
        run, cost = self._run, arm.seen.calls.cost
        worker.may_freeze = not (arm.seen.traits.accelerator and multi_process_service())
        if run.plan.together and len(run.live) > 1 and arm.seen.set_up_seconds:
            worker.timeout = min(run.timeout, max(_LEAST_PATIENCE, _PATIENCE * (arm.seen.set_up_seconds + cost)))
        start = time.perf_counter()
        run.set_up(worker)
        if not run.plan.calls_once:
            worker.ask(messages.FirstCall())
        arm.observe(set_up_seconds=max(0.0, time.perf_counter() - start - cost))
        worker.timeout = run.timeout

    def finish(self, arm: Arm, worker: Worker) -> None:
        if arm not in self._forkers:
            worker.ask(messages.TearDown())
        # Only a backend that opened the device knows how to reset it.
        if arm.entry.program.device != "cpu" and self._run.plan.together and not (arm.gpu and arm.gpu.is_exclusive):
            self.pool.keep_for_next_case(worker, arm.launch, self._run.job_of(arm, 0))
        else:
            worker.close()

    @contextlib.contextmanager
    def closing(self) -> Iterator[None]:
        try:
            with contextlib.suppress(ArmsCollide):
                yield
                for arm, forker in self._forkers.items():
                    try:
                        if arm.live:
                            forker.worker.ask(messages.TearDown())
                    except RowEnded as reason:
                        self.blame(arm, reason)
            for forker in self._forkers.values():  # those of arms that failed or collided
                forker.worker.abandon()
        finally:
            for forker in self._forkers.values():
                forker.close()
