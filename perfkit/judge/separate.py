"""The verdict on two rows that were recorded apart, when the machine may have changed speed in between."""

import math
from collections.abc import Sequence

from perfkit._quantities import format_change, format_percent
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.results.model import Block, Note, Row
from perfkit.stats.intervals import Interval, difference, t_quantile, trimmed_mean
from perfkit.stats.summary import mean, median

# For each row. No division among rows could promise anything here, since drift moves them all together.
_ALPHA = 0.01
_BETWEEN_RUNS_ALPHA = 0.05
# A workload can feel a change in the machine more than any control does.
_SENSITIVITY = 1.25


def judge_separate(
    base: Row, new: Row, base_blocks: Sequence[Block], new_blocks: Sequence[Block], threshold: float
) -> Judgement:
    """The interval is the rows' own, stretched by as much as the machine's drift could explain."""
    interval = _own_interval(base, new)
    drifts = _drifts(_controls(base, base_blocks), _controls(new, new_blocks))
    slowed, sped = (_SENSITIVITY * extreme([0.0, *drifts.values()]) for extreme in (max, min))
    judgement = Judgement.from_interval(interval, threshold)
    assert judgement.ratio_low and judgement.ratio_high
    judgement.ratio_low /= math.exp(slowed)
    judgement.ratio_high /= math.exp(sped)
    limit, margin = math.log1p(threshold), interval.half_width
    if interval.centre - slowed > max(limit, margin):
        judgement.verdict = Verdict.SLOWER
    elif sped - interval.centre > max(limit, margin):
        judgement.verdict = Verdict.FASTER
    elif -limit <= interval.low - slowed and interval.high - sped <= limit:
        judgement.verdict = Verdict.SAME
    else:
        judgement.verdict = Verdict.INCONCLUSIVE
    if judgement.verdict is not Verdict.SAME and (drifts or judgement.verdict is Verdict.INCONCLUSIVE):
        judgement.notes.append(_explain(judgement.verdict, drifts, max(limit, margin)))
    return judgement


def _own_interval(base: Row, new: Row) -> Interval:
    levels = [[math.log(median(process.values)) for process in row.processes] for row in (base, new)]
    interval = difference(*map(trimmed_mean, levels)).interval(_ALPHA)
    if not any(row.processes[0].recording != row.processes[-1].recording for row in (base, new)):
        return interval
    # A side that was merged from several runs shows how far whole runs scatter.
    runs = [_run_means(row, own) for row, own in zip((base, new), levels, strict=True)]
    freedom = sum(map(len, runs)) - 2
    variance = sum((level - mean(side)) ** 2 for side in runs for level in side) / freedom
    error = math.sqrt(variance * sum(1 / len(side) for side in runs))
    return Interval(interval.centre, max(interval.half_width, t_quantile(_BETWEEN_RUNS_ALPHA, freedom) * error))


def _run_means(row: Row, levels: list[float]) -> list[float]:
    runs: dict[int, list[float]] = {}
    for process, level in zip(row.processes, levels, strict=True):
        runs.setdefault(process.recording, []).append(level)
    return [trimmed_mean(run).centre if len(run) > 1 else run[0] for run in runs.values()]


def _controls(row: Row, blocks: Sequence[Block]) -> dict[str, float]:
    """Each control's mean log time. The CPU's say nothing of a GPU, where the length of a clock cycle stands in."""
    times: dict[str, list[float]] = {}
    for block in blocks if row.timer != "device" or not row.on_gpu else ():
        for name, seconds in block.controls.items():
            times.setdefault(name, []).append(seconds)
    if cycles := [1 / state.sm_clock for state in row.gpu_states if state.sm_clock]:
        times["GPU clock"] = cycles
    return {name: sum(map(math.log, series)) / len(series) for name, series in times.items()}


def _drifts(base: dict[str, float], new: dict[str, float]) -> dict[str, float]:
    return {name: new[name] - level for name, level in base.items() if name in new}


def _explain(verdict: Verdict, drifts: dict[str, float], margin: float) -> Note:
    needed = format_percent(float(f"{math.expm1(min(margin, 20)):.2g}"))
    if not drifts:
        return Note("unsettled", "the processes scatter too much for a verdict; measure more of them")
    least, most = (format_change(math.exp(extreme(drifts.values()))) for extreme in (min, max))
    moved = f"the controls' times moved by {least} to {most}"
    if verdict is Verdict.INCONCLUSIVE:
        return Note("machine-moved", f"{moved}, and a change must pass that by {needed}; `perfkit ab` would settle it")
    return Note("beyond-controls", f"{moved}, and this change passes that by more than the margin of {needed}")
