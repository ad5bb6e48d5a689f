from typing import Annotated

import typer

from perfkit._errors import PerfkitError
from perfkit.cli import options, output


def compare(
    base: Annotated[str, typer.Argument(help="The earlier result, of perfkit or another tool.")],
    new: Annotated[str, typer.Argument(help="The later result.")],
    format: options.FormatOption = options.Format.TABLE,
    threshold: options.Threshold = None,
    gate: options.Gate = False,
    gate_on: options.GateOn = None,
    across_machines: options.AcrossMachines = False,
) -> None:
    """Judge two saved results."""
    from perfkit.judge import comparison
    from perfkit.results.loading import collection_paused, load

    limit, failing = options.read_threshold(threshold), output.read_gate(gate, gate_on)
    if base == new == "-":
        raise PerfkitError("only one side can come from standard input")
    with collection_paused():
        judged = comparison.compare(load(base), load(new), limit, across_machines=across_machines)
        output.print_comparison(judged, format)
    output.exit_by_gate(judged, failing)
