"""Finding out which changed statements a test runs, and how much of its time it spends in their functions."""

import contextlib
import os
import signal
import sys
import traceback
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from ...protocol.listing import WatchedFunction
from ..timing import clock

# Taken before a test can replace it with a mock.
_open = open


class TooSlow(BaseException):
    """Ends a test that has run for long without reaching any watched function."""


class WatchedFunctions:
    """Tells which watched function some code is part of. A built side imports copies, so files match by content."""

    def __init__(self, functions: Sequence[WatchedFunction]) -> None:
        self.functions = functions
        self._file_names = {function.file_name for function in functions}
        self.by_file: dict[str, dict[int, int]] = {}  # the index of the function that each line is in

    def read_file(self, path: str) -> dict[int, int]:
        lines = self.by_file[path] = {}
        if path.rpartition(os.sep)[2] in self._file_names:
            with contextlib.suppress(OSError), _open(path, "rb") as file:
                checksum = zlib.crc32(file.read())
                for index, function in enumerate(self.functions):
                    for first, last in function.spans if function.checksum == checksum else ():
                        lines.update(dict.fromkeys(range(first, last + 1), index))
        return lines


class Trace:
    """What one run of a test did in the watched functions, each of which is known by its index.

    A function's time includes whatever it calls. Only the test's own thread is seen.
    """

    def __init__(self, watched: WatchedFunctions, *, follows_lines: bool) -> None:
        self._watched, self._follows_lines = watched, follows_lines
        self.statements: dict[int, set[int]] = {}  # for each function that ran, the changed statements that did
        self._seconds: dict[int, float] = defaultdict(float)
        self._calls_inside: Counter[int] = Counter()
        self._depth: Counter[int] = Counter()
        self._entered: dict[int, tuple[float, int]] = {}
        self._calls, self.total_seconds = 0, 0.0

    @contextlib.contextmanager
    def running(self, patience: float | None) -> Iterator[None]:
        """Trace the code inside. Raise TooSlow in it if it reaches no watched function for `patience` seconds."""
        with contextlib.ExitStack() as undoing:
            if patience and hasattr(signal, "setitimer"):
                undoing.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, self._on_alarm))
                undoing.callback(signal.setitimer, signal.ITIMER_REAL, 0)
                signal.setitimer(signal.ITIMER_REAL, patience, patience)
            earlier, start = sys.gettrace(), clock.now()
            sys.settrace(self._on_call)
            try:
                yield
            finally:
                sys.settrace(earlier)
                self.total_seconds = clock.now() - start

    def _on_alarm(self, _: int, frame: FrameType | None) -> None:
        # An import that was cut short would fail the later tests too.
        is_importing = any(one.f_code.co_name == "_find_and_load" for one, _ in traceback.walk_stack(frame))
        if not (self.statements or is_importing):
            raise TooSlow

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        self._calls += 1
        code = frame.f_code
        lines = self._watched.by_file.get(code.co_filename)
        if lines is None:
            lines = self._watched.read_file(code.co_filename)
        if not lines or (index := lines.get(code.co_firstlineno)) is None or code.co_name == "<module>":
            return None
        ran, changed = self.statements.setdefault(index, set()), self._watched.functions[index].statements
        frame.f_trace_lines = self._follows_lines and len(ran) < len(changed)
        self._depth[index] += 1
        if self._depth[index] == 1:
            self._entered[index] = clock.now(), self._calls

        def on_event(frame: FrameType, event: str, _: object) -> Any:
            if event == "line":
                for number, (first, last) in enumerate(changed):
                    if first <= frame.f_lineno <= last:
                        ran.add(number)
                        frame.f_trace_lines = len(ran) < len(changed)
            elif event == "return":  # a generator also returns at each `yield`
                self._depth[index] -= 1
                if not self._depth[index]:
                    start, calls = self._entered[index]
                    self._seconds[index] += clock.now() - start
                    self._calls_inside[index] += self._calls - calls
            return on_event

        return on_event

    def seconds_in(self, index: int, untraced_seconds: float | None = None) -> float:
        """Return the time in a function. Given the test's time without tracing, the cost of tracing is taken off."""
        overhead = max(0.0, self.total_seconds - (untraced_seconds or self.total_seconds))
        return max(0.0, self._seconds[index] - overhead * self._calls_inside[index] / max(1, self._calls))
