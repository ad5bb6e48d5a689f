"""Timing a batch of calls: by the wall clock, or by events on a GPU."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, cast

from ..backends import Backend, Gpu
from ..observing import probes
from . import clock

# Makes that many calls, and gives the seconds until they were done and until they were queued.
Loop = Callable[[int], tuple[float, float]]
# What the timed span does with each call's value to have its work done: nothing, AWAIT, or a library's way to wait.
Finish = Callable[[Any], Any] | None
# Untimed work at one end of a span, if there is any.
Step = Callable[[], object] | None

# Calibration ends here even under a clock that stands still.
_MAX_LOOPS = 2**24
RESOLUTION = max(time.get_clock_info("perf_counter").resolution, 1e-9)
# A hold outlasts a few launches, and is doubled until it outlasts the calls. If it never does, they wait for the GPU.
_SHORTEST_HOLD, _LONGEST_HOLD, _HOLD_ATTEMPTS = 2e-4, 0.25, 4
# After the end event, a device with nothing else to do is idle sooner than this. Noise rarely hits five spans in a row.
_IDLE_WITHIN, _LATE_SPANS = 1e-4, 5

_NOTES = {
    "synchronises": (
        "the snippet waits for the device (or queues more than the driver holds), so the stream could not be held "
        'and this time includes the gaps between launches; `timer = "wall"` suits it better'
    ),
    "other-streams": 'work went on after the end event, on a stream that events do not time; use `timer = "wall"`',
}


class _EventLoop:
    """The one event loop of this process. It starts on first use, which is no part of that call's time."""

    start_up_seconds = 0.0

    @functools.cached_property
    def loop(self) -> Any:
        start = clock.now()
        import asyncio

        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        self.start_up_seconds = clock.now() - start
        return loop

    def pending_tasks(self) -> set[Any]:
        return set(sys.modules["asyncio"].all_tasks(self.loop)) if "loop" in vars(self) else set()


events = _EventLoop()


def run_to_end(awaitable: Any) -> Any:
    asyncio = sys.modules.get("asyncio")
    if not (asyncio and (outer := asyncio._get_running_loop())):
        return events.loop.run_until_complete(awaitable)
    # An async test is measured in the middle of a task, and asyncio runs one loop and one task a thread.
    task = asyncio.current_task()
    with contextlib.ExitStack() as resuming:
        if task:
            asyncio._leave_task(outer, task)
            resuming.callback(asyncio._enter_task, outer, task)
        asyncio._set_running_loop(None)
        resuming.callback(asyncio._set_running_loop, outer)
        resuming.callback(asyncio.set_event_loop, outer)
        return events.loop.run_until_complete(awaitable)


AWAIT = run_to_end


class PartlyTimedLoop:
    """A loop whose calls each time only a part of themselves, as a run of a test times the test's body."""

    def __init__(self, time_call: Callable[[AbstractContextManager[Any]], float]) -> None:
        """`time_call` makes one call with its timed part inside a context, and returns the seconds of that part."""
        self._time_call = time_call

    def __call__(self, loops: int, watcher: AbstractContextManager[Any] | None = None) -> tuple[float, float]:
        seconds = sum(self._time_call(watcher or contextlib.nullcontext()) for _ in range(loops))
        return seconds, seconds


class Timing(NamedTuple):
    seconds: float
    dispatch: float  # until the host had queued the last call


class WallTimer:
    """Times calls by the host's clock. On a GPU the loop has a fence at both ends."""

    # Only right for calls that compute on one thread, and have no child process that could be what preempted them.
    leaves_out_lost_time = False
    holds_stream = True
    waits = 0  # how often the timed calls have given up the CPU
    is_prepared = False  # for its next span
    after: Step = None  # called as soon as a span has ended

    def __init__(self, loop: Loop, backend: Backend, before: Step, notes: dict[str, str], *, cold: bool) -> None:
        self.loop, self._backend, self._before, self._cold = loop, cast(Gpu, backend), before, cold
        self._notes = notes  # the row's, by code, to which the timer adds

    @property
    def times_calls_alone(self) -> bool:
        return bool(self._before or self._cold)

    def __call__(self, loops: int) -> Timing:
        spans = [self._span(1) for _ in range(loops)] if self.times_calls_alone else [self._span(loops)]
        return Timing(max(sum(span.seconds for span in spans), RESOLUTION), sum(span.dispatch for span in spans))

    def prepare_early(self) -> None:
        self._prepare()
        self.is_prepared = True

    def _prepare(self) -> None:
        if self._before and not self.is_prepared:
            self._before()
        self.is_prepared = False
        if self._cold:
            self._backend.flush_cache()

    def _span(self, loops: int) -> Timing:
        self._prepare()
        switches, cpu = probes.switches(), clock.cpu()
        timing = Timing(*self.loop(loops))
        cpu, now = clock.cpu() - cpu, probes.switches()
        if self.after:
            self.after()
        self.waits += now.voluntary - switches.voluntary
        # If the calls never waited, whatever time they did not spend on the CPU went to another program.
        if self.leaves_out_lost_time and now.forced > switches.forced and now.voluntary == switches.voluntary:
            return timing._replace(seconds=min(timing.seconds, cpu))
        return timing


class EventTimer(WallTimer):
    """Times calls by a GPU's events. A spinning kernel holds the stream until they are queued, to keep gaps out.

    That kernel ends by itself, so a snippet that synchronises cannot deadlock. Such a snippet outlasts every hold.
    """

    _dispatch_per_call = 0.0
    _late_spans = 0

    def _span(self, loops: int) -> Timing:
        hold = _SHORTEST_HOLD + 2 * self._dispatch_per_call * loops
        for _ in range(_HOLD_ATTEMPTS if self.holds_stream else 0):
            timing, held = self._between_events(loops, min(hold, _LONGEST_HOLD))
            if held:
                self._dispatch_per_call = timing.dispatch / loops
                return timing
            hold = 2 * max(hold, timing.dispatch)
        if self.holds_stream:
            self.holds_stream, self._notes["synchronises"] = False, _NOTES["synchronises"]
        return self._between_events(loops, 0)[0]

    def _between_events(self, loops: int, hold: float) -> tuple[Timing, bool]:
        backend = self._backend
        self._prepare()
        backend.synchronise()
        if hold:
            backend.hold_stream(hold)
        start = backend.record_event()
        dispatch = self.loop(loops)[1]
        stop = backend.record_event()
        held = not backend.has_passed(start)
        if self.after:  # before any wait, in which another stream could catch up
            self.after()
        seconds = backend.seconds_between(start, stop)
        ended = clock.now()
        backend.synchronise()
        self._late_spans = self._late_spans + 1 if clock.now() - ended > _IDLE_WITHIN else 0
        if self._late_spans >= _LATE_SPANS:
            self._notes["other-streams"] = _NOTES["other-streams"]
        return Timing(seconds, dispatch), held


def calibrate(timer: Callable[[int], object], sample_seconds: float) -> float:
    """Return the wall time that one call adds to a sample, including untimed work such as `before`."""
    loops = 1
    estimates: list[float] = []
    while True:
        start = clock.now()
        timer(loops)
        elapsed = clock.now() - start
        if elapsed < sample_seconds / 2 and loops < _MAX_LOOPS:
            loops *= 4 if elapsed < sample_seconds / 8 else 2
            estimates.clear()  # a stall ended the search too soon
            continue
        estimates.append(elapsed / loops)
        if len(estimates) == 3:
            return min(estimates)
