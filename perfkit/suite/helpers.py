"""Telling the files that belong to a suite, which are its helpers, from the code under test."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import Literal

from perfkit._walking import is_left_out, walk

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
# What a file of each kind has in it.
SIGNS = {
    "asv": re.compile(rb"def ((time|timeraw|mem|peakmem|track)_\w+|(Time|Timeraw|Mem|PeakMem|Track)[A-Z_]\w+)\("),
    "pytest": re.compile(rb"def \w+\([^)]*\b(codspeed_)?benchmark\b|mark\.(codspeed_)?benchmark\b"),
}
_BENCHMARK_NAME = re.compile(r"(^|[_-])(tests?|bench(es|marks?|marking)?|perf|performance)($|[_-])", re.IGNORECASE)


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


def kinds_in(files: Iterable[Path]) -> list[str]:
    """Return the kinds of benchmark that some files seem to hold."""
    texts = [path.read_bytes() for path in files if path.suffix == ".py" and os.access(path, os.R_OK)]
    return [kind for kind, sign in SIGNS.items() if any(map(sign.search, texts))]


def is_for_benchmarks(folder: Path) -> bool:
    return bool(_BENCHMARK_NAME.search(folder.name)) and is_searched(folder)


def project_top(folder: Path) -> Path:
    """Return the top of the project that holds a folder. A benchmark folder's own pyproject.toml does not count."""
    for parent in (folder, *folder.parents):
        is_project = any((parent / name).exists() for name in _PROJECT_FILES) and not is_for_benchmarks(parent)
        if is_project or (parent / ".git").exists():
            return parent
    return Path.cwd() if folder.is_relative_to(Path.cwd()) else folder.parent


def pytest_files(top: Path, target: Path) -> list[Path]:
    """Return the files that belong to the tests, which may lie among code that must stay each side's own.

    They are test modules, conftest.py, and all of a folder that is named for tests or benchmarks or has only tests.
    """

    def is_test(path: Path) -> bool:
        return path == target or is_test_file(path)

    def is_in_test_folder(path: Path) -> bool:
        return any(map(is_for_benchmarks, (top / folder for folder in path.relative_to(top).parents[:-1])))

    folder = target if target.is_dir() else target.parent
    above = [parent for parent in (folder, *folder.parents) if parent.is_relative_to(top)]
    outermost = next((parent for parent in reversed(above[:-1]) if is_for_benchmarks(parent)), folder)
    files = list(files_under(outermost))
    modules = [path for path in files if path.suffix == ".py" and path.stat().st_size]
    if folder == top or not all(map(is_test, modules)):
        files = [path for path in files if is_test(path) or is_in_test_folder(path)]
    settings = [parent / name for parent in above for name in ("conftest.py", "pytest.ini")]
    return [*files, *filter(Path.is_file, settings)]


def may_be_under_test(top: Path, helper: str) -> Literal["in a package", "possibly"] | None:
    """Return how likely it is that a helper of an asv or pytest suite is really a part of the project.

    It may be if it is a module that has no benchmarks or tests, in a folder that is not named for tests.
    """
    path = Path(helper)
    is_for_tests = any(re.fullmatch("tests?|testing", part) for part in path.parts)
    if path.suffix != ".py" or is_for_tests or path.name == "conftest.py" or is_test_name(path.stem):
        return None
    if kinds_in([top / path]):
        return None
    named = [folder for folder in path.parents[:-1] if is_for_benchmarks(top / folder)]
    is_inner = named and named[-1].parent != Path() and (top / named[-1].parent / "__init__.py").exists()
    return "in a package" if is_inner else "possibly"


def is_test_file(path: PurePath) -> bool:
    return path.suffix == ".py" and (path.name == "conftest.py" or is_test_name(path.stem))


def is_test_name(stem: str) -> bool:
    return stem.startswith(("test_", "bench_")) or stem.endswith(("_test", "_bench"))
