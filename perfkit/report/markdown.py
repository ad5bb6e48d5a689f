"""A report as GitHub-flavoured Markdown."""

import bisect
import html
import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from perfkit._quantities import plural
from perfkit.report.footnotes import Footnotes, superscript
from perfkit.report.model import NEXT_STEPS, Cell, Line, Report, Table, printable

# GitHub's limits, less a margin. They are applied to bytes, of which there are at least as many as characters.
COMMENT_LIMIT, STEP_SUMMARY_LIMIT = 65_000, 1_000_000
_MAX_BULLETS, _MAX_TEXT = 12, 400
_CODE_SPAN = re.compile(r"(?<!`)(`[^`|<]+`)(?!`)")
_TICK = "\ue000"  # a character for private use
_WHOLE_HASH = re.compile(r"\b([0-9a-f]{10})[0-9a-f]{30}\b")


def render(report: Report) -> str:
    """Return the report as Markdown, with as many rows as fit GitHub's limit, the worst first."""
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
        next_steps=[step[: 10 * _MAX_TEXT] for step in report.next_steps[:6]],
        excerpts={},
    )
    counts = range(len(lines) + 1)
    too_many = bisect.bisect(counts, limit, key=lambda count: len(_compose(brief, lines[:count]).encode()))
    return _compose(brief, lines[: max(0, too_many - 1)])


def _compose(report: Report, kept: list[Line]) -> str:
    ids = set(map(id, kept))
    fitting = [replace(table, lines=[line for line in table.lines if id(line) in ids]) for table in report.tables]
    notes = Footnotes(fitting, report, spell=as_name)

    def tables(wanted: Callable[[Line], bool]) -> list[str]:
        chosen = ((table, list(filter(wanted, table.lines))) for table in fitting)
        return [table_text(table, lines, notes) for table, lines in chosen if lines]

    def footnotes(numbers: Iterable[int]) -> list[str]:
        return [f"{superscript(number)} {text}" for number in sorted(numbers) for text in notes.texts[number]]

    left_out = sum(len(table.lines) for table in report.tables) - len(kept)
    cut = f"{plural(left_out, 'more row')} did not fit here, and are in the other formats." if left_out else ""
    headline, summary = escape(report.summary[0] if report.summary else ""), escape("; ".join(report.summary[1:]))
    excerpts = [f"{escape(heading)}\n\n{code_block(text)}" for heading, text in report.excerpts.items()]
    if not report.leads_with_summary:
        sections = [
            f"### {escape(report.title)}",
            headline and f"**{headline}**",
            summary,
            bullets(report.context),
            *tables(lambda line: True),
            cut,
            bullets([*report.legend, *footnotes(notes.texts), *notes.shared, *report.caveats]),
            *excerpts,
        ]
    else:
        prominent = {number for line in kept if not line.routine for number in notes.of(line)}
        routine = len({line.name for line in kept if line.routine})
        opening = f"<details{' open' * report.details}><summary>{plural(routine, 'other row')}</summary>"
        folded = [opening, *tables(lambda line: line.routine), bullets(footnotes(notes.texts.keys() - prominent))]
        sections = [
            f"### perfkit: {headline}",
            summary,
            bullets([report.title, *report.context]),
            *tables(lambda line: not line.routine),
            bullets([*footnotes(prominent), *notes.shared, *report.caveats]),
            *([*folded, "</details>"] if routine else []),
            cut,
            *excerpts,
            f"<sub>{escape('; '.join(report.legend))}</sub>",
            f"To reproduce it:\n\n{code_block(report.command)}" if report.command else "",
        ]
    if report.next_steps:
        sections += [f"{NEXT_STEPS}:", code_block("\n".join(report.next_steps))]
    return "\n\n".join(filter(None, sections)) + "\n"


def escape(text: str) -> str:
    """Return Markdown with only text and code spans: no emphasis, link, tag, cell, mention or issue reference."""
    parts = _CODE_SPAN.split(_WHOLE_HASH.sub(r"\1", printable(text)))
    return "".join(part if index % 2 else _escape_text(part) for index, part in enumerate(parts)).replace(_TICK, "\\`")


def as_name(text: str) -> str:
    """Hide a name's backticks from `escape`, which would take them for a code span."""
    return text.replace("`", _TICK)


def _escape_text(text: str) -> str:
    text = html.escape(text, quote=False)
    text = re.sub(r"[\\`*|~$!]|(?<![^\W_])_|_(?![^\W_])|(?<=])[(\[:]|\[(?=\^)|^[#>+-](?=[\s#])", r"\\\g<0>", text)
    # GitHub links these even when they are escaped, but not across an empty comment.
    return re.sub(r"(@(?=\w)|#(?=\d)|:(?=//)|\bwww(?=\.))", r"\1<!---->", text)


def bullets(lines: list[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines)


def code_block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence, *map(printable, text.splitlines()), fence])


def table_text(table: Table, lines: list[Line], notes: Footnotes) -> str:
    rows = [
        [escape(table.group_title), *(escape(column.title) for column in table.columns)],
        [":--", *("--:" if column.right else ":--" for column in table.columns)],
    ]
    for line in lines:
        rows.append([escape(as_name(line.group)), *(_cell(line.cell(column)) for column in table.columns)])
        rows[-1][-1] = f"{rows[-1][-1]} {notes.marks(line)}".strip()
    heading = f"**{escape(table.title)}**\n\n" if table.title else ""
    return heading + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(cell: Cell) -> str:
    return f"**{escape(as_name(cell.text))}**" if cell.tone == "bad" else escape(as_name(cell.text))
