"""The report of `history`."""

import math
from statistics import median
from typing import Any

from perfkit._quantities import format_change, plural
from perfkit.judge.findings import notes_to_dicts
from perfkit.judge.verdict import has_changed
from perfkit.report.cells import change_cell, change_fields, row_title, shorten
from perfkit.report.commands import MOST_COMMANDS, Commands
from perfkit.report.html.figures import Card, Section
from perfkit.report.html.plots import Axis, Series, chart
from perfkit.report.model import Cells, Column, Line, Report, Table
from perfkit.report.pages import Page
from perfkit.search.history import History, Jump, Trend

_BARS = "▁▂▃▄▅▆▇█"
_LONGEST_SPARKLINE = 24
# Beyond this many revisions, a chart's dots no longer name theirs.
_MOST_TITLES = 60


def history_page(history: History, commands: Commands) -> Page:
    def document() -> dict[str, Any]:
        return {
            "paired": history.paired,
            "revisions": history.commits,
            "labels": history.labels,
            "notes": notes_to_dicts(history.notes),
            "rows": [_row(history, trend, commands) for trend in history.trends],
        }

    return Page(lambda: _report(history, commands), document, lambda: [_charts(history, commands)])


def _subject(history: History, jump: Jump) -> str | None:
    commit = history.commits[jump.after]
    return commit and history.ancestry.subject(commit)


def _command(history: History, trend: Trend, jump: Jump, commands: Commands) -> str | None:
    old, new = history.commits[jump.before], history.commits[jump.after]
    if not (old and new and old != new and trend.is_judged):
        return None
    case, candidate = trend.name
    # asv's files spell a case's parameters in their own way, so the name without them selects the case.
    pattern = case if history.paired or candidate else case.partition("(")[0]
    return commands.bisect(old, new, (pattern, candidate), trend.metric)


def _row(history: History, trend: Trend, commands: Commands) -> dict[str, Any]:
    points = [trend.points[i].to_dict() if i in trend.points else {} for i in range(len(history.commits))]
    steps = [
        {
            "commit": history.commits[jump.after],
            "subject": _subject(history, jump),
            **jump.change.to_dict(),
            "from": history.commits[jump.before],
            "index": jump.after,
            "command": _command(history, trend, jump, commands),
        }
        for jump in trend.jumps
    ]
    return {
        "case": trend.name[0],
        "candidate": trend.name[1],
        "metric": trend.metric,
        "machine": trend.machine,
        **change_fields(trend.whole),
        **{f"ratios{end}": [point.get(f"ratio{end}") for point in points] for end in ("", "_low", "_high")},
        "steps": steps,
        "notes": notes_to_dicts(trend.notes),
    }


