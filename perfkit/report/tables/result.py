"""The report of `run` and `show`."""

from collections import Counter
from dataclasses import replace

from perfkit._quantities import digits, format_percent, format_rate, format_seconds, plural
from perfkit.judge.doubts import describe_gpu
from perfkit.judge.findings import shown_notes
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.protocol.metrics import METRICS
from perfkit.report import cells
from perfkit.report.model import Cell, Cells, Column, Line, Report, Table, numeric
from perfkit.report.ranking import RankedRow, Ranking
from perfkit.report.tables.details import count_cells, detail_line, plans_table, time_cells
from perfkit.results.model import Row, Status
from perfkit.results.summary import Summary
from perfkit.tuning.roofline import Placement

# The metrics that are times stand beside the time, and the others after the rates.
_TIMES = {title: names for title, names in cells.metric_titles("main").items() if METRICS[names[0]].unit == "seconds"}
_AMOUNTS = {title: names for title, names in cells.metric_titles("main").items() if title not in _TIMES}
_DETAILS = {name: metric for name, metric in METRICS.items() if "details" in metric.titles}
_RATE_UNITS = {"flops": "FLOP", "bytes": "B", "items": "item"}
_MAX_COUNTER_COLUMNS = 5


def result_report(ranking: Ranking, *, details: bool = False) -> Report:
    result = ranking.result
    shown, omitted = _set_skipped_aside(ranking.rows)
    ok = [ranked for ranked in shown if ranked.row.status is Status.OK]
    timed = [ranked for ranked in ok if ranked.row.is_timed]
    tables = [_timings(shown, details=details), *_counters([ranked.row for ranked in ok])]
    if details:
        tables += [
            Table.of(map(_statistics_line, timed)),
            Table.of(_metrics_line(ranked) for ranked in timed if any(map(ranked.row.metric, _DETAILS))),
            Table.of(_gpu_line(ranked.row) for ranked in ok if ranked.row.on_gpu),
            plans_table(result.rows),
        ]
    report = Report(
        title=_title(ranking, details=details),
        context=[cells.describe_machine(result.machine, result.rows), cells.SPREAD_LEGEND if timed else ""],
        tables=tables,
        caveats=[*omitted, *(note.message for note in result.notes)],
        excerpts={row.name: row.traceback for row in result.rows if row.traceback and details},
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
    if not findings:
        return [counts]
    return ["; ".join(filter(None, [faults, *findings[:2]])), *findings[2:], *[counts] * (len(statuses) > 1)]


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


def _timings(rows: list[RankedRow], *, details: bool) -> Table:
    by_case: dict[str, list[RankedRow]] = {}
    for ranked in rows:
        by_case.setdefault(ranked.row.case, []).append(ranked)
    has_values = any(ranked.row.status is Status.OK and not ranked.row.is_timed for ranked in rows)
    time = numeric("time [p5–p95], or value" if has_values else "time [p5–p95]")

    def line(ranked: RankedRow) -> Line:
        row, case = ranked.row, by_case[ranked.row.case]
        rivals = [other.summary for other in case if other.row.status is Status.OK]
        summary = _paired_summary(ranked, case)
        filled: Cells = {time: cells.figure_cell(row, summary, cells.time_scale(*rivals))}
        if row.status is Status.OK and row.is_timed:
            is_reference = len(rivals) > 1 and ranked.reference == row.candidate
            filled |= _figures(ranked, summary, is_reference=is_reference, details=details)
        notes = shown_notes(ranked.judgement.notes, details=details)
        return Line(row.case, filled, notes, routine=row.status is Status.OK, candidate=row.candidate)

    return Table.of(map(line, rows))


def _figures(ranked: RankedRow, summary: Summary, *, is_reference: bool, details: bool) -> Cells:
    """Return the cells that follow the time of a row."""
    asked, judgement, efficiency = ranked.row.columns, ranked.judgement, ranked.thread_efficiency
    speed = 1.0 if is_reference else judgement.ratio and 1 / judgement.ratio
    return {
        **{numeric(title, fold=3): _main_cell(ranked, names) for title, names in _TIMES.items()},
        numeric("throughput", fold=2): _rate(replace(ranked, summary=summary).throughput),
        numeric("of roof", fold=1): _of_roof(ranked.placement),
        **{numeric(title, fold=2): _main_cell(ranked, names) for title, names in _AMOUNTS.items()},
        numeric("thread speed-up", fold=4): cells.times(ranked.thread_speedup),
        numeric("efficiency", fold=4): f"{efficiency:.0%}" if efficiency else "",
        Column("time ratio [interval]"): Cell("reference", "faint") if is_reference else _ratio(judgement),
        numeric("speed-up", fold=2): cells.times(speed) if "speedup" in asked else "",
        numeric("% of ref.", fold=2): f"{digits(100 * speed)}%" if speed and "percent" in asked else "",
        Column("p5–p95", fold=5): cells.overlap_text(judgement.overlap) if details else "",
        Column("verdict"): cells.judgement_cell(judgement),
    }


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
    text, change = cells.metric_text(row, name), ranked.judgement.metrics.get(name)
    if metric.single_calls and change and change.verdict:
        return Cell(f"{text}, {change.verdict}", cells.verdict_cell(change.verdict).tone)
    return Cell(text)


def _rate(throughput: dict[str, float]) -> str:
    return next((format_rate(throughput[kind], unit) for kind, unit in _RATE_UNITS.items() if throughput.get(kind)), "")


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


def _counters(rows: list[Row]) -> list[Table]:
    """Return a table for each set of counters, with a column for each counter."""
    tables: dict[tuple[Column, ...], list[Line]] = {}
    for row in rows:
        texts = [(numeric(name), f"{n:.3g}" if isinstance(n, float) else str(n)) for name, n in row.counters.items()]
        for start in range(0, len(texts), _MAX_COUNTER_COLUMNS):
            part: Cells = dict(texts[start : start + _MAX_COUNTER_COLUMNS])
            tables.setdefault(tuple(part), []).append(detail_line(row, part))
    return list(map(Table.of, tables.values()))


def _statistics_line(ranked: RankedRow) -> Line:
    times = time_cells(ranked.summary, "mean", "stdev", "min", "max")
    return detail_line(ranked.row, times | count_cells(ranked.summary))


def _metrics_line(ranked: RankedRow) -> Line:
    row, warm = ranked.row, ranked.summary.median
    filled: Cells = {}
    for name, metric in _DETAILS.items():
        fold, figure = int(metric.is_peak), row.figure(name)
        filled[numeric(metric.titles["details"], fold=fold)] = cells.metric_text(row, name)
        if metric.multiple_title:
            filled[numeric(metric.multiple_title, fold=fold)] = cells.times(figure and warm and figure / warm)
    return detail_line(row, filled)


def _gpu_line(row: Row) -> Line:
    tf32 = row.runtime.get("tf32")
    filled: Cells = {
        Column("timer"): f"{row.timer}, {row.cache}",
        Column("TF32"): "" if tf32 is None else "on" if tf32 else "off",
        **{numeric(title): cells.metric_text(row, names[0]) for title, names in cells.metric_titles("gpu").items()},
        Column("GPU"): describe_gpu(row.gpu_states),
    }
    return detail_line(row, filled)
