"""Printing reports and messages, and choosing the exit code."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import typer
from rich.console import Console

from perfkit._errors import EXIT_FAILED, EXIT_INTERRUPTED, EXIT_UNABLE, PerfkitError
from perfkit.cli.options import Format, parsed
from perfkit.engine.progress import Observer
from perfkit.engine.saving import Interrupted, Unsaved
from perfkit.judge.comparison import Comparison, compare
from perfkit.judge.gate import Gate, apply_gate
from perfkit.report import terminal
from perfkit.report.model import printable, say
from perfkit.report.pages import Page, page_of, render_csv, render_json
from perfkit.report.progress import showing_progress
from perfkit.report.ranking import rank
from perfkit.results.model import Result, Status
from perfkit.settings import Settings
from perfkit.suite.loading import load_suite
from perfkit.suite.model import Suite
from perfkit.suite.selection import select


def print_page(page: Page, format: Format) -> None:
    if format is Format.TABLE:
        Console(soft_wrap=True).print(terminal.render(page.report()))
    else:
        sys.stdout.write(page.render(format.value))


def print_results(results: Sequence[Result], format: Format, *, details: bool = False) -> None:
    """Print one result, or the two sides of `ab`."""
    is_pair = len(results) == 2 and (results[0].rows or results[0].unbenchmarked is not None)
    print_page(page_of(compare(results[0], results[1]) if is_pair else rank(results[0]), details=details), format)


def finish_run(result: Result, path: Path | None, format: Format, *, details: bool = False) -> None:
    """Print a run and where it was saved, and exit with an error if a row failed or none was measured."""
    print_results([result], format, details=details)
    if path:
        say(f"saved {path}")
    statuses = {row.status for row in result.rows}
    if statuses & {Status.FAILED, Status.WRONG}:
        raise typer.Exit(EXIT_FAILED)
    if statuses == {Status.SKIPPED} and not result.settings.selection.shard:
        say("error: nothing was measured, since every selected row was skipped")
        raise typer.Exit(EXIT_UNABLE)


def ask_before_executing(warning: str, *, yes: bool) -> None:
    say(warning)
    if not yes and sys.stdin.isatty() and not typer.confirm("Go on?", err=True):
        raise typer.Exit(EXIT_UNABLE)


@contextlib.contextmanager
def measuring(format: Format, path: Path | None, resuming: str | None = None) -> Iterator[Observer]:
    """Show progress, and print what was measured if the run is interrupted or cannot be saved."""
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
        sys.stdout.write(render_json({"rows": rows}) if format is Format.JSON else render_csv(rows))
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
