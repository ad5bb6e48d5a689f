"""What the soak's calls leave behind: work for other threads, tasks or processes, and memory that stays in use."""

import functools
import gc
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import FrameType, FunctionType, ModuleType
from typing import Any

from ...protocol.messages import Soak, least_leak
from .. import snapshot
from ..session import Session
from ..timing import clock, timers
from . import memory, probes
from .looking import look

# Python's threads are watched twice for this long, since a pool's own threads keep house just after a call.
_AFTERMATH = 0.025
# The idle threads of a native pool spin before they sleep, those of Intel's OpenMP for 0.2 s.
_LONGEST_SPIN, _POLL_SECONDS = 0.3, 0.002
# A queue is looked for this many references away from a thread's variables, and among this many objects.
_DEPTH, _MOST_OBJECTS = 5, 5000
# Growth is confirmed in further calls that take this long.
_CONFIRMING_SECONDS = 0.03
# A cache that seems to be a leak gets these seconds, calls and bytes to fill up.
_FILLING_SECONDS, _FILLING_CALLS, _FILLING_BYTES = 0.5, 5000, 64 << 20
# Anything that a call keeps takes more bytes than this.
_LEAST_KEPT = 4


class Leftovers:
    """Records the state of the process before the soak, and compares the state after the soak with that."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._children, self._tasks = len(probes.descendants()), len(timers.events.pending_tasks())
        self._containers = look(lambda: list(_containers_of_waiting_code()), list[Any]())
        self._lengths = self._read_lengths()
        self._held = memory.held(collects_all=False)

    def add_to(self, soak: Soak, loops: int, cost: float) -> Soak:
        """Return the soak with what its calls left behind. They came in batches of `loops`, and each took `cost`."""
        batches = max(1, round(min(_CONFIRMING_SECONDS / max(cost, 1e-9), soak.calls) / loops))

        def repeat(count: int = batches) -> None:
            for _ in range(count):
                self._session.timer(loops)

        if self._leaves_tasks(soak.calls) or self._leaves_children(repeat):
            return replace(soak, leaves_tasks=True)
        # A backend's own threads are the work that its fence waits for.
        soak = replace(soak, threads_go_on=not self._session.is_fenced and _threads_go_on())
        if self._session.refills:  # what an audit's refills keep could not be told from a leak
            return soak
        # Another slow call is made only for growth that is large enough to be a leak.
        least = least_leak(cost) / 5 if cost > memory.LONGEST_TRACED else _LEAST_KEPT
        grown = memory.growth_since(self._held, collects_all=False) / soak.calls
        kept_items = self._items_kept(soak.calls, repeat, batches * loops)
        kept_bytes = _bytes_kept(repeat, batches, loops, cost) if grown > least else 0.0
        return replace(soak, kept_items=kept_items, grown_bytes=grown, kept_bytes=kept_bytes)

    def _leaves_tasks(self, calls: int) -> bool:
        # A single task may only be tidying up after the last call.
        return len(timers.events.pending_tasks()) - self._tasks >= min(2, calls)

    def _leaves_children(self, repeat: Callable[[], None]) -> bool:
        """Return whether the number of child processes rises again. A pool may start or replace a worker once."""
        if self._session.is_fenced or len(probes.descendants()) <= self._children:
            return False
        time.sleep(2 * _AFTERMATH)
        settled = len(probes.descendants())
        repeat()
        time.sleep(2 * _POLL_SECONDS)
        return len(probes.descendants()) > settled

    def _read_lengths(self) -> list[int]:
        return [look(container.__len__, 0) for container in self._containers]

    def _items_kept(self, calls: int, repeat: Callable[[], None], repeated_calls: int) -> float:
        """Return the most items a call that one container gained, both in the soak and in further calls."""
        now = self._read_lengths()
        grown = [index for index, length in enumerate(now) if length - self._lengths[index] > 1]
        if not grown:
            return 0.0
        repeat()
        later = self._read_lengths()
        return max(
            0.0, *(min((now[i] - self._lengths[i]) / calls, (later[i] - now[i]) / repeated_calls) for i in grown)
        )


def _threads_go_on() -> bool:
    if threading.active_count() > 1 and _python_threads_work() and _python_threads_work():
        return True
    for _ in range(round(_LONGEST_SPIN / _POLL_SECONDS)):
        if not probes.runnable_threads() - probes.python_threads():
            return False
        time.sleep(_POLL_SECONDS)
    return True


def _python_threads_work() -> bool:
    """Return whether Python's other threads compute or keep waking up. One that only keeps time does neither."""

    def read() -> tuple[float, int]:
        others = probes.python_threads() - {threading.get_native_id()}
        if not (seconds := probes.thread_seconds()):  # this system has no figures for each thread
            return probes.other_threads_seconds(), 0
        wakings = probes.thread_wakings()
        return sum(seconds[id] for id in seconds if id in others), sum(wakings[id] for id in wakings if id in others)

    (seconds, wakings), threads = read(), threading.active_count()
    time.sleep(_AFTERMATH)
    seconds_now, wakings_now = read()
    is_busy = seconds_now - seconds > _AFTERMATH / 25 + 2 * clock.cpu_step() or wakings_now - wakings > 2
    return is_busy or threading.active_count() < threads


