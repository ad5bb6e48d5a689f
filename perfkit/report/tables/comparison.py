"""The report of `compare` and `ab`."""

from collections import Counter
from dataclasses import replace

from perfkit._quantities import Scale, format_change, format_percent, format_seconds, plural
from perfkit.judge.comparison import RECORDED_APART, ComparedRow, Comparison
from perfkit.judge.findings import shown_notes
from perfkit.judge.verdict import CHANGED, Judgement, Verdict
from perfkit.report import cells, changed_code, commands
from perfkit.report.headline import headline, metrics_cell, outcome_cell
from perfkit.report.model import Cell, Cells, Column, Line, Report, Table, numeric
from perfkit.report.tables.details import count_cells, detail_line, plans_table, time_cells
from perfkit.results.model import Note, Result, Row, Status
from perfkit.results.summary import Summary
from perfkit.suite import existing

_MAY_VARY = Note("may-vary", "if the output is meant to vary from run to run, give the benchmark `random = true`")
# The change in the medians tells nothing new if it is this close to the change that was judged.
_AGREEMENT = 0.02
_UNAFFECTED = (
    "unaffected rows were not measured, so a change goes unseen if they reach it only through a rare callback or a "
    "file that native code finds by itself"
)


def comparison_report(comparison: Comparison, *, details: bool = False, offer: str | None = None) -> Report:
    """Return the report, with the worst rows first. `offer` is a line that ends the headline."""
    rows = [row for row in comparison.worst_first() if not _skipped_on_both_sides(row)]
    rows = [row for row in rows if details or row.verdict is not Verdict.UNAFFECTED]
    rows.sort(key=lambda row: row.verdict is not Verdict.BROKEN and not _is_news(row))
    floors = any(row.judgement.floor_ratio or row.judgement.total_ratio for row in rows)
    lines = [_line(row, floors=floors, details=details) for row in rows]
    is_toml = not existing.split(comparison.new.suite.source or "")[0]  # only a TOML suite has the key `random`
    for row, line in zip(rows, lines, strict=True):
        if is_toml and row.outputs_differ and not any("`random" in note.message for note in line.notes):
            line.notes.append(_MAY_VARY)
        line.notes += changed_code.causes(row, details=details)
    tables, excerpts = [Table.of(lines)], {}
    if details:
        sides = [side for row in rows for side in cells.sides_of(row)]
        statistics = [_statistics_line(name, side, summary) for name, side, summary in sides if summary.typical]
        tables += [Table.of(statistics), plans_table(row.row for row in rows)]
        excerpts = {f"{name}: {side.name}": side.traceback for name, side, _ in sides if side.traceback}
    differences = [f"differs: {difference}" for difference in comparison.differences]
    machine = cells.describe_machine(comparison.new.machine, [*comparison.base.rows, *comparison.new.rows])
    has_times = any(row.base_summary.p5 or row.new_summary.p5 for row in rows)
    return Report(
        title=_title(comparison, details=details),
        context=[*differences, machine, cells.SPREAD_LEGEND if has_times else ""],
        tables=tables,
        legend=_legend(rows, details=details),
        caveats=[*_caveats(comparison, details=details), *changed_code.unbenchmarked(comparison, details=details)],
        excerpts=excerpts,
        summary=[*headline(comparison, details=details), *filter(None, [offer])],
        next_steps=commands.next_steps(comparison, every_row=details),
        command=commands.reproduction(comparison),
        leads_with_summary=True,
        details=details,
    )


def _caveats(comparison: Comparison, *, details: bool) -> list[str]:
    verdicts = {row.verdict for row in comparison.rows}
    has_changes = details or not verdicts.isdisjoint(CHANGED)
    caveats = [note.message for note in comparison.notes if has_changes or note != RECORDED_APART]
    if not (comparison.base.complete and comparison.new.complete):
        caveats.append("a run was interrupted, so some rows have few blocks or none")
    skipped = (row.row for row in comparison.rows if _skipped_on_both_sides(row))
    for reason, count in Counter(f": {row.notes[0].message}" if row.notes else "" for row in skipped).items():
        caveats.append(f"{plural(count, 'row')} skipped on both sides{reason}")
    return [*caveats, _UNAFFECTED] if Verdict.UNAFFECTED in verdicts else caveats


def _legend(rows: list[ComparedRow], *, details: bool) -> list[str]:
    legend = []
    if any(row.judgement.floor_ratio for row in rows):
        legend.append("fastest is the change in the fastest samples, which noise disturbs least; it gave the verdict")
    if any(one.typical and one.p5 is None for row in rows for one in (row.base_summary, row.new_summary)):
        legend.append(cells.OTHER_SPREADS_LEGEND)
    if any(row.row.status is Status.OK and not row.row.is_timed for row in rows):
        legend.append(cells.UNTIMED_LEGEND)
    same = [row.row for row in rows if row.verdict is Verdict.SAME and (details or row.row.affected_by)]
    if watched := min(filter(None, (row.figure("watched") for row in same)), default=None):
        legend.append(
            f"same does not cover a cost that comes less often than every {format_seconds(watched)}; see --soak"
        )
    return legend


