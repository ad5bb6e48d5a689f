"""A report for a terminal or a log, fitted to its width without cutting a figure or a name."""

import re
import shutil
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from rich.cells import cell_len
from rich.text import Text

from perfkit._quantities import plural
from perfkit.report.footnotes import Footnotes, superscript
from perfkit.report.model import NEXT_STEPS, Cell, Column, Line, Report, Table, printable

# The width of a pipe, a log or a notebook, unless COLUMNS says otherwise.
_LOG_WIDTH = 120
_STYLES = {"plain": "", "good": "green", "bad": "bold red", "doubt": "yellow", "faint": "dim"}
_GAP, _INDENT = "  ", "    "
_BETWEEN_PARTS = re.compile(r"( +|(?<=[(\[,/])|(?<=::)|(?<=\.)(?=\D))")


def render(report: Report) -> Text:
    width = shutil.get_terminal_size((_LOG_WIDTH, 24)).columns

    def paragraphs(lines: Iterable[str], style: str = "") -> list[Text]:
        return [text for line in lines for text in _paragraph(line, width, style)]

    def verbatim(heading: str, lines: Iterable[str]) -> list[Text]:
        return [*paragraphs([heading], "bold"), *(Text("  " + printable(line)) for line in lines)]

    notes = Footnotes(report.tables, report)
    tables, marked = [], set[int]()
    for table in report.tables:
        shown, folded = table.split(details=report.details)
        marked.update(number for line in shown for number in notes.of(line))
        count = [f"{plural(len(folded), 'unchanged row')} not shown; {report.details_option} lists them"] * bool(folded)
        lines = _fitted(replace(table, lines=shown), notes, width) if shown else []
        tables.append([*lines, *paragraphs(count, "dim")])
    sections = [
        paragraphs(report.summary[:1], "bold") + paragraphs(report.summary[1:]),
        paragraphs([report.title], "" if report.summary else "bold") + paragraphs(report.context),
        *tables,
        paragraphs(report.legend, "dim")
        + paragraphs(f"{superscript(number)} {text}" for number in sorted(marked) for text in notes.texts[number]),
        *(verbatim(heading, excerpt.splitlines()) for heading, excerpt in report.excerpts.items()),
        paragraphs(f"note: {line}" for line in (*notes.shared, *report.caveats)),
        verbatim(f"{NEXT_STEPS}:", report.next_steps) if report.next_steps else [],
    ]
    return Text("\n\n").join(Text("\n").join(section) for section in sections if section)


def _paragraph(text: str, width: int, style: str = "") -> list[Text]:
    lines = textwrap.wrap(printable(text), max(width - 1, 20), subsequent_indent="  ", break_on_hyphens=False)
    return [Text(printable(line), style) for line in lines]


def _heading(name: str, width: int) -> list[Text]:
    """Return a name as lines. A long one is broken between its parts, so that no parameter is cut in two."""
    wrapper = textwrap.TextWrapper(max(width - 1, 20), subsequent_indent="  ", break_on_hyphens=False)
    wrapper.wordsep_simple_re = _BETWEEN_PARTS
    return list(map(Text, wrapper.wrap(name)))


def _fitted(table: Table, notes: Footnotes, width: int) -> list[Text]:
    """Return the first layout that fits: names are shortened, then become headings, and then columns move down."""
    short = table.with_short_names()
    in_one_line = [(named, folds, False) for folds in (0, 1) for named in (table, short)]
    with_moves = [
        (short, folds, headings)
        for folds in sorted({0, *(column.fold for column in table.columns)})
        for headings in (False, True)
    ]
    layouts = (_Layout(named, notes, folds, headings=headings) for named, folds, headings in in_one_line + with_moves)
    for layout in layouts:
        if layout.width <= width:
            break
    return list(layout.lines(width))


class _Layout:
    """A table with some columns moved to a labelled second line, and groups in a column or as headings."""

    def __init__(self, table: Table, notes: Footnotes, folds: int, *, headings: bool) -> None:
        self._table, self._notes, self._headings = table, notes, headings
        self._widths = {
            column: _widest(column.title, *(line.cell(column).text for line in table.lines))
            for column in table.columns
            if not 0 < column.fold <= folds
        }
        self._group_width = 0 if headings else _widest(table.group_title, *(line.group for line in table.lines))
        self._header = self._row(Cell(table.group_title, "faint"), lambda column: Cell(column.title, "faint"))
        rows = (self._row(Cell(), line.cell, notes.marks(line)) for line in table.lines)
        self.width = max(row.cell_len for row in (self._header, *rows))

    def lines(self, width: int) -> Iterator[Text]:
        yield from _paragraph(self._table.title or "", width, "bold")
        yield self._header
        yield Text("─" * min(width, self.width), "dim")
        previous = None
        for line in self._table.lines:
            group, previous = "" if line.group == previous else line.group, line.group
            if self._headings:
                yield from _heading(printable(group), width)
            yield self._row(Cell(group), line.cell, self._notes.marks(line))
            yield from self._second_lines(line, width)

    def _row(self, group: Cell, cell_in: Callable[[Column], Cell], marks: str = "") -> Text:
        cells = (_padded(cell_in(column), width, right=column.right) for column, width in self._widths.items())
        text = Text(_GAP).join([Text() if self._headings else _padded(group, self._group_width), *cells])
        text.rstrip()
        return text.append(f" {marks}" if marks else "")

    def _second_lines(self, line: Line, width: int) -> list[Text]:
        lines: list[Text] = []
        for column in self._table.columns:
            if column in self._widths or (cell := line.cell(column)).is_minor or not cell.text:
                continue
            text = Text.assemble((printable(column.label or column.title), "dim"), " ", _padded(cell, 0))
            if lines and lines[-1].cell_len + 3 + text.cell_len <= width:
                lines[-1].append(" · ", "dim").append(text)
            else:
                lines.append(Text(_INDENT).append(text))
        return lines


def _widest(*texts: str) -> int:
    return max(cell_len(printable(text)) for text in texts)


def _padded(cell: Cell, width: int, *, right: bool = False) -> Text:
    text = Text(printable(cell.text), _STYLES[cell.tone])
    padding = " " * (width - text.cell_len)
    return Text.assemble(padding, text) if right else Text.assemble(text, padding)
