"""For `run` and `baseline`, which measure code where it lies: which code is that, and did the checkout's run?"""

import filecmp
import functools
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from perfkit._quantities import listed
from perfkit._walking import walk
from perfkit.protocol.specs import Place
from perfkit.results.model import Result
from perfkit.sides import contents, git, projects, trees
from perfkit.sides.side import Side
from perfkit.suite.model import Suite

# Of the files that git does not track only these count, since a run also leaves results and logs there.
_SOURCE = re.compile(r"\.(pyx?|pxd|so|pyd|[ch](pp|c|xx)?|cuh?|f(90)?|rs)$")


class Checkout:
    def __init__(self, folder: Path) -> None:
        """`folder` holds the suite."""
        top = git.top_level(folder)
        self._root = root = top or folder.resolve()
        self._files = {*git.list_files(root), *contents.untracked(root)} if top else set()
        found = (one for one in projects.projects_in(root, self._files) if one.is_package)
        own = [one for one in found if projects.is_own(one.folder) or folder.resolve().is_relative_to(one.path)]
        unpackaged = (projects.Project(root, Path(os.path.relpath(one, root))) for one in (folder.resolve(), root))
        tops = dict.fromkeys(root / one for project in (*own, *unpackaged) for one in project.import_folders)
        self._tops = {name: one for one in reversed(tops) for name in trees.importable_names(one)}

    def watched_in(self, place: Place) -> Place:
        """Return the place with the names of the checkout's modules, so that workers report where those came from."""
        return replace(place, project=tuple(sorted(self._tops)))

    def check(self, side: Side) -> None:
        """Give a finding to each row that ran another copy of the project, or a binary older than its source."""
        differs, edited_since = functools.cache(self._differs), functools.cache(self._edited_since)
        own_binaries = self._own_binaries(side)
        for row in side.result.rows:
            usage = side.usage[row.case, row.candidate]
            if others := sorted(name for name, file in usage.strays.items() if differs(name, file, side.python)):
                message = (
                    f"an installed copy of {listed(others)} was measured, which differs from the checkout's; install "
                    "the project again or in editable mode, or use `perfkit ab`"
                )
                row.add_note("installed-copy", message)
            if usage.libraries & own_binaries and (edited := edited_since(frozenset(own_binaries))):
                names = listed(sorted(Path(path).name for path in usage.libraries & own_binaries))
                message = (
                    f"{listed(edited)} changed after {names} was built, so this may have measured the old code; build "
                    "the project again, or use `perfkit ab`, which builds it"
                )
                row.add_note("stale-binary", message)

    def _differs(self, module: str, file: str, python: str) -> bool:
        """Return whether an installed module differs from the checkout's. A generated module never does."""
        parts = module.split(".")
        top = self._tops.get(parts[0]) or self._tops.get(".".join(parts[:2]))
        if not top or not file.endswith(".py") or trees.in_checkout(Path(file), [self._root], python):
            return False
        options = (top.joinpath(*parts, "__init__.py"), top.joinpath(*parts[:-1], f"{parts[-1]}.py"))
        own = next(filter(Path.is_file, options), None)
        if not own or (self._files and own.relative_to(self._root).as_posix() not in self._files):
            return False
        return not filecmp.cmp(own, file, shallow=False)

    def _own_binaries(self, side: Side) -> set[str]:
        named = {file for name, file in side.extensions.items() if name.partition(".")[0] in self._tops}
        return named | {path for path in side.libraries if trees.in_checkout(Path(path), [self._root], side.python)}

    def _edited_since(self, binaries: frozenset[str]) -> list[str]:
        names = [os.path.relpath(path, self._root) for path in binaries]
        sources = projects.compiled_sources(dict.fromkeys(self._files, ""), names)
        # An edit may concern another binary of the package, which no row has loaded.
        packages = {
            next((one for one in path.parents[::-1] if (one / "__init__.py").exists()), path)
            for path in map(Path, binaries)
        }
        others = (path for package in packages for path in package.rglob("*") if projects.LIBRARY.search(path.name))
        return projects.newer_than(self._root, sources, [*map(Path, binaries), *others])


def record_code(result: Result, folder: Path, say: Callable[[str], None]) -> None:
    """Record the commit, and a hash of what is not committed."""
    if root := git.top_level(folder):
        result.commit, result.dirty = git.commit_of(root, "HEAD"), git.is_dirty(root)
        edited = {} if result.dirty is None else _uncommitted(root)
    else:
        if refusal := git.refusal(folder):
            say(f"warning: the result will name no commit, since {refusal}")
        edited = contents.of_files(folder, filter(_SOURCE.search, _importable_files(folder)))
    result.edits = contents.digest(edited)[:16] if edited else None


def differs_from_commit(root: Path, suite: Suite) -> bool | None:
    """Return whether the working tree has edits, or untracked code that is no helper, or None if git cannot tell."""
    if (is_dirty := git.is_dirty(root)) is not False:
        return is_dirty
    helpers = {suite.folder / name for name in suite.helpers}
    return any(_SOURCE.search(name) and root / name not in helpers for name in contents.untracked(root))


def _uncommitted(root: Path) -> contents.Contents:
    changed = git.changed_files(root)
    edited = dict.fromkeys(changed, "deleted")
    edited |= contents.of_files(root, [*changed, *filter(_SOURCE.search, contents.untracked(root))])
    for name in changed:
        if (root / name / ".git").exists():  # a submodule
            edited[name] = f"{git.commit_of(root / name, 'HEAD')} {contents.digest(_uncommitted(root / name))}"
    return edited


def _importable_files(folder: Path) -> list[str]:
    """Return only a folder's modules and packages, since outside a repository it may be a whole home."""
    names = [path.name for path in folder.iterdir() if path.is_file()]
    for marker in (*folder.glob("*/__init__.py"), *folder.glob("src/*/__init__.py")):
        names += walk(folder, marker.parent.relative_to(folder).as_posix())
    return [*names, *(f"src/{path.name}" for path in folder.glob("src/*.py"))]
