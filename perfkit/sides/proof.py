"""The check that a comparison ran the change. Without that proof, the run ends or a row gets no verdict."""

import filecmp
import itertools
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit._quantities import listed
from perfkit._walking import walk
from perfkit.results.model import Note, Status
from perfkit.sides import projects
from perfkit.sides.side import Side
from perfkit.sides.trees import in_checkout, within
from perfkit.suite.model import Case, Suite

# The codes of the findings that say what a row lacked.
LACKING = ("requirements-differ", "data-left-out")
_BENCHMARK_NAME = re.compile(r"(^|_)(bench(es|marks?)?|tests?|conftest|workloads?|helpers?|fixtures?)(_|$)")


def check_what_ran(suite: Suite, sides: list[Side], cases: list[Case], *, gated: bool) -> None:
    """Raise an error if the change did not run. Otherwise note where the sides may not be what the user meant."""
    trees = [side for side in sides if side.place.root]
    has_times, is_seen = any(map(_works, sides)), not _runs_commands(cases)
    try:
        require_that_the_change_ran(sides[0], sides[1], cases)
        if gated and trees and has_times and is_seen and not any(one.was_imported or one.files_read for one in trees):
            problem = "the suite imported and read nothing from either side's tree, so the gate cannot pass the change"
            raise PerfkitError(problem, f"have it import the project{_import_path_hint(sides[0])}")
    except PerfkitError as error:
        for side in sides:
            side.result.complete = False
            side.result.add_note("change-not-run", side.scrub(str(error)))
        raise
    notes = list(_untested_change(suite, sides, is_seen=is_seen)) if has_times else []
    if trees:
        notes += [*_unlisted_helpers(suite, trees), *_borrowed_data(trees[0]), *_missing_import_paths(trees)]
        notes += _unused_products(trees)
    for side in sides:
        note_what_rows_lacked(side)
        _note_what_the_build_left_out(suite, side)
        for note in notes:
            side.result.add_note(note.code, note.message)


def require_that_the_change_ran(base: Side, new: Side, cases: Sequence[Case]) -> None:
    """Raise an error if the sides' compiled code is not what their sources call for."""
    for one, other in itertools.permutations((base, new)):
        refuse_fallback(one, other)
    differing = sorted({name for name, _ in base.compiled.sources.items() ^ new.compiled.sources.items()})
    if differing and all(side.place.root and _works(side) for side in (base, new)):
        _refuse_sources_that_failed(base, new, differing)
        if not _runs_commands(cases):
            _refuse_unused_sources(base, new, differing)


def _runs_commands(cases: Sequence[Case]) -> bool:
    """Return whether any row runs another program, in which case what the row loads cannot be seen."""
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
    lacking = (one.extensions.keys() & other.not_found) - other.extensions.keys()
    if root and one.place.root:
        own = set(filter(projects.LIBRARY.search, one.own_modules | one.own_files))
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
    headers_differ = not all(map(projects.COMPILED_ALONE.search, differing))
    for side in (base, new):
        missing = {name.rpartition(".")[2] for name in side.not_found if name not in side.extensions}
        skipped = {name for name in differing if name in side.compiled.sources and Path(name).stem in missing}
        failed = side.compiled.failed if headers_differ and missing else side.compiled.failed & {*differing}
        if side.compiled.is_built and (names := sorted(failed | skipped)):
            raise PerfkitError(
                f"the sides differ in {listed(differing)}, but {listed(names)} did not compile on {side.title}",
                "build the project yourself to see why that optional module does not compile",
            )


def _refuse_unused_sources(base: Side, new: Side, differing: list[str]) -> None:
    """Raise an error unless something that was made from the differing sources was loaded."""
    sides = base, new
    problem = f"the sides differ in {listed(differing)}, but "
    for side in sides:
        place = side.place
        others = [Path(root) for root in place.foreign_roots]
        foreign = (path for path in side.libraries if not Path(path).is_relative_to(place.root or ""))
        if borrowed := sorted(path for path in foreign if in_checkout(Path(path), others, side.python)):
            hint = "take that folder out of LD_LIBRARY_PATH, or have the code find the library in its own tree"
            raise PerfkitError(f"{problem}{side.title} loaded {listed(borrowed)} from outside its own tree", hint)
    # A source that was read is compiled as the benchmark runs, as a CUDA kernel is.
    if any(_loaded_own_product(side) or side.files_read & {*differing} for side in sides):
        return
    sought = (name for side in sides for name in (*side.not_found, *side.own_files, *side.own_modules))
    stems = {Path(name).stem for name in differing}
    wants_binary = any(projects.LIBRARY.search(name) or name.rpartition(".")[2] in stems for name in sought)
    if new.compiled.is_built:
        hint = _where_products_are(new)
    elif wants_binary or base.compiled.needs_build or new.compiled.needs_build:
        hint = f"to build them, {new.how_to_build}"
    else:
        return  # nothing suggests that the project ever compiles these files
    raise PerfkitError(f"{problem}neither side loaded anything that was built from its own sources", hint)


