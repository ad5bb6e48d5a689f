import time
from typing import Annotated

import typer

from perfkit._errors import PerfkitError
from perfkit.cli import options, output
from perfkit.settings import Selection, Settings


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
    from perfkit.commands.calibrate import calibrate_machine, calibrate_suite, verify_plans
    from perfkit.report.of_calibration import calibration_page, verification_page
    from perfkit.report.progress import showing_progress
    from perfkit.tuning import store
    from perfkit.tuning.bench import Limits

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
        findings = verify_plans(calibration, observer, limits.cpus) if verify else []
    output.print_page(verification_page(findings) if verify else calibration_page(calibration), format)
    if any(finding.violation for finding in findings):
        raise typer.Exit(output.EXIT_FAILED)
