"""A row's process: what it holds, and the loop that answers the parent's requests."""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..protocol.channel import Channel
from ..protocol.messages import LOST_DESCRIPTOR, OWN_WRITE_FAILED, Failure, Open, R, Request, Reset, SetUp, TearDown
from ..protocol.specs import Place
from . import snapshot, tracebacks
from .backends import Absent, Backend, devices_in_use, open_backend, set_extension_folder, waiter_for
from .observing import probes
from .observing.first_call import FirstCall
from .observing.looking import look
from .observing.steps import Steps
from .timing import clock, heap
from .timing.pyperf_runner import Abandoned, Sampler
from .timing.timers import AWAIT, RESOLUTION, EventTimer, Finish, Step, WallTimer, events
from .tracebacks import CannotWrite
from .tracing import imports
from .tracing.footprints import Tracer
from .workloads import Workload, Wrong, loop_over, open_workload

if TYPE_CHECKING:
    from .checking.draws import Refills

_NOT_FLUSHED = '`cache = "cold"` works only on a GPU under torch or CuPy, so this time is warm'
_UNWATCHED = contextlib.nullcontext()
_handlers: dict[type, Callable[["Session", Any], object]] = {}


def answers(kind: type[Request[R]]) -> Callable[[Callable[["Session", Any], R]], None]:
    """Make a function the handler of one kind of request. mypy checks that it gives the right reply."""
    return lambda handler: _handlers.update({kind: handler})


class Session:
    job: Open
    workload: Workload
    backend: Backend
    environment: imports.EnvironmentWatch
    first_call: FirstCall  # of a trial
    written_before_set_up: int  # in bytes

    def __init__(self, channel: Channel, sampler: Sampler, import_bytes: dict[str, int]) -> None:
        self.channel, self.sampler = channel, sampler
        self.import_bytes = import_bytes  # the memory that each of the interpreter's imports took
        self.place = Place("", "", "")
        self.tracer = Tracer()
        self.affinity_at_start = probes.affinity()
        self.padding: list[object] = []
        self.is_template = False
        self.forget_case()

    def forget_case(self) -> None:
        self.first_seconds: float | None = None  # of a timed process's first call
        self._has_been_called, self._looking_seconds = False, 0.0
        self.finish: Finish = None  # known from the first call's value
        self.refills: Refills | None = None  # under an audit
        self.has_drawn = False  # whether it has answered a TryDraw
        for name in ("workload", "timer"):
            vars(self).pop(name, None)

    def serve(self) -> None:
        """Answer requests until a TearDown arrives, which the caller answers."""
        while not isinstance(request := self.channel.receive(), TearDown):
            try:
                reply = _handlers[type(request)](self, request)
            except Abandoned:
                return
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
        code = error.code if isinstance(error, Absent) else None
        if snapshot.lacks_descriptor(error):
            code = LOST_DESCRIPTOR
        if isinstance(error, CannotWrite):
            code, message = OWN_WRITE_FAILED, str(error)
        return Failure(status, message, traceback, self.tracer.loaded(self.place), code, dict(os.environ))

    def reply_and_serve(self, reply: object) -> None:
        """Send a reply and go on serving, for a workload that stays inside its own code meanwhile, as a test does."""
        self.channel.send(reply)
        self.serve()

    def prepare_call(self) -> None:
        if before := self._before:
            before()
        self.backend.synchronise()

    def call(self, *, is_checked: bool = False, watch: Steps | None = None) -> tuple[Any, float]:
        """Return one call's value, and the time that it took. `watch` counts the call's steps."""
        self.prepare_call()
        if is_checked:
            self.workload.remember_inputs()
        start = clock.now() - self._own_seconds
        value = self.finished_call(watch)
        return value, clock.now() - self._own_seconds - start

    @property
    def _own_seconds(self) -> float:
        return events.start_up_seconds + self._looking_seconds

    def finished_call(self, watch: Steps | None = None) -> Any:
        with watch or _UNWATCHED:
            value = self.workload.call()
        self.finish = look(lambda: AWAIT if inspect.isawaitable(value) else waiter_for(value), None)
        with watch or _UNWATCHED:
            value = self.finish(value) if self.finish else value
        if not self._has_been_called:
            self._has_been_called = True
            self.adopt_devices()
        return self.backend.wait_for(value)

    def adopt_devices(self) -> None:
        """Wait from now on for any device that the row uses without naming it. Looking for one is not timed."""
        start = clock.now()
        if not self.backend.asynchronous and (devices := devices_in_use()):
            self.backend.adopt(devices)
        self._looking_seconds += clock.now() - start

    @functools.cached_property
    def timer(self) -> WallTimer:
        """The timer that the program asks for. Only a GPU has events, and a cache that perfkit flushes."""
        workload, backend, refills = self.workload, self.backend, self.refills
        is_cold = self.job.program.cache == "cold"
        if is_cold and not backend.has_events:
            workload.notes["cache-not-flushed"] = _NOT_FLUSHED
        fence = backend.synchronise if backend.asynchronous and not self.is_timed_by_events else None
        if refills:
            loop = workload.loop(fence, refills.keeping(self.finish))
        elif workload.call_style.calls_once:  # no earlier call has shown how to wait for its value
            loop = loop_over(self.finished_call, lambda: ((), {}), fence, None)
        else:
            loop = workload.loop(fence, self.finish)
        kind = EventTimer if self.is_timed_by_events else WallTimer
        timer = kind(loop, backend, self._before, workload.notes, cold=is_cold and backend.has_events)
        timer.after = refills.after_call if refills else None
        return timer

    @property
    def _before(self) -> Step:
        return self.refills.before_call if self.refills else self.workload.before

    @property
    def is_timed_by_events(self) -> bool:
        return self.backend.has_events and self.job.program.timer == "device"

    @property
    def is_fenced(self) -> bool:
        """Whether the work of a call goes on in a library or on a device, so that the timed span waits for it."""
        return self.backend.asynchronous or self.finish not in (None, AWAIT)

    def result(self, value: Any) -> Any:
        result = self.workload.result(value)
        if self.workload.names_its_device and (elsewhere := look(lambda: self.backend.misplaced(result), None)):
            raise RuntimeError(f"the result is on {elsewhere}, but the candidate's device is {self.backend.device}")
        return result


@answers(Open)
def _open(session: Session, job: Open) -> None:
    if job.heap_seed is not None:
        session.padding += heap.shift(job.heap_seed)
    set_extension_folder(os.path.dirname(job.folder), job.place.root or job.place.here)
    if job.place != session.place:  # a template, or an earlier case, may have done this already
        if not snapshot.payloads:  # the caller's folder and import path stay as they are
            imports.enter(job.place)
        if job.heap_seed is None:
            session.environment = imports.EnvironmentWatch()
            session.tracer.start()
    session.job, session.place = job, job.place
    session.workload = open_workload(job)


@answers(SetUp)  # type: ignore[arg-type]
def _set_up(session: Session, request: SetUp) -> object:
    """Set the row up, and serve requests until a TearDown. What this then returns or raises answers the TearDown."""
    start = clock.now()
    session.backend, workload = open_backend(session.job.program, session.job.threads), session.workload
    workload.planned, session.written_before_set_up = request, probes.bytes_written()

    def serve() -> None:
        session.adopt_devices()  # so that what the set-up queued is not timed
        session.reply_and_serve((workload.call_style, max(clock.now() - start, RESOLUTION)))

    return workload.hold(session.backend, serve)


@answers(Reset)
def _reset(session: Session, _: Reset) -> None:
    session.forget_case()
    session.backend.reset()
