"""Listing the files of a project's folder, without its caches and environments."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from perfkit._files import OWN_MARK

_LEFT_OUT = {
    ".asv", ".git", ".hg", ".mypy_cache", ".nox", ".pytest_cache", ".ruff_cache", ".tox", "__pycache__",
    "node_modules", "perfkit-results",
}  # fmt: skip


def is_left_out(folder: Path) -> bool:
    """Return whether a folder is a cache, an environment or perfkit's own, and so no part of any project."""
    marks = ("pyvenv.cfg", "conda-meta", OWN_MARK)
    return folder.name in _LEFT_OUT or any(os.path.exists(folder / mark) for mark in marks)


def walk(root: Path, start: str = "", skips: Callable[[Path], bool] = is_left_out) -> Iterator[str]:
    """Yield the files and links below a folder of `root` by their paths from `root`, a folder's own files first."""
    entries = sorted(os.scandir(root / start), key=lambda entry: (entry.is_dir(follow_symlinks=False), entry.name))
    for entry in entries:
        name = f"{start}/{entry.name}" if start else entry.name
        if not entry.is_dir(follow_symlinks=False):
            yield from [name] * (entry.name != ".git")
        elif not skips(root / name) and os.access(entry.path, os.R_OK | os.X_OK):
            yield from walk(root, name, skips)
