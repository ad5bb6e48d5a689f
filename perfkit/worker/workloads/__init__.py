"""What a row runs. Each kind of benchmark has a module, whose `Implementation` is a subclass of `Workload`."""

import gc
import importlib
import math
import numbers
import random
import sys
import time
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from ...protocol.draws import Draw
from ...protocol.messages import CallStyle, Description, Figures, Inputs, Open, Scalar, SetUp
from ...protocol.specs import Snippet
from ..backends import Backend
from ..checking.checks import Tolerance
from ..timing import clock
from ..timing.timers import Finish, Loop
from .compiling import compile_loop

_DATA_MODULES = ("builtins", "collections", "datetime", "decimal", "numpy", "pandas", "scipy", "torch")
# Walking a larger result would take longer than the trial itself.
_MOST_ITEMS = 200_000


class Wrong(Exception):
    """The row ran, and its result is not the right one."""


class Workload:
    """A kind of benchmark implements `set_up` and `call`. Everything else has a default."""

    # Untimed work before every call, each of which is then timed alone.
    before: Callable[[], object] | None = None
    call_style = CallStyle()
    planned = SetUp()
    # False if the loop keeps the garbage collector off.
    collects_garbage = True
    # What its samples are timed by, if not by the wall clock.
    own_timer: Callable[[], float] | None = None
    # Whether the result may be checked again after timing.
    checks_repeat = False
    # Whether its suite says where the result should be.
    names_its_device = False
    tolerance = Tolerance()

    def __init__(self, job: Open) -> None:
        self.job = job
        self.notes: dict[str, str] = {}  # doubts about the row, by code

    def hold_template(self, modules: Sequence[str], serve: Callable[[], None]) -> None:
        """Call `serve`, during which this process is the template for the benchmarks of `modules`."""
        serve()

    def import_shared(self) -> None:
        """In a template, import what all programs with this `shared` key need."""

    def set_up_shared(self, *, with_fixtures: bool) -> None:
        """In a template, set up what this case shares with others, and undo what only earlier cases needed."""

    def tear_down_shared(self) -> None:
        """Undo all that `set_up_shared` has done in this template."""

    def hold(self, backend: Backend, serve: Callable[[], None]) -> dict[str, Scalar] | None:
        """Set up, call `serve` while the row is measured, and tear down. Return any counters known only then."""
        self.set_up(backend)
        serve()
        return None

    def prepare_inputs(self) -> Inputs:
        """Make what all arms of the case share, in a process of its own."""
        return Inputs({}, ())

    def set_up(self, backend: Backend) -> None:
        raise NotImplementedError

    def call(self) -> Any:
        raise NotImplementedError

    def loop(self, fence: Callable[[], None] | None, finish: Finish) -> Loop:
        """Return a function that times many calls, with `fence` at both ends."""
        return compile_loop(Snippet("call", "call()", 1), (), {"call": self.call}, fence, finish)

    def use_timer(self, timer: Callable[[], float] | None) -> str | None:
        """Have the samples timed by the benchmark's timer. Return its name, or None if it is only a wall clock."""
        self.own_timer = None if timer in (*clock.WALL_CLOCKS, time.perf_counter) else timer
        return getattr(timer, "__name__", type(timer).__name__) if self.own_timer else None

    def figures(self) -> Figures | None:
        """Return the figures of a benchmark that measures something other than time. It is then never called."""
        return None

    def result(self, value: Any) -> Any:
        """Return the result of the call that gave `value`."""
        return value

    def redraw(self, draw: Draw, backend: Backend) -> None:
        """Make the inputs of the next call from another seed, as far as this kind of benchmark can."""
        seed_generators(draw.seed)

    def inputs(self) -> dict[str, Any]:
        """Return the inputs by name, as they are now. What a call does to them is part of its result."""
        return {}

    def input_sources(self) -> list[str]:
        """Return the files whose code draws the inputs, besides the suite's helpers."""
        return []

    def prepare_checks(self) -> None:
        """Record whatever the checks need from before the first call."""

    def remember_inputs(self) -> None:
        """Record the inputs as `before` left them, for a call whose result will be checked."""

    def verify(self, result: Any) -> bool:
        """Raise Wrong for a wrong result. Return False if there is nothing to check the result against."""
        return False

    def describe(self, result: Any) -> Description:
        return Description()

    def variables(self) -> dict[str, Any]:
        """Return the objects that a call works on, by name, so that the trial can see what the call changes."""
        return {}

    def review(self) -> None:
        """Add notes on the calls so far."""


def loop_over(
    function: Callable[..., Any],
    arguments: Callable[[], tuple[Sequence[Any], dict[str, Any]]],
    fence: Callable[[], None] | None,
    finish: Finish,
) -> Loop:
    """Return a loop that times a function with no wrapper around it. `arguments` is called before each sample."""
    names: dict[str, Any] = {"function": function, "args": (), "kwargs": {}}
    timed = compile_loop(Snippet("call", "function(*args, **kwargs)", 1), (), names, fence, finish)

    def loop(loops: int) -> tuple[float, float]:
        names["args"], names["kwargs"] = arguments()
        return timed(loops)

    return loop


def without_collector(timed: Loop) -> Loop:
    def loop(loops: int) -> tuple[float, float]:
        gc.disable()
        try:
            return timed(loops)
        finally:
            gc.enable()

    return loop


def seed_generators(seed: int) -> None:
    """Seed the global generators, so that every arm draws the same data from them."""
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)


def if_data(value: Any) -> Any:
    """Return the value if it is numbers, text or arrays, and otherwise None.

    A project's benchmark may return a huge graph of objects, or a lazy array, that nobody meant to have compared.
    """
    pending, seen = [value], 0
    while pending:
        item, seen = pending.pop(), seen + 1
        if seen > _MOST_ITEMS or str(type(item).__module__).partition(".")[0] not in _DATA_MODULES:
            return None
        if issubclass(type(item), list | tuple | set | frozenset | dict):
            pending += [*item, *item.values()] if isinstance(item, dict) else item
    return value


def scalar(value: Any) -> Scalar:
    """Return any value in the form of a counter."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool) or value is None:
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else None
    return str(value)[:200]


def module_of(kind: str) -> ModuleType:
    return importlib.import_module(f".{kind}", __name__)


def open_workload(job: Open) -> Workload:
    workload: Workload = module_of(job.program.kind).Implementation(job)
    return workload
