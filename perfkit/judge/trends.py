"""Steps and creep in a series of figures."""

import itertools
import math
from collections.abc import Sequence
from statistics import median

from perfkit.judge.changes import Change
from perfkit.judge.policy import ALPHA
from perfkit.stats.intervals import difference, trimmed_mean

_FEWEST_RUNS = 2  # on each side of a step
# A change point must explain this many times the noise's variance, for each factor of e in the number of runs.
_PENALTY = 3
_LEAST_NOISE = 1e-3


def find_steps(logs: Sequence[float], threshold: float) -> dict[int, Change]:
    """The lasting steps in the log figures of runs that were recorded apart, by the index of their first run."""
    if len(logs) < 2 * _FEWEST_RUNS:
        return {}
    import numpy
    import ruptures

    # A median of three removes a single disturbed run, and leaves a step where it is.
    smooth = [median(logs[max(0, min(index - 1, len(logs) - 3)) :][:3]) for index in range(len(logs))]
    # 1.05 makes a standard deviation of the median difference between neighbours.
    noise = max(1.05 * median(abs(b - a) for a, b in itertools.pairwise(logs)), _LEAST_NOISE)
    finder = ruptures.KernelCPD("linear", min_size=_FEWEST_RUNS).fit(numpy.array(smooth) - smooth[0])
    edges = [0, *map(int, finder.predict(pen=_PENALTY * noise**2 * math.log(len(logs))))]
    while True:
        steps = {
            edge: _between(logs[start:edge], logs[edge:end], len(logs))
            for start, edge, end in zip(edges, edges[1:], edges[2:], strict=False)
        }
        unsure = [edge for edge, step in steps.items() if not step.is_certain]
        if not unsure:
            break
        edges.remove(min(unsure, key=lambda edge: steps[edge].size))
    # A slope is cut into pieces too, but has no jump between them.
    return {
        edge: step
        for edge, step in steps.items()
        if step.size > math.log1p(threshold) and (smooth[edge] - smooth[edge - 1]) / step.centre > 0.5
    }


def _between(before: Sequence[float], after: Sequence[float], places: int) -> Change:
    """The error rate is divided among all the places at which a step could have been found."""
    interval = difference(trimmed_mean(before), trimmed_mean(after)).interval(ALPHA / places)
    return Change(interval.centre, interval.low, interval.high)


def between_ends(logs: Sequence[float]) -> Change:
    """From the first few runs to the last few, since one run alone may have been disturbed."""
    count = min(len(logs) // 2, max(3, len(logs) // 8))
    return _between(logs[:count], logs[-count:], 1) if count >= _FEWEST_RUNS else Change(logs[-1] - logs[0])


def creep(whole: Change, steps: Sequence[Change], threshold: float) -> float | None:
    """The part of a change that came in no single step, if it is certain and beyond the threshold."""
    rest = whole.centre - sum(step.centre for step in steps)
    margin = math.hypot(whole.margin, *(step.margin for step in steps))
    return rest if abs(rest) > max(math.log1p(threshold), margin) else None
