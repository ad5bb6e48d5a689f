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
from perfkit.engine.arms import Arm, CaseRun
from perfkit.protocol.messages import Footprint
from perfkit.results.model import Status
from perfkit.sides import contents
from perfkit.sides.affected.reach import dependencies
from perfkit.sides.affected.versions import Version
from perfkit.suite.model import Entry

# A folder with more files than this may be a whole home, and takes too long to search.
_MOST_FILES = 30_000
_TRACED_KINDS = ("snippets", "asv", "pytest")


def footprints_of(runs: Iterable[CaseRun], root: Path | None = None) -> dict[Arm, Footprint]:
    """Of the arms that work, with the files named from `root`, or else from the top of each arm's own tree."""
    traced = [(run, arm) for run in runs for arm in run.arms if arm.footprints]
    own = {arm: functools.reduce(operator.or_, arm.footprints) for _, arm in traced}
    named = {arm: _named_from(root, own[arm], run, arm) for run, arm in traced}
    writers = defaultdict(list)
    for arm, footprint in own.items():
        for path in footprint.written:
            writers[path].append(arm)
    found = {}
    for run, arm in traced:
        if arm.live or arm.row.status is Status.OK:
            # A file that another case wrote, as asv's `setup_cache` does, stands for the code that made it.
            taken = set(own[arm].files) - set(own[arm].written)
            parts = [named[one] for one in {one for path in taken for one in writers.get(path, ())} - {*run.arms}]
            if run.footprint_of_inputs:
                maker, inputs = run.footprint_of_inputs
                parts.append(_named_from(root, inputs, run, maker))
                taken = (taken | set(inputs.files)) - set(inputs.written)
            # Cases with equal inputs share one file, which only the first of them writes.
            scratch, arrays = f"{run.folder.parent}{os.sep}", str(run.folder.parent / "arrays")
            if any(path.startswith(scratch) and os.path.dirname(path) != arrays for path in taken - writers.keys()):
                parts.append(Footprint(doubts=["it reads a temporary file that unknown code wrote"]))
            found[arm] = functools.reduce(operator.or_, parts, named[arm])
    return found


def _named_from(root: Path | None, footprint: Footprint, run: CaseRun, arm: Arm) -> Footprint:
    top, scratch = f"{root or arm.side.place.root}{os.sep}", f"{run.folder.parent}{os.sep}"

    def named(paths: Iterable[str]) -> list[str]:
        kept = (f"{path}{os.sep}".removeprefix(top) for path in paths if not f"{path}{os.sep}".startswith(scratch))
        return sorted({path.replace(os.sep, "/")[:-1] or "." for path in kept})

    place = arm.side.place
    is_traced = arm.entry.program.kind in _TRACED_KINDS and not arm.seen.call_style.starts_processes
    helpers = {os.path.normpath(os.path.join(place.here, name)) for name in place.helpers}
    paths = {name: named(getattr(footprint, name)) for name in ("modules", "functions", "files", "folders")}
    return replace(
        footprint,
        **paths,
        # A figure such as the process's peak of memory covers the imports too.
        late_modules=named(footprint.modules if arm.row.metrics and not arm.live else footprint.late_modules),
        helpers=named(helpers.intersection(footprint.modules)),
        written=[],
        doubts=footprint.doubts if is_traced else ["its calls may run in another process"],
    )


def identity(entry: Entry) -> str:
    """Of all that the suite says about a row, but for line numbers."""
    return key(re.sub(r"'line': \d+", "", repr(entry.program)), entry.candidate.env)


def record_digests(runs: list[CaseRun], root: Path, began: float) -> None:
    """For code that is measured where it lies."""
    with contextlib.suppress(OSError):
        version = Version(root, itertools.islice(contents.walk(root), _MOST_FILES))
        for arm, footprint in footprints_of(runs, root).items() if len(version.files) < _MOST_FILES else ():
            record_digest(arm, footprint, version, began)


def record_digest(arm: Arm, footprint: Footprint, version: Version, began: float) -> None:
    """The row gets none if a file has changed since `began`, as it may then not be what was measured."""
    used = dependencies(footprint, arm.entry.program, version)
    if not footprint.doubts and all(version.changed_at(file) < began for file, _ in used if file):
        arm.row.footprint = key(sorted(used.items()), identity(arm.entry), arm.row.inputs, arm.launch.cpus)
