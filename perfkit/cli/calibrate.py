"""`calibrate`: measure the machine, add a suite's own operations, and verify the plans."""

import datetime
import os
import time
from dataclasses import replace
from typing import Annotated

import typer

from perfkit._errors import EXIT_FAILED, PerfkitError
from perfkit.cli import options, output
from perfkit.processes.cpus import cache_sizes
from perfkit.report.progress import showing_progress
from perfkit.report.tables.calibration import calibration_page, verification_page
from perfkit.results.model import Result, Status
from perfkit.settings import Selection, Settings
from perfkit.suite.loading import bundled_suites, load_suite
from perfkit.suite.model import Suite
from perfkit.suite.selection import select
from perfkit.tuning import store
from perfkit.tuning.bench import Bench
from perfkit.tuning.health import state_of
from perfkit.tuning.model import Calibration
from perfkit.tuning.noise import estimate_noise
from perfkit.tuning.operations import calibrate_operations, fit_uploads
from perfkit.tuning.roofline import copy_cases, find_roofs
from perfkit.tuning.verification import verify_plans

OWN_SUITE = "calibration"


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
    threads, deadline = settings.threads or 1, settings.budget and time.perf_counter() + settings.budget
    if show:
        output.print_page(calibration_page(store.load(threads)), format)
        return
    with showing_progress() as observer:
        bench = Bench(load_suite(bundled_suites()[OWN_SUITE]), observer, threads, settings.cpus, deadline)
        if suite:
            calibration = calibrate_suite(output.open_suite(suite), settings.selection, bench)
        elif verify and store.path_for(store.current_key(threads)).exists():
            calibration = store.load(threads)
        else:
            calibration = calibrate_machine(bench)
        checks = verify_plans(calibration, bench) if verify else []
    output.print_page(verification_page(checks) if verify else calibration_page(calibration), format)
    if any(check.violation for check in checks):
        raise typer.Exit(EXIT_FAILED)


def calibrate_machine(bench: Bench) -> Calibration:
    """Calibrate this machine with the bench's suite, and keep the operations that the user added."""
    key, caches, observer = store.current_key(bench.threads), cache_sizes(), bench.observer
    store.claim(key)
    same_code: list[Result] = []

    def measure_noise() -> None:
        """Take one of three readings, which lie as far apart as possible so that drift has time to show."""
        observer.say(f"measuring noise, {len(same_code) + 1} of 3")
        # Noise is the scatter between blocks, so no budget may cut these short.
        same_code.append(replace(bench, deadline=None).run(bench.tagged("noise"), rounds=None))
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
    if isinstance(earlier := store.load_or_reason(bench.threads), Calibration):
        operations = {name: op for name, op in earlier.operations.items() if op.suite != OWN_SUITE} | operations
    candidates = dict.fromkeys(row.candidate for row in main.rows)
    calibration = Calibration(
        key,
        datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        main.machine,
        health={name: state_of([row for row in main.rows if row.candidate == name]) for name in candidates},
        noise=estimate_noise(same_code),
        roofs=find_roofs(main.rows, caches, bench.threads),
        operations=operations,
        uploads=uploads,
    )
    observer.say(f"saved {store.save(calibration)}")
    return calibration


def calibrate_suite(suite: Suite, selection: Selection, bench: Bench) -> Calibration:
    """Add a suite's operations to the calibration. A machine without one is first calibrated on `bench`."""
    cases = [case for case in select(suite, selection) if case.benchmark.table.size]
    if len(cases) < 2:
        raise PerfkitError(f"{suite.origin}: nothing to calibrate", "a benchmark needs `size`, and two sizes or more")
    if isinstance(calibration := store.load_or_reason(bench.threads), str):
        calibration = calibrate_machine(bench)
    bench, observer = replace(bench, suite=suite, candidates=selection.candidates), bench.observer
    origin = suite.origin if suite.origin in bundled_suites() else os.path.abspath(suite.origin)
    observer.say(f"measuring {suite.name}")
    operations = calibrate_operations(bench.run(cases).rows, origin, calibration.uploads, bench.measure)
    if not operations:
        raise PerfkitError(f"{suite.origin}: no benchmark has a candidate on the CPU that worked at two sizes")
    calibration = replace(calibration, operations=calibration.operations | operations)
    observer.say(f"saved {store.save(calibration)}")
    return calibration
