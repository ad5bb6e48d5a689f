"""What a run tells its caller. It speaks only between steps, never during a sample."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from perfkit._quantities import format_change, format_seconds, plural
from perfkit.engine import schedule
from perfkit.engine.schedule import Need, Progress
from perfkit.engine.state import CaseState
from perfkit.judge.pair import judge_pair
from perfkit.judge.policy import Policy
from perfkit.judge.verdict import CHANGED
from perfkit.results.model import Status

# The shares of a run's time that saving and showing progress may take. A small run is saved after nearly every block.
SAVING_SHARE, _PROGRESS_SHARE = 0.01, 0.03
# A call and a run that take these seconds are long enough to warn of.
_SLOW_CALL, _LONG_RUN = 0.25, 300
# The trials that an estimate of the whole run needs, since one slow case says little of the others.
_TRIALS_TO_TELL = 5
_STEPS = {Need.TRIAL: "checking", Need.WATCH: "watching for rare costs"}


@dataclass(frozen=True)
class Position:
    step: str  # such as "block 3"
    case: str
    cases_left: int
    cases: int
    elapsed: float
    remaining: float | None  # an estimate


class Observer:
    """Says nothing."""

    began: float | None = None  # when the command did, by `time.perf_counter`, until a run has counted that time

    def say(self, message: str) -> None:
        """Tell the user something that they should know now."""

    def advance(self, position: Position) -> None:
        """Show that a step is about to start."""


class Throttle:
    """Holds a chore between steps, such as saving, to a fixed share of a run's time, however large the run is."""

    def __init__(self, share: float, clock: Callable[[], float] | None = None) -> None:
        self._share, self._clock = share, clock or time.perf_counter
        self._due = self._clock()

    def is_due(self) -> bool:
        return self._clock() >= self._due

    @contextlib.contextmanager
    def charging(self) -> Iterator[None]:
        start = self._clock()
        yield
        end = self._clock()
        self._due = end + (end - start) / self._share


class Narrator:
    def __init__(self, observer: Observer, budget: float | None, least_blocks: int, jobs: int) -> None:
        self._observer, self._budget, self._least_blocks, self._jobs = observer, budget, least_blocks, jobs
        self._throttle = Throttle(_PROGRESS_SHARE)
        self._has_warned = False

    def before_step(
        self, state: CaseState, need: Need, cases: Sequence[Progress], policy: Policy, elapsed: float
    ) -> None:
        if not self._throttle.is_due():
            return
        with self._throttle.charging():
            remaining = schedule.seconds_to_go(cases, policy, least_blocks=self._least_blocks)
            remaining = remaining and remaining / self._jobs
            if not self._has_warned and (warning := self._warning(cases, elapsed, remaining or 0)):
                self._has_warned = True
                self._observer.say(warning)
            if remaining and self._budget and state.blocks:
                remaining = max(0.0, min(remaining, self._budget - elapsed))
            step = f"block {len(state.blocks) + 1}" if need is Need.BLOCK else _STEPS[need]
            left = sum(case.need is not Need.NOTHING for case in cases)
            self._observer.advance(Position(step, state.case.name, left, len(cases), elapsed, remaining))

    def _warning(self, cases: Sequence[Progress], elapsed: float, remaining: float) -> str | None:
        trials = [case.effort.trial_seconds for case in cases if case.effort.trial_seconds is not None]
        if self._budget and trials:
            unvisited = [case for case in cases if case.need is not Need.NOTHING and not case.effort.visits]
            needed = elapsed + (schedule.seconds_to_go(unvisited, Policy(blocks=1), least_blocks=0) or 0) / self._jobs
            if unvisited and needed > 1.1 * self._budget:
                return (
                    f"the budget cannot hold: every case gets a trial and one block, which will take about "
                    f"{format_seconds(needed)} for {plural(len(cases), 'case')}; select fewer cases, or raise --budget"
                )
        elif len(trials) >= min(_TRIALS_TO_TELL, len(cases)) and elapsed + remaining > _LONG_RUN:
            return (
                f"this run will take about {plural(round((elapsed + remaining) / 60), 'minute')}; --affected measures "
                "only what the change can reach, --jobs uses more cores, and -k selects cases"
            )
        return None

    def after_step(self, before: CaseState, state: CaseState, policy: Policy, *, is_done: bool) -> None:
        name = state.case.name
        for old, arm in zip(before.arms, state.arms, strict=True):
            if not old.ending and arm.ending and arm.ending.status in (Status.FAILED, Status.WRONG):
                self._observer.say(f"{name}/{arm.label} {arm.ending.status}: {arm.ending.notes[0].message}")
        cost = max((arm.seen.calls.cost for arm in state.live), default=0)
        if before.effort.trial_seconds is None and cost >= _SLOW_CALL and not state.settings.smoke:
            self._observer.say(f"{name} takes up to {format_seconds(cost)} a call, so this will take a while")
        if (
            is_done
            and state.blocks
            and not state.arms[0].profiles
            and state.arms[0].side.result.side in ("base", "new")
        ):
            for base, new in schedule.row_pairs(state):
                if (judgement := judge_pair(base, new, policy)).verdict in CHANGED and not judgement.decided_by:
                    change = format_change(judgement.ratio or 1)
                    self._observer.say(f"{new.name.removesuffix('/python')}: {judgement.verdict}, {change}")
