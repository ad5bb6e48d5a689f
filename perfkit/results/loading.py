"""Opening a result file of any known format, recognised by its content."""

import contextlib
import gc
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from perfkit._errors import PerfkitError
from perfkit._files import read_text
from perfkit.results import file, unsupported
from perfkit.results.masking import mask_name
from perfkit.results.model import Result
from perfkit.results.parsing import documents
from perfkit.results.readers import (
    asv,
    benchmarkdotnet,
    common,
    google_benchmark,
    hyperfine,
    nvbench,
    pyperf,
    pytest_benchmark,
    pytest_codspeed,
)
from perfkit.results.readers.common import Malformed

MAX_BYTES = 256 << 20
SIDE_FILES = ("base.json", "new.json")  # in a folder of `ab`
_READERS: dict[str, Any] = {
    "perfkit": file,
    "pyperf": pyperf,
    "pytest-benchmark": pytest_benchmark,
    "pytest-codspeed": pytest_codspeed,
    "Google Benchmark": google_benchmark,
    "asv": asv,
    "hyperfine": hyperfine,
    "nvbench": nvbench,
    "BenchmarkDotNet": benchmarkdotnet,
}
_KNOWN = f"perfkit reads the JSON of {', '.join(_READERS)}"


def load(path: str | Path) -> Result:
    name = "standard input" if str(path) == "-" else str(path)
    if str(path) != "-" and os.path.isdir(path):
        hint = "name a result file in it"
        if all(os.path.isfile(os.path.join(path, side)) for side in SIDE_FILES):
            hint = f"it holds the two sides of `ab`: {' '.join(str(Path(path, side)) for side in SIDE_FILES)}"
        raise PerfkitError(f"{name}: this is a folder, not a result", hint)
    text = read_text(path, MAX_BYTES)
    with collection_paused():
        try:
            found = [
                (tool, document)
                for document in documents(text, name)
                if isinstance(document, dict) and (tool := _tool_of(document))
            ]
            if not found:
                raise PerfkitError(f"{name}: this JSON is not a benchmark result in a known format", _KNOWN)
        except PerfkitError:
            if known := unsupported.describe(text):
                raise PerfkitError(f"{name}: this is {known[0]}", known[1]) from None
            raise
        if len(found) > 1:
            raise PerfkitError(f"{name}: holds {len(found)} results, one after another", "keep one in each file")
        return _read(*found[0], name)


def _tool_of(document: dict[str, Any]) -> str | None:
    return next((tool for tool, reader in _READERS.items() if reader.recognises(document)), None)


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """Pause the garbage collector, which would scan a result's many small objects again and again in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _mask_names(result: Result) -> None:
    """Give the rows the names that a new run gives them, so that they match and stay apart in a report."""
    for row in result.rows:
        row.case, row.candidate, row.benchmark = mask_name((row.case, row.candidate, row.benchmark))
        row.params = mask_name(row.params)
    result.blocks = {mask_name(case): blocks for case, blocks in result.blocks.items()}


def _read(tool: str, document: dict[str, Any], path: str) -> Result:
    try:
        result: Result = _READERS[tool].read(document)
        if tool != "perfkit":
            common.tell_twins_apart(result.rows)
        _mask_names(result)
    except Malformed as error:
        raise PerfkitError(f"{path}: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise PerfkitError(f"{path}: {tool}.{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except KeyError as error:
        raise PerfkitError(f"{path}: a damaged {tool} file: the key {error} is missing") from None
    except (TypeError, ValueError, AttributeError, IndexError, ArithmeticError) as error:
        raise PerfkitError(f"{path}: a damaged {tool} file: {error}") from None
    return result


def load_own(path: str | Path, job: str) -> Result:
    result = load(path)
    if result.tool != "perfkit" or result.suite.text is None:
        raise PerfkitError(f"{path}: is a result of {result.tool}, and only perfkit's own can be {job}")
    return result
