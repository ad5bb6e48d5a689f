"""What one job of a run owns: its CPUs, its processes and its controls. It visits one case at a time."""

import time
from dataclasses import replace
from typing import Any

from perfkit.engine import pacing
from perfkit.engine.arms import DEFAULT_TIMEOUT, CaseRun
from perfkit.engine.block import BlockRun
from perfkit.engine.trial import Trials
from perfkit.engine.visit import Visit
from perfkit.judge.policy import Policy
from perfkit.processes.platforms import abilities
from perfkit.processes.standby import pools_for
from perfkit.processes.workers import RowEnded, Worker
from perfkit.processes.workspace import Workspace
from perfkit.protocol.messages import TimeControls
from perfkit.settings import Settings
from perfkit.suite.model import Suite


class Job:
    def __init__(
        self, suite: Suite, settings: Settings, workspace: Workspace, nvml: Any, cpus: tuple[int, ...] | None
    ) -> None:
        """Without `cpus`, each case keeps those that were planned for it."""
        self._settings, self._cpus = settings, cpus
        self.pool, self._control_pool = pools_for(workspace)
        self._trials = Trials(suite, settings, self.pool, nvml)
        self._controls: dict[tuple[int, ...], Worker] = {}
        self._controlled: set[str] = set()  # the cases that they have served

    def take(self, run: CaseRun) -> None:
        for arm in run.live if self._cpus is not None else ():
            arm.launch = replace(arm.launch, cpus=(self._cpus or ())[: arm.launch.threads])
        self.pool.begin(run.case.name, keep=run.shared_launches)

    def hold_trial(self, run: CaseRun) -> None:
        start, spent = time.perf_counter(), self.pool.start_up_seconds
        self._trials.hold(run)
        run.trial_seconds = time.perf_counter() - start - (self.pool.start_up_seconds - spent)

    def visit(self, run: CaseRun, policy: Policy, siblings: int, start: float, *, controlled: bool) -> None:
        """`siblings` is the number of unfinished cases that share its imports, and `start` the run's time so far."""
        controls = self._controls_for(run) if controlled else None
        began, spent = time.perf_counter(), self.pool.start_up_seconds
        blocks = pacing.blocks_in_visit(run, policy, self.import_seconds(run) / siblings)
        is_split = blocks > 1 and (run.plan.forks or run.plan.calls_once) and abilities().fork
        if blocks == 1:
            rounds = pacing.rounds_for(run.plan, run.contest_rows, policy)
        else:  # what cannot be forked gets one longer block instead, unless the blocks were counted out
            is_counted = policy.blocks or self._settings.rounds or not run.contests
            rounds = run.plan.rounds * (1 if is_split or is_counted else blocks)
        visit = Visit(run, self.pool, has_several_blocks=is_split)
        with visit.closing():
            for _ in range(blocks if is_split else 1):
                if run.live:
                    now = start + time.perf_counter() - began
                    BlockRun(run, visit, rounds, now, controls).measure()
        run.visit_seconds = time.perf_counter() - began - (self.pool.start_up_seconds - spent)
        run.visits, run.seconds = run.visits + 1, run.seconds + run.visit_seconds

    def import_seconds(self, run: CaseRun) -> float:
        return max((self.pool.template_seconds.get(arm.entry.program.shared, 0) for arm in run.live), default=0)

    def _controls_for(self, run: CaseRun) -> Worker | None:
        """A new process each time the cases have gone round, since any one process has a speed of its own."""
        arm = run.live[0]
        launch = replace(arm.launch, threads=1, env=(), preload=(), pins_late=False)
        if run.case.name in self._controlled and run.is_for_later:
            self._end_controls()
        self._controlled.add(run.case.name)
        if launch.cpus not in self._controls:
            try:
                worker = self._control_pool.start(launch, run.job_of(arm, 0), DEFAULT_TIMEOUT, from_template=False)
                self._controls[launch.cpus] = worker
                worker.ask(TimeControls())
            except RowEnded:
                return None
        return self._controls[launch.cpus]

    def _end_controls(self) -> None:
        self._controlled.clear()
        while self._controls:
            self._controls.popitem()[1].close()

    def close(self) -> None:
        self._end_controls()
        self._control_pool.close()
        self.pool.close()
