"""`baseline`: keep results under version control, one folder for each machine."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from perfkit._errors import EXIT_FAILED, EXIT_UNABLE, PerfkitError, suggest
from perfkit._files import claim_output, file_stem, json_by_lines, write_atomically
from perfkit._quantities import listed
from perfkit.cli import options, output
from perfkit.cli.run import run_suite
from perfkit.cli.settling import settle_and_print
from perfkit.engine.engine import Purpose
from perfkit.engine.progress import Observer
from perfkit.engine.recording import fresh_path
from perfkit.judge.comparison import Comparison, compare
from perfkit.judge.policy import BLOCKS_WITH_NOTHING_TO_JUDGE
from perfkit.processes.identity import identify
from perfkit.report.model import say
from perfkit.report.tables.tools import baselines_page
from perfkit.results import file
from perfkit.results.loading import load
from perfkit.results.model import Result, Row, Status
from perfkit.results.thinning import thinned
from perfkit.settings import Selection, Settings, as_arguments, command_line
from perfkit.suite.model import Suite

DEFAULT_FOLDER = Path("baselines")

baseline = typer.Typer(cls=options.Group, no_args_is_help=True)

Folder = Annotated[Path, typer.Option("--dir", metavar="DIR", help="Where the baselines are.")]


@baseline.command(epilog=options.examples("baseline update"))
@options.with_flags("settings", Settings, unlisted=("smoke", "shard"))
def update(
    settings: Settings,
    suite: options.SuiteArgument = None,
    folder: Folder = DEFAULT_FOLDER,
    force: Annotated[bool, typer.Option("--force", help="Take the run even if rows failed or are missing.")] = False,
    format: options.FormatOption = options.Format.TABLE,
) -> None:
    """Measure a suite, and make that this machine's baseline."""
    loaded = output.open_suite(suite)
    path, target = fresh_path(loaded.name, ".json"), _own_path(loaded, folder)
    earlier = load(target).rows if target.exists() and not force else []
    claim_output(target, overwrite=True)
    with output.measuring(format, path) as observer:
        result = _measure(loaded, settings, observer, path, overwrite=False)
    if not (refusal := _refusal(result.rows, earlier, force=force)):
        write_atomically(target, json_by_lines(file.to_document(thinned(result)), depth=3))
    output.print_results([result], format)
    say(f"saved {path}")
    if refusal:
        say(f"the baseline was not updated: {refusal}")
        raise typer.Exit(EXIT_UNABLE if all(row.status is Status.SKIPPED for row in result.rows) else EXIT_FAILED)
    say(f"updated {target}")


@baseline.command(epilog=options.examples("baseline check --gate"))
@options.with_flags("settings", Settings, unlisted=("smoke", "shard"))
def check(
    settings: Settings,
    suite: options.SuiteArgument = None,
    folder: Folder = DEFAULT_FOLDER,
    machine: Annotated[str | None, typer.Option(metavar="FINGERPRINT", help="Use that machine's baseline.")] = None,
    across_machines: options.AcrossMachines = False,
    path: options.Output = None,
    force: options.Force = False,
    format: options.FormatOption = options.Format.TABLE,
    details: options.Details = False,
    gate: options.Gate = False,
    gate_on: options.GateOn = None,
    settle: options.Settle = False,
    yes: options.Yes = False,
) -> None:
    """Measure a suite, and compare it with this machine's baseline."""
    failing, loaded = output.read_gate(gate, gate_on), output.open_suite(suite)
    if across_machines and not machine:
        machine = _stand_in_machine(loaded, folder)
    path = path or fresh_path(loaded.name, ".json")
    with output.measuring(format, path) as observer:
        comparison = check_against_baseline(loaded, settings, observer, folder, path, machine=machine, overwrite=force)
    comparison = settle_and_print(comparison, format, settle=settle, yes=yes, details=details, suite=loaded)
    say(f"saved {path}")
    output.exit_by_gate(comparison, failing)


