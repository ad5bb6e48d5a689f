"""A case's trial: its inputs are made, and each arm is checked and calibrated in a process that is not timed.

Checks allocate, and the allocator's history changes timings, so they stay out of the timed processes until the
samples are in.
"""

import contextlib
import functools
import time
from dataclasses import replace
from typing import Any

from perfkit.machine.nvml import Watch
from perfkit.measure import pacing
from perfkit.measure.arms import NUMPY, Arm, CaseRun
from perfkit.processes import kernel_caches
from perfkit.processes.pool import Launch, Pool
from perfkit.processes.workers import RowEnded, Worker
from perfkit.results.metrics import Metric
from perfkit.results.model import ArrayShape, Note, Settings, Status
from perfkit.suite.model import Suite, definition_hash
from perfkit.worker import protocol

_REMEDY = "undo that in `before` (in asv and pedantic, `setup`), or set `fresh = true` to time a first call"
_FIRST_CALL_ONLY = (
    f"only the first call does the work, as with an import, a cached result or a sort in place; {_REMEDY}"
)
_FAILS_WHEN_REPEATED = f"the first call worked and a later one failed, so a call may use something up; {_REMEDY}"


class Trials:
    def __init__(self, suite: Suite, settings: Settings, pool: Pool, nvml: Any) -> None:
        self._nvml = nvml
        self._suite, self._settings, self._pool = suite, settings, pool
        self._probed: dict[object, protocol.Device | RowEnded] = {}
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
                        self._probed[key] = worker.ask(protocol.Probe())
                except RowEnded as reason:
                    self._probed[key] = reason
            if isinstance(found := self._probed[key], RowEnded):
                arm.end(found)
            else:
                arm.traits = found.traits
                arm.gpu = Watch(self._nvml, found.identity) if found.identity and self._nvml else None

    def hold(self, run: CaseRun) -> None:
        self.probe(run)
        self._prepare_inputs(run)
        self._try_arms(run, tried := run.live)
        # One side can find that a set-up must precede every call. Those tried before it must be measured like that too.
        prepared = [arm.entry for arm in run.live if arm.manner.prepares_calls]
        self._try_arms(run, [arm for arm in run.live if arm.entry in prepared and not arm.manner.prepares_calls])
        run.choose_baselines()
        for arm in tried:
            # Both sides ran one suite, even if their code led them to different helpers.
            helpers = set().union(*(other.helpers for other in run.arms if other.entry is arm.entry))
            if arm.live or arm.row.status is Status.OK:
                arm.row.definition = definition_hash(arm.entry, [self._suite.helpers[name] for name in helpers])
        self._note_changed_outputs(run)
        _note_first_calls(run)
        _share_interpreters([arm for arm in run.live if arm.may_preload and not arm.traits.accelerator])

    def _try_arms(self, run: CaseRun, arms: list[Arm]) -> None:
        for arm in arms:
            run.choose_baselines()
            try:
                self._try_with_preloads(run, arm)
            except RowEnded as reason:
                arm.end(reason)

    def _note_changed_outputs(self, run: CaseRun) -> None:
        is_repeatable = functools.cache(functools.partial(self._repeats_its_output, run))
        for base, new in run.contests:
            across = bool(new.side.result.side)
            if new.output_change and (not across or is_repeatable(base)):
                other = "the base side" if across else base.row.candidate
                new.note("outputs-differ", f"the output changed: against {other}, {new.output_change}")

    def _repeats_its_output(self, run: CaseRun, arm: Arm) -> bool:
        """An output with a time stamp or an unseeded random number in it differs between any two processes."""
        with contextlib.suppress(RowEnded), contextlib.closing(run.open(self._pool, arm)) as worker:
            arm.set_up(worker)
            worker.ask(protocol.PrepareChecks())
            differs = worker.ask(protocol.CheckFirstCall(keep_output=True, compare_with=arm.index)).differs
            worker.ask(protocol.TearDown())
            return not differs
        return True

    def _prepare_inputs(self, run: CaseRun) -> None:
        """On the last side, whose suite this is, or else on an earlier one."""
        arms, table = run.live, run.case.benchmark.table
        if not arms or not (table.inputs or table.expect):
            return
        failures = []
        for arm in {id(arm.side): arm for arm in reversed(arms)}.values():
            launch = replace(arm.launch, env=(), preload=NUMPY)
            try:
                with contextlib.closing(run.open(self._pool, arm, launch=launch)) as worker:
                    inputs, loaded = worker.ask(protocol.PrepareInputs()), worker.ask(protocol.ListLoaded())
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

    def _try_with_preloads(self, run: CaseRun, arm: Arm) -> None:
        """Libraries that a set-up turns out to import are imported before the fork from then on.

        That is unless the set-up changes the environment, which they may have to see.
        """
        plain, key = (
            arm.launch,
            (arm.launch, arm.row.candidate, arm.entry.program.shared, repr(run.case.benchmark.table.setup)),
        )
        for preload in dict.fromkeys([self._preloads.get(key, plain.preload), plain.preload]):
            arm.launch = replace(plain, preload=preload)
            with (
                kernel_caches.emptied(run.folder.parent, arm.side.result.side, arm.entry.program),
                contextlib.closing(run.open(self._pool, arm)) as worker,
            ):
                software = self._try_arm(run, arm, worker)
            if software.preloadable is not None:
                self._preloads[key] = tuple(dict.fromkeys([*preload, *software.preloadable]))
                if self._preloads[key] != preload:  # its set-up did imports that it will be spared from now on
                    arm.set_up_seconds = 0.0
                arm.launch, arm.may_preload = replace(plain, preload=self._preloads[key]), True
                break
        _record_software(arm, software)

    def _try_arm(self, run: CaseRun, arm: Arm, worker: Worker) -> protocol.Software:
        start = time.perf_counter()
        arm.set_up(worker)
        arm.set_up_seconds = time.perf_counter() - start
        if (figures := worker.ask(protocol.ReadFigures())) is None:
            figures = self._try_calls(run, arm, worker)
        else:  # it has no time, so this is all that there is to measure
            arm.live, arm.row.status, arm.row.notes = False, Status.OK, []
        arm.row.metrics |= {name: Metric(**vars(figure)) for name, figure in figures.items()}
        software = worker.ask(protocol.ListSoftware())
        arm.vouch_for(worker.ask(protocol.ListLoaded()))
        arm.learn(worker.ask(protocol.ListNotes()))
        late_counters = worker.ask(protocol.TearDown())
        counters = arm.row.counters | (late_counters or {})
        arm.row.counters = {k: arm.side.scrub(v) if isinstance(v, str) else v for k, v in counters.items()}
        return software

    def _try_calls(self, run: CaseRun, arm: Arm, worker: Worker) -> protocol.Figures:
        table, row = run.case.benchmark.table, arm.row
        worker.ask(protocol.PrepareChecks())
        keep_output = len(run.live) > 1 and not table.random and not table.expect
        baseline = arm.baseline if arm.baseline and arm.baseline.live else None
        start = time.perf_counter()
        first = worker.ask(protocol.CheckFirstCall(keep_output, baseline.index if baseline else None))
        arm.check_cost = time.perf_counter() - start
        described = first.description
        row.work, row.dtype, row.counters = described.work, described.dtype, described.counters
        arm.output_change = first.differs
        arm.cost = arm.cold = max(first.seconds, 1e-9)
        if self._settings.smoke:
            return {}
        soak = pacing.soak_for(table, self._settings)
        try:
            cost = worker.ask(protocol.Calibrate(run.traits.sample_seconds, soak), 2 * soak + 10 * arm.cold)
        except RowEnded as reason:
            if reason.code == "exception":
                reason.remedy = Note("first-call-only", _FAILS_WHEN_REPEATED)
            raise
        arm.cost, arm.watched = cost.seconds, cost.watched
        arm.first_call_excess, arm.can_fork = cost.first_call_excess, cost.can_fork
        arm.set_up_seconds += max(0.0, first.seconds - cost.seconds)
        return cost.metrics


