"""Proof that a comparison ran the change. Without it a row gets no verdict, or the run ends, whatever the times say."""

import filecmp
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit._quantities import listed
from perfkit._walking import walk
from perfkit.results.model import Note, Status
from perfkit.sides import projects
from perfkit.sides.side import Side
from perfkit.sides.trees import within
from perfkit.suite.model import Case, Suite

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


def check_what_ran(suite: Suite, sides: list[Side], cases: list[Case], *, gated: bool) -> None:
    try:
        require_that_the_change_ran(sides[0], sides[1], cases)
        if gated and not runs_commands(cases):
            _require_some_use(sides)
    except PerfkitError as error:
        for side in sides:
            side.result.complete = False
            side.result.add_note("change-not-run", side.scrub(str(error)))
        raise
    _note_what_was_not_tested(suite, sides, cases)
    note_surprises(suite, sides)


def _require_some_use(sides: list[Side]) -> None:
    trees = [side for side in sides if side.place.root]
    has_times = any(row.status is Status.OK for side in sides for row in side.result.rows)
    if trees and has_times and not any(side.was_imported or side.files_read for side in trees):
        raise PerfkitError(
            "the suite imported and read nothing from either side's tree, so the gate cannot pass the change",
            f"have it import the project, {_where_to_import(sides)}",
        )


def _where_to_import(sides: list[Side]) -> str:
    if given := sides[0].result.import_paths:
        return f"which is not at the tree's top, or in {', '.join(given)}"
    return "and name the project's folder with --import-path if it is not the tree's top or src"


def _note_what_was_not_tested(suite: Suite, sides: list[Side], cases: list[Case]) -> None:
    """Add a note if the suite never touched what differs, since `same` then says nothing."""
    base, new = (side.result for side in sides)
    trees = [side for side in sides if side.place.root]
    if not any(row.status is Status.OK for row in (*base.rows, *new.rows)):
        return
    if trees and not (suite.named_files or any(side.was_imported for side in trees)):
        code = "nothing-imported"
        message = (
            "the suite imported nothing from either side's tree, so unless it reads or runs files there, "
            "it did not test the change"
        ) + ("" if new.import_paths else "; --import-path adds a folder to import from")
    elif not trees and len({side.place.own_python or side.python for side in sides}) == 1:
        code, message = "identical-sides", "both sides are identical: they are the same interpreter"
    elif runs_commands(cases):
        return
    elif len(trees) == 2 and _loaded_the_same(*trees) and all(note.code != "identical-sides" for note in new.notes):
        code = "identical-modules"
        message = (
            "every module and file that the suite loaded is identical on both sides, so unless native code or "
            "another program uses what differs, it did not test the change"
        )
    elif not trees and all(base.machine[key] == new.machine[key] for key in ("python", "libraries", "blas")):
        code, message = "same-versions", "both interpreters have the same version of everything the suite imported"
    else:
        return
    base.add_note(code, message)
    new.add_note(code, message)


def _loaded_the_same(base: Side, new: Side) -> bool:
    files = base.own_modules | base.own_files | new.own_files
    equal = filecmp.cmpfiles(str(base.place.root), str(new.place.root), files, shallow=False)[0]
    return set(equal) == files and (base.own_modules, base.dependencies) == (new.own_modules, new.dependencies)


_BENCHMARK_NAME = re.compile(r"(^|_)(bench(es|marks?)?|tests?|conftest|workloads?|helpers?|fixtures?)(_|$)")
_MISSING_MODULE = re.compile(r"No module named '(\w+)'")


def note_surprises(suite: Suite, sides: Sequence[Side]) -> None:
    trees = [side for side in sides if side.place.root]
    notes = [*_unlisted_helpers(suite, trees), *_borrowed_data(trees[0]), *_sibling_packages(trees)] if trees else []
    if sides[-1].result.build and sides[-1].compiled.products and not any(map(loaded_own_product, trees)):
        message = f"nothing that --build compiled was seen to be loaded; {where_products_are(sides[-1])}"
        notes += [Note("products-unused", message)] * any(side.own_modules for side in trees)
    for side in sides:
        note_what_rows_lacked(side)
        for row in side.result.rows if side.compiled.products else ():
            if names := [name for name in suite.project.varied_build_variables if name in row.params]:
                message = f"the project was compiled only with the first value of {listed(names)} in asv's matrix"
                row.add_note("setting-ignored", f"{message}; list it under `env_nobuild` if the build does not read it")
        if failed := sorted(side.compiled.failed):
            side.result.add_note("not-compiled", f"{listed(failed)} did not compile, and the build went on without")
        for note in notes:
            side.result.add_note(note.code, note.message)


def _unlisted_helpers(suite: Suite, sides: Sequence[Side]) -> Iterator[Note]:
    first, last = sides[0], sides[-1]
    loaded = sorted(first.own_modules | last.own_modules)
    _, differing, _ = filecmp.cmpfiles(str(first.place.root), str(last.place.root), loaded, shallow=False)
    if edited := [name for name in differing if _belongs_to_benchmark(name, suite, last)]:
        yield Note(
            "benchmark-edited",
            f"the sides differ in {listed(edited)}, which seems to belong to the benchmark, so a change may come from "
            "that edit and not from the code; list it under `helpers`, and both sides run the working tree's copy",
        )


def _belongs_to_benchmark(name: str, suite: Suite, side: Side) -> bool:
    place = side.place
    path, here = Path(place.root or "", name), Path(place.here)
    # Otherwise the suite shares its folder with the project.
    has_own_folder = place.here not in place.import_paths and not (here / "__init__.py").exists()
    if path.is_relative_to(here) and (has_own_folder or _BENCHMARK_NAME.search(here.name)):
        return True
    top = _top_name(name, side)
    if _BENCHMARK_NAME.search(top):
        return True
    # A lone module beside the suite, through which the suite calls the project.
    others = {_top_name(other, side) for other in side.own_modules} - {top}
    if path.parent != here or path.suffix != ".py" or not re.search(rf"\b{re.escape(top)}\b", suite.source.text):
        return False
    return not others.isdisjoint(re.findall(r"(?:import|from) +(\w+)", path.read_text(errors="replace")))


def _top_name(name: str, side: Side) -> str:
    """Return the top-level module or package that a file of the side's tree belongs to."""
    inside = within(Path(side.place.root or "", name), map(Path, [*side.place.import_paths, side.place.here]))
    return (inside or Path(name)).parts[0].partition(".")[0]


def _borrowed_data(side: Side) -> Iterator[Note]:
    """Yield a note if ignored data was read. It may be a cache in which the sides should have differed."""
    lent = side.borrowed_files - side.absent_files.keys()
    if read := sorted(name for name in side.files_read if not lent.isdisjoint(map(str, [name, *Path(name).parents]))):
        yield Note("borrowed-data", f"git ignores {listed(read)}, so every side read the working tree's copy")


def _sibling_packages(sides: Sequence[Side]) -> Iterator[Note]:
    messages = (note.message for side in sides for row in side.result.rows for note in row.notes)
    missing = {match[1] for message in messages if (match := _MISSING_MODULE.search(message))}
    missing -= set(sides[-1].place.project)
    for name in walk(Path(sides[-1].place.root or "")) if missing else ():
        folder, _, module = name.removesuffix(".py").removesuffix("/__init__").rpartition("/")
        in_package = module in missing and Path(sides[-1].place.root or "", folder, "__init__.py").exists()
        if name.endswith(".py") and module in missing and not in_package:
            missing.remove(module)
            message = f"{module} could not be imported, but the tree has it: add `--import-path {folder}`"
            yield Note("import-path", message)
