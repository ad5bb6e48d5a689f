"""`history`: show each case's trend over revisions or saved results."""

from pathlib import Path
from typing import Annotated

import typer

from perfkit._errors import EXIT_INTERRUPTED, PerfkitError
from perfkit.cli import options, output
from perfkit.cli.bisect import METRIC_NAMES, Metric
from perfkit.report.commands import Commands, commands_for
from perfkit.report.progress import showing_progress
from perfkit.report.tables.history import history_page
from perfkit.search.history import measure_history
from perfkit.search.saved_history import read_history
from perfkit.settings import Recipe, Settings


@options.with_flags("settings", Settings, unlisted=("smoke",))
@options.with_recipe
def history(
    settings: Settings,
    recipe: Recipe,
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="RANGE_OR_FILES...",
            help="A range such as v1.0..HEAD, revisions, a glob of tags such as 'v2.*', or saved results and folders.",
        ),
    ],
    steps: Annotated[
        int | None, typer.Option(min=2, metavar="N", help="How many revisions to measure; by default 12 of a range.")
    ] = None,
    suite: options.SuiteOption = None,
    metric: Annotated[Metric | None, typer.Option(metavar="NAME", help=f"Show one of {METRIC_NAMES}.")] = None,
    format: options.FormatOption = options.Format.TABLE,
) -> None:
    """Show each case's trend and steps over revisions that take turns, or over saved results."""
    name = metric and metric.value
    missing = [target for target in targets if not Path(target).exists()]
    if not missing:
        if steps:
            raise PerfkitError("--steps is for revisions, and these are saved results", "write a revision as git:NAME")
        found = read_history(list(map(Path, targets)), name, settings)
    elif len(missing) < len(targets) or missing[0].endswith((".json", "/")):
        raise PerfkitError(f"{missing[0]}: no such file or folder", "give either saved results or revisions")
    else:
        loaded = output.open_suite(suite)
        with showing_progress() as observer:
            found = measure_history(loaded, targets, steps, recipe, name, settings, observer)
    commands = Commands(suite, recipe, settings)
    if found.latest and found.latest.tool == "perfkit" and not suite:
        commands = commands_for(found.latest, settings.threshold)
    output.print_page(history_page(found, commands), format)
    raise typer.Exit(EXIT_INTERRUPTED if found.interrupted else 0)
