"""What the reports of `bisect` and `history` say alike about a step, and the commands that follow it up."""

import math
import shlex
from dataclasses import dataclass

from perfkit._quantities import format_change
from perfkit.commands.ab import Contest
from perfkit.commands.commits import RowName
from perfkit.judge.changes import TIME, Change
from perfkit.report.model import Cell
from perfkit.results.model import Settings

_METRICS = {TIME: "", "cold": "first call", "device_memory": "device memory"}


@dataclass(frozen=True)
class Commands:
    """They keep the flags that decide what a case is."""

    suite: str | None
    contest: Contest
    settings: Settings

    def bisect(self, before: str, after: str, name: RowName, metric: str) -> str:
        chosen = [] if metric == TIME else ["--metric", metric]
        return self._line(["bisect", before[:10], after[:10], *chosen], name)

    def profile(self, before: str, after: str, name: RowName) -> str:
        return self._line(["profile", "--against", before[:10], "--at", after[:10]], name)

    def _line(self, words: list[str], name: RowName) -> str:
        case, candidate = name
        params = self.settings.selection.params
        flags = [
            ("-k", case),
            ("--candidate", None if candidate == "python" else candidate),
            ("--suite", self.suite),
            ("--build", self.contest.build),
            ("--threads", self.settings.threads),
            *(("--import-path", path) for path in self.contest.import_paths),
            *(("--param", f"{key}={','.join(values)}") for key, values in params.items()),
        ]
        return shlex.join(["perfkit", *words, *(str(word) for flag in flags if flag[1] for word in flag)])


def row_title(name: RowName, metric: str) -> str:
    case, candidate = name
    what = _METRICS.get(metric, metric)
    return case + ("" if candidate in ("", "python") else f"/{candidate}") + (f" ({what})" if what else "")


def change_cell(change: Change | None, *, stands_out: bool = True) -> Cell:
    if change is None:
        return Cell()
    text = format_change(change.ratio)
    if math.isfinite(change.margin):
        text += f" [{format_change(math.exp(change.low))}, {format_change(math.exp(change.high))}]"
    return Cell(text, "plain" if not stands_out else "bad" if change.centre > 0 else "good")


def shorten(text: str | None, width: int = 48) -> str:
    return text[: width - 1] + "…" if text and len(text) > width else text or ""
