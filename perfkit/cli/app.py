"""The `perfkit` command. Only the file of the command that is asked for is imported, so that `--help` is quick."""

import functools
import importlib
import io
import sys
import traceback
from typing import Annotated, Any

import typer

from perfkit import __version__
from perfkit._errors import EXIT_UNABLE, PerfkitError
from perfkit.cli.options import Group
from perfkit.processes.interrupts import ending_as_on_ctrl_c
from perfkit.report.model import say
from perfkit.results.masking import mask_message

# Each is a function or a group of that name, in the file of that name.
COMMANDS = {
    "timeit": "Say which of several Python statements is quicker.",
    "init": "Write a starter suite.",
    "run": "Measure a suite.",
    "show": "Report a saved result.",
    "compare": "Judge two saved results.",
    "ab": "Measure two revisions in turns, and judge them.",
    "ci": "Judge a CI job's change, and write every report.",
    "merge": "Join the shards of a run, or several runs of one suite.",
    "replay": "Run the suite stored in a result again, with the same seeds and schedule.",
    "bisect": "Find the commits that changed each case, for better or worse.",
    "history": "Show each case's trend and steps over revisions that take turns, or over saved results.",
    "profile": "Show the hot spots of one case and save its profile, or show which functions changed since a revision.",
    "calibrate": "Measure this machine: noise, roofs, cost models and crossovers.",
    "explain": "Say which backend wins at a size, and why.",
    "doctor": "Check each backend, and list this machine's sources of noise. It changes nothing.",
    "baseline": "Keep results under version control, one folder for each machine.",
}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"perfkit {__version__}")
        raise typer.Exit


def _perfkit(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Benchmark tensor ops, solvers and GPU kernels, and learn truthfully whether they got slower."""


@functools.cache
def command_group(*wanted: str) -> Any:
    """Return the whole command line. The commands that are not `wanted` have only their line in the help."""
    app = typer.Typer(
        cls=Group,
        callback=_perfkit,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, summary in COMMANDS.items():
        if name not in wanted:
            app.command(name, help=summary)(lambda: None)
        elif isinstance(command := getattr(importlib.import_module(f"perfkit.cli.{name}"), name), typer.Typer):
            app.add_typer(command, name=name, help=summary)
        else:
            app.command()(command)
    return typer.main.get_command(app)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A redirected report is UTF-8 on every platform; a terminal shows what it can.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    try:
        with ending_as_on_ctrl_c():
            try:
                command_group(*(word for word in sys.argv[1:3] if word in COMMANDS))(prog_name="perfkit")
            finally:
                sys.stdout.flush()  # so that a report that cannot be written is an error like any other
    except (PerfkitError, OSError) as error:
        say(f"error: {error}")
        sys.exit(EXIT_UNABLE)
    except Exception:  # Python would exit 1, which means a failed gate
        print(mask_message(traceback.format_exc()), file=sys.stderr)
        say("error: this is a fault in perfkit; please report it with the lines above")
        sys.exit(EXIT_UNABLE)
