"""The run as a whole: sweeps over the cases, one block each, until every case is done or the budget is spent."""

import functools
import shutil
import time
from collections.abc import Callable, Container
from dataclasses import replace
from statistics import fmean

from perfkit._quantities import format_seconds, plural
from perfkit.judge.paired import is_settled
from perfkit.judge.policy import Policy
from perfkit.machine import locks, nvml, platforms
from perfkit.measure import pacing
from perfkit.measure.arms import DEFAULT_TIMEOUT, CaseRun, plan_case, resources_of
from perfkit.measure.block import CHEAP_CHECK, BlockRun
from perfkit.measure.progress import Observer, Position
from perfkit.measure.throttle import PROGRESS_SHARE, SAVING_SHARE, Throttle
from perfkit.measure.trial import Trials
from perfkit.processes.interrupts import shielded
from perfkit.processes.pool import Launch, Pool
from perfkit.processes.workers import RowEnded, Worker
from perfkit.processes.workspace import Workspace
from perfkit.results.model import Result, Settings, Status
from perfkit.sides.side import Side
from perfkit.suite.model import Case, Suite
from perfkit.worker.protocol import TimeControls

# Calls this slow make a run long enough to warn of.
_ANNOUNCED_CALL = 0.25
_FIRST_REPLACEMENT = 2


