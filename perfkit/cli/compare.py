"""`compare`: judge two saved results."""

from typing import Annotated

import typer

from perfkit._errors import PerfkitError
from perfkit.cli import options, output
from perfkit.cli.settling import settle_and_print
from perfkit.judge import comparison
from perfkit.results.loading import collection_paused, load
from perfkit.settings import Settings


@options.with_flags("settings", Settings, "patterns", "threshold")
def compare(
    settings: Settings,
    base: Annotated[str, typer.Argument(help="The earlier result, of perfkit or another tool.")],
    new: Annotated[str, typer.Argument(help="The later result.")],
    format: options.FormatOption = options.Format.TABLE,
    details: options.Details = False,
    gate: options.Gate = False,
    gate_on: options.GateOn = None,
    across_machines: options.AcrossMachines = False,
    settle: options.Settle = False,
    yes: options.Yes = False,
) -> None:
    """Judge two saved results."""
    limit, patterns = settings.threshold, settings.selection.patterns
    failing = output.read_gate(gate, gate_on)
    if base == new == "-":
        raise PerfkitError("only one side can come from standard input")
    with collection_paused():
        judged = comparison.compare(load(base), load(new), limit, across_machines=across_machines, patterns=patterns)
        judged = settle_and_print(judged, format, settle=settle, yes=yes, details=details)
    output.exit_by_gate(judged, failing)
