"""Opening a result file of any known format, recognised by its content."""

import contextlib
import gc
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from perfkit._errors import PerfkitError
from perfkit._files import read_text
from perfkit.results import file
from perfkit.results.model import Result
from perfkit.results.readers import pyperf
from perfkit.results.shapes import Malformed

MAX_BYTES = 256 << 20
_READERS: dict[str, Any] = {"perfkit": file, "pyperf": pyperf}


def load(path: str | Path) -> Result:
    with collection_paused():
        document = _parse(read_text(path, MAX_BYTES), path)
        for tool, reader in _READERS.items():
            if isinstance(document, dict) and reader.recognises(document):
                return _read(tool, reader, document, path)
    raise PerfkitError(f"{path}: this JSON is not a benchmark result", f"perfkit reads {', '.join(_READERS)}")


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """A result is many small objects and no cycles, which the garbage collector would scan again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _parse(text: str, path: str | Path) -> Any:
    if not text or text.isspace():
        raise PerfkitError(f"{path}: the file is empty")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise PerfkitError(f"{path}:{error.lineno}:{error.colno}: not valid JSON: {error.msg}") from None


def _read(tool: str, reader: Any, document: dict[str, Any], path: str | Path) -> Result:
    try:
        result: Result = reader.read(document)
    except Malformed as error:
        raise PerfkitError(f"{path}: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise PerfkitError(f"{path}: {tool}.{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except KeyError as error:
        raise PerfkitError(f"{path}: a damaged {tool} file: the key {error} is missing") from None
    except (TypeError, ValueError, AttributeError, IndexError) as error:
        raise PerfkitError(f"{path}: a damaged {tool} file: {error}") from None
    return result
