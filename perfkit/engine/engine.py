"""The engine's one loop: `schedule` says what to run next, a `Job` runs it, and the new state replaces the old."""

import contextlib
import queue
import shutil
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

from perfkit._quantities import plural
from perfkit.engine import schedule
from perfkit.engine.arm_trial import Reaches
from perfkit.engine.arms import CaseRun
from perfkit.engine.job import Job
from perfkit.engine.progress import SAVING_SHARE, Narrator, Observer, Throttle
from perfkit.engine.schedule import Need, Progress
from perfkit.engine.state import GPUS, CaseState, Ending, prepare_case
from perfkit.judge.drift import lag_behind_usual
from perfkit.judge.policy import Policy
from perfkit.processes import interrupts, locks, nvml, platforms
from perfkit.processes.cpus import split_cpus
from perfkit.processes.interrupts import shielded
from perfkit.processes.workspace import Workspace
from perfkit.protocol.profiles import Profile
from perfkit.results.model import Result, Status
from perfkit.settings import Settings
from perfkit.sides.side import Side
from perfkit.suite.model import Case, Suite

# Collecting, copying and building count towards the budget, but may take no more than this share of it.
_PREPARATION_SHARE = 0.25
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
    reaches: Reaches | None = None  # tells the rows that the change between the sides cannot reach
    trials_only: bool = False  # nothing is timed
    profile: Profile | None = None  # the samples are taken under this profiler
    is_enough: Callable[[CaseState], bool] | None = None  # tells after each block that a case needs no further one


class Stopped(KeyboardInterrupt):
    """An interrupt, with the states that the cases had reached."""

    def __init__(self, states: list[CaseState]) -> None:
        self.states = states


def measure(
    suite: Suite,
    cases: list[Case],
    sides: list[Side],
    settings: Settings,
    workspace: Workspace,
    observer: Observer,
    purpose: Purpose = Purpose(),
    save: Callable[[], None] | None = None,
) -> list[CaseState]:
    """Fill in the sides' results, and call `save` now and then. An interrupt leaves them marked incomplete."""
    states = [
        _adapted(prepare_case(suite, case, sides, settings, workspace.data / str(number)), purpose)
        for number, case in enumerate(cases)
    ]
    groups = _cpus_of_jobs(states, settings, observer)
    resources = {name for state in states for name in state.resources}
    resources |= {f"CPU {cpu}" for group in groups for cpu in group or ()}
    for side in sides:
        side.result.complete = False
        for limitation in platforms.limitations():
            side.result.add_note("platform", f"on this platform {limitation}")
    with locks.reserve(resources, observer.say), nvml.library() as library, contextlib.ExitStack() as held:
        is_controlled = len(sides) == 1 and not (settings.smoke or purpose.profile)
        jobs = [
            Job(suite, workspace, library, cpus, purpose.reaches, purpose.profile, is_controlled) for cpus in groups
        ]
        for job in jobs:
            held.callback(job.close)
        loop = _Loop(states, sides, settings, observer, purpose, save, len(jobs))
        try:
            loop.save_if_due()
            while sweep := loop.next_sweep():
                # Only its trial may have shown that a case uses a GPU.
                if GPUS not in resources and any(GPUS in states[index].resources for index in sweep):
                    resources.add(GPUS)
                    held.enter_context(locks.reserve([GPUS], observer.say))
                loop.run_sweep(sweep, jobs)
            loop.finish()
        except KeyboardInterrupt:
            raise Stopped(states) from None
        finally:
            with shielded():
                loop.fill_results()
    return states


def _adapted(state: CaseState, purpose: Purpose) -> CaseState:
    run, name = CaseRun(state), state.case.name
    earlier = purpose.resumes or purpose.repeats
    rows = {row.key: row for row in earlier.rows if row.case == name} if earlier else {}
    blocks = tuple(earlier.blocks.get(name, ())) if earlier else ()
    for arm in run.live:
        own, row = arm.state, rows.get(arm.state.description.key)
        arm.update(fixed_loops=purpose.loops)
        if (name, own.description.candidate) in purpose.unaffected:
            arm.update(ending=Ending(Status.SKIPPED))
            arm.describe(unaffected=True)
        elif row and row.processes and purpose.repeats:
            arm.update(fixed_loops=max(1, row.processes[0].loops))
        elif row and not row.unmeasured and purpose.resumes:
            ending = None if row.status is Status.OK and row.is_timed else Ending(row.status, (), row.traceback)
            arm.update(description=row, ending=ending, notes=tuple(row.notes), processes=tuple(row.processes))
            run.update(plan=row.plan if row.processes else run.plan)
    if purpose.repeats:
        return replace(run.state, script=tuple(block for block in blocks if block.recording == blocks[0].recording))
    return replace(run.state, blocks=blocks)


def _cpus_of_jobs(states: Sequence[CaseState], settings: Settings, observer: Observer) -> list[tuple[int, ...] | None]:
    if (jobs := min(settings.jobs, len(states))) <= 1:
        return [None]
    threads = max(arm.launch.threads or 1 for state in states for arm in state.arms)
    groups = split_cpus(threads, jobs, settings.cpus)
    if len(groups) < jobs:
        possible = plural(max(1, len(groups)), "job")
        observer.say(f"--jobs {jobs}: there are cores for only {possible} of {plural(threads, 'thread')}")
    return [*groups] if len(groups) > 1 else [None]


