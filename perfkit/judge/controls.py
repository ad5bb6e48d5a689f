"""What the controls say of the machine's speed during two rows that were recorded apart."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from perfkit.results.model import Block, Row
from perfkit.stats.summary import mean

# A workload can feel a change in the machine more than any control does.
SENSITIVITY = 1.25
# In log time. A control that varied less than this within the runs teaches nothing.
_LEAST_SCATTER = 1e-3
_LEAST_BLOCKS = 5

Levels = tuple[list[float], list[float]]  # log times of the base side and the new side, one a block


@dataclass(slots=True)
class Gauge:
    """The outcome of fitting the row's time to one control's, which stands for the machine's speed."""

    levels: Levels  # the row's, with that taken out
    drifts: dict[str, float]  # what is left of each control's move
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
    return {name: mean(after) - mean(before) for name, (before, after) in controls.items()}


def find_gauge(row: Levels, controls: dict[str, Levels], drifts: dict[str, float]) -> Gauge | None:
    """The control that varied most within the runs, of those whose two ranges overlap, so nothing is extrapolated."""
    base_count, new_count = map(len, row)
    complete = all((len(before), len(after)) == (base_count, new_count) for before, after in controls.values())
    if min(base_count, new_count) < _LEAST_BLOCKS or not complete:
        return None
    scatter = {
        name: _deviations(before, after)
        for name, (before, after) in controls.items()
        if min(before) < max(after) and min(after) < max(before)
    }
    if not scatter:
        return None
    name = max(scatter, key=lambda name: (_usual_size(scatter[name]), max(scatter[name])))
    squares = _dot(scatter[name], scatter[name])
    if squares < _LEAST_SCATTER**2 * (base_count + new_count):
        return None

    def slope(levels: Levels) -> float:
        return _dot(scatter[name], levels[0] + levels[1]) / squares

    own_slope, drift = min(max(slope(row), 0.0), SENSITIVITY), drifts[name]
    base, new = (
        [level - own_slope * control for level, control in zip(*side, strict=True)]
        for side in zip(row, controls[name], strict=True)
    )
    left = {other: drifts[other] - slope(levels) * drift for other, levels in controls.items()}
    return Gauge((base, new), left, math.sqrt(1 + drift**2 / squares / (1 / base_count + 1 / new_count)))


def _deviations(before: list[float], after: list[float]) -> list[float]:
    """From each run's own mean."""
    return [level - centre for side, centre in ((before, mean(before)), (after, mean(after))) for level in side]


def _usual_size(deviations: list[float]) -> float:
    """The upper quartile, which a few stalled blocks cannot set."""
    return sorted(map(abs, deviations))[len(deviations) * 3 // 4]


def _dot(left: list[float], right: list[float]) -> float:
    total: float = sum(map(operator.mul, left, right))
    return total