def _title(comparison: Comparison, *, details: bool) -> str:
    base, new = comparison.base, comparison.new
    thresholds = sorted({comparison.policy.threshold_for(row.row) for row in comparison.rows})
    replication = cells.describe_replication(new)
    settled = sum(any(note.code == "settled" for note in row.judgement.notes) for row in comparison.rows)
    parts = [
        f"{_side_name(new)} (new) against {_side_name(base)} (base)" if base.label and new.label else None,
        "measured in turns" if comparison.paired else "recorded apart",
        f"{plural(settled, 'row')} measured again in turns" if settled else None,
        f"{replication} a side" if replication and comparison.paired and details and not settled else None,
        f"threshold {' or '.join(map(format_percent, thresholds))}" if thresholds else None,
    ]
    return f"{new.suite.name or new.tool}: {', '.join(filter(None, parts))}"


def _side_name(result: Result) -> str:
    label = result.label or ""
    if result.commit and result.commit.startswith(label):
        return result.commit[:10]
    return f"{label} at {result.commit[:10]}" if result.commit and result.dirty is None else label


def _skipped_on_both_sides(row: ComparedRow) -> bool:
    is_skipped = all(side and side.status is Status.SKIPPED for side in (row.base, row.new))
    return is_skipped and row.verdict is not Verdict.UNAFFECTED


def _is_news(row: ComparedRow) -> bool:
    worse = row.verdict in (Verdict.SLOWER, Verdict.REMOVED) or metrics_cell(row).tone == "bad"
    return worse or bool(row.judgement.objections) or row.fails


def _line(row: ComparedRow, *, floors: bool, details: bool) -> Line:
    scale, judgement = cells.time_scale(row.base_summary, row.new_summary), row.judgement
    if not row.row.is_timed and (metric := row.metrics.get(row.row.main_metric)):
        judgement = replace(judgement, ratio=metric.ratio, ratio_low=metric.ratio_low, ratio_high=metric.ratio_high)
    base, new = row.base_summary, row.new_summary
    if row.paired and row.row.is_timed and judgement.ratio:
        on_totals = bool(row.row.plan.totals) or any(note.code == "judged-on-totals" for note in judgement.notes)
        base, new = cells.at_paired_times([base, new], [1, judgement.ratio], on_totals=on_totals)
    outcome, metrics = outcome_cell(row), metrics_cell(row)
    verdict, _, difference = outcome.text.partition(", ")
    also = Cell(", ".join(filter(None, [difference, metrics.text])), "bad" if difference else metrics.tone)
    medians, change = _medians_and_floors(row, judgement) if floors else (Cell(), _change(judgement.ratio))
    is_clear = row.verdict is not Verdict.INCONCLUSIVE
    figures: Cells = {
        numeric("base [p5–p95]", fold=3, label="base"): _side(row.base, base, scale),
        numeric("new [p5–p95]", fold=3, label="new"): _side(row.new, new, scale),
        numeric("medians", fold=1): medians,
        numeric("fastest" if floors else "change"): change,
        numeric("interval", fold=1): Cell(cells.change_interval(judgement), is_minor=is_clear and not details),
        Column("p5–p95", fold=4): cells.overlap_text(judgement.overlap) if details or not row.paired else "",
        Column("verdict"): replace(outcome, text=verdict),
        Column("also", fold=1, prose=True): also,
    }
    quiet = not also.text and not row.judgement.objections
    return Line(
        row.row.case,
        figures,
        shown_notes(judgement.notes, details=details),
        routine=quiet and row.verdict in (Verdict.SAME, Verdict.INCONCLUSIVE, Verdict.UNAFFECTED),
        unchanged=quiet and row.verdict is Verdict.SAME,
        candidate=row.row.candidate,
    )


def _medians_and_floors(row: ComparedRow, judgement: Judgement) -> tuple[Cell, Cell]:
    """Return the change in the medians, and the change that was judged, with a label unless that is the floors'."""
    if not row.row.is_timed:
        return Cell(), _change(judgement.ratio, "value ")
    if row.paired:
        return Cell(), _change(judgement.ratio, "paired ")
    judged = _change(judgement.total_ratio, "totals ") if judgement.total_ratio else _change(judgement.floor_ratio)
    agrees = abs((judgement.ratio or 1) / (judgement.estimate or 1) - 1) < _AGREEMENT
    return replace(_change(judgement.ratio), is_minor=agrees), judged


def _change(ratio: float | None, label: str = "") -> Cell:
    return Cell(label + format_change(ratio) if ratio and ratio > 0 else "")


def _side(row: Row | None, summary: Summary, scale: Scale) -> Cell:
    is_present = row and (row.status is Status.OK or not row.unlisted)
    return cells.figure_cell(row, summary, scale) if row and is_present else Cell("absent", "faint")


def _statistics_line(side: str, row: Row, summary: Summary) -> Line:
    filled: Cells = {Column("side"): side, **time_cells(summary, "min", "mean", "max")}
    for title, names in cells.metric_titles("sides").items():
        filled[numeric(title, fold=2)] = cells.metric_text(row, cells.metric_for(row, names))
    return detail_line(row, filled | count_cells(summary, fold=1))
