"""Small SVG drawings. Colours come from the page's style sheet, so they follow light and dark."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from html import escape

from perfkit.report.model import printable
from perfkit.stats.summary import Summary

Point = tuple[float, float]

_COLOURS = 6
_BINS = 48
_MOST_DOTS = 160


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    label: Callable[[float], str]
    log: bool = True

    def share(self, value: float) -> float:
        """From 0 to 1 along the axis. What lies beyond an end is drawn at that end."""
        scale = math.log if self.log else float
        span = scale(self.high) - scale(self.low)
        return (scale(min(max(value, self.low), self.high)) - scale(self.low)) / span if span else 0.5

    def ticks(self) -> list[float]:
        if not self.log or self.high < 20 * self.low:
            return [self.low, math.sqrt(self.low * self.high) if self.log else (self.low + self.high) / 2, self.high]
        powers = range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
        return [10.0**power for power in powers[:: 1 + len(powers) // 6]]


def axis_over(values: Sequence[float], label: Callable[[float], str], margin: float = 1.0) -> Axis:
    return Axis(min(values) / margin, max(values) * margin, label)


@dataclass(frozen=True)
class Series:
    points: Sequence[Point]
    colour: int
    line: bool = False
    dots: bool = True
    titles: Sequence[str] = ()  # for each point


@dataclass
class Canvas:
    width: int
    height: int
    description: str
    parts: list[str] = field(default_factory=list)

    def line(self, start: Point, end: Point, style: str) -> None:
        self.parts.append(f'<path class="{style}" d="M{start[0]:.1f} {start[1]:.1f}L{end[0]:.1f} {end[1]:.1f}"/>')

    def text(self, at: Point, text: str, anchor: str = "middle") -> None:
        self.parts.append(f'<text x="{at[0]:.1f}" y="{at[1]:.1f}" text-anchor="{anchor}">{_safe(text)}</text>')

    def svg(self) -> str:
        frame = f'viewBox="0 0 {self.width} {self.height}" role="img" aria-label="{_safe(self.description)}"'
        return f"<svg {frame}>{''.join(self.parts)}</svg>"


def _safe(text: str) -> str:
    return escape(printable(text))


def colour(index: int) -> str:
    return f"c{index % _COLOURS}"


def _label_ticks(canvas: Canvas, axis: Axis, to_x: Callable[[float], float], y: float) -> None:
    for tick in axis.ticks():
        share = axis.share(tick)
        canvas.text((to_x(tick), y), axis.label(tick), "start" if share < 0.05 else "end" if share > 0.95 else "middle")


def chart(
    description: str, x: Axis, y: Axis, series: Sequence[Series], spans: Sequence[Point] = (), height: int = 230
) -> str:
    """`spans` are ranges of x to shade."""
    canvas = Canvas(420, height, description)
    left, right, top, bottom = 84, canvas.width - 8, 10, height - 22

    def to_x(value: float) -> float:
        return left + x.share(value) * (right - left)

    def to_y(value: float) -> float:
        return bottom - y.share(value) * (bottom - top)

    for start, end in spans:
        width = max(to_x(end) - to_x(start), 2)
        canvas.parts.append(
            f'<rect class="zone" x="{to_x(start):.1f}" y="{top}" width="{width:.1f}" height="{bottom - top}"/>'
        )
    for tick in y.ticks():
        canvas.line((left, to_y(tick)), (right, to_y(tick)), "grid")
        canvas.text((left - 6, to_y(tick) + 4), y.label(tick), "end")
    _label_ticks(canvas, x, to_x, height - 6)
    for one in series:
        places = [f"{to_x(px):.0f} {to_y(py):.0f}" for px, py in one.points]
        if one.line:
            canvas.parts.append(f'<path class="curve {colour(one.colour)}" d="M{"L".join(places)}"/>')
        for place, title in zip(places, one.titles, strict=False):
            canvas.parts.append(
                f'<path class="big dots {colour(one.colour)}" d="M{place}h0"><title>{_safe(title)}</title></path>'
            )
        if one.dots and not one.titles:
            shown = places[:: -(-len(places) // _MOST_DOTS)]
            canvas.parts.append(
                f'<path class="{"big " * one.line}dots {colour(one.colour)}" d="M{"h0M".join(shown)}h0"/>'
            )
    return canvas.svg()


def interval(axis: Axis, ratio: float, ends: Point | None, threshold: float, tone: str) -> str:
    """One row of an interval plot, with the threshold shaded around no change."""
    canvas = Canvas(420, 18, "the change and its interval")

    def to_x(value: float) -> float:
        return 6 + axis.share(value) * (canvas.width - 12)

    start, end = to_x(1 / (1 + threshold)), to_x(1 + threshold)
    canvas.parts.append(f'<rect class="zone" x="{start:.1f}" width="{end - start:.1f}" height="18"/>')
    canvas.line((to_x(1), 0), (to_x(1), 18), "zero")
    if ends:
        canvas.line((to_x(ends[0]), 9), (to_x(ends[1]), 9), f"curve {tone}")
    canvas.parts.append(f'<path class="big dots {tone}" d="M{to_x(ratio):.1f} 9h0"/>')
    return canvas.svg()


def interval_axis(axis: Axis) -> str:
    canvas = Canvas(420, 18, "the scale of the changes")
    for tick, anchor in ((axis.low, "start"), (1.0, "middle"), (axis.high, "end")):
        canvas.text((6 + axis.share(tick) * (canvas.width - 12), 13), axis.label(tick), anchor)
    return canvas.svg()


def distributions(axis: Axis, arms: Sequence[tuple[Sequence[float], Summary]]) -> str:
    """A histogram for each arm, over a bar from p5 to p95 with a dot at the median."""
    lane = 40
    canvas = Canvas(420, lane * len(arms) + 20, "the distribution of the samples")

    def to_x(value: float) -> float:
        return 6 + axis.share(value) * (canvas.width - 12)

    for index, (values, summary) in enumerate(arms):
        floor, counts = lane * (index + 1) - 10, [0] * _BINS
        for value in values:
            counts[min(int(axis.share(value) * _BINS), _BINS - 1)] += 1
        step, tallest = (canvas.width - 12) / _BINS, max(*counts, 1)
        outline = "".join(f"V{floor - 26 * count / tallest:.0f}h{step:g}" for count in counts)
        canvas.parts.append(f'<path class="area {colour(index)}" d="M6 {floor}{outline}V{floor}z"/>')
        if summary.p5 and summary.p95:
            canvas.line((to_x(summary.p5), floor + 5), (to_x(summary.p95), floor + 5), f"curve {colour(index)}")
        if summary.typical:
            canvas.parts.append(
                f'<path class="big dots {colour(index)}" d="M{to_x(summary.typical):.1f} {floor + 5}h0"/>'
            )
    _label_ticks(canvas, axis, to_x, canvas.height - 5)
    return canvas.svg()
