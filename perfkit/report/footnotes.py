"""The notes on a report's lines, each said once. Notes with one code share a footnote."""

import re
from collections.abc import Callable, Iterable

from perfkit._quantities import plural
from perfkit.report.model import Line, Report, Table

_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_LEAST_SHARED, _MOST_MESSAGES, _MOST_NAMES = 3, 3, 3
# Every message of the notes with these codes is shown.
_FAULTS = ("exception", "crash", "timeout", "wrong-result", "outputs-differ")
_SIDE = re.compile("^(base|new): ")
# Messages that differ only in their side and their figures say the same thing.
_PARTICULARS = re.compile(_SIDE.pattern + r"|[-+×]?\d[\d.]*(%| (([KMG]i)?B|[nµm]?s)\b)?")

Messages = dict[str, list[Line]]  # the lines that have each message


class Footnotes:
    def __init__(self, tables: Iterable[Table], report: Report, spell: Callable[[str], str] = str) -> None:
        """`spell` prepares the names of lines for a format."""
        self._details, self._details_option, self._spell = report.details, report.details_option, spell
        lines = [line for table in tables if any(line.notes for line in table.lines) for line in table.lines]
        by_code: dict[str, Messages] = {}
        for line in lines:
            for note in line.notes:
                by_code.setdefault(note.code, {}).setdefault(note.message, []).append(line)
        self.shared: list[str] = []  # what most lines have, and is therefore marked on none
        self.numbers: dict[str, int] = {}  # by code
        self.texts: dict[int, list[str]] = {}
        for code, messages in by_code.items():
            count, texts = len({id(line) for own in messages.values() for line in own}), self._texts(code, messages)
            if len(texts) == 1 and count >= _LEAST_SHARED and count > len(lines) / 2 and not report.details:
                self.shared.append(f"on {count} of {len(lines)} rows: {texts[0]}")
            else:
                self.numbers[code] = number = len(self.numbers) + 1
                self.texts[number] = texts

    def of(self, line: Line) -> list[int]:
        return sorted({self.numbers[note.code] for note in line.notes if note.code in self.numbers})

    def marks(self, line: Line) -> str:
        return " ".join(map(superscript, self.of(line)))

    def _texts(self, code: str, messages: Messages) -> list[str]:
        """Return the texts of one footnote. Without --details, one example stands for messages that are alike."""
        if len(messages) == 1:
            return list(messages)
        if len(plain := {_SIDE.sub("", message) for message in messages}) == 1 and not self._details:
            return list(plain)
        kinds: dict[str, list[str]] = {}
        for message in messages:
            whole = self._details or code in _FAULTS or code == "affected-by"  # a digit in a name is no figure
            kinds.setdefault(message if whole else _PARTICULARS.sub("", message), []).append(message)
        texts, left_out = list[str](), 0
        for first, *alike in kinds.values():
            lines = messages[first]
            if len(texts) >= _MOST_MESSAGES and not self._details and code not in _FAULTS:
                left_out += 1 + len(alike)
            elif alike:
                texts.append(f"for example, {self._spell(lines[0].name)}: {first}")
            else:
                texts.append(f"{self._spell(_names(lines))}: {first}")
        rest = f"and {plural(left_out, 'more note')} of this kind, which {self._details_option} shows"
        return [*texts, rest] if left_out else texts


def _names(lines: list[Line]) -> str:
    names = list(dict.fromkeys(line.name for line in lines))
    return ", ".join(names) if len(names) <= _MOST_NAMES else f"{names[0]} and {len(names) - 1} more"


def superscript(number: int) -> str:
    return str(number).translate(_SUPERSCRIPTS)
