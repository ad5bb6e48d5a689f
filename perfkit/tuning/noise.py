"""What this machine can resolve, from runs of one piece of code against itself."""

import itertools
import math
import time
from statistics import median

from perfkit.judge.intervals import t_quantile, trimmed_mean_of_groups
from perfkit.judge.paired import log_ratios
from perfkit.judge.policy import DEFAULT_THRESHOLD, Policy
from perfkit.results.model import Result, Status
from perfkit.tuning.model import Detectable, Noise

# The figures are for a suite of this many rows, and for finding a change four times in five.
ROWS = 10
# The normal distribution's quantile for that chance.
_POWER_QUANTILE = 0.84
_REPORTED_BLOCKS = (5, 10, 20, 40)


def estimate_noise(runs: list[Result]) -> Noise:
    """Return the machine's noise, from runs that each have two identical candidates on the same cases."""
    ratios: dict[str, list[list[float]]] = {}
    levels: dict[str, list[float]] = {}
    for run in runs:
        rows = [row for row in run.rows if row.status is Status.OK]
        for first, twin in zip(rows[::2], rows[1::2], strict=True):
            pairs = zip(first.processes, twin.processes, strict=True)
            ratios.setdefault(first.case, []).extend(log_ratios(a.values, b.values) for a, b in pairs)
            levels.setdefault(first.case, []).append(first.summary().median or 0)
    deviation = median(map(_deviation, ratios.values()))
    block_seconds = sum(run.recordings[0].seconds or 0 for run in runs) / sum(map(len, ratios.values()))
    detectable = [Detectable(n, n * block_seconds, _detectable(deviation, n)) for n in _REPORTED_BLOCKS]
    drift = max(max(values) / min(values) - 1 for values in levels.values())
    return Noise(
        deviation,
        detectable,
        drift,
        timer_resolution(),
        threshold=_rounded_up(detectable[1].change),
        separate_threshold=max(DEFAULT_THRESHOLD, _rounded_up(2 * drift)),
    )


def _deviation(blocks: list[list[float]]) -> float:
    """Return the standard deviation of one block's log ratio, by the estimator that gives the verdicts."""
    estimate = trimmed_mean_of_groups([value for block in blocks for value in block], list(map(len, blocks)))
    return float(estimate.error) * math.sqrt(len(blocks))


def _detectable(deviation: float, blocks: int) -> float:
    critical = t_quantile(Policy(comparisons=ROWS).alphas_at(blocks)[0], blocks - 1)
    return math.expm1((critical + _POWER_QUANTILE) * deviation / math.sqrt(blocks))


def _rounded_up(fraction: float) -> float:
    return max(1, math.ceil(fraction * 100)) / 100


def timer_resolution() -> float:
    """Return the smallest step that the clock is seen to take."""
    readings = [time.perf_counter() for _ in range(10_000)]
    steps = (after - before for before, after in itertools.pairwise(readings) if after > before)
    return min(steps, default=time.get_clock_info("perf_counter").resolution)
