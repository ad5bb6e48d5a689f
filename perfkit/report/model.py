"""A report, laid out once for every format."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from perfkit.results.model import Note

Tone = Literal["plain", "good", "bad", "doubt", "faint"]

_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
# Control codes, line separators, lone surrogates, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Cell:
    text: str = ""
    tone: Tone = "plain"


@dataclass(frozen=True)
class Column:
    title: str
    right: bool = False
    # Where width is short, columns move under others in this order. 0 never moves.
    fold: int = 0
    under: str | None = None  # the title of that other column; by default the left neighbour


@dataclass
class Line:
    group: str
    cells: list[Cell]
    notes: list[Note] = field(default_factory=list)
    routine: bool = False  # a long report may fold it away


@dataclass
class Table:
    columns: list[Column]
    lines: list[Line]
    group_title: str = "case"
    title: str | None = None

    def without_empty_columns(self) -> "Table":
        used = [i for i in range(len(self.columns)) if any(line.cells[i].text for line in self.lines)]
        lines = [Line(line.group, [line.cells[i] for i in used], line.notes, line.routine) for line in self.lines]
        return Table([self.columns[i] for i in used], lines, self.group_title, self.title)


@dataclass
class Report:
    title: str
    context: list[str] = field(default_factory=list)  # read before the figures
    tables: list[Table] = field(default_factory=list)
    legend: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    excerpts: dict[str, str] = field(default_factory=dict)  # such as tracebacks, by heading
    summary: list[str] = field(default_factory=list)
    command: str | None = None  # that measures it again
    leads_with_summary: bool = False  # as for a pull request, with routine lines folded away


def number_footnotes(lines: Iterable[Line]) -> dict[Note, int]:
    distinct = dict.fromkeys(note for line in lines for note in line.notes)
    return {note: number for number, note in enumerate(distinct, start=1)}


def superscript(number: int) -> str:
    return str(number).translate(_SUPERSCRIPTS)


def marks(line: Line, numbers: dict[Note, int]) -> str:
    return " ".join(superscript(number) for number in sorted({numbers[note] for note in line.notes}))


def printable(text: str) -> str:
    """Text from a suite or a result, on one line and unable to steer a terminal or a CI runner."""
    text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
    # GitHub and Azure read commands from a job's output: `::name::` at the start of a line, `##[` anywhere.
    return re.sub(r"^(\s*):(?=:)", r"\1\\:", text).replace("##[", "#\\#[").replace("##vso[", "#\\#vso[")
