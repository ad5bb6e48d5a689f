"""The commands that reports suggest."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence

from perfkit._quantities import format_percent
from perfkit.judge.comparison import Comparison
from perfkit.judge.verdict import Verdict
from perfkit.results.model import Result, Settings

Flags = dict[str, Iterable[object]]  # each flag is given once for each value that is set

_MOST_ROWS = 3


def reproduction(comparison: Comparison) -> str | None:
    base, new = comparison.base, comparison.new
    if base.tool != "perfkit" or new.tool != "perfkit":
        return None
    suite, settings = new.suite.source or new.suite.name, new.settings
    paired = comparison.paired and new.side
    words = ["ab", _base_name(base), _new_name(new), "--suite", suite] if paired else ["run", suite]
    selection = settings.selection
    flags: Flags = {
        "-k": selection.patterns,
        "--candidate": selection.candidates,
        "--tag": selection.tags,
        "--shard": [selection.shard and "{}/{}".format(*selection.shard)],
        "--blocks": [settings.blocks],
        "--rounds": [settings.rounds],
        "--budget": [_duration(settings.budget)],
        "--soak": [_duration(settings.soak)],
        "--threshold": [_threshold(comparison)],
    }
    return command_line(words, _conditions(new) | flags)


def next_steps(comparison: Comparison, *, every_row: bool) -> list[str]:
    """For the slowest of the `slower` rows: how to find the commit, and the function."""
    base, new = comparison.base, comparison.new
    if base.tool != "perfkit" or new.tool != "perfkit":
        return []
    slower = [row.row for row in comparison.worst_first() if row.verdict is Verdict.SLOWER]
    suite, steps = new.suite.source or new.suite.name, []
    candidates = Counter(row.case for row in new.rows)
    for row in slower if every_row else slower[:_MOST_ROWS]:
        flags = {"-k": [row.case], "--candidate": [row.candidate] * (candidates[row.case] > 1)} | _conditions(new)
        if base.commit and new.commit and base.commit != new.commit:
            metric = {"--metric": [None if row.is_timed else "memory"], "--threshold": [_threshold(comparison)]}
            steps.append(command_line(["bisect", _base_name(base), _new_name(new), "--suite", suite], flags | metric))
        if row.can_be_profiled:
            sides = {"--against": [_base_name(base)], "--at": [_base_name(base) and _new_name(new)]}
            steps.append(command_line(["profile", suite], flags | sides))
    return steps


def _threshold(comparison: Comparison) -> str | None:
    threshold = comparison.policy.threshold or comparison.new.settings.threshold
    return format_percent(threshold) if threshold else None


def _base_name(result: Result) -> str | None:
    return result.commit[:10] if result.commit else result.label


def _new_name(result: Result) -> str | None:
    """A working tree with changes has no name, and is the default."""
    return None if result.dirty or (result.label == "working tree" and not result.commit) else _base_name(result)


def _conditions(result: Result) -> Flags:
    return conditions(result.settings, result.build, result.import_paths)


def conditions(settings: Settings, build: str | None, import_paths: Sequence[str]) -> Flags:
    """The flags without which a case would not be the same one."""
    return {
        "--build": [build],
        "--import-path": import_paths,
        "--param": [f"{name}={','.join(values)}" for name, values in settings.selection.params.items()],
        "--threads": [settings.threads],
        "--warmups": [None if settings.warmups is None else str(settings.warmups)],
        "--warmup-time": [_duration(settings.warmup_time)],
        "--timeout": [_duration(settings.timeout)],
    }


def _duration(seconds: float | None) -> str | None:
    return None if seconds is None else f"{seconds:g}s"


def command_line(words: Iterable[str | None], flags: Flags) -> str:
    given = (word for flag, values in flags.items() for value in values if value for word in (flag, str(value)))
    return shlex.join(["perfkit", *filter(None, words), *given])
