"""The chart of one case's history."""

import math
from collections.abc import Sequence

from perfkit._quantities import format_change
from perfkit.report.html.plots import WIDTH, Axis, Canvas
from perfkit.search.history import Trend

_MOST_DOTS = 60


def trend_chart(trend: Trend, labels: Sequence[str]) -> str:
    canvas = Canvas(200, "the change at each revision")
    left, right, top, bottom = 60, WIDTH - 8, 10, canvas.height - 22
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
        canvas.shade(x(jump.before), x(jump.after), top, bottom)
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
        title = f"{labels[index]}: {format_change(trend.points[index].ratio)}"
        canvas.dot(places[index], tones.get(index, "c0"), title)
    return canvas.svg()
