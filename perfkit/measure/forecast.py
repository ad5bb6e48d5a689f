"""How much longer a run will take."""

from collections.abc import Sequence
from statistics import fmean

from perfkit.judge.policy import Policy
from perfkit.measure.arms import CaseRun

_USUAL_VISITS = 6
# A case that is still unsettled after many visits tends to need this share of them again.
_STILL_TO_COME = 0.6
# The estimate moves to a new figure over about this share of the time that is left.
_INERTIA = 0.15


class Forecast:
    def __init__(self, runs: Sequence[CaseRun], jobs: int) -> None:
        self._runs, self._jobs = runs, jobs
        self._left: float | None = None
        self._when = 0.0

    def seconds_left(self, policy: Policy, elapsed: float, trial_seconds: Sequence[float]) -> float | None:
        visited = [run for run in self._runs if run.visits]
        if not visited:
            return None
        typical, trial = fmean(run.seconds / run.visits for run in visited), fmean(trial_seconds or [0])
        # Whatever else takes time, such as starting interpreters, is taken to grow with the visits.
        stretch = max(1.0, (elapsed * self._jobs - sum(trial_seconds)) / sum(run.seconds for run in visited))
        left = sum(
            (0 if run.pace else trial)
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


def _visits_left(run: CaseRun, policy: Policy) -> float:
    if run.is_judged and not policy.blocks:
        usual = _USUAL_VISITS if run.arms[0].side.result.side else policy.block_limit(judged=False)
        return max(usual - run.visits, 2, _STILL_TO_COME * run.visits)
    blocks_left = policy.block_limit(judged=False) - run.blocks
    return blocks_left * (run.visits / run.blocks if run.visits and run.blocks else 1)
