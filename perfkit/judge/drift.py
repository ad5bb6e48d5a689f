"""How much of a change between two runs the machine could explain, going by the controls."""

import math
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

from perfkit.judge.intervals import Interval
from perfkit.results.model import Block, Result, Row

# A neighbour can cost real code this many times what it costs the controls, in log time.
SENSITIVITY = 2.5
# Between two runs on an idle machine, controls differ by up to this much. Those that depend on which pages of memory a
# process happens to get differ more.
_JITTER, _MEMORY_JITTER = 0.03, 0.12
_BOUND_BY_MEMORY = ("cache", "memory", "page faults", "shared cache")
# A run has met the machine at its usual speed if what was left could not have added more than this to a row.
_USUAL_WITHIN = math.log(1.15)
_GPU_CLOCK = "GPU clock"


class Drift(NamedTuple):
    controls: Interval  # how far the controls moved, each way
    allowed: Interval  # from the gain to the loss that the machine could explain


def drift_between(results: tuple[Result, Result], rows: tuple[Row, Row]) -> Drift | None:
    """None where there are no controls."""
    blocks = [result.blocks.get(row.case, []) for result, row in zip(results, rows, strict=True)]
    before, after = (_floors_for(row, own) for row, own in zip(rows, blocks, strict=True))
    if not (names := before.keys() & after.keys()):
        return None
    # Two runs can be slow alike to the controls and unlike to a row, so each is also set against the usual speed.
    usual = [result.usual_controls for result in results]
    best = {name: min(before[name], after[name], *(own.get(name, math.inf) for own in usual)) for name in names}
    lags = [_lags(own, best) for own in (before, after)]
    moved = Interval(0.0, -_shared(lags[0]), _shared(lags[1]))
    # A row whose own processes differ has shown that it is that sensitive, so for it any one control counts.
    scatter = max(map(_scatter, rows))
    gain, loss = (
        max(_harm(own), min(scatter, SENSITIVITY * max(own.values()))) + _lost(row)
        for own, row in zip(lags, rows, strict=True)
    )
    return Drift(moved, Interval(0.0, -gain, loss))


def control_floors(blocks: Sequence[Block]) -> dict[str, float]:
    floors: dict[str, float] = {}
    for block in blocks:
        for name, seconds in block.control_floors.items():
            if seconds > 0:
                floors[name] = min(seconds, floors.get(name, seconds))
    return floors


def lag_behind_usual(blocks: Sequence[Block], usual: Mapping[str, float]) -> float:
    """In log time, or 0 if these blocks met the machine at its usual speed."""
    lags = _lags(control_floors(blocks), usual)
    return _shared(lags) if _harm(lags) > _USUAL_WITHIN else 0.0


def _floors_for(row: Row, blocks: Sequence[Block]) -> dict[str, float]:
    """The CPU's controls say nothing of a GPU, where the length of a clock cycle stands in."""
    floors = control_floors(blocks) if row.timer != "device" or not row.on_gpu else {}
    clock = max((state.sm_clock or 0 for state in row.gpu_states), default=0)
    return floors | ({_GPU_CLOCK: 1 / clock} if clock else {})


def _lags(floors: Mapping[str, float], best: Mapping[str, float]) -> dict[str, float]:
    return {name: math.log(floors[name] / best[name]) for name in floors.keys() & best.keys()}


def _shared(lags: Mapping[str, float]) -> float:
    """One of the CPU's controls can be stalled by itself, so a lag counts as far as a second one shares it."""
    ordered = sorted(lag for name, lag in lags.items() if name != _GPU_CLOCK)
    return max(0.0, lags.get(_GPU_CLOCK, 0.0), *(ordered[:-1] if len(ordered) > 2 else ordered))


def _harm(lags: Mapping[str, float]) -> float:
    """What a machine with these lags could add to any code."""

    def scaled(name: str, lag: float) -> float:
        if name in _BOUND_BY_MEMORY:
            return SENSITIVITY * (lag - _MEMORY_JITTER)
        return lag if name == _GPU_CLOCK else max(lag, _JITTER + SENSITIVITY * (lag - _JITTER))

    return _shared({name: scaled(name, lag) for name, lag in lags.items()})


def _scatter(row: Row) -> float:
    """From the floor of its fastest process to that of its median one."""
    floors = [process.floor for process in row.processes]
    return math.log(median(floors) / min(floors))


def _lost(row: Row) -> float:
    """What other programs may have added by taking the CPU, which controls are too short to notice."""
    shares = [process.lost for process in row.processes]
    return -math.log1p(-min(0.95, max(shares) if row.plan.totals else min(shares)))
