"""Rewording advice for a Python caller, who gives keywords and not flags."""

import re
from dataclasses import replace

from perfkit.report.model import Report
from perfkit.settings import Settings, flags_of

_KEYWORDS = {flag.name: name for name, flag in flags_of(Settings).items()} | {
    "--solution": "solutions",
    "--force": "force",
    "--across-machines": "across_machines",
}
_SWITCHES = ("smoke", "audit", "force", "across_machines")
_FLAG = re.compile(rf"(?<![\w-])`?({'|'.join(_KEYWORDS)})(?![\w-])(?: (\d+)\b)?`?")


def with_keywords(text: str) -> str:
    """Return the text with `rounds=8` in place of `--rounds 8`, and so for every flag that has a keyword."""

    def keyword(found: re.Match[str]) -> str:
        name = _KEYWORDS[found[1]]
        return f"`{name}={found[2] or ('True' if name in _SWITCHES else '')}`"

    return _FLAG.sub(keyword, text.replace("`timeout` or --timeout", "--timeout"))


def report_with_keywords(report: Report) -> Report:
    """Reword a report's advice in place, and return it. Names, tracebacks and commands stay as they are."""
    for line in (line for table in report.tables for line in table.lines):
        line.notes = [replace(note, message=with_keywords(note.message)) for note in line.notes]
    for texts in (report.context, report.legend, report.caveats, report.summary):
        texts[:] = map(with_keywords, texts)
    report.details_option = "`.details()`"
    return report
