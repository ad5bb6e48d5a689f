"""Profiling a row's timed calls, and nothing around them.

cProfile times Python functions. It cannot see an operator or a ufunc, so those are timed by stepping through the
bytecode of a few chosen functions.
"""

import cProfile
import dis
import functools
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from statistics import median
from types import CodeType, FrameType
from typing import Any

from ...protocol.messages import CallStyle, Sample
from ...protocol.profiles import FunctionTime, Profile
from ..timing import clock
from ..timing.timers import PartlyTimedLoop, WallTimer
from . import children, stacks

_SHORT_SHARE = 0.2  # of the time for which stacks are sampled
# Stepping is slow, so a function that runs more instructions than this is left to cProfile.
_MOST_STEPS = 500_000
# At most this much of a call of Python code is the cost of stepping, which would pass for native work.
_CALL_SECONDS = 3e-6
_OPERATORS = {
    "+": "add", "-": "subtract", "*": "multiply", "/": "divide", "//": "floor_divide", "%": "remainder", "**": "power",
    "@": "matmul", "&": "and", "|": "or", "^": "xor", "<<": "left_shift", ">>": "right_shift", "[]": "getitem",
}  # fmt: skip
_INSTRUCTIONS = {
    "BINARY_SUBSCR": "getitem ([])", "BINARY_SLICE": "getitem ([])", "STORE_SUBSCR": "setitem ([]=)",
    "STORE_SLICE": "setitem ([]=)", "UNARY_NEGATIVE": "negative (-)", "UNARY_INVERT": "invert (~)",
    "CONTAINS_OP": "contains (in)", "FOR_ITER": "next (for)",
}  # fmt: skip
_LOADS_NAME = re.compile(r"LOAD_(ATTR|METHOD|GLOBAL|NAME|DEREF|FAST\w*)")

_Identity = tuple[str, str, int]  # a function's file, name and line


class _PythonOnly(cProfile.Profile):
    """A profiler that counts every native call as its caller's own time, just as it does an operator."""

    def __enter__(self) -> "_PythonOnly":
        self.enable(builtins=False)  # from Python 3.14, this overrides what the constructor was told
        return self


class Profiler:
    """Takes samples with a profiler on during the timed loop, so that `before` and the fences stay out."""

    def __init__(self, asked: Profile, call_style: CallStyle) -> None:
        self._asked, self._repeats, self._is_elsewhere = asked, not call_style.calls_once, call_style.starts_processes

    def sample(self, timer: WallTimer, loops: int) -> Sample:
        asked = self._asked
        if self._is_elsewhere:
            if asked.py_spy:
                raise RuntimeError("it starts a new process for each call, which --native cannot sample")
            with children.profiling() as profiles:
                seconds, calls = self._run(timer, loops, nullcontext())
            return Sample(seconds, _by_function(profiles, calls), calls)
        if asked.py_spy:
            # The sampler holds the process up, so it gives only each function's share.
            seconds, _ = self._run(timer, loops, nullcontext(), _SHORT_SHARE)
            with stacks.sampling(asked.py_spy) as seen:
                # In long stretches, since a sampler that has to share the CPU favours the system calls between them.
                many = max(loops, int(asked.seconds * _SHORT_SHARE / seconds)) if self._repeats else loops
                _, calls = self._run(timer, many, nullcontext())
            return Sample(seconds, stacks.by_function(seen, "_watched_calls", seconds), calls)
        if asked.functions is not None:
            seconds, calls = self._run(timer, loops, stepper := _Stepper(set(asked.functions)))
            return Sample(seconds, _by_operation(stepper, calls), calls)
        # cProfile's own timer is the same clock, unless that was replaced, and takes far less time to read.
        timers: list[Any] = [] if isinstance(clock.now, functools.partial) else [clock.now]
        profiler = cProfile.Profile() if asked.lists_built_ins else _PythonOnly(*timers)
        seconds, calls = self._run(timer, loops, profiler)
        return Sample(seconds, _by_function([profiler.getstats()], calls), calls)

    def _run(
        self, timer: WallTimer, loops: int, watcher: AbstractContextManager[Any], share: float = 1
    ) -> tuple[float, int]:
        """Make calls under `watcher` for a share of the sample's time. Return the seconds of one, and their number."""
        loop, end, seconds, calls = timer.loop, clock.date() + share * self._asked.seconds, 0.0, 0

        def _watched_calls(loops: int) -> tuple[float, float]:
            nonlocal calls
            calls += loops
            if isinstance(loop, PartlyTimedLoop):
                return loop(loops, watcher)
            with watcher:
                return loop(loops)

        timer.loop = _watched_calls
        while not calls or (self._repeats and clock.date() < end):
            seconds += timer(loops).seconds
        timer.loop = loop
        return seconds / calls, calls


