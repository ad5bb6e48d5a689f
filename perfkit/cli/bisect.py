"""`bisect`: find the commits that changed each case."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from perfkit._errors import EXIT_INTERRUPTED
from perfkit.cli import options, output
from perfkit.engine.two_sides import NamedSides
from perfkit.protocol.metrics import JUDGED, TIME
from perfkit.report.commands import Commands
from perfkit.report.progress import showing_progress
from perfkit.report.tables.bisection import bisection_page
from perfkit.search.bisect import run_bisect
from perfkit.settings import Recipe, Settings

if TYPE_CHECKING:
    Metric = StrEnum
else:
    Metric = StrEnum("Metric", [TIME, *JUDGED])
METRIC_NAMES = ", ".join([TIME, *JUDGED])


@options.with_flags("settings", Settings, unlisted=("smoke",))
@options.with_recipe
def bisect(
    settings: Settings,
    recipe: Recipe,
    good: Annotated[str, typer.Argument(help="A git revision from before the change.")],
    bad: Annotated[str, typer.Argument(help="A git revision from after the change.")] = "HEAD",
    suite: options.SuiteOption = None,
    metric: Annotated[
        Metric | None,
        typer.Option(metavar="NAME", help=f"Follow one of {METRIC_NAMES}; by default the first that differs."),
    ] = None,
    format: options.FormatOption = options.Format.TABLE,
    list_only: options.List = False,
) -> None:
    """Find the commits that changed each case, for better or worse."""
    loaded = output.open_suite(suite)
    if list_only:
        output.print_listing(loaded, settings, format)
        return
    named_sides = NamedSides(good, bad, recipe)
    with showing_progress() as observer:
        bisection = run_bisect(loaded, named_sides, metric and metric.value, settings, observer)
    output.print_page(bisection_page(bisection, Commands(suite, recipe, settings)), format)
    raise typer.Exit(EXIT_INTERRUPTED if bisection.interrupted else 0)
