"""Pinning for a while, which both a worker and its parent do during the samples."""

import contextlib
import os
from collections.abc import Iterator, Sequence


@contextlib.contextmanager
def running_on(cpus: Sequence[int]) -> Iterator[None]:
    """Move this thread to those CPUs, if any are given."""
    if not cpus or not hasattr(os, "sched_setaffinity"):
        yield
        return
    previous = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, previous)
