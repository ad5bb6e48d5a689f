"""A differential flame graph: widths are one side's times, and colours are the changes."""

from perfkit._quantities import format_seconds
from perfkit.report.cells import shorten
from perfkit.report.html.plots import safe
from perfkit.search.calls import ROOT, Function, SideProfile
from perfkit.search.profile_against import ProfileComparison

_WIDTH, _LANE, _LETTER = 1200, 18, 7
_DEEPEST = 60


def flame_graph(comparison: ProfileComparison, side: SideProfile) -> str:
    """Return the graph. A profile knows only who called whom, so callees are divided among their callers by time."""
    scale = _WIDTH / (max(comparison.base.total, comparison.new.total) or 1)
    callees, changes = side.callees(), {difference.key: difference.change for difference in comparison.changed}
    largest = max(map(abs, changes.values()), default=1)
    boxes: list[tuple[int, str]] = []  # each with its depth

    def draw(name: str, file: str, depth: int, start: float, seconds: float, change: float) -> None:
        x, y, width = start * scale, depth * _LANE, seconds * scale
        colour = "bad" if change > 0 else "good" if change else "rule"
        strength = 0.2 + 0.5 * min(1, abs(change) / largest) if change else 1
        title = f"{name} {file}: {format_seconds(seconds)}"
        if change:
            title += f"; own time {'+' if change > 0 else '-'}{format_seconds(abs(change))}"
        letters = int((width - 3) / _LETTER)
        label = f'<text x="{x + 3:.1f}" y="{y + 13}">{safe(shorten(name, letters))}</text>' if letters > 2 else ""
        place = f'x="{x:.1f}" y="{y}" width="{max(width - 1, 1):.1f}" height="{_LANE - 1}"'
        paint = f'style="fill:var(--{colour})" opacity="{strength:.2f}"'
        boxes.append((depth, f"<g><title>{safe(title)}</title><rect {place} {paint}/>{label}</g>"))

    def descend(path: tuple[Function, ...], start: float, seconds: float) -> None:
        if seconds * scale < 1 or len(path) > _DEEPEST:
            return
        function, own = path[-1], side.own(path[-1])
        draw(function.name, function.file, len(path) - 1, start, seconds, changes.get(function, 0))
        inner = {callee: time for callee, time in callees.get(function, {}).items() if callee not in path}
        share = seconds / (own + sum(inner.values()) or 1)
        for callee, time in inner.items():
            descend((*path, callee), start, time * share)
            start += time * share
        for part in comparison.operations.get(function, ()):
            time = min(own, part.new if side is comparison.new else part.base)
            if time * share * scale >= 1:
                draw(part.key, function.file, len(path), start, time * share, part.change)
            start, own = start + time * share, own - time

    descend((ROOT,), 0.0, side.total)
    height = _LANE * (1 + max((depth for depth, _ in boxes), default=0))
    frame = f'class="wide" viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="flame graph"'
    return f"<svg {frame}>{''.join(box for _, box in boxes)}</svg>"
