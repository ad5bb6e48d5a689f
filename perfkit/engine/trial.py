"""A case's trial: its inputs are made, and each arm is checked and observed in a process that is not timed.

Checks allocate, and the allocator's history changes timings, so they stay out of the timed processes until the
samples are in.
"""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from perfkit._quantities import plural
from perfkit.engine import audit
from perfkit.engine.arms import NUMPY, Arm, CaseRun
from perfkit.engine.findings import REMEDY, record_findings
from perfkit.engine.plan import Observation, soak_for
from perfkit.processes import kernel_caches
from perfkit.processes.nvml import Watch
from perfkit.processes.pool import Launch, Pool
from perfkit.processes.workers import RowEnded, Worker
from perfkit.protocol import messages
from perfkit.protocol.messages import Trace
from perfkit.protocol.registry import PRELOADABLE
from perfkit.protocol.specs import first_libraries
from perfkit.results.model import ArrayShape, Note, Reading, Status
from perfkit.settings import Settings
from perfkit.suite.model import Suite, definition_hash

_FAILS_WHEN_REPEATED = f"the first call worked and a later one failed, so a call may use something up; {REMEDY}"


class Trials:
    def __init__(self, suite: Suite, settings: Settings, pool: Pool, nvml: Any) -> None:
        self._nvml = nvml
        self._suite, self._settings, self._pool = suite, settings, pool
        self._probed: dict[object, messages.Device | RowEnded] = {}
        self._preloads: dict[object, tuple[str, ...]] = {}

    def probe(self, run: CaseRun) -> None:
        """Skip the arms whose modules, backend or device are absent, before any input is made for them."""
        for arm in run.live:
            program = arm.entry.program
            if program.backend == "numpy" and not program.requires:
                continue
            key = (id(arm.side), arm.launch, program.device, program.requires)
            if key not in self._probed:
                try:
                    with contextlib.closing(run.open(self._pool, arm, launch=_launch_for_probe(run, arm))) as worker:
                        self._probed[key] = worker.ask(messages.Probe())
                except RowEnded as reason:
                    self._probed[key] = reason
            if isinstance(found := self._probed[key], RowEnded):
                arm.end(found)
            else:
                self._place_on(arm, found)

    def _place_on(self, arm: Arm, device: messages.Device) -> None:
        arm.gpu = Watch(self._nvml, device.identity) if device.identity and self._nvml else None
        arm.observe(traits=device.traits)

    def hold(self, run: CaseRun) -> None:
        """Observe the arms, and plan the case."""
        self.probe(run)
        self._prepare_inputs(run)
        self._try_arms(run, tried := run.live)
        self._confirm_failures(run, tried)
        if run.live:
            run.make_plan()
            # One arm can need calls to be made in a way in which another has yet to be observed.
            self._try_arms(run, [arm for arm in run.live if not _was_seen_as_planned(arm, run)])
        run.choose_baselines()
        for arm in tried:
            # Both sides ran one suite, even if their code led them to different helpers.
            helpers = set().union(*(other.helpers for other in run.arms if other.entry is arm.entry))
            if arm.live or arm.row.status is Status.OK:
                arm.row.definition = definition_hash(arm.entry, [self._suite.helpers[name] for name in helpers])
        audit.conclude(run, self._pool)
        _share_interpreters([arm for arm in run.live if arm.seen.may_preload and not arm.seen.traits.accelerator])
        _mark_exclusive_gpus(run.live)
        if run.live:
            run.make_plan()
            record_findings(run)

    def _try_arms(self, run: CaseRun, arms: list[Arm]) -> None:
        for arm in arms:
            run.choose_baselines()
            try:
                self._try_with_preloads(run, arm, once=run.plan.calls_once)
            except RowEnded as reason:
                arm.end(reason)

    def _confirm_failures(self, run: CaseRun, tried: list[Arm]) -> None:
        """An arm may have failed only because of what another side's template holds, so it is tried again alone."""
        working = [arm.entry for arm in tried if arm.row.status is Status.OK or arm.live]
        for arm in [arm for arm in tried if arm.entry in working and arm.row.status is not Status.OK and not arm.live]:
            self._pool.end_templates()
            run.collision = f"beside another side's imports, {arm.label} failed with: {arm.row.notes[0].message}"
            arm.revive()
            self._try_arms(run, [arm])
            arm.observe(excludes_others=True)

    def _prepare_inputs(self, run: CaseRun) -> None:
        """On the last side, whose suite this is, or else on an earlier one."""
        arms, table = run.live, run.case.benchmark.table
        if not arms or not (table.inputs or table.expect):
            return
        failures = []
        for arm in {id(arm.side): arm for arm in reversed(arms)}.values():
            # The arm's own interpreter has to start anyway, and serves unless a candidate's variables are set in it.
            is_plain = not arm.launch.env or arm.entry.program.spec.parcel
            launch = arm.launch if is_plain else replace(arm.launch, env=(), preload=NUMPY)
            try:
                with contextlib.closing(run.open(self._pool, arm, launch=launch)) as worker:
                    start = time.perf_counter()
                    inputs, loaded = worker.ask(messages.PrepareInputs())
                    run.input_seconds = time.perf_counter() - start
                    run.footprint_of_inputs = arm, worker.ask(Trace())
            except RowEnded as reason:
                arm.vouch_for(reason.loaded)
                failures.append(reason)
                continue
            arm.vouch_for(loaded)
            for other in arms:
                other.row.inputs = inputs.hashes
                other.row.arrays = [ArrayShape(tuple(shape), dtype, size) for shape, dtype, size in inputs.arrays]
                other.helpers.update(loaded.helpers)
            return
        for arm in arms:
            arm.end(failures[0])

    def _try_with_preloads(self, run: CaseRun, arm: Arm, *, once: bool) -> None:
        """Libraries that a set-up begins with, or turns out to import, are imported before the fork from then on.

        That is unless the set-up changes the environment, which they may have to see.
        """
        plain = arm.launch
        key = plain, arm.row.candidate, arm.entry.program.shared, repr(run.case.benchmark.table.setup)
        program = arm.entry.program
        named = first_libraries(program.spec.setup) if program.kind == "snippets" else []
        expected = self._preloads.get(key, _in_order([*plain.preload, *named]))
        for preload in dict.fromkeys([expected, plain.preload]):
            arm.launch = replace(plain, preload=preload)
            software = self._try_arm(run, arm, once=once)
            if software.preloadable is not None:
                self._preloads[key] = _in_order([*preload, *software.preloadable])
                if self._preloads[key] != preload:  # its set-up did imports that it will be spared from now on
                    arm.observe(set_up_seconds=0.0)
                arm.launch = replace(plain, preload=self._preloads[key])
                break
        _record_software(arm, software)

    def _try_arm(self, run: CaseRun, arm: Arm, *, once: bool) -> messages.Software:
        """A benchmark that cannot bear repeated calls is called once, if its own tool would not repeat it either."""
        call_style = messages.CallStyle()
        try:
            with (
                kernel_caches.emptied(run.folder.parent, arm.side.result.side, arm.entry.program),
                contextlib.closing(run.open(self._pool, arm)) as worker,
            ):
                start = time.perf_counter()
                call_style = worker.ask(messages.SetUp(run.plan.reuses_set_up, once))
                seen = Observation(
                    call_style=call_style, traits=arm.seen.traits, set_up_seconds=time.perf_counter() - start
                )
                return self._finish(run, arm, worker, self._try_calls(run, arm, worker, seen))
        except RowEnded as reason:
            if call_style.may_call_once and not call_style.calls_once and reason.code in ("exception", "wrong-result"):
                return self._try_arm(run, arm, once=True)
            raise

    def _try_calls(self, run: CaseRun, arm: Arm, worker: Worker, seen: Observation) -> Observation:
        table, row = run.case.benchmark.table, arm.row
        start = time.perf_counter()
        first = worker.ask(audit.first_check(run, arm))
        if first.adopted:
            self._place_on(arm, first.adopted)
            row.device = first.adopted.name
        seen = replace(seen, traits=arm.seen.traits, check_seconds=time.perf_counter() - start)
        row.work, row.dtype, row.counters = first.description.work, first.description.dtype, first.description.counters
        calls, figures = messages.Calls(cost=max(first.seconds, 1e-9), wants_cpus=True), first.figures or {}
        seen = audit.refill(run, arm, worker, seen)
        if first.figures is not None:  # it has no time, so this is all that there is to measure
            arm.live, row.status, row.notes, row.unmeasured = False, Status.OK, [], False
        elif not (self._settings.smoke or seen.call_style.calls_once):
            soak, sample = soak_for(table, self._settings), max(other.seen.traits.sample_seconds for other in run.live)
            try:
                # The soak may be repeated, and the probes make up to ten more calls.
                calls, figures = worker.ask(messages.Observe(sample, soak), 2 * soak + 10 * first.seconds)
            except RowEnded as reason:
                if reason.code == "exception":
                    reason.remedy = Note("first-call-only", _FAILS_WHEN_REPEATED)
                raise
        row.metrics |= {name: Reading(**vars(figure)) for name, figure in figures.items()}
        set_up = seen.set_up_seconds + max(0.0, first.seconds - calls.cost)
        return replace(
            seen, calls=calls, set_up_seconds=set_up, lazy_result=first.lazy_result, output_change=first.differs
        )

    def _finish(self, run: CaseRun, arm: Arm, worker: Worker, seen: Observation) -> messages.Software:
        described = worker.ask(messages.Describe())
        arm.vouch_for(described.loaded)
        seen = audit.second_draw(run, arm, worker, seen)
        late_counters = worker.ask(messages.TearDown())
        arm.footprints.append(worker.ask(Trace()))
        counters = arm.row.counters | (late_counters or {})
        arm.row.counters = {k: arm.side.scrub(v) if isinstance(v, str) else v for k, v in counters.items()}
        arm.add_notes(described.notes)
        arm.seen = replace(
            seen,
            files_read=frozenset(described.files_read),
            files_written=arm.seen.files_written | frozenset(described.files_written),
            excludes_others=arm.seen.excludes_others,
            is_unpinned=arm.launch.pins_late,
            may_preload=described.software.preloadable is not None,
        )
        return described.software


