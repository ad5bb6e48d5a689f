"""How much memory a call needs at its peak, and how much it keeps."""

import contextlib
import ctypes
import gc
import sys
import threading
import tracemalloc
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...protocol.messages import Figure
from . import probes

Call = Callable[[], object]

# Tracing slows a call down several times, which is too much for a call this long.
LONGEST_TRACED = 0.25
# The kernel counts resident pages in batches, so its peak can be this far off.
_RESIDENT_ERROR = 256 << 10
# A child that ends between two readings of its memory is known only this well.
_CHILD_ERROR, _CHILD_ERROR_SHARE = 2 << 20, 0.1
# Shorter than the life of nearly any child process.
_POLL_SECONDS = 0.001
_PR_SET_THP_DISABLE = 41
# Python does not say how large its small objects are, only how many there are.
_SMALL_OBJECT = 32
# Most of them are at most this many times as large.
_LARGER_OBJECTS = 4
# Stacks, buffers and compiled code take this much, which is no sign of an allocator with a pool of its own.
_LEAST_POOL = 2 << 20
# What the allocators keep for themselves after a few calls, which is no leak.
_MALLOC_CACHES, _PYTHON_CACHES = 24 << 10, 40 * _SMALL_OBJECT


class Usage(NamedTuple):
    """A process's memory at one moment."""

    resident: int  # without the pages of files
    malloc: int  # what malloc has handed out
    small: int  # an estimate of what Python's small objects take


def usage() -> Usage:
    _trim()
    return Usage(probes.anonymous_memory(), *_allocated())


def peak(
    prepare: Call, call: Call, resident: int | None, start: Usage, *, traced: bool, with_children: bool
) -> Figure | None:
    """Return what a call adds at its peak. `resident` is one `resident_growth`, and `start` precedes the first call.

    Python, NumPy and torch can count their allocations exactly. The resident set is rougher, and is used only where it
    shows that native code allocated more than that.
    """
    exact = 0
    if traced:
        prepare()
        exact = _traced_peak(call)
    if resident is None:
        return Figure("bytes", exact) if traced else None
    for _ in range(2 if traced else 0):
        if resident > exact + _RESIDENT_ERROR:  # noise only adds to it
            prepare()
            resident = min(resident, resident_growth(call) or 0)
    pooled = _pooled_since(start) - exact
    if traced and resident <= exact + _RESIDENT_ERROR:
        value, error = exact, float(pooled) if pooled > max(_LEAST_POOL, 4 * exact) else 0.0
    else:
        value, error = resident, max(pooled, 0) + (_RESIDENT_ERROR if traced else 4 * _RESIDENT_ERROR + resident / 10)
    if with_children:
        prepare()
        children = _childrens_peak(call)
        value, error = value + children, error + _CHILD_ERROR + _CHILD_ERROR_SHARE * children
    return Figure("bytes", value, error)


def _pooled_since(start: Usage) -> int:
    """Return the growth of the resident set that neither malloc nor Python accounts for.

    Allocators such as jemalloc and mimalloc keep freed memory in a pool. A call may use all of the pool without raising
    the resident set, or enlarge the pool by chance, so its peak is known only to within the pool's size.
    """
    resident, malloc, small = (max(0, now - earlier) for now, earlier in zip(usage(), start, strict=True))
    return resident - malloc - small * _LARGER_OBJECTS


def _trim() -> None:
    if trim := getattr(probes.libc, "malloc_trim", None):
        trim(0)


def resident_growth(call: Call) -> int | None:
    """Return how far one call raises the resident set, once the allocator has given back what it holds."""
    _trim()
    probes.prctl(_PR_SET_THP_DISABLE, 1)  # a huge page would round the figure up by as much as 2 MiB
    before = _reset_peak("self")
    call()
    after = probes.resident_peak()
    probes.prctl(_PR_SET_THP_DISABLE, 0)
    return None if before is None or after is None else max(0, after - before)


def _reset_peak(process: int | str) -> int | None:
    with contextlib.suppress(OSError):
        with open(f"/proc/{process}/clear_refs", "w") as control:
            control.write("5")
        return probes.resident_peak(process)
    return None


def _traced_peak(call: Call) -> int:
    gc.collect(1)  # so that collections fall at the same points of the call in every process
    with _tensors_peak() as tensors:
        tracemalloc.start()
        try:
            call()
            traced = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    return traced + max(tensors)


@contextlib.contextmanager
def _tensors_peak() -> Iterator[list[int]]:
    """Yield a list that gets the bytes that torch held on the CPU after each allocation. tracemalloc misses those."""
    held = [0]
    if not (torch := sys.modules.get("torch")) or torch.autograd._profiler_enabled():
        yield held
        return
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        yield held
    for event in profile.kineto_results.events():
        if event.name() == "[memory]" and event.device_type() == torch.autograd.DeviceType.CPU:
            held.append(held[-1] + event.nbytes())


def _childrens_peak(call: Call) -> int:
    """Return the most memory that child processes added at one time during a call."""
    before = {pid: _reset_peak(pid) or 0 for pid in probes.descendants()}
    peaks: dict[int, int] = {}
    together: set[frozenset[int]] = set()
    done = threading.Event()

    def read() -> None:
        # The latest reading counts, since a new child shows its parent's memory until it has started its program.
        alive = {pid: size for pid in probes.descendants() if (size := probes.resident_peak(pid))}
        peaks.update(alive)
        together.add(frozenset(alive))

    def poll() -> None:
        while not done.wait(_POLL_SECONDS):
            read()

    (poller := threading.Thread(target=poll)).start()
    try:
        call()
    finally:
        done.set()
        poller.join()
    read()
    return max(sum(max(0, peaks[pid] - before.get(pid, 0)) for pid in pids) for pids in together)


class _MallocTotals(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = [(name, ctypes.c_size_t) for name in ("a", "b", "c", "d", "mapped", "f", "g", "in_use", "i", "j")]


def held(*, collects_all: bool) -> tuple[int, int]:
    """Return the bytes that malloc has handed out, and an estimate of those in Python's small objects.

    A full collection takes tens of milliseconds on a large heap. Without one, old garbage is counted too.
    """
    gc.collect(2 if collects_all else 1)
    # Python's cache of attributes keeps thousands of names, and unpickling fills it slowly enough to pass for a leak.
    (vars(sys).get("_clear_internal_caches") or vars(sys)["_clear_type_cache"])()
    return _allocated()


def _allocated() -> tuple[int, int]:
    small = sys.getallocatedblocks() * _SMALL_OBJECT
    if not (totals := getattr(probes.libc, "mallinfo2", None)):
        return 0, small
    totals.restype = _MallocTotals
    return (found := totals()).mapped + found.in_use, small


def growth_since(before: tuple[int, int], *, collects_all: bool) -> int:
    """Return the growth of `held`, without what the allocators' own caches could account for."""
    native, small = (now - earlier for now, earlier in zip(held(collects_all=collects_all), before, strict=True))
    return (native if native > _MALLOC_CACHES else 0) + (small if small > _PYTHON_CACHES else 0)


def kept_by(calls: Call, *, collects_all: bool = True) -> int:
    """Return the bytes that are still allocated after these calls."""
    before = held(collects_all=collects_all)
    calls()
    return growth_since(before, collects_all=collects_all)


def traced_kept_by(calls: Call) -> int:
    """Return the exact bytes that these calls keep.

    tracemalloc does not see older objects leave, so a first turn replaces the objects that every call replaces.
    """
    totals = []
    tracemalloc.start()
    try:
        for _ in range(2):
            calls()
            gc.collect()
            totals.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    return totals[1] - totals[0]
