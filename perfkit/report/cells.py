"""Figures as text."""

import math
from collections.abc import Callable, Sequence
from statistics import geometric_mean
from typing import Any

from perfkit._quantities import (
    TIME_SCALES,
    Scale,
    digits,
    format_bytes,
    format_change,
    format_metric,
    plural,
    scale_for,
)
from perfkit.judge.comparison import ComparedRow
from perfkit.judge.findings import Kind, kind_of
from perfkit.judge.intervals import Interval
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.protocol.metrics import METRICS, TIME
from perfkit.report.model import Cell, Tone
from perfkit.results.model import Result, Row, RowName, Status
from perfkit.results.summary import Summary

SPREAD_LEGEND = "Times are per call, and p5–p95 is the range of the middle 90% of the samples."
UNTIMED_LEGEND = "a row that measures memory, or tracks a value of its own, shows that instead of a time"
OTHER_SPREADS_LEGEND = "without samples there is no p5–p95: IQR is the quartiles, sd the standard deviation"
# An interval that reaches this many times its estimate says nothing.
UNBOUNDED = 1000
CHANGED_OUTPUT = "changed output"

_TONES: dict[Verdict, Tone] = {
    Verdict.BROKEN: "bad",
    Verdict.SLOWER: "bad",
    Verdict.REMOVED: "bad",
    Verdict.INCONCLUSIVE: "doubt",
    Verdict.INCOMPARABLE: "doubt",
    Verdict.FASTER: "good",
    Verdict.FIXED: "good",
    Verdict.UNAFFECTED: "faint",
    Verdict.SKIPPED: "faint",
}


def time_scale(*summaries: Summary) -> Scale:
    """Return one unit for figures that are read side by side."""
    return scale_for(max((summary.typical for summary in summaries if summary.typical), default=1.0), TIME_SCALES)


def _spread(summary: Summary, scale: Scale) -> str:
    """Return `median [p5–p95]`. A file without samples gets whatever spread it has, with a label."""
    if summary.typical is None:
        return ""
    # The shared unit is given up where it would need many zeros, before the point or after it.
    largest = max(summary.typical, (summary.p95 or summary.q3 or summary.max or 0) / 10)
    fits = summary.typical / scale[0] >= 0.1 and largest / scale[0] < 999.5
    factor, unit = scale if fits else scale_for(largest, TIME_SCALES)
    centre = ("mean " if summary.median is None else "") + digits(summary.typical / factor)
    ranges = (("", summary.p5, summary.p95), ("IQR ", summary.q1, summary.q3), ("range ", summary.min, summary.max))
    for label, low, high in ranges:
        if low is not None and high is not None and (summary.samples != 1 or not label):
            return f"{centre} [{label}{digits(low / factor)}–{digits(high / factor)}] {unit}"
    return f"{centre} {unit}" if summary.stdev is None else f"{centre} [sd {digits(summary.stdev / factor)}] {unit}"


def at_paired_times(summaries: Sequence[Summary], ratios: Sequence[float], *, on_totals: bool) -> list[Summary]:
    """Return the summaries of arms that took turns, with typical times that have these ratios to each other.

    Each arm's own median also holds the noise that taking turns cancels, so the medians can contradict the ratios.
    """
    pairs = list(zip(summaries, ratios, strict=True))
    unit = geometric_mean(((one.mean if on_totals else one.median) or 1) / ratio for one, ratio in pairs)
    # Where it can, each time stays within its arm's own range.
    low = max((one.p5 or 0) / ratio for one, ratio in pairs)
    high = min((one.p95 or math.inf) / ratio for one, ratio in pairs)
    unit = min(max(unit, low), high) if low <= high and not on_totals else unit
    return [one._replace(median=unit * ratio) for one, ratio in pairs]


def figure_cell(row: Row, summary: Summary, scale: Scale) -> Cell:
    """Return a row's time, or what it has instead: its status, its memory or its tracked value."""
    if row.unaffected:
        return Cell("not measured", "faint")
    if row.status is not Status.OK:
        return Cell(row.status.value, "faint" if row.status is Status.SKIPPED else "bad")
    if row.is_timed:
        return Cell(_spread(summary, scale))
    metric = row.metric(row.main_metric)
    return Cell(format_metric(metric.value, metric.unit) if metric else "")


def sides_of(row: ComparedRow) -> list[tuple[str, Row, Summary]]:
    """Return the name, the row and the summary of each side that has the row."""
    both = ("base", row.base, row.base_summary), ("new", row.new, row.new_summary)
    return [(name, side, summary) for name, side, summary in both if side]


def metric_titles(table: str) -> dict[str, list[str]]:
    """Return the columns that the metrics add to a table, with the names of those that can fill each."""
    titles: dict[str, list[str]] = {}
    for name, metric in METRICS.items():
        if table in metric.titles:
            titles.setdefault(metric.titles[table], []).append(name)
    return titles