def _by_function(profiles: Sequence[Sequence[Any]], calls: int) -> list[FunctionTime]:
    """Return the sum of cProfile's profiles, with the figures for each of the row's calls."""
    figures: defaultdict[_Identity, list[float]] = defaultdict(lambda: [0.0] * 4)
    callees: defaultdict[_Identity, dict[_Identity, list[float]]] = defaultdict(dict)

    def add(sums: list[float], entry: Sequence[Any]) -> None:
        sums[:] = [before + figure / calls for before, figure in zip(sums, entry[1:5], strict=True)]

    for entry in itertools.chain(*profiles):
        add(figures[caller := _identity(entry[0])], entry)
        for callee in entry[5] or ():
            add(callees[caller].setdefault(_identity(callee[0]), [0.0] * 4), callee)
    places, functions = {function: place for place, function in enumerate(figures)}, []
    for function, (count, recursive, total, own) in figures.items():
        inner = [(places[callee], sums[2], sums[0], sums[3]) for callee, sums in callees[function].items()]
        functions.append(FunctionTime(*function, count, own, total, inner, recursive))
    return functions


def _by_operation(stepper: "_Stepper", calls: int) -> list[FunctionTime]:
    """Return an entry for each function that was stepped through, followed by one for each of its operations."""
    every = [step.seconds / step.runs for steps in stepper.steps.values() for step in steps.values()]
    overhead = median(every) if every else 0.0  # most instructions take next to no time
    spent = []
    for code, steps in stepper.steps.items():
        spent.append(FunctionTime(*_identity(code), stepper.entries[code] / calls, 0))
        for offset, name in _operations(code).items():
            if step := steps.get(offset):
                seconds = max(0, step.seconds - overhead * step.runs - _CALL_SECONDS * (step.stretches - step.runs))
                spent.append(FunctionTime(*_identity(code), step.runs / calls, seconds / calls, operation=name))
    return spent


def _identity(code: CodeType | str) -> _Identity:
    if isinstance(code, str):  # cProfile's description of a built-in function
        return "~", code, 0
    return code.co_filename, getattr(code, "co_qualname", code.co_name), code.co_firstlineno


@dataclass(slots=True)
class _Step:
    runs: int = 0
    stretches: int = 0  # a call of Python code splits a run in two
    seconds: float = 0.0


class _Stepper:
    """Times each instruction of the named functions, without the Python code that it calls."""

    def __init__(self, names: Collection[str]) -> None:
        self.steps: defaultdict[CodeType, defaultdict[int, _Step]] = defaultdict(lambda: defaultdict(_Step))
        self.entries: defaultdict[CodeType, int] = defaultdict(int)
        self._names = names
        self._counts: defaultdict[CodeType, int] = defaultdict(int)
        self._callers: list[_Step | None] = []
        self._current: _Step | None = None
        self._since = 0.0

    def __enter__(self) -> None:
        sys._getframe().f_trace_opcodes = True  # without this, Python 3.12 reports no instructions
        sys.settrace(self._event)

    def __exit__(self, *_: object) -> None:
        sys.settrace(None)
        self._callers, self._current = [], None

    def _event(self, frame: FrameType, event: str, _: object) -> Any:
        now, code = clock.now(), frame.f_code
        if self._current:
            self._current.seconds += now - self._since
            self._current.stretches += 1
        if event == "opcode":
            self._counts[code] += 1
            if self._counts[code] < _MOST_STEPS:
                self._current = self.steps[code][frame.f_lasti]
                self._current.runs += 1
            else:
                self.steps.pop(code, None)
                self._current, frame.f_trace_opcodes = None, False
        elif event == "call":
            self.entries[code] += 1
            self._callers.append(self._current)
            self._current, frame.f_trace, frame.f_trace_lines = None, self._event, False
            frame.f_trace_opcodes = code.co_name in self._names
        elif event == "return":
            self._current = self._callers.pop() if self._callers else None
        handler = self._event
        self._since = clock.now()
        return handler


def _operations(code: CodeType) -> dict[int, str]:
    """Return the names of operators and calls, by offset. A call's name is what was loaded where its source starts."""
    names: dict[int, str] = {}
    loaded: defaultdict[object, dict[str, None]] = defaultdict(dict)
    prefixes: list[int] = []
    for instruction in dis.get_instructions(code):
        kind, symbol, place = instruction.opname, instruction.argrepr, getattr(instruction, "positions", None)
        start = place and (place.lineno, place.col_offset)
        prefixes.append(instruction.offset)  # a long instruction is reported at its first part
        name = _INSTRUCTIONS.get(kind)
        if _LOADS_NAME.fullmatch(kind):
            loaded[start][symbol.split(",")[0].replace("NULL|self", "").replace("NULL", "").strip(" +")] = None
            name = f".{instruction.argval}" if kind == "LOAD_ATTR" else None
        elif kind in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
            name = ".".join([*loaded[start]][-3:]) + "()"
        elif kind == "BINARY_OP":
            name = f"{_OPERATORS.get(symbol.rstrip('='), 'operator')} ({symbol})"
        elif kind == "COMPARE_OP":
            name = f"compare ({instruction.argval})"
        if kind != "EXTENDED_ARG":
            names |= dict.fromkeys(prefixes, name) if name else {}
            prefixes = []
    return names
