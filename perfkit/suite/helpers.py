"""The files that belong to a suite rather than to the code under test, and a hash of each."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from perfkit._errors import suggest
from perfkit._walking import is_left_out, walk
from perfkit.suite.source import Source


def files_under(folder: Path) -> Iterator[Path]:
    """Yield the files below a folder, without caches, hidden folders and environments."""
    is_readable = folder.is_dir() and os.access(folder, os.R_OK)
    names = walk(folder, skips=lambda inner: not is_searched(inner)) if is_readable else ()
    return filter(Path.is_file, (folder / name for name in names))


def is_searched(folder: Path) -> bool:
    return not (folder.name.startswith(".") or is_left_out(folder))


def hashes(folder: Path, files: Iterable[Path]) -> dict[str, str]:
    # A checkout on Windows may have changed the line ends, which changes nothing that runs.
    return {
        path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16]
        for path in files
    }


def listed_helpers(source: Source, folder: Path, names: list[str]) -> dict[str, str]:
    """Return the hash of each helper that the names stand for. A name is a file, a folder or a glob."""
    files: list[Path] = []
    for name in names:
        relative = PurePosixPath(name.replace("\\", "/"))
        if relative.is_absolute() or ".." in relative.parts:
            raise source.error(("helpers",), f"{name} is outside the suite's folder")
        if not relative.parts:
            raise source.error(("helpers",), "the suite's whole folder may hold the code under test", "name its parts")
        try:
            matches = [folder / relative] if os.path.exists(folder / relative) else sorted(folder.glob(str(relative)))
        except ValueError:
            matches = []
        found = [path for match in matches for path in (files_under(match) if match.is_dir() else [match])]
        if not (found := [path for path in found if "__pycache__" not in path.parts]):
            nearby = (path.name for path in folder.iterdir())
            raise source.error(("helpers",), f"{name} is not a file beside the suite", suggest(name, nearby))
        files += found
    try:
        return hashes(folder, files)
    except OSError as error:
        raise source.error(("helpers",), f"{error.filename} cannot be read: {error.strerror}") from None
