"""What the reports of `bisect` and `history` say alike about a step."""

import math

from perfkit._quantities import format_change
from perfkit.judge.intervals import Interval
from perfkit.protocol.metrics import METRICS, TIME
from perfkit.report.model import Cell
from perfkit.search.commits import RowName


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


def shorten(text: str | None, width: int = 48) -> str:
    return text[: width - 1] + "…" if text and len(text) > width else text or ""
