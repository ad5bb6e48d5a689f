"""Printing reports. Imports wait until they are needed, so that `--help` stays quick."""

import shutil
import sys
from typing import TYPE_CHECKING, Any

import typer

from perfkit.cli.options import Format, parsed
from perfkit.report.model import Report, printable

if TYPE_CHECKING:
    from perfkit.judge.comparison import Comparison
    from perfkit.judge.verdict import Verdict
    from perfkit.results.model import Result, Settings
    from perfkit.suite.model import Suite

EXIT_FAILED, EXIT_UNABLE, EXIT_INTERRUPTED = 1, 2, 130
# For a pipe or a log, unless COLUMNS says otherwise.
_LOG_WIDTH = 120


def say(message: str) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def print_report(report: Report, format: Format) -> None:
    if format is Format.MARKDOWN:
        from perfkit.report import markdown

        sys.stdout.write(markdown.render(report))
        return
    from rich.console import Console
    from rich.text import Text

    from perfkit.report import terminal

    lines = terminal.render(report, shutil.get_terminal_size((_LOG_WIDTH, 24)).columns)
    Console(soft_wrap=True).print(Text("\n").join(lines))


def print_data(document: dict[str, Any], format: Format) -> None:
    from perfkit.report import data

    sys.stdout.write(data.render_json(document) if format is Format.JSON else data.render_csv(document["rows"]))


def print_result(result: "Result", format: Format, threshold: float | None = None, *, details: bool = False) -> None:
    from perfkit.judge.ranking import rank
    from perfkit.report.of_result import result_report

    ranking = rank(result, threshold)
    if format in (Format.JSON, Format.CSV):
        print_data(ranking.to_dict(), format)
    else:
        print_report(result_report(ranking, details=details), format)


def print_comparison(comparison: "Comparison", format: Format) -> None:
    from perfkit.report.of_comparison import comparison_report

    if format in (Format.JSON, Format.CSV):
        print_data(comparison.to_dict(), format)
    else:
        print_report(comparison_report(comparison), format)


def open_suite(name: str | None) -> "Suite":
    from perfkit.suite.loading import load_suite

    suite = load_suite(name)
    for warning in suite.warnings:
        say(f"warning: {warning}")
    return suite


def print_listing(suite: "Suite", settings: "Settings", format: Format) -> None:
    from perfkit.suite.selection import select

    cases = select(suite, settings.selection)
    if format in (Format.JSON, Format.CSV):
        rows = [{"case": case.name, "candidate": entry.candidate.name} for case in cases for entry in case.entries]
        print_data({"rows": rows}, format)
        return
    width = max((len(case.name) for case in cases), default=0)
    for case in cases:
        print(printable(f"{case.name:{width}}  {', '.join(entry.candidate.name for entry in case.entries)}"))


def read_gate(gate: bool, gate_on: str | None) -> "frozenset[Verdict] | None":
    from perfkit.judge.gate import DEFAULT_GATE, parse_verdicts

    return parsed("--gate-on", gate_on, parse_verdicts) or (DEFAULT_GATE if gate else None)


def exit_by_gate(comparison: "Comparison", failing: "frozenset[Verdict] | None") -> None:
    from perfkit.judge.gate import apply_gate

    if failing:
        outcome = apply_gate(comparison, failing)
        say(outcome.message)
        raise typer.Exit(outcome.exit_code)


def exit_by_status(result: "Result") -> None:
    statuses = {row.status.value for row in result.rows}
    if statuses & {"failed", "wrong"}:
        raise typer.Exit(EXIT_FAILED)
    if statuses == {"skipped"}:
        say("error: nothing was measured, since every selected row was skipped")
        raise typer.Exit(EXIT_UNABLE)
