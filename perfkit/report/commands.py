"""The commands that reports suggest."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from perfkit._quantities import format_percent
from perfkit.commands.commits import RowName
from perfkit.commands.contest import Contest
from perfkit.judge.comparison import Comparison
from perfkit.judge.verdict import Verdict
from perfkit.results.model import Result, Settings
from perfkit.sides.recipe import Recipe
from perfkit.worker.metrics import TIME

Flags = dict[str, Iterable[object]]  # each flag is given once for each value that is set

# More suggestions than this would push the report itself out of view.
MOST_COMMANDS = 3


@dataclass(frozen=True)
class Commands:
    """They keep the flags that decide what a case is."""

    suite: str | None
    contest: Contest
    settings: Settings

    def bisect(self, before: str | None, after: str | None, name: RowName, metric: str) -> str:
        chosen: Flags = {"--metric": [None if metric == TIME else metric], "--threshold": [self._threshold]}
        return _command_line(
            ["bisect", _short(before), _short(after)], {"--suite": [self.suite]} | self._flags(name) | chosen
        )

    def profile(self, before: str | None, after: str | None, name: RowName) -> str:
        sides: Flags = {"--against": [_short(before)], "--at": [before and _short(after)]}
        return _command_line(["profile", self.suite], self._flags(name) | sides)

    def again(self, sides: Sequence[str | None]) -> str:
        """The whole measurement: `ab` of these sides, or `run` if there are none."""
        settings, selection = self.settings, self.settings.selection
        flags: Flags = {
            "-k": selection.patterns,
            "--candidate": selection.candidates,
            "--tag": selection.tags,
            "--shard": [selection.shard and "{}/{}".format(*selection.shard)],
            "--blocks": [settings.blocks],
            "--rounds": [settings.rounds],
            "--budget": [_duration(settings.budget)],
            "--soak": [_duration(settings.soak)],
            "--threshold": [self._threshold],
        }
        words = ["ab", *map(_short, sides), "--suite", self.suite] if sides else ["run", self.suite]
        return _command_line(words, self._conditions | flags)

    def _flags(self, name: RowName) -> Flags:
        case, candidate = name
        return {"-k": [case], "--candidate": [None if candidate == "python" else candidate], **self._conditions}

    @property
    def _threshold(self) -> str | None:
        return format_percent(self.settings.threshold) if self.settings.threshold else None

    @property
    def _conditions(self) -> Flags:
        """The flags without which a case would not be the same one."""
        settings, recipe = self.settings, self.contest.recipe
        return {
            "--build": [recipe.build],
            "--no-build": [recipe.no_build],
            "--isolated": [recipe.isolated],
            "--import-path": recipe.import_paths,
            "--share": recipe.shared,
            "--param": [f"{name}={','.join(values)}" for name, values in settings.selection.params.items()],
            "--threads": [settings.threads],
            "--warmups": [None if settings.warmups is None else str(settings.warmups)],
            "--warmup-time": [_duration(settings.warmup_time)],
            "--timeout": [_duration(settings.timeout)],
        }


def commands_for(result: Result, threshold: float | None) -> Commands:
    """Those that measure as one of perfkit's results was measured."""
    settings = replace(result.settings, threshold=threshold or result.settings.threshold)
    recipe = Recipe(result.build, result.import_paths, result.no_build, result.isolated, shared=result.shared)
    return Commands(result.suite.source or result.suite.name, Contest("", None, recipe), settings)


def _commands_for(comparison: Comparison) -> Commands | None:
    are_ours = comparison.base.tool == comparison.new.tool == "perfkit"
    return commands_for(comparison.new, comparison.policy.threshold) if are_ours else None


def reproduction(comparison: Comparison) -> str | None:
    commands, sides = _commands_for(comparison), [_base_name(comparison.base), _new_name(comparison.new)]
    return commands.again(sides if comparison.paired and comparison.new.side else []) if commands else None


def next_steps(comparison: Comparison, *, every_row: bool) -> list[str]:
    """For the slowest of the `slower` rows: how to find the commit, and the function."""
    if not (commands := _commands_for(comparison)):
        return []
    base, new, steps = comparison.base, comparison.new, []
    slower = [row.row for row in comparison.worst_first() if row.verdict is Verdict.SLOWER]
    candidates = Counter(row.case for row in new.rows)
    for row in slower if every_row else slower[:MOST_COMMANDS]:
        name = row.case, row.candidate if candidates[row.case] > 1 else ""
        if base.commit and new.commit and base.commit != new.commit:
            steps.append(commands.bisect(_base_name(base), _new_name(new), name, row.main_metric))
        if row.can_be_profiled:
            steps.append(commands.profile(_base_name(base), _new_name(new), name))
    return steps


def _short(side: str | None) -> str | None:
    return side[:10] if side and re.fullmatch("[0-9a-f]{40,}", side) else side


def _base_name(result: Result) -> str | None:
    return result.commit[:10] if result.commit else result.label


def _new_name(result: Result) -> str | None:
    """A working tree with changes has no name, and is the default."""
    return None if result.dirty or (result.label == "working tree" and not result.commit) else _base_name(result)


def _duration(seconds: float | None) -> str | None:
    return None if seconds is None else f"{seconds:g}s"


def _command_line(words: Iterable[str | None], flags: Flags) -> str:
    pairs = ((flag, value) for flag, values in flags.items() for value in values if value)
    given = (word for flag, value in pairs for word in ([flag] if value is True else [flag, str(value)]))
    return shlex.join(["perfkit", *filter(None, words), *given])
