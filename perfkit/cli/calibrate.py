"""`calibrate`: measure the machine, add a suite's own operations, and verify the plans."""

import datetime
import os
import time
from dataclasses import replace
from typing import Annotated

import typer

from perfkit._errors import EXIT_FAILED, PerfkitError
from perfkit.cli import options, output
from perfkit.engine.progress import Observer
from perfkit.processes.cpus import cache_sizes
from perfkit.report.progress import showing_progress
from perfkit.report.tables.calibration import calibration_page, verification_page
from perfkit.results.model import Result, Status
from perfkit.settings import Selection, Settings
from perfkit.suite.loading import bundled_suites, load_suite
from perfkit.suite.model import Suite
from perfkit.suite.selection import select
from perfkit.tuning import store, verification
from perfkit.tuning.bench import Bench, Limits
from perfkit.tuning.health import state_of
from perfkit.tuning.model import Calibration, Operation
from perfkit.tuning.noise import estimate_noise
from perfkit.tuning.operations import calibrate_operations, fit_uploads
from perfkit.tuning.roofline import copy_cases, find_roofs

OWN_SUITE = "calibration"
_NO_LIMITS = Limits()


@options.with_flags("settings", Settings, "patterns", "candidates", "tags", "params", "cpus", "threads", "budget")
def calibrate(
    settings: Settings,
    suite: Annotated[
        str | None, typer.Argument(help="Add this suite's benchmarks that have a `size`.", show_default=False)
    ] = None,
    show: Annotated[bool, typer.Option("--show", help="Print the stored calibration, and measure nothing.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Test the stored plans on other sizes.")] = False,
    format: options.FormatOption = options.Format.TABLE,
) -> None:
    """Measure this machine: noise, roofs, cost models and crossovers."""
    if show and (verify or suite):
        raise PerfkitError("--show measures nothing", "give it without --verify or a suite")
    if not suite and settings.selection != Selection():
        raise PerfkitError("the selection flags choose from a suite", "name one")
    count, seconds = settings.threads or 1, settings.budget
    limits = Limits(settings.cpus, seconds and time.perf_counter() + seconds)
    if show:
        output.print_page(calibration_page(store.load(count)), format)
        return
    with showing_progress() as observer:
        if suite:
            calibration = calibrate_suite(output.open_suite(suite), settings.selection, count, observer, limits)
        elif verify and store.path_for(store.current_key(count)).exists():
            calibration = store.load(count)
        else:
            calibration = calibrate_machine(count, observer, limits=limits)
        checks = verify_plans(calibration, observer, limits.cpus) if verify else []
    output.print_page(verification_page(checks) if verify else calibration_page(calibration), format)
    if any(check.violation for check in checks):
        raise typer.Exit(EXIT_FAILED)


def calibrate_machine(
    threads: int, observer: Observer, suite: Suite | None = None, limits: Limits = _NO_LIMITS
) -> Calibration:
    """Calibrate this machine, keeping the user's own operations. `suite` stands in for the bundled one."""
    key, caches = store.current_key(threads), cache_sizes()
    store.claim(key)
    bench = Bench(suite or load_suite(bundled_suites()[OWN_SUITE]), threads, observer, limits)
    # Noise is the scatter between blocks, so no budget may cut these short.
    unhurried = replace(bench, limits=Limits(limits.cpus))
    same_code: list[Result] = []

    def measure_noise() -> None:
        """Three times, as far apart as this command allows, so that drift has time to show."""
        observer.say(f"measuring noise, {len(same_code) + 1} of 3")
        same_code.append(unhurried.run(bench.tagged("noise"), rounds=None))
        if faulty := next((row for row in same_code[-1].rows if row.status is not Status.OK), None):
            raise PerfkitError(f"NumPy does not work here: {faulty.notes[0].message}", "see `perfkit doctor`")

    measure_noise()
    observer.say("measuring roofs and operations")
    operation_cases = bench.tagged("operation")
    main = bench.run([*bench.tagged("roof"), *bench.cases(copy_cases(caches)), *operation_cases])
    measure_noise()
    names = {case.benchmark.name for case in operation_cases}
    uploads = fit_uploads(row for row in main.rows if row.benchmark == "upload")
    observer.say("narrowing the crossovers")
    operations = calibrate_operations([r for r in main.rows if r.benchmark in names], OWN_SUITE, uploads, bench.measure)
    measure_noise()
    candidates = dict.fromkeys(row.candidate for row in main.rows)
    calibration = Calibration(
        key,
        datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        main.machine,
        health={name: state_of([row for row in main.rows if row.candidate == name]) for name in candidates},
        noise=estimate_noise(same_code),
        roofs=find_roofs(main.rows, caches, threads),
        operations=_own_operations(threads) | operations,
        uploads=uploads,
    )
    observer.say(f"saved {store.save(calibration)}")
    return calibration


def _own_operations(threads: int) -> dict[str, Operation]:
    try:
        return {name: op for name, op in store.load(threads).operations.items() if op.suite != OWN_SUITE}
    except PerfkitError:
        return {}


def calibrate_suite(
    suite: Suite, selection: Selection, threads: int, observer: Observer, limits: Limits
) -> Calibration:
    cases = [case for case in select(suite, selection) if case.benchmark.table.size]
    if len(cases) < 2:
        raise PerfkitError(f"{suite.origin}: nothing to calibrate", "a benchmark needs `size`, and two sizes or more")
    try:
        calibration = store.load(threads)
    except PerfkitError:
        calibration = calibrate_machine(threads, observer, limits=limits)
    bench = Bench(suite, threads, observer, limits, selection.candidates)
    origin = suite.origin if suite.origin in bundled_suites() else os.path.abspath(suite.origin)
    observer.say(f"measuring {suite.name}")
    operations = calibrate_operations(bench.run(cases).rows, origin, calibration.uploads, bench.measure)
    if not operations:
        raise PerfkitError(f"{suite.origin}: no benchmark has a candidate on the CPU that worked at two sizes")
    calibration = replace(calibration, operations=calibration.operations | operations)
    observer.say(f"saved {store.save(calibration)}")
    return calibration


def verify_plans(
    calibration: Calibration, observer: Observer, cpus: tuple[int, ...] | None = None
) -> list[verification.PlanCheck]:
    points = [(op, params) for op in calibration.operations.values() for params in verification.held_out(op)]
    checks = []
    for origin in dict.fromkeys(op.suite for op, _ in points):
        own = [(op, params) for op, params in points if op.suite == origin]
        bench = Bench(load_suite(bundled_suites().get(origin, origin)), calibration.key.threads, observer, Limits(cpus))
        cases = bench.cases([(op.benchmark, params) for op, params in own])
        cases = [
            replace(case, entries=tuple(entry for entry in case.entries if entry.candidate.name in op.curves))
            for case, (op, _) in zip(cases, own, strict=True)
        ]
        rows = bench.run(cases, blocks=verification.BLOCKS).rows
        for case, (op, _) in zip(cases, own, strict=True):
            checks.append(
                verification.judge_point(calibration, op, [r for r in rows if r.case == case.name], len(points))
            )
    if not any(check.choice for check in checks):
        raise PerfkitError("no size between the calibrated ones could be measured, so nothing was verified")
    return [check for check in checks if check.choice]
