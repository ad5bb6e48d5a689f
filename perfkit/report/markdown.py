"""A report as GitHub-flavoured Markdown."""

import bisect
import html
import re
from collections.abc import Callable, Container
from dataclasses import replace

from perfkit._quantities import plural
from perfkit.report.model import Cell, Line, Report, Table, marks, number_footnotes, printable, superscript
from perfkit.results.model import Note

# GitHub's limits, less a margin. They are applied to bytes, of which there are at least as many as characters.
COMMENT_LIMIT, STEP_SUMMARY_LIMIT = 65_000, 1_000_000
_MAX_BULLETS, _MAX_TEXT = 12, 400


def render(report: Report) -> str:
    """As many rows as fit, the worst first."""
    limit = COMMENT_LIMIT if report.leads_with_summary else STEP_SUMMARY_LIMIT
    lines = sorted((line for table in report.tables for line in table.lines), key=lambda line: line.routine)
    if len((whole := _compose(report, lines)).encode()) <= limit:
        return whole
    brief = replace(
        report,
        title=report.title[:_MAX_TEXT],
        context=[text[:_MAX_TEXT] for text in report.context[-_MAX_BULLETS:]],
        caveats=[text[:_MAX_TEXT] for text in report.caveats[:_MAX_BULLETS]],
        command=report.command and report.command[: 10 * _MAX_TEXT],
        excerpts={},
    )
    counts = range(len(lines) + 1)
    too_many = bisect.bisect(counts, limit, key=lambda count: len(_compose(brief, lines[:count]).encode()))
    return _compose(brief, lines[: max(0, too_many - 1)])


def _compose(report: Report, kept: list[Line]) -> str:
    numbers, ids = number_footnotes(kept), set(map(id, kept))

    def tables(wanted: Callable[[Line], bool]) -> list[str]:
        chosen = (
            (table, [line for line in table.lines if id(line) in ids and wanted(line)]) for table in report.tables
        )
        return [table_text(table, lines, numbers) for table, lines in chosen if lines]

    def footnotes(notes: Container[Note]) -> list[str]:
        return [f"{superscript(number)} {note.message}" for note, number in numbers.items() if note in notes]

    left_out = sum(len(table.lines) for table in report.tables) - len(kept)
    cut = f"{plural(left_out, 'more row')} did not fit here, and are in the other formats." if left_out else ""
    headline, summary = escape(report.summary[0] if report.summary else ""), escape("; ".join(report.summary[1:]))
    if not report.leads_with_summary:
        sections = [
            f"### {escape(report.title)}",
            bullets(report.context),
            *tables(lambda line: True),
            cut,
            bullets([*report.legend, *footnotes(numbers), *report.caveats]),
            *(f"{escape(heading)}\n\n{code_block(text)}" for heading, text in report.excerpts.items()),
            headline and f"**{headline}**",
            summary,
        ]
    else:
        prominent = number_footnotes(line for line in kept if not line.routine)
        routine = sum(line.routine for line in kept)
        folded = [*tables(lambda line: line.routine), bullets(footnotes(numbers.keys() - prominent.keys()))]
        sections = [
            f"### perfkit: {headline}",
            " · ".join(filter(None, [escape(report.title), summary])),
            bullets(report.context),
            *tables(lambda line: not line.routine),
            bullets([*footnotes(prominent), *report.caveats]),
            *(
                [f"<details><summary>{plural(routine, 'other row')}</summary>", *folded, "</details>"]
                if routine
                else []
            ),
            cut,
            f"<sub>{escape('; '.join(report.legend))}</sub>",
            f"To reproduce it:\n\n{code_block(report.command)}" if report.command else "",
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
