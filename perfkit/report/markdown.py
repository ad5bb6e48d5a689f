"""A report as GitHub-flavoured Markdown."""

import html
import re

from perfkit.report.model import Cell, Line, Report, Table, marks, number_footnotes, printable, superscript
from perfkit.results.model import Note


def render(report: Report) -> str:
    numbers = number_footnotes(line for table in report.tables for line in table.lines)
    sections = [
        f"### {escape(report.title)}",
        bullets(report.context),
        *(table_text(table, table.lines, numbers) for table in report.tables),
        bullets(
            [
                *report.legend,
                *(f"{superscript(n)} {note.message}" for note, n in numbers.items()),
                *report.caveats,
            ]
        ),
        *(f"{escape(heading)}\n\n{code_block(text)}" for heading, text in report.excerpts.items()),
        f"**{escape('; '.join(report.summary))}**" if report.summary else "",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def escape(text: str) -> str:
    """As text and nothing else: no emphasis, link, tag, table cell, mention or issue reference."""
    text = html.escape(printable(text), quote=False)
    text = re.sub(r"[\\`*|~$!]|(?<![^\W_])_|_(?![^\W_])|(?<=])[(\[:]|\[(?=\^)|^[#>+-](?=[\s#])", r"\\\g<0>", text)
    # GitHub links these even when they are escaped, but not across an empty comment.
    return re.sub(r"(@(?=\w)|#(?=\d)|:(?=//)|\bwww(?=\.))", r"\1<!---->", text)


def bullets(lines: list[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines)


def code_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence, *map(printable, text.splitlines()), fence])


def table_text(table: Table, lines: list[Line], numbers: dict[Note, int]) -> str:
    rows = [
        [escape(table.group_title), *(escape(column.title) for column in table.columns)],
        [":--", *("--:" if column.right else ":--" for column in table.columns)],
    ]
    for line in lines:
        rows.append([escape(line.group), *map(_cell, line.cells)])
        rows[-1][-1] = f"{rows[-1][-1]} {marks(line, numbers)}".strip()
    heading = f"**{escape(table.title)}**\n\n" if table.title else ""
    return heading + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(cell: Cell) -> str:
    return f"**{escape(cell.text)}**" if cell.tone == "bad" else escape(cell.text)
