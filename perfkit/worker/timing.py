"""The requests of a timed process: its first call, warm-up, samples and last check."""

import gc
import time

from . import probes
from .protocol import CheckAgain, FirstCall, Sample, Sampled, StartSampling, WarmUp
from .session import Session, answers


@answers(FirstCall)
def _first_call(session: Session, _: FirstCall) -> float:
    return session.call()[1]


@answers(WarmUp)
def _warm_up(session: Session, request: WarmUp) -> None:
    start = time.perf_counter()
    while time.perf_counter() - start < request.seconds:
        session.sample(request.loops)


@answers(StartSampling)  # type: ignore[arg-type]
def _sample(session: Session, request: StartSampling) -> Sampled:
    """The sampler answers this request and each TakeSample, so what is returned answers FinishSampling."""

    def sample(loops: int) -> Sample:
        if session.workload.before_sample:
            session.workload.before_sample()
        if request.rewarm:
            session.timer(1)
        before = probes.page_faults()
        timing = session.timer(loops)
        after = probes.page_faults()
        metrics = {} if before is None or after is None else {"faults": float(after - before)}
        return Sample(timing.seconds, metrics | ({"dispatch": timing.dispatch} if session.backend.asynchronous else {}))

    metadata = session.sampler.run(session.channel, sample, request)
    return Sampled(metadata, probes.affinity(), gc.isenabled(), probes.resident_peak(), session.timer.times_calls_alone)


@answers(CheckAgain)
def _check_again(session: Session, _: CheckAgain) -> None:
    if session.workload.checks_repeat:
        session.workload.verify(session.result(session.call()[0]))
