"""Saving results while they are measured, at a small fixed share of the run's time."""

import time
from collections.abc import Callable

_SHARE = 0.01


class Autosave:
    def __init__(self, save: Callable[[], None], clock: Callable[[], float] = time.perf_counter) -> None:
        self._save, self._clock = save, clock
        self._due = clock()

    def if_due(self) -> None:
        if self._clock() >= self._due:
            self.now()

    def now(self) -> None:
        start = self._clock()
        self._save()
        end = self._clock()
        self._due = end + (end - start) / _SHARE
