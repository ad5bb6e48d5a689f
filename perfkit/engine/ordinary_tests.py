"""Judging a change by a project's ordinary tests: which of them are timed, and which changed code they vouch for."""

import itertools
import time
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from perfkit._errors import PerfkitError
from perfkit._quantities import plural
from perfkit.engine.progress import Observer, Position
from perfkit.engine.state import CaseState
from perfkit.judge.comparison import compare
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.protocol.listing import TracedTest, WatchedFunction
from perfkit.protocol.specs import Place
from perfkit.results.model import Changed
from perfkit.settings import Settings
from perfkit.sides import projects
from perfkit.sides.affected.changed_code import BUILD_SCRIPTS, ChangedCode, spans_of
from perfkit.sides.affected.versions import Version
from perfkit.sides.side import Side
from perfkit.suite.helpers import is_test_file
from perfkit.suite.model import Case
from perfkit.suite.ordinary_tests import run_once, trace_tests

# A test vouches for no function that has less of its time, since the share is only an estimate.
_VOUCHING_SHARE = 0.25
# Below this share, even a large change of the function would hardly show.
_USEFUL_SHARE = 0.1
# For each changed function: the tests that are looked at closely, those that are timed, and the most that are timed
# where it takes more tests to run all the changed statements.
_SHORTLISTED, _TIMED, _MOST_TIMED = 8, 2, 4
# One more test is timed if it seems to have slowed down by this many times as much as those.
_SUSPICIOUS = 1.5
# A test of these seconds ranks with a quick one that has half its share, since it takes so much longer to judge.
_SLOW_TEST = 0.05
# What the first run in a new process may cost beyond the traced one, for code that is cold and memory that is copied.
_COLD_START = 1e-3
_SHORTEST = 1e-9  # a coarse clock may give a test no time at all
_PROGRESS_SECONDS = 0.1


@dataclass(frozen=True)
class Candidate:
    """One test, as it bears on one changed function."""

    test: str
    share: float  # of the test's time, in the function and whatever that calls
    seconds: float
    statements: frozenset[int] = frozenset()  # the changed ones that it runs
    ratio: float = 1.0  # roughly, of its time on the new side to that on the base

    @property
    def may_vouch(self) -> bool:
        return self.share >= _VOUCHING_SHARE


def choose(candidates: Sequence[Candidate], usual: int, most: int) -> list[Candidate]:
    """Return the `usual` best tests, and up to `most` while another one runs changed statements that those do not."""
    waiting = sorted(candidates, key=lambda one: (not one.may_vouch, -one.share / (1 + one.seconds / _SLOW_TEST)))
    chosen: list[Candidate] = []
    while waiting and len(chosen) < most:
        covered = frozenset[int]().union(*(one.statements for one in chosen))
        further = [one for one in waiting if one.statements - covered]
        best = max(further, key=lambda one: (one.may_vouch, len(one.statements - covered)), default=waiting[0])
        is_enough = len(chosen) >= usual or (chosen and best.seconds > _SLOW_TEST and chosen[0].may_vouch)
        if is_enough and not further:
            break
        chosen.append(best)
        waiting.remove(best)
    return chosen


