"""The figures of a result, a comparison and a calibration."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from perfkit._quantities import format_bytes, format_change, format_rate, format_seconds, plural
from perfkit.judge.comparison import Comparison
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.report import cells
from perfkit.report.headline import outcome_cell
from perfkit.report.html import plots
from perfkit.report.html.plots import Axis, Point, Series, axis_over
from perfkit.report.model import MANY_LINES, Cell, common_prefix
from perfkit.report.ranking import RankedRow, Ranking, faster_from, rank, scaling_families
from perfkit.results.model import Result, Roof, Row, Status
from perfkit.results.summary import Summary
from perfkit.tuning.curves import WINNING_SPEED, families
from perfkit.tuning.model import Calibration
from perfkit.tuning.roofline import roof_for

_WINS = f"Shaded: from where a candidate beats the reference by {WINNING_SPEED - 1:.0%} at every larger size."
_FASTER = "Shaded: from where a candidate has the verdict `faster` at every larger size."


@dataclass(frozen=True)
class Card:
    title: str
    drawings: list[str]  # SVG, whose text is already escaped
    legend: Sequence[str] = ()  # in the order of the colours
    caption: str = ""


@dataclass(frozen=True)
class Strip:
    name: str
    drawing: str
    figure: str = ""
    tone: str = "plain"


@dataclass(frozen=True)
class Section:
    title: str
    explanation: str = ""
    cards: Sequence[Card] = ()
    strips: Sequence[Strip] = ()
    facts: dict[str, str] = field(default_factory=dict)
    leads: bool = False  # it stands before the tables


class Change(NamedTuple):
    """One row of an interval plot."""

    name: str
    ratio: float
    judgement: Judgement
    threshold: float
    verdict: Cell


def changes_of(subject: Ranking | Comparison) -> list[Change]:
    if isinstance(subject, Ranking):
        rows = [(r.row, r.judgement, r.threshold, cells.verdict_cell(r.judgement.verdict)) for r in subject.rows]
    else:
        threshold = subject.policy.threshold_for
        rows = [(r.row, r.judgement, threshold(r.row), outcome_cell(r)) for r in subject.worst_first()]
    return [Change(row.name, one.estimate, one, limit, cell) for row, one, limit, cell in rows if one.estimate]


def of_result(ranking: Ranking) -> list[Section]:
    result = ranking.result
    cases: dict[str, list[RankedRow]] = {}
    for ranked in ranking.rows:
        if ranked.row.status is Status.OK and ranked.row.is_timed:
            cases.setdefault(ranked.row.case, []).append(ranked)
    samples = [_samples(case, [(r.row.candidate, r.row, r.summary) for r in rows]) for case, rows in cases.items()]
    return [
        _changes("Time against the reference", changes_of(ranking)),
        Section("Scaling", _FASTER, _scaling(ranking.rows)),
        _rooflines(result.roofs, ranking.rows),
        _samples_section(samples),
        _machine(result.machine),
        Section("Protocol", facts=_protocol(result)),
    ]


def of_comparison(comparison: Comparison, *, details: bool) -> list[Section]:
    timed = [r for r in comparison.worst_first() if r.base_summary.typical and r.new_summary.typical]
    arms = {id(r.new): cells.sides_of(r) for r in timed}
    curves = []
    for name, members in families(r.new for r in timed if r.new).items():
        series: dict[str, list[Point]] = {}
        for row in members:
            for side, _, summary in arms[id(row)]:
                series.setdefault(f"{row.candidate} {side}", []).append((row.work["size"], summary.typical or 0))
        curves.append(_curves(name, series, {}))
    changes = changes_of(comparison)
    if len(comparison.rows) > MANY_LINES and not details:
        changes = [change for change in changes if change.verdict.text != Verdict.SAME]
    return [
        _changes("Changes", changes),
        Section("Scaling", "Time per call against size.", curves),
        _rooflines(comparison.new.roofs, rank(comparison.new).rows if comparison.new.roofs else []),
        _samples_section(_samples(r.row.name, arms[id(r.new)]) for r in timed),
        _machine(comparison.new.machine, "The new side's. What differs on the base side is listed at the top."),
        Section("Protocol", facts=_protocol(comparison.new)),
    ]


def of_calibration(calibration: Calibration) -> list[Section]:
    cards = [
        _curves(
            name,
            {backend: [(p.size, p.seconds) for p in curve.points] for backend, curve in operation.curves.items()},
            {
                backend: bracket.above if (bracket := curve.crossover(upload=False)) else None
                for backend, curve in operation.curves.items()
                if backend != operation.reference
            },
        )
        for name, operation in calibration.operations.items()
    ]
    return [Section("Scaling", _WINS, cards), _rooflines(calibration.roofs, []), _machine(calibration.machine)]


def _changes(title: str, changes: list[Change]) -> Section:
    """Return the interval plot."""
    if not changes:
        return Section(title)
    # The axis holds every estimate. An interval may run off the end, rather than one wild one squeezing the rest.
    widest = max(max(1.4 * abs(math.log(one.ratio)), 2 * math.log1p(one.threshold), 0.01) for one in changes)
    reach = math.exp(min(20, widest))
    axis = Axis(1 / reach, reach, format_change)
    strips = [Strip("", plots.interval_axis(axis))]
    prefix = common_prefix(change.name.removesuffix("/python") for change in changes)
    for name, ratio, judgement, threshold, verdict in changes:
        ends = (judgement.ratio_low, judgement.ratio_high) if judgement.ratio_low and judgement.ratio_high else None
        drawing = plots.interval(axis, ratio, ends, threshold, verdict.tone)
        short = "…" * bool(prefix) + name.removeprefix(prefix).removesuffix("/python")
        strips.append(Strip(short, drawing, f"{verdict.text} (time {format_change(ratio)})", verdict.tone))
    explanation = "Left is faster. The line is the verdict's interval; the threshold is shaded."
    if any(change.judgement.floor_ratio for change in changes):
        explanation += " Rows that were recorded apart show the change in their floors, the fastest samples."
    return Section(title, explanation, strips=strips, leads=True)


def _samples_section(cards: Iterable[Card | None]) -> Section:
    explanation = "Each arm's distribution, with p5–p95 and the median under it; then the samples in the order of time."
    return Section("Samples", explanation, list(filter(None, cards)))


def _samples(title: str, arms: list[tuple[str, Row, Summary]]) -> Card | None:
    series = [[value for process in row.processes for value in process.values] for _, row, _ in arms]
    if not all(series):
        return None
    ends = [end for _, _, summary in arms for end in (summary.p5, summary.p95) if end]
    axis = axis_over(ends, format_seconds, margin=max(1.02, (max(ends) / min(ends)) ** 0.15))
    order = Axis(1, max(map(len, series)), lambda number: f"{number:g}", log=False)
    dots = [Series(list(enumerate(values, start=1)), index) for index, values in enumerate(series)]
    drawings = [
        plots.distributions(axis, [(values, summary) for values, (_, _, summary) in zip(series, arms, strict=True)]),
        plots.chart("the samples in the order of time", order, axis, dots, height=110),
    ]
    return Card(title.removesuffix("/python"), drawings, [name or "samples" for name, _, _ in arms])


def _scaling(rows: list[RankedRow]) -> list[Card]:
    cards = []
    for name, candidates in scaling_families(rows).items():
        times = {c: [(r.row.work["size"], r.summary.typical or 0) for r in own] for c, own in candidates.items()}
        wins = {c: faster_from(own) for c, own in candidates.items() if any(r.judgement.verdict for r in own)}
        cards.append(_curves(name, times, wins))
    return cards


def _curves(title: str, series: dict[str, list[Point]], wins: dict[str, float | None]) -> Card:
    """Return a plot of time against size. `wins` has the size from which each candidate keeps winning, if any."""
    points = [point for own in series.values() for point in own]
    x = axis_over([size for size, _ in points], lambda size: f"{size:,.0f}", margin=1.15)
    y = axis_over([seconds for _, seconds in points], format_seconds, margin=1.2)
    spans = [(size, x.high) for size in wins.values() if size]
    lines = [Series(own, index, line=True) for index, own in enumerate(series.values())]
    never = "has no clear win at the largest size"
    caption = "; ".join(f"{name} wins from {size:,.0f}" if size else f"{name} {never}" for name, size in wins.items())
    return Card(title, [plots.chart("time per call against size", x, y, lines, spans)], list(series), caption)


def _rooflines(roofs: list[Roof], rows: list[RankedRow]) -> Section:
    cards = []
    for roof in (roof for roof in roofs if roof.peaks and roof.bandwidths):
        placed = [r for r in rows if r.placement.intensity and roof_for(r.row, roofs) is roof]
        points = [(r.placement.intensity or 0, r.throughput["flops"]) for r in placed]
        bandwidth, fastest = roof.bandwidths[-1].rate, max(b.rate for b in roof.bandwidths)
        ridges = [peak / bandwidth for peak in roof.peaks.values()]
        x = axis_over([*ridges, 0.5, *(intensity for intensity, _ in points)], lambda v: f"{v:.4g}", margin=4)
        heights = [*roof.peaks.values(), x.low * bandwidth, *(rate for _, rate in points)]
        y = axis_over(heights, lambda rate: format_rate(rate, "FLOP"), margin=1.5)
        limits = {f"{dtype}, main memory": (peak, bandwidth) for dtype, peak in roof.peaks.items()}
        limits["fastest cache"] = (max(roof.peaks.values()), fastest)
        series = [
            Series(
                [(i, min(peak, i * rate)) for i in (x.low, max(x.low, peak / rate), x.high)], n, line=True, dots=False
            )
            for n, (peak, rate) in enumerate(limits.values())
        ]
        series += [Series(points, len(series), titles=[r.row.name for r in placed], numbered=True)] if points else []
        drawing = plots.chart("rate against intensity", x, y, series)
        title, legend = f"{roof.device}, {plural(roof.threads, 'thread')}", [*limits, *(["rows"] if points else [])]
        caption = " · ".join(f"{number}\N{NO-BREAK SPACE}{r.row.name}" for number, r in enumerate(placed, start=1))
        cards.append(Card(title, [drawing], legend, caption))
    return Section("Roofline", "Rate against FLOP per byte: the measured roofs, and the rows that declare both.", cards)


def _machine(machine: dict[str, object], explanation: str = "") -> Section:
    def spell(value: object) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key} {item}" for key, item in value.items())
        return "; ".join(map(spell, value)) if isinstance(value, list) else str(value)

    facts = {name.replace("_", " "): spell(value) for name, value in machine.items() if value}
    if isinstance(memory := machine.get("memory"), int):
        facts["memory"] = format_bytes(memory)
    return Section("Machine", explanation, facts=facts)


def _protocol(result: Result) -> dict[str, str]:
    rows = [row for row in result.rows if row.processes]

    def distinct(values: Iterable[object]) -> str:
        return ", ".join(dict.fromkeys(str(value) for value in values if value))

    rounds = [len(process.values) for row in rows for process in row.processes]
    facts = {
        "measured by": f"{result.tool} {result.version or ''}",
        "date": distinct(recording.date for recording in result.recordings),
        "commit": result.commit and result.commit + " with changes" * bool(result.dirty),
        "replication": cells.describe_replication(result),
        "samples a process": rounds and f"{min(rounds)} to {max(rounds)}",
        "stopping": result.tool == "perfkit"
        and ("a fixed number of blocks" if result.settings.blocks else "when settled"),
        "budget": result.settings.budget and format_seconds(result.settings.budget),
        "timer": distinct(row.timer for row in rows),
        "cache": distinct(row.cache for row in rows),
        "threads": distinct(row.threads for row in rows),
        "pinned to CPUs": distinct(row.affinity for row in rows),
    }
    return {name: str(value) for name, value in facts.items() if value}
