"""A real pyperf Runner whose time function waits for the parent's go-ahead."""

import contextlib
import io
import os
import platform
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .borrowing import borrowed
from .protocol import Channel, Sample, StartSampling


class Sampler:
    """Built before the fork, since a Runner costs more to make than a block costs to sample."""

    def __init__(self) -> None:
        with borrowed("pyperf") as pyperf, _without_file_probe():
            self._runner = pyperf.Runner()
            self._runner.parse_args(["--in-process", "--processes=1", "--loops=1", "--quiet"])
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
                epilogue.enter_context(_without_file_probe())
                epilogue.enter_context(contextlib.redirect_stdout(io.StringIO()))
            return reply.seconds

        with borrowed("pyperf"), contextlib.ExitStack() as epilogue:
            try:
                benchmark = self._runner.bench_time_func("row", time_function)
            except SystemExit as error:
                raise (raised or error) from None
        return dict(benchmark.get_metadata())


@contextlib.contextmanager
def _without_file_probe() -> Iterator[None]:
    """pyperf learns the pointer size by starting `file`, at 10 ms a process. The answer needs no program."""
    original = platform.architecture
    bits = "64bit" if sys.maxsize > 2**32 else "32bit"
    platform.architecture = lambda *_, **__: (bits, "")
    try:
        yield
    finally:
        platform.architecture = original