def _loaded_own_product(side: Side) -> bool:
    is_in_tree = not side.compiled.products.isdisjoint(side.own_modules | side.own_files)
    return is_in_tree or any(map(projects.IN_CACHED_BUILD.search, side.libraries))


def _where_products_are(side: Side) -> str:
    """Return a hint for a side that was built, and loaded none of the products."""
    root = Path(side.place.root or "")
    if not (modules := sorted(filter(projects.LIBRARY.search, side.compiled.products))):
        return "the build left no compiled module or library in the tree"
    tops = {}
    for module in map(Path, modules):
        # setuptools' build folder has the package's name, and none of its Python files.
        packages = [
            p for p in module.parents[:-1] if p.name in side.place.project or (root / p / "__init__.py").exists()
        ]
        tops[module] = (packages[-1] if packages else module).parent
    if any(str(root / top) in side.place.import_paths for top in tops.values()):
        return f"the build made {listed(modules)}, so select a benchmark that uses that, and see that it can be loaded"
    module = min(tops, key=lambda module: len(module.parts))
    return f"the build made {module}, so add `--import-path {tops[module]}`, or have it build in place"


def note_what_rows_lacked(side: Side) -> None:
    """Give a finding to each row that used a package, a file or a version of a helper that the side did not get."""
    for row in side.result.rows:
        usage = side.usage[row.case, row.candidate]
        # What another program imports cannot be seen.
        for module in side.absent_modules if usage.starts_programs else usage.absent_modules:
            row.add_note("requirements-differ", side.scrub(side.absent_modules[module]))
        failure = row.notes[0].message if row.status is Status.FAILED and row.notes else ""
        modules = {name.rpartition(".")[2] for name in usage.not_found}
        for name, reason in side.absent_files.items():
            path = Path(side.place.root or "", name)
            was_made = path.is_file() or (path.is_dir() and any(path.iterdir()))
            is_sought = path.stem in modules or any(Path(file).is_relative_to(name) for file in usage.files)
            if (is_sought or re.search(rf"(?<!\w){re.escape(path.name)}\b", failure)) and not was_made:
                row.add_note("data-left-out", reason)
        for name in _missed_ignored_files(side, failure):
            reason = f"git ignores {name}, and the suite does not name it; add `--share {shlex.quote(name)}`"
            row.add_note("data-left-out", f"{reason} if every side may read your copy")
        if usage.helpers:
            message = (
                f"the sides differ in {listed(sorted(usage.helpers))}, which is taken for a part of the benchmark, so "
                "both ran the working tree's copy; if it is code under test, move it out of the benchmarks' folder"
            )
            # A row that runs no other code of the project can only be there to measure these helpers.
            row.add_note("benchmark-edited" if usage.has_own_module else "change-not-run", message)


def _missed_ignored_files(side: Side, failure: str) -> list[str]:
    """Return the user's ignored files and folders that the side lacks, and that a row failed to open."""
    paths = "/".join(re.findall(r"No such file or directory: '([^']+)'", failure))
    missed = (name for name in side.borrowed_files - side.absent_files.keys() if f"/{name}/" in f"/{paths}/")
    return sorted(name for name in missed if not Path(side.place.root or "", name).exists())


def _note_what_the_build_left_out(suite: Suite, side: Side) -> None:
    for row in side.result.rows if side.compiled.products else ():
        if names := [name for name in suite.project.varied_build_variables if name in row.params]:
            message = f"the project was compiled only with the first value of {listed(names)} in asv's matrix"
            row.add_note("setting-ignored", f"{message}; list it under `env_nobuild` if the build does not read it")
    if failed := sorted(side.compiled.failed):
        side.result.add_note("not-compiled", f"{listed(failed)} did not compile, and the build went on without")


