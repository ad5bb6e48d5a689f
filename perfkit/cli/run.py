from typing import Annotated

import typer

from perfkit.cli import options, output
from perfkit.settings import Settings, command_line


@options.with_settings
def run(
    settings: Settings,
    suite: options.SuiteArgument = None,
    solution: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="For kernelbench:TASK, a solution or a folder of them.")
    ] = None,
    path: options.Output = None,
    force: options.Force = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish the interrupted run that -o names, or the last.")
    ] = False,
    format: options.FormatOption = options.Format.TABLE,
    details: options.Details = False,
    list_only: options.List = False,
) -> None:
    """Measure a suite."""
    from perfkit.commands import rerunning
    from perfkit.commands.recording import fresh_path
    from perfkit.commands.run import run_suite

    if resume and not path:
        path = rerunning.last_interrupted(output.open_suite(suite, solution or ()))
    earlier = rerunning.load_own(path, "resumed") if resume and path and path.exists() else None
    loaded = output.open_suite(suite or (earlier.suite.source if earlier else None), solution or ())
    if list_only:
        output.print_listing(loaded, settings, format)
        return
    path = path or fresh_path(loaded.name, ".json")
    solutions = [word for one in solution or () for word in ("--solution", one)]
    with output.measuring(format, path, command_line("run", suite, *solutions, "--resume", "-o", path)) as observer:
        if earlier:
            result = rerunning.resume(loaded, settings, observer, path, earlier)
        else:
            result = run_suite(loaded, settings, observer, path, overwrite=force)
    output.print_result(result, format, details=details)
    output.say(f"saved {path}")
    output.exit_by_status(result)