class _Loop:
    """The list of states, with the clock and the bookkeeping around it."""

    def __init__(
        self,
        states: list[CaseState],
        sides: list[Side],
        settings: Settings,
        observer: Observer,
        purpose: Purpose,
        save: Callable[[], None] | None,
        jobs: int,
    ) -> None:
        self._states, self._sides, self._settings, self._purpose, self._save = states, sides, settings, purpose, save
        self._began, self._budget = time.perf_counter(), settings.budget
        if self._budget and observer.began:
            self._budget -= min(self._began - observer.began, _PREPARATION_SHARE * self._budget)
        observer.began = None
        self._earlier_seconds = sides[0].result.recordings[-1].seconds or 0
        self._policy = Policy.for_run(settings)
        # A result of one side is there to be compared with another, which needs more blocks than its own verdicts do.
        is_alone = len(sides) == 1 and purpose.is_for_later
        self._least_blocks = self._policy.block_limit(judged=False) if is_alone else 0
        self._waits_until: float | None = None
        self._observer, self._narrator = observer, Narrator(observer, self._budget, self._least_blocks, jobs)
        self._saving, self._bookkeeping, self._gpu = Throttle(SAVING_SHARE), threading.Lock(), threading.Lock()
        self._count_comparisons()
        self._progress = list(map(self._progress_of, states))

    def next_sweep(self) -> list[int]:
        self._count_comparisons()
        return schedule.next_sweep(self._progress, self._seconds_left())

    def run_sweep(self, sweep: list[int], jobs: list[Job]) -> None:
        waiting: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        for index in (*sweep, *[None] * len(jobs)):
            waiting.put(index)
        states = [self._states[index] for index in sweep]
        is_timed = self._progress[sweep[0]].need is Need.BLOCK

        def work(job: Job) -> None:
            job.begin_sweep(states, is_timed=is_timed, is_for_later=bool(self._least_blocks))
            for index in iter(waiting.get, None):
                interrupts.check()
                if schedule.fits(self._progress[index], self._seconds_left()):
                    self._take_step(index, job)

        if len(jobs) == 1:
            work(jobs[0])
            return
        with ThreadPoolExecutor(len(jobs)) as threads:
            running = [threads.submit(work, job) for job in jobs]
            try:
                for ended in wait(running, return_when=FIRST_EXCEPTION).done:
                    ended.result()
            finally:
                with shielded(), interrupts.stopping_other_threads():
                    wait(running)

    def _take_step(self, index: int, job: Job) -> None:
        before, need = self._states[index], self._progress[index].need
        with self._bookkeeping:
            self._narrator.before_step(before, need, self._progress, self._policy, self._elapsed())
        run = CaseRun(before)
        try:
            with self._gpu if before.uses_gpu else contextlib.nullcontext():
                job.take_step(run, need, self._policy, self._elapsed())
        finally:
            self._states[index] = run.state
        with self._bookkeeping:
            self._progress[index] = self._progress_of(run.state)
            is_done = self._progress[index].need is Need.NOTHING
            self._narrator.after_step(before, run.state, self._policy, is_done=is_done)
            if is_done:  # inputs and expected results can be large
                for folder in {before.folder, *(arm.folder for arm in run.state.arms)}:
                    shutil.rmtree(folder, ignore_errors=True)
            self.save_if_due()

    def _progress_of(self, state: CaseState) -> Progress:
        if self._purpose.trials_only and state.effort.trial_seconds is not None:
            return Progress(Need.NOTHING, state.effort)
        if self._purpose.is_enough and state.blocks and self._purpose.is_enough(state):
            return Progress(Need.NOTHING, state.effort)
        least_blocks = _BLOCKS_WHILE_WAITING if self._waits_for_usual_speed(state) else self._least_blocks
        return Progress(schedule.need_of(state, self._policy, least_blocks=least_blocks), state.effort)

    def _waits_for_usual_speed(self, state: CaseState) -> bool:
        """Return whether a case goes on since the machine is slow, which would pass for a change later."""
        may_wait = self._purpose.always_waits or not self._settings.blocks
        if not (may_wait and state.effort.visits and 0 < self._least_blocks <= len(state.blocks)):
            return False
        if not lag_behind_usual(state.blocks, self._sides[0].result.usual_controls):
            return False
        if self._waits_until is None:
            self._waits_until = self._elapsed() + min(max(self._elapsed(), _WAIT[0]), _WAIT[1])
            self._observer.say("the machine is slower than usual, so the run goes on for a while")
        return self._elapsed() < self._waits_until

    def _count_comparisons(self) -> None:
        """Set how many verdicts share the error rate. The number only falls as the trials find rows that fail."""
        if self._purpose.resumes and self._purpose.resumes.comparisons:
            count = self._purpose.resumes.comparisons
        elif self._policy.comparisons > 1 and all(state.effort.visits for state in self._states if state.live):
            return
        else:
            shards = self._settings.selection.shard[1] if self._settings.selection.shard else 1
            count = shards * sum(len(state.judged_pairs) for state in self._states)
        self._policy = replace(self._policy, comparisons=max(1, count))

    def _elapsed(self) -> float:
        return time.perf_counter() - self._began

    def _seconds_left(self) -> float | None:
        return self._budget - self._elapsed() if self._budget else None

    def finish(self) -> None:
        for side in self._sides:
            side.result.complete = True
            if any(case.need is not Need.NOTHING for case in self._progress):
                side.result.add_note("budget-spent", f"the budget of {self._settings.budget:g} s ended the run early")

    def save_if_due(self) -> None:
        if self._save and self._saving.is_due():
            with shielded(), self._saving.charging():
                self.fill_results()
                self._save()

    def fill_results(self) -> None:
        for side in self._sides:
            result = side.result
            result.rows = [arm.row(state.plan) for state in self._states for arm in state.arms if arm.side is side]
            result.blocks = {state.case.name: list(state.blocks) for state in self._states if state.blocks}
            result.comparisons = self._policy.comparisons
            result.recordings[-1].seconds = round(self._earlier_seconds + self._elapsed(), 3)
