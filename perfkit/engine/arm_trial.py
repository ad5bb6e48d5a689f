"""The trial of one arm, in one process: its set-up, a checked first call, the soak, and calls on other inputs."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from perfkit._quantities import plural
from perfkit.engine import audit
from perfkit.engine.arms import Arm
from perfkit.engine.findings import REMEDY
from perfkit.engine.plan import Observation, soak_for
from perfkit.engine.state import CaseState, Ending
from perfkit.processes import kernel_caches
from perfkit.processes.cpus import allowed_cpus
from perfkit.processes.pool import Pool
from perfkit.processes.workers import RowEnded, Worker
from perfkit.protocol import messages
from perfkit.protocol.messages import Footprint, Trace
from perfkit.results.model import Note, Reading, Status

_FAILS_WHEN_REPEATED = f"the first call worked and a later one failed, so a call may use something up; {REMEDY}"
# A call that takes more seconds is made only once in the trial and once in each block of a profile.
_SLOW_FOR_PROFILE = 0.1

# Tells whether the change between the sides can reach an arm, going by the footprint of its first call.
Reaches = Callable[[CaseState, int, Footprint], bool]
T = TypeVar("T")
# An arm's trial pauses twice: after its first call, to say whether its soak may overlap with the trial of another arm,
# and again once that soak has begun.
Pausing = Generator[bool, None, T]


def exhaust(trial: Iterable[bool]) -> None:
    for _ in trial:
        pass


@dataclass(frozen=True)
class ArmTrials:
    pool: Pool
    place_on: Callable[[Arm, messages.Device], None]
    reaches: Reaches | None
    is_for_profile: bool

    def hold(
        self, arm: Arm, *, once: bool, is_checked: bool = True, beside: Iterable[bool] = ()
    ) -> Pausing[messages.Software]:
        """Try an arm in a new process. If repeating fails and its own tool would not repeat it, call it once.

        `beside` is the paused trial of another arm. It is ended if this one is slow, which may be waiting for its lock.
        """
        run, style = arm.run, messages.CallStyle()
        # Once an arm needs a set-up for each call, the others need not find out whether they do.
        is_reuse_ruled_out = any(other.seen.call_style.reuses_set_up is False for other in run.live)
        set_up = messages.SetUp(False if is_reuse_ruled_out else run.plan.reuses_set_up, once)
        try:
            with (
                kernel_caches.emptied(run.folder.parent, arm.side.result.side, arm.entry.program),
                contextlib.closing(run.open(self.pool, arm)) as worker,
            ):
                worker.while_waiting = lambda: exhaust(beside)
                style, seconds = worker.ask(set_up)
                seen = Observation(call_style=style, set_up_seconds=seconds)
                first, seen = self._call_first(arm, worker, seen, is_checked)
                is_repeated = first.figures is None and not (run.settings.smoke or style.calls_once)
                yield is_repeated and seen.may_overlap and run.plan.together
                calls, figures = messages.Calls(cost=max(first.seconds, 1e-9), wants_cpus=True), first.figures or {}
                if is_repeated:
                    calls, figures = yield from self._repeat(arm, worker, style, first.seconds, is_checked)
                elif first.figures is not None:  # it has no time, so this is all that there is to measure
                    arm.update(ending=Ending(Status.OK))
                readings = {name: Reading(**vars(figure)) for name, figure in figures.items()}
                arm.describe(metrics=arm.state.description.metrics | readings)
                seen = replace(seen, calls=calls, set_up_seconds=seconds + max(0.0, first.seconds - calls.cost))
                return _finish(arm, worker, seen, is_checked)
        except RowEnded as reason:
            could_call_once = is_checked and style.may_call_once and not style.calls_once
            if could_call_once and reason.code in ("exception", "wrong-result"):
                return (yield from self.hold(arm, once=True, beside=beside))
            raise

    def _call_first(
        self, arm: Arm, worker: Worker, seen: Observation, is_checked: bool
    ) -> tuple[messages.Checked, Observation]:
        run, start = arm.run, time.perf_counter()
        first = worker.ask(audit.first_check(run, arm) if is_checked else messages.Check(None))
        if first.adopted:
            self.place_on(arm, first.adopted)
            arm.describe(device=first.adopted.name)
        arm.describe(**vars(first.description), timer=seen.call_style.timer or arm.entry.program.timer)
        has_own_cpu = arm.state.launch.pins_late and run.settings.jobs == 1 and len(allowed_cpus()) >= len(run.live)
        arm.observe(may_overlap=first.is_self_contained and has_own_cpu and not run.is_audited)
        seen = replace(
            seen,
            traits=arm.seen.traits,
            may_overlap=arm.seen.may_overlap,
            check_seconds=time.perf_counter() - start,
            lazy_result=first.lazy_result,
            output_change=first.differs,
        )
        is_slow = seen.call_style.starts_processes or first.seconds > _SLOW_FOR_PROFILE
        if self.is_for_profile and is_slow and not run.settings.rounds:
            run.update(settings=replace(run.settings, smoke=True))
        return first, audit.refill(run, arm, worker, seen)

    def _repeat(
        self, arm: Arm, worker: Worker, style: messages.CallStyle, first_seconds: float, is_checked: bool
    ) -> Pausing[tuple[messages.Calls, messages.Figures]]:
        run = arm.run
        soak = soak_for(run.case.benchmark.table, run.settings)
        # The soak of a slow call is one call, which is made anyway.
        is_cheap = first_seconds > soak or style.starts_processes
        arm.observe(is_reached=bool(soak) and (is_cheap or self._is_reached(arm, worker)))
        sample_seconds = max(other.seen.traits.sample_seconds for other in run.live)
        # Pauses cool the caches. That is fair to two sides, but the times of a single side are kept for their own sake.
        may_be_paused = is_checked and arm.seen.may_overlap and bool(arm.side.result.side) and not self.is_for_profile
        worker.send(messages.Observe(sample_seconds, soak if arm.seen.is_reached else 0.0, may_be_paused))
        yield False
        try:
            # The soak may be repeated, and the probes make up to ten more calls.
            calls, figures = worker.collect(2 * soak + 10 * first_seconds)
        except RowEnded as reason:
            if reason.code == "exception":
                reason.remedy = Note("first-call-only", _FAILS_WHEN_REPEATED)
            raise
        if style.starts_processes and style.calls_per_sample:  # only its first call was made here
            calls = replace(calls, cost=max(calls.cost, first_seconds))
        return calls, figures

    def _is_reached(self, arm: Arm, worker: Worker) -> bool:
        """Return whether the change can reach an arm. The base side's footprint answers for both sides."""
        if arm.seen.is_reached or not self.reaches or arm.state.is_bases_own:
            return True
        if base := arm.baseline:
            return base.seen.is_reached is not False
        return self.reaches(arm.run.state, arm.index, worker.ask(Trace()))


