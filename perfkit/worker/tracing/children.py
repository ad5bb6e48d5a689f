"""Profiling the Python programs that a row starts, such as a `command` or the new interpreter of a `fresh` row."""

import contextlib
import marshal
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

_START_UP = str(Path(__file__).with_name("profiled_start"))
_NOTHING_PROFILED = (
    "it ran no Python that could be profiled; that needs CPython without the options -E, -I and -S, and a program "
    "that does not end by os._exit"
)
_folders: list[str] = []  # where profiles go, while they are wanted


def environment_for(variables: Mapping[str, str]) -> dict[str, str] | None:
    """Return the variables with those that make a Python profile itself, or None if no profile is wanted."""
    if not _folders:
        return None
    path = os.pathsep.join(filter(None, [_START_UP, variables.get("PYTHONPATH")]))
    return {**variables, "PYTHONPATH": path, "PERFKIT_PROFILE_FOLDER": _folders[0]}


@contextlib.contextmanager
def profiling() -> Iterator[list[Any]]:
    """Yield a list that afterwards has cProfile's entries for each Python that was started meanwhile."""
    profiles: list[Any] = []
    with tempfile.TemporaryDirectory() as folder:
        _folders.append(folder)
        try:
            yield profiles
        finally:
            _folders.clear()
        profiles += [marshal.loads(path.read_bytes()) for path in Path(folder).iterdir()]
    if not profiles:
        raise RuntimeError(_NOTHING_PROFILED)
