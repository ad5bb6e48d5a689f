"""A report for a terminal or a log, fitted to its width without cutting a figure."""

import textwrap
from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text

from perfkit.report.model import Cell, Column, Report, Table, marks, number_footnotes, printable, superscript
from perfkit.results.model import Note

_STYLES = {"plain": "", "good": "green", "bad": "bold red", "doubt": "yellow", "faint": "dim"}
_GAP = "  "


def render(report: Report, width: int) -> list[Text]:
    numbers = number_footnotes(line for table in report.tables for line in table.lines)
    sections = [
        [
            *_paragraph(report.title, width, "bold"),
            *(t for line in report.context for t in _paragraph(line, width)),
        ],
        *(list(_Layout.fitting(table, numbers, width).lines(width)) for table in report.tables),
        [text for line in report.legend for text in _paragraph(line, width, "dim")]
        + [text for note, n in numbers.items() for text in _paragraph(f"{superscript(n)} {note.message}", width)],
        *(
            [
                *_paragraph(heading, width, "bold"),
                *(Text("  " + printable(line)) for line in excerpt.splitlines()),
            ]
            for heading, excerpt in report.excerpts.items()
        ),
        [text for line in report.caveats for text in _paragraph(f"note: {line}", width)],
        [text for line in report.summary for text in _paragraph(line, width, "bold")],
    ]
    return [text for section in sections if section for text in (Text(), *section)][1:]


def _paragraph(text: str, width: int, style: str = "") -> list[Text]:
    lines = textwrap.wrap(printable(text), max(width - 1, 20), subsequent_indent="  ", break_on_hyphens=False)
    return [Text(printable(line), style) for line in lines]


def _stack(columns: list[Column], folds: int) -> list[list[int]]:
    """The columns' indices: each that keeps its place, then those that move under it."""
    stacks = {index: [index] for index, column in enumerate(columns) if not index or not 0 < column.fold <= folds}
    for index, column in enumerate(columns):
        if index not in stacks:
            neighbour = max(kept for kept in stacks if kept < index)
            stacks[next((kept for kept in stacks if columns[kept].title == column.under), neighbour)].append(index)
    return list(stacks.values())


class _Layout:
    """A table with some columns folded under their neighbours, and groups in a column or as headings."""

    def __init__(self, table: Table, numbers: dict[Note, int], folds: int, *, headings: bool) -> None:
        self._table, self._numbers, self._headings = table, numbers, headings
        self._stacks = _stack(table.columns, folds)
        self._header = [Cell(printable(column.title), "faint") for column in table.columns]
        self._cells = [[Cell(printable(c.text), c.tone) for c in line.cells] for line in table.lines]
        self._widths = [
            max(cell_len(cells[index].text) for cells in (self._header, *self._cells) for index in stack)
            for stack in self._stacks
        ]
        groups = [table.group_title, *(printable(line.group) for line in table.lines)]
        self._group_width = 0 if headings else max(map(cell_len, groups))

    @classmethod
    def fitting(cls, table: Table, numbers: dict[Note, int], width: int) -> "_Layout":
        for folds in sorted({0, *(column.fold for column in table.columns)}):
            for headings in (False, True):
                layout = cls(table, numbers, folds, headings=headings)
                if layout._width() <= width:
                    return layout
        return layout

    def _width(self) -> int:
        last = self._stacks[-1] if self._stacks else []
        right = bool(last) and self._table.columns[last[0]].right
        start = self._group_width + sum(width + len(_GAP) for width in self._widths[:-1]) + len(_GAP)
        ends = [self._widths[-1] if self._widths else 0]
        for line, cells in zip(self._table.lines, self._cells, strict=True):
            if line.notes and last:
                used = self._widths[-1] if right else cell_len(cells[last[0]].text)
                ends.append(used + 1 + len(marks(line, self._numbers)))
        return start + max(ends)

    def lines(self, width: int) -> Iterator[Text]:
        table = self._table
        if table.title:
            yield from _paragraph(table.title, width, "bold")
        yield from self._entry(Cell("" if self._headings else table.group_title, "faint"), self._header, "")
        yield Text("─" * min(width, self._width()), "dim")
        previous = None
        for line, cells in zip(table.lines, self._cells, strict=True):
            group = printable(line.group) if line.group != previous else ""
            previous = line.group
            if self._headings and group:
                yield from _paragraph(group, width)
            yield from self._entry(Cell("" if self._headings else group), cells, marks(line, self._numbers))

    def _entry(self, group: Cell, cells: list[Cell], footnotes: str) -> Iterator[Text]:
        for depth in range(max(map(len, self._stacks), default=1)):
            text = Text()
            _append(text, Cell() if depth else group, self._group_width, right=False)
            for stack, width in zip(self._stacks, self._widths, strict=True):
                text.append(_GAP)
                cell = cells[stack[depth]] if depth < len(stack) else Cell()
                _append(text, cell, width, right=self._table.columns[stack[0]].right)
            text.rstrip()
            if footnotes and not depth:
                text.append(f" {footnotes}")
            if text or not depth:
                yield text


def _append(text: Text, cell: Cell, width: int, *, right: bool) -> None:
    padding = " " * (width - cell_len(cell.text))
    text.append(padding if right else "").append(cell.text, _STYLES[cell.tone]).append("" if right else padding)
