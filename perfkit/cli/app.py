"""The `perfkit` command. Only the file of the command that is asked for is imported, so that `--help` is quick."""

import functools
import importlib
import io
import os
import sys
import traceback
from typing import Annotated, Any, NamedTuple

import typer

from perfkit import __version__
from perfkit._errors import EXIT_UNABLE, PerfkitError
from perfkit.cli import options
from perfkit.processes.interrupts import ending_as_on_ctrl_c
from perfkit.report.model import say
from perfkit.results.masking import mask_message


class Listing(NamedTuple):
    """How the help presents a command."""

    task: str
    summary: str
    example: str


_JUDGE, _CAUSE, _SAVED, _MACHINE = "Judge a change", "Find the cause", "Work with saved results", "Know the machine"
# Each is a function or a group of that name, in the file of that name.
COMMANDS = {
    "ab": Listing(_JUDGE, "Measure two versions in turns, and say what got slower.", "ab main --suite benchmarks"),
    "timeit": Listing(
        _JUDGE, "Say which of several Python statements is quicker.", 'timeit -s "x = 3.0" "x ** 2" "x * x"'
    ),
    "ci": Listing(_JUDGE, "Judge a CI job's change, and write every report.", "ci --base origin/main --gate"),
    "init": Listing(_JUDGE, "Write a starter suite, with a benchmark for each changed function.", "init"),
    "profile": Listing(
        _CAUSE, "Name the function that got slower, or the hot spots.", "profile -k parse --against main"
    ),
    "bisect": Listing(_CAUSE, "Find the commits that changed each case.", "bisect v1.0 -k parse"),
    "history": Listing(_CAUSE, "Show each case's trend over revisions or saved results.", "history v1.0..HEAD"),
    "run": Listing(_SAVED, "Measure a suite, and save the result.", "run perfkit.toml -o before.json"),
    "compare": Listing(_SAVED, "Judge two saved results.", "compare before.json after.json"),
    "show": Listing(_SAVED, "Report a saved result.", "show before.json --details"),
    "baseline": Listing(_SAVED, "Keep a result for each machine under version control.", "baseline update"),
    "merge": Listing(_SAVED, "Join the shards of a run, or several runs of one suite.", "merge 1.json 2.json"),
    "replay": Listing(_SAVED, "Run the suite that a result stores again.", "replay before.json"),
    "doctor": Listing(_MACHINE, "Check each backend, and list the sources of noise.", "doctor"),
    "calibrate": Listing(_MACHINE, "Measure the machine's noise, limits and cost models.", "calibrate"),
    "explain": Listing(_MACHINE, "Say which backend wins at a size, and why.", "explain matmul --size 256"),
}
_EXAMPLES = ("ab main", "ab main -- python report.py", 'timeit -s "x = 3.0" "x ** 2" "x * x"')
# A shell that asks for completions gives the command line in one of these variables.
_COMPLETED_LINE = ("COMP_WORDS", "_TYPER_COMPLETE_ARGS")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"perfkit {__version__}")
        raise typer.Exit


def _perfkit(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find out whether your Python code got slower, even on a noisy machine."""


@functools.cache
def command_group(*wanted: str) -> Any:
    """Return the whole command line. The commands that are not `wanted` have only their line in the help."""
    app = typer.Typer(
        cls=options.Group,
        callback=_perfkit,
        epilog=options.examples(*_EXAMPLES),
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, (task, summary, example) in COMMANDS.items():
        epilog = options.examples(example)
        if name not in wanted:
            app.command(name, help=summary, rich_help_panel=task)(lambda: None)
        elif isinstance(command := getattr(importlib.import_module(f"perfkit.cli.{name}"), name), typer.Typer):
            app.add_typer(command, name=name, help=summary, epilog=epilog, rich_help_panel=task)
        else:
            app.command(short_help=summary, epilog=epilog, rich_help_panel=task)(command)
    return typer.main.get_command(app)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A redirected report is UTF-8 on every platform; a terminal shows what it can.
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    try:
        with ending_as_on_ctrl_c():
            try:
                words = sys.argv[1:3] or " ".join(os.environ.get(name, "") for name in _COMPLETED_LINE).split()
                command_group(*(word for word in words if word in COMMANDS))(prog_name="perfkit")
            finally:
                sys.stdout.flush()  # so that a report that cannot be written is an error like any other
    except (PerfkitError, OSError) as error:
        say(f"error: {error}")
        sys.exit(EXIT_UNABLE)
    except Exception:  # Python would exit 1, which means a failed gate
        print(mask_message(traceback.format_exc()), file=sys.stderr)
        say("error: this is a fault in perfkit; please report it with the lines above")
        sys.exit(EXIT_UNABLE)
