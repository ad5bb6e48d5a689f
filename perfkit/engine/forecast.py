"""How much longer a run will take."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from perfkit.engine.arms import CaseRun
from perfkit.judge.policy import DEFAULT_THRESHOLD, Policy

# What a verdict takes at the default threshold. It grows about with the square root of the precision asked for.
_USUAL_VISITS = 5.5
# A case that is still unsettled after many visits tends to need this share of them again.
_STILL_TO_COME = 0.4
# The estimate moves to a new figure over about this share of the time that is left.
_INERTIA = 0.15
# What is assumed of the time between the visits. It weighs as much as that many seconds of observation.
_PRIOR_SECONDS, _PRIOR_STRETCH = 2.0, 1.15


class Forecast:
    def __init__(self, runs: Sequence[CaseRun], jobs: int) -> None:
        self._runs, self._jobs = runs, jobs
        self._left: float | None = None
        self._when, self._trials_go_on = 0.0, True
        self._after_trials = 0.0, 0.0  # the run's time and the visits' time when the last trial was over

    def seconds_left(self, policy: Policy, elapsed: float, trial_seconds: Sequence[float]) -> float | None:
        visited = [run for run in self._runs if run.visits]
        if not visited:
            return None
        typical, trial = fmean(run.seconds / run.visits for run in visited), median(trial_seconds or [0])
        stretch = self._stretch(elapsed, sum(run.seconds for run in visited))
        left = sum(
            (trial if run.trial_seconds is None else 0)
            + stretch * _visits_left(run, policy) * (run.seconds / run.visits if run.visits else typical)
            for run in self._runs
            if not run.done
        )
        left /= self._jobs
        if self._left is not None:
            passed = elapsed - self._when
            weight = min(1.0, passed / max(_INERTIA * min(left, self._left), 1e-9))
            left = weight * left + (1 - weight) * max(0.0, self._left - passed)
        self._left, self._when = left, elapsed
        return left

    def _stretch(self, elapsed: float, visiting: float) -> float:
        """How much time passes for each second of visits. The first starts of interpreters do not come again."""
        if self._trials_go_on:
            self._after_trials = elapsed, visiting
            self._trials_go_on = any(not (run.done or run.visits) for run in self._runs)
        passed, visiting = (elapsed - self._after_trials[0]) * self._jobs, visiting - self._after_trials[1]
        return (passed + _PRIOR_STRETCH * _PRIOR_SECONDS) / (visiting + _PRIOR_SECONDS)


def _visits_left(run: CaseRun, policy: Policy) -> float:
    counted = 0.0
    if policy.blocks or not run.arms[0].side.result.side:  # a result of one side has a least number of blocks
        blocks_left = policy.block_limit(judged=False) - run.blocks
        counted = blocks_left * (run.visits / run.blocks if run.visits and run.blocks else 1)
    if policy.blocks or not run.is_judged:
        return counted
    usual = _USUAL_VISITS * math.sqrt(DEFAULT_THRESHOLD / max(policy.threshold_for(run.arms[0].row), 0.001))
    return counted if counted > 0 else max(usual - run.visits, 1, _STILL_TO_COME * run.visits)
