"""The figures of `plot()`. This is the only module that needs matplotlib."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib import pyplot, ticker

from perfkit._quantities import format_seconds
from perfkit.judge.comparison import Comparison
from perfkit.judge.verdict import Verdict
from perfkit.report.cells import shorten
from perfkit.report.html.figures import Change, changes_of
from perfkit.report.html.plots import Axis
from perfkit.report.model import printable
from perfkit.report.ranking import RankedRow, Ranking, faster_from, scaling_families

_COLOURS = {Verdict.FASTER: "tab:green", Verdict.SLOWER: "tab:red", Verdict.SAME: "tab:blue"}
_TIME = "time per call (median, p5 to p95)"
# In inches.
_WIDTH, _CURVES_HEIGHT, _AXIS_HEIGHT, _ROW_HEIGHT = 8.0, 3.6, 1.5, 0.3


def plot(subject: Ranking | Comparison) -> Any:
    """Return a figure of time against size and of the ratios, or of the times if the rows have neither."""
    rows, against = (subject.rows, "the reference's") if isinstance(subject, Ranking) else ([], "the base's")
    families, changes = scaling_families(rows), changes_of(subject)
    times = [] if changes or families else [one for one in rows if one.summary.typical]
    figure, panels = _figure(len(families), len(changes or times))
    for panel, (name, candidates) in zip(panels, families.items(), strict=False):
        _draw_scaling(panel, name, candidates)
    if changes:
        _draw_changes(panels[-1], changes, against)
    elif not families:
        _draw_times(panels[-1], times)
    return figure


def _figure(curves: int, rows: int) -> tuple[Any, list[Any]]:
    heights = [_CURVES_HEIGHT] * curves + ([_AXIS_HEIGHT + _ROW_HEIGHT * rows] if rows or not curves else [])
    figure = pyplot.figure(figsize=(_WIDTH, sum(heights)), layout="constrained")
    if "inline" in pyplot.get_backend():  # A notebook would show it twice: as the cell's value, and as an open figure.
        pyplot.close(figure)
    return figure, list(figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0])


def _draw_scaling(panel: Any, title: str, candidates: dict[str, list[RankedRow]]) -> None:
    every_row = [one.row for rows in candidates.values() for one in rows]
    largest = max(row.work["size"] for row in every_row)
    panel.set(xscale="log", yscale="log")
    for name, rows in candidates.items():
        sizes, (times, errors) = [one.row.work["size"] for one in rows], _times(rows)
        (line, *_) = panel.errorbar(sizes, times, errors, marker="o", capsize=3, label=_literal(name))
        if size := faster_from(rows):
            label = f"{_literal(name)} is faster from {size:,.10g}"
            panel.axvspan(size, largest * 1.2, color=line.get_color(), alpha=0.12, label=label)
    names = (name for name in every_row[0].params if all(row.params.get(name) == row.work["size"] for row in every_row))
    panel.set(title=_literal(title), xlabel=next(names, "size"), ylabel=_TIME)
    _label_ticks(panel.yaxis, format_seconds)
    panel.legend()


def _draw_changes(panel: Any, changes: Sequence[Change], against: str) -> None:
    for place, (_, ratio, judgement, threshold, _) in enumerate(changes):
        colour = _COLOURS.get(judgement.verdict or Verdict.INCONCLUSIVE, "tab:gray")
        low, high = judgement.ratio_low or ratio, judgement.ratio_high or ratio
        band = [place - 0.5, place + 0.5], 1 / (1 + threshold), 1 + threshold
        panel.fill_betweenx(*band, color="0.88", linewidth=0, label="within the threshold")
        errors = [[max(0, ratio - low)], [max(0, high - ratio) if math.isfinite(high) else 0]]
        panel.errorbar(ratio, place, xerr=errors, fmt="o", capsize=3, color=colour, label=str(judgement.verdict))
    panel.axvline(1, color="black", linewidth=0.8)
    panel.set(xscale="log", xlabel=f"time as a multiple of {against}, with its interval")
    _label_ticks(panel.xaxis, "×{:.3g}".format)
    _name_rows(panel, [change.name for change in changes])
    handles = {label: handle for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)}
    panel.legend(handles.values(), handles.keys(), loc="upper left", bbox_to_anchor=(1, 1))


def _draw_times(panel: Any, rows: Sequence[RankedRow]) -> None:
    times, errors = _times(rows)
    panel.errorbar(times, range(len(rows)), xerr=errors, fmt="o", capsize=3)
    panel.set(xscale="log", xlabel=_TIME)
    _label_ticks(panel.xaxis, format_seconds)
    _name_rows(panel, [one.row.name for one in rows])


def _times(rows: Sequence[RankedRow]) -> tuple[list[float], list[list[float]]]:
    """Return each row's typical time, and how far its p5 and its p95 lie from that."""
    times = [one.summary.typical or 0.0 for one in rows]
    below = [max(0, time - (one.summary.p5 or time)) for one, time in zip(rows, times, strict=True)]
    above = [max(0, (one.summary.p95 or time) - time) for one, time in zip(rows, times, strict=True)]
    return times, [below, above]


def _name_rows(panel: Any, names: Sequence[str]) -> None:
    panel.set_yticks(range(len(names)), [_literal(name.removeprefix("timeit/")) for name in names])
    panel.set(ylabel="benchmark", ylim=(max(len(names), 1) - 0.5, -0.5))


def _label_ticks(axis: Any, spell: Callable[[float], str]) -> None:
    """Put the ticks of an HTML page on a logarithmic axis, where matplotlib would write powers of ten."""
    low, high = axis.get_view_interval()
    axis.set_ticks(ticks := Axis(low, high, spell).ticks(), list(map(spell, ticks)))
    axis.set_minor_formatter(ticker.NullFormatter())


def _literal(name: str) -> str:
    """Return a name that matplotlib neither reads as mathematics nor, for a leading underscore, hides."""
    return " " * name.startswith("_") + shorten(printable(name)).replace("$", r"\$")
