from typing import Annotated

import typer

from perfkit._errors import PerfkitError
from perfkit.cli import options, output
from perfkit.cli.settling import settle_and_print


def compare(
    base: Annotated[str, typer.Argument(help="The earlier result, of perfkit or another tool.")],
    new: Annotated[str, typer.Argument(help="The later result.")],
    format: options.FormatOption = options.Format.TABLE,
    details: options.Details = False,
    k: options.Patterns = None,
    threshold: options.Threshold = None,
    gate: options.Gate = False,
    gate_on: options.GateOn = None,
    across_machines: options.AcrossMachines = False,
    settle: options.Settle = False,
    yes: options.Yes = False,
) -> None:
    """Judge two saved results."""
    from perfkit.judge import comparison
    from perfkit.results.loading import collection_paused, load

    limit, failing = options.read_threshold(threshold), output.read_gate(gate, gate_on)
    if base == new == "-":
        raise PerfkitError("only one side can come from standard input")
    with collection_paused():
        judged = comparison.compare(load(base), load(new), limit, across_machines=across_machines, patterns=k or ())
        judged = settle_and_print(judged, format, settle=settle, yes=yes, details=details)
    output.exit_by_gate(judged, failing)
