"""The chart of one case's history."""

import math
from collections.abc import Sequence
from html import escape

from perfkit._quantities import format_change
from perfkit.report.html.plots import Axis, Canvas
from perfkit.report.model import printable
from perfkit.search.history import Trend

_MOST_DOTS = 60


def trend_chart(trend: Trend, labels: Sequence[str]) -> str:
    canvas = Canvas(420, 200, "the change at each revision")
    left, right, top, bottom = 60, canvas.width - 8, 10, canvas.height - 22
    points = sorted(trend.points.items())
    first, last = points[0][0], points[-1][0]
    centres = [point.centre for _, point in points]
    room = max(math.log1p(trend.threshold), (max(centres) - min(centres)) / 8)
    axis = Axis(math.exp(min(centres) - room), math.exp(max(centres) + room), format_change)

    def x(index: int) -> float:
        return left + (index - first) / (last - first) * (right - left)

    def y(log: float) -> float:
        return bottom - axis.share(math.exp(log)) * (bottom - top)

    for jump in trend.jumps:
        size = f'width="{max(x(jump.after) - x(jump.before), 2):.1f}" height="{bottom - top}"'
        canvas.parts.append(f'<rect class="zone" x="{x(jump.before):.1f}" y="{top}" {size}/>')
    for log in (min(centres) - room, 0, max(centres) + room):
        canvas.line((left, y(log)), (right, y(log)), "grid" if log else "zero")
        if not log or abs(y(log) - y(0)) > 12:
            canvas.text((left - 6, y(log) + 4), format_change(math.exp(log)), "end")
    canvas.text((left, canvas.height - 6), labels[first], "start")
    canvas.text((right, canvas.height - 6), labels[last], "end")
    banded = [(index, point) for index, point in points if math.isfinite(point.margin)]
    outline = [(x(i), y(point.high)) for i, point in banded] + [(x(i), y(point.low)) for i, point in reversed(banded)]
    if outline:
        canvas.parts.append(f'<path class="area c0" d="M{"L".join(f"{a:.1f} {b:.1f}" for a, b in outline)}z"/>')
    places = {index: f"{x(index):.1f} {y(point.centre):.1f}" for index, point in points}
    canvas.parts.append(f'<path class="curve c0" d="M{"L".join(places.values())}"/>')
    tones = {jump.after: "bad" if jump.change.centre > 0 else "good" for jump in trend.jumps}
    for index in places if len(places) <= _MOST_DOTS else tones:
        title = escape(printable(f"{labels[index]}: {format_change(trend.points[index].ratio)}"))
        style = f"big dots {tones.get(index, 'c0')}"
        canvas.parts.append(f'<path class="{style}" d="M{places[index]}h0"><title>{title}</title></path>')
    return canvas.svg()
