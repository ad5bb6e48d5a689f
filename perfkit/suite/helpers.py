"""The files that belong to a suite rather than to the code under test, and a hash of each."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from perfkit._errors import suggest
from perfkit._files import OWN_MARK
from perfkit.suite.source import Source

_NEVER_HELPERS = ("__pycache__", "perfkit-results", "node_modules")


def files_under(folder: Path) -> Iterator[Path]:
    """Yield the files below a folder, without caches, hidden folders and environments."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if is_searched(Path(parent, name)))
        yield from (path for name in sorted(files) if (path := Path(parent, name)).is_file())


def is_searched(folder: Path) -> bool:
    is_environment = any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta", OWN_MARK))
    return not folder.name.startswith(".") and folder.name not in _NEVER_HELPERS and not is_environment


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
