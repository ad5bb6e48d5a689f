"""`ci`: judge a CI job's change, and write every report."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from perfkit._errors import EXIT_UNABLE, PerfkitError
from perfkit.cli import options, output
from perfkit.cli.ab import run_ab
from perfkit.cli.baseline import DEFAULT_FOLDER, Folder, check_against_baseline
from perfkit.engine.progress import Observer
from perfkit.engine.two_sides import NamedSides
from perfkit.judge.comparison import Comparison, compare
from perfkit.report import publishing
from perfkit.report.model import say
from perfkit.report.pages import page_of
from perfkit.results.model import Status
from perfkit.settings import Recipe, Settings, changed_flags
from perfkit.sides.job_base import UnknownBase, find_base
from perfkit.suite.loading import load_suite
from perfkit.suite.model import Suite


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
    failing, own_folder = output.read_gate(gate, gate_on), None
    unused = ["--base"] * bool(base) + ["--affected"] * affected + [flag.name for flag, _ in changed_flags(recipe)]
    if baseline and unused:
        say(f"warning: --baseline measures the project as it stands, and ignores {', '.join(unused)}")

    def judge(loaded: Suite, observer: Observer) -> Comparison | None:
        """Return the comparison, or None for a shard with nothing to measure."""
        if baseline:
            path = folder / "new.json"
            return check_against_baseline(loaded, settings, observer, baselines_folder, path, overwrite=True)
        sides, gated = NamedSides(find_base(base, loaded), None, recipe), bool(failing)
        results = run_ab(loaded, sides, settings, observer, folder, overwrite=True, gated=gated, affected=affected)
        is_empty = all(row.status is Status.SKIPPED and not row.unaffected for one in results for row in one.rows)
        return None if is_empty and settings.selection.shard else compare(*results)

    with contextlib.ExitStack() as reserved:
        try:
            own_folder = reserved.enter_context(publishing.report_folder(folder, overwrite=force))
            loaded = output.open_suite(suite)
            with output.measuring(options.Format.TABLE, folder) as observer:
                comparison = judge(loaded, observer)
            if not comparison:
                say("this shard has nothing to measure")
                return
            publishing.publish(page := page_of(comparison), folder)
            output.print_page(page, options.Format.TABLE)
        except publishing.FolderInUse:
            raise  # a mistake in the flags, which no job should pass in silence
        except (PerfkitError, OSError) as error:
            say(f"error: {error}")
            publishing.publish_failure(str(error), own_folder)
            raise typer.Exit(EXIT_UNABLE if failing or isinstance(error, UnknownBase) else 0) from None
    output.exit_by_gate(comparison, failing)
