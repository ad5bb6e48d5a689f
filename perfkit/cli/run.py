from pathlib import Path
from typing import Annotated

import typer

from perfkit.cli import options, output
from perfkit.results.model import Settings


@options.with_settings
def run(
    settings: Settings,
    suite: options.SuiteArgument = None,
    path: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Where to save; by default under perfkit-results/."),
    ] = None,
    force: options.Force = False,
    format: options.FormatOption = options.Format.TABLE,
    details: options.Details = False,
    list_only: options.List = False,
) -> None:
    """Measure a suite."""
    from perfkit.api.recording import fresh_path
    from perfkit.api.running import Interrupted, run_suite
    from perfkit.report.progress import showing_progress

    loaded = output.open_suite(suite)
    if list_only:
        output.print_listing(loaded, settings, format)
        return
    path = path or fresh_path(loaded, ".json")
    try:
        with showing_progress() as observer:
            result = run_suite(loaded, settings, observer, path, overwrite=force)
    except Interrupted as interrupt:
        if path.exists():
            output.print_result(interrupt.results[0], format)
            output.say(f"interrupted; what was measured is in {path}")
        raise typer.Exit(output.EXIT_INTERRUPTED) from None
    output.print_result(result, format, details=details)
    output.say(f"saved {path}")
    output.exit_by_status(result)
