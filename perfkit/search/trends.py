"""Steps and creep in a series of figures."""

import itertools
import math
from collections.abc import Sequence
from statistics import correlation, median, pvariance

from perfkit.judge.intervals import Estimate, Interval
from perfkit.judge.verdict import has_changed

# The chance of a false step in a series.
_ALPHA = 0.04
# On each side of a step, since one run alone may have been disturbed.
_FEWEST_RUNS = 2
# A change point must explain this many times the noise's variance, for each factor of e in the number of runs.
_PENALTY = 3
# Files round their figures, so equal ones do not show that there is no noise.
_LEAST_NOISE = 1e-3
# Two levels must leave at most this share of the error that a straight line leaves.
_BETTER_FIT = 0.8
# In standard deviations. Ordinary noise does not reach it in thousands of runs.
_OUTLIER = 4


def find_steps(logs: Sequence[float], threshold: float) -> dict[tuple[int, int], Interval]:
    """Return the lasting steps in the log figures of separate runs, keyed by the runs before and after each."""
    # A few runs may understate the noise, so that most pass for disturbed. A step may still dwarf every other move.
    moves = sorted(abs(b - a) for a, b in itertools.pairwise(logs))
    noise = _noise(logs)
    return _steps_beyond(noise, logs, threshold) or _steps_beyond(max([noise, *moves[:-1]]), logs, threshold)


def _steps_beyond(noise: float, logs: Sequence[float], threshold: float) -> dict[tuple[int, int], Interval]:
    kept = [index for index in range(len(logs)) if not _was_disturbed(logs, index, noise)]
    if len(kept) < 2 * _FEWEST_RUNS:
        return {}
    calm = [logs[index] for index in kept]
    edges = _best_edges(calm, _PENALTY * noise**2 * math.log(len(calm)))
    steps = {}
    for start, edge, end in zip(edges, edges[1:], edges[2:], strict=False):
        before, after = calm[start:edge], calm[edge:end]
        # The error rate is divided among all the places at which a step could have been found.
        change = _between(before, after, noise, _ALPHA / len(calm))
        if has_changed(change, threshold) and not _is_slope(before, after):
            steps[kept[edge - 1], kept[edge]] = change
    return steps


def _best_edges(values: Sequence[float], penalty: float) -> list[int]:
    """Return where to cut a series into levels, minimising the squared error plus a penalty for each cut."""
    import numpy as np

    centred = np.array([values[0], *values]) - values[0]
    sums, squares = centred.cumsum(), (centred**2).cumsum()
    costs, starts = np.full(len(values) + 1, math.inf), [0] * (len(values) + 1)
    costs[0] = 0
    for end in range(_FEWEST_RUNS, len(values) + 1):
        start = np.arange(end - _FEWEST_RUNS + 1)
        totals = costs[start] + squares[end] - squares[start] - (sums[end] - sums[start]) ** 2 / (end - start)
        starts[end], costs[end] = int(totals.argmin()), totals.min() + penalty
    edges = [len(values)]
    while edges[0]:
        edges.insert(0, starts[edges[0]])
    return edges


def _was_disturbed(logs: Sequence[float], index: int, noise: float) -> bool:
    """Return whether a run is far from both its earlier and later neighbours. A run at a step is close to some."""
    sides = logs[max(0, index - 3) : index], logs[index + 1 : index + 4]
    return all(abs(logs[index] - median(side)) > _OUTLIER * noise for side in sides if side)


def _is_slope(before: list[float], after: list[float]) -> bool:
    """Return whether two levels fit little better than a straight line, as they do where a slope was cut in two."""
    both = before + after
    from_levels = sum(pvariance(part) * len(part) for part in (before, after))
    from_line = pvariance(both) * len(both) * (1 - correlation(range(len(both)), both) ** 2)
    return from_levels > _BETTER_FIT * from_line


def _noise(logs: Sequence[float]) -> float:
    """Return a standard deviation, estimated from the median difference of neighbours, which steps hardly move."""
    return max(1.05 * median(abs(b - a) for a, b in itertools.pairwise(logs)), _LEAST_NOISE)


def _between(before: Sequence[float], after: Sequence[float], noise: float, alpha: float) -> Interval:
    # 1.25 makes a median's error of a mean's.
    error = 1.25 * noise * math.sqrt(1 / len(before) + 1 / len(after))
    return Estimate(median(after) - median(before), error, len(before) + len(after) - 1).interval(alpha)


def between_ends(logs: Sequence[float]) -> Interval:
    """Return the change from the first few runs to the last few, since one run alone may have been disturbed."""
    count = min(len(logs) // 2, max(3, len(logs) // 8))
    if count < _FEWEST_RUNS:
        return Interval(logs[-1] - logs[0])
    return _between(logs[:count], logs[-count:], _noise(logs), _ALPHA)


def creep(whole: Interval, steps: Sequence[Interval], threshold: float) -> float | None:
    """Return the part of a change that came in no single step, if it is certain and beyond the threshold."""
    rest = whole.centre - sum(step.centre for step in steps)
    margin = math.hypot(whole.margin, *(step.margin for step in steps))
    return rest if has_changed(Interval.around(rest, margin), threshold) else None
