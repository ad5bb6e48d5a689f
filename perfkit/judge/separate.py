"""The verdict on two rows that were recorded apart, when the machine may have changed speed in between."""

import math
from collections.abc import Sequence
from statistics import fmean, median

from perfkit._quantities import format_change, format_percent
from perfkit.judge.controls import SENSITIVITY, Levels, control_levels, drifts_of, find_gauge
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.results.model import Block, Note, Row
from perfkit.stats.intervals import Interval, difference, t_quantile, trimmed_mean

# For each row. No division among rows could promise anything here, since drift moves them all together.
_ALPHA = 0.01
# With a gauge the remaining drift is mostly the controls' own noise, which widens the interval again.
_GAUGED_ALPHA = 0.03
_BETWEEN_RUNS_ALPHA = 0.05


def judge_separate(
    base: Row, new: Row, base_blocks: Sequence[Block], new_blocks: Sequence[Block], threshold: float
) -> Judgement:
    """The interval is the rows' own at equal machine speed, stretched by the drift that is left unexplained."""
    levels = _levels(base), _levels(new)
    controls = control_levels(base, new, base_blocks, new_blocks)
    moves = drifts = drifts_of(controls)
    interval = _own_interval(base, new, levels, _ALPHA)
    measured = interval.centre
    if gauge := find_gauge(levels, controls, drifts):
        centre, margin = _own_interval(base, new, gauge.levels, _GAUGED_ALPHA)
        interval, drifts = Interval(centre, margin * gauge.widening), gauge.drifts
    slowed, sped = (SENSITIVITY * extreme([0.0, *drifts.values()]) for extreme in (max, min))
    low, high = min(measured, interval.low - slowed), max(measured, interval.high - sped)
    limit = math.log1p(threshold)
    needed = max(limit, interval.half_width)
    if measured > limit and interval.centre - slowed > needed:
        verdict = Verdict.SLOWER
    elif measured < -limit and sped - interval.centre > needed:
        verdict = Verdict.FASTER
    else:
        verdict = Verdict.SAME if -limit <= low and high <= limit else Verdict.INCONCLUSIVE
    judgement = Judgement.from_logs(verdict, measured, low, high)
    if verdict is not Verdict.SAME and (drifts or verdict is Verdict.INCONCLUSIVE):
        levelled = (interval.centre, slowed if interval.centre > 0 else sped) if gauge else None
        judgement.notes.append(_explain(verdict, moves, needed, levelled))
    return judgement


def _levels(row: Row) -> list[float]:
    return [math.log(median(process.values)) for process in row.processes]


def _own_interval(base: Row, new: Row, levels: Levels, alpha: float) -> Interval:
    interval = difference(*map(trimmed_mean, levels)).interval(alpha)
    if not any(row.processes[0].recording != row.processes[-1].recording for row in (base, new)):
        return interval
    # A side that was merged from several runs shows how far whole runs scatter.
    runs = [_run_means(row, own) for row, own in zip((base, new), levels, strict=True)]
    freedom = sum(map(len, runs)) - 2
    variance = sum((level - fmean(side)) ** 2 for side in runs for level in side) / freedom
    error = math.sqrt(variance * sum(1 / len(side) for side in runs))
    return Interval(interval.centre, max(interval.half_width, t_quantile(_BETWEEN_RUNS_ALPHA, freedom) * error))


def _run_means(row: Row, levels: list[float]) -> list[float]:
    runs: dict[int, list[float]] = {}
    for process, level in zip(row.processes, levels, strict=True):
        runs.setdefault(process.recording, []).append(level)
    return [trimmed_mean(run).centre if len(run) > 1 else run[0] for run in runs.values()]


def _explain(verdict: Verdict, moves: dict[str, float], margin: float, levelled: tuple[float, float] | None) -> Note:
    """`levelled` is the change at equal machine speed, and how much of it the remaining drift could explain."""
    if not moves:
        return Note("unsettled", "the processes scatter too much for a verdict; measure more of them")
    least, most = (format_change(math.exp(extreme(moves.values()))) for extreme in (min, max))
    moved, bar, needed = f"the controls' times moved by {least} to {most}", "that", _rough_percent(margin)
    if levelled:
        moved += f"; at equal machine speed the change is {format_change(math.exp(levelled[0]))}"
        bar = f"the remaining drift of {_rough_percent(levelled[1])}"
    if verdict is Verdict.INCONCLUSIVE:
        return Note("machine-moved", f"{moved}, and a change must pass {bar} by {needed}; `perfkit ab` would settle it")
    return Note("beyond-controls", f"{moved}, and this change passes {bar} by more than the margin of {needed}")


def _rough_percent(log_ratio: float) -> str:
    return format_percent(round(float(f"{math.expm1(min(abs(log_ratio), 20)):.2g}"), 4))