def _finish(arm: Arm, worker: Worker, seen: Observation, is_checked: bool) -> messages.Software:
    described = worker.ask(messages.Describe())
    arm.vouch_for(described.loaded)
    seen = audit.second_draw(arm.run, arm, worker, seen) if is_checked else seen
    late_counters = worker.ask(messages.TearDown())
    counters = arm.state.description.counters | (late_counters or {})
    arm.describe(
        counters={name: arm.side.scrub(one) if isinstance(one, str) else one for name, one in counters.items()}
    )
    arm.add_notes(described.notes)
    seen = replace(
        seen,
        files_read=frozenset(described.files_read),
        files_written=arm.seen.files_written | frozenset(described.files_written),
        is_reached=arm.seen.is_reached,
        excludes_others=arm.seen.excludes_others,
        is_unpinned=arm.state.launch.pins_late,
        may_preload=described.software.preloadable is not None,
        waits_for_result=bool(described.software.runtime.get("waits_for_result")),
    )
    arm.update(seen=seen, footprints=(*arm.state.footprints, worker.ask(Trace())))
    return described.software


def record_software(arm: Arm, software: messages.Software) -> None:
    asked, cpus, calls = arm.state.launch.threads, len(arm.state.launch.cpus), arm.seen.calls
    working = {"working": calls.threads} if calls.library_threads or not asked else {}
    arm.describe(
        threads=asked or calls.threads, thread_counts=software.thread_counts | working, runtime=software.runtime
    )
    machine = arm.side.result.machine
    machine["python"] = software.python
    machine["libraries"] = dict(sorted((machine["libraries"] | software.libraries).items()))
    machine["blas"] = ", ".join(sorted({*software.blas, *filter(None, (machine["blas"] or "").split(", "))})) or None
    if not asked:
        return
    if other := [f"{name} has {count}" for name, count in software.thread_counts.items() if count != asked]:
        arm.note("threads-not-as-asked", f"`threads` is {asked}, but {', '.join(other)}")
    elif calls.library_threads >= asked and not calls.works_elsewhere:
        own = plural(calls.library_threads, "thread")
        arm.note("threads-not-as-asked", f"`threads` is {asked}, but a library worked on {own} of its own")
    if 0 < cpus < asked:
        arm.note("oversubscribed", f"`threads` is {asked}, but the worker is pinned to {cpus} of the CPUs")
