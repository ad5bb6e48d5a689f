from typing import Annotated

import typer

from perfkit.cli import options, output


def show(
    file: Annotated[str, typer.Argument(help="A result of perfkit or another tool, or - for standard input.")],
    format: options.FormatOption = options.Format.TABLE,
    details: options.Details = False,
    threshold: options.Threshold = None,
) -> None:
    """Report a saved result."""
    from perfkit.results.loading import load

    limit = options.read_threshold(threshold)
    output.print_result(load(file), format, limit, details=details)
