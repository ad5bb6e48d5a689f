"""The requests of a timed process: its first call, and its samples with all that goes before and after them."""

import gc
from statistics import median

from ...protocol.messages import FirstCall, Loaded, Sample, Sampled, StartSampling
from ...protocol.pinning import running_on
from ..metrics import COUNTERS, PROCESS_READERS, Taken
from ..observing import probes
from ..session import Session, answers
from ..tracing.profiling import Profiler
from . import clock, heap
from .timers import RESOLUTION, Loop

# Reading the clock twice is a large part of a call that is quicker than this.
_TIMER_BOUND = 1e-6


@answers(FirstCall)
def _first_call(session: Session, _: FirstCall) -> None:
    # So that the variables that the calls assign, and later free, also lie in a roomy pool.
    session.padding += heap.make_room_for_small_objects()
    session.first_seconds = session.call()[1]


class _Counters:
    """A loop that also reads the metrics' counters at both of its ends."""

    def __init__(self, session: Session) -> None:
        self._readers = {name: reader for name, make in COUNTERS.items() if (reader := make(session))}
        self._loop: Loop = session.timer.loop
        self._spans = self._calls = 0
        self._growth = [0.0] * len(self._readers)
        # What a span without calls adds to each counter is the cost of measuring.
        self._idle = list(map(min, zip(*(self._count(0)[1] for _ in range(3)), strict=True)))

    def _count(self, loops: int) -> tuple[tuple[float, float], list[float]]:
        before = [read() for read in self._readers.values()]
        times = self._loop(loops)
        return times, [read() - start for read, start in zip(self._readers.values(), before, strict=True)]

    def __call__(self, loops: int) -> tuple[float, float]:
        times, growth = self._count(loops)
        self._growth = [sum(parts) for parts in zip(self._growth, growth, strict=True)]
        self._spans, self._calls = self._spans + 1, self._calls + loops
        return times

    def per_call(self) -> dict[str, float]:
        """Return each counter's mean growth for a call. A median would miss what comes in bursts."""
        totals = zip(self._readers, self._growth, self._idle, strict=True)
        return {name: max(0.0, total - idle * self._spans) / self._calls for name, total, idle in totals if self._calls}


def _repeat(session: Session, loops: int, count: int, seconds: float) -> None:
    """Take untimed samples: at least `count` of them, and for at least `seconds`."""
    end = clock.now() + seconds
    while count > 0 or clock.now() < end:
        session.timer(loops)
        count -= 1


@answers(StartSampling)  # type: ignore[arg-type]
def _sample(session: Session, request: StartSampling) -> Sampled:
    """Take a block's samples. The sampler answers this request and each TakeSample, and the result FinishSampling."""
    timer, workload = session.timer, session.workload
    own_timer = clock.cpu if request.is_paused else None if request.profile else workload.own_timer
    timer.leaves_out_lost_time = request.leaves_out_lost_time and not own_timer
    timer.holds_stream = request.holds_stream
    _repeat(session, request.loops, request.skipped_samples, request.warmup_seconds)
    plain_loop, counters, taken, turns = timer.loop, _Counters(session), Taken(session, [], []), 0
    lost = 0.0
    profiler = request.profile and Profiler(request.profile, workload.call_style)

    def sample(loops: int) -> Sample:
        nonlocal turns, lost
        turns += 1
        if request.lead_in is not None:
            _repeat(session, 1, 1, request.lead_in)
        if turns <= request.warmups:
            return Sample(timer(loops).seconds / loops)
        if profiler:
            return profiler.sample(timer, loops)
        if session.refills:
            session.refills.begin_sample(loops)
        timer.loop, queued = counters, probes.queued_seconds() if request.counts_lost_time else 0.0
        timing = timer(loops)
        lost += probes.queued_seconds() - queued if request.counts_lost_time else 0.0
        timer.loop = plain_loop
        if own_timer and timing.seconds <= RESOLUTION:
            workload.notes["setting-ignored"] = "the benchmark's own timer stood still for a whole sample"
        taken.dispatch.append(timing.dispatch / loops)
        taken.single_calls.extend([timing.seconds] if loops == 1 and request.single_calls else [])
        return Sample(timing.seconds / loops)

    def paused_sample(loops: int) -> Sample:
        waits = probes.switches().voluntary
        return Sample(sample(loops).seconds, waits=probes.switches().voluntary - waits)

    def prepare() -> None:
        with running_on(session.affinity_at_start or ()):  # the other arms prepare their calls meanwhile
            timer.prepare_early()

    with clock.sampling_by(own_timer), running_on(request.cpus):
        affinity = probes.affinity()
        run = session.sampler.run(session.channel, paused_sample if request.is_paused else sample, prepare, request)
        # Only now, since calls between the samples could fall in step with a cycle of rare costs.
        taken.single_calls.extend([timer(1).seconds for _ in range(request.single_calls - len(taken.single_calls))])
    figures = {name: read(taken) for name, read in PROCESS_READERS.items()}
    if timer.times_calls_alone and median(run.values) < _TIMER_BOUND:
        workload.notes["timer-bound"] = "calls under 1 µs are timed one by one here, so much of this is the clock"
    workload.review()
    if request.checks_again and workload.checks_repeat and not profiler:
        workload.verify(session.result(session.call(is_checked=True)[0]))
    return Sampled(
        run.values,
        [value for _, value in run.warmups],
        run.get_metadata(),
        counters.per_call() | {name: figure for name, figure in figures.items() if figure is not None},
        0.0 if own_timer else min(1.0, lost / (sum(run.values) * request.loops)),
        affinity,
        gc.isenabled() and workload.collects_garbage,
        workload.notes,
        session.tracer.loaded(session.place) if request.lists_loaded else Loaded(),
    )
