"""`replay`: measure again what a result holds."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from perfkit.cli import options, output
from perfkit.cli.run import run_suite
from perfkit.engine.engine import Purpose
from perfkit.engine.recording import fresh_path, restored_settings
from perfkit.processes.cpus import allowed_cpus
from perfkit.report.model import say
from perfkit.results.file import save
from perfkit.results.loading import load_own
from perfkit.results.model import Result
from perfkit.suite.loading import stored_suite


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
    warning = f"this will execute the code of the suite stored in {file}; replay only files that you trust"
    output.ask_before_executing(warning, yes=yes)
    for name, digest in suite.helpers.items():
        if original.suite.helpers.get(name) != digest:
            say(f"warning: the helper {name} is not the one that was measured")
    settings = restored_settings(original.settings)
    if not set(settings.cpus or ()) <= set(allowed_cpus()):
        settings = replace(settings, cpus=None)
    path = path or fresh_path(suite.name, ".json")
    with output.measuring(format, path) as observer:
        result = run_suite(suite, settings, observer, path, overwrite=force, purpose=Purpose(repeats=original))
    if _note_other_inputs(original, result):
        save(result, path)
    else:
        say("no input hash differs from the original run's")
    output.finish_run(result, path, format)


def _note_other_inputs(original: Result, result: Result) -> bool:
    """Add a note to each row whose inputs differ from the original's, and return whether there is such a row."""
    stored, differs = {row.key: row.inputs for row in original.rows}, False
    for row in result.rows:
        before = stored.get(row.key, {})
        if names := [name for name, digest in row.inputs.items() if before.get(name, digest) != digest]:
            differs = True
            row.add_note("inputs-differ", f"the hash of {', '.join(names)} differs from the original run's")
            say(f"{row.name}: {row.notes[-1].message}")
    return differs
