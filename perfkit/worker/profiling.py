"""Profiling a row's timed calls, and nothing around them."""

import cProfile
import time

from .protocol import Profile
from .session import Session, answers


@answers(Profile)
def _profile(session: Session, request: Profile) -> None:
    profiler, end = cProfile.Profile(), time.monotonic() + request.seconds
    while time.monotonic() < end:
        session.prepare_call()
        with profiler:
            value = session.workload.call()
            session.backend.wait_for(session.finish(value) if session.finish else value)
    profiler.dump_stats(request.path)
