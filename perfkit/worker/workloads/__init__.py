"""What a row runs. There is one file for each kind of benchmark, listed in `registry.WORKLOADS`."""

import importlib
from collections.abc import Callable
from typing import Any

from ..backends import Backend
from ..checks import Tolerance
from ..protocol import Description, Inputs, Open
from ..registry import WORKLOADS
from ..timers import Loop


class Wrong(Exception):
    """The row ran, and its result is not the right one."""


class Workload:
    """A kind of benchmark implements `set_up`, `call` and `loop`. The other methods have defaults."""

    # Untimed work before every call. Each call is then timed alone.
    before: Callable[[], object] | None = None
    # Whether the result may be checked again after timing.
    checks_repeat = False
    tolerance = Tolerance()

    def __init__(self, job: Open) -> None:
        self.job = job

    def prepare_inputs(self) -> Inputs:
        """Make what all arms of the case share, in a process of its own."""
        return Inputs({}, ())

    def set_up(self, backend: Backend) -> None:
        raise NotImplementedError

    def call(self) -> Any:
        raise NotImplementedError

    def loop(self, fence: Callable[[], None] | None) -> Loop:
        """A function that times many calls, with `fence` at both ends."""
        raise NotImplementedError

    def result(self, value: Any) -> Any:
        """The result of the call that gave `value`."""
        return value

    def prepare_checks(self) -> None:
        """Record whatever the checks need from before the first call."""

    def verify(self, result: Any) -> bool:
        """Raise Wrong if the result is. False means that there is nothing to check it against."""
        return False

    def describe(self, result: Any) -> Description:
        return Description()

    def notes(self) -> dict[str, str]:
        """Doubts about the calls so far, by code."""
        return {}


def open_workload(job: Open) -> Workload:
    workload: Workload = importlib.import_module(f".{WORKLOADS[job.program.kind]}", __name__).Implementation(job)
    return workload
