from pathlib import Path
from typing import Annotated

import typer

from perfkit.cli import options, output
from perfkit.results.model import Settings, Status


@options.with_settings
def ab(
    settings: Settings,
    base: Annotated[str, typer.Argument(help="A git revision, a directory or a Python interpreter.")],
    new: Annotated[
        str | None, typer.Argument(help="The same; by default the working tree.", show_default=False)
    ] = None,
    suite: Annotated[str | None, typer.Option(help="A TOML file or a bundled name; by default perfkit.toml.")] = None,
    folder: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Where base.json and new.json go.")
    ] = None,
    build: Annotated[str | None, typer.Option(metavar="COMMAND", help="Builds each tree in place, at its top.")] = None,
    import_path: Annotated[
        list[str] | None, typer.Option(metavar="DIR", help="Another folder of each tree to import from.")
    ] = None,
    force: options.Force = False,
    format: options.FormatOption = options.Format.TABLE,
    list_only: options.List = False,
    gate: options.Gate = False,
    gate_on: options.GateOn = None,
) -> None:
    """Measure two revisions in turns, and judge them."""
    from perfkit.api.ab import Contest, run_ab
    from perfkit.api.recording import fresh_path
    from perfkit.api.running import Interrupted
    from perfkit.judge.comparison import compare
    from perfkit.report.progress import showing_progress

    failing = output.read_gate(gate, gate_on)
    loaded = output.open_suite(suite)
    if list_only:
        output.print_listing(loaded, settings, format)
        return
    folder = folder or fresh_path(loaded, "")
    contest = Contest(base, new, build, import_path or ())
    try:
        with showing_progress() as observer:
            results = run_ab(loaded, contest, settings, observer, folder, overwrite=force)
    except Interrupted as interrupt:
        if (folder / "new.json").exists():
            output.print_comparison(compare(interrupt.results[0], interrupt.results[1]), format)
            output.say(f"interrupted; what was measured is in {folder}")
        raise typer.Exit(output.EXIT_INTERRUPTED) from None
    if results[0].rows:  # a shard may have none
        comparison = compare(*results)
        output.print_comparison(comparison, format)
    output.say(f"saved base.json and new.json in {folder}")
    if not results[0].rows:
        return
    if not any(row.status is Status.OK for result in results for row in result.rows):
        output.say("error: nothing was measured on either side")
        raise typer.Exit(output.EXIT_UNABLE)
    output.exit_by_gate(comparison, failing)
