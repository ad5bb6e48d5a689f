"""What the controls say of the machine's speed during two rows that were recorded apart."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from perfkit.results.model import Block, Row

# A workload can feel a change in the machine more than any control does.
SENSITIVITY = 1.25
# In log time. A control that varied less than this within the runs teaches nothing.
_LEAST_SCATTER = 1e-3
_LEAST_BLOCKS = 5
# A control's swings within the runs tell of a drift of up to this many of their standard deviations.
_REACH = 3
# Generous, because a control's own noise makes a row seem to follow it less than it does.
_SLOPE_ERRORS = 4

Levels = tuple[list[float], list[float]]  # log times of the base side and the new side, one a block


@dataclass(slots=True)
class Gauge:
    """The outcome of fitting the row's time to one control's, which stands for the machine's speed."""

    levels: Levels  # the row's, with that taken out
    drifts: dict[str, float]  # what is left of each control's move, as far as the row may feel it
    widening: float  # of the interval, since the slope is only estimated


def control_levels(base: Row, new: Row, base_blocks: Sequence[Block], new_blocks: Sequence[Block]) -> dict[str, Levels]:
    before, after = _log_times(base, base_blocks), _log_times(new, new_blocks)
    return {name: (levels, after[name]) for name, levels in before.items() if name in after}


def _log_times(row: Row, blocks: Sequence[Block]) -> dict[str, list[float]]:
    """The CPU's controls say nothing of a GPU, where the length of a clock cycle stands in."""
    times: dict[str, list[float]] = {}
    for block in blocks if row.timer != "device" or not row.on_gpu else ():
        for name, seconds in block.controls.items():
            times.setdefault(name, []).append(seconds)
    if cycles := [1 / state.sm_clock for state in row.gpu_states if state.sm_clock]:
        times["GPU clock"] = cycles
    return {name: _without_stall(list(map(math.log, series))) for name, series in times.items()}


def _without_stall(levels: list[float]) -> list[float]:
    """The slowest block counts as the second slowest: another process can hit one control and spare the row."""
    if len(levels) < _LEAST_BLOCKS:
        return levels
    ceiling = sorted(levels)[-2]
    return [min(level, ceiling) for level in levels]


def drifts_of(controls: dict[str, Levels]) -> dict[str, float]:
    return {name: fmean(after) - fmean(before) for name, (before, after) in controls.items()}


def find_gauge(row: Levels, controls: dict[str, Levels], drifts: dict[str, float]) -> Gauge | None:
    """The control that the row followed best, of those whose two ranges overlap, so nothing is extrapolated."""
    base_count, new_count = map(len, row)
    complete = all((len(before), len(after)) == (base_count, new_count) for before, after in controls.values())
    if min(base_count, new_count) < _LEAST_BLOCKS or not complete:
        return None
    count, own = base_count + new_count, _deviations(*row)
    scatter = {name: _deviations(*levels) for name, levels in controls.items()}
    squares = {name: _dot(deviations, deviations) for name, deviations in scatter.items()}
    shared = {name: _dot(deviations, own) for name, deviations in scatter.items()}
    usable = [
        name
        for name, (before, after) in controls.items()
        if min(before) < max(after) and min(after) < max(before) and squares[name] >= _LEAST_SCATTER**2 * count
    ]
    if not usable:
        return None
    gauge = max(usable, key=lambda name: shared[name] / math.sqrt(squares[name]))
    unexplained = _dot(own, own) - shared[gauge] ** 2 / squares[gauge]

    def drift_left(name: str) -> float:
        together = _dot(scatter[gauge], scatter[name])
        slope = together / squares[gauge]
        drift = drifts[name] - slope * drifts[gauge]
        alone, followed = squares[name] - slope * together, shared[name] - slope * shared[gauge]
        return drift * _share_felt(drift, alone, followed, unexplained, count)

    own_slope = min(max(shared[gauge] / squares[gauge], 0.0), SENSITIVITY)
    base, new = (
        [level - own_slope * control for level, control in zip(*side, strict=True)]
        for side in zip(row, controls[gauge], strict=True)
    )
    widening = math.sqrt(1 + drifts[gauge] ** 2 / squares[gauge] / (1 / base_count + 1 / new_count))
    return Gauge((base, new), {name: drift_left(name) for name in controls}, widening)


def _share_felt(drift: float, alone: float, followed: float, unexplained: float, count: int) -> float:
    """The most that the row can have felt of a control's drift: little, if it ignored such swings within the runs.

    With the gauge taken out, `alone` is the control's sum of squares, `unexplained` the row's, and `followed` the sum
    of their products.
    """
    if alone < count * max(_LEAST_SCATTER, abs(drift) / _REACH) ** 2:
        return 1.0
    slope = followed / alone
    error = math.sqrt(max(unexplained - slope * followed, 0.0) / (count - 4) / alone)
    return min(max((slope + _SLOPE_ERRORS * error) / SENSITIVITY, 0.0), 1.0)


def _deviations(before: list[float], after: list[float]) -> list[float]:
    """From each run's own mean."""
    return [level - centre for side, centre in ((before, fmean(before)), (after, fmean(after))) for level in side]


def _dot(left: list[float], right: list[float]) -> float:
    total: float = sum(map(operator.mul, left, right))
    return total
