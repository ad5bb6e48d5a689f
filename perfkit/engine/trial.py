"""A case's trial: its inputs are made, and each arm is checked and observed in a process that is not timed.

Checks allocate, and the allocator's history changes timings, so they stay out of the timed processes until the
samples are in.
"""

import contextlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import median_low
from typing import Any

from perfkit.engine import audit
from perfkit.engine.arm_trial import ArmTrials, Pausing, Reaches, exhaust, record_software
from perfkit.engine.arms import Arm, CaseRun
from perfkit.engine.findings import record_findings
from perfkit.engine.launches import in_order, launch_for_probe, mark_exclusive_gpus, share_interpreters
from perfkit.engine.plan import soak_for
from perfkit.engine.state import NUMPY
from perfkit.judge.findings import Kind, kind_of
from perfkit.judge.metrics import judge_metrics
from perfkit.judge.policy import Policy
from perfkit.judge.verdict import CHANGED
from perfkit.processes.nvml import Watch
from perfkit.processes.pool import Launch, Pool
from perfkit.processes.workers import RowEnded
from perfkit.protocol import messages
from perfkit.protocol.messages import Trace
from perfkit.protocol.metrics import JUDGED
from perfkit.protocol.specs import Snippets, first_libraries
from perfkit.results.model import ArrayShape, Reading, Status
from perfkit.suite.model import Suite, definition_hash

# A figure that is read once, such as the memory, is read this many times more before it may count as changed.
_REPEATED_READINGS = 2
# A call that took longer than these seconds is taken to be slow in itself.
_LONGEST_STALL = 0.25
# A longer soak has met a rarer cost if its calls take this many times as long on average.
_RARER_COST = 1.25


