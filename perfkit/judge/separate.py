"""The verdict on two rows that were recorded apart, when the machine may have changed speed in between.

Noise only adds time, so the rows are compared on their floors: their fastest samples.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median

from perfkit._quantities import format_change, format_percent
from perfkit.judge.drift import Drift
from perfkit.judge.intervals import NO_CHANGE, Interval, difference, plain_mean
from perfkit.judge.verdict import CHANGED, Judgement, Verdict, classify
from perfkit.results.model import FLOOR, Note, Process, Row
from perfkit.results.summary import percentile

# The margin is this many gaps, since two runs differ more than the processes of one. Medians and means hold more of
# the noise than floors do.
_GAPS_FOR_FLOORS, _GAPS_FOR_AVERAGES = 1.5, 3
# Rows that have no floor get an ordinary 99% interval.
_TOTALS_ALPHA = 0.01
# The most that pauses were seen to add to a call, on one that reads all over the last cache level.
_COLD_CACHES = 0.15
_OTHER_METHOD = Note(
    "method-differs", "the runs timed this row in different ways; record both alike, with this version"
)


def _widened(centre: float, margin: float, drift: Interval) -> Interval:
    """`drift` reaches from the gain to the loss that the machine could explain."""
    return Interval(centre, centre - margin - drift.high, centre + margin - drift.low)


def _of_lowest(rows: Sequence[Row], times: Sequence[list[float]], drift: Interval, gaps: float) -> Interval:
    """Return the change between the fastest processes. `times` has a figure for each process of each row."""
    return _widened(math.log(min(times[1]) / min(times[0])), gaps * fmean(map(_gap, rows, times)), drift)


def _verdict(change: Interval, threshold: float) -> Verdict:
    """Only the part of a change that neither the margin nor the machine explains counts towards the threshold."""
    verdict = classify(change, threshold)
    is_near = verdict in CHANGED and min(abs(change.low), abs(change.high)) <= math.log1p(threshold)
    return Verdict.INCONCLUSIVE if is_near else verdict


def _gap(row: Row, times: list[float]) -> float:
    """Return the distance from a row's fastest process to its median one, or at least to the third fastest.

    In a merged result, whole runs may lie further apart than that.
    """
    set_ups, runs = (sorted(map(min, _grouped(row, times, unit))) for unit in ("set_up", "recording"))
    return max(math.log(max(median(own), own[:3][-1]) / own[0]) for own in (set_ups, runs))


def _grouped(row: Row, times: list[float], attribute: str = "set_up") -> list[list[float]]:
    """By default, the figures of each set-up. Its forks are alike, and count as one process."""
    groups: dict[object, list[float]] = {}
    for process, time in zip(row.processes, times, strict=True):
        groups.setdefault(getattr(process, attribute), []).append(time)
    return list(groups.values())


def judge_separate(base: Row, new: Row, machine: Drift | None, threshold: float) -> Judgement:
    rows, drift = (base, new), machine.allowed if machine else NO_CHANGE
    old_excess, new_excess = (row.overstated or _COLD_CACHES * row.plan.pauses_calls for row in rows)
    if old_excess != new_excess:
        drift = Interval(0.0, drift.low - math.log1p(old_excess), drift.high + math.log1p(new_excess))
    judgement = _judge_figures(base, new, machine, drift, threshold)
    if not all(row.plan.is_recorded for row in rows) and _way_of_timing(base) != _way_of_timing(new):
        judgement.notes.clear()
        judgement.withhold(_OTHER_METHOD)
    elif old_excess != new_excess and judgement.verdict is Verdict.INCONCLUSIVE:
        judgement.notes = [_OTHER_METHOD]
    return judgement


def _way_of_timing(row: Row) -> object:
    """Return the decisions that change what a figure means. Without a recorded plan, nobody knows why they differ."""
    plan = row.plan
    return bool(plan.totals), plan.all_cpus, plan.calls_once, row.on_gpu, bool(row.runtime.get("waits_for_result"))


def _judge_figures(base: Row, new: Row, machine: Drift | None, drift: Interval, threshold: float) -> Judgement:
    old, now = (median(value for process in row.processes for value in process.values) for row in (base, new))
    # Code that waits, or has rare costs, is fastest in the samples that miss them.
    has_no_floor = base.plan.totals or new.plan.totals
    rows = machine.calm if machine and not has_no_floor else (base, new)
    medians, totals = ([[average(p.values) for p in row.processes] for row in rows] for average in (median, fmean))
    if has_no_floor:
        logs = ([math.log(fmean(own)) for own in _grouped(*pair)] for pair in zip(rows, totals, strict=True))
        own = difference(*map(plain_mean, logs)).interval(_TOTALS_ALPHA)
        change = _widened(own.centre, own.margin, drift)
        judgement = Judgement.of(change, _verdict(change, threshold))
        judgement.total_ratio, judgement.ratio = judgement.ratio, now / old
    else:
        change = _of_lowest(rows, floors := _floors(*rows), drift, _GAPS_FOR_FLOORS)
        judgement = Judgement.of(change, _verdict(change, threshold))
        # One lucky process is no change, so the median one must have moved as well.
        middle = _widened(math.log(median(floors[1]) / median(floors[0])), change.margin - drift.margin, drift)
        if judgement.verdict in CHANGED and classify(middle, threshold) is not judgement.verdict:
            judgement.verdict = Verdict.INCONCLUSIVE
        judgement.floor_ratio, judgement.ratio = judgement.ratio, now / old
        typical, total = (_of_lowest(rows, times, drift, _GAPS_FOR_AVERAGES) for times in (medians, totals))
        if doubt := _contradiction(change, typical, total, threshold):
            judgement.withhold(doubt)
            return judgement
    if judgement.verdict is Verdict.INCONCLUSIVE or (machine and judgement.verdict is not Verdict.SAME):
        judgement.notes.append(_explain(change, machine or Drift(drift, drift, rows), judgement.verdict in CHANGED))
    return judgement


def _floors(base: Row, new: Row) -> tuple[list[float], list[float]]:
    """Of each process. More samples find a lower floor, so both sides get the floor to expect of the fewer."""
    counts = ([len(p.values) for p in row.processes if FLOOR not in p.metrics] for row in (base, new))
    fewest = min((median(own) for own in counts if own), default=1)

    def floor(process: Process) -> float:
        if process.metrics.get(FLOOR, 0) > 0:
            return process.metrics[FLOOR]
        count = len(process.values)
        place = max(0, (count + 1) / (fewest + 1) - 1)
        return percentile(sorted(process.values), place / max(1, count - 1))

    return list(map(floor, base.processes)), list(map(floor, new.processes))


def _contradiction(floor: Interval, typical: Interval, total: Interval, threshold: float) -> Note | None:
    """A floor is blind to the slower calls, and may be a cache hit rather than the cost."""
    verdict, limit = _verdict(floor, threshold), math.log1p(threshold)

    def tells_otherwise(other: Interval) -> bool:
        return classify(other, threshold) in (set(CHANGED) - {verdict}) and not floor.low <= other.centre <= floor.high

    said = f"the fastest calls changed by {format_change(floor.ratio)}"
    unmoved = typical.high <= limit if verdict is Verdict.SLOWER else typical.low >= -limit
    if tells_otherwise(typical) or (verdict in CHANGED and unmoved):
        return Note("floor-misleads", f"{said}, but the typical call by {format_change(typical.ratio)}")
    if tells_otherwise(total):
        moved = f"the total time by {format_change(total.ratio)}"
        return Note("rare-slow-calls", f"{said}, but {moved}: one side has rare slow calls, or the machine was busy")
    return None


def _explain(change: Interval, machine: Drift, has_changed: bool) -> Note:
    drift, margin = machine.controls, change.margin - machine.allowed.margin
    if has_changed:
        moved = f"the controls moved by {format_change(math.exp(drift.high if change.centre > 0 else drift.low))}"
        passes = f"this change passes that by more than the margin of {_rough_percent(margin)}"
        return Note("beyond-controls", f"{moved} in this direction, and {passes}")
    if machine.allowed.largest > margin:
        cause = "the machine was slow or busy, which could explain or hide a change"
        return Note(
            "machine-moved", f"{cause} of {_rough_percent(machine.allowed.largest)}; `perfkit ab` would settle it"
        )
    return Note("unsettled", "a run's own processes disagree too much for a verdict; `perfkit ab` would settle it")


def _rough_percent(log_ratio: float) -> str:
    return format_percent(round(float(f"{math.expm1(min(log_ratio, 20)):.2g}"), 4))
