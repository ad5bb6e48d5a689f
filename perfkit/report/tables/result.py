"""The report of `run` and `show`."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from perfkit._quantities import digits, format_percent, format_seconds, plural
from perfkit.judge.doubts import describe_gpu
from perfkit.judge.findings import shown_notes
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.protocol.metrics import METRICS
from perfkit.report import cells
from perfkit.report.model import Cell, Column, Line, Report, Table
from perfkit.report.ranking import RankedRow, Ranking
from perfkit.report.tables.plans import plans_table
from perfkit.results.model import Status
from perfkit.results.summary import Summary
from perfkit.tuning.roofline import Placement

T = TypeVar("T")

# The metrics that are times stand beside the time, and the others after the rates.
_TIMES = {title: names for title, names in cells.metric_titles("main").items() if METRICS[names[0]].unit == "seconds"}
_AMOUNTS = {title: names for title, names in cells.metric_titles("main").items() if title not in _TIMES}
_TIMINGS = [
    Column("candidate"),
    Column("time [p5–p95]", right=True),
    *(Column(title, right=True, fold=3) for title in _TIMES),
    Column("throughput", right=True, fold=2),
    Column("of roof", right=True, fold=1),
    *(Column(title, right=True, fold=2) for title in _AMOUNTS),
    Column("thread speed-up", right=True, fold=4),
    Column("efficiency", right=True, fold=4),
    Column("time ratio [interval]"),
    Column("speed-up", right=True, fold=2),
    Column("% of ref.", right=True, fold=2),
    Column("p5–p95", fold=5),
    Column("verdict"),
]
_MAX_COUNTER_COLUMNS = 5


def result_report(ranking: Ranking, *, details: bool = False) -> Report:
    result = ranking.result
    shown, omitted = _set_skipped_aside(ranking.rows)
    ok = [ranked for ranked in shown if ranked.row.status is Status.OK]
    timed = [ranked for ranked in ok if ranked.row.is_timed]
    report = Report(
        title=_title(ranking, details=details),
        context=list(
            filter(None, [cells.describe_machine(result.machine, result.rows), cells.SPREAD_LEGEND * bool(timed)])
        ),
        tables=[_timings(shown, details=details), *_counters(ok)],
        caveats=[*omitted, *(note.message for note in result.notes)],
        summary=_headline(ranking),
        details=details,
    )
    if any(ranked.summary.p5 is None for ranked in timed):
        report.legend.append(cells.OTHER_SPREADS_LEGEND)
    if len(timed) < len(ok):
        report.legend.append(cells.UNTIMED_LEGEND)
    if any(ranked.thread_speedup for ranked in ok):
        report.legend.append("thread speed-up is over the fewest threads, by the medians; efficiency is per thread")
    if any("percent" in ranked.row.columns and ranked.judgement.ratio for ranked in ok):
        report.legend.append("% of ref. is speed as a percentage of the reference's")
    if any(ranked.placement.bound for ranked in ok):
        report.legend.append("of roof is the rate beside the calibrated limit that binds it; F/B is FLOP per byte")
    for name, metric in METRICS.items():
        if metric.legend and any(_main_cell(ranked, [name]).text for ranked in timed):
            report.legend.append(metric.legend)
    if not result.complete:
        report.caveats.append("the run was interrupted, so some rows have few blocks or none")
    if result.settings.smoke:
        report.caveats.append("a smoke run checks that every row works; its times mean little")
    if details:
        report.tables += [_statistics(timed), _metrics(ok), _gpus(ok), plans_table(result.rows)]
        report.excerpts = {row.name: row.traceback for row in result.rows if row.traceback}
    report.tables = [table.without_empty_columns() for table in report.tables if table.lines]
    return report


def _headline(ranking: Ranking) -> list[str]:
    """Return what went wrong, and how the candidates did against their reference or else the range of the times."""
    statuses = Counter(ranked.row.status for ranked in ranking.rows)
    by_pair: dict[str, list[Judgement]] = {}
    for ranked in ranking.rows:
        if ranked.judgement.verdict:
            by_pair.setdefault(f"{ranked.row.candidate} against {ranked.reference}", []).append(ranked.judgement)
    findings = [f"{names}: {_counted(judgements)}" for names, judgements in by_pair.items()]
    if (tasks := ranking.tasks) and tasks["total"] > 1:
        right, faster = (f"{tasks[key]} ({tasks[key] / tasks['total']:.0%})" for key in ("right", "faster"))
        findings = [f"of {tasks['total']} tasks, {right} are right, and {faster} are right and faster"]
    times = sorted(ranked.summary.typical for ranked in ranking.rows if ranked.summary.typical)
    if times and not findings:
        span = " to ".join(dict.fromkeys(map(format_seconds, (times[0], times[-1]))))
        findings = [f"{plural(len(times), 'row')} timed at {span} a call"]
    faults = ", ".join(f"{statuses[status]} {status}" for status in (Status.FAILED, Status.WRONG) if statuses[status])
    counts = ", ".join(f"{statuses[status]} {status}" for status in Status if statuses[status]) or "no timings"
    return (
        ["; ".join(filter(None, [faults, *findings[:2]])), *findings[2:], *[counts] * (len(statuses) > 1)]
        if findings
        else [counts]
    )


def _counted(judgements: list[Judgement]) -> str:
    ordered = (judgement for verdict in Verdict for judgement in judgements if judgement.verdict is verdict)
    counts = Counter(cells.judgement_cell(judgement).text.replace(", ", " with ") for judgement in ordered)
    return ", ".join(f"{count} {words}" for words, count in counts.items())


def _title(ranking: Ranking, *, details: bool) -> str:
    result = ranking.result
    replication = cells.describe_replication(result)
    pinned = sorted({cpu for row in result.rows for cpu in row.affinity or ()})
    seconds = sum(recording.seconds or 0 for recording in result.recordings)
    thresholds = sorted({ranked.threshold for ranked in ranking.rows if ranked.judgement.verdict})
    parts = [
        result.label,
        f"measured in {format_seconds(seconds)}" if seconds else None,
        f"{replication} a row" if replication and details else None,
        f"on CPU {','.join(map(str, pinned))}" if details and 0 < len(pinned) <= 8 else None,
        f"threshold {' or '.join(map(format_percent, thresholds))}" if thresholds else None,
    ]
    return ": ".join(filter(None, [result.suite.name or result.tool, ", ".join(filter(None, parts))]))


def _set_skipped_aside(rows: list[RankedRow]) -> tuple[list[RankedRow], list[str]]:
    """Return the rows to show, and a line for each reason to skip rows, which would otherwise fill the table."""
    active = {ranked.row.candidate for ranked in rows if ranked.row.status is not Status.SKIPPED}
    shown, reasons = [], dict[str, Counter[str]]()
    for ranked in rows:
        row = ranked.row
        absent = bool(active) and row.candidate not in active
        if row.status is Status.SKIPPED and row.notes and (absent or row.notes[0].code == "skip"):
            reasons.setdefault(row.notes[0].message, Counter())[row.candidate] += 1
        else:
            shown.append(ranked)
    lines = [f"skipped {plural(names.total(), 'row')} of {', '.join(names)}: {why}" for why, names in reasons.items()]
    return shown, lines


def _lines(rows: list[RankedRow], fill: Callable[[RankedRow], list[Cell]]) -> list[Line]:
    names = cells.candidate_cells([ranked.row for ranked in rows])
    return [
        Line(
            ranked.row.case,
            [name, *fill(ranked)],
            routine=ranked.row.status is Status.OK,
            candidate=name.text,
        )
        for name, ranked in zip(names, rows, strict=True)
    ]


def _timings(rows: list[RankedRow], *, details: bool) -> Table:
    by_case: dict[str, list[RankedRow]] = {}
    for ranked in rows:
        by_case.setdefault(ranked.row.case, []).append(ranked)
    columns = list(_TIMINGS)
    if any(ranked.row.status is Status.OK and not ranked.row.is_timed for ranked in rows):
        columns[1] = Column("time [p5–p95], or value", right=True)

    def fill(ranked: RankedRow) -> list[Cell]:
        row, judgement = ranked.row, ranked.judgement
        rivals = [other.summary for other in by_case[row.case] if other.row.status is Status.OK]
        summary = _paired_summary(ranked, by_case[row.case])
        figure = cells.figure_cell(row, summary, cells.time_scale(*rivals))
        if row.status is not Status.OK or not row.is_timed:
            return [figure, *[Cell()] * (len(_TIMINGS) - 2)]
        is_reference = len(rivals) > 1 and ranked.reference == row.candidate
        speed = 1.0 if is_reference else judgement.ratio and 1 / judgement.ratio
        return [
            figure,
            *(_main_cell(ranked, names) for names in _TIMES.values()),
            cells.rate_cell(replace(ranked, summary=summary).throughput),
            Cell(_of_roof(ranked.placement)),
            *(_main_cell(ranked, names) for names in _AMOUNTS.values()),
            _optional(ranked.thread_speedup, lambda times: f"{digits(times)}×"),
            _optional(ranked.thread_efficiency, lambda share: f"{share:.0%}"),
            Cell("reference", "faint") if is_reference else Cell(_ratio(judgement)),
            _optional(speed if "speedup" in row.columns else None, lambda times: f"{digits(times)}×"),
            _optional(speed if "percent" in row.columns else None, lambda share: f"{digits(100 * share)}%"),
            cells.overlap_cell(judgement.overlap if details else None),
            cells.judgement_cell(judgement),
        ]

    lines = _lines(rows, fill)
    for line, ranked in zip(lines, rows, strict=True):
        line.notes = shown_notes(ranked.judgement.notes, details=details)
    return Table(columns, lines)


def _paired_summary(ranked: RankedRow, case: list[RankedRow]) -> Summary:
    """Return the row's summary with the time that agrees with the ratios of its case."""
    judged = [one for one in case if one.judgement.ratio or one.row.candidate == ranked.reference]
    if len(judged) < 2 or not any(one is ranked for one in judged):
        return ranked.summary
    summaries, ratios = [one.summary for one in judged], [one.judgement.ratio or 1 for one in judged]
    shown = cells.at_paired_times(summaries, ratios, on_totals=bool(ranked.row.plan.totals))
    return next(summary for one, summary in zip(judged, shown, strict=True) if one is ranked)


