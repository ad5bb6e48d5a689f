"""Printing reports. Imports wait until they are needed, so that `--help` stays quick."""

import contextlib
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from perfkit.cli.options import Format, parsed
from perfkit.report.model import printable
from perfkit.results.masking import mask_message

if TYPE_CHECKING:
    from perfkit.judge.comparison import Comparison
    from perfkit.measure.progress import Observer
    from perfkit.report.pages import Page
    from perfkit.results.model import Result
    from perfkit.settings import Settings
    from perfkit.suite.model import Suite

EXIT_FAILED, EXIT_UNABLE, EXIT_INTERRUPTED = 1, 2, 130


def say(message: str) -> None:
    print("\n".join(map(printable, mask_message(message).split("\n"))), file=sys.stderr)


def print_page(page: "Page", format: Format) -> None:
    if format is not Format.TABLE:
        sys.stdout.write(page.render(format.value))
        return
    from rich.console import Console
    from rich.text import Text

    from perfkit.report import terminal

    lines = terminal.render(page.report(), shutil.get_terminal_size((terminal.LOG_WIDTH, 24)).columns)
    Console(soft_wrap=True).print(Text("\n").join(lines))


def print_result(result: "Result", format: Format, threshold: float | None = None, *, details: bool = False) -> None:
    from perfkit.report.pages import result_page

    print_page(result_page(result, threshold, details=details), format)


def print_results(results: "Sequence[Result]", format: Format, *, details: bool = False) -> None:
    """One result, or the two sides of `ab`."""
    from perfkit.judge.comparison import compare
    from perfkit.report.pages import comparison_page

    if len(results) == 2 and results[0].rows:
        print_page(comparison_page(compare(results[0], results[1]), details=details), format)
    else:
        print_result(results[0], format, details=details)


@contextlib.contextmanager
def measuring(format: Format, path: Path | None, resuming: str | None = None) -> "Iterator[Observer]":
    """Show progress, and if the run cannot end as it should, what it measured."""
    from perfkit.commands.saving import Interrupted, Unsaved
    from perfkit.report.progress import showing_progress

    try:
        with showing_progress() as observer:
            yield observer
    except Unsaved as failure:
        print_results(failure.results, format)
        raise
    except Interrupted as interrupt:
        print_results(interrupt.results, format)
        say(f"interrupted; what was measured is in {path}" + (f", and `{resuming}` finishes it" if resuming else ""))
        raise typer.Exit(EXIT_INTERRUPTED) from None


def open_suite(name: str | None, solutions: Sequence[str] = ()) -> "Suite":
    from perfkit.suite.loading import load_suite

    suite = load_suite(name, solutions)
    for warning in suite.warnings:
        say(f"warning: {warning}")
    for notice in suite.notices:
        say(notice)
    return suite


def print_listing(suite: "Suite", settings: "Settings", format: Format) -> None:
    from perfkit.report import data
    from perfkit.suite.selection import select

    cases = select(suite, settings.selection, settings.timeout)
    if format in (Format.JSON, Format.CSV):
        rows = [
            {"case": case.name, "candidate": entry.candidate.name}
            | ({"title": case.benchmark.title} if case.benchmark.title else {})
            for case in cases
            for entry in case.entries
        ]
        sys.stdout.write(data.render_json({"rows": rows}) if format is Format.JSON else data.render_csv(rows))
        return
    width = max((len(case.name) for case in cases), default=0)
    for case in cases:
        candidates = ", ".join(entry.candidate.name for entry in case.entries)
        print(printable(f"{case.name:{width}}  {candidates}  {case.benchmark.title or ''}".rstrip()))


def read_gate(gate: bool, gate_on: str | None) -> frozenset[str] | None:
    from perfkit.judge.gate import DEFAULT_GATE, parse_verdicts

    return parsed("--gate-on", gate_on, parse_verdicts) or (DEFAULT_GATE if gate else None)


def exit_by_gate(comparison: "Comparison", failing: frozenset[str] | None) -> None:
    from perfkit.judge.gate import apply_gate

    if failing:
        outcome = apply_gate(comparison, failing)
        say(outcome.message)
        raise typer.Exit(outcome.exit_code)


def exit_by_status(result: "Result") -> None:
    statuses = {row.status.value for row in result.rows}
    if statuses & {"failed", "wrong"}:
        raise typer.Exit(EXIT_FAILED)
    if statuses == {"skipped"} and not result.settings.selection.shard:
        say("error: nothing was measured, since every selected row was skipped")
        raise typer.Exit(EXIT_UNABLE)
