"""Figures as text."""

from typing import Any

from perfkit._quantities import TIME_SCALES, Scale, digits, format_bytes, format_rate, plural, scale_for
from perfkit.judge.verdict import Verdict
from perfkit.report.model import Cell, Tone
from perfkit.results.model import Result, Row
from perfkit.stats.summary import Summary

SPREAD_LEGEND = "times are per call; p5–p95 is the spread of the samples, not a confidence interval"
OTHER_SPREADS_LEGEND = "without samples there is no p5–p95: IQR is the quartiles, sd the standard deviation"

_TONES: dict[Verdict, Tone] = {
    Verdict.BROKEN: "bad",
    Verdict.SLOWER: "bad",
    Verdict.REMOVED: "bad",
    Verdict.INCONCLUSIVE: "doubt",
    Verdict.INCOMPARABLE: "doubt",
    Verdict.FASTER: "good",
    Verdict.FIXED: "good",
    Verdict.SKIPPED: "faint",
}
_RATE_UNITS = {"flops": "FLOP", "bytes": "B", "items": "item"}


def time_scale(*summaries: Summary) -> Scale:
    """One unit for figures that are read side by side."""
    return scale_for(min((summary.typical for summary in summaries if summary.typical), default=1.0), TIME_SCALES)


def spread(summary: Summary, scale: Scale) -> Cell:
    """median [p5–p95], or under its own label whatever else a file without samples has."""
    factor, unit = scale
    if summary.typical is None:
        return Cell()
    centre = ("mean " if summary.median is None else "") + digits(summary.typical / factor)
    ranges = (("", summary.p5, summary.p95), ("IQR ", summary.q1, summary.q3), ("range ", summary.min, summary.max))
    for label, low, high in ranges:
        if low is not None and high is not None and (summary.samples != 1 or not label):
            return Cell(f"{centre} [{label}{digits(low / factor)}–{digits(high / factor)}] {unit}")
    return Cell(
        f"{centre} {unit}" if summary.stdev is None else f"{centre} [sd {digits(summary.stdev / factor)}] {unit}"
    )


def verdict_cell(verdict: Verdict | None) -> Cell:
    return Cell(verdict.value, _TONES.get(verdict, "plain")) if verdict else Cell()


def overlap_cell(overlap: bool | None) -> Cell:
    return Cell("" if overlap is None else "overlap" if overlap else "apart")


def rate_cell(throughput: dict[str, float]) -> Cell:
    kind = next((kind for kind in _RATE_UNITS if throughput.get(kind)), None)
    return Cell(format_rate(throughput[kind], _RATE_UNITS[kind]) if kind else "")


def candidate_cells(rows: list[Row]) -> list[Cell]:
    """Empty where the suite names no candidates."""
    unnamed = {row.candidate for row in rows} <= {"", "python"}
    return [Cell("" if unnamed else row.candidate) for row in rows]


def describe_machine(machine: dict[str, Any]) -> str:
    libraries = machine.get("libraries") or {}
    parts = [
        machine.get("cpu"),
        plural(count, "CPU") if isinstance(count := machine.get("logical_cpus"), int) else None,
        format_bytes(memory) if isinstance(memory := machine.get("memory"), int) else None,
        *dict.fromkeys(gpu.get("name") for gpu in machine.get("gpus") or ()),
        machine.get("python"),
        *(f"{name} {libraries[name]}" for name in ("numpy", "torch", "cupy") if name in libraries),
    ]
    return " · ".join(str(part) for part in parts if part)


def describe_replication(result: Result) -> str | None:
    counts = [len(row.processes) for row in result.rows if row.processes]
    if not counts:
        return None
    fewest, most = min(counts), max(counts)
    return ("" if fewest == most else f"{fewest} to ") + plural(most, "process")