class Engine:
    def __init__(
        self,
        suite: Suite,
        cases: list[Case],
        sides: list[Side],
        settings: Settings,
        workspace: Workspace,
        observer: Observer,
    ) -> None:
        self._sides, self._settings, self._observer = sides, settings, observer
        self._pool = Pool(workspace)
        self._suite = suite
        data = workspace.folder / "data"
        self.runs = [plan_case(suite, case, sides, settings, data / str(i)) for i, case in enumerate(cases)]
        for side in sides:
            side.result.rows = [arm.row for run in self.runs for arm in run.arms if arm.side is side]
            side.result.complete = False
            for limitation in platforms.limitations():
                side.result.add_note("platform", f"on this platform {limitation}")
        self._controls: dict[tuple[int, ...], Worker] = {}
        self._saving, self._progress = Throttle(SAVING_SHARE), Throttle(PROGRESS_SHARE)
        self._policy = Policy.for_run(settings)
        self._began = time.perf_counter()
        self._start_up_seconds = 0.0

    def resume(self, earlier: Result) -> None:
        """Take over what an interrupted run of the same cases had measured."""
        (side,) = self._sides
        rows = {row.key: row for row in earlier.rows}
        side.result.blocks, side.result.comparisons = earlier.blocks, earlier.comparisons
        self._policy = replace(self._policy, comparisons=earlier.comparisons or 1)
        for run in self.runs:
            run.blocks = len(earlier.blocks.get(run.case.name, ()))
            for arm in run.arms:
                if (row := rows.get(arm.row.key)) and not row.unmeasured:
                    arm.row, arm.live = row, row.status is Status.OK
            run.choose_baselines()
            run.done = self._is_done(run)
        side.result.rows = [arm.row for run in self.runs for arm in run.arms]

    def repeat(self, original: Result) -> None:
        """Keep to the blocks, rounds and loop counts of another run of the same cases."""
        rows = {row.key: row for row in original.rows}
        for run in self.runs:
            blocks = original.blocks.get(run.case.name, [])
            run.script = [block for block in blocks if block.recording == blocks[0].recording]
            for arm in run.arms:
                if (row := rows.get(arm.row.key)) and row.processes:
                    arm.scripted_loops = max(1, row.processes[0].loops)

    def run(self, save: Callable[[], None]) -> None:
        """Fill in the sides' results. An interrupt leaves them saved and marked incomplete, and is raised."""
        earlier_seconds = self._sides[0].result.recordings[-1].seconds or 0
        with locks.reserve(resources_of(self.runs), self._observer.say), nvml.library() as library:
            self._trials = Trials(self._suite, self._settings, self._pool, library)
            self._began = time.perf_counter()
            try:
                with shielded():
                    self._saving.if_due(save)
                while open_runs := [run for run in self.runs if not run.done]:
                    self._sweep(open_runs, save)
                for side in self._sides:
                    side.result.complete = True
            finally:
                with shielded():
                    self._end_sweep()
                    for side in self._sides:
                        recording = side.result.recordings[-1]
                        recording.seconds = round(earlier_seconds + self._elapsed(), 3)
                    save()

    def _elapsed(self) -> float:
        return time.perf_counter() - self._began

    def _sweep(self, runs: list[CaseRun], save: Callable[[], None]) -> None:
        spent = self._pool.start_up_seconds
        for run in runs:
            if self._over_budget(run):
                self._stop_for_budget(run)
                continue
            self._progress.if_due(functools.partial(self._report_position, run))
            before = run.live
            if run.pace is None:
                self._begin_case(run)
            if run.live:
                self._measure_block(run)
            for arm in before:
                if arm.row.status in (Status.FAILED, Status.WRONG):
                    self._observer.say(f"{run.case.name}/{arm.label} {arm.row.status}: {arm.row.notes[0].message}")
            self._count_comparisons()
            run.done = self._is_done(run)
            self._drop_unneeded_data(run)
            with shielded():
                self._saving.if_due(save)
        self._end_sweep(keep=self._reusable(runs))
        self._start_up_seconds = self._pool.start_up_seconds - spent

    def _is_done(self, run: CaseRun) -> bool:
        if run.script:
            return not run.live or run.blocks >= len(run.script)
        return not run.live or is_settled(run.contest_rows, run.blocks, self._policy)

    def _end_sweep(self, keep: Container[Launch] = ()) -> None:
        while self._controls:
            self._controls.popitem()[1].close()
        self._pool.refresh(keep)

    def _reusable(self, runs: list[CaseRun]) -> set[Launch]:
        """An interpreter that is slow to start is kept if it serves both arms of each of its comparisons.

        Its layout and hash seed then cancel. It is still replaced before the first checkpoint, and after each.
        """
        blocks = max(run.blocks for run in runs)
        if blocks == _FIRST_REPLACEMENT or self._policy.is_checkpoint(blocks):
            return set()
        runs = [run for run in runs if not run.done]
        shared = {arm for run in runs for pair in run.contests if pair[0].launch == pair[1].launch for arm in pair}
        unshared = {a.launch for run in runs for pair in run.contests if pair[0].launch != pair[1].launch for a in pair}
        alone = {arm.launch for run in runs for arm in run.live if arm not in shared}
        return {arm.launch for arm in shared if arm.launch.is_slow_to_start} - unshared - alone

    def _begin_case(self, run: CaseRun) -> None:
        self._trials.hold(run)
        if not run.live:
            return
        costs = [arm.cost for arm in run.live]
        if self._settings.smoke:
            run.pace = pacing.SMOKE
            return
        run.pace = pacing.pace_for(costs, run.case.benchmark.table, self._settings, run.traits)
        if max(costs) >= _ANNOUNCED_CALL:
            block = sum(costs) * (1 + run.pace.warmups + run.pace.rounds)
            blocks = self._policy.next_stop(0, judged=bool(run.contests))
            self._observer.say(
                f"{run.case.name} takes {format_seconds(max(costs))} a call, so {plural(blocks, 'block')} of "
                f"{plural(run.pace.rounds, 'round')} will take {format_seconds(block * blocks)}; --budget limits that"
            )

    def _measure_block(self, run: CaseRun) -> None:
        controls = self._controls_for(run.live[0].launch)
        started, spent = self._elapsed(), self._pool.start_up_seconds
        BlockRun(run, self._pool, self._policy, controls, self._settings.seed or 0, started).measure()
        run.block_seconds = self._elapsed() - started - (self._pool.start_up_seconds - spent)

    def _controls_for(self, launch: Launch) -> Worker | None:
        """Two sides that take turns need none."""
        if len(self._sides) > 1 or self._settings.smoke:
            return None
        if launch.cpus not in self._controls:
            try:
                worker = self._pool.start(replace(launch, threads=1, env=(), preload=()), self._sides[0].place)
                worker.timeout = DEFAULT_TIMEOUT
                self._controls[launch.cpus] = worker
                worker.ask(TimeControls())
            except RowEnded:
                return None
        return self._controls[launch.cpus]

    def _count_comparisons(self) -> None:
        """Once, when every case has had its trial, which is before any verdict is tested."""
        untried = (run.pace is None and run.live and not run.done for run in reversed(self.runs))
        if self._sides[0].result.comparisons or any(untried):
            return
        shards = self._settings.selection.shard[1] if self._settings.selection.shard else 1
        self._policy = replace(self._policy, comparisons=max(1, shards * sum(len(run.contests) for run in self.runs)))
        for side in self._sides:
            side.result.comparisons = self._policy.comparisons

    def _over_budget(self, run: CaseRun) -> bool:
        """Every case gets one block, whatever the budget."""
        budget = self._settings.budget
        return bool(budget and run.blocks and not run.script and self._elapsed() + (run.block_seconds or 0) > budget)

    def _stop_for_budget(self, run: CaseRun) -> None:
        run.done = True
        for side in self._sides:
            side.result.add_note("budget-spent", f"the budget of {self._settings.budget:g} s ended the run early")

    def _drop_unneeded_data(self, run: CaseRun) -> None:
        """Expected results can be large, and a slow check is not repeated."""
        if run.done:
            shutil.rmtree(run.folder, ignore_errors=True)
        elif run.blocks == 1 and all(arm.check_cost >= CHEAP_CHECK for arm in run.live):
            shutil.rmtree(run.folder / "arrays", ignore_errors=True)

    def _report_position(self, current: CaseRun) -> None:
        open_runs = [run for run in self.runs if not run.done]
        remaining = None
        if known := [run.block_seconds for run in self.runs if run.block_seconds]:
            typical = fmean(known)
            left = [self._policy.next_stop(r.blocks, judged=r.is_judged) - r.blocks for r in open_runs]
            remaining = sum(n * (run.block_seconds or typical) for n, run in zip(left, open_runs, strict=True))
            remaining += (max(left) - 1) * (self._start_up_seconds or self._pool.start_up_seconds)
            if self._settings.budget and current.blocks:
                remaining = max(0.0, min(remaining, self._settings.budget - self._elapsed()))
        cases = len(open_runs), len(self.runs)
        self._observer.advance(Position(current.blocks + 1, current.case.name, *cases, self._elapsed(), remaining))
