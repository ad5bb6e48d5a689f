"""The requests of a trial, in which a row is checked and observed but not timed."""

import contextlib
import gc
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...protocol import messages
from ...protocol.messages import Footprint, Trace
from ...protocol.registry import PRELOADABLE
from ..backends import Absent, open_backend
from ..checking.calls import check_first_call
from ..metrics import TRIAL_READERS, Tried
from ..session import Session, answers
from ..timing import clock, timers
from ..tracing.files import is_library
from . import memory, probes
from .first_call import FirstCall
from .looking import checking, look
from .pausing import can_be_paused
from .soak import soak

# A thread did work if it was on a CPU for this share of the time. One that only keeps time stays far below.
_BUSY = 0.03


@answers(messages.Probe)
def _probe(session: Session, _: messages.Probe) -> messages.Device:
    """Raise Absent unless this row's modules, backend and device are all here."""
    for name in session.job.program.requires:
        try:
            found = importlib.util.find_spec(name)
        except ModuleNotFoundError:
            found = None
        if found is None:
            raise Absent(f"the module {name} is not installed")
    return open_backend(session.job.program, session.job.threads).describe_device()


@answers(messages.PrepareInputs)
def _prepare_inputs(session: Session, _: messages.PrepareInputs) -> tuple[messages.Inputs, messages.Loaded]:
    return session.workload.prepare_inputs(), session.tracer.loaded(session.place)


@answers(messages.Check)
def _check(session: Session, request: messages.Check) -> messages.Checked:
    workload, differs = session.workload, None
    session.tracer.begin_calls()
    if (figures := workload.figures()) is not None:
        return messages.Checked(figures=figures)
    workload.prepare_checks()
    session.first_call = first = FirstCall(session)
    elsewhere = probes.other_threads_seconds()
    result = session.result(first.make())
    is_threaded = probes.other_threads_seconds() - elsewhere > _BUSY * first.seconds + 2 * clock.cpu_step()
    has_written = probes.bytes_written() > session.written_before_set_up or session.tracer.shared_files(session.job)[1]
    verified = workload.verify(result)
    if request.rules and not verified:
        with checking("the output was not compared", workload.notes):
            fault = check_first_call(session, request.rules, result)
            differs = fault.message if fault else None
    workload.review()  # a second call could undo what the first did to the inputs
    adopted = session.backend.describe_device() if session.backend.adopted else None
    if adopted and adopted.traits.accelerator and workload.names_its_device:
        workload.notes["unfenced"] = (
            f"this CPU row used {adopted.name}, so perfkit waited for that; to time it by events and have its inputs "
            'moved there, give its candidate `device = "cuda"`'
        )
    has_helpers = is_threaded or session.is_fenced or threading.active_count() > 1 or probes.descendants()
    is_self_contained = not (has_helpers or has_written or session.tracer.doubts)
    description = workload.describe(result)
    return messages.Checked(first.seconds, differs, first.lazy_result, description, adopted, None, is_self_contained)


@answers(messages.Observe)
def _observe(session: Session, request: messages.Observe) -> tuple[messages.Calls, messages.Figures]:
    call_style, first = session.workload.call_style, session.first_call
    helpers, resident, cost, preparation, seen = _Helpers(), None, first.seconds, 0.0, None

    def second_call() -> int:
        """Make the call whose resident memory is measured, and return how often it waited."""
        nonlocal resident, cost, preparation
        start, waits = clock.now(), 0
        session.prepare_call()
        cost = preparation = clock.now() - start

        def call() -> None:
            nonlocal waits, cost
            waits, start = probes.switches().voluntary, clock.now()
            session.finished_call()
            cost += clock.now() - start
            waits = probes.switches().voluntary - waits

        resident = memory.resident_growth(call)
        return waits

    session.timer.leaves_out_lost_time = threading.active_count() == 1 and not clock.cpu_step()
    with _questions_about_cpus() as questions:
        if request.soak and not call_style.starts_processes:
            seen, cost = soak(session, request, second_call)
        else:
            second_call()
            if not call_style.calls_per_sample and cost < messages.SLOW_CALL:
                cost = timers.calibrate(session.timer, request.sample_seconds)
    cost, (threads, library_threads, children) = max(cost, 1e-9), helpers.count_working()
    calls = messages.Calls(
        cost=cost,
        soak=seen,
        threads=1 + threads + children,
        library_threads=library_threads,
        works_elsewhere=session.is_fenced or bool(probes.children("self")),
        runs_programs=bool(children) and not (threads or probes.descendants()) and threading.active_count() == 1,
        wants_cpus=bool(questions or threads or children or probes.descendants()),
        has_coarse_cpu_clock=bool(clock.cpu_step()),
        synchronises=not session.timer.holds_stream,
        preparation=preparation,
        first=messages.FirstWork() if call_style.starts_processes else first.compare_with_later_calls(cost),
    )
    tried = Tried(session, calls, resident, has_children=bool(children or probes.descendants()))
    figures = {name: read(tried) for name, read in TRIAL_READERS.items()}
    if request.may_be_paused and cost - preparation >= messages.PAUSED_CALL and not calls.wants_cpus:
        calls = replace(calls, can_be_paused=can_be_paused(session))
    return calls, {name: figure for name, figure in figures.items() if figure}


