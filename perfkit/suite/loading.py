"""Finding a suite, and turning its text into benchmarks. Nothing here runs the suite's code."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from perfkit._errors import PerfkitError, suggest
from perfkit._files import read_text
from perfkit.results import masking
from perfkit.results.model import Result
from perfkit.settings import COMMAND_PREFIX
from perfkit.suite import command, existing, kernelbench
from perfkit.suite.benchmarks import BenchmarkResolver
from perfkit.suite.candidates import Candidates
from perfkit.suite.helpers import listed_helpers
from perfkit.suite.model import Suite
from perfkit.suite.schema import CandidateTable, SuiteTable, WrittenTable
from perfkit.suite.source import Source

DEFAULT_SUITE = "perfkit.toml"
MAX_BYTES = 4 << 20
_MAX_REPORTED = 8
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
        return _command_suite(origin, Path())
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


def _command_suite(origin: str, folder: Path) -> Suite:
    source, files = command.parse(origin, folder)
    return replace(read_suite(source, folder.resolve(), origin), named_files=files)


def parse_suite(text: str, filename: str, folder: Path, origin: str) -> Suite:
    if text.startswith(kernelbench.PREFIX):
        return kernelbench.load(text.split("\n")[0], text.split("\n")[1:])
    if existing.split(origin)[0]:  # a result stores only where such a suite is
        return existing.load(origin, folder)
    return read_suite(Source(filename, re.sub(r"\r\n?", "\n", text)), folder, origin)


def read_suite(source: Source, folder: Path, origin: str) -> Suite:
    filename = source.name
    masking.learn(source.text)
    try:
        table = SuiteTable.model_validate(source.parse())
    except ValidationError as error:
        raise PerfkitError("\n".join(_explain(source, e) for e in error.errors()[:_MAX_REPORTED])) from None
    if not table.benchmarks:
        raise PerfkitError(f"{filename}: has no benchmarks", "add a [benchmarks.NAME] table with a `run` key")
    for candidate in table.candidates.values():
        masking.learn_variables(candidate.env)
    candidates = Candidates(table, source)
    tables = (table.defaults, *table.benchmarks.values())
    run_keys = {name for benchmark in tables for name in (*benchmark.run, *benchmark.command)}
    resolvers = [BenchmarkResolver(name, table, candidates, source) for name in table.benchmarks]
    benchmarks = tuple(resolver.resolve(run_keys) for resolver in resolvers)
    warnings = [*candidates.warnings, *(warning for resolver in resolvers for warning in resolver.warnings)]
    return Suite(
        name=table.name or Path(filename).stem,
        origin=origin,
        source=source,
        folder=folder,
        helpers=listed_helpers(source, folder, table.helpers),
        budget=table.budget,
        collect=lambda *_: benchmarks,
        warnings=tuple(dict.fromkeys(warnings)),
        version_in=lambda other: _version_in(other, folder, source, origin),
    )


def _version_in(other: Path, folder: Path, source: Source, origin: str) -> Suite:
    """Read a suite's file from another copy of its folder. A suite that no file holds is the same in every copy."""
    name = Path(source.name).name
    if not (folder / name).is_file():
        return read_suite(source, folder, origin)
    return parse_suite(read_text(other / name, MAX_BYTES), source.name, other, origin)


def _explain(source: Source, error: Any) -> str:
    key = tuple(part for part in error["loc"] if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        table = SuiteTable if len(key) == 1 else CandidateTable if key[0] == "candidates" else WrittenTable
        hint = suggest(key[-1], table.model_fields)
        if table is SuiteTable and key[-1] in WrittenTable.model_fields:
            hint = "it belongs under [defaults] or [benchmarks.NAME]"
        return str(source.error(key, "unknown key", hint))
    if len(key) > 1 and key[-1] == "candidates" and isinstance(error["input"], dict):
        return str(source.error(key, "should be a list of names", "declare a candidate under [candidates.NAME]"))
    if error["type"] == "literal_error":
        hint = suggest(str(error["input"]), re.findall(r"'(\w+)'", error["ctx"]["expected"]))
        return str(source.error(key, f"{error['input']!r} is not allowed", hint))
    if error["type"] == "value_error":
        return str(source.error(key, str(error["ctx"]["error"])))
    wanted = "should be a table" if error["type"] in ("model_type", "dict_type") else error["msg"]
    return str(source.error(key, f"{wanted.removeprefix('Input ')}, not {error['input']!r:.60}"))


def stored_suite(original: Result, here: Path | None) -> Suite:
    """Return the suite whose text a result holds. Helpers and the code under test come from where the suite was."""
    source, bundled = original.suite.source or "perfkit.toml", bundled_suites()
    if source.startswith(COMMAND_PREFIX):
        return _command_suite(source, here or Path())
    path = bundled.get(source, Path(source))
    folder = here or (path.parent if path.parent.is_dir() else Path())
    text = masking.restore(original.suite.text or "")
    try:
        return parse_suite(text, path.name, folder.resolve(), source)
    except PerfkitError as error:
        raise PerfkitError(str(error), "--here names the folder that the suite was in") from None
