import sys
from pathlib import Path
from typing import Annotated

import typer

from perfkit.cli import options, output


def replay(
    file: Annotated[str, typer.Argument(help="A result of perfkit.")],
    path: options.Output = None,
    here: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder with the suite's helpers.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask on a terminal before executing it.")] = False,
    force: options.Force = False,
    format: options.FormatOption = options.Format.TABLE,
) -> None:
    """Run the suite stored in a result again, with the same seeds and schedule."""
    from perfkit.commands import rerunning
    from perfkit.commands.recording import fresh_path

    original = rerunning.load_own(file, "replayed")
    suite = rerunning.stored_suite(original, here)
    output.say(f"this will execute the code of the suite stored in {file}; replay only files that you trust")
    if not yes and sys.stdin.isatty() and not typer.confirm("Go on?", err=True):
        raise typer.Exit(output.EXIT_UNABLE)
    path = path or fresh_path(suite.name, ".json")
    with output.measuring(format, path) as observer:
        result = rerunning.replay(original, suite, observer, path, overwrite=force)
    output.print_result(result, format)
    output.say(f"saved {path}")
    output.exit_by_status(result)
