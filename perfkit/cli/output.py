"""Printing reports and messages, and choosing the exit code."""

import contextlib
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import typer
from rich.console import Console
from rich.text import Text

from perfkit._errors import EXIT_FAILED, EXIT_INTERRUPTED, EXIT_UNABLE, PerfkitError
from perfkit.cli.options import Format, parsed
from perfkit.engine.progress import Observer
from perfkit.engine.saving import Interrupted, Unsaved
from perfkit.judge.comparison import Comparison, compare
from perfkit.judge.gate import Gate, apply_gate
from perfkit.report import data, terminal
from perfkit.report.model import printable, say
from perfkit.report.pages import Page, comparison_page, result_page
from perfkit.report.progress import showing_progress
from perfkit.results.model import Result
from perfkit.settings import Settings
from perfkit.suite.loading import load_suite
from perfkit.suite.model import Suite
from perfkit.suite.selection import select


def print_page(page: Page, format: Format) -> None:
    if format is not Format.TABLE:
        sys.stdout.write(page.render(format.value))
        return
    lines = terminal.render(page.report(), shutil.get_terminal_size((terminal.LOG_WIDTH, 24)).columns)
    Console(soft_wrap=True).print(Text("\n").join(lines))


def print_result(result: Result, format: Format, threshold: float | None = None, *, details: bool = False) -> None:
    print_page(result_page(result, threshold, details=details), format)


def print_results(results: Sequence[Result], format: Format, *, details: bool = False) -> None:
    """Print one result, or the two sides of `ab`."""
    if len(results) == 2 and (results[0].rows or results[0].unbenchmarked is not None):
        print_page(comparison_page(compare(results[0], results[1]), details=details), format)
    else:
        print_result(results[0], format, details=details)


@contextlib.contextmanager
def measuring(format: Format, path: Path | None, resuming: str | None = None) -> Iterator[Observer]:
    """Show progress, and if the run cannot end as it should, what it measured."""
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


def open_suite(name: str | None, solutions: Sequence[str] = ()) -> Suite:
    suite = load_suite(name, solutions)
    for warning in suite.warnings:
        say(f"warning: {warning}")
    for notice in suite.notices:
        say(notice)
    return suite


def print_listing(suite: Suite, settings: Settings, format: Format) -> None:
    cases = select(suite, settings.selection, settings.timeout)
    if cases and all(case.benchmark.is_failed_module for case in cases):
        raise PerfkitError("\n".join(f"{case.name} {case.benchmark.title}" for case in cases))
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


def read_gate(gate: bool, gate_on: str | None) -> Gate | None:
    return parsed("--gate-on", gate_on, Gate.parse) or (Gate() if gate else None)


def exit_by_gate(comparison: Comparison, failing: Gate | None) -> None:
    if failing:
        outcome = apply_gate(comparison, failing)
        say(outcome.message)
        raise typer.Exit(outcome.exit_code)


def exit_by_status(result: Result) -> None:
    statuses = {row.status.value for row in result.rows}
    if statuses & {"failed", "wrong"}:
        raise typer.Exit(EXIT_FAILED)
    if statuses == {"skipped"} and not result.settings.selection.shard:
        say("error: nothing was measured, since every selected row was skipped")
        raise typer.Exit(EXIT_UNABLE)
