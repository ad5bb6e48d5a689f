"""Measuring any few commits in the same rounds, again and again, as `bisect` and `history` do."""

import contextlib
import itertools
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from perfkit._errors import PerfkitError
from perfkit.engine.engine import measure
from perfkit.engine.footprints import footprints_of
from perfkit.engine.ordinary_tests import ChangeUnderTest
from perfkit.engine.progress import Observer
from perfkit.engine.recording import blank_result, cases_for, complete_settings, new_recording
from perfkit.engine.two_sides import listed_on
from perfkit.judge.comparison import ComparedRow, compare
from perfkit.judge.intervals import Interval
from perfkit.judge.policy import Policy
from perfkit.processes.workspace import Workspace
from perfkit.results.model import Note, Result, Row, RowName, Status
from perfkit.settings import Recipe, Settings
from perfkit.sides import proof
from perfkit.sides.affected.suspects import Suspects
from perfkit.sides.requirements import Requirements
from perfkit.sides.revisions import Revision, working_root
from perfkit.sides.side import Side
from perfkit.sides.staging import Stager
from perfkit.sides.tools import BuildTimes
from perfkit.suite.model import Case, Suite

_KEPT_TREES = 16
# A build is taken to hang after this many times as long as the slower end's, but is given at least these seconds.
_BUILD_PATIENCE, _LEAST_BUILD_LIMIT = 10, 300


def require_two_blocks(settings: Settings) -> None:
    if settings.smoke or settings.blocks == 1:
        raise PerfkitError("one block gives no interval", "leave out --smoke, and give --blocks 2 or more")


@dataclass
class Measurement:
    """The results of some commits that took turns."""

    results: dict[str, Result]  # by commit
    unusable: dict[str, str]  # why a commit has no result
    _pairs: dict[tuple[str, str], dict[RowName, ComparedRow]] = field(default_factory=dict)

    def row(self, commit: str, name: RowName) -> Row | None:
        rows = self.results[commit].rows if commit in self.results else ()
        return next((row for row in rows if (row.case, row.candidate) == name), None)

    def problem(self, commit: str, name: RowName) -> str | None:
        """Return why the row was not measured at this commit, or None if it was."""
        if (row := self.row(commit, name)) is None:
            return self.unusable[commit]
        return None if row.status is Status.OK else f"{row.status}: {row.notes[0].message}"

    def compared(self, old: str, new: str) -> dict[RowName, ComparedRow]:
        if (old, new) not in self._pairs:
            rows = compare(self.results[old], self.results[new]).rows if {old, new} <= self.results.keys() else []
            self._pairs[old, new] = {(row.row.case, row.row.candidate): row for row in rows}
        return self._pairs[old, new]

    def change(self, name: RowName, metric: str, old: str, new: str) -> Interval | None:
        row = self.compared(old, new).get(name)
        return row.change_in(metric) if row else None


