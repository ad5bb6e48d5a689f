"""The `perfkit` command."""

import functools
import io
import sys
import traceback
from typing import Annotated, Any

import typer

from perfkit import __version__
from perfkit._errors import PerfkitError
from perfkit.cli import (
    ab,
    baseline,
    bisect,
    calibrate,
    ci,
    compare,
    doctor,
    explain,
    history,
    init,
    merge,
    profile,
    replay,
    run,
    show,
    timeit,
)
from perfkit.cli.help import Group
from perfkit.cli.output import EXIT_UNABLE, say
from perfkit.processes.interrupts import ending_as_on_ctrl_c
from perfkit.results.masking import mask_message

app = typer.Typer(
    cls=Group,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _module in (
    timeit, init, run, show, compare, ab, ci, merge, replay, bisect, history, profile, calibrate, explain, doctor
):  # fmt: skip
    app.command()(getattr(_module, _module.__name__.rpartition(".")[2]))
app.add_typer(baseline.app, name="baseline")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"perfkit {__version__}")
        raise typer.Exit


@app.callback()
def _perfkit(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Benchmark tensor ops, solvers and GPU kernels, and learn truthfully whether they got slower."""


@functools.cache
def _command() -> Any:
    """Typer would read every signature again for each command line that one process runs."""
    return typer.main.get_command(app)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A redirected report is UTF-8 on every platform; a terminal shows what it can.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    try:
        with ending_as_on_ctrl_c():
            try:
                _command()(prog_name="perfkit")
            finally:
                sys.stdout.flush()  # so that a report that cannot be written is an error like any other
    except (PerfkitError, OSError) as error:
        say(f"error: {error}")
        sys.exit(EXIT_UNABLE)
    except Exception:  # Python would exit 1, which means a failed gate
        print(mask_message(traceback.format_exc()), file=sys.stderr)
        say("error: this is a fault in perfkit; please report it with the lines above")
        sys.exit(EXIT_UNABLE)
