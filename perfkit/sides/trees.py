"""Private copies of the trees under test, so that nothing runs in the user's checkout or writes to it."""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from perfkit.sides import git
from perfkit.sides.revisions import Revision

# Data this large is linked rather than copied. Compiled libraries never are: they find their peers by real path.
_LINK_ABOVE = 32 << 20
_LEFT_OUT = {
    ".git", ".hg", ".mypy_cache", ".nox", ".pytest_cache", ".ruff_cache", ".tox", "__pycache__", "node_modules",
    "perfkit-results",
}  # fmt: skip
_MODULE = re.compile(r"(\w+)(\.py|(\.[\w-]+)?\.(so|pyd))")
# What packaging tools write at install time. They say nothing of speed, and a checkout cannot import without them.
_GENERATED = re.compile(r"(_*(git_|scm_|build_)?version(_info|_meson)?_*|_+build_?info_*|__config__|__about__)\.py")


def copy_tree(revision: Revision, destination: Path, *, with_built_files: bool) -> None:
    """`with_built_files` adds what git ignores inside packages, such as extensions that were built in place."""
    root = revision.path
    if revision.kind == "git":
        assert revision.commit
        git.export(root, revision.commit, destination)
        return
    destination.mkdir(parents=True)
    if revision.kind == "dir" or git.top_level(root) is None:
        names: Iterable[Path] = walk(root)
    else:
        names = [*_working_files(root), *(_ignored_code(root) if with_built_files else ())]
    for name in names:
        copy_file(root / name, destination / name)


def copy_file(source: Path, target: Path) -> None:
    if not (source.is_file() or source.is_symlink()):
        return  # deleted but still in the index, or a socket
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    is_data = not source.is_symlink() and ".so" not in source.suffixes and sys.platform != "win32"
    if is_data and source.stat().st_size > _LINK_ABOVE:
        target.symlink_to(source)
    else:
        shutil.copy2(source, target, follow_symlinks=False)


def walk(root: Path) -> Iterator[Path]:
    """The files below `root`, without caches and virtual environments."""
    for folder, subfolders, files in os.walk(root):
        here = Path(folder)
        links = [name for name in subfolders if (here / name).is_symlink()]
        subfolders[:] = sorted(name for name in subfolders if not _is_left_out(here / name))
        yield from (here.relative_to(root) / name for name in sorted(files + links) if name != ".git")


def _is_left_out(folder: Path) -> bool:
    return folder.name in _LEFT_OUT or (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def _working_files(root: Path) -> Iterator[Path]:
    untracked = git.list_files(root, "--others", "--exclude-standard")
    folders = {parent for name in untracked for parent in Path(name).parents[:-1]}
    left_out = {folder for folder in folders if _is_left_out(root / folder)}
    kept = [name for name in untracked if left_out.isdisjoint(Path(name).parents)]
    for name in map(Path, dict.fromkeys([*git.list_files(root, "--cached"), *kept])):
        if (root / name / ".git").exists():  # a submodule
            yield from (name / inner for inner in _working_files(root / name))
        else:
            yield name


def _ignored_code(root: Path) -> Iterator[Path]:
    for name in map(Path, git.list_files(root, "--others", "--ignored", "--exclude-standard", "--directory")):
        path = root / name
        in_package = (path.parent / "__init__.py").exists()
        if path.is_dir() and in_package and not _is_left_out(path):
            yield from (name / inner for inner in walk(path))
        elif path.is_file() and (in_package or _MODULE.fullmatch(name.name)):
            yield name


def generated_files(root: Path) -> list[Path]:
    """Version files that an install wrote into the working tree, and that no commit has."""
    if git.top_level(root) is None:
        return []
    ignored = [name for name in _ignored_code(root) if _GENERATED.fullmatch(name.name)]
    untracked = map(Path, git.list_files(root, "--others", "--exclude-standard", "--", "*/_version.py"))
    return [
        *ignored,
        *(name for name in untracked if not any(_is_left_out(root / p) for p in name.parents[:-1])),
    ]


def digest(tree: Path, without: Iterable[Path] = ()) -> str:
    hasher, skipped = hashlib.sha256(), set(without)
    for name in walk(tree):
        if name in skipped:
            continue
        hasher.update(os.fsencode(name) + b"\0")
        if (tree / name).is_file():
            with open(tree / name, "rb") as file:
                hasher.update(hashlib.file_digest(file, "sha256").digest())
    return hasher.hexdigest()


def importable_names(folder: Path) -> set[str]:
    """The top-level modules and packages in a folder on the import path."""
    names = set()
    for path in folder.iterdir() if folder.is_dir() else ():
        if match := _MODULE.fullmatch(path.name):
            names.add(match[1])
        elif path.name.isidentifier() and (path / "__init__.py").exists():
            names.add(path.name)
    return names - sys.stdlib_module_names - {"__main__", "__init__"}


def namespace_packages(folder: Path) -> set[str]:
    """Dotted names of what lies in packages with no `__init__.py`, whose other parts may be installed anywhere."""
    plain = (p for p in (folder.iterdir() if folder.is_dir() else ()) if p.is_dir() and p.name.isidentifier())
    return {
        f"{path.name}.{name}"
        for path in plain
        if not (path / "__init__.py").exists() and path.name not in sys.stdlib_module_names
        for name in importable_names(path)
    }