@baseline.command("list")
def list_them(
    suite: Annotated[str | None, typer.Argument(help="Only this suite's.", show_default=False)] = None,
    folder: Folder = DEFAULT_FOLDER,
    format: options.FormatOption = options.Format.TABLE,
) -> None:
    """List the baselines of all machines."""
    name = output.open_suite(suite).name if suite and Path(suite).exists() else suite
    paths = sorted(folder.glob(f"*/{file_stem(name) if name else '*'}.json"))
    output.print_page(baselines_page({path: load(path) for path in paths}, identify()["fingerprint"]), format)


def _own_path(suite: Suite, folder: Path) -> Path:
    return folder / str(identify()["fingerprint"]) / f"{file_stem(suite.name)}.json"


def _measure(suite: Suite, settings: Settings, observer: Observer, output: Path, overwrite: bool) -> Result:
    """Measure a fixed number of blocks, since those that rank the candidates are too few for a later comparison."""
    if settings.smoke or settings.selection.shard:
        raise PerfkitError("a baseline is a whole, measured run", "leave out --smoke and --shard")
    counted = settings if settings.budget else replace(settings, blocks=settings.blocks or BLOCKS_WITH_NOTHING_TO_JUDGE)
    purpose = Purpose(always_waits=not settings.blocks)
    return run_suite(suite, counted, observer, output, overwrite=overwrite, purpose=purpose)


def _refusal(rows: list[Row], earlier: list[Row], *, force: bool) -> str | None:
    """Return why these rows may not replace those of the earlier baseline."""
    if not (measured := {row.key for row in rows if row.status is Status.OK}):
        return "nothing was measured"
    faults = [f"{row.name} is {row.status}" for row in rows if row.status in (Status.FAILED, Status.WRONG)]
    faults += [f"{row.name} is missing" for row in earlier if row.status is Status.OK and row.key not in measured]
    return f"{listed(faults)}; --force takes the run all the same" if faults and not force else None


def check_against_baseline(
    suite: Suite,
    settings: Settings,
    observer: Observer,
    folder: Path,
    output: Path,
    *,
    machine: str | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Measure a suite, and compare it with the baseline. `machine` is the fingerprint of another machine to use."""
    stored = _find(suite, settings, folder, machine)
    result = _measure(suite, settings, observer, output, overwrite)
    if settings.selection != Selection():  # what was not asked for has not been removed
        selected = {row.key for row in result.rows}
        stored.rows = [row for row in stored.rows if row.key in selected]
        if not stored.rows:
            hint = f"add them with `{_update_command(suite, settings, folder)}`"
            raise PerfkitError("the baseline has none of the selected rows", hint)
    if machine:
        stored.add_note("machine-differs", f"the baseline is that of another machine, {machine}")
    return compare(stored, result, settings.threshold, across_machines=machine is not None)


def _stand_in_machine(suite: Suite, folder: Path) -> str | None:
    """Return the one other machine with a baseline if this one has none, for --across-machines."""
    own = _own_path(suite, folder)
    others = [path.parent.name for path in folder.glob(f"*/{own.name}")]
    return others[0] if len(others) == 1 and not own.exists() else None


def _find(suite: Suite, settings: Settings, folder: Path, machine: str | None) -> Result:
    own = _own_path(suite, folder)
    others = {path.parent.name: path for path in sorted(folder.glob(f"*/{own.name}"))}
    if machine:
        if machine not in others:
            raise PerfkitError(f"--machine {machine}: it has no baseline of {suite.name}", suggest(machine, others))
        return load(others[machine])
    if not own.exists():
        hint = f"record one with `{_update_command(suite, settings, folder)}`"
        hint += f", or use another machine's with --machine ({', '.join(others)})" if others else ""
        raise PerfkitError(f"this machine has no baseline of {suite.name} at {own}", hint)
    stored = load(own)
    if stored.machine.get("fingerprint") != own.parent.name:
        hint = f"replace it with `{_update_command(suite, settings, folder)} --force`"
        raise PerfkitError(f"{own} was recorded on another machine", hint)
    return stored


def _update_command(suite: Suite, settings: Settings, folder: Path) -> str:
    """Return the command that records a baseline. That holds the whole suite, so only --param still selects."""
    whole = replace(settings, selection=Selection(params=settings.selection.params), threshold=None)
    place = [] if folder == DEFAULT_FOLDER else ["--dir", folder]
    return command_line("baseline", "update", suite.origin, *place, *as_arguments(whole))