def _untested_change(suite: Suite, sides: list[Side], *, is_seen: bool) -> Iterator[Note]:
    """Yield a note if the suite never touched what differs, since `same` then says nothing."""
    base, new = sides
    trees = [side for side in sides if side.place.root]
    are_identical = any(note.code == "identical-sides" for note in new.result.notes)
    if not trees:
        if len({side.place.own_python or side.python for side in sides}) == 1:
            yield Note("identical-sides", "both sides are identical: they are the same interpreter")
        elif is_seen and all(base.result.machine[k] == new.result.machine[k] for k in ("python", "libraries", "blas")):
            yield Note("same-versions", "both interpreters have the same version of everything the suite imported")
    elif not (suite.named_files or any(side.was_imported for side in trees)):
        yield Note(
            "nothing-imported",
            "the suite imported nothing from either side's tree, so unless it reads or runs files there, "
            f"it did not test the change{_import_path_hint(new)}",
        )
    elif is_seen and trees == sides and not are_identical and _loaded_the_same(base, new):
        yield Note(
            "identical-modules",
            "every module and file that the suite loaded is identical on both sides, so unless native code or "
            "another program uses what differs, it did not test the change",
        )


def _import_path_hint(side: Side) -> str:
    return "" if side.result.import_paths else "; --import-path adds a folder to import from"


def _loaded_the_same(base: Side, new: Side) -> bool:
    files = base.own_modules | base.own_files | new.own_files
    equal = filecmp.cmpfiles(str(base.place.root), str(new.place.root), files, shallow=False)[0]
    return set(equal) == files and (base.own_modules, base.dependencies) == (new.own_modules, new.dependencies)


def _unused_products(sides: Sequence[Side]) -> Iterator[Note]:
    last, has_imports = sides[-1], any(side.own_modules for side in sides)
    if last.result.build and last.compiled.products and has_imports and not any(map(_loaded_own_product, sides)):
        hint = _where_products_are(last)
        yield Note("products-unused", f"nothing that --build compiled was seen to be loaded; {hint}")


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
    path, here, top = Path(place.root or "", name), Path(place.here), _top_name(name, side)
    # Otherwise the suite shares its folder with the project.
    has_own_folder = place.here not in place.import_paths and not (here / "__init__.py").exists()
    is_in_own_folder = path.is_relative_to(here) and (has_own_folder or _BENCHMARK_NAME.search(here.name))
    if is_in_own_folder or _BENCHMARK_NAME.search(top):
        return True
    # A lone module beside the suite belongs to the benchmark if the suite calls the project through that module.
    if path.parent != here or path.suffix != ".py" or not re.search(rf"\b{re.escape(top)}\b", suite.source.text):
        return False
    others = {_top_name(other, side) for other in side.own_modules} - {top}
    return not others.isdisjoint(re.findall(r"(?:import|from) +(\w+)", projects.text_of(path)))


def _top_name(name: str, side: Side) -> str:
    """Return the top-level module or package that a file of the side's tree belongs to."""
    inside = within(Path(side.place.root or "", name), map(Path, [*side.place.import_paths, side.place.here]))
    return (inside or Path(name)).parts[0].partition(".")[0]


def _borrowed_data(side: Side) -> Iterator[Note]:
    """Yield a note if ignored data was read, since that may be a cache in which the sides should have differed."""
    lent = side.borrowed_files - side.absent_files.keys()
    if read := sorted(name for name in side.files_read if not lent.isdisjoint(map(str, [name, *Path(name).parents]))):
        yield Note("borrowed-data", f"git ignores {listed(read)}, so every side read the working tree's copy")


def _missing_import_paths(sides: Sequence[Side]) -> Iterator[Note]:
    """Yield a note for each module that a row could not import, though the tree has it in some folder."""
    messages = "\n".join(note.message for side in sides for row in side.result.rows for note in row.notes)
    missing = set(re.findall(r"No module named '(\w+)'", messages)) - set(sides[-1].place.project)
    root = Path(sides[-1].place.root or "")
    for name in walk(root) if missing else ():
        folder, _, module = name.removesuffix(".py").removesuffix("/__init__").rpartition("/")
        if name.endswith(".py") and module in missing and not (root / folder / "__init__.py").exists():
            missing.remove(module)
            message = f"{module} could not be imported, but the tree has it: add `--import-path {folder}`"
            yield Note("import-path", message)
