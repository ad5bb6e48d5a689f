"""Matching the working tree's cases with those that the base side lists, and finding the cases that were removed."""

import ast
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from perfkit.protocol.specs import Discovered, Found, Snippet, Snippets
from perfkit.suite.model import Case, Entry, Lineup, definition_hash, lies_in

Listed = tuple[Case, Entry]


@dataclass
class _Matches:
    """One listing of the base side, set against the working tree's rows."""

    partners: dict[int, Entry] = field(default_factory=dict)  # by the place of the working tree's row
    left_over: list[Listed] = field(default_factory=list)
    closed_modules: list[str] = field(default_factory=list)  # those that failed or skipped, and so list no cases

    def hides(self, entry: Entry) -> bool:
        spec = entry.program.spec
        return isinstance(spec, Discovered) and lies_in(spec.found.module, self.closed_modules)


def with_lineups(
    cases: list[Case], shared: list[Case] | None, own: list[Case] | None, *, own_is_predecessor: bool
) -> list[Case]:
    """Return the cases with what the base side runs for each, followed by the cases that only the base side has.

    `shared` are the working tree's benchmarks as the base side lists them, and `own` are the base's own benchmarks.
    They are one list if the benchmarks were not edited, and None where they could not be listed.
    """
    rows = _rows(cases)
    in_shared = _match(rows, shared or [])
    in_own = in_shared if own is shared else _match(rows, own or [])
    lineups: dict[str, dict[str, Lineup]] = defaultdict(dict)
    for place, (case, entry) in enumerate(rows):
        partner, own_entry = in_shared.partners.get(place), in_own.partners.get(place) if own is not shared else None
        # If its module does not import on the base side, only a trial can give the reason.
        is_tried_anyway = shared is None or (in_shared.hides(entry) and not own_entry)
        lineups[case.name][entry.candidate.name] = Lineup(
            shared=_as_listed_by(entry, partner) if partner else entry if is_tried_anyway else None,
            own=own_entry,
            is_on_base=place in in_own.partners or in_own.hides(entry),
        )
    matched = {case.name: replace(case, lineups=lineups[case.name]) for case in cases}
    gone = in_own if own_is_predecessor else in_shared
    for case, entry in gone.left_over:
        lineup = Lineup(shared=entry, is_removed=True) if gone is in_shared else Lineup(own=entry, is_removed=True)
        if case.name in lineups and isinstance(entry.program.spec, Discovered):  # its name now has other values
            case = replace(case, benchmark=replace(case.benchmark, name=f"{case.benchmark.name} (on the base)"))
        known = matched.get(case.name) or replace(case, entries=())
        added = {entry.candidate.name: lineup}
        matched[case.name] = replace(known, entries=(*known.entries, entry), lineups=known.lineups | added)
    return list(matched.values())


def _rows(cases: list[Case]) -> list[Listed]:
    return [(case, entry) for case in cases for entry in case.entries]


def _name(case: Case, entry: Entry) -> Hashable:
    return case.key, entry.candidate.name


def _values(case: Case, entry: Entry) -> Hashable:
    """Return the benchmark's function and its arguments, whatever the case is called."""
    spec = entry.program.spec
    if not isinstance(spec, Discovered):
        return _name(case, entry)
    variables = ((name, case.params[name]) for name in sorted(case.params.keys() & case.benchmark.variables))
    return spec.found.name.partition("[")[0], spec.digest(is_exact=True), *variables


def _match(rows: Sequence[Listed], others: list[Case]) -> _Matches:
    """Match rows with one name and the same values first, then the rest by their values, and at last by their names."""
    waiting, matches = dict(enumerate(_rows(others))), _Matches()
    keys: tuple[Callable[[Case, Entry], Hashable], ...] = (lambda *row: (_name(*row), _values(*row)), _values, _name)
    for key in keys:
        places = defaultdict(list)
        for place, other in waiting.items():
            places[key(*other)].append(place)
        for place, row in enumerate(rows):
            if place not in matches.partners and (free := places[key(*row)]):
                matches.partners[place] = waiting.pop(free.pop(0))[1]
    for case, entry in waiting.values():
        if isinstance(spec := entry.program.spec, Discovered) and _stands_for_module(spec.found):
            matches.closed_modules.append(spec.found.module)
        else:
            matches.left_over.append((case, entry))
    return matches


def _stands_for_module(found: Found) -> bool:
    return bool(found.error) or list(found.address) == [found.module]


def _as_listed_by(entry: Entry, partner: Entry) -> Entry:
    """Return the working tree's entry, under the name and labels that lead to the same values on the base side."""
    spec = partner.program.spec
    if not isinstance(spec, Discovered) or _stands_for_module(spec.found):
        return entry
    return entry.with_spec(found=spec.found, params=spec.params)


def differ_only_in_unused_imports(first: Entry, second: Entry) -> bool:
    """Return whether two versions of a TOML benchmark differ only in names that `setup` imports for others."""
    if not all(isinstance(entry.program.spec, Snippets) for entry in (first, second)):
        return False
    return len({definition_hash(_without_unused_imports(entry), ()) for entry in (first, second)}) == 1


def _without_unused_imports(entry: Entry) -> Entry:
    spec: Any = entry.program.spec
    statements = [statement for snippet in spec.setup for statement in ast.parse(snippet.text).body]
    others = [statement for statement in statements if not isinstance(statement, ast.ImportFrom)]
    snippets = [value for value in (*vars(spec).values(), *spec.inputs.values()) if isinstance(value, Snippet)]
    used = {"*", *re.findall(r"\w+", " ".join([*map(ast.unparse, others), *(snippet.text for snippet in snippets)]))}
    for statement in statements:
        if isinstance(statement, ast.ImportFrom):
            statement.names = [alias for alias in statement.names if (alias.asname or alias.name) in used]
    kept = [statement for statement in statements if statement in others or vars(statement)["names"]]
    return entry.with_spec(setup=[Snippet("setup", "\n".join(map(ast.unparse, kept)), 1)])