def shortlist(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the tests to try on both sides. A cost may show only on the largest input, so its test is among them."""
    longest = sorted(candidates, key=lambda one: -one.share * one.seconds)[:1]
    return [*choose(candidates, _SHORTLISTED, 2 * _SHORTLISTED), *longest]


def choose_for_timing(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the best tests, and the one that seems to have slowed down most, unless those did about as much."""
    chosen = choose(candidates, _TIMED, _MOST_TIMED)
    worst = max(candidates, key=lambda one: one.ratio, default=None)
    is_news = worst and worst.ratio > _SUSPICIOUS * max(1.0, *(one.ratio for one in chosen))
    return [*chosen, worst] if worst and is_news else chosen


def is_vouched_for(statements: int, candidates: Sequence[Candidate], judgements: Mapping[str, Judgement]) -> bool:
    """Return whether all changed statements of a function were run by tests that would show it to be twice as slow."""

    def vouches(one: Candidate) -> bool:
        if not (one.may_vouch and (judgement := judgements.get(one.test))):
            return False
        # If the function took twice as long as before, half of its share would be new.
        return judgement.verdict is Verdict.SLOWER or judgement.largest_slowdown < one.share / 2

    vouching = [one.statements for one in filter(vouches, candidates)]
    return bool(vouching) and len(frozenset[int]().union(*vouching)) == statements


class ChangeUnderTest:
    """The difference between two sides, as the tests meet it. Make it before any test can write to the trees."""

    def __init__(self, sides: Sequence[Side], settings: Settings, observer: Observer) -> None:
        if not all(side.place.root for side in sides):
            raise PerfkitError(
                "tests are chosen by the code that changed, so both sides must be revisions or directories",
                "to compare environments or releases, time a command, as in `-- python -m pytest tests/test_x.py`",
            )
        self._sides, self._timeout, self._observer = sides, settings.timeout, observer
        old, new = versions = [Version.of_side(side) for side in sides]
        code = ChangedCode(old, new, _files_under_test(versions, sides[1].place))
        self._functions, self._others = code.functions, [*code.others, *self._other_differences()]
        self._watched = [self._watched_in(version, has_statements=version is new) for version in versions]
        self._timed_out: set[str] = set()
        self._useful: list[list[Candidate]] = [[] for _ in self._functions]  # for each function

    def _other_differences(self) -> list[Changed]:
        base, new = self._sides
        sources = {file for file, _ in base.compiled.sources.items() ^ new.compiled.sources.items()}
        packages = {name for name, _ in base.dependencies.items() ^ new.dependencies.items()}
        compiled = [Changed(PurePosixPath(file).name, file) for file in sources]
        return compiled + [Changed(f"the version of {name}", "") for name in packages]

    def _watched_in(self, version: Version, *, has_statements: bool) -> list[WatchedFunction]:
        files = {function.file for function in self._functions}
        checksums = {file: zlib.crc32(version.source(file)) for file in files if version.content(file)}
        return [
            WatchedFunction(
                PurePosixPath(function.file).name,
                checksums.get(function.file, 0),
                spans_of(function, version),
                function.statements if has_statements else (),
            )
            for function in self._functions
        ]

    def select(self, cases: Sequence[Case]) -> list[Case]:
        """Return the tests to time. All tests run once on the new side, and the promising ones again on both."""
        if not self._functions:
            self._observer.say("no Python function has changed, so no test is run")
            return []
        for case in cases:
            if case.benchmark.is_failed_module:
                self._observer.say(f"{case.name} {case.benchmark.title}")
        tests = [case for case in cases if not case.benchmark.is_failed_module]
        changed = plural(len(self._functions), "changed function")
        self._observer.say(f"running {plural(len(tests), 'test')} once, to see which of them reach {changed}")
        first = self._trace(tests, 1, "finding what each test reaches", repeats=False)
        if not first:
            raise PerfkitError("no test ran to its end and passed on the new side", "run pytest to see why")
        promising = {one.test for own in self._candidates(first) for one in shortlist(own)}
        tests = [case for case in tests if case.name in promising or case.name in self._timed_out]
        base = self._trace(tests, 0, "trying the likely tests on the base side", repeats=True)
        # Such a test cannot be timed, and the change may well be why.
        self._others += [Changed(f"whatever makes {name} time out", "") for name in self._timed_out & base.keys()]
        tests = [case for case in tests if case.name in base and case.name in promising]
        new = self._trace(tests, 1, "trying the likely tests on the new side", repeats=True)
        once = {name for name, test in new.items() if not test.is_repeatable}
        self._useful = [[one for one in own if one.share >= _USEFUL_SHARE] for own in self._candidates(new, base, once)]
        chosen = {one.test for own in self._useful for one in choose_for_timing(own)}
        reaching = sum(bool(test.reaches) for test in first.values())
        self._observer.say(f"changed code is reached by {plural(reaching, 'test')}; timing {len(chosen)} of them")
        return [run_once(case) if case.name in once else case for case in tests if case.name in chosen]

    def _trace(self, cases: Sequence[Case], side: int, step: str, *, repeats: bool) -> dict[str, TracedTest]:
        """Return what each test did on one side, if it passed."""
        passed, outcomes = {}, Counter[str]()
        began = shown = 0.0
        traced = trace_tests(cases, self._sides[side].place, self._watched[side], self._timeout, repeats=repeats)
        for done, (test, case) in enumerate(zip(traced, cases, strict=True), start=1):
            if test.outcome == "passed":
                passed[case.name] = test
            elif test.outcome == "timeout":
                self._timed_out.add(case.name)
            outcomes[test.outcome] += 1
            began = began or time.perf_counter()  # the imports tell nothing of the time that is left
            if (now := time.perf_counter()) - shown > _PROGRESS_SECONDS:
                shown, elapsed, left = now, now - began, len(cases) - done
                remaining = elapsed * left / (done - 1) if done > 1 else None
                self._observer.advance(Position(step, case.name, left, len(cases), elapsed, remaining))
        if stopped := outcomes["stopped"]:
            self._observer.say(f"stopped {plural(stopped, 'slow test')} that had not reached any changed code")
        if failures := outcomes["failed"] + outcomes["timeout"]:
            self._observer.say(f"left out {plural(failures, 'test')} that failed on the {('base', 'new')[side]} side")
        return passed

    def _candidates(
        self, new: Mapping[str, TracedTest], base: Mapping[str, TracedTest] | None = None, once: set[str] | None = None
    ) -> list[list[Candidate]]:
        """Return for each function the tests that run changed code of it. Its larger share on either side counts."""
        candidates: list[list[Candidate]] = [[] for _ in self._functions]
        for name, test in new.items():
            runs = [test, *([base[name]] if base else [])]
            ratio = test.seconds / max(runs[-1].seconds, _SHORTEST)
            cold = _COLD_START if once and name in once else 0.0
            for reach in test.reaches:
                times = [(one.seconds, run.seconds) for run in runs for one in run.reaches if one.index == reach.index]
                if reach.statements or not self._functions[reach.index].statements:
                    share = min(1.0, max(inside / max(whole + cold, _SHORTEST) for inside, whole in times))
                    statements = frozenset(reach.statements)
                    candidates[reach.index].append(Candidate(name, share, test.seconds, statements, ratio))
        return candidates

    def describe(self, _: Sequence[CaseState]) -> None:
        """Store with each row the changed code that takes its time, and with the results what no test vouches for."""
        base, new = (side.result for side in self._sides)
        judgements = {row.row.case: row.judgement for row in compare(base, new).rows} if new.rows else {}
        unvouched, causes = set(self._others), dict[str, list[tuple[float, tuple[Changed, ...]]]]()
        for function, useful in zip(self._functions, self._useful, strict=True):
            for one in useful:
                causes.setdefault(one.test, []).append((one.share, function.causes))
            if not (function.is_new or is_vouched_for(len(function.statements), useful, judgements)):
                unvouched.update([Changed(function.name, function.file), *function.causes])
        for side in self._sides:
            side.result.unbenchmarked = sorted(unvouched, key=lambda one: (one.file, one.name))
            for row in side.result.rows:
                by_share = sorted(causes[row.case], key=lambda pair: -pair[0])
                row.affected_by = list(dict.fromkeys(cause for _, own in by_share for cause in own))


def _files_under_test(versions: Sequence[Version], place: Place) -> list[str]:
    """Return the files that are no part of the tests, the documentation or the tools around the project."""
    helpers = {Path(place.here, name) for name in place.helpers}

    def is_under_test(file: str) -> bool:
        # Inside a package that the sides import, even a folder named `tools` holds code under test.
        folders = itertools.takewhile(lambda folder: folder not in place.project, file.split("/")[:-1])
        is_aside = projects.is_aside("/".join([*folders, ""])) or file in BUILD_SCRIPTS
        return not (is_aside or is_test_file(PurePosixPath(file)) or Path(place.root or "", file) in helpers)

    return sorted(filter(is_under_test, {file for version in versions for file in version.files}))
