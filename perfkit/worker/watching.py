"""The soak: calls made without a pause, and watched for what short samples would miss.

A frozen arm's clocks keep running, so whatever it waits for is ready when it wakes. A cost that comes once in thousands
of calls falls outside a block. And work may go on after a call has returned.
"""

import functools
import gc
import itertools
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from . import clock, memory, probes, timers
from .protocol import Calibrate, Watched
from .session import Session
from .timers import AWAIT

# A batch this many times as long as the median one had a rare cost in it.
_SPIKE = 4
# Such costs matter when they are this share of all the time.
_SPIKE_SHARE = 0.05
# The calls slow down if each quarter of the soak is slower than the last, or if one is much slower than the first.
_STEADY_RISE, _STEP = 1.04, 1.3
# After the last call, other threads get this long to go idle, and are then watched for that long.
_SETTLING, _AFTERMATH = 0.005, 0.05
_LEAST_LEAK = 4  # bytes a call


def soak(session: Session, request: Calibrate, opening_call: Callable[[], int]) -> Watched:
    """`opening_call` counts as part of the soak, so that a slow call is made no more often than it must be.

    It gives the number of times that it waited.
    """
    # A backend's own waits and threads are the work that its fence waits for.
    quiet = session.backend.asynchronous or session.finish not in (None, AWAIT)
    session.timer.discounts_preemption = session.computes_alone()
    held, children, start = memory.held(), probes.descendants(), clock.now()
    tasks = timers.events.count_tasks()
    timer, loops, batches = session.timer, session.workload.calls_per_sample or 0, list[_Batch]()
    opening = _watch(opening_call)
    while clock.now() - start < request.soak:
        batch = _watch(functools.partial(timer, loops or 1))
        if not loops and batch.wall < request.sample_seconds:
            loops = max(1, round(request.sample_seconds / timers.calibrate(timer, request.sample_seconds)))
        else:
            batches.append(batch)
            loops = loops or 1
    walls, cpus, _, _ = zip(opening, *batches, strict=True)
    waits = opening.outcome + timer.waits
    idle = sum(cpus) < 0.8 * sum(walls)
    # The threads of one computation wait for each other all the time, but keep the CPUs busy.
    waited = (waits > 1 and session.job.threads == 1) or (idle and (waits > 0 or sys.platform != "linux"))
    calls, timed = 1 + loops * len(batches), [batch.outcome.seconds for batch in batches]
    watched = Watched(
        sum(walls),
        calls,
        sorted(walls[1:])[(len(batches) - 1) // 2] / loops if batches else opening.wall,
        waited and not quiet,
        0 if quiet else _count_spikes(timed),
        not quiet and _slows_down(timed, [batch.yardstick for batch in batches]),
    )
    del batches, walls, cpus, timed, _
    more_tasks = timers.events.count_tasks() > tasks
    if more_tasks or (not quiet and _work_goes_on(children, one_thread=session.job.threads == 1)):
        session.notes["work-outlives-call"] = (
            "other threads, tasks or processes were still working after the last call had returned, and that work is "
            "not timed; wait for it inside the call, for example with `.result()` or `.join()`"
        )
    elif memory.growth_since(held) > _LEAST_LEAK * calls:
        _confirm_leak(session, loops or 1, watched)
    return watched


class _Batch(NamedTuple):
    wall: float
    cpu: float
    outcome: Any
    yardstick: float  # the time of a little fixed work, which tells a slower machine from slower calls


def _watch(calls: Callable[[], Any]) -> _Batch:
    cpu, start = clock.cpu(), clock.now()
    outcome = calls()
    stop, cpu = clock.now(), clock.cpu() - cpu
    sum(range(200))
    return _Batch(stop - start, cpu, outcome, clock.now() - stop)


def _count_spikes(batches: Sequence[float]) -> int:
    typical = sorted(batches)[(len(batches) - 1) // 2] if batches else 0
    spikes = [seconds - typical for seconds in batches if seconds > _SPIKE * typical]
    return len(spikes) if sum(spikes) > _SPIKE_SHARE * sum(batches) else 0


def _slows_down(batches: Sequence[float], yardsticks: Sequence[float]) -> bool:
    """By the fastest batch of each quarter, since noise only adds time."""
    if len(batches) < 8:
        return False
    quarters = [slice(len(batches) * index // 4, len(batches) * (index + 1) // 4) for index in range(4)]
    floors = [min(batches[quarter]) for quarter in quarters]
    machine = max(1.0, min(yardsticks[quarters[-1]]) / max(1e-9, min(yardsticks[quarters[0]])))
    steady = all(later > _STEADY_RISE * earlier for earlier, later in itertools.pairwise(floors))
    return floors[-1] / floors[0] / machine > (_STEADY_RISE**3 if steady else _STEP)


def _work_goes_on(earlier_children: set[int], *, one_thread: bool) -> bool:
    if probes.descendants() - earlier_children:
        time.sleep(_SETTLING)
        return bool(probes.descendants() - earlier_children)
    # The idle threads of a BLAS or OpenMP pool spin for a while.
    if threading.active_count() == 1 and not (one_thread and probes.count_threads() > 1):
        return False
    time.sleep(_SETTLING)
    futures = sys.modules.get("concurrent.futures")
    if futures and any(type(found) is futures.Future and not found.done() for found in gc.get_objects()):
        return True
    before = probes.other_threads_activity()
    time.sleep(_AFTERMATH)
    cpu, wakings = (now - earlier for now, earlier in zip(probes.other_threads_activity(), before, strict=True))
    return cpu > _AFTERMATH / 25 or wakings > 2


def _confirm_leak(session: Session, loops: int, watched: Watched) -> None:
    """A cache that filled early in the soak has stopped growing by now."""
    batches = max(1, watched.calls // loops // 10)

    def repeat() -> None:
        for _ in range(batches):
            session.timer(loops)

    kept = memory.kept_by(repeat, traced=watched.typical < memory.LONGEST_TRACED)
    if kept > _LEAST_LEAK * batches * loops:
        session.notes["leaks"] = (
            f"each call keeps about {float(f'{kept / batches / loops:.2g}'):.0f} bytes, so memory grows with the "
            "number of calls; that is a leak, or a cache that has not filled yet"
        )
