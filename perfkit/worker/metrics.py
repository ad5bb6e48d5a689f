"""Reading the metrics that `protocol/metrics.py` declares. A reader returns None where its metric does not apply."""

import contextlib
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from ..protocol.messages import Calls, Figure
from .observing import memory, probes
from .session import Session
from .timing import clock

if sys.platform != "win32":
    import resource


class Tried(NamedTuple):
    """What is known at the end of a trial."""

    session: Session
    calls: Calls
    resident_growth: int | None  # in its second call
    has_children: bool


class Taken(NamedTuple):
    """What is known at the end of a timed process."""

    session: Session
    dispatch: list[float]  # for each sample, the seconds a call until the host had queued them all
    single_calls: list[float]  # the seconds of each call that was timed by itself


def _cpu_with_ended_children() -> float:
    if sys.platform == "win32":
        return clock.cpu()
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return clock.cpu() + children.ru_utime + children.ru_stime


def _cpu_with_running_children() -> float:
    total = _cpu_with_ended_children()
    for pid in probes.descendants():
        with contextlib.suppress(OSError):  # it may have ended
            total += time.clock_gettime(~pid << 3 | 2)  # Linux's id for the CPU clock of a process
    return total


def _cpu_counter(session: Session) -> Callable[[], float] | None:
    call_style = session.workload.call_style
    # A coarse clock cannot time a sample, and a new interpreter's untimed start would be counted.
    if clock.cpu_step() or (call_style.starts_processes and call_style.calls_per_sample):
        return None
    return _cpu_with_running_children if probes.descendants() else _cpu_with_ended_children


def _first_call_on_cpu(taken: Taken) -> float | None:
    session = taken.session
    is_known = not (session.backend.traits.accelerator or session.workload.call_style.starts_processes)
    return session.first_seconds if is_known else None


def _first_call_on_gpu(tried: Tried) -> Figure | None:
    """Return the time of the trial's first call, since on a GPU only the trial has an empty kernel cache."""
    session = tried.session
    return Figure("seconds", session.first_call.seconds, None) if session.backend.traits.accelerator else None


def _p99(taken: Taken) -> float | None:
    ordered = sorted(taken.single_calls)
    return ordered[len(ordered) * 99 // 100] if ordered else None


def _process_memory(taken: Taken) -> float | None:
    """Return the process's peak, without what its interpreter imported for other candidates."""
    session, peak = taken.session, probes.resident_peak()
    return peak and peak - sum(session.import_bytes.get(name, 0) for name in session.job.others_imports)


def _dispatch(taken: Taken) -> float | None:
    return median(taken.dispatch) if taken.dispatch and taken.session.backend.has_events else None


def _call_memory(tried: Tried) -> Figure | None:
    session = tried.session
    return memory.peak(
        session.prepare_call,
        session.finished_call,
        tried.resident_growth,
        session.first_call.usage_before,
        traced=min(tried.calls.cost, session.first_call.seconds) < memory.LONGEST_TRACED,
        with_children=tried.has_children,
    )


def _device_memory(tried: Tried) -> Figure | None:
    peak = tried.session.backend.peak_memory(lambda: tried.session.timer(1))
    return None if peak is None else Figure("bytes", peak)


# Each of these returns a counter. It is read at both ends of a timed span, and the figure is its growth for each call.
COUNTERS: dict[str, Callable[[Session], Callable[[], float] | None]] = {
    "cpu": _cpu_counter,
    "faults": lambda _: None if sys.platform == "win32" else probes.page_faults,
}
PROCESS_READERS: dict[str, Callable[[Taken], float | None]] = {
    "cold": _first_call_on_cpu,
    "p99": _p99,
    "process_memory": _process_memory,
    "dispatch": _dispatch,
}
TRIAL_READERS: dict[str, Callable[[Tried], Figure | None]] = {
    "cold": _first_call_on_gpu,
    "memory": _call_memory,
    "device_memory": _device_memory,
    "watched": lambda tried: Figure("seconds", tried.calls.soak.seconds) if tried.calls.soak else None,
}
