"""What a set of samples looks like."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple


class Summary(NamedTuple):
    """Seconds per call. A figure that is not known is None."""

    median: float | None = None
    p5: float | None = None
    p95: float | None = None
    mean: float | None = None
    stdev: float | None = None
    min: float | None = None
    max: float | None = None
    samples: int | None = None
    processes: int | None = None
    q1: float | None = None
    q3: float | None = None

    @property
    def typical(self) -> float | None:
        return self.mean if self.median is None else self.median


def percentile(ordered: Sequence[float], fraction: float) -> float:
    """Return a percentile of sorted values by linear interpolation, as NumPy and pyperf do."""
    position = (len(ordered) - 1) * fraction
    below = int(position)
    if below == position:
        return ordered[below]
    return ordered[below] + (ordered[below + 1] - ordered[below]) * (position - below)


def stdev(values: Sequence[float]) -> float:
    """Return the sample standard deviation. `statistics.stdev` is exact, and a hundred times slower."""
    return math.dist(values, [fmean(values)] * len(values)) / math.sqrt(len(values) - 1)


def summarise(values: Sequence[float], processes: int | None) -> Summary:
    if not values:
        return Summary(samples=0, processes=0)
    ordered = sorted(values)
    return Summary(
        percentile(ordered, 0.5),
        percentile(ordered, 0.05),
        percentile(ordered, 0.95),
        fmean(ordered),
        stdev(ordered) if len(ordered) > 1 else None,
        ordered[0],
        ordered[-1],
        len(ordered),
        processes,
        percentile(ordered, 0.25),
        percentile(ordered, 0.75),
    )


def overlap(first: Summary, second: Summary) -> bool | None:
    """Return whether the two p5–p95 ranges meet."""
    if first.p5 is None or first.p95 is None or second.p5 is None or second.p95 is None:
        return None
    return first.p5 <= second.p95 and second.p5 <= first.p95
