"""Handing a case's inputs and results from one process to another, and hashing them."""

import contextlib
import hashlib
import marshal
import os
import pickle
import sys
import zlib
from collections.abc import Iterator
from typing import Any

from ...protocol.arrays import DataPickler, MappingUnpickler
from ..tracebacks import writing
from .values import is_sparse

# A longer container is slow to go through item by item.
_MANY_ITEMS = 100


class Folder:
    """The values that one case's processes hand to each other, by name."""

    def __init__(self, *path: str) -> None:
        self._path = os.path.join(*path)

    def save(self, name: str, value: Any, *, shared: bool = False) -> None:
        """Store a value, unless it is not plain data. `shared` arrays are stored once for all cases."""
        arrays, windowed = os.path.join(os.path.dirname(self._path) if shared else self._path, "arrays"), set[int]()
        with writing(path := os.path.join(self._path, name)):
            for folder in (self._path, arrays):
                os.makedirs(folder, exist_ok=True)
            try:
                for _ in range(2):  # a window may be met only after its array was written
                    with open(path, "wb") as file:
                        DataPickler(file, arrays, windowed).dump(value)
                    if not windowed:
                        break
            except OSError:
                raise
            except Exception:  # pickling runs the value's own methods
                os.remove(path)

    def has(self, name: str) -> bool:
        return os.path.exists(os.path.join(self._path, name))

    def load(self, name: str, *, mapped: bool = False) -> Any:
        """Return a stored value. If it is `mapped`, its large arrays are read only as they are used."""
        with open(os.path.join(self._path, name), "rb") as file:
            return (MappingUnpickler if mapped else pickle.Unpickler)(file).load()


def digest(value: Any) -> str:
    """Return a hash of the content of a value from `values.plain`, which is the same in every process."""
    hasher = hashlib.sha256()
    for piece in _pieces(value):
        hasher.update(piece)
    return hasher.hexdigest()[:16]


def checksum(value: Any) -> int:
    """Return a checksum that tells whether a value changed, several times faster than `digest` does."""
    total = 0
    for piece in _pieces(value, is_quick=True):
        total = zlib.crc32(piece, total)
    return total


def _pieces(value: Any, is_quick: bool = False) -> Iterator[Any]:
    """Yield a value's content as bytes. The quick form is not the one that stored hashes were made from."""
    if is_quick and type(value) in (list, tuple, dict) and len(value) > _MANY_ITEMS:
        with contextlib.suppress(ValueError):
            yield marshal.dumps(value, 2)  # This version writes equal values alike, however their parts are shared.
            return
    np = sys.modules.get("numpy")
    if np and isinstance(value, np.ndarray | np.generic):
        yield f"{value.dtype.str}{value.shape}".encode()
        if value.dtype.hasobject:
            yield from _pieces(value.tolist(), is_quick)
        else:
            yield np.ascontiguousarray(value).ravel().view(np.uint8)
    elif is_sparse(value):
        matrix = value.tocsr()
        yield from _pieces((matrix.shape, matrix.data, matrix.indices, matrix.indptr), is_quick)
    elif isinstance(value, dict):
        yield from _pieces(list(value.items()), is_quick)
    elif isinstance(value, set | frozenset):
        yield "".join(sorted(map(digest, value))).encode()
    elif isinstance(value, list | tuple):
        yield b"[%d" % len(value)
        if all(type(item) in (int, float, str) for item in value):
            yield ascii(list(value)).encode()
        else:
            for item in value:
                yield from _pieces(item, is_quick)
    elif isinstance(value, bytes | bytearray):
        yield value
    elif isinstance(value, int):
        yield b"%x," % value
    else:
        yield ascii(value).encode()