def metric_for(row: Row, names: list[str]) -> str:
    return next((name for name in names if METRICS[name].on_gpu == row.on_gpu), names[0])


def metric_text(row: Row, name: str) -> str:
    if not (reading := row.metric(name)):
        return ""
    if reading.unit in ("bytes", "seconds"):
        return format_metric(reading.value, reading.unit)
    return f"{reading.value:.2g}" if reading.unit == "relative" else f"{reading.value:.1f}"


def interval_ends(judgement: Judgement, show: Callable[[float], str]) -> tuple[str, str] | None:
    """Return an interval's ends as text. An end that would be printed like its estimate is rounded outwards."""
    centre, low, high = judgement.estimate, judgement.ratio_low, judgement.ratio_high
    if not (centre and low and high):
        return None
    estimate = show(centre)
    while show(low) == estimate:
        low /= 1.0005
    while show(high) == estimate:
        high *= 1.0005
    return show(low), show(high)


def change_interval(judgement: Judgement) -> str:
    if (judgement.ratio_high or 0) > UNBOUNDED * (judgement.estimate or 0):
        return "[unbounded]"
    ends = interval_ends(judgement, format_change)
    if ends and ends[0].startswith("×") != ends[1].startswith("×"):  # both ends get one unit
        ends = interval_ends(judgement, lambda ratio: f"×{digits(ratio)}")
    return "[{}, {}]".format(*ends) if ends else ""


def verdict_cell(verdict: Verdict | None) -> Cell:
    return Cell(verdict.value, _TONES.get(verdict, "plain")) if verdict else Cell()


def judgement_cell(judgement: Judgement, verdict: Cell | None = None) -> Cell:
    """Return the verdict as a table says it. Where the arms did different work, the cell says so."""
    cell = verdict or verdict_cell(judgement.verdict)
    codes = [note.code for note in judgement.objections if kind_of(note) is Kind.DIFFERENT_WORK]
    if not codes:
        return cell
    words = CHANGED_OUTPUT if "outputs-differ" in codes else "different work"
    if judgement.verdict is Verdict.INCOMPARABLE:
        return Cell(words, "bad")
    return Cell(f"{cell.text}, {words}", "bad")


def overlap_text(overlap: bool | None) -> str:
    return "" if overlap is None else "overlap" if overlap else "apart"


def times(factor: float | None) -> str:
    return f"{digits(factor)}×" if factor else ""


def describe_machine(machine: dict[str, Any], rows: Sequence[Row] = ()) -> str:
    """Return the software and the hardware in words, with the numbers of threads on which `rows` worked."""
    libraries, python = machine.get("libraries") or {}, str(machine.get("python") or "")
    software = [
        f"Python {python}" if python[:1].isdigit() else python,  # other tools give only the version
        *(f"{name} {libraries[name]}" for name in ("numpy", "torch", "cupy") if name in libraries),
    ]
    hardware = [
        machine.get("cpu"),
        plural(count, "CPU") if isinstance(count := machine.get("logical_cpus"), int) else None,
        format_bytes(memory) if isinstance(memory := machine.get("memory"), int) else None,
        *dict.fromkeys(gpu.get("name") for gpu in machine.get("gpus") or ()),
    ]
    text = " on ".join(filter(None, (", ".join(map(str, filter(None, parts))) for parts in (software, hardware))))
    threads = _span(
        [row.threads for row in rows if row.threads and row.processes and not row.runtime.get("starts_processes")],
        "thread",
    )
    return "; ".join(filter(None, [text, threads and f"{threads} at work"]))


def describe_replication(result: Result) -> str | None:
    return _span([len(row.processes) for row in result.rows if row.processes], "process")


def _span(counts: Sequence[int], noun: str) -> str | None:
    if not counts:
        return None
    return ("" if min(counts) == max(counts) else f"{min(counts)} to ") + plural(max(counts), noun)


def row_title(name: RowName, metric: str) -> str:
    case, candidate = name
    what = "" if metric == TIME else METRICS[metric].label or metric
    return case + ("" if candidate in ("", "python") else f"/{candidate}") + (f" ({what})" if what else "")


def change_cell(change: Interval | None, *, stands_out: bool = True) -> Cell:
    if change is None:
        return Cell()
    text = format_change(change.ratio)
    if math.isfinite(change.margin):
        text += f" [{format_change(math.exp(change.low))}, {format_change(math.exp(change.high))}]"
    return Cell(text, "plain" if not stands_out else "bad" if change.centre > 0 else "good")


def change_fields(change: Interval | None) -> dict[str, float | None]:
    """Return the keys that JSON has for a change, also for one that is not known."""
    return change.to_dict() if change else dict.fromkeys(["ratio", "ratio_low", "ratio_high"])


def shorten(text: str | None, width: int = 48) -> str:
    return text[: width - 1] + "…" if text and len(text) > width else text or ""
