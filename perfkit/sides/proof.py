"""Proof that a comparison ran the change. Without it a row gets no verdict, or the run ends, whatever the times say."""

import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit._quantities import listed
from perfkit.results.model import Status
from perfkit.sides import projects
from perfkit.sides.side import Side
from perfkit.sides.trees import within
from perfkit.suite.model import Case

# The codes of the findings that say what a row lacked.
LACKING = ("requirements-differ", "data-left-out")


def note_what_rows_lacked(side: Side) -> None:
    """Give a finding to each row that used a package or a file which the side could not be given."""
    for row in side.result.rows:
        usage = side.usage[row.case, row.candidate]
        # What another program imports cannot be seen.
        for module in side.absent_modules if usage.starts_programs else usage.absent_modules:
            row.add_note("requirements-differ", side.scrub(side.absent_modules[module]))
        failure = " ".join(note.message for note in row.notes[:1]) if row.status is Status.FAILED else ""
        modules = {name.rpartition(".")[2] for name in usage.not_found}
        for name, reason in side.absent_files.items():
            path = Path(side.place.root or "", name)
            was_made = path.is_file() or (path.is_dir() and any(path.iterdir()))
            is_sought = path.stem in modules or any(Path(file).is_relative_to(name) for file in usage.files)
            if (is_sought or re.search(rf"\b{re.escape(path.name)}\b", failure)) and not was_made:
                row.add_note("data-left-out", reason)
        if usage.helpers:
            message = (
                f"the sides differ in {listed(sorted(usage.helpers))}, which is taken for a part of the benchmark, so "
                "both ran the working tree's copy; if it is code under test, move it out of the benchmarks' folder"
            )
            # A row that runs no other code of the project can only be there to measure this.
            row.add_note("benchmark-edited" if usage.has_own_module else "change-not-run", message)


def require_that_the_change_ran(base: Side, new: Side, cases: Sequence[Case]) -> None:
    for one, other in itertools.permutations((base, new)):
        refuse_fallback(one, other)
    if base.place.root and new.place.root and _works(base) and _works(new):
        old, now = base.compiled.sources, new.compiled.sources
        if differing := sorted(name for name in old.keys() | now.keys() if old.get(name) != now.get(name)):
            _refuse_sources_that_failed(base, new, differing)
            if not runs_commands(cases):
                _refuse_unused_sources(base, new, differing)


def runs_commands(cases: Sequence[Case]) -> bool:
    """Return whether any row runs another program, in which case what it loads cannot be seen."""
    return any(entry.program.kind == "command" for case in cases for entry in case.entries)


def _works(side: Side) -> bool:
    return any(row.status is Status.OK for row in side.result.rows)


def refuse_fallback(one: Side, other: Side) -> None:
    """Raise an error if a module ran compiled on `one` but not on `other`, unless the change made it so."""
    root, compiled = other.place.root, other.compiled
    if root and not (compiled.sources or compiled.needs_build):
        return
    is_unbuilt = bool(root and not compiled.is_built)
    if not (_works(other) or is_unbuilt):
        return  # its rows have failed, and say why
    lacking = {name for name in one.extensions if name in other.not_found and name not in other.extensions}
    if root and one.place.root:
        own = {file for file in one.own_modules | one.own_files if projects.LIBRARY.search(file)}
        lacking |= own & other.not_found
        if compiled.recipe == one.compiled.recipe:
            lacking |= {file for file in own if projects.python_source(file) in other.own_modules}
        if is_unbuilt and not (lacking or one.compiled.is_built or one.compiled.is_commit):  # the user built these
            lacking = {file for file in own if not Path(root, file).exists()}
    if not lacking:
        return
    if not root:
        remedy = "install the project in that environment"
    elif is_unbuilt:
        remedy = f"to build both, {other.how_to_build}"
    else:
        remedy = "its build did not make that module, or made one that does not load"
    raise PerfkitError(
        f"{listed(sorted(lacking))} ran as compiled code on {one.title}, but not on {other.title}, "
        "so the times would compare the builds and not the change",
        remedy,
    )


