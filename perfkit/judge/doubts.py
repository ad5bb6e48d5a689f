"""Notes that follow from a row's figures, or from those of two rows side by side."""

from perfkit._quantities import format_bytes
from perfkit.results.model import Note, Row
from perfkit.stats.summary import Summary, median

_NOISY_SPREAD = 0.5
_WARMING = 1.1
_MEMORY_RATIO, _MEMORY_BYTES = 1.25, 64 << 10
_FAULT_RATIO, _FAULT_COUNT = 2.0, 10

_NOISY = Note(
    "noisy",
    f"p5–p95 spans over {_NOISY_SPREAD:.0%} of the median; ratios from taking turns hold, but the times are rough",
)
_STILL_WARMING = Note(
    "still-warming",
    "early samples are slower than late ones in nearly every process; raise --warmups or --warmup-time",
)
_SLOWING = Note("slowing", "calls get slower as they repeat; if they pile up state, reset it in `before`")


def doubts_about(row: Row, summary: Summary) -> list[Note]:
    notes = list(row.notes)
    if summary.median and summary.p5 and summary.p95 and summary.p95 - summary.p5 > _NOISY_SPREAD * summary.median:
        notes.append(_NOISY)
    if trend := _trend(row):
        notes.append(trend)
    return notes


def _trend(row: Row) -> Note | None:
    """Noise moves either way, so only a trend that nearly all processes share is the code's own."""
    series = [process.values for process in row.processes if len(process.values) >= 6]
    if len(series) < 3:
        return None
    allowed, not_warming, not_slowing = len(series) // 5, 0, 0
    for values in series:
        third = len(values) // 3
        early, late = median(values[:third]), median(values[-third:])
        not_warming += early <= late * _WARMING
        not_slowing += late <= early * _WARMING
        if min(not_warming, not_slowing) > allowed:
            return None
    return _STILL_WARMING if not_warming <= allowed else _SLOWING


def counter_doubts(base: Row, new: Row) -> list[Note]:
    unequal = [
        f"{name} {value} against {other}"
        for name, value in new.counters.items()
        if isinstance(value, int) and isinstance(other := base.counters.get(name), int) and value != other
    ]
    return [Note("counters-differ", f"the two did unequal work: {', '.join(unequal)}")] if unequal else []


def resource_doubts(base: Row, new: Row) -> list[Note]:
    notes = []
    old, now = base.peak_memory, new.peak_memory
    if old is not None and now is not None and _far_apart(old, now, _MEMORY_RATIO, _MEMORY_BYTES):
        message = f"a call's peak memory went from {format_bytes(old)} to {format_bytes(now)}"
        notes.append(Note("memory-changed", message))
    before, after = base.page_faults, new.page_faults
    if before is not None and after is not None and _far_apart(before, after, _FAULT_RATIO, _FAULT_COUNT):
        message = f"page faults per call went from {before:.0f} to {after:.0f}, so the allocator has a part in this"
        notes.append(Note("page-faults-changed", message))
    return notes


def _far_apart(first: float, second: float, ratio: float, distance: float) -> bool:
    return abs(first - second) > distance and max(first, second) > ratio * min(first, second)
