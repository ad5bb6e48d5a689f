"""The soak: calls made without a pause, and watched for what short samples would miss.

A frozen arm's clocks keep running, so whatever it waits for is ready when it wakes. A cost that comes once in thousands
of calls falls outside a block. And work may go on after a call has returned.
"""

import itertools
import sys
import threading
from collections.abc import Callable, Sequence
from operator import attrgetter
from statistics import median_low
from typing import NamedTuple

from ...protocol.messages import Observe, Soak
from ..session import Session
from ..timing import clock, timers
from . import probes
from .leftovers import Leftovers

# A batch this many times as long as the median one had a rare cost in it.
_SPIKE = 4
# Waits and rare costs matter from the first share of all the time, and from the second need no confirming.
_MATTERS, _BEYOND_DOUBT = 0.05, 0.25
# The calls slow down if each quarter of the soak is slower than the last, or if one is much slower than the first.
_STEADY_RISE, _STEP = 1.04, 1.3
# A soak ends early once it has added this much memory, which it looks at after this many batches.
_MOST_GROWTH, _BATCHES_BETWEEN_LOOKS = 1 << 30, 32


class _Batch(NamedTuple):
    wall: float
    cpu: float
    waits: int  # how often the calls gave up the CPU
    seconds: float  # as the timer read it
    yardstick: float  # the time of a little fixed work, which tells a slower machine from slower calls

    @property
    def own(self) -> float:
        return clock.own_time(self.wall, self.cpu, self.waits)


class _Deadline:
    """Ignores the time spent waiting for a CPU, so that arms with the same code make about as many calls."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._start, self._cpu, self._queued = seconds, clock.now(), clock.cpu(), probes.queued_seconds()

    def has_passed(self) -> bool:
        wall = clock.now() - self._start
        return wall >= self._seconds and (
            clock.cpu() - self._cpu >= self._seconds or wall - (probes.queued_seconds() - self._queued) >= self._seconds
        )


def soak(session: Session, request: Observe, opening_call: Callable[[], int]) -> tuple[Soak, float]:
    """Return what the soak showed, and the median time that a call adds to a sample.

    `opening_call` gives how often it waited. It is part of the soak, so that a slow call is not made once more.
    """
    leftovers = Leftovers(session)
    seen, loops, cost = _watch(session, request, opening_call)
    return leftovers.add_to(seen, loops, cost), cost


def _watch(session: Session, request: Observe, opening_call: Callable[[], int]) -> tuple[Soak, int, float]:
    """Return what the soak saw, the number of calls in each of its batches, and the cost of one."""
    is_fenced, fixed_loops = session.is_fenced, session.workload.call_style.calls_per_sample
    timer, loops, end = session.timer, fixed_loops or 1, _Deadline(request.soak)
    most_memory = probes.anonymous_memory() + _MOST_GROWTH

    def timed_calls() -> tuple[int, float]:
        waits = timer.waits
        seconds = timer(loops).seconds
        return timer.waits - waits, seconds

    def batches_until(end: _Deadline) -> list[_Batch]:
        made: list[_Batch] = []
        while not end.has_passed():
            made.append(_time(timed_calls))
            if len(made) % _BATCHES_BETWEEN_LOOKS == 0 and probes.anonymous_memory() > most_memory:
                break
        return made

    opening, batches = _time(lambda: (opening_call(), 0.0)), list[_Batch]()
    if opening.own < request.soak:
        batches.append(_time(timed_calls))
        if batches[0].own < request.sample_seconds and not fixed_loops:
            loops = max(1, round(request.sample_seconds / timers.calibrate(timer, request.sample_seconds)))
            batches = [_time(timed_calls)]
    batches += batches_until(end)
    # The opening call's own time is left out of the batches, since its memory was being measured.
    watched = [opening, *batches]
    waiting, spikes, slowing = _waiting(batches or watched, session), _spiking(batches), _slows_down(batches)
    if not is_fenced and (waiting > _MATTERS or spikes > _MATTERS or slowing) and max(waiting, spikes) < _BEYOND_DOUBT:
        # The machine can cause any of these once. What the code causes is still there on a second look.
        again = batches_until(_Deadline(request.soak))
        waiting, spikes = min(waiting, _waiting(again, session)), min(spikes, _spiking(again))
        slowing = slowing and _rise(batches[: len(batches) // 4], again) > _STEADY_RISE**3
    typical = median_low(batch.wall for batch in batches) / loops if batches else opening.wall
    count = _effective_count(_spikes_in(batches)) if spikes > _MATTERS else 0
    signs = (False, 0, False) if is_fenced else (waiting > _MATTERS, count, slowing)
    return Soak(sum(batch.wall for batch in watched), 1 + loops * len(batches), *signs), loops, typical


def _time(calls: Callable[[], tuple[int, float]]) -> _Batch:
    cpu, start = clock.cpu(), clock.now()
    waits, seconds = calls()
    stop, cpu = clock.now(), clock.cpu() - cpu
    sum(range(200))
    return _Batch(stop - start, cpu, waits, seconds, clock.now() - stop)


def _waiting(batches: Sequence[_Batch], session: Session) -> float:
    """Return the share of the time that may have gone to waiting."""
    wall = sum(batch.wall for batch in batches) or 1
    if sys.platform != "linux" or clock.cpu_step():  # single waits cannot be seen, so only much idle time is a sign
        idle = 1 - (sum(batch.cpu for batch in batches) + 2 * clock.cpu_step()) / wall
        return idle if idle > _BEYOND_DOUBT else 0.0
    # While it waits for a thread of its own the process is busy, but a frozen arm's queue would still be misread.
    has_helpers = session.job.threads in (None, 1) and threading.active_count() > 1
    waited = sum(batch.wall - (0 if has_helpers else min(batch.wall, batch.cpu)) for batch in batches if batch.waits)
    return waited / wall


def _spikes_in(batches: Sequence[_Batch]) -> list[float]:
    """Return the seconds that each rare cost took."""
    times = [clock.own_time(batch.seconds, batch.cpu, batch.waits) for batch in batches]
    typical = median_low(times or [0])
    return [seconds - typical for seconds in times if seconds > _SPIKE * typical]


def _effective_count(spikes: Sequence[float]) -> int:
    """Return how many equal costs these amount to. One long cost among many short ones counts as about one."""
    return round(sum(spikes) ** 2 / sum(seconds**2 for seconds in spikes))


def _spiking(batches: Sequence[_Batch]) -> float:
    return sum(_spikes_in(batches)) / (sum(batch.seconds for batch in batches) or 1)


def _rise(earlier: Sequence[_Batch], later: Sequence[_Batch]) -> float:
    """Return the ratio of the fastest batches, since noise only adds time, without the machine's own slowdown."""
    calls, machine = (
        min(map(figure, later)) / max(1e-9, min(map(figure, earlier)))
        for figure in map(attrgetter, ("seconds", "yardstick"))
    )
    return float(calls / max(1.0, machine))


def _slows_down(batches: Sequence[_Batch]) -> bool:
    if len(batches) < 8:
        return False
    quarters = [batches[len(batches) * index // 4 : len(batches) * (index + 1) // 4] for index in range(4)]
    steady = all(_rise(*pair) > _STEADY_RISE for pair in itertools.pairwise(quarters))
    return steady or _rise(quarters[0], quarters[-1]) > _STEP
