"""From a suite and the selection flags to the cases to measure."""

import itertools
import json
import math
import tomllib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

from perfkit._errors import PerfkitError, suggest
from perfkit._quantities import spell
from perfkit.processes import interrupts
from perfkit.protocol.specs import Snippet
from perfkit.results import masking
from perfkit.settings import Selection, matching_names
from perfkit.suite.matching import with_lineups
from perfkit.suite.model import Benchmark, Case, Entry, Suite
from perfkit.suite.toml_suite import CONDITION_NAMES

MAX_CASES = 20_000
_MAX_FAILURES = 3

Grid = dict[str, list[Any]]


def select(suite: Suite, selection: Selection, timeout: float | None = None, threads: int | None = None) -> list[Case]:
    """Return the selected cases. `threads` replaces a list of counts, and the cases' names say so."""
    masking.learn(json.dumps(selection.params, ensure_ascii=False))
    _list_sides_at_once(suite, selection.patterns, timeout)
    benchmarks = suite.benchmarks_for(selection.patterns, timeout)
    _require_known("--candidate", selection.candidates, (e.candidate.name for b in benchmarks for e in b.entries))
    if {*selection.tags} - {tag for benchmark in benchmarks for tag in benchmark.table.tags}:
        _blame_failed_modules(benchmarks)
    _require_known("--tag", selection.tags, (tag for b in benchmarks for tag in b.table.tags))
    offered = (name for b in benchmarks for grid in (*b.table.params, b.constants) for name in grid)
    _require_known("--param", selection.params, offered)
    # The sides may tag a case differently, so their cases are matched before any is left out.
    listing = replace(selection, tags=()) if suite.base else selection
    cases = _all_cases(suite, listing, timeout, threads)
    if base := suite.base:
        shared = _cases_of_base(base.shared, listing, timeout, threads)
        own = shared if base.own is base.shared else _cases_of_base(base.own, listing, timeout, threads)
        cases = with_lineups(cases, shared, own, own_is_predecessor=base.own_is_predecessor)
    matching = _matching([case for case in cases if _has_tag(case.benchmark, selection)], selection.patterns)
    if not matching:
        raise PerfkitError("nothing is selected: no case has all that the flags ask for", "try --list with fewer")
    if selection.shard:
        index, total = selection.shard
        return matching[index - 1 :: total]
    return matching


def _list_sides_at_once(suite: Suite, patterns: tuple[str, ...], timeout: float | None) -> None:
    """Have the sides of an asv or pytest suite import it at the same time. Each side's suite keeps its listing."""
    if not (suite.is_discovered and (base := suite.base)):
        return
    sides = [suite, base.shared, *([base.own] if base.own and base.own is not base.shared else [])]
    threads = ThreadPoolExecutor()
    try:
        listings = [threads.submit(side.benchmarks_for, patterns, timeout) for side in sides]
        wait(listings)
    finally:
        with interrupts.shielded(), interrupts.stopping_other_threads():
            threads.shutdown()
    # The sides may have got in each other's way, as over a port. So a side with a failure of its own is listed again.
    failed = [set() if one.exception() else {b.name for b in one.result() if b.is_failed_module} for one in listings]
    for side, modules in zip(sides, failed, strict=True):
        if modules - set.intersection(*failed):
            side.forget_listing()


def _all_cases(suite: Suite, selection: Selection, timeout: float | None, threads: int | None) -> list[Case]:
    tagged = [one for one in suite.benchmarks_for(selection.patterns, timeout) if _has_tag(one, selection)]
    grids = [_overridden(_grids(benchmark, selection), selection.params) for benchmark in tagged]
    count = sum(math.prod(map(len, grid.values())) for grid in itertools.chain(*grids))
    if count > MAX_CASES and not suite.is_discovered:
        raise PerfkitError(f"{suite.source.name}: has {count} cases, and the limit is {MAX_CASES}", "split the suite")
    cases = [case for b, grid in zip(tagged, grids, strict=True) for case in _cases(b, grid, selection)]
    _refuse_twins(suite, cases)
    for place, case in enumerate(cases):
        if threads and case.benchmark.sweeps_threads:
            cases[place] = case_at(case.benchmark, case.params | {"threads": threads}, selection.candidates)
    return list({case.name: case for case in cases}.values())


def _cases_of_base(
    suite: Suite | None, selection: Selection, timeout: float | None, threads: int | None
) -> list[Case] | None:
    """Return the base side's cases, or None if they cannot be listed. Its rows then give the reason."""
    try:
        return _all_cases(suite, selection, timeout, threads) if suite else None
    except PerfkitError:
        return None


def _has_tag(benchmark: Benchmark, selection: Selection) -> bool:
    return not selection.tags or not set(selection.tags).isdisjoint(benchmark.table.tags)


