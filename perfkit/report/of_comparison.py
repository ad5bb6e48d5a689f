"""The report of `compare` and `ab`."""

import shlex
from collections.abc import Iterable

from perfkit._quantities import Scale, format_change, format_percent, plural
from perfkit.judge.comparison import ComparedRow, Comparison
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.report import cells
from perfkit.report.model import Cell, Column, Line, Report, Table
from perfkit.results.model import Result, Row, Status
from perfkit.stats.summary import Summary

_COLUMNS = [
    Column("candidate"),
    Column("base median [p5–p95]", right=True),
    Column("new median [p5–p95]", right=True, fold=1),
    Column("change", right=True),
    Column("interval", right=True, fold=2),
    Column("p5–p95"),
    Column("verdict", fold=3),
]


def comparison_report(comparison: Comparison) -> Report:
    rows = [row for row in comparison.worst_first() if not _skipped_on_both_sides(row)]
    names = cells.candidate_cells([row.row for row in rows])
    table = Table(_COLUMNS, [_line(name, row) for name, row in zip(names, rows, strict=True)])
    differences = [f"differs: {difference}" for difference in comparison.differences]
    caveats = [note.message for note in comparison.notes]
    if not (comparison.base.complete and comparison.new.complete):
        caveats.append("a run was interrupted, so some rows have few blocks or none")
    if hidden := [row.row for row in comparison.rows if _skipped_on_both_sides(row)]:
        candidates = ", ".join(dict.fromkeys(row.candidate or row.case for row in hidden))
        caveats.append(f"not shown, as skipped on both sides: {plural(len(hidden), 'row')} of {candidates}")
    legend = [cells.SPREAD_LEGEND, "change is new over base; its interval gave the verdict"]
    if any(s.typical and s.p5 is None for row in rows for s in (row.base_summary, row.new_summary)):
        legend.append(cells.OTHER_SPREADS_LEGEND)
    return Report(
        title=_title(comparison),
        context=[*differences, *filter(None, [cells.describe_machine(comparison.new.machine)])],
        tables=[table.without_empty_columns()] if rows else [],
        legend=legend,
        command=_reproduction(comparison),
        leads_with_summary=True,
        caveats=caveats,
        summary=[
            ", ".join(f"{count} {verdict}" for verdict, count in comparison.counts.items()),
            *_geomean(comparison),
        ],
    )


def _title(comparison: Comparison) -> str:
    base, new = comparison.base, comparison.new
    thresholds = sorted({comparison.policy.threshold_for(row.row) for row in comparison.rows})
    replication = cells.describe_replication(new)
    parts = [
        new.suite.name or new.tool,
        f"{_side_name(base)} → {_side_name(new)}" if base.label and new.label else None,
        "paired" if comparison.paired else "recorded apart",
        f"{replication} a side" if replication and comparison.paired else None,
        f"threshold {' or '.join(map(format_percent, thresholds))}",
    ]
    return " · ".join(filter(None, parts))


def _side_name(result: Result) -> str:
    label = result.label or ""
    if result.commit and result.commit.startswith(label):
        return result.commit[:10]
    return f"{label} ({result.commit[:10]})" if result.commit and result.dirty is None else label


def _reproduction(comparison: Comparison) -> str | None:
    base, new = comparison.base, comparison.new
    if base.tool != "perfkit" or new.tool != "perfkit":
        return None
    suite, settings = new.suite.source or new.suite.name, new.settings
    if comparison.paired:
        # A working tree with changes has no name, and is the default.
        sides = [base.commit or base.label, new.label if not new.commit else None if new.dirty else new.commit]
        words = ["ab", *filter(None, sides), "--suite", suite]
    else:
        words = ["run", suite]
    selection, threshold = settings.selection, comparison.policy.threshold or settings.threshold
    repeated: dict[str, Iterable[object]] = {
        "--build": [new.build],
        "--import-path": new.import_paths,
        "-k": selection.patterns,
        "--candidate": selection.candidates,
        "--tag": selection.tags,
        "--param": [f"{name}={','.join(values)}" for name, values in selection.params.items()],
        "--shard": [selection.shard and "{}/{}".format(*selection.shard)],
        "--threads": [settings.threads],
        "--blocks": [settings.blocks],
        "--rounds": [settings.rounds],
        "--budget": [settings.budget and f"{settings.budget:g}s"],
        "--threshold": [threshold and format_percent(threshold)],
    }
    words += [word for flag, values in repeated.items() for value in values if value for word in (flag, str(value))]
    return shlex.join(["perfkit", *words])


def _skipped_on_both_sides(row: ComparedRow) -> bool:
    return all(side and side.status is Status.SKIPPED for side in (row.base, row.new))


def _line(candidate: Cell, row: ComparedRow) -> Line:
    scale, judgement = cells.time_scale(row.base_summary, row.new_summary), row.judgement
    figures = [
        candidate,
        _side(row.base, row.base_summary, scale),
        _side(row.new, row.new_summary, scale),
        Cell(format_change(judgement.ratio) if judgement.ratio else ""),
        Cell(_interval(judgement)),
        cells.overlap_cell(judgement.overlap),
        cells.verdict_cell(row.verdict),
    ]
    alarming = any(note.code in ("outputs-differ", "counters-differ") for note in judgement.notes)
    routine = row.verdict in (Verdict.SAME, Verdict.INCONCLUSIVE) and not alarming
    return Line(row.row.case, figures, judgement.notes, routine)


def _side(row: Row | None, summary: Summary, scale: Scale) -> Cell:
    if row is None:
        return Cell("absent", "faint")
    if row.status is not Status.OK:
        return Cell(row.status.value, "faint" if row.status is Status.SKIPPED else "bad")
    return cells.spread(summary, scale)


def _interval(judgement: Judgement) -> str:
    if not (judgement.ratio and judgement.ratio_low and judgement.ratio_high):
        return ""
    if judgement.ratio_high > 1000 * judgement.ratio:
        return "[unbounded]"
    return f"[{format_change(judgement.ratio_low)}, {format_change(judgement.ratio_high)}]"


def _geomean(comparison: Comparison) -> list[str]:
    ratio = comparison.geomean
    if ratio is None:
        return []
    factor = f"{max(ratio, 1 / ratio):.2f}"
    words = "no change" if factor == "1.00" else f"{factor}× {'slower' if ratio > 1 else 'faster'}"
    return [f"geometric mean over {plural(len(comparison.ratios), 'row')}: {words}"]
