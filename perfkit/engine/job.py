"""What one job of a run owns: its CPUs, its processes and its controls. It takes one step of one case at a time."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from perfkit.engine import schedule
from perfkit.engine.arm_trial import Reaches
from perfkit.engine.arms import CaseRun
from perfkit.engine.block import run_block
from perfkit.engine.schedule import Need
from perfkit.engine.state import CaseState
from perfkit.engine.trial import Trials
from perfkit.judge.policy import Policy
from perfkit.processes.interrupts import shielded
from perfkit.processes.pool import Launch, Pool
from perfkit.processes.workers import RowEnded, Worker
from perfkit.processes.workspace import Workspace
from perfkit.protocol.messages import TimeControls
from perfkit.protocol.profiles import Profile
from perfkit.suite.model import Suite


class Job:
    def __init__(
        self,
        suite: Suite,
        workspace: Workspace,
        nvml: Any,
        cpus: tuple[int, ...] | None,
        reaches: Reaches | None,
        profile: Profile | None,
        is_controlled: bool,
    ) -> None:
        """Without `cpus`, each case keeps those that were planned for it."""
        self._cpus, self._profile, self._is_controlled = cpus, profile, is_controlled
        self._pool, self._control_pool = Pool(workspace), Pool(workspace)
        self._trials = Trials(suite, self._pool, nvml, reaches, is_for_profile=bool(profile))
        self._controls: dict[tuple[int, ...], Worker] = {}
        self._has_timed = False
        self._cases = 1  # of this sweep

    def begin_sweep(self, states: Sequence[CaseState], *, is_timed: bool, is_for_later: bool) -> None:
        """End the processes that have served these cases before, since every process has a speed of its own."""
        self._cases = len(states)
        programs = [arm.entry.program for state in states for arm in state.live]
        if is_timed:
            unshared = _unshared(states, list(map(self._launches_of, states)), is_for_later=is_for_later)
            # A trial is no sample, so the interpreters of the first trials serve the first blocks too.
            self._pool.begin_sweep(programs, unshared.__contains__, has_new_seed=self._has_timed)
            self._has_timed = True
            if is_for_later:
                self._end_controls()
        else:  # the outputs of two sides can be compared only under one hash seed
            has_sides = bool(states[0].arms[0].side.result.side)
            self._pool.begin_sweep(programs, lambda _: has_sides, has_new_seed=False)

    def _launches_of(self, state: CaseState) -> list[Launch]:
        launches = [arm.launch for arm in state.arms]
        if self._cpus is None:
            return launches
        return [replace(launch, cpus=self._cpus[: launch.threads or 1]) for launch in launches]

    def take_step(self, run: CaseRun, need: Need, policy: Policy, start: float) -> None:
        """Take a case's next step, and account for its time. `start` is the time of the run so far."""
        for arm, launch in zip(run.arms, self._launches_of(run.state), strict=True):
            arm.update(launch=launch)
        began, started = time.perf_counter(), self._pool.start_up_seconds
        if need is Need.BLOCK:
            self._visit(run, policy, start - began)
        elif need is Need.TRIAL:
            self._trials.hold(run)
        elif wanted := schedule.watch_wanted(run.state, policy):
            self._trials.watch(run, *wanted)
        # Whichever case comes first starts the processes that the whole sweep shares.
        own = time.perf_counter() - began - (self._pool.start_up_seconds - started)
        shared, effort = self._pool.start_up_seconds / self._cases, run.state.effort
        if need is Need.BLOCK:
            effort = replace(
                effort, visits=effort.visits + 1, seconds=effort.seconds + own + shared, last_visit_seconds=own + shared
            )
        else:
            effort = replace(effort, trial_seconds=(effort.trial_seconds or 0) + own + shared)
        run.update(effort=replace(effort, start_up_seconds=shared))

    def _visit(self, run: CaseRun, policy: Policy, clock_offset: float) -> None:
        controls = self._controls_for(run) if self._is_controlled else None
        blocks, rounds = schedule.size_of_visit(run.state, policy)
        template = len(run.state.blocks) if blocks > 1 and not run.plan.blocks_are_independent else None
        for _ in range(1 if self._profile else blocks):
            if run.live:
                start = time.perf_counter() + clock_offset
                run_block(run, self._pool, rounds, start, template, controls, self._profile)

    def _controls_for(self, run: CaseRun) -> Worker | None:
        arm = run.live[0]
        launch = replace(arm.state.launch, threads=1, env=(), preload=(), pins_late=False)
        if launch.cpus not in self._controls:
            try:
                worker = self._control_pool.start(run.start_of(arm, 0, launch), from_template=False)
                self._controls[launch.cpus] = worker
                worker.ask(TimeControls())
            except RowEnded:
                return None
        return self._controls[launch.cpus]

    def _end_controls(self) -> None:
        while self._controls:
            self._controls.popitem()[1].close()

    def close(self) -> None:
        with shielded():
            self._end_controls()
            self._control_pool.close()
            self._pool.close()


def _unshared(states: Sequence[CaseState], launches: Sequence[list[Launch]], *, is_for_later: bool) -> set[Launch]:
    """Return the launches whose interpreters must be new for each block.

    The layout and hash seed of an interpreter cancel only where it serves both arms of a comparison.
    """
    unshared = set()
    for state, own in zip(states, launches, strict=True):
        pairs = state.judged_pairs
        unshared |= {own[index] for pair in pairs if own[pair[0]] != own[pair[1]] for index in pair}
        if pairs or is_for_later:
            paired = {index for pair in pairs for index in pair}
            unshared |= {own[index] for index, arm in enumerate(state.arms) if not arm.ending and index not in paired}
    return unshared
