"""A report, laid out once for every format."""

import functools
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from perfkit.results.masking import mask, mask_message
from perfkit.results.model import Note

Tone = Literal["plain", "good", "bad", "doubt", "faint"]

NEXT_STEPS = "To find the cause"
MANY_LINES = 20
_LEAST_PREFIX = 12
_SEPARATOR = re.compile(r"::|/|\.")
# What comes before the name of a pytest test: its file and class, or only its folder.
_TEST_SCOPES = re.compile(r"^[^\[]*::"), re.compile(r"^[^\[]*/(?=[^\[]*::)")
# Control codes, line separators, lone surrogates, and the marks that reorder text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Cell:
    text: str = ""
    tone: Tone = "plain"
    is_minor: bool = False  # a narrow terminal leaves the cell out, rather than move it to a second line


class Column(NamedTuple):
    title: str
    right: bool = False
    # Where width is short, columns move to a second line in this order, each with its label. 0 never moves.
    fold: int = 0
    label: str | None = None  # by default the title
    prose: bool = False  # too long to stand beside the figures on a page


numeric = functools.partial(Column, right=True)
Cells = dict[Column, Cell | str]
_CANDIDATE = Column("candidate")


@dataclass
class Line:
    group: str
    cells: Cells  # a table has its columns in the order in which its lines first name them
    notes: list[Note] = field(default_factory=list)
    routine: bool = False  # a pull request's comment folds the line away
    unchanged: bool = False  # a long table only counts the line
    candidate: str = ""

    @property
    def name(self) -> str:
        return f"{self.group}/{self.candidate}" if self.candidate else self.group

    def cell(self, column: Column) -> Cell:
        value = self.candidate if column is _CANDIDATE else self.cells.get(column, "")
        return Cell(value) if isinstance(value, str) else value


@dataclass
class Table:
    columns: list[Column]
    lines: list[Line]
    group_title: str
    title: str | None

    @classmethod
    def of(cls, lines: Iterable[Line], group_title: str = "case", title: str | None = None) -> "Table":
        """Return a table with the columns that some line fills. Candidates are named only if the suite names them."""
        lines = list(lines)
        if {line.candidate for line in lines} <= {"", "python"}:
            lines = [replace(line, candidate="") for line in lines]
        columns = dict.fromkeys(column for line in lines for column in (_CANDIDATE, *line.cells))
        filled = [column for column in columns if any(line.cell(column).text for line in lines)]
        return cls(filled, lines, group_title, title)

    def with_short_names(self) -> "Table":
        """Return the table with names that keep only the part which tells them apart, and that -k still selects."""
        groups = {line.group for line in self.lines}
        for scope in _TEST_SCOPES:
            if (names := {scope.sub("", group) for group in groups}) != groups and len(names) == len(groups):
                return replace(self, lines=[replace(line, group=scope.sub("", line.group)) for line in self.lines])
        if not (prefix := common_prefix(line.group for line in self.lines)):
            return self
        lines = [replace(line, group="…" + line.group.removeprefix(prefix)) for line in self.lines]
        return replace(self, title="; ".join(filter(None, [self.title, f"… stands for {prefix}"])), lines=lines)

    def split(self, *, details: bool) -> tuple[list[Line], list[Line]]:
        """Return the lines to show, and those to fold into a count."""
        if details or len(self.lines) <= MANY_LINES:
            return self.lines, []
        return [line for line in self.lines if not line.unchanged], [line for line in self.lines if line.unchanged]


@dataclass
class Report:
    title: str
    context: list[str] = field(default_factory=list)  # read before the figures
    tables: list[Table] = field(default_factory=list)
    legend: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    excerpts: dict[str, str] = field(default_factory=dict)  # such as tracebacks, by heading
    summary: list[str] = field(default_factory=list)  # the answer, which comes first
    next_steps: list[str] = field(default_factory=list)  # commands
    command: str | None = None  # that measures it again
    leads_with_summary: bool = False  # as for a pull request, with routine lines folded away
    details: bool = True  # nothing is folded or shortened
    details_option: str = "--details"  # how the reader asks for that

    def __post_init__(self) -> None:
        self.tables = [table for table in self.tables if table.lines]
        self.context = list(filter(None, self.context))


def common_prefix(names: Iterable[str]) -> str:
    """Return the folders, modules and classes that several names share, if that is long enough to leave out."""
    starts = [{name[: end.end()] for end in _SEPARATOR.finditer(name.partition("[")[0])} for name in set(names)]
    prefix = max(set.intersection(*starts), key=len, default="") if len(starts) > 1 else ""
    return prefix if len(prefix) >= _LEAST_PREFIX else ""


def printable(text: str) -> str:
    """Return text from a suite or a result on one line, in a form that cannot steer a terminal or a CI runner."""
    text = _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], mask(text))
    # GitHub and Azure read commands from a job's output: `::name::` at the start of a line, `##[` anywhere.
    return re.sub(r"^(\s*):(?=:)", r"\1\\:", text).replace("##[", "#\\#[").replace("##vso[", "#\\#vso[")


def say(message: str) -> None:
    """Print a message on standard error."""
    print("\n".join(map(printable, mask_message(message).split("\n"))), file=sys.stderr)
