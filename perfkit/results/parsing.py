"""Finding the JSON documents in a file's text, among whatever a tool logged around them."""

import gc
import json
import re
from collections.abc import Iterator
from typing import Any

from perfkit._errors import PerfkitError

MAX_DEPTH = 100
_TOO_DEEP = f"its JSON nests deeper than the limit of {MAX_DEPTH}"
_MAX_DOCUMENTS = 1000
_START = re.compile(r"^[ \t]*(?=\{\s*(\"|\}|\Z))", re.MULTILINE)
_NEXT = re.compile(r"[\s,]*(?=\{)")  # straight after a document, even on its line
# C++ prints these for numbers that JSON has no word for. Strings are matched so as to be left alone.
_BARE_NUMBER = re.compile(r'("(?:[^"\\]|\\.)*+")|-?\bnan\b|\binf\b')


def documents(text: str, name: str) -> Iterator[Any]:
    if not text or text.isspace():
        raise PerfkitError(f"{name}: the file is empty")
    # An array, or text with no object in it, is decoded from its start for the sake of the right message.
    is_array = re.match(r'\s*\[\s*[\[{"\]]', text)
    found = None if is_array else _START.search(text)
    position = found.end() if found else len(text) - len(text.lstrip())
    for _ in range(_MAX_DOCUMENTS):
        text, document, position = _decode(text, position, name)
        if _too_deep(document):
            raise PerfkitError(f"{name}: {_TOO_DEEP}")
        yield document
        if not (found := _NEXT.match(text, position) or _START.search(text, position)):
            return
        position = found.end()


def _decode(text: str, position: int, name: str) -> tuple[str, Any, int]:
    try:
        return text, *json.JSONDecoder().raw_decode(text, position)
    except json.JSONDecodeError as error:
        if text.startswith(("nan", "-nan", "inf", "-inf"), error.pos) and error.pos > position:
            spelt = _BARE_NUMBER.sub(lambda m: m[1] or ("Infinity" if m[0] == "inf" else "NaN"), text[position:])
            if spelt != text[position:]:
                return _decode(text[:position] + spelt, position, name)
        cut = error.msg.startswith("Unterminated") or not re.search(r"[\]}]", text[error.pos : error.pos + 10_000])
        cause = "the JSON is cut short" if cut else f"not valid JSON: {error.msg}"
        if error.pos == position:
            cause = "not valid JSON, and perfkit reads only the JSON files of benchmark tools"
        raise PerfkitError(f"{name}:{error.lineno}:{error.colno}: {cause}") from None
    except RecursionError:
        raise PerfkitError(f"{name}: {_TOO_DEEP}") from None
    except ValueError:
        raise PerfkitError(f"{name}: its JSON has a number too long to read, or nests too deeply") from None


def _too_deep(document: Any) -> bool:
    level = [document]
    for _ in range(MAX_DEPTH):
        level = gc.get_referents(*level)  # the items of every list and dict among them
    return any(isinstance(item, list | dict) for item in level)
