"""Digests of the values of a benchmark's parameters, by which the cases of two sides are matched."""

import enum
import hashlib
import os
import re
import sys
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import islice
from types import FunctionType
from typing import Any

from ...protocol.messages import Open
from ...protocol.specs import Place
from ..observing.looking import look

_Parts = tuple[str, list[object]]  # a description of a value, and the values inside it

_ADDRESS = re.compile(r"( at| @) ?0x[0-9a-fA-F]{6,}| ?0x[57][0-9a-f]{11}\b")
# A parameter may be a large data set, of which this many parts, and this much of each text, are enough to tell.
_MOST_PARTS, _LONGEST_TEXT = 300, 1000


def without_addresses(text: str) -> str:
    return _ADDRESS.sub("", text)


def digests_of(value: object, place: Place) -> Sequence[str]:
    return digest_of(value, place, is_exact=False), digest_of(value, place, is_exact=True)


def steady_digest(values: Iterable[object], job: Open) -> str | None:
    """In a trial, return the digest of a case's values, unless the listing of the same side saw other values."""
    if job.heap_seed is not None:
        return None
    digest = ",".join(digest_of(value, job.place, is_exact=False) for value in values)
    return digest if digest and digest == job.program.spec.digest(is_exact=False) else None


def digest_of(value: object, place: Place, *, is_exact: bool) -> str:
    """Return a digest that is the same in every process, and on every side that has the same value.

    An exact digest also looks into objects, so it can show that two cases are the same. Any edit to a class may change
    it, so only the other digest, which covers numbers, text, containers and shapes, can show that they differ.
    """
    pending, texts = deque([value]), list[str]()
    while pending and len(texts) < _MOST_PARTS:
        text, inner = _parts_of(pending.popleft(), is_exact=is_exact)
        texts.append(text.replace(place.root or place.here, ""))
        pending += inner
    return hashlib.sha256("\n".join(texts).encode(errors="replace")).hexdigest()[:12]


def _parts_of(value: object, *, is_exact: bool) -> _Parts:
    unknown: _Parts = "", []
    return look(lambda: _plain_parts(value) or (_object_parts(value) if is_exact else unknown), unknown)


def _plain_parts(value: Any) -> _Parts | None:
    kind = type(value)
    if value is None or kind in (bool, int, range, slice):
        return repr(value), []
    if kind in (float, complex):
        return f"{value:.6g}", []
    if kind in (str, bytes) or isinstance(value, os.PathLike):
        text = os.fspath(value)
        return repr(text[:_LONGEST_TEXT]) + str(len(text)) * (len(text) > _LONGEST_TEXT), []
    if kind in (list, tuple):
        return f"{len(value)} items", list(value[:_MOST_PARTS])
    if kind is dict:
        return f"{len(value)} pairs", list(islice(value.items(), _MOST_PARTS))
    if kind in (set, frozenset):
        members = (member for member in value if type(member) in (int, str))
        return f"{len(value)} members", [*sorted(members, key=repr)] if len(value) <= _MOST_PARTS else []
    if kind is getattr(sys.modules.get("numpy"), "ndarray", None):
        return f"{value.shape} {value.dtype}", value.flat[:8].tolist()
    return None


def _object_parts(value: Any) -> _Parts:
    if isinstance(value, FunctionType) and value.__name__ == "<lambda>":
        code, captured = value.__code__, [cell.cell_contents for cell in value.__closure__ or ()]
        return code.co_code.hex(), [code.co_names, code.co_consts, value.__defaults__, *captured]
    if isinstance(value, type | FunctionType | type(sys)):
        return f"{getattr(value, '__module__', '')}.{value.__name__}", []
    if isinstance(value, enum.Enum) or not getattr(value, "__dict__", None):
        return without_addresses(repr(value)[:_LONGEST_TEXT]), []
    return type(value).__name__, [vars(value)]
