"""`profile --against`: where a row's time went between two sides."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

from perfkit._errors import PerfkitError
from perfkit.engine.engine import Stopped
from perfkit.engine.progress import Observer
from perfkit.engine.state import ArmState, CaseState
from perfkit.engine.two_sides import NamedSides, blank_results, stage_sides
from perfkit.judge.policy import Policy
from perfkit.processes.workspace import Workspace
from perfkit.protocol.profiles import Profile
from perfkit.results.model import Note, Row
from perfkit.search.calls import ROOT, Function, SideProfile, namer
from perfkit.search.commits import require_two_blocks
from perfkit.search.culprit import choose_culprit, path_of_change, reachable
from perfkit.search.profile_differences import Difference, Level, always_differ, differences, levels, total_of, totals
from perfkit.search.profiling import LEAST_OPERATION, find_py_spy, note_missing_symbols, only_case, profile_row
from perfkit.settings import Settings
from perfkit.sides import proof
from perfkit.sides.affected.outlines import is_edited
from perfkit.sides.affected.versions import Version
from perfkit.suite.model import Suite

# Enough for an interval on each of many functions. A change that has no culprit by then gets twice as many.
_BLOCKS = 12
# A change by this factor is large. It is settled after these blocks, or once it has added up to these seconds.
_LARGE, _BLOCKS_FOR_LARGE, _SECONDS_FOR_LARGE = 1.5, 3, 0.25
_TICK = 1e-9  # what a call is taken to last if the clock did not move
# Turns are short so that the sides share the noise.
_TURN_SECONDS, _SAMPLED_SECONDS = 0.002, 0.4
# The functions that changed most are stepped through, and an operation is named if it has this share of the change.
_STEPPED, _LEAST_SHARE = 10, 0.2
_SLOW_CALL = 0.1
# Every import and every `python -m` passes through these files, which tell the reader nothing.
_PLUMBING = re.compile(r"<frozen (importlib|runpy)|runpy\.py$|importlib/__init__\.py$")


@dataclass
class ProfileComparison:
    case: str
    base: SideProfile
    new: SideProfile
    threshold: float
    candidate: str = ""
    trees: list[Version] = field(default_factory=list)  # of both sides, if both have one
    path: list[Difference[Function]] = field(default_factory=list)  # from the culprit down, with their callees' times
    changed: list[Difference[Function]] = field(default_factory=list)  # in their own times
    operations: dict[Function, list[Difference[str]]] = field(default_factory=dict)
    touched: set[Function] = field(default_factory=set)
    notes: list[Note] = field(default_factory=list)
    interrupted: bool = False
    is_sampled: bool = False
    is_settled: bool = False

    @property
    def differs(self) -> bool:
        """Whether the whole call seems to have changed by more than the threshold."""
        return always_differ([self.base.total], [self.new.total], 1 + self.threshold)

    def is_own(self, function: Function) -> bool:
        return function.file in self.new.own_files or function.file in self.base.own_files

    def take_blocks(self, arms: Sequence[ArmState]) -> None:
        """Add the blocks that both arms have had since the last call."""
        self.candidate, known = arms[0].description.candidate, len(self.new.blocks)
        for calls, arm in zip((self.base, self.new), arms, strict=True):
            for samples in arm.profiles[known : min(len(one.profiles) for one in arms)]:
                calls.add_block(namer(arm.side), samples)

    def is_enough(self, state: CaseState) -> bool:
        """Return whether further blocks would add little, because the change is large or the usual blocks are in."""
        self.take_blocks(state.arms)
        if not self.new.blocks:
            return False
        before, after = ([total_of(block) for block in side.blocks] for side in (self.base, self.new))
        ratio = (median(after) or _TICK) / (median(before) or _TICK)
        # Load on the machine can double the time of one run, so a single block counts only if the trial agrees.
        trial = state.arms[1].seen.calls.cost / state.arms[0].seen.calls.cost
        agrees = len(after) > 1 or (trial if ratio > 1 else 1 / trial) > math.sqrt(_LARGE)
        is_long = agrees and abs(sum(after) - sum(before)) > _SECONDS_FOR_LARGE
        is_large = max(ratio, 1 / ratio) > _LARGE and (is_long or len(after) >= _BLOCKS_FOR_LARGE)
        if is_large or len(after) == _BLOCKS:
            self.judge()
            self.is_settled = bool(self.path) or not (is_large or self.differs)
        return self.is_settled

    def judge(self) -> None:
        own = self.base.blocks, self.new.blocks
        self.base.total, self.new.total = totals(*own)
        self.changed = differences(*own, self.threshold)
        self.path = self._path_from_culprit() if self.differs else []
        self.touched = set(filter(self._is_touched, (one.key for one in (*self.path, *self.changed))))

    def _path_from_culprit(self) -> list[Difference[Function]]:
        base, new = self.base, self.new
        functions = {}
        for function in {ROOT, *base.lines, *new.lines}:
            old, now = base.with_callees(function), new.with_callees(function)
            functions[function] = Difference(function, old.typical, now.typical, old.calls, now.calls)
        found = differences(base.cumulative, new.cumulative, self.threshold, (base.blocks, new.blocks))
        # These figures come from paired blocks, so the machine's drift is not in them.
        functions |= (certain := {one.key: one for one in found})
        whole, callees = new.total - base.total, (base.callees(), new.callees())
        path = path_of_change(whole, functions, certain, *callees)
        path = [function for function in path if function != ROOT and not _PLUMBING.match(function.file)]
        culprit = choose_culprit(
            path, self._is_touched, self.is_own, lambda one: one in base.lines and one in new.lines
        )
        if not culprit:
            return []
        called = reachable([culprit], callees[whole > 0])
        below = [one for one in path[path.index(culprit) + 1 :] if one in called and not one.name.endswith("comp>")]
        return [functions[function] for function in (culprit, *below)]

    def _is_touched(self, function: Function) -> bool:
        if not (self.trees and self.is_own(function)):
            return False
        # A project that had to be built runs from the folder into which it was installed.
        outlines = (
            tree.outline(f".perfkit-built/{function.file}") or tree.outline(function.file) for tree in self.trees
        )
        return is_edited(function.name, *outlines)


def compare_profiles(
    suite: Suite, named_sides: NamedSides, settings: Settings, observer: Observer, *, native: bool = False
) -> ProfileComparison:
    """Profile both sides in turns, and return what changed. After an interrupt, the blocks until then are judged."""
    require_two_blocks(settings)
    if not suite.is_discovered:
        only_case(suite, settings)  # a mistake is reported before any build
    turn = Profile(_SAMPLED_SECONDS, py_spy=find_py_spy()) if native else Profile(_TURN_SECONDS)
    results = blank_results(suite, settings)
    with Workspace() as workspace:
        suite, sides = stage_sides(suite, named_sides, results, workspace, observer)
        case = only_case(suite, settings)
        threshold = Policy(settings.threshold).threshold_for(Row("", "", "", threshold=case.benchmark.table.threshold))
        base, new = (SideProfile(result.label or "") for result in results)
        comparison = ProfileComparison(case.name, base, new, threshold, is_sampled=native)
        if all(side.place.root for side in sides):
            comparison.trees = [Version(Path(side.place.root or ""), ()) for side in sides]
        rounds = settings.rounds or (1 if native else None)
        counted = replace(settings, blocks=settings.blocks or 2 * _BLOCKS, rounds=rounds)
        try:
            is_enough = None if settings.blocks else comparison.is_enough
            comparison.take_blocks(
                arms := profile_row(suite, case, sides, counted, workspace, observer, turn, is_enough)
            )
            proof.require_that_the_change_ran(sides[0], sides[1], [case])
            if not comparison.is_settled:
                if len(new.blocks) < 2:
                    raise PerfkitError("the budget had room for only one block, which is too few", "raise --budget")
                comparison.judge()
            changed = [one for one in comparison.changed[:_STEPPED] if one.key != ROOT]
            # Stepping makes the calls again, which would double the time of a slow row that was settled early.
            is_dear = comparison.is_settled and len(new.blocks) < _BLOCKS and max(base.total, new.total) > _SLOW_CALL
            if changed and not (native or is_dear or arms[0].seen.call_style.starts_processes):
                request = Profile(_TURN_SECONDS, functions=[change.key.name.rpartition(".")[2] for change in changed])
                case = replace(case, entries=(arms[0].entry,))
                arms = profile_row(suite, case, sides, replace(counted, blocks=1), workspace, observer, request)
                _find_operations(comparison, changed, arms)
        except KeyboardInterrupt as interrupt:
            if isinstance(interrupt, Stopped):
                comparison.take_blocks(interrupt.states[0].arms)
            if len(new.blocks) < 2:
                raise
            comparison.judge()
            comparison.interrupted = True
            comparison.notes.append(Note("interrupted", f"the run was interrupted after {len(new.blocks)} blocks"))
        comparison.notes += [*results[1].notes, *note_missing_symbols(change.key for change in comparison.changed)]
    return comparison


def _find_operations(
    comparison: ProfileComparison, changed: list[Difference[Function]], arms: Sequence[ArmState]
) -> None:
    def by_operation(arm: ArmState) -> dict[tuple[Function, str], Level]:
        name, samples = namer(arm.side), arm.profiles[0]
        rounds = [[((name(one), one.operation or ""), one.seconds, one.calls) for one in s.profile] for s in samples]
        return levels(rounds)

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
