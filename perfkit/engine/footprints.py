"""The footprints of a run's rows."""

import contextlib
import functools
import itertools
import operator
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from perfkit._cache import key
from perfkit._walking import walk
from perfkit.engine.state import ArmState, CaseState
from perfkit.protocol.messages import Footprint
from perfkit.sides.affected.reach import Dependencies, dependencies
from perfkit.sides.affected.versions import Version
from perfkit.suite.model import Entry

# A folder with more files than this may be a whole home, and takes too long to search.
_MOST_FILES = 30_000
_TRACED_KINDS = ("snippets", "asv", "pytest", "tests")


def footprints_of(states: Iterable[CaseState], root: Path | None = None) -> dict[ArmState, Footprint]:
    """Return those of the arms that work, with the files named from `root`, or else from the top of each arm's tree."""
    # A side's versions hold the working tree's benchmarks, so they say nothing of an arm that ran the base's own.
    traced = [(state, arm) for state in states for arm in state.arms if arm.footprints and not arm.is_bases_own]
    own = {arm: functools.reduce(operator.or_, arm.footprints) for _, arm in traced}
    named = {arm: named_from(root, own[arm], state, arm) for state, arm in traced}
    writers = defaultdict(list)
    for arm, footprint in own.items():
        for path in footprint.written:
            writers[path].append(arm)
    found = {}
    for state, arm in traced:
        if arm.works:
            # A file that another case wrote, as asv's `setup_cache` does, stands for the code that made it.
            taken = set(own[arm].files) - set(own[arm].written)
            parts = [named[one] for one in {one for path in taken for one in writers.get(path, ())} - {*state.arms}]
            if state.footprint_of_inputs:
                maker, inputs = state.footprint_of_inputs
                parts.append(named_from(root, inputs, state, state.arms[maker]))
                taken = (taken | set(inputs.files)) - set(inputs.written)
            # Cases with equal inputs share one file, which only the first of them writes.
            scratch, arrays = f"{state.folder.parent}{os.sep}", str(state.folder.parent / "arrays")
            if any(path.startswith(scratch) and os.path.dirname(path) != arrays for path in taken - writers.keys()):
                parts.append(Footprint(doubts=["it reads a temporary file that unknown code wrote"]))
            found[arm] = functools.reduce(operator.or_, parts, named[arm])
    return found


def named_from(root: Path | None, footprint: Footprint, state: CaseState, arm: ArmState) -> Footprint:
    top = f"{root or arm.place.root}{os.sep}"
    scratch: tuple[str, ...] = (f"{state.folder.parent}{os.sep}",)
    if own_python := arm.place.own_python:  # a side's thin environment lasts no longer than the run's files
        scratch += (f"{Path(own_python).parents[1]}{os.sep}",)

    def named(paths: Iterable[str]) -> list[str]:
        kept = (f"{path}{os.sep}".removeprefix(top) for path in paths if not f"{path}{os.sep}".startswith(scratch))
        return sorted({path.replace(os.sep, "/")[:-1] or "." for path in kept})

    is_traced = arm.entry.program.kind in _TRACED_KINDS and not arm.seen.call_style.starts_processes
    is_traced &= not getattr(arm.entry.program.spec, "payload", None)  # `timeit` brings code that no trial saw loaded
    paths = {name: named(getattr(footprint, name)) for name in ("modules", "functions", "files", "folders")}
    return replace(
        footprint,
        **paths,
        # A figure such as the process's peak of memory covers the imports too.
        late_modules=named(footprint.modules if arm.ending and arm.description.metrics else footprint.late_modules),
        helpers=named(arm.place.helper_paths.keys() & footprint.modules),
        written=[],
        doubts=footprint.doubts if is_traced else ["it may run code that its trial cannot see, as in another process"],
    )


def identity(entry: Entry) -> str:
    """Return a digest of all that the suite says about a row, except for line numbers."""
    # Stored footprints are digests of this text, in which the field `payload` has its first name.
    program = repr(entry.program).replace("'payload': None, 'tuples'", "'parcel': None, 'tuples'")
    return key(re.sub(r"'line': \d+", "", program), entry.candidate.env)


def record_digests(states: list[CaseState], root: Path, began: float) -> None:
    """Give each row the digest of what it depends on, for code that is measured where it lies."""
    with contextlib.suppress(OSError):
        version = Version(root, itertools.islice(walk(root), _MOST_FILES))
        for arm, footprint in footprints_of(states, root).items() if len(version.files) < _MOST_FILES else ():
            record_digest(arm, footprint, dependencies(footprint, arm.entry.program, version), version, began)


def record_digest(arm: ArmState, footprint: Footprint, used: Dependencies, version: Version, began: float) -> None:
    """Give a row the digest of what it used, unless a file has changed since `began` and may not be what ran."""
    own = arm.description
    if not footprint.doubts and all(version.changed_at(file) < began for file, _ in used if file):
        row = next(row for row in arm.side.result.rows if (row.case, row.candidate) == (own.case, own.candidate))
        row.footprint = key(sorted(used.items()), identity(arm.entry), row.inputs, arm.launch.cpus)
