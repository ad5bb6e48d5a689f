"""Notes that follow from a row's figures, or from those of two rows side by side."""

from statistics import median

from perfkit._quantities import plural
from perfkit.judge.metrics import too_few_calls
from perfkit.results.model import GpuState, Note, Row
from perfkit.results.summary import Summary

# From this spread, the median itself is uncertain by more than the default threshold.
_NOISY_SPREAD = 0.5
# A trend within a process, or a move of a GPU's clock, is worth a note from twice the default threshold.
_WARMING = _CLOCK_RATIO = 1.1
# NVML's other bits, such as idle, are no fault.
_THROTTLES = {
    0x4: "the power cap", 0x8: "a hardware slowdown", 0x20: "heat (software)", 0x40: "heat (hardware)",
    0x80: "the power brake", 0x200: "the board's limit", 0x400: "the reliability limit",
}  # fmt: skip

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
    return [*notes, *too_few_calls(row), *_gpu_doubts(row)]


def _gpu_doubts(row: Row) -> list[Note]:
    """Return notes on throttling, on an unsteady clock and on other processes. A low clock alone is no fault."""
    states, notes = row.gpu_states, []
    if throttled := [state for state in states if any((state.throttle_reasons or 0) & bit for bit in _THROTTLES)]:
        reasons = [name for bit, name in _THROTTLES.items() if any((s.throttle_reasons or 0) & bit for s in throttled)]
        message = f"the GPU was throttled in {len(throttled)} of {len(states)} blocks by {', '.join(reasons)}"
        notes.append(Note("gpu-throttled", f"{message} ({describe_gpu(throttled)})"))
    clocks = [state.sm_clock for state in states if state.sm_clock]
    if clocks and max(clocks) > _CLOCK_RATIO * min(clocks) and not throttled:
        notes.append(Note("gpu-clock-moved", f"the GPU's clock was not steady ({describe_gpu(states)})"))
    if others := max((state.other_processes or 0 for state in states), default=0):
        notes.append(Note("gpu-shared", f"{plural(others, 'other process')} had the GPU open"))
    return notes


def describe_gpu(states: list[GpuState]) -> str:
    def span(figures: list[int | None], unit: str) -> str | None:
        known = sorted({figure for figure in figures if figure is not None})
        return f"{'–'.join(map(str, dict.fromkeys([known[0], known[-1]])))} {unit}" if known else None

    spans = span([s.sm_clock for s in states], "MHz"), span([s.temperature for s in states], "°C")
    return ", ".join(filter(None, spans))


def clock_doubts(reference: Row, row: Row) -> list[Note]:
    if row.timer != "device" or row.on_gpu == reference.on_gpu:
        return []
    return [Note("timer-differs", "this ratio sets a CPU's wall time against a GPU's device time, without launches")]


def _trend(row: Row) -> Note | None:
    """Return a note if nearly all processes speed up or slow down as they repeat. Noise would move either way."""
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


def runtime_doubts(base: Row, new: Row) -> list[Note]:
    changed = [f"{k} {base.runtime[k]} → {v}" for k, v in new.runtime.items() if base.runtime.get(k, v) != v]
    return [Note("runtime-differs", f"the backend's settings differ: {', '.join(changed)}")] if changed else []
