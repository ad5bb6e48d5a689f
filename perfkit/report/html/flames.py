"""A differential flame graph: widths are one side's times, and colours are the changes."""

from collections.abc import Iterator
from html import escape
from typing import NamedTuple

from perfkit._quantities import format_seconds
from perfkit.report.model import printable
from perfkit.search.calls import ROOT, Function, SideProfile
from perfkit.search.profile_against import ProfileComparison

_WIDTH, _LANE, _LETTER = 1200, 18, 7
_DEEPEST = 60


class _Box(NamedTuple):
    function: Function
    depth: int
    start: float  # in seconds, as is the next
    seconds: float
    operation: str | None = None
    change: float = 0.0


def flame_graph(comparison: ProfileComparison, side: SideProfile) -> str:
    scale = _WIDTH / (max(comparison.base.total, comparison.new.total) or 1)
    boxes = list(_boxes(comparison, side, 1 / scale))
    largest = max((abs(difference.change) for difference in comparison.changed), default=1)
    parts = []
    for box in boxes:
        name, width = box.operation or box.function.name, box.seconds * scale
        x, y = box.start * scale, box.depth * _LANE
        colour = "bad" if box.change > 0 else "good" if box.change else "rule"
        strength = 0.2 + 0.5 * min(1, abs(box.change) / largest) if box.change else 1
        title = f"{name} {box.function.file}: {format_seconds(box.seconds)}"
        if box.change:
            title += f"; own time {'+' if box.change > 0 else '-'}{format_seconds(abs(box.change))}"
        letters = int((width - 3) / _LETTER)
        label = name if len(name) <= letters else name[: letters - 1] + "…"
        parts.append(
            f'<g><title>{escape(printable(title))}</title><rect x="{x:.1f}" y="{y}" width="{max(width - 1, 1):.1f}" '
            f'height="{_LANE - 1}" style="fill:var(--{colour})" opacity="{strength:.2f}"/>'
            + (f'<text x="{x + 3:.1f}" y="{y + 13}">{escape(printable(label))}</text>' if letters > 2 else "")
            + "</g>"
        )
    height = _LANE * (1 + max((box.depth for box in boxes), default=0))
    return (
        f'<svg class="wide" viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="flame graph">{"".join(parts)}</svg>'
    )


def _boxes(comparison: ProfileComparison, side: SideProfile, narrowest: float) -> Iterator[_Box]:
    """Yield the boxes. A profile knows only who called whom, so callees are divided among their callers by time."""
    callees, changes = side.callees(), {difference.key: difference.change for difference in comparison.changed}
    pending: list[tuple[tuple[Function, ...], float, float]] = [((ROOT,), 0.0, side.total)]
    while pending:
        path, start, seconds = pending.pop()
        if seconds < narrowest or len(path) > _DEEPEST:
            continue
        function = path[-1]
        yield _Box(function, len(path) - 1, start, seconds, change=changes.get(function, 0))
        inner = {callee: time for callee, time in callees.get(function, {}).items() if callee not in path}
        own = side.own(function)
        share = seconds / (own + sum(inner.values()) or 1)
        for callee, time in inner.items():
            pending.append(((*path, callee), start, time * share))
            start += time * share
        for part in comparison.operations.get(function, ()):
            time = min(own, part.new if side is comparison.new else part.base)
            if time * share >= narrowest:
                yield _Box(function, len(path), start, time * share, part.key, part.change)
            start, own = start + time * share, own - time
