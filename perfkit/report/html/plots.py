"""Small SVG drawings. Colours come from the page's style sheet, so they follow light and dark."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from html import escape

from perfkit.report.model import printable
from perfkit.results.summary import Summary

Point = tuple[float, float]

WIDTH = 420
_COLOURS = 6
_BINS = 48
_MOST_DOTS = 160
_LETTER_WIDTH, _LINE_HEIGHT = 7, 13
# Two digits fit in this room. A label goes below its point if it can, since the roofs are above.
_LABEL_ROOM, _DIRECTIONS = 15, ((0, 1), (1, 0), (-1, 0), (1, 1), (-1, 1), (0, -1), (1, -1), (-1, -1))


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    label: Callable[[float], str]
    log: bool = True

    def share(self, value: float) -> float:
        """Return a value's place along the axis, from 0 to 1. A value beyond an end is drawn at that end."""
        scale = math.log if self.log else float
        span = scale(self.high) - scale(self.low)
        return (scale(min(max(value, self.low), self.high)) - scale(self.low)) / span if span else 0.5

    def across_strip(self, value: float) -> float:
        """Return the x of a value in a drawing that has no room for labels at its sides."""
        return 6 + self.share(value) * (WIDTH - 12)

    def ticks(self) -> list[float]:
        """Return a few round values within the axis."""
        if self.low >= self.high:
            return [self.low]
        if self.log and self.high >= 5 * self.low:
            powers = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            steps = (1, 2, 5) if self.high < 50 * self.low else (1,)
            inside = [v for power in powers for step in steps if self.low <= (v := step * 10.0**power) <= self.high]
            return inside[:: 1 + len(inside) // 7]
        step = _round_up((self.high - self.low) / 5)
        return [count * step for count in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def _round_up(value: float) -> float:
    """Round a value up to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= value)


def axis_over(values: Sequence[float], label: Callable[[float], str], margin: float = 1.0) -> Axis:
    return Axis(min(values) / margin, max(values) * margin, label)


@dataclass(frozen=True)
class Series:
    points: Sequence[Point]
    colour: int
    line: bool = False
    dots: bool = True
    titles: Sequence[str] = ()  # for each point
    numbered: bool = False  # each point has its number beside it, counted from 1
    band: Sequence[tuple[float, float, float]] = ()  # an area to fill, as the low and the high y at each x


@dataclass
class Canvas:
    height: int
    description: str
    parts: list[str] = field(default_factory=list)

    def line(self, start: Point, end: Point, style: str) -> None:
        self.parts.append(f'<path class="{style}" d="M{start[0]:.1f} {start[1]:.1f}L{end[0]:.1f} {end[1]:.1f}"/>')

    def text(self, at: Point, text: str, anchor: str = "middle") -> None:
        self.parts.append(f'<text x="{at[0]:.1f}" y="{at[1]:.1f}" text-anchor="{anchor}">{safe(text)}</text>')

    def dot(self, place: str, style: str, title: str = "") -> None:
        ending = f"><title>{safe(title)}</title></path>" if title else "/>"
        self.parts.append(f'<path class="big dots {style}" d="M{place}h0"{ending}')

    def shade(self, left: float, right: float, top: int, bottom: int) -> None:
        size = f'width="{max(right - left, 2):.1f}" height="{bottom - top}"'
        self.parts.append(f'<rect class="zone" x="{left:.1f}" y="{top}" {size}/>')

    def svg(self) -> str:
        frame = f'viewBox="0 0 {WIDTH} {self.height}" role="img" aria-label="{safe(self.description)}"'
        return f"<svg {frame}>{''.join(self.parts)}</svg>"


def safe(text: str) -> str:
    return escape(printable(text))


def colour(index: int) -> str:
    return f"c{index % _COLOURS}"


def _label_ticks(canvas: Canvas, labels: Iterable[tuple[float, str]], y: float) -> None:
    """Draw each label at its x, unless it would touch or repeat an earlier one."""
    taken: dict[str, Point] = {}
    for x, text in labels:
        half = len(text) * _LETTER_WIDTH / 2
        x = min(max(x, half), WIDTH - half)
        if text and text not in taken and all(abs(x - other) > half + reach + 4 for other, reach in taken.values()):
            taken[text] = x, half
            canvas.text((x, y), text)


def _number_points(canvas: Canvas, points: list[Point]) -> None:
    """Draw each point's number at the nearest free place, with a line to the point if that is far away."""
    taken = list(points)
    for number, (x, y) in enumerate(points, start=1):
        steps = [(dx * reach, dy * reach) for reach in range(1, 5) for dx, dy in _DIRECTIONS]
        places = [(x + dx * _LABEL_ROOM, y + dy * _LABEL_ROOM) for dx, dy in steps]
        places = [(px, py) for px, py in places if px < WIDTH - _LETTER_WIDTH and py > _LETTER_WIDTH]
        free = (place for place in places if all(math.dist(place, other) >= _LABEL_ROOM - 1 for other in taken))
        taken.append(place := next(free, places[0]))
        if math.dist(place, (x, y)) > 1.5 * _LABEL_ROOM:
            canvas.line((x, y), (x + 0.8 * (place[0] - x), y + 0.8 * (place[1] - y)), "zero")
        canvas.text((place[0], place[1] + 4), str(number))


def chart(
    description: str, x: Axis, y: Axis, series: Sequence[Series], spans: Sequence[Point] = (), height: int = 230
) -> str:
    """Return a chart of the series. `spans` are ranges of x to shade."""
    canvas = Canvas(height, description)
    left, right, top, bottom = 84, WIDTH - 8, 10, height - 22

    def to_x(value: float) -> float:
        return left + x.share(value) * (right - left)

    def to_y(value: float) -> float:
        return bottom - y.share(value) * (bottom - top)

    for start, end in spans:
        canvas.shade(to_x(start), to_x(end), top, bottom)
    previous = math.inf
    for tick in y.ticks():
        if previous - to_y(tick) >= _LINE_HEIGHT:
            previous = to_y(tick)
            canvas.line((left, previous), (right, previous), "grid")
            canvas.text((left - 6, previous + 4), y.label(tick), "end")
    _label_ticks(canvas, ((to_x(tick), x.label(tick)) for tick in x.ticks()), height - 6)
    for one in series:
        if outline := [(px, low) for px, low, _ in one.band] + [(px, high) for px, _, high in reversed(one.band)]:
            corners = "L".join(f"{to_x(px):.0f} {to_y(py):.0f}" for px, py in outline)
            canvas.parts.append(f'<path class="area {colour(one.colour)}" d="M{corners}z"/>')
        places = [f"{to_x(px):.0f} {to_y(py):.0f}" for px, py in one.points]
        if one.line:
            canvas.parts.append(f'<path class="curve {colour(one.colour)}" d="M{"L".join(places)}"/>')
        for place, title in zip(places, one.titles, strict=False):
            canvas.dot(place, colour(one.colour), title)
        if one.numbered:
            _number_points(canvas, [(to_x(px), to_y(py)) for px, py in one.points])
        if one.dots and not one.titles:
            shown = places[:: -(-len(places) // _MOST_DOTS)]
            canvas.parts.append(
                f'<path class="{"big " * one.line}dots {colour(one.colour)}" d="M{"h0M".join(shown)}h0"/>'
            )
    return canvas.svg()


def interval(axis: Axis, ratio: float, ends: Point | None, threshold: float, tone: str) -> str:
    """Return one row of an interval plot, with the threshold shaded around no change."""
    canvas = Canvas(18, "the change and its interval")
    to_x = axis.across_strip
    start, end = to_x(1 / (1 + threshold)), to_x(1 + threshold)
    canvas.parts.append(f'<rect class="zone" x="{start:.1f}" width="{end - start:.1f}" height="18"/>')
    canvas.line((to_x(1), 0), (to_x(1), 18), "zero")
    if ends:
        canvas.line((to_x(ends[0]), 9), (to_x(ends[1]), 9), f"curve {tone}")
    canvas.dot(f"{to_x(ratio):.1f} 9", tone)
    return canvas.svg()


def interval_axis(axis: Axis) -> str:
    canvas = Canvas(18, "the scale of the changes")
    labels = {1.0: "0" if axis.high < 2 else "×1"}
    if axis.high < 2:
        step = _round_up((axis.high - 1) / 3)
        labels |= {1 + n * step: f"{100 * n * step:+.3g}%" for n in (1, -1, 2, -2, 3, -3)}
    else:
        factors = [tick for tick in Axis(1, axis.high, str).ticks() if tick > 1]
        labels |= {tick: text for f in factors for tick, text in ((f, f"×{f:g}"), (1 / f, f"÷{f:g}"))}
    inside = ((tick, text) for tick, text in labels.items() if axis.low <= tick <= axis.high)
    _label_ticks(canvas, ((axis.across_strip(tick), text) for tick, text in inside), 13)
    return canvas.svg()


def distributions(axis: Axis, arms: Sequence[tuple[Sequence[float], Summary]]) -> str:
    """Return a histogram for each arm, over a bar from p5 to p95 with a dot at the median."""
    lane = 40
    canvas = Canvas(lane * len(arms) + 20, "the distribution of the samples")
    to_x = axis.across_strip
    for index, (values, summary) in enumerate(arms):
        bottom, counts = lane * (index + 1) - 10, [0] * _BINS
        for value in values:
            counts[min(int(axis.share(value) * _BINS), _BINS - 1)] += 1
        step, tallest = (WIDTH - 12) / _BINS, max(*counts, 1)
        outline = "".join(f"V{bottom - 26 * count / tallest:.0f}h{step:g}" for count in counts)
        canvas.parts.append(f'<path class="area {colour(index)}" d="M6 {bottom}{outline}V{bottom}z"/>')
        if summary.p5 and summary.p95:
            canvas.line((to_x(summary.p5), bottom + 5), (to_x(summary.p95), bottom + 5), f"curve {colour(index)}")
        if summary.typical:
            canvas.dot(f"{to_x(summary.typical):.1f} {bottom + 5}", colour(index))
    _label_ticks(canvas, ((to_x(tick), axis.label(tick)) for tick in axis.ticks()), canvas.height - 5)
    return canvas.svg()