def _sparkline(history: History, trend: Trend) -> str:
    """Return a trend as a row of bars. Its height is at least twice the threshold, so that noise looks flat."""
    if not trend.points:
        return ""
    indices = list(range(len(history.commits)) if history.paired else trend.points)
    width = min(len(indices), _LONGEST_SPARKLINE)
    groups = (indices[len(indices) * n // width : len(indices) * (n + 1) // width] for n in range(width))
    known = ([trend.points[index].centre for index in group if index in trend.points] for group in groups)
    values = [median(logs) if logs else None for logs in known]
    low, high = (end(value for value in values if value is not None) for end in (min, max))
    span = max(high - low, 2 * math.log1p(trend.threshold), 1e-9)
    return "".join("·" if v is None else _BARS[round((v - low) / span * (len(_BARS) - 1))] for v in values)


def _has_moved(trend: Trend) -> bool:
    return has_changed(trend.whole, trend.threshold)


def _lines(history: History, trend: Trend) -> list[Line]:
    """Return a line with the whole trend and its first step, and one more for each further step."""
    title = row_title(trend.name, trend.metric)
    whole: Cells = {
        Column("trend"): _sparkline(history, trend),
        Column("first to last"): change_cell(trend.whole, stands_out=_has_moved(trend)),
    }
    first, *others = [_step_cells(history, jump) for jump in trend.jumps] or [{}]
    routine = not (trend.jumps or _has_moved(trend))
    return [Line(title, whole | first, trend.notes, routine), *(Line(title, step) for step in others)]


def _step_cells(history: History, jump: Jump) -> Cells:
    return {
        Column("step"): change_cell(jump.change),
        Column("between", fold=2): _span(history, jump),
        Column("last commit", fold=1): shorten(_subject(history, jump), 30),
    }


def _span(history: History, jump: Jump) -> str:
    return f"{history.labels[jump.before]}..{history.labels[jump.after]}"


def _worst_first(trends: list[Trend]) -> list[Trend]:
    return sorted(trends, key=lambda t: -t.whole.centre if t.whole and (t.jumps or _has_moved(t)) else math.inf)


def _report(history: History, commands: Commands) -> Report:
    trends, tables = _worst_first(history.trends), []
    for machine in dict.fromkeys(trend.machine for trend in history.trends):
        lines = [line for trend in trends if trend.machine == machine for line in _lines(history, trend)]
        tables.append(Table.of(lines, title=machine))
    stepped = [trend for trend in trends if trend.jumps]
    creeping = sum(any(note.code == "creep" for note in trend.notes) for trend in trends)
    follow = (_command(history, trend, trend.jumps[0], commands) for trend in stepped)
    count = len(history.commits)
    return Report(
        f"history from {history.labels[0]} to {history.labels[-1]}",
        [f"{plural(count, 'revision')}, measured in turns" if history.paired else plural(count, "saved result")],
        tables,
        ["a higher bar is slower or larger, and · was not measured; brackets hold confidence intervals"],
        [note.message for note in history.notes],
        summary=[f"{plural(len(trends), 'row')}: {len(stepped)} with steps, {creeping} with creep"],
        next_steps=list(dict.fromkeys(filter(None, follow)))[:MOST_COMMANDS],
    )


def _charts(history: History, commands: Commands) -> Section:
    cards = []
    for trend in _worst_first(history.trends):
        if len(trend.points) < 2:
            continue
        steps = [
            f"{format_change(jump.change.ratio)} in {_span(history, jump)}"
            + (f" ({subject})" if (subject := _subject(history, jump)) else "")
            + (f": {line}" if (line := _command(history, trend, jump, commands)) else "")
            for jump in trend.jumps
        ]
        title = row_title(trend.name, trend.metric) + (f" on {trend.machine}" if trend.machine else "")
        caption = " · ".join([*steps, *(note.message for note in trend.notes if note.code == "creep")])
        cards.append(Card(title, [_chart(trend, history.labels)], caption=caption))
    band = "a confidence interval" if history.paired else "the spread of each run's samples"
    return Section(
        "Trends", f"Against the first revision. The band is {band}, and steps are shaded.", cards, leads=True
    )


def _chart(trend: Trend, labels: list[str]) -> str:
    points = sorted(trend.points.items())
    centres = [point.centre for _, point in points]
    room = max(math.log1p(trend.threshold), (max(centres) - min(centres)) / 8)
    x = Axis(points[0][0], points[-1][0], lambda index: "" if index % 1 else labels[int(index)], log=False)
    y = Axis(math.exp(min(centres) - room), math.exp(max(centres) + room), format_change)
    ends = [(index, point.to_dict()) for index, point in points]
    band = [(index, low, high) for index, end in ends if (low := end["ratio_low"]) and (high := end["ratio_high"])]
    titles = [f"{labels[index]}: {format_change(point.ratio)}" for index, point in points]
    ratios = [(index, point.ratio) for index, point in points]
    series = Series(ratios, 0, line=True, titles=titles if len(titles) <= _MOST_TITLES else (), band=band)
    return chart("the change at each revision", x, y, [series], [(jump.before, jump.after) for jump in trend.jumps])
