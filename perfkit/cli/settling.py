"""How `compare` and `baseline check` end: with --settle, or the offer of it, and then the report."""

import sys
from typing import TYPE_CHECKING

import typer

from perfkit._quantities import plural
from perfkit.cli import output
from perfkit.cli.options import Format

if TYPE_CHECKING:
    from perfkit.judge.comparison import Comparison
    from perfkit.suite.model import Suite


def settle_and_print(
    comparison: "Comparison", format: Format, *, settle: bool, yes: bool, details: bool, suite: "Suite | None" = None
) -> "Comparison":
    """`suite` is by default the one that the new result holds."""
    from perfkit.commands import settling
    from perfkit.report.pages import comparison_page

    obstacle, offer = settling.obstacle(comparison), None
    rows = plural(len(settling.doubtful_rows(comparison)), "inconclusive row")
    if settle and obstacle:
        offer = f"--settle measured nothing: {obstacle}"
        output.say(offer)
    elif settle:
        comparison = _settle(comparison, suite, format, rows, yes=yes)
    elif not obstacle and not comparison.paired:  # a paired row's own note says what would settle it
        offer = f"--settle would measure the {rows} again, in turns"
    output.print_page(comparison_page(comparison, details=details, offer=offer), format)
    return comparison


def _settle(comparison: "Comparison", suite: "Suite | None", format: Format, rows: str, *, yes: bool) -> "Comparison":
    from perfkit.commands import settling
    from perfkit.commands.recording import fresh_path

    commits = " and ".join((result.commit or "")[:10] for result in (comparison.base, comparison.new))
    code = "the suite" if suite else "the suite and build command stored in the new result"
    output.say(f"to settle {rows}, this will execute {code} on {commits}; settle only what you trust")
    if not yes and sys.stdin.isatty() and not typer.confirm("Go on?", err=True):
        raise typer.Exit(output.EXIT_UNABLE)
    suite = suite or settling.suite_of(comparison.new)
    folder = fresh_path(suite.name, "")
    with output.measuring(format, folder) as observer:
        settled = settling.settle(comparison, suite, observer, folder)
    output.say(f"saved base.json and new.json in {folder}")
    return settled
