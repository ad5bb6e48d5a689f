"""The requests of a trial, in which a row is checked and calibrated but not timed."""

import importlib.util
import time

from . import checks, probes, protocol, store, timers
from .backends import Absent, open_backend
from .session import Session, answers

# Below this, growth of the resident set is mostly code being paged in.
_RESIDENT_NOISE = 1 << 20


@answers(protocol.Probe)
def _probe(session: Session, _: protocol.Probe) -> protocol.Device:
    """Raise Absent unless this row's modules, backend and device are all here."""
    for name in session.job.program.requires:
        try:
            found = importlib.util.find_spec(name)
        except ModuleNotFoundError:
            found = None
        if found is None:
            raise Absent(f"the module {name} is not installed")
    backend = open_backend(session.job.program, session.job.threads)
    return protocol.Device(backend.traits, backend.identity())


@answers(protocol.PrepareInputs)
def _prepare_inputs(session: Session, _: protocol.PrepareInputs) -> protocol.Inputs:
    return session.workload.prepare_inputs()


@answers(protocol.ReadFigures)
def _read_figures(session: Session, _: protocol.ReadFigures) -> protocol.Figures | None:
    return session.workload.figures()


@answers(protocol.PrepareChecks)
def _prepare_checks(session: Session, _: protocol.PrepareChecks) -> None:
    session.workload.prepare_checks()


@answers(protocol.CheckFirstCall)
def _check_first_call(session: Session, request: protocol.CheckFirstCall) -> protocol.Checked:
    value, seconds = session.call()
    result = session.result(value)
    verified = session.workload.verify(result)
    differs = _compare(session, result, None if verified else request.compare_with) if request.keep_output else None
    session.workload.notes()  # a second call could undo what the first did to the inputs
    return protocol.Checked(seconds, differs, session.workload.describe(result))


def _compare(session: Session, result: object, other_arm: int | None) -> str | None:
    """Store this arm's result, and say how it differs from that of `other_arm`."""
    files, output = store.Folder(session.job.folder), checks.plain(result, session.backend.to_host)
    files.save(f"output-{session.job.arm}", output)
    if other_arm is None or not files.has(f"output-{other_arm}"):
        return None
    other = files.load(f"output-{other_arm}")
    if output is None or other is None or store.digest(output) == store.digest(other):
        return None
    return checks.mismatch(output, other, session.workload.tolerance._replace(floor=session.backend.rtol_floor(result)))


@answers(protocol.Calibrate)
def _calibrate(session: Session, request: protocol.Calibrate) -> protocol.Cost:
    cost = 0.0

    def one_call() -> None:
        nonlocal cost
        start = time.perf_counter()
        session.sample(1)
        cost = time.perf_counter() - start

    memory = probes.resident_growth(one_call)
    if cost < protocol.SLOW_CALL:
        cost = timers.calibrate(session.sample, request.sample_seconds)
        traced = probes.traced_peak(lambda: session.sample(1))
        memory = max(traced, memory if memory and memory > _RESIDENT_NOISE else 0)
    figures = {"memory": memory, "device_memory": session.backend.peak_memory(lambda: session.sample(1))}
    return protocol.Cost(
        cost, {name: protocol.Figure("bytes", figure) for name, figure in figures.items() if figure is not None}
    )


@answers(protocol.ListSoftware)
def _list_software(session: Session, _: protocol.ListSoftware) -> protocol.Software:
    session.notes |= session.backend.notes()
    return probes.software(session.backend.runtime(), may_preload=not session.environment.changed)
