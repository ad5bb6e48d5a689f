"""Notes on a finished comparison, for where the sides may not have been what the user meant."""

import filecmp
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from perfkit._quantities import listed
from perfkit._walking import walk
from perfkit.results.model import Note
from perfkit.sides import proof
from perfkit.sides.side import Side
from perfkit.sides.trees import within
from perfkit.suite.model import Suite

_BENCHMARK_NAME = re.compile(r"(^|_)(bench(es|marks?)?|tests?|conftest|workloads?|helpers?|fixtures?)(_|$)")
_MISSING_MODULE = re.compile(r"No module named '(\w+)'")


def note_surprises(suite: Suite, sides: Sequence[Side]) -> None:
    trees = [side for side in sides if side.place.root]
    notes = [*_unlisted_helpers(suite, trees), *_borrowed_data(trees[0]), *_sibling_packages(trees)] if trees else []
    if sides[-1].result.build and sides[-1].compiled.products and not any(map(proof.loaded_own_product, trees)):
        message = f"nothing that --build compiled was seen to be loaded; {proof.where_products_are(sides[-1])}"
        notes += [Note("products-unused", message)] * any(side.own_modules for side in trees)
    for side in sides:
        proof.note_what_rows_lacked(side)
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
