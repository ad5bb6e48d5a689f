"""A case's trial: its inputs are made, and each arm is checked and calibrated in a process that is not timed.

Checks allocate, and the allocator's history changes timings, so they stay out of the timed processes until the
samples are in.
"""

import contextlib
import time
from dataclasses import replace
from typing import Any

from perfkit.machine.nvml import Watch
from perfkit.measure import kernel_caches, pacing
from perfkit.measure.arms import Arm, CaseRun
from perfkit.measure.pool import Pool
from perfkit.measure.provenance import check_provenance
from perfkit.measure.workers import RowEnded, Worker
from perfkit.results.model import ArrayShape, Settings
from perfkit.suite.model import Suite, definition_hash
from perfkit.worker.protocol import Message


class Trials:
    def __init__(self, suite: Suite, settings: Settings, pool: Pool, nvml: Any) -> None:
        self._nvml = nvml
        self._suite, self._settings, self._pool = suite, settings, pool
        self._probed: dict[object, Message | RowEnded] = {}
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
                    with contextlib.closing(run.open(self._pool, arm)) as worker:
                        self._probed[key] = worker.ask("opening the backend", "probe", threads=arm.launch.threads)
                except RowEnded as reason:
                    self._probed[key] = reason
            if isinstance(found := self._probed[key], RowEnded):
                arm.end(found)
            elif found and self._nvml:
                arm.gpu = Watch(self._nvml, found)

    def hold(self, run: CaseRun) -> None:
        self.probe(run)
        self._prepare_inputs(run)
        for arm in run.live:
            run.choose_baselines()
            try:
                self._try_with_preloads(run, arm)
            except RowEnded as reason:
                check_provenance(arm, reason.reply)
                arm.end(reason)
        run.choose_baselines()
        for arm in run.live:
            # Both sides ran one suite, even if their code led them to different helpers.
            helpers = set().union(*(other.helpers for other in run.arms if other.entry is arm.entry))
            arm.row.definition = definition_hash(arm.entry, [self._suite.helpers[name] for name in helpers])
            if not self._settings.smoke:
                arm.loops = arm.scripted_loops or pacing.loops_for(
                    arm.cost, arm.baseline.cost if arm.baseline else None, on_gpu=run.on_gpu
                )

    def _prepare_inputs(self, run: CaseRun) -> None:
        """On the new side, whose suite this is, or else on the other."""
        arms = run.live
        if not arms or not (arms[0].entry.program.inputs or arms[0].entry.program.expect):
            return
        failures = []
        for arm in {id(arm.side): arm for arm in reversed(arms)}.values():
            launch = replace(arm.launch, env=(), preload=("numpy",))
            try:
                with contextlib.closing(run.open(self._pool, arm, launch=launch)) as worker:
                    reply = worker.ask("making the inputs and `expect`", "prepare")
            except RowEnded as reason:
                check_provenance(arm, reason.reply)
                failures.append(reason)
                continue
            check_provenance(arm, reply)
            for other in arms:
                other.row.inputs = reply["hashes"]
                other.row.arrays = [ArrayShape(tuple(a["shape"]), a["dtype"], a["bytes"]) for a in reply["arrays"]]
                other.helpers.update(reply["helpers"])
            return
        for arm in arms:
            arm.end(failures[0])

    def _try_with_preloads(self, run: CaseRun, arm: Arm) -> None:
        """Libraries that a set-up turns out to import are imported before the fork from then on.

        That is unless the set-up changes the environment, which they may have to see.
        """
        plain, key = arm.launch, (arm.launch, arm.entry.program.setup)
        for preload in dict.fromkeys([self._preloads.get(key, plain.preload), plain.preload]):
            arm.launch = replace(plain, preload=preload)
            kernel_caches.empty(run.folder.parent, arm.side.result.side, arm.entry.program)
            with contextlib.closing(run.open(self._pool, arm)) as worker:
                report = self._try_arm(run, arm, worker)
            if not report["changed_environment"]:
                self._preloads[key] = tuple(dict.fromkeys([*preload, *report["preloadable"]]))
                arm.launch = replace(plain, preload=self._preloads[key])
                break
        _take_report(arm, report)

    def _try_arm(self, run: CaseRun, arm: Arm, worker: Worker) -> Message:
        program, row = arm.entry.program, arm.row
        arm.set_up(worker)
        worker.ask("evaluating `expect`", "prepare_checks")
        checked = program.expect or (program.check and not arm.side.result.side)
        compared = len(run.live) > 1 and not run.case.benchmark.table.random
        baseline = arm.baseline if arm.baseline and arm.baseline.live and not checked else None
        start = time.perf_counter()
        first = worker.ask(
            "the first call or its check",
            "checked_first_call",
            keep_output=compared and not program.expect,
            compare_with=baseline and baseline.index,
        )
        arm.check_cost = time.perf_counter() - start
        row.work, row.dtype = first["work"], first["dtype"]
        row.counters = {k: arm.side.scrub(v) if isinstance(v, str) else v for k, v in first["counters"].items()}
        if baseline and first["differs"]:
            other = "the base side" if arm.side.result.side else baseline.row.candidate
            arm.note("outputs-differ", f"against {other}, {first['differs']}; if by design, set `random = true`")
        arm.cost = arm.cold = max(first["seconds"], 1e-9)
        if not self._settings.smoke:
            calibration = worker.ask(
                "calibration", "calibrate", sample_seconds=pacing.sample_seconds(on_gpu=run.on_gpu)
            )
            arm.cost, row.peak_memory = calibration["cost"], calibration["peak_memory"]
            row.device_memory = calibration["device_memory"]
        return worker.ask("looking at the inputs", "report")


def _take_report(arm: Arm, report: Message) -> None:
    check_provenance(arm, report)
    arm.helpers.update(report["helpers"])
    arm.row.thread_counts, arm.row.runtime = report["thread_counts"], report["runtime"]
    arm.learn(report["findings"])
    if report["unfenced"]:
        arm.note("unfenced", 'this CPU row used CUDA, which nothing waits for; give its candidate `device = "cuda"`')
    if arm.row.cache == "cold" and not arm.row.on_gpu:
        arm.note("cache-not-flushed", '`cache = "cold"` flushes only a GPU\'s cache, so this time is a warm one')
    machine = arm.side.result.machine
    machine["python"] = report["python"]
    machine["libraries"] = dict(sorted((machine["libraries"] | report["libraries"]).items()))
    machine["blas"] = ", ".join(sorted({*report["blas"], *filter(None, (machine["blas"] or "").split(", "))})) or None
    if changed := report["changed_inputs"]:
        arm.note(
            "inputs-changed",
            f"the calls changed {', '.join(changed)}, so later calls may do other work than the first; "
            "restore it in `before`, or set `stateful = true` if that is meant",
        )
    asked, cpus = arm.launch.threads, len(arm.launch.cpus)
    if other := [f"{name} has {count}" for name, count in report["thread_counts"].items() if count != asked]:
        arm.note("threads-not-as-asked", f"`threads` is {asked}, but {', '.join(other)}")
    if 0 < cpus < asked:
        arm.note("oversubscribed", f"`threads` is {asked}, but the worker is pinned to {cpus} of the CPUs")
