"""A row's process: what it holds, and the loop that answers the parent's requests."""

import time
from collections.abc import Callable
from typing import Any

from . import imports, probes, tracebacks
from .backends import Absent, Backend, open_backend
from .protocol import Channel, Failure, ListLoaded, ListNotes, Loaded, Open, Place, R, Request, SetUp
from .sampling import Sampler
from .timers import WallTimer, make_timer
from .workloads import Workload, Wrong, open_workload

_handlers: dict[type, Callable[["Session", Any], object]] = {}


def answers(kind: type[Request[R]]) -> Callable[[Callable[["Session", Any], R]], None]:
    """Make a function the handler of one kind of request. mypy checks that it gives the right reply."""
    return lambda handler: _handlers.update({kind: handler})


class Session:
    job: Open
    workload: Workload
    backend: Backend
    timer: WallTimer
    environment: imports.EnvironmentWatch

    def __init__(self, channel: Channel, sampler: Sampler) -> None:
        self.channel, self.sampler = channel, sampler
        self.place = Place("", "", "")
        self.files = imports.FileWatch()
        self.notes: dict[str, str] = {}  # by code
        self.padding: list[bytearray] = []

    def serve(self) -> None:
        while True:
            request = self.channel.receive()
            try:
                reply = _handlers[type(request)](self, request)
            except BaseException as error:
                reply = self._failure(error)
            self.channel.send(reply)

    def _failure(self, error: BaseException) -> Failure:
        status = "skipped" if isinstance(error, Absent) else "wrong" if isinstance(error, Wrong) else "failed"
        if status != "failed" and error.args:
            message, traceback = str(error), None
        else:
            cause = error.__cause__ if isinstance(error, Wrong) else None
            message, traceback = tracebacks.describe(cause or error, self.place.suite_name)
        return Failure(status, message, traceback, imports.loaded(self.place, self.files))

    def call(self) -> tuple[Any, float]:
        """One call's value, and the time that it took."""
        if self.workload.before:
            self.workload.before()
        self.backend.synchronise()
        start = time.perf_counter()
        value = self.backend.wait_for(self.workload.call())
        return value, time.perf_counter() - start

    def result(self, value: Any) -> Any:
        result = self.workload.result(value)
        if elsewhere := self.backend.misplaced(result):
            raise RuntimeError(f"the result is on {elsewhere}, but the candidate's device is {self.backend.device}")
        return result


@answers(Open)
def _open(session: Session, job: Open) -> None:
    session.job, session.place = job, job.place
    imports.enter(job.place)
    if job.heap_seed is not None:
        session.padding = probes.shift_heap(job.heap_seed)
    else:
        session.environment = imports.EnvironmentWatch()
        if job.place.helpers or job.place.root:
            session.files.start()
    session.workload = open_workload(job)


@answers(SetUp)
def _set_up(session: Session, request: SetUp) -> None:
    session.notes |= request.notes
    session.backend = open_backend(session.job.program, session.job.threads)
    session.workload.set_up(session.backend)
    workload = session.workload
    session.timer = make_timer(session.job.program, session.backend, workload.loop, workload.before, session.notes)


@answers(ListLoaded)
def _list_loaded(session: Session, _: ListLoaded) -> Loaded:
    return imports.loaded(session.place, session.files)


@answers(ListNotes)
def _list_notes(session: Session, _: ListNotes) -> dict[str, str]:
    return session.notes | session.workload.notes()
