"""The report of `compare` and `ab`."""

from collections import Counter
from dataclasses import replace

from perfkit._quantities import Scale, format_change, format_percent, format_seconds, plural
from perfkit.judge.comparison import RECORDED_APART, ComparedRow, Comparison
from perfkit.judge.findings import shown_notes
from perfkit.judge.verdict import CHANGED, Judgement, Verdict
from perfkit.report import cells, changed_code, commands
from perfkit.report.headline import headline, metrics_cell, outcome_cell
from perfkit.report.model import Cell, Column, Line, Report, Table
from perfkit.report.tables.plans import plans_table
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
    """`offer` ends the headline."""
    rows = [row for row in comparison.worst_first() if not _skipped_on_both_sides(row)]
    rows = [row for row in rows if details or row.verdict is not Verdict.UNAFFECTED]
    rows.sort(key=lambda row: row.verdict is not Verdict.BROKEN and not _is_news(row))
    names = cells.candidate_cells([row.row for row in rows])
    floors = any(row.judgement.floor_ratio or row.judgement.total_ratio for row in rows)
    lines = [_line(name, row, floors=floors, details=details) for name, row in zip(names, rows, strict=True)]
    is_toml = not existing.split(comparison.new.suite.source or "")[0]  # only a TOML suite has the key `random`
    for row, line in zip(rows, lines, strict=True):
        if is_toml and row.outputs_differ and not any("`random" in note.message for note in line.notes):
            line.notes.append(_MAY_VARY)
        line.notes += changed_code.causes(row, details=details)
    tables = [
        Table(_columns(floors=floors), lines),
        *([_statistics(names, rows), plans_table([row.row for row in rows])] if details else []),
    ]
    differences = [f"differs: {difference}" for difference in comparison.differences]
    has_changes = details or any(row.verdict in CHANGED for row in rows)
    caveats = [note.message for note in comparison.notes if has_changes or note != RECORDED_APART]
    if not (comparison.base.complete and comparison.new.complete):
        caveats.append("a run was interrupted, so some rows have few blocks or none")
    if hidden := [row.row for row in comparison.rows if _skipped_on_both_sides(row)]:
        for reason, count in Counter(row.notes[0].message if row.notes else "" for row in hidden).items():
            caveats.append(f"{plural(count, 'row')} skipped on both sides" + f": {reason}" * bool(reason))
    caveats += [_UNAFFECTED] * any(row.verdict is Verdict.UNAFFECTED for row in comparison.rows)
    caveats += changed_code.unbenchmarked(comparison, details=details)
    sides = [(name, side) for row in rows for name, side in (("base", row.base), ("new", row.new)) if side and details]
    machine = cells.describe_machine(comparison.new.machine, [*comparison.base.rows, *comparison.new.rows])
    has_times = any(row.base_summary.p5 or row.new_summary.p5 for row in rows)
    return Report(
        title=_title(comparison, details=details),
        context=[*differences, *filter(None, [machine, cells.SPREAD_LEGEND * has_times])],
        tables=[table.without_empty_columns() for table in tables if table.lines],
        legend=_legend(rows, details=details),
        caveats=caveats,
        excerpts={f"{name}: {side.name}": side.traceback for name, side in sides if side.traceback},
        summary=[*headline(comparison, details=details), *filter(None, [offer])],
        next_steps=commands.next_steps(comparison, every_row=details),
        command=commands.reproduction(comparison),
        leads_with_summary=True,
        details=details,
    )


def _columns(*, floors: bool) -> list[Column]:
    return [
        Column("candidate"),
        Column("base [p5–p95]", right=True, fold=3, label="base"),
        Column("new [p5–p95]", right=True, fold=3, label="new"),
        Column("medians", right=True, fold=1),
        Column("fastest" if floors else "change", right=True),
        Column("interval", right=True, fold=1),
        Column("p5–p95", fold=4),
        Column("verdict"),
        Column("also", fold=1, prose=True),
    ]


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


def _line(candidate: Cell, row: ComparedRow, *, floors: bool, details: bool) -> Line:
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
    figures = [
        candidate,
        _side(row.base, base, scale),
        _side(row.new, new, scale),
        *(_medians_and_floors(row, judgement) if floors else (Cell(), _change(judgement.ratio))),
        Cell(cells.change_interval(judgement), is_minor=not details and row.verdict is not Verdict.INCONCLUSIVE),
        cells.overlap_cell(judgement.overlap if details or not row.paired else None),
        replace(outcome, text=verdict),
        also,
    ]
    quiet = not also.text and not row.judgement.objections
    return Line(
        row.row.case,
        figures,
        shown_notes(judgement.notes, details=details),
        routine=quiet and row.verdict in (Verdict.SAME, Verdict.INCONCLUSIVE, Verdict.UNAFFECTED),
        unchanged=quiet and row.verdict is Verdict.SAME,
        candidate=candidate.text,
    )


def _medians_and_floors(row: ComparedRow, judgement: Judgement) -> tuple[Cell, Cell]:
    """A row that was not judged on its floors says what it was judged on."""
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


def _statistics(names: list[Cell], rows: list[ComparedRow]) -> Table:
    metrics = cells.metric_titles("sides")

    def line(candidate: Cell, name: str, row: Row, summary: Summary) -> Line:
        times = (summary.min, summary.mean, summary.max)
        texts = [
            name,
            *("" if time is None else format_seconds(time) for time in times),
            *(cells.metric_cell(row, cells.metric_for(row, names)).text for names in metrics.values()),
            *(str(count or "") for count in (summary.samples, summary.processes)),
        ]
        return Line(row.case, [candidate, *map(Cell, texts)], routine=True, candidate=candidate.text)

    titles = {"min": 0, "mean": 0, "max": 0, **dict.fromkeys(metrics, 2), "samples": 1, "processes": 1}
    columns = [Column("candidate"), Column("side"), *(Column(t, right=True, fold=fold) for t, fold in titles.items())]
    lines = [
        line(candidate, name, side, summary)
        for candidate, row in zip(names, rows, strict=True)
        for name, side, summary in (("base", row.base, row.base_summary), ("new", row.new, row.new_summary))
        if side and summary.typical
    ]
    return Table(columns, lines)
