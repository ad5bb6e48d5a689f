"""Signs that a call does not do its work in the timed span: a lazy result, or work that only the first call does."""

import copy
import functools
import gc
import inspect
import io
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

from ..checking import store
from ..timing import clock
from ..workloads import Workload
from . import probes
from .looking import look

# A call this short can hardly do more than look up a result. It may take longer if that is the very same object.
_LOOKUP, _LOOKUP_OF_SAME_OBJECT = 2e-6, 2e-5
# The first call must exceed both this multiple of the later ones and these seconds, since cold code is slower too.
_BEYOND_SAME_OBJECT, _BEYOND_LOOKUP = (100, 1e-4), (1000, 5e-4)
# Later calls time only cache hits if they take less than this for each entry, and the first was ten times as slow.
_HIT, _BEYOND_HITS = 5e-7, (10, 1e-4)
# What each page fault adds to the first call of a forked process, at most. Some virtual machines need 6 to 9 µs.
_FAULT_SECONDS = 1e-5
# Copying a larger array would cost more than the finding is worth.
_LARGEST_COPY = 64 << 20
# Calls on the original contents must be this much slower than calls on what the first one left.
_REPEATED_WORK_RATIO = 1.5


class FirstCall:
    """What the variables were before the first call, and how that call went."""

    def __init__(self, workload: Workload) -> None:
        self._workload, self._modules = workload, len(sys.modules)
        self._variables = look(lambda: _with_captured(workload.variables()), dict[str, Any]())
        restorable = {} if workload.before else {k: v for k, v in self._variables.items() if _is_restorable(v)}
        self._originals = {name: copy.copy(value) for name, value in restorable.items()}
        self._tables = look(lambda: [(table, len(table)) for table in _tables(workload)], list[tuple[Any, int]]())

    def make(self, call: Callable[[], tuple[Any, float]]) -> Any:
        faults, waits, cpu = probes.page_faults(), probes.switches().voluntary, clock.cpu()
        self._value, self.seconds = call()
        own = clock.own_time(self.seconds, clock.cpu() - cpu, probes.switches().voluntary - waits)
        self.work = own - (probes.page_faults() - faults) * _FAULT_SECONDS
        self._imported = len(sys.modules) > self._modules
        self._new_entries = max((len(table) - size for table, size in self._tables), default=0)
        self.lazy_result = look(self._unread, None)
        self._originals = {k: v for k, v in self._originals.items() if _contents(v) != _contents(self._variables[k])}
        return self._value

    def _unread(self) -> str | None:
        assigned = [v for k, v in self._workload.variables().items() if v is not self._variables.get(k)]
        returned = self._value if type(self._value) is tuple else [self._value]
        unread = [*filter(_is_lazy, returned), *filter(_is_unstarted_generator, assigned)]
        return type(unread[0]).__name__ if unread else None

    def excess(self, later_seconds: float, call: Callable[[], Any], time_call: Callable[[], float]) -> float:
        """Return a ratio that is above 1 if the first call did work that the later calls leave out."""

        def beyond(multiple: float, least: float) -> float:
            return self.work / max(multiple * later_seconds, least)

        if later_seconds < _LOOKUP and self._imported and self._value is None:
            return float("inf")
        if later_seconds < _LOOKUP and not self._workload.before and self._has_used_up_an_iterator():
            return float("inf")
        is_same_object = look(lambda: self._may_be_cached(later_seconds), False) and call() is self._value
        if is_same_object and (beyond(*_BEYOND_SAME_OBJECT) > 1 or not self._originals):
            return beyond(*_BEYOND_SAME_OBJECT)
        if beyond(*_BEYOND_HITS) > 1 and later_seconds < _HIT * max(self._new_entries, _cache_hits(call)):
            return beyond(*_BEYOND_HITS)
        if later_seconds < _LOOKUP / 2:
            return beyond(*_BEYOND_LOOKUP)
        if not self._originals:
            return 0.0

        def time_from(contents: dict[str, Any]) -> float:
            for name, content in contents.items():
                self._variables[name][:] = content
            return time_call()

        # A call that sorts a variable in place is told from one that fills an output buffer by trying both states.
        changed = {name: copy.copy(self._variables[name]) for name in self._originals}
        return min(time_from(self._originals) / time_from(changed) for _ in range(3)) / _REPEATED_WORK_RATIO

    def _has_used_up_an_iterator(self) -> bool:
        return any(look(functools.partial(_is_used_up, value), False) for value in self._variables.values())

    def _may_be_cached(self, later_seconds: float) -> bool:
        value = self._value
        is_output_buffer = any(v is value and hasattr(v, "dtype") for v in self._variables.values())
        # Python always shares these, and often other numbers and strings, so their being the same object says little.
        is_shared = value is None or (type(value) in (int, bool) and -5 <= value <= 256)
        limit = _LOOKUP if isinstance(value, int | str) else _LOOKUP_OF_SAME_OBJECT
        return later_seconds < limit and not is_shared and not is_output_buffer


