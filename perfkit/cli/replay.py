"""`replay`: measure again what a result holds."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from perfkit._errors import EXIT_UNABLE
from perfkit.cli import options, output
from perfkit.cli.run import run_suite
from perfkit.engine.engine import Purpose
from perfkit.engine.progress import Observer
from perfkit.engine.recording import fresh_path, restored_settings
from perfkit.processes.cpus import allowed_cpus
from perfkit.report.model import say
from perfkit.results import file
from perfkit.results.loading import load_own
from perfkit.results.model import Result
from perfkit.suite.loading import stored_suite
from perfkit.suite.model import Suite


def replay(
    file: Annotated[str, typer.Argument(help="A result of perfkit.")],
    path: options.Output = None,
    here: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder with the suite's helpers.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask on a terminal before executing it.")] = False,
    force: options.Force = False,
    format: options.FormatOption = options.Format.TABLE,
) -> None:
    """Run the suite stored in a result again, with the same seeds and schedule."""
    original = load_own(file, "replayed")
    suite = stored_suite(original, here)
    say(f"this will execute the code of the suite stored in {file}; replay only files that you trust")
    if not yes and sys.stdin.isatty() and not typer.confirm("Go on?", err=True):
        raise typer.Exit(EXIT_UNABLE)
    path = path or fresh_path(suite.name, ".json")
    with output.measuring(format, path) as observer:
        result = _repeat(original, suite, observer, path, overwrite=force)
    output.print_result(result, format)
    say(f"saved {path}")
    output.exit_by_status(result)


def _repeat(original: Result, suite: Suite, observer: Observer, output: Path, *, overwrite: bool) -> Result:
    for name, digest in suite.helpers.items():
        if original.suite.helpers.get(name) != digest:
            observer.say(f"warning: the helper {name} is not the one that was measured")
    settings = restored_settings(original.settings)
    if not set(settings.cpus or ()) <= set(allowed_cpus()):
        settings = replace(settings, cpus=None)
    result = run_suite(suite, settings, observer, output, overwrite=overwrite, purpose=Purpose(repeats=original))
    stored = {row.key: row.inputs for row in original.rows}
    differing = 0
    for row in result.rows:
        if names := [
            name for name, digest in row.inputs.items() if stored.get(row.key, {}).get(name, digest) != digest
        ]:
            differing += 1
            row.add_note("inputs-differ", f"the hash of {', '.join(names)} differs from the original run's")
            observer.say(f"{row.name}: {row.notes[-1].message}")
    if differing:
        file.save(result, output)
    else:
        observer.say("no input hash differs from the original run's")
    return result
