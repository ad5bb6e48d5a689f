"""Fixed work from the standard library, timed beside the rows to show how fast the machine was just then.

Results recorded apart are compared through these, so changing one means giving it a new name.
"""

import functools
import json
import math
import mmap
import random
import time
from collections.abc import Callable

from ...protocol.messages import TimeControls
from ..session import Session, answers

# The first fits into a core's own cache and the second into no cache. Each sample copies one window of it.
_CACHE_BYTES, _MEMORY_BYTES, _WINDOW_BYTES = 192 << 10, 64 << 20, 2 << 20
# Larger than a core's own cache, so that it lives in the one that other programs share.
_SHARED_CACHE_BYTES = 6 << 20


def _time(work: Callable[[], None]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Controls:
    def __init__(self) -> None:
        self._left = tuple(float(i) for i in range(512))
        self._right = tuple(math.sqrt(i) for i in range(512))
        self._near = memoryview(bytearray(b"\1") * (2 * _CACHE_BYTES))
        self._far = memoryview(bytearray(b"\1") * _MEMORY_BYTES)
        self._offset = 0
        rng = random.Random(0)
        self._records = [{"id": i, "name": f"n{rng.random()}", "parts": [rng.random(), i % 7]} for i in range(30)]
        self._number = rng.getrandbits(12_000)
        self._shared = memoryview(bytearray(b"\1") * _SHARED_CACHE_BYTES)
        self._work: dict[str, Callable[[], None]] = {
            "interpreter": self._interpreter,
            "floating point": self._floating_point,
            "cache": self._cache,
            "memory": self._memory,
            "page faults": self._page_faults,
        }
        # A busy neighbour costs these most: varied code, code that fills a core's units, and the shared cache.
        self._warm_work: dict[str, Callable[[], None]] = {
            "objects": self._objects,
            "multiplication": self._multiplication,
            "shared cache": self._shared_cache,
        }
        for _ in range(3):
            self.sample()

    def sample(self) -> dict[str, float]:
        seconds = {name: _time(work) for name, work in self._work.items()}
        # Warm, as a row's calls are, so that their times do not depend on what the row left in the caches.
        seconds |= {name: min(_time(work) for _ in range(3)) for name, work in self._warm_work.items()}
        return seconds

    def _interpreter(self) -> None:
        table = {}
        for i in range(4000):
            table[i & 127] = i * 3 % 11

    def _floating_point(self) -> None:
        for _ in range(50):
            math.dist(self._left, self._right)

    def _cache(self) -> None:
        for _ in range(40):
            self._near[:_CACHE_BYTES] = self._near[_CACHE_BYTES:]

    def _memory(self) -> None:
        start = self._offset = (self._offset + 2 * _WINDOW_BYTES) % _MEMORY_BYTES
        middle = start + _WINDOW_BYTES
        self._far[start:middle] = self._far[middle : middle + _WINDOW_BYTES]

    def _page_faults(self) -> None:
        with mmap.mmap(-1, 64 * mmap.PAGESIZE) as pages:
            pages[:: mmap.PAGESIZE] = b"\1" * 64

    def _objects(self) -> None:
        records = sorted(json.loads(json.dumps(self._records)), key=lambda record: record["name"])
        "".join(f"{record['id']:04} {record['parts'][0]:.2f}".strip().upper() for record in records).split()

    def _multiplication(self) -> None:
        _ = self._number * (self._number + 1)

    def _shared_cache(self) -> None:
        half = _SHARED_CACHE_BYTES // 2
        self._shared[:half] = self._shared[half:]


_controls = functools.cache(Controls)


@answers(TimeControls)
def _time_controls(session: Session, _: TimeControls) -> dict[str, float]:
    return _controls().sample()