class Commits:
    """Keeps the trees that were used last, so that the cases and the measurements share their builds."""

    def __init__(self, suite: Suite, recipe: Recipe, settings: Settings, observer: Observer) -> None:
        require_two_blocks(settings)
        self._suite, self._recipe, self._observer = suite, recipe, observer
        self.cases = [] if suite.is_discovered else cases_for(suite, settings)
        self.settings, self.policy = settings, Policy(settings.threshold)
        self.measured: set[str] = set()
        self.unusable: dict[str, str] = {}
        self.interrupted, self._loaded_own_code = False, bool(suite.named_files)
        self._endings: list[Note] = []
        self._trees: dict[str, tuple[Side, contextlib.ExitStack]] = {}
        self._open_trees = contextlib.ExitStack()
        self._build_times = BuildTimes()
        self._ends: Sequence[str] = ()
        self._requirements: list[Requirements] = []  # of the ends
        self._began = time.monotonic()
        self.suspects = Suspects(working_root(suite))

    @property
    def seconds_left(self) -> float | None:
        return self.settings.budget and max(0.0, self._began + self.settings.budget - time.monotonic())

    @property
    def notes(self) -> list[Note]:
        message = (
            "the suite loaded nothing from the commits' trees, so unless it runs a program there, it did not test them"
        ) + ("" if self._recipe.import_paths else "; --import-path adds a folder to import from")
        is_idle = self.measured and not self._loaded_own_code
        return [*self._endings, *([Note("nothing-imported", message)] if is_idle else [])]

    @contextlib.contextmanager
    def open(self, ends: Sequence[str]) -> Iterator[list[RowName]]:
        """Yield the selected rows. An interrupt then only ends the block, so that what is known is reported."""
        self._ends = ends
        # The workspace turns signals into interrupts between the measurements too.
        with Workspace() as workspace, self._open_trees:
            with contextlib.suppress(PerfkitError):  # making that end's side fails too, and says why
                self._requirements = self._stager(ends, workspace).requirements()
            # An asv or pytest suite is listed at the ends, since it may need their builds.
            sides = list(filter(None, map(self._staged, ends)))
            if not sides:
                raise PerfkitError(self.unusable[ends[-1]])
            least = self.settings.timeout or _LEAST_BUILD_LIMIT
            self._build_times.limit = max(least, _BUILD_PATIENCE * self._build_times.longest)
            self._suite = listed_on(self._suite, sides)
            self.cases = cases_for(self._suite, self.settings)
            # Tests that -k names are taken as they are, since a `slower` row's own command names one.
            if self._suite.is_ordinary_tests and len(sides) == 2 and not self.settings.selection.patterns:
                self.cases = ChangeUnderTest(sides, self.settings, self._observer).select(self.cases)
                if not self.cases:
                    raise PerfkitError("no test spends much of its time in the code that differs between the ends")
            try:
                yield [(case.name, entry.candidate.name) for case in self.cases for entry in case.entries]
            except KeyboardInterrupt:
                self.interrupted = True
                self._endings.append(Note("interrupted", "the run was interrupted, so commits or steps may be missing"))
            if self.seconds_left == 0 and not self.interrupted:
                message = f"the budget of {self.settings.budget:g} s ended the run early"
                self._endings.append(Note("budget-spent", message))

    def measure(
        self, commits: Sequence[str], names: Collection[RowName], *, share: float, blocks: int | None = None
    ) -> Measurement:
        """Measure rows at some commits in turns, in at most a `share` of the remaining budget.

        Without `blocks`, this goes on until each commit has a verdict against the first. The first measurement
        must include both ends of the history.
        """
        cases = self._only(names)
        staged = {commit: one for commit in commits if (one := self._staged(commit))}
        left = self.seconds_left
        settings = replace(
            self.settings,
            blocks=blocks or self.settings.blocks,
            budget=None if left is None else max(left * share, 1e-3),
        )
        settings = complete_settings(settings, self._suite)
        recording = new_recording(settings)
        sides = {}
        for commit, one in staged.items():
            result = replace(blank_result(self._suite, settings, recording), no_build=self._recipe.no_build)
            result.side = result.label = commit[:10]
            sides[commit] = replace(one, result=result, stops_the_run=False)
        if sides:
            with Workspace() as workspace:
                runs = measure(self._suite, cases, [*sides.values()], settings, workspace, self._observer)
                rows = (row for side in sides.values() for row in side.result.rows)
                if failed := next((row for row in rows if row.status is Status.FAILED), None):
                    workspace.require_room(failed.notes[0].message)
            for arm, footprint in footprints_of(runs).items() if not self.measured else ():
                self.suspects.learn((arm.description.case, arm.description.candidate), arm.entry.program, footprint)
        self._require_that_changes_ran({commit: side for commit, side in sides.items() if not side.problem}, cases)
        for side in sides.values():
            proof.note_what_rows_lacked(side)
        lacking = (note for side in sides.values() for row in side.result.rows for note in row.notes)
        self._endings += {note for note in lacking if note.code in proof.LACKING} - set(self._endings)
        self.measured.update(sides)
        self._loaded_own_code |= any(side.was_imported or side.own_files for side in sides.values())
        unusable = self.unusable | {commit: side.problem for commit, side in sides.items() if side.problem}
        return Measurement({commit: side.result for commit, side in sides.items() if not side.problem}, unusable)

    def _require_that_changes_ran(self, sides: dict[str, Side], cases: list[Case]) -> None:
        """Require proof that the ends ran their own code. A later commit that lacks it is only left out."""
        if not self.measured and len(sides) > 1:
            # If an end cannot be tested, a commit from between the ends stands in for it.
            order = sorted(sides, key=lambda commit: (commit != self._ends[0], commit == self._ends[-1]))
            proof.require_that_the_change_ran(sides[order[0]], sides[order[-1]], cases)
        for one, other in itertools.permutations(sides.values(), 2):
            try:
                proof.refuse_fallback(one, other)
            except PerfkitError as error:
                other.problem = str(error)

    def _only(self, names: Collection[RowName]) -> list[Case]:
        cases = (
            replace(case, entries=tuple(e for e in case.entries if (case.name, e.candidate.name) in names))
            for case in self.cases
        )
        return [case for case in cases if case.entries]

    def _stager(self, commits: Sequence[str], workspace: Workspace) -> Stager:
        revisions = [Revision("git", commit[:10], working_root(self._suite), commit) for commit in commits]
        return Stager(self._suite, revisions, self._recipe, workspace, self._observer.say, self._build_times)

    def _staged(self, commit: str) -> Side | None:
        """Return the side of a commit, or None if the commit cannot be built."""
        if commit in self.unusable:
            return None
        if commit not in self._trees:
            if len(self._trees) >= _KEPT_TREES:
                self._trees.pop(next(iter(self._trees)))[1].close()
            with contextlib.ExitStack() as tree:
                workspace = tree.enter_context(Workspace())
                try:
                    staged = self._stager([commit], workspace).stage(self._requirements)
                except PerfkitError as error:
                    workspace.require_room(error)
                    self.unusable[commit] = str(error)
                    self._observer.say(f"{commit[:10]} cannot be tested: {str(error).splitlines()[0].rstrip(':')}")
                    return None
                self._trees[commit] = staged.sides[0], self._open_trees.enter_context(tree.pop_all())
            for note in staged.notes:
                self._observer.say(note.message)
        self._trees[commit] = self._trees.pop(commit)  # last, as the most recently used
        return self._trees[commit][0]
