"""The run as a whole: the cases are visited in rotation, until every one is settled or the budget is spent."""

import contextlib
import functools
import shutil
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from statistics import median

from perfkit._quantities import format_seconds, plural
from perfkit.engine.arms import GPUS, CaseRun, prepare_case, resources_of
from perfkit.engine.forecast import Forecast
from perfkit.engine.job import Job
from perfkit.engine.progress import Observer, Position
from perfkit.engine.throttle import PROGRESS_SHARE, SAVING_SHARE, Throttle
from perfkit.judge.drift import lag_behind_usual
from perfkit.judge.policy import Policy
from perfkit.judge.stopping import has_enough_blocks, wants_narrower_interval
from perfkit.processes import interrupts, locks, nvml, platforms
from perfkit.processes.cpus import split_cpus
from perfkit.processes.interrupts import shielded
from perfkit.processes.workspace import Workspace
from perfkit.results.model import Result, Status
from perfkit.settings import Settings
from perfkit.sides.side import Side
from perfkit.suite.model import Case, Suite

# Calls this slow make a run long enough to warn of.
_ANNOUNCED_CALL = 0.25
# Collecting, copying and building count towards the budget, but may take no more than this share of it.
_PREPARATION_SHARE = 0.25
# So that a slow case cannot use up the budget, it waits after these visits while it has had this multiple of the
# median case's time.
_VISITS_FOR_ALL, _LARGEST_SHARE = 5, 1.5
# The most that a case may add to its time, once its verdicts are clear, to narrow their intervals.
_NARROWING_SHARE = 1 / 3
# A run on a slow machine goes on for as long again, within these seconds, and up to a number of blocks that keeps its
# file small.
_WAIT, _BLOCKS_WHILE_WAITING = (10.0, 60.0), 40


@dataclass(frozen=True)
class Purpose:
    """How a run departs from an ordinary one."""

    resumes: Result | None = None  # an interrupted run of the same cases, whose samples are taken over
    repeats: Result | None = None  # another run of the same cases, whose blocks, rounds and loop counts are kept
    loops: int | None = None  # the calls in each sample, where the plan is not to choose them
    is_for_later: bool = True  # the result may be compared with another run, which needs more blocks
    always_waits: bool = False  # a slow machine makes the run go on, even beyond a fixed number of blocks
    unaffected: Collection[tuple[str, str]] = ()  # the case and candidate of each row that is left out
    preload: tuple[str, ...] = ()  # further modules for each interpreter to import
    trials_only: bool = False  # nothing is timed


def measure(
    suite: Suite,
    cases: list[Case],
    sides: list[Side],
    settings: Settings,
    workspace: Workspace,
    observer: Observer,
    purpose: Purpose = Purpose(),
    save: Callable[[], None] = lambda: None,
) -> list[CaseRun]:
    """Fill in the sides' results, and call `save` now and then. An interrupt leaves them marked incomplete."""
    engine = _Engine(suite, cases, sides, settings, workspace, observer, purpose)
    engine.run(save)
    return engine.runs


