"""The commands that reports suggest. A command that would not run as it is printed is left out."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from perfkit.judge.comparison import Comparison
from perfkit.judge.verdict import Verdict
from perfkit.protocol.metrics import TIME
from perfkit.results.model import Result, RowName
from perfkit.results.privacy import has_placeholder
from perfkit.settings import COMMAND_PREFIX, Recipe, Selection, Settings, as_arguments, command_line
from perfkit.suite import ad_hoc, kernelbench

# More suggestions than this would push the report itself out of view.
MOST_COMMANDS = 1
# No file holds these suites: they came from `timeit`, or from standard input.
_UNNAMED_SUITES = (ad_hoc.NAME, "-")
_DEFAULT_SUITE = "perfkit.toml"


@dataclass(frozen=True)
class Commands:
    suite: str | None
    recipe: Recipe
    settings: Settings
    solutions: Sequence[str] = ()
    affected: bool = False

    def bisect(self, before: str | None, after: str | None, name: RowName, metric: str) -> str | None:
        chosen = [] if metric == TIME else ["--metric", metric]
        return self._line(["bisect", _short(before), _short(after), *self._suite_flag], self._only(name), chosen)

    def profile(self, before: str | None, after: str | None, name: RowName) -> str | None:
        sides = ["--against", _short(before), *(["--at", _short(after)] if after else [])] if before else []
        return self._line(["profile", self.suite], replace(self._only(name), threshold=None), sides)

    def ab(self, base: str | None, new: str | None) -> str | None:
        words = ["ab", _short(base), _short(new), *self._suite_flag]
        return self._line(words, self.settings, ["--affected"] * self.affected)

    @property
    def _suite_flag(self) -> list[str]:
        return ["--suite", self.suite] if self.suite else []

    def _only(self, name: RowName) -> Settings:
        """Return the settings for one row, without those that say only how long to measure."""
        case, candidate = name
        candidates = () if candidate in ("", "python") else (candidate,)
        patterns = () if (self.suite or "").startswith(COMMAND_PREFIX) else (case,)  # a command is the only case
        selection = Selection(patterns, candidates, params=self.settings.selection.params)
        return replace(self.settings, selection=selection, blocks=None, rounds=None, budget=None, smoke=False, jobs=1)

    def _line(self, words: Iterable[str | None], settings: Settings, more: Iterable[str | None] = ()) -> str | None:
        def spelt(own: Settings) -> str:
            return command_line(*words, *as_arguments(own), *as_arguments(self.recipe), *more)

        # -k takes a masked name as it stands. Anything else has lost what was masked. Only `run` takes solutions.
        others = spelt(replace(settings, selection=replace(settings.selection, patterns=())))
        return None if has_placeholder(others) or self.suite in _UNNAMED_SUITES or self.solutions else spelt(settings)


def commands_for(result: Result, threshold: float | None) -> Commands:
    """Return the commands that measure as one of perfkit's results was measured."""
    settings = replace(result.settings, threshold=result.settings.threshold if threshold is None else threshold)
    text = result.suite.text or ""
    solutions = text.split("\n")[1:] if text.startswith(kernelbench.PREFIX) else []
    suite = None if result.suite.source == _DEFAULT_SUITE else result.suite.source or result.suite.name
    return Commands(suite, result.recipe, settings, solutions, bool(result.affected))


def _commands_for(comparison: Comparison) -> Commands | None:
    are_ours = comparison.base.tool == comparison.new.tool == "perfkit"
    return commands_for(comparison.new, comparison.policy.threshold) if are_ours else None


def reproduction(comparison: Comparison) -> str | None:
    """Return the command that makes the same comparison, which only sides that took turns have."""
    commands, base, new = _commands_for(comparison), comparison.base, comparison.new
    return commands.ab(_base_name(base), _new_name(new)) if commands and comparison.paired and new.side else None


def next_steps(comparison: Comparison, *, every_row: bool) -> list[str]:
    """Return the command that finds the cause of the largest slowdown, or those for all of the `slower` rows."""
    if not (commands := _commands_for(comparison)):
        return []
    base, new, steps = comparison.base, comparison.new, []
    slower = [row.row for row in comparison.worst_first() if row.verdict is Verdict.SLOWER]
    candidates = Counter(row.case for row in new.rows)
    for row in slower:
        name = row.case, row.candidate if candidates[row.case] > 1 else ""
        if row.is_timed:
            steps.append(commands.profile(_base_name(base), _new_name(new), name))
        if base.commit and new.commit and base.commit != new.commit:
            steps.append(commands.bisect(_base_name(base), _new_name(new), name, row.main_metric))
        if any(steps) and not every_row:
            break
    return list(filter(None, steps))[: None if every_row else MOST_COMMANDS]


def _short(side: str | None) -> str | None:
    return side[:10] if side and re.fullmatch("[0-9a-f]{40,}", side) else side


def _base_name(result: Result) -> str | None:
    return result.commit[:10] if result.commit else result.label


def _new_name(result: Result) -> str | None:
    """Return the name of the new side, or None for a working tree with changes, which is the default."""
    return None if result.dirty or (result.label == "working tree" and not result.commit) else _base_name(result)
