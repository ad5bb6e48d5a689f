"""Finding a suite of any kind by the name that the user or a stored result gives it."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from perfkit._errors import PerfkitError, suggest
from perfkit._files import read_text
from perfkit.results import masking
from perfkit.results.model import Result
from perfkit.settings import COMMAND_PREFIX
from perfkit.suite import command, existing, kernelbench
from perfkit.suite.model import Suite
from perfkit.suite.toml_suite import MAX_BYTES, parse_suite

DEFAULT_SUITE = "perfkit.toml"
_WITHOUT_A_SUITE = """there are three ways to go on:
  add `--suite tests:tests` to time the project's ordinary tests
  add `-- COMMAND` to time a script or a program, as in `-- python script.py`
  run `perfkit init` to write a first benchmark"""


def bundled_suites() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    folder = package / "suites" if (package / "suites").is_dir() else package.parent / "suites"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_suite(name: str | Path | None, solutions: Sequence[str] = ()) -> Suite:
    """Load a suite by its path or bundled name. The default is `perfkit.toml`, or else the project's asv suite."""
    masking.learn()
    origin = DEFAULT_SUITE if name is None else str(name)
    origin = re.sub(r"^(\w+:)?(~/.*)", lambda path: (path[1] or "") + os.path.expanduser(path[2]), origin)
    if origin.startswith(kernelbench.PREFIX):
        return kernelbench.load(origin, solutions)
    if solutions:
        raise PerfkitError("--solution is for KernelBench tasks", f"name the suite {kernelbench.PREFIX}{origin}")
    if origin.startswith(COMMAND_PREFIX):
        return command.load(origin, Path())
    path, bundled = Path(origin), bundled_suites()
    if origin in bundled and not path.is_file():
        path = bundled[origin]
    elif (path / DEFAULT_SUITE).is_file():
        path /= DEFAULT_SUITE
        origin = str(path)
    elif name is None and not path.exists():
        hint = f"{_WITHOUT_A_SUITE}\nThe bundled suites are {', '.join(bundled)}."
        return existing.load(existing.default_origin(hint), Path())
    elif recognised := existing.recognise(origin):
        return existing.load(recognised, Path())
    if origin != "-" and not path.exists():
        if shutil.which(origin.partition(" ")[0]) and " " in origin:
            raise PerfkitError(f"{origin}: is a command, not a suite", f"to time it, end with `-- {origin}` instead")
        nearby = [*bundled, *map(str, sorted(path.parent.glob("*.toml")))]
        hints = filter(None, [existing.hint_at_benchmarks(), suggest(origin, nearby)])
        raise PerfkitError(f"{origin}: no such file or bundled suite", "; or ".join(hints))
    shown = path.name if origin in bundled else origin
    return parse_suite(read_text(path, MAX_BYTES), shown, path.resolve().parent, origin)


def stored_suite(original: Result, here: Path | None) -> Suite:
    """Return the suite whose text a result holds. Helpers and the code under test come from where the suite was."""
    source, bundled = original.suite.source or DEFAULT_SUITE, bundled_suites()
    if source.startswith(COMMAND_PREFIX):
        return command.load(source, here or Path())
    path = bundled.get(source, Path(source))
    folder = here or (path.parent if path.parent.is_dir() else Path())
    text = masking.restore(original.suite.text or "")
    try:
        if text.startswith(kernelbench.PREFIX):
            return kernelbench.load(text.split("\n")[0], text.split("\n")[1:])
        if existing.split(source)[0]:  # a result stores only where such a suite is
            return existing.load(source, folder.resolve())
        return parse_suite(text, path.name, folder.resolve(), source)
    except PerfkitError as error:
        raise PerfkitError(str(error), "--here names the folder that the suite was in") from None