class _Engine:
    def __init__(
        self,
        suite: Suite,
        cases: list[Case],
        sides: list[Side],
        settings: Settings,
        workspace: Workspace,
        observer: Observer,
        purpose: Purpose,
    ) -> None:
        self._suite, self._sides, self._settings = suite, sides, settings
        self._workspace, self._observer = workspace, observer
        data = workspace.data
        self.runs = [prepare_case(suite, case, sides, settings, data / str(i)) for i, case in enumerate(cases)]
        for side in sides:
            side.result.rows = [arm.row for run in self.runs for arm in run.arms if arm.side is side]
            side.result.complete = False
            for limitation in platforms.limitations():
                side.result.add_note("platform", f"on this platform {limitation}")
        self._saving, self._progress = Throttle(SAVING_SHARE), Throttle(PROGRESS_SHARE)
        self._policy = Policy.for_run(settings)
        self._trial_seconds: list[float] = []
        self._bookkeeping, self._gpu = threading.Lock(), threading.Lock()
        self.may_wait = purpose.always_waits or not settings.blocks  # for the machine to be at its usual speed
        self._waits_until: float | None = None
        self._budget, self._budget_was_doubted = settings.budget, False
        self._purpose = purpose
        for run in self.runs:
            run.is_for_later = purpose.is_for_later
            run.scripted_loops = {arm.index: purpose.loops for arm in run.arms if purpose.loops}
            for arm in run.live:
                arm.launch = replace(arm.launch, preload=(*purpose.preload, *arm.launch.preload))
                if (run.case.name, arm.row.candidate) in purpose.unaffected:
                    arm.live, arm.row.unmeasured, arm.row.unaffected, arm.row.notes = False, False, True, []
                    run.done = not run.live
        if purpose.resumes:
            self._resume(purpose.resumes)
        if purpose.repeats:
            self._repeat(purpose.repeats)

    def _resume(self, earlier: Result) -> None:
        """Take over what an interrupted run of the same cases had measured."""
        (side,) = self._sides
        rows = {row.key: row for row in earlier.rows}
        side.result.blocks, side.result.comparisons = earlier.blocks, earlier.comparisons
        self._policy = replace(self._policy, comparisons=earlier.comparisons or 1)
        for run in self.runs:
            run.blocks = len(earlier.blocks.get(run.case.name, ()))
            for arm in run.arms:
                if (row := rows.get(arm.row.key)) and not row.unmeasured:
                    arm.row, arm.live = row, row.status is Status.OK and row.is_timed
            run.choose_baselines()
            run.done = self._is_done(run)
        side.result.rows = [arm.row for run in self.runs for arm in run.arms]

    def _repeat(self, original: Result) -> None:
        """Keep to the blocks, rounds and loop counts of another run of the same cases."""
        rows = {row.key: row for row in original.rows}
        for run in self.runs:
            blocks = original.blocks.get(run.case.name, [])
            run.script = [block for block in blocks if block.recording == blocks[0].recording]
            for arm in run.arms:
                if (row := rows.get(arm.row.key)) and row.processes:
                    run.scripted_loops[arm.index] = max(1, row.processes[0].loops)

    def run(self, save: Callable[[], None]) -> None:
        earlier_seconds = self._sides[0].result.recordings[-1].seconds or 0
        if self._budget and self._observer.began:
            self._budget -= min(time.perf_counter() - self._observer.began, _PREPARATION_SHARE * self._budget)
        self._observer.began, self._save = None, save
        self._queue = deque(run for run in self.runs if not run.done)
        self._untried = len(self._queue)
        self._siblings = Counter(run.shared for run in self._queue)  # of the cases that are not done
        self._count_comparisons()
        groups = self._cpus_of_jobs()
        self._reserved = resources_of(self.runs) | {f"CPU {cpu}" for group in groups for cpu in group or ()}
        with (
            locks.reserve(self._reserved, self._observer.say),
            contextlib.ExitStack() as self._held,
            nvml.library() as library,
        ):
            jobs = [Job(self._suite, self._settings, self._workspace, library, cpus) for cpus in groups]
            self._began, self._forecast, self._jobs = time.perf_counter(), Forecast(self.runs, len(jobs)), len(jobs)
            try:
                with shielded():
                    self._saving.if_due(save)
                self._work(jobs[0]) if len(jobs) == 1 else self._work_side_by_side(jobs)
                for side in self._sides:
                    side.result.complete = True
            finally:
                with shielded():
                    for side in self._sides:
                        side.result.recordings[-1].seconds = round(earlier_seconds + self._elapsed(), 3)

    def _cpus_of_jobs(self) -> list[tuple[int, ...] | None]:
        if (jobs := min(self._settings.jobs, len(self.runs))) <= 1:
            return [None]
        threads = max(arm.launch.threads for run in self.runs for arm in run.arms)
        groups = split_cpus(threads, jobs, self._settings.cpus)
        if len(groups) < jobs:
            possible = plural(max(1, len(groups)), "job")
            self._observer.say(f"--jobs {jobs}: there are cores for only {possible} of {plural(threads, 'thread')}")
        return [*groups] if len(groups) > 1 else [None]

    def _work_side_by_side(self, jobs: list[Job]) -> None:
        with ThreadPoolExecutor(len(jobs)) as threads:
            running = [threads.submit(self._work, job) for job in jobs]
            try:
                for ended in wait(running, return_when=FIRST_EXCEPTION).done:
                    ended.result()
            finally:
                with shielded(), interrupts.stopping_other_threads():
                    wait(running)

    def _work(self, job: Job) -> None:
        try:
            while run := self._next_case():
                with self._gpu if run.uses_gpu else contextlib.nullcontext():
                    self._attend_to(run, job)
                if not run.done:
                    with self._bookkeeping:
                        self._queue.append(run)
        finally:
            with shielded():
                job.close()

    def _next_case(self) -> CaseRun | None:
        interrupts.check()
        with self._bookkeeping:
            if self._budget and self._queue:
                share = _LARGEST_SHARE * median(run.seconds for run in self._queue)
                while self._queue[0].seconds > share and self._queue[0].visits >= _VISITS_FOR_ALL:
                    self._queue.rotate(-1)
            return self._queue.popleft() if self._queue else None

    def _elapsed(self) -> float:
        return time.perf_counter() - self._began

    def _attend_to(self, run: CaseRun, job: Job) -> None:
        if self._purpose.trials_only:
            job.take(run)
            job.hold_trial(run)
            run.done = True
            self._drop_unneeded_data(run)
            return
        if self._over_budget(run, job):
            run.done = True
            for side in self._sides:
                side.result.add_note("budget-spent", f"the budget of {self._settings.budget:g} s ended the run early")
            return
        with self._bookkeeping:
            self._progress.if_due(functools.partial(self._report_position, run))
        before, is_new, had_gpu = run.live, run.trial_seconds is None, run.uses_gpu
        if wanted := resources_of([run]) & {GPUS} - self._reserved:
            self._reserved |= wanted
            self._held.enter_context(locks.reserve(wanted, self._observer.say))
        job.take(run)
        if is_new:
            self._begin_case(run, job)
        # A case that only its trial showed to use a GPU gets its first visit next time, with the GPU reserved.
        if run.live and (had_gpu or not run.uses_gpu):
            siblings, controlled = self._siblings[run.shared], len(self._sides) == 1
            job.visit(run, self._policy, siblings, self._elapsed(), controlled=controlled and not self._settings.smoke)
        with self._bookkeeping:
            for arm in before:
                if arm.row.status in (Status.FAILED, Status.WRONG):
                    self._observer.say(f"{run.case.name}/{arm.label} {arm.row.status}: {arm.row.notes[0].message}")
            self._untried -= is_new
            if is_new and not self._untried:
                self._count_comparisons()
            run.done = self._is_done(run)
            self._siblings[run.shared] -= run.done
            self._drop_unneeded_data(run)
            with shielded():
                self._saving.if_due(self._save)

    def _is_done(self, run: CaseRun) -> bool:
        if run.script:
            return not run.live or run.blocks >= len(run.script)
        # A result of one side is there to be compared with another, which needs more blocks than its own verdicts do.
        is_alone = run.live and len(self._sides) == 1 and run.is_for_later
        if is_alone and (run.blocks < self._policy.block_limit(judged=False) or self._waits_for_usual_speed(run)):
            return False
        return not run.live or (
            has_enough_blocks(run.contest_rows, run.blocks, self._policy, run.seconds)
            and not self._goes_on_a_little(run)
        )

    def _waits_for_usual_speed(self, run: CaseRun) -> bool:
        """Floors that were found while the machine was slow would pass for a change in a later comparison."""
        result = self._sides[0].result
        if not (
            self.may_wait
            and run.visits
            and lag_behind_usual(result.blocks.get(run.case.name, ()), result.usual_controls)
        ):
            return False
        if self._waits_until is None:
            self._waits_until = self._elapsed() + min(max(self._elapsed(), _WAIT[0]), _WAIT[1])
            self._observer.say("the machine is slower than usual, so the run goes on for a while")
        return self._elapsed() < self._waits_until and run.blocks < _BLOCKS_WHILE_WAITING

    def _goes_on_a_little(self, run: CaseRun) -> bool:
        """A large change is certain after very few blocks, when its interval is still too wide to be of use."""
        if not run.visits or not wants_narrower_interval(run.contest_rows, self._policy):
            return False
        spent = run.seconds + (run.trial_seconds or 0)
        run.decided_after = run.decided_after or spent
        visits = self._policy.next_checkpoint(run.visits) - run.visits
        return spent + visits * run.seconds / run.visits <= run.decided_after * (1 + _NARROWING_SHARE)

    def _begin_case(self, run: CaseRun, job: Job) -> None:
        job.hold_trial(run)
        self._trial_seconds.append(run.trial_seconds or 0)
        if not run.live or self._settings.smoke:
            return
        costs, rounds = [arm.seen.calls.cost for arm in run.live], run.plan.rounds
        block = sum(arm.seen.set_up_seconds for arm in run.live) + sum(costs) * (1 + rounds)
        if max(costs) >= _ANNOUNCED_CALL:
            blocks = self._policy.fewest_blocks(judged=bool(run.contests))
            self._observer.say(
                f"{run.case.name} takes {format_seconds(max(costs))} a call, so {plural(blocks, 'block')} of "
                f"{plural(rounds, 'round')} will take {format_seconds(block * blocks)}; --budget limits that"
            )
        self._doubt_budget(run, block + job.import_seconds(run) * len(costs))

    def _doubt_budget(self, run: CaseRun, block: float) -> None:
        """Say as soon as it shows that the trial and first block, which every case gets, will not fit."""
        others = (self._untried - 1) / self._jobs
        visits = [other.visit_seconds for other in self.runs if other.visits] or [0.0]
        needed = self._elapsed() + block + others * (median(self._trial_seconds) + median(visits))
        if self._budget and needed > 1.1 * self._budget and not self._budget_was_doubted:
            self._budget_was_doubted = True
            set_up = format_seconds(max(arm.seen.set_up_seconds for arm in run.live))
            self._observer.say(
                f"the budget cannot hold: every case gets a trial and one block, which "
                f"will take about {format_seconds(needed)} for {plural(len(self.runs), 'case')} ({run.case.name} needs "
                f"{set_up} to set up); select fewer cases, or raise --budget"
            )

    def _count_comparisons(self) -> None:
        """How many share the error rate: at first all that there could be, and after the trials the true number."""
        if self._sides[0].result.comparisons:
            return
        shards = self._settings.selection.shard[1] if self._settings.selection.shard else 1
        count = sum(len(run.live) if self._untried else len(run.contests) for run in self.runs)
        self._policy = replace(self._policy, comparisons=max(1, shards * count))
        for side in self._sides if not self._untried else ():
            side.result.comparisons = self._policy.comparisons

    def _over_budget(self, run: CaseRun, job: Job) -> bool:
        """Every case gets one block, whatever the budget."""
        needed = run.visit_seconds + job.import_seconds(run) * len(run.live)
        return bool(self._budget and run.blocks and not run.script and self._elapsed() + needed > self._budget)

    def _drop_unneeded_data(self, run: CaseRun) -> None:
        """Expected results can be large, and a slow check is not repeated."""
        if run.done:
            shutil.rmtree(run.folder, ignore_errors=True)
        elif run.blocks and not run.plan.checks_every_block:
            shutil.rmtree(run.folder / "arrays", ignore_errors=True)

    def _report_position(self, current: CaseRun) -> None:
        remaining = self._forecast.seconds_left(self._policy, self._elapsed(), self._trial_seconds)
        if remaining and self._budget and current.blocks:
            remaining = max(0.0, min(remaining, self._budget - self._elapsed()))
        cases = sum(not run.done for run in self.runs), len(self.runs)
        self._observer.advance(Position(current.blocks + 1, current.case.name, *cases, self._elapsed(), remaining))
