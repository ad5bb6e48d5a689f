"""`ci`: judge a CI job's change, and write every report."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from perfkit._errors import EXIT_UNABLE, PerfkitError
from perfkit.cli import options, output
from perfkit.cli.ab import run_ab
from perfkit.cli.baseline import DEFAULT_FOLDER, Folder, check_against_baseline
from perfkit.engine.two_sides import NamedSides
from perfkit.judge.comparison import compare
from perfkit.report import publishing
from perfkit.report.model import say
from perfkit.report.pages import comparison_page
from perfkit.results.model import Status
from perfkit.settings import Recipe, Settings, changed_flags
from perfkit.sides.job_base import UnknownBase, find_base
from perfkit.suite.loading import load_suite


@options.with_settings
@options.with_recipe
def ci(
    settings: Settings,
    recipe: Recipe,
    suite: options.SuiteOption = None,
    base: Annotated[
        str | None,
        typer.Option(metavar="REVISION", help="Compare with this revision; by default the base of the job's change."),
    ] = None,
    baseline: Annotated[bool, typer.Option("--baseline", help="Compare with this machine's baseline instead.")] = False,
    baselines_folder: Folder = DEFAULT_FOLDER,
    folder: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIR", help="Write results and reports here, in place of earlier ones."),
    ] = Path("perfkit-results/ci"),
    force: Annotated[bool, typer.Option("--force", help="Replace files there that no earlier job wrote.")] = False,
    fetch_only: Annotated[
        bool, typer.Option("--fetch-only", help="Fetch the base and print it, so that no later step needs credentials.")
    ] = False,
    affected: options.Affected = False,
    gate: options.Gate = False,
    gate_on: options.GateOn = None,
) -> None:
    """Judge a CI job's change, and write every report.

    Without --gate, the job passes even if nothing could be measured.
    """
    if fetch_only:
        print("" if baseline else find_base(base, load_suite(suite)))
        return
    failing = output.read_gate(gate, gate_on)
    reserved, owns_folder = contextlib.ExitStack(), False
    try:
        reserved.enter_context(publishing.report_folder(folder, overwrite=force))
        owns_folder = True
        loaded = output.open_suite(suite)
        with output.measuring(options.Format.TABLE, folder) as observer:
            if baseline:
                if unused := ", ".join(
                    ["--base"] * bool(base)
                    + ["--affected"] * affected
                    + [flag.name for flag, _ in changed_flags(recipe)]
                ):
                    say(f"warning: --baseline measures the project as it stands, and ignores {unused}")
                path = folder / "new.json"
                comparison = check_against_baseline(loaded, settings, observer, baselines_folder, path, overwrite=True)
            else:
                named_sides = NamedSides(find_base(base, loaded), None, recipe)
                results = run_ab(
                    loaded,
                    named_sides,
                    settings,
                    observer,
                    folder,
                    overwrite=True,
                    gated=bool(failing),
                    affected=affected,
                )
                if settings.selection.shard and all(
                    row.status is Status.SKIPPED and not row.unaffected for r in results for row in r.rows
                ):
                    say("this shard has nothing to measure")
                    return
                comparison = compare(*results)
        page = comparison_page(comparison)
        publishing.publish(page, folder)
        output.print_page(page, options.Format.TABLE)
    except publishing.FolderInUse:
        raise  # a mistake in the flags, which no job should pass in silence
    except (PerfkitError, OSError) as error:
        say(f"error: {error}")
        publishing.publish_failure(str(error), folder if owns_folder else None)
        raise typer.Exit(EXIT_UNABLE if failing or isinstance(error, UnknownBase) else 0) from None
    finally:
        reserved.close()
    output.exit_by_gate(comparison, failing)
