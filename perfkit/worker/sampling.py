"""A real pyperf Runner whose time function waits for the parent's go-ahead."""

import contextlib
import io
import itertools
import os
import platform
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from . import clock
from .borrowing import borrowed
from .protocol import Channel, Sample, StartSampling


class Sampler:
    """Built before the fork, since a Runner costs more to make than a block costs to sample."""

    def __init__(self) -> None:
        self._runs = itertools.count()  # pyperf wants a new name for each
        with borrowed("pyperf") as pyperf, _collecting_metadata():
            self._runner = pyperf.Runner()
            self._runner.parse_args(["--in-process", "--processes=1", "--loops=1", "--quiet"])
            # On Windows pyperf would take real-time priority, which can starve the parent.
            self._runner._process_priority = lambda: None
            pyperf.Run([1.0])  # imports the metadata collector

    def run(self, channel: Channel, sample: Callable[[int], Sample], plan: StartSampling) -> dict[str, Any]:
        """Take one pyperf Run, and give its metadata. pyperf's exit work waits until no other arm is being timed."""
        arguments = self._runner.args
        arguments.loops, arguments.warmups, arguments.values = plan.loops, plan.warmups, plan.values
        if hasattr(os, "sched_getaffinity"):
            # Left alone, pyperf would move this process to the kernel's isolated CPUs.
            arguments.affinity = ",".join(map(str, os.sched_getaffinity(0)))
        remaining = plan.warmups + plan.values
        raised: BaseException | None = None

        def wait_for_turn(reply: Sample | None) -> None:
            channel.send(reply)
            channel.receive()

        def time_function(loops: int) -> float:
            nonlocal remaining, raised
            if remaining == plan.warmups + plan.values:
                wait_for_turn(None)
            try:
                reply = sample(loops)
            except KeyboardInterrupt as error:  # pyperf would take it for the user's, and exit
                raised = error
                raise
            wait_for_turn(reply)
            remaining -= 1
            if not remaining:
                epilogue.enter_context(_collecting_metadata())
                epilogue.enter_context(contextlib.redirect_stdout(io.StringIO()))
            return reply.seconds

        with borrowed("pyperf"), contextlib.ExitStack() as epilogue:
            try:
                benchmark = self._runner.bench_time_func(f"row {next(self._runs)}", time_function)
            except SystemExit as error:
                raise (raised or error) from None
        return dict(benchmark.get_metadata())


@contextlib.contextmanager
def _collecting_metadata() -> Iterator[None]:
    """pyperf needs the true date, which a benchmark may have mocked.

    It would also start `file` to learn the pointer size, at 10 ms a process, though the answer needs no program.
    """
    architecture, now = platform.architecture, time.time
    bits = "64bit" if sys.maxsize > 2**32 else "32bit"
    platform.architecture, time.time = lambda *_, **__: (bits, ""), clock.date
    try:
        yield
    finally:
        platform.architecture, time.time = architecture, now