def _with_captured(variables: dict[str, Any]) -> dict[str, Any]:
    """Return the variables, with the data that any function among them brings from a script or a notebook."""
    captured: dict[str, Any] = {}
    for function in (value for value in variables.values() if type(value) is types.FunctionType):
        if getattr(sys.modules.get(function.__module__), function.__qualname__, None) is not function:
            used = inspect.getclosurevars(function)
            captured |= {**used.globals, **used.nonlocals}
    return captured | variables


def _is_used_up(value: Any) -> bool:
    """Return whether a generator or a built-in iterator is exhausted. A built-in iterator loses an item to this."""
    if inspect.isgenerator(value):
        return value.gi_frame is None
    is_own = type(value).__module__ in ("builtins", "itertools") and isinstance(value, Iterator)
    return is_own and next(value, _is_used_up) is _is_used_up


def _tables(workload: Workload) -> Iterator[Any]:
    """Yield the dicts in which the code under test may keep results: among the call's variables, and in its modules."""
    installed = (sys.prefix, sys.base_prefix)
    scopes = [object.__getattribute__(m, "__dict__") for m in list(sys.modules.values()) if type(m) is type(sys)]
    own = [scope for scope in scopes if not str(scope.get("__file__") or sys.prefix).startswith(installed)]
    for scope in (workload.variables(), *own):
        yield from (value for name, value in scope.items() if issubclass(type(value), dict) and name[:2] != "__")


def _cache_hits(call: Callable[[], Any]) -> int:
    """Return how often `functools.cache` or `lru_cache` gives a stored answer during one call."""
    caches = [found for found in gc.get_objects() if type(found) is functools._lru_cache_wrapper]
    before = sum(cache.cache_info().hits for cache in caches)
    call()
    return sum(cache.cache_info().hits for cache in caches) - before


def _is_restorable(value: Any) -> bool:
    np = sys.modules.get("numpy")
    if np and type(value) is np.ndarray:
        return bool(
            value.ndim and value.flags.writeable and not value.dtype.hasobject and value.nbytes <= _LARGEST_COPY
        )
    return type(value) is list


def _contents(value: Any) -> object:
    return list(map(id, value)) if type(value) is list else store.checksum(value)


def _is_lazy(value: Any) -> bool:
    if isinstance(value, Iterator):
        return not isinstance(value, io.IOBase) and not (inspect.isgenerator(value) and value.gi_frame is None)
    graph = getattr(type(value), "__dask_graph__", None)
    return inspect.isasyncgen(value) or type(value).__name__ == "LazyFrame" or bool(graph and graph(value) is not None)


def _is_unstarted_generator(value: Any) -> bool:
    return inspect.isgenerator(value) and inspect.getgeneratorstate(value) == inspect.GEN_CREATED
