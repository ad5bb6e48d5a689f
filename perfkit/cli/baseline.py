from pathlib import Path
from typing import Annotated

import typer

from perfkit.cli import options, output
from perfkit.cli.help import Group
from perfkit.cli.settling import settle_and_print
from perfkit.settings import Settings

app = typer.Typer(
    cls=Group, help="Keep results under version control, one folder for each machine.", no_args_is_help=True
)

Folder = Annotated[Path, typer.Option("--dir", metavar="DIR", help="Where the baselines are.")]
DEFAULT_FOLDER = Path("baselines")


@app.command()
@options.with_settings
def update(
    settings: Settings,
    suite: options.SuiteArgument = None,
    folder: Folder = DEFAULT_FOLDER,
    force: Annotated[bool, typer.Option("--force", help="Take the run even if rows failed or are missing.")] = False,
    format: options.FormatOption = options.Format.TABLE,
) -> None:
    """Measure a suite, and make that this machine's baseline."""
    from perfkit.commands import baseline
    from perfkit.commands.recording import fresh_path

    loaded = output.open_suite(suite)
    path = fresh_path(loaded.name, ".json")
    with output.measuring(format, path) as observer:
        result, refusal = baseline.update(loaded, settings, observer, folder, path, force=force)
    output.print_result(result, format)
    output.say(f"saved {path}")
    if refusal:
        output.say(f"the baseline was not updated: {refusal}")
        output.exit_by_status(result)
        raise typer.Exit(output.EXIT_FAILED)
    output.say(f"updated {baseline.own_path(loaded, folder)}")


@app.command()
@options.with_settings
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
    from perfkit.commands import baseline
    from perfkit.commands.recording import fresh_path

    failing, loaded = output.read_gate(gate, gate_on), output.open_suite(suite)
    if across_machines and not machine:
        machine = baseline.stand_in_machine(loaded, folder)
    path = path or fresh_path(loaded.name, ".json")
    with output.measuring(format, path) as observer:
        comparison = baseline.check(loaded, settings, observer, folder, path, machine=machine, overwrite=force)
    comparison = settle_and_print(comparison, format, settle=settle, yes=yes, details=details, suite=loaded)
    output.say(f"saved {path}")
    output.exit_by_gate(comparison, failing)


@app.command("list")
def list_them(
    suite: Annotated[str | None, typer.Argument(help="Only this suite's.", show_default=False)] = None,
    folder: Folder = DEFAULT_FOLDER,
    format: options.FormatOption = options.Format.TABLE,
) -> None:
    """List the baselines of all machines."""
    from perfkit.commands.baseline import list_baselines
    from perfkit.report.of_tools import baselines_page

    name = output.open_suite(suite).name if suite and Path(suite).exists() else suite
    output.print_page(baselines_page(list_baselines(name, folder)), format)
