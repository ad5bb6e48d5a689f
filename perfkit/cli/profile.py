"""`profile`: show where a case's time goes, or where it changed."""

from typing import Annotated

import typer

from perfkit._errors import EXIT_INTERRUPTED, PerfkitError
from perfkit.cli import options, output
from perfkit.engine.recording import fresh_path
from perfkit.engine.two_sides import NamedSides
from perfkit.report.model import say
from perfkit.report.progress import showing_progress
from perfkit.report.tables.profiles import profiles_page
from perfkit.report.tables.tools import profile_page
from perfkit.search.profile import find_hot_spots
from perfkit.search.profile_against import compare_profiles
from perfkit.settings import Recipe, Settings, changed_flags


@options.with_flags("settings", Settings, unlisted=("smoke", "shard", "jobs"))
@options.with_recipe
def profile(
    settings: Settings,
    recipe: Recipe,
    suite: options.SuiteArgument = None,
    against: Annotated[
        str | None, typer.Option(metavar="REV", help="Show what changed since this revision, directory or interpreter.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="REV", help="The new side of --against; by default the working tree.")
    ] = None,
    named_suite: Annotated[str | None, typer.Option("--suite", help="The same as SUITE.")] = None,
    native: Annotated[
        bool, typer.Option("--native", help="Show C, Cython and Rust functions too, with py-spy.")
    ] = False,
    path: options.Output = None,
    force: options.Force = False,
    format: options.FormatOption = options.Format.TABLE,
) -> None:
    """Show the hot spots of one case and save its profile, or show which functions changed since a revision."""
    if not against and (given := ["--at"] * bool(at) + [flag.name for flag, _ in changed_flags(recipe)]):
        raise PerfkitError(f"these flags need --against: {', '.join(given)}")
    if against and path:
        raise PerfkitError("--against saves no profile", "keep its report with `--format html > FILE`")
    if suite and named_suite:
        raise PerfkitError("--suite is given together with another suite or a command", "give only one")
    loaded = output.open_suite(suite or named_suite)
    if against:
        named_sides = NamedSides(against, at, recipe)
        with showing_progress() as observer:
            comparison = compare_profiles(loaded, named_sides, settings, observer, native=native)
        output.print_page(profiles_page(comparison), format)
        raise typer.Exit(EXIT_INTERRUPTED if comparison.interrupted else 0)
    path = path or fresh_path(loaded.name, ".prof")
    with showing_progress() as observer:
        name, spots = find_hot_spots(loaded, settings, observer, path, overwrite=force, native=native)
    output.print_page(profile_page(name, spots), format)
    say(f"saved {path}; pstats, snakeviz and tuna open it")