class _Helpers:
    """Finds the other threads and the child processes that work from now on."""

    def __init__(self) -> None:
        self._start, self._ended_children = clock.date(), probes.ended_children()
        self._threads, self._all_threads = probes.thread_seconds(), probes.other_threads_seconds()
        self._children = self._children_seconds()

    @staticmethod
    def _children_seconds() -> dict[int, float]:
        return {pid: sum(probes.thread_seconds(pid).values()) for pid in probes.descendants()}

    def count_working(self) -> tuple[int, int, int]:
        """Return the number of threads, of native libraries' threads among them, and of child processes."""
        busy_from = _BUSY * (clock.date() - self._start) + 2 * clock.cpu_step()

        def busy(now: dict[int, float], earlier: dict[int, float]) -> set[int]:
            return {number for number, seconds in now.items() if seconds - earlier.get(number, 0) > busy_from}

        threads = busy(probes.thread_seconds(), self._threads) - {threading.get_native_id()}
        children = busy(self._children_seconds(), self._children)
        # Those that have ended, or that each did only a little, count as one.
        have_threads_worked = probes.other_threads_seconds() - self._all_threads > busy_from
        return (
            max(len(threads), int(have_threads_worked)),
            len(threads - probes.python_threads()),
            max(len(children), int(probes.ended_children() > self._ended_children)),
        )


@contextlib.contextmanager
def _questions_about_cpus() -> Iterator[list[bool]]:
    """Yield a list that gets an item once the code asks on which CPUs it may run, as it does to size a pool."""
    asked: list[bool] = []
    if not (original := vars(os).get("sched_getaffinity")):
        yield asked
        return

    def answer(pid: int) -> Any:
        asked[:] = [True]
        return original(pid)

    vars(os)["sched_getaffinity"] = answer
    try:
        yield asked
    finally:
        vars(os)["sched_getaffinity"] = original


@answers(Trace)
def _trace(session: Session, _: Trace) -> Footprint:
    unknown = Footprint(doubts=["what it ran could not be listed"])
    return look(lambda: session.tracer.footprint(session.job), unknown)


@answers(messages.Describe)
def _describe(session: Session, _: messages.Describe) -> messages.Described:
    workload, tracer = session.workload, session.tracer
    tracer.end_calls()
    workload.review()
    notes = workload.notes | session.backend.notes()
    if probes.affinity() != session.affinity_at_start:
        notes["threads-not-as-asked"] = "the code moved itself to other CPUs than those that it was given"
    runtime = session.backend.runtime() | {"garbage_collection": gc.isenabled()}
    runtime |= {"waits_for_result": True} if session.finish else {}
    runtime |= {"starts_processes": True} if workload.call_style.starts_processes else {}
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in PRELOADABLE}
    libraries = [name for name, file in files.items() if file and is_library(file, session.place)]
    software = probes.software(runtime, None if session.environment.changed else libraries)
    return messages.Described(software, tracer.loaded(session.place), notes, *tracer.shared_files(session.job))
