"""`ab`: measure two revisions in turns, and judge them."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from perfkit._errors import PerfkitError
from perfkit.cli import options, output
from perfkit.engine.affected import Change
from perfkit.engine.engine import Purpose, measure
from perfkit.engine.ordinary_tests import ChangeUnderTest
from perfkit.engine.progress import Observer
from perfkit.engine.recording import cases_for, complete_settings, fresh_path, thread_counts
from perfkit.engine.saving import Saver
from perfkit.engine.two_sides import NamedSides, blank_results, stage_sides
from perfkit.judge.comparison import compare
from perfkit.processes.interrupts import shielded
from perfkit.processes.workspace import Workspace
from perfkit.report.model import say
from perfkit.results.model import Result, Status
from perfkit.settings import Recipe, Settings
from perfkit.sides.proof import check_what_ran
from perfkit.suite.model import Suite
from perfkit.tuning.store import roofs_for


@options.with_settings
@options.with_recipe
def ab(
    settings: Settings,
    recipe: Recipe,
    base: Annotated[str, typer.Argument(help="A git revision, a directory, an interpreter, or NAME==VERSION.")],
    new: Annotated[
        str | None, typer.Argument(help="The version to judge; by default the working tree.", show_default=False)
    ] = None,
    suite: options.SuiteOption = None,
    folder: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Where base.json and new.json go.")
    ] = None,
    affected: options.Affected = False,
    force: options.Force = False,
    format: options.FormatOption = options.Format.TABLE,
    details: options.Details = False,
    list_only: options.List = False,
    gate: options.Gate = False,
    gate_on: options.GateOn = None,
) -> None:
    """Measure two versions in turns, and say what got slower. Your checkout is not changed."""
    failing = output.read_gate(gate, gate_on)
    loaded = output.open_suite(suite)
    sides, gated = NamedSides(base, new, recipe), bool(failing)
    if list_only:
        output.print_listing(_as_seen_by(loaded, sides, settings), settings, format)
        return
    folder = folder or fresh_path(loaded.name, "")
    with output.measuring(format, folder) as observer:
        results = run_ab(loaded, sides, settings, observer, folder, overwrite=force, gated=gated, affected=affected)
    output.print_results(results, format, details=details)
    say(f"saved base.json and new.json in {folder}")
    rows = [row for result in results for row in result.rows]
    if settings.selection.shard and all(row.status is Status.SKIPPED for row in rows):
        return
    # With ordinary tests, the report says which changed code was left unmeasured.
    if not (loaded.is_ordinary_tests or any(row.status is Status.OK or row.unaffected for row in rows)):
        raise PerfkitError("nothing was measured on either side")
    if failing:
        output.exit_by_gate(compare(*results), failing)


def run_ab(
    suite: Suite,
    named_sides: NamedSides,
    settings: Settings,
    observer: Observer,
    folder: Path,
    *,
    overwrite: bool = False,
    gated: bool = False,
    affected: bool = False,
) -> tuple[Result, Result]:
    """Make both sides, measure them in turns, and save their results in `folder`."""
    if not suite.is_discovered:
        cases_for(suite, settings)  # a mistake is reported before any build
    settings = complete_settings(settings, suite)
    base, new = results = blank_results(suite, settings)
    saver = Saver({folder / f"{result.side}.json": result for result in results}, observer)
    with saver.reserving(overwrite=overwrite), Workspace() as workspace:
        suite, sides = stage_sides(suite, named_sides, results, workspace, observer)
        change: Change | ChangeUnderTest
        if suite.is_ordinary_tests:
            change, purpose = ChangeUnderTest(sides, settings, observer), Purpose()
            cases = change.select(cases_for(suite, settings))
        else:
            change = Change(suite, sides, settings, observer)
            if affected:
                unsharded = replace(settings, selection=replace(settings.selection, shard=None))
                cases = change.select(cases_for(suite, unsharded), workspace)
            else:
                cases = cases_for(suite, settings)
            purpose = Purpose(unaffected=change.unaffected, reaches=change.reaches)
        for side in sides:
            if side.place.root and not side.dependencies:  # other libraries have other roofs
                side.result.roofs = roofs_for(side.result.machine, thread_counts(cases, settings))

        with saver.finishing():
            runs = measure(suite, cases, sides, settings, workspace, observer, purpose, saver.save)
            with shielded():
                change.describe(runs)
                check_what_ran(suite, sides, cases, gated=gated)
    return base, new


def _as_seen_by(suite: Suite, named_sides: NamedSides, settings: Settings) -> Suite:
    """Return the suite with the benchmarks that `run_ab` would find, for listing them."""
    if not suite.is_discovered:
        return suite
    with Workspace() as workspace:
        suite, _ = stage_sides(suite, named_sides, blank_results(suite, settings), workspace, Observer())
        cases_for(suite, settings)  # it keeps the list, which outlives the trees
        return suite