class Trials:
    def __init__(
        self, suite: Suite, pool: Pool, nvml: Any, reaches: Reaches | None = None, *, is_for_profile: bool = False
    ) -> None:
        self._is_for_profile = is_for_profile
        self._suite, self._pool, self._nvml = suite, pool, nvml
        self._arm_trials = ArmTrials(pool, self._place_on, reaches, is_for_profile)
        self._probed: dict[object, messages.Device | RowEnded] = {}
        self._preloads: dict[object, tuple[str, ...]] = {}

    def hold(self, run: CaseRun) -> None:
        """Observe the arms, and plan the case."""
        self._probe(run)
        for folder in dict.fromkeys(arm.state.folder for arm in run.live):
            self._prepare_inputs(run, [arm for arm in run.live if arm.state.folder == folder])
        self._pool.prepare([run.start_of(arm, None, self._expected_launch(run, arm)) for arm in run.live])
        self._try_arms(run, tried := run.live)
        tried += [arm for arm in self._fall_back(run) if arm not in tried]
        self._confirm_failures(run, tried)
        if run.live:
            run.make_plan()
            # One arm can need calls to be made in a way in which another has yet to be observed.
            self._try_arms(run, [arm for arm in run.live if not _was_seen_as_planned(arm, run)])
            self._confirm_costs(run)
        for arm in (arm for arm in tried if arm.state.works):
            self._record_definition(run, arm)
        audit.conclude(run, self._pool)
        self._confirm_figures(run, tried)
        share_interpreters([arm for arm in run.live if arm.seen.may_preload and not arm.seen.traits.accelerator])
        mark_exclusive_gpus(run.live)
        if run.live:
            is_soaked = all(arm.seen.calls.soak for arm in run.live if arm.seen.can_be_soaked)
            run.update(watched=soak_for(run.case.benchmark.table, run.settings) if is_soaked else run.state.watched)
            run.make_plan()
            record_findings(run)
        if not run.plan.together:  # the files that its fixtures wrote would be counted against the next cases too
            self._pool.end_templates()

    def watch(self, run: CaseRun, seconds: float, indices: Sequence[int]) -> None:
        """Soak some arms for longer. If that shows anything new, the whole case has its trial again with that soak."""
        run.update(watched=seconds)
        again = self._observe_again(run, indices, seconds)
        if again.live:
            again.make_plan()
            record_findings(again)
        # A benchmark need not bear more calls than it is timed with, so an arm that fails here shows nothing.
        watched = [(run.arms[index], again.arms[index]) for index in set(indices) if again.arms[index].live]
        has_other_plan = bool(again.live and again.plan.totals and not run.plan.totals)
        has_other_plan |= any(_has_met_rarer_cost(arm, now) for arm, now in watched)
        if not has_other_plan and all(_unseen_work(now) <= _unseen_work(arm) for arm, now in watched):
            for arm, now in watched:
                figure = {name: one for name, one in now.state.description.metrics.items() if name == "watched"}
                arm.describe(metrics=arm.state.description.metrics | figure)
            return
        had_totals = run.plan.totals
        run.update(settings=replace(run.settings, soak=seconds))
        for arm in run.live:
            arm.update(notes=())
            arm.observe(is_reached=True)
        self.hold(run)
        if run.plan.totals or had_totals:  # the shorter samples say nothing of the totals
            run.update(blocks=(), effort=replace(run.state.effort, visits=0))
            for arm in run.arms:
                arm.update(processes=())

    def _observe_again(self, run: CaseRun, indices: Iterable[int], soak: float) -> CaseRun:
        """Return a copy of the case in which those arms were observed anew, without any check."""
        again = CaseRun(replace(run.state, settings=replace(run.settings, soak=soak)))
        for arm in (again.arms[index] for index in sorted(set(indices))):
            arm.update(ending=None)
            arm.observe(is_reached=True)
            try:
                exhaust(self._arm_trials.hold(arm, once=run.plan.calls_once, is_checked=False))
            except RowEnded as reason:
                arm.end(reason)
        return again

    def _confirm_costs(self, run: CaseRun) -> None:
        """Observe again an arm that would get fewer calls in a sample because one call of it seemed slow.

        That call may have been stalled. The arm's samples would then be mostly the clock, and pass for a change.
        """
        most_loops = max((arm.state.loops for arm in run.live), default=1)
        doubted = [
            arm
            for arm in run.live
            if arm.state.loops < most_loops and not arm.seen.calls.soak and arm.seen.calls.cost < _LONGEST_STALL
        ]
        again = self._observe_again(run, [arm.index for arm in doubted], 0)
        for arm in doubted:
            cost = min(arm.seen.calls.cost, again.arms[arm.index].seen.calls.cost)
            arm.observe(calls=replace(arm.seen.calls, cost=cost))

    def _confirm_figures(self, run: CaseRun, tried: list[Arm]) -> None:
        """Read again the figures that were read once and could fail a gate, and widen their errors by their spread."""
        working = [arm for arm in tried if arm.state.works]
        doubted = {arm.index for arm in working if not arm.live and not arm.side.result.side}  # for a later comparison
        for arm in working:
            if (base := arm.baseline) in working and base and arm.side.result.side:
                changes = judge_metrics(base.state.description, arm.state.description, Policy(), paired=True)
                if any(
                    changes[name].verdict in CHANGED for name in changes.keys() & {"memory", "device_memory", "tracked"}
                ):
                    doubted |= {base.index, arm.index}
        if not doubted or run.settings.smoke or self._is_for_profile:
            return
        runs = [run, *(self._observe_again(run, doubted, 0) for _ in range(_REPEATED_READINGS))]
        for index in doubted:
            metrics = dict(run.arms[index].state.description.metrics)
            for name in metrics.keys() & JUDGED.keys():
                values = [one.arms[index].state.description.metrics[name].value for one in runs]
                error = max(metrics[name].error or 0, 2 * (max(values) - min(values)))
                metrics[name] = Reading(metrics[name].unit, median_low(values), error)
            run.arms[index].describe(metrics=metrics)

    def _probe(self, run: CaseRun) -> None:
        """Skip the arms whose modules, backend or device are absent, before any input is made for them."""
        for arm in run.live:
            program = arm.entry.program
            if program.backend == "numpy" and not program.requires:
                continue
            key = (id(arm.side), arm.state.launch, program.device, program.requires)
            if key not in self._probed:
                try:
                    with contextlib.closing(run.open(self._pool, arm, launch=launch_for_probe(run, arm))) as worker:
                        self._probed[key] = worker.ask(messages.Probe())
                except RowEnded as reason:
                    self._probed[key] = reason
            if isinstance(found := self._probed[key], RowEnded):
                arm.end(found)
            else:
                self._place_on(arm, found)

    def _place_on(self, arm: Arm, device: messages.Device) -> None:
        arm.update(gpu=Watch(self._nvml, device.identity) if device.identity and self._nvml else None)
        arm.observe(traits=device.traits)

    def _try_arms(self, run: CaseRun, arms: list[Arm]) -> None:
        """Try the arms in order. While one that may overlap is being soaked, the next one begins."""
        with contextlib.ExitStack() as unfinished:
            soaking: Iterable[bool] = ()
            for arm in arms:
                steps = unfinished.enter_context(contextlib.closing(self._try_with_preloads(run, arm, soaking)))
                if may_overlap := next(steps, False):
                    next(steps, None)
                exhaust(soaking)
                soaking = steps
                if not may_overlap:
                    exhaust(steps)
            exhaust(soaking)

    def _fall_back(self, run: CaseRun) -> list[Arm]:
        """Have the base run its own version of each benchmark that did not work there, and return those arms."""
        replaced = []
        # If the new side fails too, the base's version shows whether the change has broken the benchmark. That is
        # not so where the working tree's benchmarks are later than both revisions.
        is_part_of_change = self._suite.base and self._suite.base.own_is_predecessor
        for new in run.arms:
            base, ending = new.baseline, new.state.ending
            if not base or base.state.works or (ending and ending.status is Status.SKIPPED):
                continue
            if not (new.state.works or is_part_of_change):
                base.describe(unlisted=False)
                continue
            if not (own := base.state.fallback):
                continue
            inputs = {"inputs": base.state.description.inputs, "arrays": base.state.description.arrays}
            base.update(**vars(own))
            if own.folder == run.folder and inputs["inputs"]:
                base.describe(**inputs)
            elif base.live:
                self._prepare_inputs(run, [base])
            self._try_arms(run, [base] * base.live)
            self._try_arms(run, [new] * (base.live and new.live))  # its output now has another to be compared with
            replaced.append(base)
        return replaced

    def _record_definition(self, run: CaseRun, arm: Arm) -> None:
        """Hash what an arm ran. The helpers of both sides count, even if their code led them to different ones."""
        candidate, hashes = arm.entry.candidate.name, (arm.state.own_suite or self._suite).helpers
        names = set[str]().union(*(one.state.helpers for one in run.arms if one.entry.candidate.name == candidate))
        arm.describe(definition=definition_hash(arm.state.defined_by, [hashes.get(name, "") for name in names]))

    def _confirm_failures(self, run: CaseRun, tried: list[Arm]) -> None:
        """Try each failed arm again alone, since the cause may have been what another arm or its template holds."""
        working = [arm.state.description.candidate for arm in tried if arm.state.works]
        for arm in tried:
            if not (ending := arm.state.ending) or arm.state.works:
                continue
            has_overlapped = any(other.seen.may_overlap for other in tried if other is not arm)
            if arm.state.description.candidate in working or (has_overlapped and ending.status is not Status.SKIPPED):
                self._pool.end_templates()
                run.update(collision=f"beside another arm, {arm.state.label} failed with: {ending.notes[0].message}")
                arm.update(ending=None)
                self._try_arms(run, [arm])
                arm.observe(excludes_others=True)

    def _prepare_inputs(self, run: CaseRun, arms: list[Arm]) -> None:
        """Make the inputs that some arms share on the last side, whose suite this is, or else on an earlier one."""
        spec, table = arms[0].entry.program.spec, run.case.benchmark.table
        is_own = arms[0].state.is_bases_own and isinstance(spec, Snippets)
        if not ((spec.inputs or spec.expect) if is_own else (table.inputs or table.expect)):
            return
        failures = []
        for arm in {id(arm.side): arm for arm in reversed(arms)}.values():
            # The arm's own interpreter has to start anyway, and serves unless a candidate's variables are set in it.
            launch = arm.state.launch
            if launch.env and not arm.entry.program.spec.payload:
                launch = replace(launch, env=(), preload=NUMPY)
            try:
                with contextlib.closing(run.open(self._pool, arm, launch=launch)) as worker:
                    start = time.perf_counter()
                    inputs, loaded = worker.ask(messages.PrepareInputs())
                    seconds = time.perf_counter() - start
                    run.update(input_seconds=seconds, footprint_of_inputs=(arm.index, worker.ask(Trace())))
            except RowEnded as reason:
                arm.vouch_for(reason.loaded)
                failures.append(reason)
                continue
            arm.vouch_for(loaded)
            arrays = [ArrayShape(tuple(shape), dtype, size) for shape, dtype, size in inputs.arrays]
            for other in arms:
                other.describe(inputs=inputs.hashes, arrays=arrays)
                other.update(helpers=other.state.helpers.union(loaded.helpers))
            return
        for arm in arms:
            arm.end(failures[0])

    def _expected_launch(self, run: CaseRun, arm: Arm) -> Launch:
        """Return the arm's launch, with the libraries that its set-up begins with or has been seen to import."""
        launch, program = arm.state.launch, arm.entry.program
        named = first_libraries(program.spec.setup) if program.kind == "snippets" else []
        return replace(launch, preload=self._preloads.get(_preload_key(run, arm), in_order([*launch.preload, *named])))

    def _try_with_preloads(self, run: CaseRun, arm: Arm, beside: Iterable[bool]) -> Pausing[None]:
        """Try an arm with slow libraries imported before the fork, unless its set-up changes the environment."""
        plain, key = arm.state.launch, _preload_key(run, arm)
        try:
            for launch in dict.fromkeys([self._expected_launch(run, arm), plain]):
                arm.update(launch=launch)
                software = yield from self._arm_trials.hold(arm, once=run.plan.calls_once, beside=beside)
                if software.preloadable is not None:
                    self._preloads[key] = in_order([*launch.preload, *software.preloadable])
                    if self._preloads[key] != launch.preload:  # its set-up did imports that it is spared from now on
                        arm.observe(set_up_seconds=0.0)
                    arm.update(launch=replace(plain, preload=self._preloads[key]))
                    break
            record_software(arm, software)
        except RowEnded as reason:
            arm.end(reason)


def _unseen_work(arm: Arm) -> set[str]:
    return {note.code for note in arm.state.notes if kind_of(note) is Kind.UNSEEN_WORK}


def _has_met_rarer_cost(arm: Arm, watched: Arm) -> bool:
    short, long = arm.seen.calls.soak, watched.seen.calls.soak
    return bool(
        short and long and long.spikes and long.seconds / long.calls > _RARER_COST * short.seconds / short.calls
    )


def _preload_key(run: CaseRun, arm: Arm) -> object:
    setup = arm.entry.program.shared, repr(run.case.benchmark.table.setup)
    return id(arm.side), arm.state.launch, arm.entry.candidate.name, setup


def _was_seen_as_planned(arm: Arm, run: CaseRun) -> bool:
    call_style, plan = arm.seen.call_style, run.plan
    return call_style.reuses_set_up in (None, plan.reuses_set_up) and (call_style.calls_once or not plan.calls_once)
