"""Signs that a call does not do its work in the timed span: a lazy result, or work that only the first call does.

A slow first call is no such sign by itself, since imports, compilers and cold code cause it too. The later calls must
also show that they have nothing left to do.
"""

import copy
import inspect
import io
import sys
import types
from collections.abc import Iterator, Sized
from typing import TYPE_CHECKING, Any

from ...protocol.messages import FirstWork
from ..checking import store
from ..timing import clock
from . import memory, probes
from .looking import look
from .steps import Steps

if TYPE_CHECKING:
    from ..session import Session

# Code this quick can hardly do more than look up a result. It may take longer if it returns the very same object.
_LOOKUP, _LOOKUP_OF_SAME_OBJECT = 3e-6, 2e-5
# Beside a lookup, a first call did real work if it took this many times as long. It must also outlast cold code, which
# needs a wider margin where the first call ran no Python code of its own.
_BEYOND_LOOKUP, _COLD_PYTHON, _COLD_CODE = 100, 1e-4, 5e-4
# What each page fault of a forked process and each counted step add to a call, at most.
_FAULT_SECONDS, _STEP_SECONDS = 1e-5, 3e-7
# Copying a larger array would cost more than the finding is worth.
_LARGEST_COPY = 64 << 20
# Work that later calls leave out matters if the first call takes this many times as long as they do.
_MATTERS = 1.5


class FirstCall:
    """The first call of a trial, and what its variables held before it."""

    def __init__(self, session: "Session") -> None:
        self._session, workload = session, session.workload
        self._variables = look(lambda: _with_captured(workload.variables()), dict[str, Any]())
        restorable = {} if workload.before else {k: v for k, v in self._variables.items() if _is_restorable(v)}
        self._originals = {name: copy.copy(value) for name, value in restorable.items()}
        self._steps, self.usage_before = Steps(), memory.usage()

    def make(self) -> Any:
        """Make the call, and return its value."""
        session, call_style = self._session, self._session.workload.call_style
        # In these cases the first call's own time is reported, so nothing may slow it down.
        is_timed = call_style.calls_once or call_style.starts_processes or session.backend.traits.accelerator
        faults, waits, cpu = probes.page_faults(), probes.switches().voluntary, clock.cpu()
        self._value, self.seconds = session.call(is_checked=True, watch=None if is_timed else self._steps)
        own = clock.own_time(self.seconds, clock.cpu() - cpu, probes.switches().voluntary - waits)
        overhead = (probes.page_faults() - faults) * _FAULT_SECONDS + self._steps.events * _STEP_SECONDS
        # The overhead is an upper bound, and a call that fills new memory has page faults of its own.
        self._work = max(own - overhead, own / 4)
        self._has_content = look(lambda: not _is_empty(self._value), False)
        self.lazy_result = look(self._unread, None)
        self._originals = {k: v for k, v in self._originals.items() if _contents(v) != _contents(self._variables[k])}
        return self._value

    def _unread(self) -> str | None:
        assigned = [v for k, v in self._session.workload.variables().items() if v is not self._variables.get(k)]
        returned = self._value if type(self._value) is tuple else [self._value]
        unread = [*filter(_is_lazy, returned), *filter(_is_unstarted_generator, assigned)]
        return type(unread[0]).__name__ if unread else None

    def compare_with_later_calls(self, cost: float) -> FirstWork:
        """Return how much of the first call's work is left out by the later calls, each of which takes `cost`."""
        ratio = self._work / cost / _MATTERS
        if cost > memory.LONGEST_TRACED and ratio < 1:  # another slow call could show nothing that matters
            return FirstWork(self._work)
        first, later = self._steps, Steps()
        value, _ = self._session.call(watch=later)
        ran_other_code = first.ran_other_code_than(later)
        is_lookup = look(lambda: self._is_lookup(value, cost), False)
        if self._results_have_run_out(value, cost) or (is_lookup and first.has_imported and value is None):
            excess = float("inf")
        elif first.has_loop_cut_short_in(later) or cost < _LOOKUP * first.count_hits_in(later):
            excess = ratio
        elif is_lookup and ran_other_code:
            excess = self._work / max(_BEYOND_LOOKUP * cost, _COLD_PYTHON)
        elif (is_lookup or cost < _LOOKUP) and not ran_other_code:  # native code has used up or cached something
            excess = self._work / max(_BEYOND_LOOKUP * cost, _COLD_CODE)
        else:
            excess = 0.0
        if excess <= 1 and self._originals:
            excess = max(excess, self._slowdown_on_original_contents() / _MATTERS)
        return FirstWork(self._work, excess, ran_other_code)

    def _is_lookup(self, value: Any, cost: float) -> bool:
        """Return whether a later call did no more than hand out the first call's result again."""
        is_output_buffer = any(v is value and hasattr(v, "dtype") for v in self._variables.values())
        # Python shares None, and often numbers and strings, so their being the same object says less.
        limit = _LOOKUP if value is None or isinstance(value, int | str) else _LOOKUP_OF_SAME_OBJECT
        return value is self._value and cost < limit and not is_output_buffer

    def _results_have_run_out(self, value: Any, cost: float) -> bool:
        """Return whether the first call gave something and later calls give nothing, and not just by chance."""
        if not (self._has_content and cost < _COLD_CODE and look(lambda: _is_empty(value), False)):
            return False
        values = [self._session.call()[0] for _ in range(16)]
        return look(lambda: all(map(_is_empty, values)), False)

    def _slowdown_on_original_contents(self) -> float:
        """Return how many times slower a call is on the original contents, as a sort is and filling a buffer is not."""

        def time_from(contents: dict[str, Any]) -> float:
            for name, content in contents.items():
                self._variables[name][:] = content
            return self._session.timer(1).seconds

        changed = {name: copy.copy(self._variables[name]) for name in self._originals}
        least = float("inf")
        for _ in range(3):  # noise can cause a slowdown once
            if least > _MATTERS:
                least = min(least, time_from(self._originals) / time_from(changed))
        return least


def _is_empty(value: Any) -> bool:
    """Return whether a result is None, zero or without items. False is an answer, and not the lack of one."""
    return (
        value is None or (type(value) in (int, float) and value == 0) or (isinstance(value, Sized) and not len(value))
    )


def _with_captured(variables: dict[str, Any]) -> dict[str, Any]:
    """Return the variables, with the data that any function among them brings from a script or a notebook."""
    captured: dict[str, Any] = {}
    for function in (value for value in variables.values() if type(value) is types.FunctionType):
        home = None if function.__module__ == "__main__" else sys.modules.get(function.__module__)
        if getattr(home, function.__qualname__, None) is not function:
            used = inspect.getclosurevars(function)
            captured |= {**used.globals, **used.nonlocals}
    return captured | variables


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
