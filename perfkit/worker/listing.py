"""Listing the benchmarks that a project already has."""

import os
from collections.abc import Sequence

from ..protocol.listing import Importing, ListBenchmarks, Listed
from ..protocol.specs import Found
from . import tracebacks
from .session import Session, answers
from .workloads import module_of


class Listing:
    """Tells the parent of each module before importing it, so that a crash or a hang is put down to that module."""

    def __init__(self, session: Session, left_out: Sequence[str]) -> None:
        self.place, self.folder = session.place, session.job.folder
        self.found: list[Found] = []
        self._channel, self._left_out = session.channel, left_out

    def may_import(self, name: str, module: str) -> bool:
        if module not in self._left_out:
            self._channel.send(Importing(name, module))
        return module not in self._left_out

    def add_failure(self, name: str, module: str, error: BaseException) -> None:
        self.found.append(Found(name, module, error=tracebacks.describe(error, "")[0]))


@answers(ListBenchmarks)
def _list_benchmarks(session: Session, request: ListBenchmarks) -> Listed:
    listing = Listing(session, request.left_out)
    module_of(session.job.program.kind).discover(request.target, listing)
    return Listed(listing.found, dict(os.environ))
