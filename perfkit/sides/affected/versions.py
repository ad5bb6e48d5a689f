"""One version of the project's files, each read at most once."""

import contextlib
import functools
import hashlib
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from perfkit._cache import key
from perfkit._errors import PerfkitError
from perfkit._walking import walk
from perfkit.sides import contents, git
from perfkit.sides.affected.outlines import Outline, outline_of
from perfkit.sides.side import Side


class Version:
    """Files are named from the top, and those elsewhere by their absolute paths."""

    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self.root, self.files = root, sorted(files)
        self.build = self.requirements = ""
        self.content, self.outline = functools.cache(self._content), functools.cache(self._outline)
        self.changed_at = functools.cache(self._changed_at)

    @classmethod
    def of_side(cls, side: Side) -> "Version":
        version = cls(root := Path(side.place.root or ""), walk(root))
        version.build = key(sorted((side.compiled.sources | side.compiled.recipe).items()))
        version.requirements = key(side.dependencies, sorted(side.absent_modules))
        return version

    def _content(self, name: str) -> str | None:
        """Return a digest of a file, or None if there is no such file."""
        with contextlib.suppress(OSError, ValueError):
            status = os.stat(path := self.root / name)
            if not stat.S_ISREG(status.st_mode):
                return "not a file"
            if status.st_size > contents.LARGE:
                return key(path.resolve(), status.st_size, status.st_mtime_ns)
            if os.path.isabs(name):
                return _outside_digest(path, status.st_size, status.st_ctime_ns)
            if name.endswith(".dist-info/METADATA"):  # a version that comes from git differs in every commit
                return key(re.sub(rb"(?m)^Version: .*", b"", path.read_bytes(), count=1))
            return _digest(path)
        return None

    def _changed_at(self, name: str) -> float:
        return os.path.getctime(path) if os.path.exists(path := self.root / name) else 0.0

    def source(self, name: str) -> bytes:
        return (self.root / name).read_bytes()

    def _outline(self, name: str) -> Outline | None:
        with contextlib.suppress(OSError, PerfkitError):
            return outline_of(self.source(name))
        return None

    def listing(self, folder: str) -> list[str] | None:
        with contextlib.suppress(OSError):
            return sorted(set(os.listdir(self.root / folder)) - {"__pycache__"})
        return None

    @functools.cached_property
    def modules(self) -> dict[str, list[str]]:
        """The files that could answer to each dotted name, whichever folder is on the import path."""
        found = defaultdict(list)
        for name in self.files:
            *folders, last = name.split("/")
            if module := contents.MODULE.fullmatch(last):
                parts = folders if module[1] == "__init__" else [*folders, module[1]]
                for start in range(len(parts)):
                    found[".".join(parts[start:])].append(name)
        return dict(found)

    @functools.cached_property
    def stems(self) -> set[str]:
        return {part for name in self.modules for part in name.split(".")}

    @functools.cached_property
    def data(self) -> dict[str, list[str]]:
        """The files by each word that could lead to them. Only its own name leads to a Python file."""
        found = defaultdict(list)
        for name in self.files:
            path = PurePosixPath(name)
            for word in [path.name] if path.suffix == ".py" else {*path.parts, path.suffix} - {""}:
                found[word].append(name)
        return dict(found)


class Commit(Version):
    """A version that is read from git, so that no tree has to be made."""

    def __init__(self, root: Path, commit: str) -> None:
        self.blobs = git.committed_files(root, commit)
        super().__init__(root, self.blobs)

    def _content(self, name: str) -> str | None:
        return self.blobs.get(name)

    def source(self, name: str) -> bytes:
        return _blob(self.root, self.blobs.get(name, "absent").split()[-1])

    def listing(self, folder: str) -> list[str] | None:
        return [name for name in self.files if name.startswith(f"{folder}/")]


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:20]


@functools.cache
def _outside_digest(path: Path, _size: int, _changed_at: int) -> str:
    """Return a cached digest, since all versions load the same libraries, which take a tenth of a second to read."""
    return _digest(path)


@functools.cache
def _blob(root: Path, name: str) -> bytes:
    return os.fsencode(git.run(root, "cat-file", "blob", name))