def _containers_of_waiting_code() -> Iterator[Any]:
    """Yield the lists, deques and dicts that other threads and tasks can reach. Every queue keeps its items in one."""
    frames = [frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident()]
    level = [value for frame in frames for value in _variables_of_stack(frame)]
    level += [task.get_coro() for task in timers.events.pending_tasks()]
    level += [value for task in timers.events.pending_tasks() for value in _named_globals(task.get_stack()[0])]
    seen: dict[int, object] = {}
    for _ in range(_DEPTH):
        found = {id(value): value for value in level[:_MOST_OBJECTS] if id(value) not in seen}
        seen |= found
        level = []
        for value in found.values():
            kind = type(value)
            if issubclass(kind, list | dict) or (kind is deque and value.maxlen is None):
                yield value
            # Functions, classes and modules lead to everything else, and a long container holds data.
            is_code = issubclass(kind, FunctionType | type | ModuleType | FrameType)
            if not (is_code or (kind in (list, dict, deque, tuple, set) and len(value) > 100)):
                level += gc.get_referents(value)


def _variables_of_stack(frame: FrameType | None) -> Iterator[Any]:
    while frame:
        yield from frame.f_locals.values()
        yield from _named_globals(frame)
        frame = frame.f_back


def _named_globals(frame: FrameType) -> list[Any]:
    return [frame.f_globals[name] for name in frame.f_code.co_names if name in frame.f_globals]


def _bytes_kept(repeat: Callable[..., None], batches: int, loops: int, cost: float) -> float:
    """Return the bytes that each call goes on keeping. A cache that filled early in the soak has stopped growing."""
    calls, is_quick = batches * loops, cost < memory.LONGEST_TRACED
    # Most growth has ended with the warm-up, which can be seen without the cost of full collections.
    if cost < _CONFIRMING_SECONDS and not memory.kept_by(repeat, collects_all=False):
        return 0.0
    if (kept := memory.kept_by(repeat) / calls) <= _LEAST_KEPT:
        return 0.0
    rough = kept
    if is_quick:
        # The exact count comes second, since it would take a full cache for a leak: it sees no older entry leave.
        exact = memory.traced_kept_by(repeat) / calls
        kept = max(kept, exact) if kept > exact / 20 else 0.0
    if kept <= least_leak(cost):
        return kept
    entries = _entries_of_bounded_caches()
    filling_calls = int(min(_FILLING_SECONDS / max(cost, 1e-9), _FILLING_CALLS, _FILLING_BYTES / kept))
    repeat(filling_calls // loops)
    is_full = memory.kept_by(repeat) / calls < rough / 4
    return 0.0 if is_full or _entries_of_bounded_caches() - entries >= (filling_calls + calls) / 2 else kept


def _entries_of_bounded_caches() -> int:
    """Return the number of entries in the containers that declare a limit, which may take too long to reach."""
    entries = 0
    for found in snapshot.instances_of(deque, functools._lru_cache_wrapper):
        if type(found) is deque and found.maxlen:
            entries += len(found)
        elif type(found) is functools._lru_cache_wrapper and (cache := found.cache_info()).maxsize:
            entries += cache.currsize
    return entries
