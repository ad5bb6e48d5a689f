"""`init`: write a starter suite."""

import contextlib
import os
from pathlib import Path
from typing import Annotated

import typer

from perfkit._errors import PerfkitError
from perfkit._files import write_atomically
from perfkit.report.model import say
from perfkit.settings import command_line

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
    force: Annotated[bool, typer.Option("--force", help="Replace an existing suite.")] = False,
) -> None:
    """Write a starter suite."""
    path = Path(name)
    if path.is_dir() or name.endswith(("/", os.sep)):
        path /= "perfkit.toml"
    if path.exists() and not force:
        raise PerfkitError(f"{path}: already exists", "add --force to replace it")
    with contextlib.suppress(OSError):  # writing the file then fails, and names the cause
        path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, _STARTER)
    say(f"wrote {path}; measure it with `{command_line('run', None if path == Path('perfkit.toml') else path)}`")
