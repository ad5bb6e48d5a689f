"""The requests of a trial, in which a row is checked and observed but not timed."""

import contextlib
import gc
import importlib.util
import os
import threading
from collections.abc import Iterator
from typing import Any

from ...protocol import messages
from ...protocol.messages import Footprint, Trace
from ..backends import Absent, open_backend
from ..checking.calls import check_first_call
from ..metrics import TRIAL_READERS, Tried
from ..session import Session, answers
from ..timing import clock, timers
from . import memory, probes
from .first_call import FirstCall
from .looking import checking, look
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
    backend = open_backend(session.job.program, session.job.threads)
    return messages.Device(backend.traits, backend.identity(), backend.device)


@answers(messages.PrepareInputs)
def _prepare_inputs(session: Session, _: messages.PrepareInputs) -> tuple[messages.Inputs, messages.Loaded]:
    return session.workload.prepare_inputs(), session.loaded()


@answers(messages.Check)
def _check(session: Session, request: messages.Check) -> messages.Checked:
    workload, differs = session.workload, None
    session.tracer.begin_calls()
    if (figures := workload.figures()) is not None:
        return messages.Checked(figures=figures)
    workload.prepare_checks()
    session.first_call = first = FirstCall(workload)
    result = session.result(first.make(lambda: session.call(is_checked=True)))
    verified = workload.verify(result)
    if request.rules and not verified:
        with checking("the output was not compared", workload.notes):
            fault = check_first_call(session, request.rules, result)
            differs = fault.message if fault else None
    workload.review()  # a second call could undo what the first did to the inputs
    backend = session.backend
    adopted = (
        messages.Device(backend.traits, backend.identity(), backend.adopted[0].device) if backend.adopted else None
    )
    if adopted and adopted.traits.accelerator and workload.names_its_device:
        workload.notes["unfenced"] = (
            f"this CPU row used {adopted.name}, so perfkit waited for that; to time it by events and have its inputs "
            'moved there, give its candidate `device = "cuda"`'
        )
    return messages.Checked(first.seconds, differs, first.lazy_result, workload.describe(result), adopted)


@answers(messages.Observe)
def _observe(session: Session, request: messages.Observe) -> tuple[messages.Calls, messages.Figures]:
    call_style, first = session.workload.call_style, session.first_call
    ended_children, earlier, others_cpu = probes.ended_children(), probes.thread_seconds(), _others_cpu()
    resident, cost, seen, start = None, first.seconds, None, clock.date()

    def second_call() -> int:
        nonlocal resident, cost
        start, waits = clock.now(), 0
        session.prepare_call()

        def call() -> None:
            nonlocal waits
            waits = probes.switches().voluntary
            session.finished_call()
            waits = probes.switches().voluntary - waits

        resident, cost = memory.resident_growth(call), clock.now() - start
        return waits

    session.timer.leaves_out_lost_time = threading.active_count() == session.job.threads == 1 and not clock.cpu_step()
    with _questions_about_cpus() as questions:
        if request.soak and not call_style.starts_processes:
            seen, cost = soak(session, request, second_call)
        else:
            second_call()
            if not call_style.calls_per_sample and cost < messages.SLOW_CALL:
                cost = timers.calibrate(session.timer, request.sample_seconds)
    busy_from = _BUSY * (clock.date() - start) + 2 * clock.cpu_step()
    # In a fork, the main thread's recorded id may still be its parent's.
    pythons = {threading.get_native_id(), *(thread.native_id for thread in threading.enumerate())}
    grown = {thread: now - earlier.get(thread, 0) for thread, now in probes.thread_seconds().items()}
    library_threads = sum(seconds > busy_from for thread, seconds in grown.items() if thread not in pythons)
    has_children = probes.ended_children() > ended_children or bool(probes.descendants())
    calls = messages.Calls(
        cost=max(cost, 1e-9),
        soak=seen,
        threads=max(session.job.threads, threading.active_count() + library_threads),
        library_threads=library_threads,
        works_elsewhere=session.is_fenced or bool(probes.children("self")),
        wants_cpus=bool(questions) or has_children or _others_cpu() - others_cpu > busy_from,
        # Forks would share the position in any file that the row has opened.
        can_fork=probes.can_fork() and probes.open_files() <= session.files_at_start,
        has_coarse_cpu_clock=bool(clock.cpu_step()),
        synchronises=not session.timer.holds_stream,
        first_call_work=first.work,
        first_call_excess=0.0
        if call_style.starts_processes
        else first.excess(cost, lambda: session.call()[0], lambda: session.timer(1).seconds),
    )
    tried = Tried(session, calls, resident, has_children)
    figures = {name: read(tried) for name, read in TRIAL_READERS.items()}
    return calls, {name: figure for name, figure in figures.items() if figure}


def _others_cpu() -> float:
    return probes.other_threads_activity()[0]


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
    workload = session.workload
    session.tracer.end_calls()
    workload.review()
    notes = workload.notes | session.backend.notes()
    if probes.affinity() != session.affinity_at_start:
        notes["threads-not-as-asked"] = "the code moved itself to other CPUs than those that it was pinned to"
    runtime = session.backend.runtime() | {"garbage_collection": gc.isenabled()}
    runtime |= {"waits_for_result": True} if session.finish else {}
    runtime |= {"starts_processes": True} if workload.call_style.starts_processes else {}
    software = probes.software(runtime, may_preload=not session.environment.changed)
    run_folder = os.path.dirname(os.path.dirname(session.job.folder))
    return messages.Described(software, session.loaded(), notes, *session.tracer.files.outside(run_folder))
