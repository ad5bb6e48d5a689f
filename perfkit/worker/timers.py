"""Timing a batch of calls."""

import time
from collections.abc import Callable

from . import snippets
from .backends import Backend
from .protocol import Program, Snippet

# Returns the seconds that `loops` calls took.
Timer = Callable[[int], float]

_MAX_LOOPS = 2**24
_RESOLUTION = max(time.get_clock_info("perf_counter").resolution, 1e-9)


def make_timer(
    program: Program,
    backend: Backend,
    run: Snippet,
    others: list[Snippet],
    namespace: snippets.Namespace,
    before: Callable[[], None] | None,
) -> Timer:
    loop = snippets.compile_loop(run, others, namespace, backend.synchronise if backend.asynchronous else None)

    def together(loops: int) -> float:
        return max(loop(loops), _RESOLUTION)

    def one_by_one(loops: int) -> float:
        assert before
        total = 0.0
        for _ in range(loops):
            before()
            total += loop(1)
        return max(total, _RESOLUTION)

    return one_by_one if before else together


def calibrate(timer: Timer, sample_seconds: float, clock: Callable[[], float] = time.perf_counter) -> float:
    """The wall time that one call adds to a sample, untimed work such as `before` included."""
    loops = 1
    estimates: list[float] = []
    while True:
        start = clock()
        timer(loops)
        elapsed = clock() - start
        if elapsed < sample_seconds / 2 and loops < _MAX_LOOPS:
            loops *= 4 if elapsed < sample_seconds / 8 else 2
            estimates.clear()  # a stall ended the search too soon
            continue
        estimates.append(elapsed / loops)
        if len(estimates) == 3:
            return min(estimates)
