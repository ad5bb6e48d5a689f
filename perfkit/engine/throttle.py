"""Chores between blocks, such as saving, held to a fixed share of a run's time however large the run is."""

import time
from collections.abc import Callable

# Too little to notice, and yet a small run is saved after nearly every block.
SAVING_SHARE, PROGRESS_SHARE = 0.01, 0.03


class Throttle:
    def __init__(self, share: float, clock: Callable[[], float] = time.perf_counter) -> None:
        self._share, self._clock = share, clock
        self._due = clock()

    def if_due(self, chore: Callable[[], None]) -> None:
        start = self._clock()
        if start >= self._due:
            chore()
            end = self._clock()
            self._due = end + (end - start) / self._share