def _refuse_sources_that_failed(base: Side, new: Side, differing: list[str]) -> None:
    """Raise an error if a build went on without an optional module in which the change may lie."""
    headers = [name for name in differing if not re.search(r"\.(pyx?|c|cc|cpp|cxx|rs)$", name)]
    for side in (base, new):
        missing = {name.rpartition(".")[2] for name in side.not_found if name not in side.extensions}
        skipped = {name for name in differing if name in side.compiled.sources and Path(name).stem in missing}
        failed = side.compiled.failed if headers and missing else side.compiled.failed & {*differing}
        if names := sorted(failed | skipped if side.compiled.is_built else ()):
            raise PerfkitError(
                f"the sides differ in {listed(differing)}, but {listed(names)} did not compile on {side.title}",
                "build the project yourself to see why that optional module does not compile",
            )


def _refuse_unused_sources(base: Side, new: Side, differing: list[str]) -> None:
    sides = base, new
    problem = f"the sides differ in {listed(differing)}, but "
    for side in sides:
        if borrowed := sorted(filter(None, (_from_another_tree(side, path) for path in side.libraries))):
            hint = "take that folder out of LD_LIBRARY_PATH, or have the code find the library in its own tree"
            raise PerfkitError(f"{problem}{side.title} loaded {listed(borrowed)} from outside its own tree", hint)
    # A source that was read is compiled as the benchmark runs, as a CUDA kernel is.
    if any(loaded_own_product(side) or side.files_read & {*differing} for side in sides):
        return
    sought = (name for side in sides for name in (*side.not_found, *side.own_files, *side.own_modules))
    stems = {Path(name).stem for name in differing}
    wants_binary = any(projects.LIBRARY.search(name) or name.rpartition(".")[2] in stems for name in sought)
    if new.compiled.is_built:
        hint = where_products_are(new)
    elif wants_binary or base.compiled.needs_build or new.compiled.needs_build:
        hint = f"to build them, {new.how_to_build}"
    else:
        return  # nothing suggests that the project ever compiles these files
    raise PerfkitError(f"{problem}neither side loaded anything that was built from its own sources", hint)


def loaded_own_product(side: Side) -> bool:
    """Return whether a side loaded anything that it built, from its tree or from the build's path in the cache."""
    products = side.compiled.products
    in_cache = (path for path in side.libraries if f"{os.sep}perfkit-store{os.sep}tree-" in path)
    return not products.isdisjoint(side.own_modules | side.own_files) or any(in_cache)


def where_products_are(side: Side) -> str:
    """Return a hint for a side that was built, and loaded none of the products."""
    root = Path(side.place.root or "")
    modules = sorted(name for name in side.compiled.products if projects.LIBRARY.search(name))
    tops = {}
    for module in map(Path, modules):
        # setuptools' build folder has the package's name, and none of its Python files.
        packages = [
            p for p in module.parents[:-1] if p.name in side.place.project or (root / p / "__init__.py").exists()
        ]
        tops[module] = (packages[-1] if packages else module).parent
    if tops and not any(str(root / top) in side.place.import_paths for top in tops.values()):
        module, top = min(tops.items(), key=lambda pair: len(pair[0].parts))
        return f"the build made {module}, so add `--import-path {top}`, or have it build in place"
    if modules:
        return f"the build made {listed(modules)}, so select a benchmark that uses that, and see that it can be loaded"
    return "the build left no compiled module or library in the tree"


def _from_another_tree(side: Side, path: str) -> str | None:
    """Return a path if it lies in another tree, and not in an environment that happens to be inside that tree."""
    environment = Path(side.python).parents[1]
    foreign = [Path(root) for root in side.place.foreign_roots]
    is_installed = Path(path).is_relative_to(environment) and not any(f.is_relative_to(environment) for f in foreign)
    is_own = within(Path(path), [Path(side.place.root or "")]) or f"{os.sep}perfkit-store{os.sep}" in path
    return path if within(Path(path), foreign) and not (is_installed or is_own or "-packages" in path) else None
