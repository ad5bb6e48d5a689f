"""How much of a change between two runs the machine could explain, going by the controls."""

import math
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

from perfkit.judge.intervals import Interval
from perfkit.results.model import Block, Result, Row

# A machine that is slower by up to this much, as with a lower clock, slows all code alike. Beyond that the cause is a
# neighbour, which may cost a row nothing more, or this many times what it costs the controls. Both are in log time.
_EVEN_LAG, _SENSITIVITY = 0.1, 2.5
# Two of the controls depend on which pages of memory they get, so a lag counts only if this many controls share it.
_WITNESSES = 3
# A run has met the machine at its usual speed if its lag is within this.
_USUAL_WITHIN = math.log(1.15)
_GPU_CLOCK = "GPU clock"


class Drift(NamedTuple):
    controls: Interval  # how far the controls moved, each way
    allowed: Interval  # from the gain to the loss that the machine could explain


def drift_between(results: tuple[Result, Result], rows: tuple[Row, Row]) -> Drift | None:
    """Return what the machine could have done to the change between two rows, or None where there are no controls."""
    blocks = [result.blocks.get(row.case, []) for result, row in zip(results, rows, strict=True)]
    before, after = (_floors_for(row, own) for row, own in zip(rows, blocks, strict=True))
    if not (names := before.keys() & after.keys()):
        return None
    # Two runs can be slow alike to the controls and unlike to a row, so each is also set against the usual speed.
    usual = [result.usual_controls for result in results]
    best = {name: min(before[name], after[name], *(own.get(name, math.inf) for own in usual)) for name in names}
    base, new = (_lag(own, best) for own in (before, after))
    gain = max(0.0, _most_harm(base, rows[0]) - _least_harm(after, best))
    loss = max(0.0, _most_harm(new, rows[1]) - _least_harm(before, best))
    return Drift(Interval(0.0, min(0.0, new - base), max(0.0, new - base)), Interval(0.0, -gain, loss))


def control_floors(blocks: Sequence[Block]) -> dict[str, float]:
    floors: dict[str, float] = {}
    for block in blocks:
        for name, seconds in block.control_floors.items():
            if seconds > 0:
                floors[name] = min(seconds, floors.get(name, seconds))
    return floors


def lag_behind_usual(blocks: Sequence[Block], usual: Mapping[str, float]) -> float:
    """Return how much slower than usual these blocks found the machine, in log time, or 0 if that does not matter."""
    lag = _lag(control_floors(blocks), usual)
    return lag if lag > _USUAL_WITHIN else 0.0


def _floors_for(row: Row, blocks: Sequence[Block]) -> dict[str, float]:
    """The CPU's controls say nothing of a GPU, where the length of a clock cycle stands in."""
    floors = control_floors(blocks) if row.timer != "device" or not row.on_gpu else {}
    clock = max((state.sm_clock or 0 for state in row.gpu_states), default=0)
    return floors | ({_GPU_CLOCK: 1 / clock} if clock else {})


def _lag(floors: Mapping[str, float], best: Mapping[str, float]) -> float:
    """Return how far a run's controls lie above their best times, in log time."""
    lags = {name: math.log(floors[name] / best[name]) for name in floors.keys() & best.keys()}
    gpu = lags.pop(_GPU_CLOCK, 0.0)
    # Earlier releases had fewer controls.
    largest = sorted(lags.values(), reverse=True)[: min(_WITNESSES, (len(lags) + 1) // 2)]
    return max(0.0, gpu, *largest[-1:])


def _least_harm(floors: Mapping[str, float], best: Mapping[str, float]) -> float:
    """Return what a machine with these controls has surely added to a row, which is a lag that most of them share."""
    return min(_EVEN_LAG, median(math.log(floors[name] / best[name]) for name in best))


def _most_harm(lag: float, row: Row) -> float:
    """Return the most that a machine with this lag may have added to a row, with the CPU time that others took."""
    shares = [process.lost for process in row.processes]
    lost = -math.log1p(-min(0.95, max(shares) if row.plan.totals else min(shares)))
    return lag + (_SENSITIVITY - 1) * max(0.0, lag - _EVEN_LAG) * (not row.on_gpu) + lost