def _was_seen_as_planned(arm: Arm, run: CaseRun) -> bool:
    call_style, plan = arm.seen.call_style, run.plan
    return call_style.reuses_set_up in (None, plan.reuses_set_up) and (call_style.calls_once or not plan.calls_once)


def _mark_exclusive_gpus(arms: list[Arm]) -> None:
    exclusive = [arm.gpu.uuid for arm in arms if arm.gpu and arm.gpu.is_exclusive]
    for arm in arms:
        if arm.gpu and exclusive.count(arm.gpu.uuid) > 1:
            arm.observe(excludes_others=True)


def _launch_for_probe(run: CaseRun, arm: Arm) -> Launch:
    """That of the first arm with the same libraries, so that an absent GPU does not cost another import of them."""
    alike = (other for other in run.live if other.side is arm.side and other.launch.preload == arm.launch.preload)
    return next(other.launch for other in alike if other.entry.candidate.env == arm.entry.candidate.env)


def _in_order(modules: Iterable[str]) -> tuple[str, ...]:
    """The same modules in another order would start another interpreter."""
    places = {name: place for place, name in enumerate(PRELOADABLE)}
    return tuple(sorted(dict.fromkeys(modules), key=lambda name: places.get(name, -1)))


def _share_interpreters(arms: list[Arm]) -> None:
    """Arms that fork from one interpreter have the same layout and hash seed, so it need not be replaced so often."""
    preload = _in_order(name for arm in arms for name in arm.launch.preload)
    if len({replace(arm.launch, preload=()) for arm in arms}) == 1:
        for arm in arms:
            arm.others_imports = tuple(name for name in preload if name not in arm.launch.preload)
            arm.launch = replace(arm.launch, preload=preload)


def _record_software(arm: Arm, software: messages.Software) -> None:
    arm.row.thread_counts, arm.row.runtime = software.thread_counts, software.runtime
    machine = arm.side.result.machine
    machine["python"] = software.python
    machine["libraries"] = dict(sorted((machine["libraries"] | software.libraries).items()))
    machine["blas"] = ", ".join(sorted({*software.blas, *filter(None, (machine["blas"] or "").split(", "))})) or None
    asked, cpus = arm.launch.threads, len(arm.launch.cpus)
    if other := [f"{name} has {count}" for name, count in software.thread_counts.items() if count != asked]:
        arm.note("threads-not-as-asked", f"`threads` is {asked}, but {', '.join(other)}")
    if own := arm.seen.calls.library_threads:
        arm.row.thread_counts = software.thread_counts | {"working": own + 1}
        if own >= asked and not other and not arm.seen.calls.works_elsewhere:
            arm.note(
                "threads-not-as-asked",
                f"`threads` is {asked}, but a library worked on {plural(own, 'thread')} of its own",
            )
    if 0 < cpus < asked:
        arm.note("oversubscribed", f"`threads` is {asked}, but the worker is pinned to {cpus} of the CPUs")
