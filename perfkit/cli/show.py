"""`show`: report a saved result."""

from typing import Annotated

import typer

from perfkit.cli import options, output
from perfkit.report.pages import page_of
from perfkit.report.ranking import rank
from perfkit.results.loading import load
from perfkit.settings import Settings
from perfkit.tuning.store import roofs_for


@options.with_flags("settings", Settings, "threshold")
def show(
    settings: Settings,
    file: Annotated[str, typer.Argument(help="A result of perfkit or another tool, or - for standard input.")],
    format: options.FormatOption = options.Format.TABLE,
    details: options.Details = False,
) -> None:
    """Report a saved result."""
    result = load(file)
    result.roofs = result.roofs or roofs_for(result.machine, {row.threads for row in result.rows if row.threads})
    output.print_page(page_of(rank(result, settings.threshold), details=details), format)
