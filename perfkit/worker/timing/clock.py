"""The clocks, taken before a benchmark can replace them, as freezegun does."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator

# Wrapped, because freezegun also replaces every module attribute that is the real function.
now = functools.partial(time.perf_counter)
date = functools.partial(time.time)
cpu = functools.partial(time.process_time)
# These two tell what the other threads do.
process, thread = functools.partial(time.process_time), functools.partial(time.thread_time)
# The samples' timer, if the benchmark has its own or its calls are paused. Everything else goes by the wall clock.
own_timer: Callable[[], float] | None = None
WALL_CLOCKS = (time.perf_counter, time.monotonic, time.time)


@contextlib.contextmanager
def sampling_by(timer: Callable[[], float] | None) -> Iterator[None]:
    global own_timer
    own_timer = timer
    try:
        yield
    finally:
        own_timer = None


@functools.cache
def cpu_step() -> float:
    """Return how far the CPU clock jumps at a time, or 0 if it moves smoothly. Under gVisor, that is 10 ms."""
    steps = []
    for _ in range(2):  # an interrupt can make one smooth step long
        start = process()
        while (later := process()) == start:
            pass
        steps.append(later - start)
    return min(steps) if min(steps) > 1e-4 else 0.0


def own_time(wall: float, cpu: float, waits: int) -> float:
    """Return the seconds without what other programs took, if that is known, so that load changes no finding."""
    return wall if waits or cpu_step() else min(wall, cpu)
