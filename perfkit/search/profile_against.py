"""`profile --against`: where a row's time went between two sides."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from perfkit._errors import PerfkitError
from perfkit.engine.contest import Contest, blank_results, stage_sides
from perfkit.engine.engine import Stopped
from perfkit.engine.progress import Observer
from perfkit.engine.state import ArmState
from perfkit.judge.policy import Policy
from perfkit.processes.workspace import Workspace
from perfkit.protocol.messages import FunctionTime, Profile, Sample
from perfkit.results.model import Note, Row
from perfkit.search.profile import only_case
from perfkit.search.profiles import Difference, K, Level, differences, levels, totals, unexplained
from perfkit.search.profiling import (
    LEAST_OPERATION,
    find_py_spy,
    is_harness,
    note_missing_symbols,
    profile_row,
)
from perfkit.settings import Settings
from perfkit.sides import proof
from perfkit.sides.affected.outlines import is_edited
from perfkit.sides.affected.versions import Version
from perfkit.sides.side import Side
from perfkit.suite.model import Suite

# Enough for an interval on each of many functions, in a few seconds.
_BLOCKS = 12
# Turns are short so that the sides share the noise.
_TURN_SECONDS, _SAMPLED_SECONDS = 0.002, 0.4
# The functions that changed most are stepped through, and an operation is named if it has this share of the change.
_STEPPED, _LEAST_SHARE = 10, 0.2
# Debug information names the folder in the cache where a file was compiled.
_OUTER_FOLDERS = re.compile(r".*/(site-packages|dist-packages|lib/python3\.\w+|workshop-\w+/source|tree-\w+/source)/")


class Function(NamedTuple):
    file: str  # from the top of the tree, or of the installed packages
    name: str


# perfkit's own frames as one, which also holds a benchmark that is nothing but a native call.
ROOT = Function("", "(the timed call)")


@dataclass
class Calls:
    """One side's profile. Times are seconds for each call of the row."""

    label: str
    blocks: list[dict[Function, Level]] = field(default_factory=list)
    edges: list[dict[tuple[Function, Function], Level]] = field(default_factory=list)  # the time within each call
    lines: dict[Function, int] = field(default_factory=dict)
    total: float = 0.0

    def own(self, function: Function) -> float:
        return median(block.get(function, Level()).typical for block in self.blocks)

    def callees(self) -> dict[Function, dict[Function, float]]:
        found: dict[Function, dict[Function, float]] = defaultdict(dict)
        for caller, callee in sorted({edge for block in self.edges for edge in block}):
            found[caller][callee] = median(block.get((caller, callee), Level()).typical for block in self.edges)
        return found


@dataclass
class ProfileComparison:
    case: str
    base: Calls
    new: Calls
    candidate: str = ""
    changed: list[Difference[Function]] = field(default_factory=list)
    operations: dict[Function, list[Difference[str]]] = field(default_factory=dict)
    touched: set[Function] = field(default_factory=set)
    notes: list[Note] = field(default_factory=list)
    unexplained: float = 0.0
    interrupted: bool = False
    is_sampled: bool = False

    def judge(self, threshold: float) -> None:
        base, new = self.base.blocks[: len(self.new.blocks)], self.new.blocks
        self.base.total, self.new.total = totals(base, new)
        self.changed = differences(base, new, threshold)
        self.unexplained = unexplained(base, new, self.changed, threshold)


