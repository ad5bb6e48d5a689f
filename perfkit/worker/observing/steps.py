"""Counting the lines of Python that one call runs, so that a later call can be compared with the first."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from ...protocol import PERFKIT_FOLDERS

# Counting slows a call down several times, so it ends after this many lines and calls, or about 10 ms.
_MOST_EVENTS = 30_000
# A line that runs this many times belongs to the call's work. Initialisation branches off only once or twice.
_OFTEN = 8


class Steps:
    """A context manager that counts the steps of the calls made inside it.

    A step is a line together with the lines that called it. So a helper that serves both an initialisation and the
    real work counts as two different steps.
    """

    def __init__(self) -> None:
        self.counts: dict[int, int] = {}
        self.events = 0
        self.has_imported = False
        self._origins: dict[int, int | None] = {}  # the step from which each step was first reached
        self._latest: int | None = None
        self._is_importing = False

    def __enter__(self) -> None:
        # A debugger or a coverage tool may own the hook, and torch's compiler would try to compile it.
        if not sys.gettrace() and "torch._dynamo" not in sys.modules:
            sys.settrace(self._enter_function)

    def __exit__(self, *_: object) -> None:
        if sys.gettrace() == self._enter_function:
            sys.settrace(None)

    def _count_event(self) -> None:
        self.events += 1
        if self.events >= _MOST_EVENTS:
            sys.settrace(None)

    def _enter_function(self, frame: FrameType, *_: object) -> Callable[..., Any] | None:
        self._count_event()
        if self._is_importing:
            return None
        caller, file = self._latest, frame.f_code.co_filename
        if file.startswith(PERFKIT_FOLDERS):
            self._latest = None
            return None
        if frame.f_code.co_name == "_find_and_load":
            self._is_importing = self.has_imported = True
            frame.f_trace_lines = False

        def follow(frame: FrameType, event: str, _: object) -> Callable[..., Any]:
            if event == "line":
                step = hash((caller, file, frame.f_lineno))
                self.counts[step] = self.counts.get(step, 0) + 1
                self._origins.setdefault(step, self._latest)
                self._latest = step
                self._count_event()
            elif event == "return":
                self._latest, self._is_importing = caller, False
            return follow

        return follow

    def _branches_left_out_by(self, later: "Steps") -> list[tuple[int, int]]:
        """Return the first step of each stretch of code that `later` went past, with the step that leads to it."""
        return [
            (step, origin)
            for step, origin in self._origins.items()
            if step not in later.counts and origin is not None and origin in later.counts
        ]

    def ran_other_code_than(self, later: "Steps") -> bool:
        return self.has_imported or bool(self._branches_left_out_by(later))

    def has_loop_cut_short_in(self, later: "Steps") -> bool:
        """Return whether `later` still reaches one of this call's loops, but finds next to nothing to loop over."""
        return any(self.counts.get(step, 0) >= _OFTEN * count for step, count in later.counts.items())

    def count_hits_in(self, later: "Steps") -> int:
        """Return how often `later` went past a branch that this call took again and again, as on a cache miss."""
        branches = self._branches_left_out_by(later)
        return max((later.counts[origin] for step, origin in branches if self.counts[step] >= _OFTEN), default=0)
