"""How much of a change between two runs the machine could explain, going by the controls."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

from perfkit.judge.intervals import Interval
from perfkit.results.model import Block, Process, Result, Row

# A machine that is slower by up to this much, as with a lower clock, slows all code alike. Beyond that the cause is a
# neighbour, which may cost a row nothing more, or this many times what it costs the controls. Both are in log time.
_EVEN_LAG, _SENSITIVITY = 0.1, 2.5
# Two of the controls depend on which pages of memory they get, so a lag counts only if this many controls share it.
_WITNESSES = 3
# A run has met the machine at its usual speed if its lag is within this.
_USUAL_WITHIN = math.log(1.15)
# Fewer set-ups than this say too little of how a row scatters.
_LEAST_CALM = 3
_GPU_CLOCK = "GPU clock"


class Drift(NamedTuple):
    controls: Interval  # how far the controls that the rows follow have moved, each way
    allowed: Interval  # from the gain to the loss that the machine could explain
    calm: tuple[Row, Row]  # the rows, without the processes that ran while the machine was slow


def drift_between(results: tuple[Result, Result], rows: tuple[Row, Row]) -> Drift | None:
    """Return what the machine could have done to the change between two rows, or None where there are no controls."""
    blocks = [result.blocks.get(row.case, []) for result, row in zip(results, rows, strict=True)]
    before, after = map(_floors_for, rows, blocks)
    if not (names := before.keys() & after.keys()):
        return None
    # Two runs can be slow alike to the controls and unlike to a row, so each is also set against the usual speed.
    usual = [result.usual_controls for result in results]
    best = {name: min(before[name], after[name], *(own.get(name, math.inf) for own in usual)) for name in names}
    old, now = map(_calm_part, rows, blocks)
    base, new = _lag_of_row(old, blocks[0], best), _lag_of_row(now, blocks[1], best)
    # A lag that most controls share has surely slowed the row too.
    gain = max(0.0, _most_harm(base, rows[0]) - min(_EVEN_LAG, _shared_lag(after, best)))
    loss = max(0.0, _most_harm(new, rows[1]) - min(_EVEN_LAG, _shared_lag(before, best)))
    return Drift(Interval(0.0, min(0.0, new - base), max(0.0, new - base)), Interval(0.0, -gain, loss), (old, now))


def control_floors(blocks: Sequence[Block]) -> dict[str, float]:
    floors: dict[str, float] = {}
    for block in blocks:
        for name, seconds in block.control_floors.items():
            if seconds > 0:
                floors[name] = min(seconds, floors.get(name, seconds))
    return floors


def lag_behind_usual(blocks: Sequence[Block], usual: Mapping[str, float]) -> float:
    """Return how much slower than usual these blocks found the machine, in log time, or 0 if that does not matter."""
    lag = _witnessed(_lags(control_floors(blocks), usual))
    return lag if lag > _USUAL_WITHIN else 0.0


def _floors_for(row: Row, blocks: Sequence[Block]) -> dict[str, float]:
    """The CPU's controls say nothing of a GPU, where the length of a clock cycle stands in."""
    floors = control_floors(blocks) if row.timer != "device" or not row.on_gpu else {}
    clock = max((state.sm_clock or 0 for state in row.gpu_states), default=0)
    return floors | ({_GPU_CLOCK: 1 / clock} if clock else {})


def _calm_part(row: Row, blocks: Sequence[Block]) -> Row:
    """Return the row without the processes that were slower than any that met the machine near its best of the run."""
    best = _floors_for(row, blocks)
    lags = {(block.recording, block.index): _shared_lag(control_floors([block]), best) for block in blocks}

    def lag_of(process: Process) -> float:
        return lags.get((process.recording, process.block), 0.0)

    set_ups: dict[object, float] = {}
    for process in sorted(row.processes, key=lag_of):
        set_ups.setdefault(process.set_up, lag_of(process))
    calmest = list(set_ups.values())[:_LEAST_CALM]
    limit = max(calmest[0] + _EVEN_LAG, calmest[-1])
    slowest = max(process.floor for process in row.processes if lag_of(process) <= limit)
    return replace(row, processes=[process for process in row.processes if process.floor <= slowest])


def _lag_of_row(calm: Row, blocks: Sequence[Block], best: Mapping[str, float]) -> float:
    """Return the lag of the controls that a row follows.

    A row that held steady from block to block while a control did not, as with code that needs little memory beside
    a control that needs much, has shown that it does not depend on what slows that control.
    """
    floors = _floors_for(calm, blocks)
    lags = _lags(floors, best)
    if not calm.plan.totals and len(calm.processes) >= _LEAST_CALM:
        ran_in = {(process.recording, process.block) for process in calm.processes}
        controls = [control_floors([block]) for block in blocks if (block.recording, block.index) in ran_in]
        own = _scatter([process.floor for process in calm.processes])
        for name in lags:
            theirs = _scatter([control[name] for control in controls if name in control])
            lags[name] *= own / theirs if own < theirs else 1
    return max(_witnessed(lags), _shared_lag(floors, best))


def _scatter(times: Sequence[float]) -> float:
    return math.log(median(times) / min(times)) if times else 0.0


def _lags(floors: Mapping[str, float], best: Mapping[str, float]) -> dict[str, float]:
    """Return how far each control lies above its best time, in log time."""
    return {name: math.log(floors[name] / best[name]) for name in floors.keys() & best.keys()}


def _shared_lag(floors: Mapping[str, float], best: Mapping[str, float]) -> float:
    return median(_lags(floors, best).values() or [0.0])


def _witnessed(lags: Mapping[str, float]) -> float:
    """Return the largest lag that enough controls share. Earlier releases had fewer controls."""
    of_cpu = sorted((lag for name, lag in lags.items() if name != _GPU_CLOCK), reverse=True)
    largest = of_cpu[: min(_WITNESSES, (len(of_cpu) + 1) // 2)]
    return max(0.0, lags.get(_GPU_CLOCK, 0.0), *largest[-1:])


def _most_harm(lag: float, row: Row) -> float:
    """Return the most that a machine with this lag may have added to a row, with the CPU time that others took."""
    shares = [process.lost for process in row.processes]
    lost = -math.log1p(-min(0.95, max(shares) if row.plan.totals else min(shares)))
    return lag + (_SENSITIVITY - 1) * max(0.0, lag - _EVEN_LAG) * (not row.on_gpu) + lost
