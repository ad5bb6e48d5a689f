"""What a change affects: which rows `--affected` leaves out, and what every `ab` says about the changed code."""

import functools
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from perfkit._cache import Cache, key
from perfkit._quantities import plural
from perfkit.engine.engine import Purpose, measure
from perfkit.engine.footprints import footprints_of, identity, named_from, record_digest
from perfkit.engine.progress import Observer
from perfkit.engine.state import CaseState
from perfkit.processes.workspace import Workspace
from perfkit.protocol.messages import Footprint
from perfkit.protocol.specs import Discovered
from perfkit.results.model import Changed, Result, RowName
from perfkit.settings import Settings
from perfkit.sides import projects
from perfkit.sides.affected.reach import MODULE_LEVEL, Dependencies, dependencies, differing
from perfkit.sides.affected.store import Store
from perfkit.sides.affected.versions import Version
from perfkit.sides.side import Side
from perfkit.suite.model import Case, Entry, Lineup, Suite

_VAGUE = ("", "<file>", MODULE_LEVEL)  # these name no definition
_NO_TRIAL = "its trial did not finish on both sides"


class Change:
    """The difference between two sides, as the rows meet it. Make it before any benchmark can write to the trees."""

    def __init__(self, suite: Suite, sides: list[Side], settings: Settings, observer: Observer) -> None:
        self._suite, self._sides, self._settings, self._observer = suite, sides, settings, observer
        are_trees = all(side.place.root for side in sides)
        self._versions = [Version.of_side(side) for side in sides] if are_trees else []
        self._began = time.time()
        self._footprints: dict[RowName, Footprint] = {}
        self._causes: dict[RowName, set[tuple[str, str]]] = {}
        self._doubts: dict[RowName, str] = {}
        self._recently_used: deque[tuple[object, list[Dependencies]]] = deque(maxlen=8)
        self.unaffected: set[RowName] = set()

    def select(self, cases: list[Case], workspace: Workspace) -> list[Case]:
        """Find the unaffected rows among all the cases, and give this shard's cases."""
        entries = {name: entry for name, _, entry in _rows(cases)}
        base, new = self._sides
        if not self._versions or base.python != new.python:
            self._doubts = dict.fromkeys(entries, "the sides run in different environments")
        else:
            self._recall_or_record(cases, entries, workspace)
            self.unaffected = {name for name in self._footprints if not (self._causes[name] or name in self._doubts)}
            self._try_changed_imports(cases)
            if base.compiled.sources != new.compiled.sources and not any(self._causes.values()):
                for name in sorted(self.unaffected)[:1]:  # so that the usual proof is asked for
                    self._doubt(name, "compiled sources differ, and no row was seen to load them")
        reached = {case for case, _ in entries.keys() - self.unaffected}
        self._observer.say(f"the change can affect {len(reached)} of {plural(len(cases), 'case')}")
        for side in self._sides:
            side.result.affected = key(sorted(reached))
        index, total = self._settings.selection.shard or (1, 1)
        dealt = {case.name for case in sorted(cases, key=lambda case: case.name not in reached)[index - 1 :: total]}
        return [case for case in cases if case.name in dealt]

    def _recall_or_record(self, cases: list[Case], entries: dict[RowName, Entry], workspace: Workspace) -> None:
        """Get the base side's footprints. The other side can only begin to differ at something that is in them."""
        base, settings = self._sides[0], self._settings
        paths = [Path(path).relative_to(self._versions[0].root) for path in (base.place.cwd, *base.place.import_paths)]
        conditions = self._suite.origin, paths, settings.threads, settings.cpus, settings.smoke, settings.soak
        store = Store(
            Cache(workspace.folder, self._observer.say),
            base.python,
            base.result.version,
            base.result.machine["cpu"],
            conditions,
        )
        tables = {case.name: case.benchmark.table for case in cases}
        keys = {
            name: key(name, identity(one), tables[name[0]].threads, tables[name[0]].soak)
            for name, one in entries.items()
        }
        stored = store.load()
        for name, entry in entries.items():
            if keys[name] in stored:
                footprint, digest = stored[keys[name]]
                if digest in map(_digest, used := self._used(footprint, entry)):
                    self._learn(name, footprint, used)
        if unknown := {case for case, _ in entries.keys() - self._footprints.keys()}:
            self._observer.say(f"finding out what {plural(len(unknown), 'case')} would run")
            for name, footprint in self._survey(base, [case for case in cases if case.name in unknown]).items():
                self._learn(name, footprint, used := self._used(footprint, entries[name]))
                stored.pop(keys[name], None)
                stored[keys[name]] = footprint, _digest(used[0])
            store.save(stored)
        self._doubts |= dict.fromkeys(entries.keys() - self._footprints.keys(), _NO_TRIAL)
        for name, case, entry in _rows(cases):
            if (lineup := case.lineups.get(name[1], Lineup())).is_removed:
                self._doubt(name, "only the base side has the benchmark")
            elif name in self._footprints and self._benchmark_was_edited(entry, lineup, self._footprints[name]):
                self._doubt(name, "the benchmark itself was edited")

    def reaches(self, state: CaseState, index: int, footprint: Footprint) -> bool:
        """Return whether the change can reach an arm of the base side, which has this footprint so far."""
        if not self._versions or self._sides[0].python != self._sides[1].python:
            return True
        arm = state.arms[index]
        named = named_from(None, footprint, state, arm)
        if named.doubts or any(self._was_edited(function.rpartition("::")[::2]) for function in named.functions):
            return True
        return bool(differing(*self._used(named, arm.entry)))

    def _used(self, footprint: Footprint, entry: Entry) -> list[Dependencies]:
        """Return what a row depends on in each version. Its arms ask the same, and so do most of its neighbours."""
        program, spec = entry.program, entry.program.spec
        question = footprint, (program.kind, spec.params) if isinstance(spec, Discovered) else program
        answer = next((used for asked, used in self._recently_used if asked == question), None)
        if answer is None:
            answer = [dependencies(footprint, program, version) for version in self._versions]
            self._recently_used.appendleft((question, answer))
        return answer

    def _learn(self, name: RowName, footprint: Footprint, used: list[Dependencies]) -> None:
        self._footprints[name] = self._footprints.get(name, footprint) | footprint
        self._causes[name] = self._causes.get(name, set()) | differing(*used)
        own = [file for file in footprint.modules if file not in footprint.helpers and not Path(file).is_absolute()]
        for side in self._sides:
            side.surveyed_modules.update(own)
        if footprint.doubts or not own:
            self._doubt(name, next(iter(footprint.doubts), "it imported nothing from the tree"))

    def _doubt(self, name: RowName, reason: str) -> None:
        self._doubts.setdefault(name, reason)
        self.unaffected.discard(name)

    def _survey(self, side: Side, cases: list[Case]) -> dict[RowName, Footprint]:
        settings = replace(self._settings, budget=None)
        result = Result(machine=dict(side.result.machine), recordings=[replace(side.result.recordings[0])])
        result.side, result.label = side.result.side, side.result.label
        with Workspace() as workspace:
            copy = side.measured_into(result)
            began = self._observer.began
            runs = measure(self._suite, cases, [copy], settings, workspace, self._observer, Purpose(trials_only=True))
            self._observer.began = began  # this counts towards the budget, as other preparation does
            return {(arm.description.case, arm.description.candidate): one for arm, one in footprints_of(runs).items()}

    def _try_changed_imports(self, cases: list[Case]) -> None:
        """Try one of the rows that import the same changed modules, since a statement that none reads can fail."""
        groups = defaultdict(list)
        for name, case, entry in _rows(cases):
            if name in self.unaffected:
                modules = tuple(self._footprints[name].modules)
                if any(map(self._imports_differently, modules)):
                    groups[modules].append((name, replace(case, entries=(entry,))))
        for (name, case), *others in groups.values():
            footprint = self._survey(self._sides[1], [case]).get(name)
            if not footprint or footprint.doubts or differing(*self._used(footprint, case.entries[0])):
                for member in (name, *(other for other, _ in others)):
                    self._doubt(member, "importing the project fails, or runs other code, on the new side")

    @functools.cache  # noqa: B019  (a command has one of these objects)
    def _imports_differently(self, file: str) -> bool:
        old, new = self._versions
        if old.content(file) == new.content(file):
            return False
        try:
            compile(new.source(file), file, "exec", dont_inherit=True)
        except (OSError, SyntaxError, ValueError):
            return True
        outlines = [version.outline(file) for version in self._versions]
        return len({key(outline and [part.digest for part in outline.statements]) for outline in outlines}) > 1

    def _benchmark_was_edited(self, entry: Entry, lineup: Lineup, footprint: Footprint) -> bool:
        """Return whether the base's own suite has another version. Both trees hold the working tree's copy."""
        base = self._suite.base
        if not (base and base.own) or base.own is base.shared:
            return False
        if not lineup.own or not (self._suite.is_discovered or identity(lineup.own) == identity(entry)):
            return True
        here, used = Path(base.shared.places[0].here), {*footprint.modules, *footprint.files}
        edited = (name for name, digest in self._suite.helpers.items() if base.own.helpers.get(name) != digest)
        return any((here / name).relative_to(self._versions[0].root).as_posix() in used for name in edited)

    def describe(self, runs: list[CaseState]) -> None:
        """Store with each row the changes that reach it, and with the results those that reach none."""
        footprints, shared = footprints_of(runs) if self._versions else {}, dict[RowName, Footprint]()
        # Finding the dependencies is slow in a large project, so the sides of a row share one footprint.
        for arm, footprint in footprints.items():
            name = arm.description.case, arm.description.candidate
            shared[name] = shared.get(name, footprint) | footprint
        for arm in footprints:
            footprint = shared[name := (arm.description.case, arm.description.candidate)]
            used, own = self._used(footprint, arm.entry), self._sides.index(arm.side)
            self._learn(name, footprint, used)
            record_digest(arm, footprint, used[own], self._versions[own], self._began)
        for row in (row for side in self._sides for row in side.result.rows):
            name = row.case, row.candidate
            row.doubt = self._doubts.get(name)
            if name in self._footprints and (self._causes[name] or not self._footprints[name].doubts):
                edited, footprint = set(filter(self._was_edited, self._causes[name])), self._footprints[name]
                # A function that was only named is a poor suspect beside one that ran.
                row.affected_by = _named({one for one in edited if not self._never_ran(one, footprint)} or edited)
        if any(not footprint.doubts for footprint in self._footprints.values()):
            for side in self._sides:
                side.result.unbenchmarked = sorted(self._unbenchmarked(), key=lambda one: (one.file, one.name))

    def _never_ran(self, cause: tuple[str, str], footprint: Footprint) -> bool:
        file, name = cause
        outlines = [version.outline(file) for version in self._versions] if file.endswith(".py") else []
        is_function = any(outline and name in outline.functions for outline in outlines)
        return is_function and f"{file}::{name}" not in footprint.functions

    def _was_edited(self, cause: tuple[str, str]) -> bool:
        """Return whether a cause itself differs, since an edit may also lead to code that is as it was."""
        (file, name), (old, new) = cause, self._versions
        if not file or file.endswith("/"):
            return True
        if old.content(file) == new.content(file):
            return False
        outlines = [version.outline(file) for version in self._versions] if name not in _VAGUE else []
        digests = {outline and outline.digests_of(name) for outline in outlines}
        return len(digests) != 1 or not any(digests)

    def _unbenchmarked(self) -> Iterator[Changed]:
        (old, new), side = self._versions, self._sides[1]
        ran = {function for footprint in self._footprints.values() for function in footprint.functions}
        loaded = {file for footprint in self._footprints.values() for file in footprint.modules}
        # A built side imports a copy of each file.
        copies = {(new.content(file), name) for file, _, name in (function.rpartition("::") for function in ran)}
        for file in new.files:
            is_code = file.endswith(".py") and (file in loaded or not projects.is_aside(file))
            if is_code and file not in side.compiled.sources and old.content(file) != new.content(file):
                before, after = (getattr(version.outline(file), "functions", {}) for version in self._versions)
                for name, part in after.items() if not file.startswith(".") else ():
                    is_same = name in before and before[name].digest == part.digest
                    if not is_same and (new.content(file), name) not in copies:
                        yield Changed(name, file)


def _rows(cases: list[Case]) -> list[tuple[RowName, Case, Entry]]:
    return [((case.name, entry.candidate.name), case, entry) for case in cases for entry in case.entries]


def _digest(used: Dependencies) -> str:
    return key(sorted(used.items()))


def _named(causes: set[tuple[str, str]]) -> list[Changed]:
    """Return the causes by name. A file or its top level is named only if nothing more exact in it is."""
    exact = {file for file, name in causes if name not in _VAGUE}
    kept = {(file, name.replace("<file>", "")) for file, name in causes if name not in _VAGUE or file not in exact}
    return [Changed(name or Path(file).name, file) for file, name in sorted(kept)]
