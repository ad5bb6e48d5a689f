"""A real pyperf Runner whose time function waits for the parent's go-ahead.

Three private parts of pyperf are replaced, since it has no option for them: `Runner._process_priority`,
`Runner._display_result` and `_collect_metadata.collect_metadata`.
"""

import importlib
import itertools
import os
import platform
import sys
from collections.abc import Callable
from typing import Any

from ...protocol.channel import Channel
from ...protocol.messages import Prepare, Sample, StartSampling, TearDown
from ..parent_packages import parents_copy
from . import heap


class Abandoned(Exception):
    """The parent asked for the teardown in place of a sample."""


class Sampler:
    """Takes a block's samples through pyperf. It is made before any fork, since that takes longer than a block."""

    def __init__(self) -> None:
        self._runs = itertools.count()  # pyperf wants a new name for each
        with parents_copy("pyperf") as pyperf:
            self._runner = pyperf.Runner()
            self._runner.parse_args(["--in-process", "--processes=1", "--loops=1", "--quiet"])
            # On Windows pyperf would take real-time priority, which can starve the parent.
            self._runner._process_priority = lambda: None
            self._runner._display_result = lambda *_, **__: None
            # The metadata is the same in every fork, and takes longer to collect than a short block does to sample.
            collector = importlib.import_module("pyperf._collect_metadata")
            # `platform` would start the program `file` to learn the pointer size, which costs 10 ms.
            architecture, bits = platform.architecture, "64bit" if sys.maxsize > 2**32 else "32bit"
            platform.architecture = lambda *_, **__: (bits, "")
            metadata = collector.collect_metadata()
            platform.architecture = architecture
            metadata.pop("uptime", None)  # pyperf refuses the value that it gets if the caller has mocked `time.time`
            vars(collector)["collect_metadata"] = lambda process=True: dict(metadata)
            importlib.import_module("pyperf._inprocess_manager")  # which each fork would import for itself
        # Done before any fork too, which leaves each fork few gaps to fill.
        self._filling = heap.make_room_for_small_objects()

    def run(
        self, channel: Channel, sample: Callable[[int], Sample], prepare: Callable[[], None], plan: StartSampling
    ) -> Any:
        """Take one pyperf Run, and return it. pyperf's exit work waits until no other arm is being timed."""
        arguments = self._runner.args
        arguments.loops, arguments.warmups, arguments.values = plan.loops, plan.warmups, plan.values
        if hasattr(os, "sched_getaffinity"):
            # Left alone, pyperf would move this process to the kernel's isolated CPUs.
            arguments.affinity = ",".join(map(str, os.sched_getaffinity(0)))
        has_begun = False
        raised: BaseException | None = None

        def wait_for_turn(reply: Sample | None) -> None:
            channel.send(reply)
            while isinstance(request := channel.receive(), Prepare):
                prepare()
                channel.send(None)
            if isinstance(request, TearDown):
                raise Abandoned

        def time_function(loops: int) -> float:
            nonlocal has_begun, raised
            if not has_begun:
                has_begun = True
                self._filling += heap.make_room_for_small_objects()
                wait_for_turn(None)
            try:
                reply = sample(loops)
            except KeyboardInterrupt as error:  # pyperf would take it for the user's, and exit
                raised = error
                raise
            wait_for_turn(reply)
            return reply.seconds * loops

        with parents_copy("pyperf"):
            try:
                benchmark = self._runner.bench_time_func(f"row {next(self._runs)}", time_function)
            except SystemExit as error:
                raise (raised or error) from None
        return benchmark.get_runs()[0]