def resolve_conditions(suite: Suite, case: Case, entry: Entry) -> tuple[Entry, bool]:
    """Return the entry with its `transfer` settled, and whether it is skipped. This runs the suite's code."""
    candidate, benchmark = entry.candidate, case.benchmark
    facts = dict(zip(CONDITION_NAMES, (candidate.name, candidate.backend, candidate.device), strict=True))

    def holds(condition: Snippet | None) -> bool:
        if condition is None:
            return False
        try:
            return bool(eval(condition.text, case.params | facts))
        except Exception as error:
            place = f"{suite.source.name}:{condition.line}: {condition.key}"
            raise PerfkitError(f"{place}: {type(error).__name__} on {case.name}: {error}") from None

    return entry.with_spec(transfer=True) if holds(benchmark.transfer) else entry, holds(benchmark.skip)


def _require_known(flag: str, asked: Iterable[str], offered: Iterable[str]) -> None:
    known = dict.fromkeys(offered)
    for name in asked:
        if name not in known:
            raise PerfkitError(f"{flag} {name}: the suite has no such {flag[2:]}", suggest(name, known))


def _grids(benchmark: Benchmark, selection: Selection) -> list[Grid]:
    named = {name: [value] for name, value in benchmark.constants.items() if name in selection.params}
    return [grid | named for grid in benchmark.table.params]


def _overridden(grids: list[Grid], overrides: dict[str, list[str]]) -> list[Grid]:
    """Apply --param. A value picks the combinations that list it, and an unlisted one is used in all of them."""
    for name, texts in overrides.items():
        having = [grid for grid in grids if name in grid]
        grids = [grid for grid in grids if name not in grid]
        for text in dict.fromkeys(texts):
            listed = [grid | {name: [v]} for grid in having for v in grid[name] if spell(v) == text]
            for grid in listed or [grid | {name: [_parse_value(name, text, grid[name])]} for grid in having]:
                if grid not in grids:
                    grids.append(grid)
    return grids


def _parse_value(name: str, text: str, listed: list[Any]) -> Any:
    if all(isinstance(value, str) for value in listed):
        return text
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    if isinstance(value, int | float | list) or any(isinstance(value, type(other)) for other in listed):
        return value
    raise PerfkitError(f"--param {name}={text}: the suite's values are like {spell(listed[0])}")


def _cases(benchmark: Benchmark, grids: list[Grid], selection: Selection) -> list[Case]:
    points = [dict(zip(grid, values, strict=True)) for grid in grids for values in itertools.product(*grid.values())]
    return [case for params in points if (case := case_at(benchmark, params, selection.candidates)).entries]


def case_at(benchmark: Benchmark, params: dict[str, Any], candidates: tuple[str, ...] = ()) -> Case:
    if benchmark.sweeps_threads:
        if type(threads := params["threads"]) is not int or threads < 1:
            raise PerfkitError(f"--param threads={threads}: must be a whole number of at least 1")
        benchmark = replace(benchmark, table=benchmark.table.model_copy(update={"threads": threads}))
    entries = {entry.candidate.name: entry for entry in benchmark.entries}
    chosen = [entries[name] for name in dict.fromkeys(candidates or entries) if name in entries]
    if variables := {name: params[name] for name in benchmark.variables if name in params}:
        chosen = [_with_variables(entry, variables) for entry in chosen]
    return Case(benchmark, params, tuple(entry.with_spec(params=params) for entry in chosen))


def _with_variables(entry: Entry, variables: dict[str, Any]) -> Entry:
    env = {name: str(value) for name, value in (entry.candidate.env | variables).items() if value is not None}
    return replace(entry, candidate=replace(entry.candidate, env=env))


def _refuse_twins(suite: Suite, cases: list[Case]) -> None:
    seen: set[object] = set()
    for case in cases:
        names = {case.key, case.name, *(f"{case.name}/{entry.candidate.name}" for entry in case.entries)}
        if names & seen:
            raise suite.source.error(("benchmarks", case.benchmark.name), f"the case {case.name} appears twice")
        seen |= names


def _blame_failed_modules(benchmarks: Iterable[Benchmark]) -> None:
    """Name the modules that could not be listed in any error, since they may hold what the flags ask for."""
    if failed := [f"{one.name} {one.title}" for one in benchmarks if one.is_failed_module]:
        raise PerfkitError("\n".join(failed[:_MAX_FAILURES]) + "\nNo benchmark that could be listed fits the selection")


def _matching(cases: list[Case], patterns: tuple[str, ...]) -> list[Case]:
    """Return the cases that -k selects. A pattern that fits no name may fit a title, or a module that failed."""
    names, wanted = [case.name for case in cases], set[str]()
    for pattern in patterns:
        others = [
            case.name
            for case in cases
            if pattern in (case.benchmark.title or "")
            or (case.benchmark.is_failed_module and pattern.startswith((f"{case.name}.", f"{case.name}::")))
        ]
        try:
            wanted.update(
                others if others and not any(pattern in n for n in names) else matching_names(names, [pattern])
            )
        except PerfkitError:
            _blame_failed_modules(case.benchmark for case in cases)
            raise
    return [case for case, name in zip(cases, names, strict=True) if name in wanted or not patterns]
