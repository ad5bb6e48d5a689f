from pathlib import Path
from typing import Annotated

import typer

from perfkit._errors import PerfkitError
from perfkit.cli import options, output
from perfkit.results.model import Status
from perfkit.settings import Recipe, Settings


@options.with_settings
@options.with_recipe
def ab(
    settings: Settings,
    recipe: Recipe,
    base: Annotated[str, typer.Argument(help="A git revision, a directory, an interpreter, or NAME==VERSION.")],
    new: Annotated[
        str | None, typer.Argument(help="The same; by default the working tree.", show_default=False)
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
    """Measure two revisions in turns, and judge them."""
    from perfkit.commands.ab import as_seen_by, run_ab
    from perfkit.commands.contest import Contest
    from perfkit.commands.recording import fresh_path
    from perfkit.judge.comparison import compare
    from perfkit.measure.progress import Observer

    failing = output.read_gate(gate, gate_on)
    loaded = output.open_suite(suite)
    contest = Contest(base, new, recipe)
    if list_only:
        output.print_listing(as_seen_by(loaded, contest, settings, Observer()), settings, format)
        return
    folder = folder or fresh_path(loaded.name, "")
    with output.measuring(format, folder) as observer:
        results = run_ab(
            loaded,
            contest,
            settings,
            observer,
            folder,
            overwrite=force,
            gated=bool(failing),
            affected=affected,
        )
    output.print_results(results, format, details=details)
    output.say(f"saved base.json and new.json in {folder}")
    rows = [row for result in results for row in result.rows]
    if settings.selection.shard and all(row.status is Status.SKIPPED for row in rows):
        return
    if not any(row.status is Status.OK or row.unaffected for row in rows):
        raise PerfkitError("nothing was measured on either side")
    if failing:
        output.exit_by_gate(compare(*results), failing)
