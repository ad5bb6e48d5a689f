"""Finding a suite, and turning its text into benchmarks. Nothing here runs the suite's code."""

import hashlib
import re
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from perfkit._errors import PerfkitError, suggest
from perfkit._files import read_text
from perfkit.suite.benchmarks import BenchmarkResolver
from perfkit.suite.candidates import Candidates
from perfkit.suite.model import Suite
from perfkit.suite.schema import BenchmarkTable, CandidateTable, SuiteTable
from perfkit.suite.source import Source

DEFAULT_SUITE = "perfkit.toml"
MAX_BYTES = 4 << 20
_MAX_REPORTED = 8


def bundled_suites() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    folder = package / "suites" if (package / "suites").is_dir() else package.parent / "suites"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def load_suite(name: str | Path | None) -> Suite:
    """By path, by bundled name, or by default `perfkit.toml`."""
    origin = DEFAULT_SUITE if name is None else str(name)
    path, bundled = Path(origin), bundled_suites()
    if origin in bundled and not path.is_file():
        path = bundled[origin]
    elif path.is_dir():
        path /= DEFAULT_SUITE
        origin = str(path)
    if origin != "-" and not path.exists():
        if name is None:
            hint = f"write one with `perfkit init`, or name a file or a bundled suite ({', '.join(bundled)})"
            raise PerfkitError(f"there is no {DEFAULT_SUITE} here", hint)
        nearby = [*bundled, *map(str, sorted(path.parent.glob("*.toml")))]
        raise PerfkitError(f"{origin}: no such file or bundled suite", suggest(origin, nearby))
    shown = path.name if origin in bundled else origin
    return parse_suite(read_text(path, MAX_BYTES), shown, path.resolve().parent, origin)


def parse_suite(text: str, filename: str, folder: Path, origin: str) -> Suite:
    source = Source(filename, re.sub(r"\r\n?", "\n", text))
    try:
        table = SuiteTable.model_validate(source.parse())
    except ValidationError as error:
        raise PerfkitError("\n".join(_explain(source, e) for e in error.errors()[:_MAX_REPORTED])) from None
    if not table.benchmarks:
        raise PerfkitError(f"{filename}: has no benchmarks", "add a [benchmarks.NAME] table with a `run` key")
    candidates = Candidates(table, source)
    run_keys = {name for benchmark in (table.defaults, *table.benchmarks.values()) for name in benchmark.run}
    benchmarks = [BenchmarkResolver(name, table, candidates, source).resolve(run_keys) for name in table.benchmarks]
    return Suite(
        name=table.name or Path(filename).stem,
        origin=origin,
        source=source,
        folder=folder,
        helpers=dict(_hash_helper(source, folder, name) for name in table.helpers),
        budget=table.budget,
        benchmarks=tuple(benchmarks),
        warnings=tuple(dict.fromkeys(candidates.warnings)),
    )


def _hash_helper(source: Source, folder: Path, name: str) -> tuple[str, str]:
    relative = PurePosixPath(name.replace("\\", "/"))
    if relative.is_absolute() or ".." in relative.parts:
        raise source.error(("helpers",), f"{name} is outside the suite's folder")
    try:
        content = (folder / relative).read_bytes()
    except (OSError, ValueError):
        nearby = (path.name for path in folder.iterdir() if path.is_file())
        raise source.error(("helpers",), f"{name} is not a file beside the suite", suggest(name, nearby)) from None
    # A checkout on Windows may have changed the line ends, which changes nothing that runs.
    return str(relative), hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


def _explain(source: Source, error: Any) -> str:
    key = tuple(part for part in error["loc"] if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        table = SuiteTable if len(key) == 1 else CandidateTable if key[0] == "candidates" else BenchmarkTable
        hint = suggest(key[-1], table.model_fields)
        if table is SuiteTable and key[-1] in BenchmarkTable.model_fields:
            hint = "it belongs under [defaults] or [benchmarks.NAME]"
        return str(source.error(key, "unknown key", hint))
    if error["type"] == "literal_error":
        hint = suggest(str(error["input"]), re.findall(r"'(\w+)'", error["ctx"]["expected"]))
        return str(source.error(key, f"{error['input']!r} is not allowed", hint))
    if error["type"] == "value_error":
        return str(source.error(key, str(error["ctx"]["error"])))
    wanted = "should be a table" if error["type"] in ("model_type", "dict_type") else error["msg"]
    return str(source.error(key, f"{wanted.removeprefix('Input ')}, not {error['input']!r:.60}"))
