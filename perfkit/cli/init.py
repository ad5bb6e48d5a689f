"""`init`: write a first suite."""

import contextlib
import os
from pathlib import Path
from typing import Annotated

import typer

from perfkit._errors import PerfkitError
from perfkit._files import write_atomically
from perfkit._quantities import plural
from perfkit.report.model import say
from perfkit.settings import command_line
from perfkit.sides.affected.working_tree import changed_functions, start_of_branch
from perfkit.sides.revisions import resolve, working_root
from perfkit.suite.drafts import PLACEHOLDER, Function, draft_suite

_STARTER = """\
# Measure this suite:                     perfkit run
# Did my uncommitted change slow it down? perfkit ab HEAD

# The smallest benchmark is one statement. Import your own code in `setup`.
[benchmarks.join]
setup = "words = [str(i) for i in range(100)]"
run = "','.join(words)"

# Two candidates on the same inputs, each checked against `expect`. The first is the reference.
[benchmarks.sum_of_squares]
params = { n = [1_000, 100_000] }
inputs.x = "rng.standard_normal(n)"
run.multiply = "(x * x).sum()"
run.dot = "x @ x"
expect = "np.sum(x**2)"
flops = "2 * n"
"""


def init(
    name: Annotated[str, typer.Argument(metavar="FILE", help="The file to write, or its folder.")] = "perfkit.toml",
    against: Annotated[
        str | None,
        typer.Option(metavar="REVISION", help="Look for changes since this; by default the branch's start."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing suite.")] = False,
) -> None:
    """Write a starter suite, with a benchmark for each changed function."""
    path = Path(name)
    if path.is_dir() or name.endswith(("/", os.sep)):
        path /= "perfkit.toml"
    if path.exists() and not force:
        raise PerfkitError(f"{path}: already exists", "add --force to replace it")
    functions = _changed_since(against)
    with contextlib.suppress(OSError):  # writing the file then fails, and names the cause
        path.parent.mkdir(parents=True, exist_ok=True)
    text, suite = draft_suite(functions) if functions else _STARTER, None if path == Path("perfkit.toml") else path
    write_atomically(path, text)
    if functions:
        drafts = f"drafts for {plural(len(functions), 'changed function')}"
        say(f"wrote {path} with {drafts}; replace each {PLACEHOLDER}, and try them with `{command_line('run', suite)}`")
    else:
        say(f"wrote {path}; measure it with `{command_line('run', suite)}`")


def _changed_since(revision: str | None) -> list[Function]:
    root = working_root()
    commit = resolve(f"git:{revision}").commit if revision else start_of_branch(root)
    functions = list(changed_functions(root, commit)) if commit else []
    if revision and not functions:
        raise PerfkitError(f"no function has changed since {revision}", "without --against, init writes an example")
    return functions
