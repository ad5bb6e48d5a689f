"""Whether the binaries in a tree were made from the sources beside them."""

from collections.abc import Collection, Iterable
from pathlib import Path

from perfkit._walking import walk
from perfkit.sides import contents, projects
from perfkit.sides.contents import Contents
from perfkit.sides.installation import Installation
from perfkit.sides.side import Compiled

_RECIPES = (*projects.PROJECT_FILES, "meson.build", "CMakeLists.txt", "Cargo.toml", "Cargo.lock")


def account_for(copy: Installation, borrowed: Collection[str]) -> Compiled:
    """Return where a tree's compiled code came from. One that was not built may have borrowed binaries."""
    files, is_commit = copy.files, copy.revision.kind == "git"
    if copy.is_built:
        made = (name for name in walk(copy.tree) if name not in files or projects.LIBRARY.search(name))
        binaries = [name for name in made if _is_binary(copy.tree / name)]
    else:
        binaries = list(filter(projects.LIBRARY.search, [*files, *borrowed]))
    sources, root = projects.compiled_sources(files, binaries), copy.revision.path
    if not (copy.is_built or is_commit):
        binaries = [name for name in binaries if not newer_than(root, sources, [root / name])]
    needs_build, failed = any(project.is_compiled(files) for project in copy.projects), frozenset(copy.failed_sources)
    return Compiled(needs_build, copy.is_built, is_commit, sources, _recipe(files), frozenset(binaries), failed)


def that_fit(root: Path, built_in_place: Iterable[str], files: Contents) -> list[str]:
    """Return the binaries that were built in the working tree, if a commit's files have the same sources for them."""
    binaries = list(filter(projects.LIBRARY.search, built_in_place))
    sides = contents.of_working_tree(root), files
    ours, theirs = (projects.compiled_sources(side, binaries) | _recipe(side) for side in sides)
    return binaries if ours == theirs else []


def newer_than(root: Path, sources: Iterable[str], binaries: list[Path]) -> list[str]:
    """Return the sources that are newer than every binary. A build leaves those alone that an edit does not concern."""
    built = max((path.stat().st_mtime for path in binaries if path.exists()), default=0)
    return sorted(name for name in sources if (root / name).exists() and (root / name).stat().st_mtime > built)


def _recipe(files: Contents) -> Contents:
    return {name: content for name, content in files.items() if name.rpartition("/")[2] in _RECIPES}


def _is_binary(path: Path) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return path.suffix == ".ptx" or b"\0" in file.read(64)
