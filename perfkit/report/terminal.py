"""A report for a terminal or a log, fitted to its width without cutting a figure or a name."""

import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace

from rich.cells import cell_len
from rich.text import Text

from perfkit._quantities import plural
from perfkit.report.footnotes import Footnotes, superscript
from perfkit.report.model import NEXT_STEPS, Cell, Report, Table, printable

# For a pipe, a log or a notebook, unless COLUMNS says otherwise.
LOG_WIDTH = 120
_STYLES = {"plain": "", "good": "green", "bad": "bold red", "doubt": "yellow", "faint": "dim"}
_GAP, _INDENT = "  ", "    "
_BETWEEN_PARTS = re.compile(r"( +|(?<=[(\[,/])|(?<=::)|(?<=\.)(?=\D))")


def render(report: Report, width: int) -> list[Text]:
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
    return [text for section in sections if section for text in (Text(), *section)][1:]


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
        self._table, self._headings = table, headings
        self._moved = [index for index, column in enumerate(table.columns) if 0 < column.fold <= folds]
        self._header = [Cell(printable(column.title), "faint") for column in table.columns]
        self._cells = [[replace(cell, text=printable(cell.text)) for cell in line.cells] for line in table.lines]
        self._marks = [notes.marks(line) for line in table.lines]
        self._widths = {
            index: max(cell_len(cells[index].text) for cells in (self._header, *self._cells))
            for index in range(len(table.columns))
            if index not in self._moved
        }
        groups = [table.group_title, *(printable(line.group) for line in table.lines)]
        self._group_width = 0 if headings else max(map(cell_len, groups))
        entries = zip([self._header, *self._cells], ["", *self._marks], strict=True)
        self.width = max(self._entry(Cell(), cells, marks).cell_len for cells, marks in entries)

    def lines(self, width: int) -> Iterator[Text]:
        table = self._table
        if table.title:
            yield from _paragraph(table.title, width, "bold")
        yield self._entry(Cell("" if self._headings else table.group_title, "faint"), self._header, "")
        yield Text("─" * min(width, self.width), "dim")
        previous = None
        for line, cells, marks in zip(table.lines, self._cells, self._marks, strict=True):
            group = printable(line.group) if line.group != previous else ""
            previous = line.group
            if self._headings and group:
                yield from _heading(group, width)
            yield self._entry(Cell("" if self._headings else group), cells, marks)
            yield from self._second_lines(cells, width)

    def _entry(self, group: Cell, cells: list[Cell], marks: str) -> Text:
        text = Text()
        _append(text, group, self._group_width, right=False)
        for index, width in self._widths.items():
            _append(text.append(_GAP), cells[index], width, right=self._table.columns[index].right)
        text.rstrip()
        return text.append(f" {marks}" if marks else "")

    def _second_lines(self, cells: list[Cell], width: int) -> list[Text]:
        lines: list[Text] = []
        for index in self._moved:
            column, cell = self._table.columns[index], cells[index]
            if cell.is_minor or not cell.text:
                continue
            text = Text.assemble((printable(column.label or column.title), "dim"), " ", (cell.text, _STYLES[cell.tone]))
            if lines and lines[-1].cell_len + 3 + text.cell_len <= width:
                lines[-1].append(" · ", "dim").append(text)
            else:
                lines.append(Text(_INDENT).append(text))
        return lines


def _append(text: Text, cell: Cell, width: int, *, right: bool) -> None:
    padding = " " * (width - cell_len(cell.text))
    text.append(padding if right else "").append(cell.text, _STYLES[cell.tone]).append("" if right else padding)