def compare_profiles(
    suite: Suite, contest: Contest, settings: Settings, observer: Observer, *, native: bool = False
) -> ProfileComparison:
    """Profile both sides in turns, and return what changed. After an interrupt, the blocks until then are judged."""
    if settings.smoke or settings.blocks == 1:
        raise PerfkitError("one block gives no interval", "leave out --smoke, and give --blocks 2 or more")
    if not suite.is_discovered:
        only_case(suite, settings)  # a mistake is reported before any build
    turn = Profile(_SAMPLED_SECONDS, py_spy=find_py_spy()) if native else Profile(_TURN_SECONDS)
    results = blank_results(suite, settings)
    with Workspace() as workspace:
        suite, sides = stage_sides(suite, contest, results, workspace, observer)
        case = only_case(suite, settings)
        base, new = (Calls(result.label or "") for result in results)
        comparison = ProfileComparison(case.name, base, new, is_sampled=native)
        counted = replace(
            settings, blocks=settings.blocks or _BLOCKS, rounds=settings.rounds or (1 if native else None)
        )
        threshold = Policy(settings.threshold).threshold_for(Row("", "", "", threshold=case.benchmark.table.threshold))

        def add_blocks(arms: Sequence[ArmState]) -> None:
            comparison.candidate = arms[0].description.candidate
            for calls, arm in zip((base, new), arms, strict=True):
                for samples in arm.profiles:
                    _add_block(calls, _namer(arm.side), samples)
            if len(new.blocks) >= 2:
                comparison.judge(threshold)

        try:
            add_blocks(arms := profile_row(suite, case, sides, counted, workspace, observer, turn))
            proof.require_that_the_change_ran(sides[0], sides[1], [case])
            if len(new.blocks) < 2:
                raise PerfkitError("the budget had room for only one block, which gives no interval", "raise --budget")
            case = replace(case, entries=(arms[0].entry,))
            if comparison.unexplained and not (settings.blocks or settings.budget):
                observer.say("no function accounts for much of the change yet, so there will be more blocks")
                add_blocks(profile_row(suite, case, sides, counted, workspace, observer, turn))
            if not native and (changed := [one for one in comparison.changed[:_STEPPED] if one.key != ROOT]):
                request = Profile(_TURN_SECONDS, functions=[change.key.name.rpartition(".")[2] for change in changed])
                arms = profile_row(suite, case, sides, replace(counted, blocks=1), workspace, observer, request)
                _find_operations(comparison, changed, arms)
        except KeyboardInterrupt as interrupt:
            if isinstance(interrupt, Stopped) and not new.blocks:
                add_blocks(interrupt.states[0].arms)
            if len(new.blocks) < 2:
                raise
            comparison.interrupted = True
            comparison.notes.append(Note("interrupted", f"the run was interrupted after {len(new.blocks)} blocks"))
        comparison.notes += [*results[1].notes, *note_missing_symbols(change.key for change in comparison.changed)]
        if sides[0].place.root and sides[1].place.root:
            trees = [Version(Path(side.place.root or ""), ()) for side in sides]
            for function in (change.key for change in comparison.changed):
                if is_edited(function.name, *(tree.outline(function.file) for tree in trees)):
                    comparison.touched.add(function)
    return comparison


def _namer(side: Side) -> Callable[[FunctionTime], Function]:
    """Return a function that names a profile's entries alike on both sides, although their paths and lines differ."""
    files: dict[str, str] = {}

    def name(entry: FunctionTime) -> Function:
        if is_harness(entry.file):
            return ROOT
        if entry.file not in files:
            inside = _OUTER_FOLDERS.sub("", Path(entry.file).as_posix())
            files[entry.file] = side.scrub(inside).removeprefix("./")
        return Function(files[entry.file], entry.function)

    return name


def _add_block(calls: Calls, name: Callable[[FunctionTime], Function], samples: Sequence[Sample]) -> None:
    functions, edges = [], []
    for sample in samples:
        named = [(name(entry), entry) for entry in sample.profile]
        calls.lines |= {function: entry.line for function, entry in named}
        functions.append(_summed([(function, entry.seconds, entry.calls) for function, entry in named]))
        called = [(caller, *callee) for caller, entry in named for callee in entry.callees]
        edges.append(_summed([((caller, named[index][0]), seconds, 0) for caller, index, seconds, _, _ in called]))
    calls.edges.append(levels(edges))
    calls.blocks.append(levels(functions))


def _summed(parts: list[tuple[K, float, float]]) -> dict[K, tuple[float, float]]:
    sums: dict[K, tuple[float, float]] = {}
    for key, seconds, calls in parts:
        before = sums.get(key, (0.0, 0.0))
        sums[key] = before[0] + seconds, before[1] + calls
    return sums


def _find_operations(
    comparison: ProfileComparison, changed: list[Difference[Function]], arms: Sequence[ArmState]
) -> None:
    def by_operation(arm: ArmState) -> dict[tuple[Function, str], Level]:
        name, samples = _namer(arm.side), arm.profiles[0]
        rounds = [[((name(one), one.operation or ""), one.seconds, one.calls) for one in s.profile] for s in samples]
        return levels(list(map(_summed, rounds)))

    base, new = map(by_operation, arms)
    for change in changed:
        function = change.key
        if (change.calls_base and (function, "") not in base) or (change.calls_new and (function, "") not in new):
            continue  # it runs too many instructions to be stepped through
        # Stepping slows native code too, so the parts are scaled down until they fit into the function's own time.
        before, after = (
            min(1, own / (sum(level.typical for key, level in side.items() if key[0] == function) or 1))
            for own, side in ((change.base, base), (change.new, new))
        )
        parts = []
        for key in (key for key in base | new if key[0] == function and key[1]):
            old, now = base.get(key, Level()), new.get(key, Level())
            if any(level.typical > LEAST_OPERATION * level.calls for level in (old, now)):
                parts.append(Difference(key[1], old.typical * before, now.typical * after, old.calls, now.calls))
        large = (part for part in parts if part.change / change.change >= _LEAST_SHARE)
        comparison.operations[function] = sorted(large, key=lambda part: -abs(part.change))
