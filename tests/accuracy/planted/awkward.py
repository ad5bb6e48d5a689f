"""Workloads whose time is proportional to UNITS, but not in a way that short samples see. Sizes are microseconds."""

import itertools
import queue
import subprocess
import tempfile
import threading
import time

from planted.amount import UNITS

SCALE = UNITS / 100


def _work(microseconds):
    end = time.thread_time() + microseconds / 1e6
    while time.thread_time() < end:
        pass


def prefetched(size):
    ready = queue.Queue(maxsize=4)

    def produce():
        while True:
            time.sleep(size * SCALE / 1e6)
            ready.put(None)

    threading.Thread(target=produce, daemon=True).start()
    return ready.get


def rate_limited(size):
    last = 0.0

    def call():
        nonlocal last
        time.sleep(max(0.0, last + size * SCALE / 1e6 - time.monotonic()))
        last = time.monotonic()

    return call


def _rare(size, period):
    """The usual call never changes. The rare one is half of the time, and carries the whole slowdown."""
    calls = itertools.count(1)
    return lambda: _work(size if next(calls) % period else size + size * period * (2 * SCALE - 1))


def one_in_eight(size):
    return _rare(size, 8)


def flushing(size):
    return _rare(size, 1000)


def piling_up(size):
    calls = itertools.count()
    return lambda: _work(size * SCALE * (1 + next(calls) / 500))


def child_process(size):
    return lambda: subprocess.run(["sleep", str(size * SCALE / 1e6)]).returncode


def writing(size):
    def call():
        with tempfile.TemporaryFile(buffering=0) as file:
            for _ in range(UNITS):
                file.write(bytes(size))

    return call


def collecting(size):
    def call():
        for _ in range(UNITS * size // 100):
            cycle = [[] for _ in range(20)]
            cycle[0].append(cycle)

    return call


def coroutine(size):
    async def call():
        _work(size * SCALE)

    return call
