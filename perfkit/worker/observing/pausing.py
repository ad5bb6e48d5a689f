"""Whether a slow call can be frozen midway, as the arms' short turns need, without that changing what it does."""

import re

from ..session import Session
from ..timing.timers import PartlyTimedLoop
from . import probes

# How cProfile names the functions that read the wall clock.
_CLOCKS = re.compile(r"<built-in method (time\.(time|perf_counter|monotonic|clock_gettime)(_ns)?|now|utcnow)>")


def can_be_paused(session: Session) -> bool:
    """Make one call, and return whether it neither waited nor read a clock, which would both run on during a pause."""
    import cProfile

    # A paused call is timed by the CPU clock, which cannot stand in for these timers.
    if session.workload.own_timer or isinstance(session.timer.loop, PartlyTimedLoop):
        return False
    profiler = cProfile.Profile()
    session.prepare_call()
    waits = probes.switches().voluntary
    try:
        profiler.enable()
    except ValueError:  # The benchmark runs a profiler of its own.
        return False
    try:
        session.finished_call()
    finally:
        profiler.disable()
    has_waited = probes.switches().voluntary > waits
    return not (has_waited or any(_CLOCKS.fullmatch(str(entry.code)) for entry in profiler.getstats()))