def _main_cell(ranked: RankedRow, names: list[str]) -> Cell:
    row, seconds = ranked.row, ranked.summary.mean
    metric, figure = METRICS[name := cells.metric_for(row, names)], row.figure(name)
    if figure is None or (metric.column and metric.column not in row.columns):
        return Cell()
    # One sample is too rough to tell.
    if metric.stands_out and not (ranked.summary.stdev is not None and seconds and metric.stands_out(figure, seconds)):
        return Cell()
    cell, change = cells.metric_cell(row, name), ranked.judgement.metrics.get(name)
    if metric.single_calls and change and change.verdict:
        return Cell(f"{cell.text}, {change.verdict}", cells.verdict_cell(change.verdict).tone)
    return cell


def _of_roof(placement: Placement) -> str:
    if placement.roof_percent is None:
        return ""
    intensity = f", {digits(placement.intensity)} F/B" if placement.intensity else ""
    return f"{placement.roof_percent:.0f}% {placement.bound}{intensity}"


def _ratio(judgement: Judgement) -> str:
    if (ratio := judgement.ratio) is None:
        return ""
    if (judgement.ratio_high or 0) > cells.UNBOUNDED * ratio:
        return f"{digits(ratio)}× [unbounded]"
    # Near 1, three digits could not show which side of 1 or of the threshold an end lies on.
    show = "{:.3f}".format if 0.9 < ratio < 1.1 else digits
    ends = cells.interval_ends(judgement, show)
    return f"{show(ratio)}× [{'–'.join(ends)}]" if ends else f"{digits(ratio)}×"