def _launch_for_probe(run: CaseRun, arm: Arm) -> Launch:
    """That of the first arm with the same libraries, so that an absent GPU does not cost another import of them."""
    alike = (other for other in run.live if other.side is arm.side and other.launch.preload == arm.launch.preload)
    return next(other.launch for other in alike if other.entry.candidate.env == arm.entry.candidate.env)


def _share_interpreters(arms: list[Arm]) -> None:
    """Arms that fork from one interpreter have the same layout and hash seed, so it need not be replaced so often."""
    preload = tuple(dict.fromkeys(name for arm in arms for name in arm.launch.preload))
    if len({replace(arm.launch, preload=()) for arm in arms}) == 1:
        for arm in arms:
            arm.launch = replace(arm.launch, preload=preload)


def _note_first_calls(run: CaseRun) -> None:
    # A borderline arm goes with the others, so that noise cannot set identical sides apart.
    bar = 0.2 if any(arm.first_call_excess > 1 for arm in run.live) else 1
    noted = [arm for arm in run.live if arm.first_call_excess > bar]
    for pair in run.contests:
        # One arm's first call is as slow as all calls of the other, and its later ones take next to nothing.
        quick, slow = sorted(pair, key=lambda arm: arm.cost)
        if slow.cost > max(1e-3, 30 * quick.cost) and slow.cost / 2 < (quick.cold or 0) < 3 * slow.cost:
            noted.append(quick)
    for arm in noted:
        arm.note("first-call-only", _FIRST_CALL_ONLY)


def _record_software(arm: Arm, software: protocol.Software) -> None:
    arm.row.thread_counts, arm.row.runtime = software.thread_counts, software.runtime
    machine = arm.side.result.machine
    machine["python"] = software.python
    machine["libraries"] = dict(sorted((machine["libraries"] | software.libraries).items()))
    machine["blas"] = ", ".join(sorted({*software.blas, *filter(None, (machine["blas"] or "").split(", "))})) or None
    asked, cpus = arm.launch.threads, len(arm.launch.cpus)
    if other := [f"{name} has {count}" for name, count in software.thread_counts.items() if count != asked]:
        arm.note("threads-not-as-asked", f"`threads` is {asked}, but {', '.join(other)}")
    if 0 < cpus < asked:
        arm.note("oversubscribed", f"`threads` is {asked}, but the worker is pinned to {cpus} of the CPUs")