def _optional(value: T | None, show: Callable[[T], str]) -> Cell:
    return Cell("" if value is None else show(value))


def _counters(rows: list[RankedRow]) -> list[Table]:
    """Return a table for each set of counters, with a column for each counter."""
    kinds: dict[tuple[str, ...], list[RankedRow]] = {}
    for ranked in rows:
        names = list(ranked.row.counters)
        for start in range(0, len(names), _MAX_COUNTER_COLUMNS):
            kinds.setdefault(tuple(names[start : start + _MAX_COUNTER_COLUMNS]), []).append(ranked)

    def table(names: tuple[str, ...], counted: list[RankedRow]) -> Table:
        def fill(ranked: RankedRow) -> list[Cell]:
            values = (ranked.row.counters[name] for name in names)
            return [Cell(f"{value:.3g}" if isinstance(value, float) else str(value)) for value in values]

        return Table([Column("candidate"), *(Column(name, right=True) for name in names)], _lines(counted, fill))

    return [table(*kind) for kind in kinds.items()]


def _gpus(rows: list[RankedRow]) -> Table:
    metrics = cells.metric_titles("gpu")

    def fill(ranked: RankedRow) -> list[Cell]:
        row = ranked.row
        tf32 = _optional(row.runtime.get("tf32"), lambda allowed: "on" if allowed else "off")
        figures = (cells.metric_cell(row, names[0]) for names in metrics.values())
        return [Cell(f"{row.timer}, {row.cache}"), tf32, *figures, Cell(describe_gpu(row.gpu_states))]

    columns = [
        Column("candidate"),
        Column("timer"),
        Column("TF32"),
        *(Column(title, right=True) for title in metrics),
        Column("GPU"),
    ]
    return Table(columns, _lines([ranked for ranked in rows if ranked.row.on_gpu], fill))


def _statistics(rows: list[RankedRow]) -> Table:
    def fill(ranked: RankedRow) -> list[Cell]:
        s = ranked.summary
        times = [_optional(value, format_seconds) for value in (s.mean, s.stdev, s.min, s.max)]
        return [*times, _optional(s.samples, str), _optional(s.processes, str)]

    titles = ("mean", "stdev", "min", "max", "samples", "processes")
    return Table([Column("candidate"), *(Column(title, right=True) for title in titles)], _lines(rows, fill))


def _metrics(rows: list[RankedRow]) -> Table:
    shown = {name: metric for name, metric in METRICS.items() if "details" in metric.titles}

    def fill(ranked: RankedRow) -> list[Cell]:
        filled = []
        for name, metric in shown.items():
            figure, warm = ranked.row.figure(name), ranked.summary.median
            filled.append(cells.metric_cell(ranked.row, name))
            filled += [Cell(f"{digits(figure / warm)}×" if figure and warm else "")] * bool(metric.multiple_title)
        return filled

    columns = [
        Column(title, right=True, fold=int(metric.is_peak))
        for metric in shown.values()
        for title in filter(None, [metric.titles["details"], metric.multiple_title])
    ]
    measured = [ranked for ranked in rows if ranked.row.is_timed and any(map(ranked.row.metric, shown))]
    return Table([Column("candidate"), *columns], _lines(measured, fill))
