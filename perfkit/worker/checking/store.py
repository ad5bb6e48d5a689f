"""Carrying a case's inputs and results between processes, and hashing them.

Arrays are kept as raw files named by their content, so that cases share them and a worker reads them into
ordinary NumPy allocations. Views keep their strides and their overlap with other inputs, and a window into a larger
array keeps its alignment.
"""

import hashlib
import math
import os
import pickle
import sys
import types
import zlib
from collections.abc import Iterator
from typing import Any

from ..tracebacks import writing

# Objects of other packages may be the code under test, which differs from one side to the other.
_PORTABLE_PACKAGES = {
    "numpy",
    "scipy",
    "torch",
    "pandas",
    __name__.partition(".")[0],
    *sys.stdlib_module_names,
}

_CACHE_LINE = 64


class DataPickler(pickle.Pickler):
    folder: str
    windowed: set[int]  # the addresses of the arrays that a contiguous view covers only a part of

    def reducer_override(self, value: Any) -> Any:
        owner = value if isinstance(value, type | types.FunctionType) else type(value)
        if not is_portable(owner):
            raise pickle.PicklingError(f"{owner.__name__} is not plain data")
        np = sys.modules.get("numpy")
        if np and isinstance(value, np.number | np.bool_):
            return _load_scalar, (value.dtype, value.tobytes())
        if np and isinstance(value, np.ndarray) and type(value) is not np.ndarray and not value.flags.forc:
            raise pickle.PicklingError("a subclass's own pickling would lose the strides")
        if not np or type(value) is not np.ndarray or value.dtype.hasobject:
            return NotImplemented
        root = _owning_array(value, np)
        if root is not value:
            if value.flags.forc and value.nbytes < root.nbytes:
                self.windowed.add(root.ctypes.data)
            offset = value.ctypes.data - root.ctypes.data
            return _load_view, (root, value.shape, value.dtype, offset, value.strides, value.flags.writeable)
        order = "F" if value.flags.f_contiguous and not value.flags.c_contiguous else "C"
        raw = value.ravel(order).view(np.uint8)
        path = os.path.join(self.folder, hashlib.sha256(raw).hexdigest())
        if not os.path.exists(path):
            raw.tofile(partial := f"{path}.{os.getpid()}.partial")
            os.replace(partial, path)
        phase = value.ctypes.data % _CACHE_LINE if value.ctypes.data in self.windowed else None
        return load_array, (path, value.shape, value.dtype, order, value.flags.writeable, phase)


def is_portable(owner: Any) -> bool:
    return str(owner.__module__).partition(".")[0] in _PORTABLE_PACKAGES


def _owning_array(array: Any, np: Any) -> Any:
    root, base = array, array.base
    while base is not None:
        if type(base) is np.ndarray and (base.flags.c_contiguous or base.flags.f_contiguous):
            root = base
        base = getattr(base, "base", None)
    return root


def _load_scalar(dtype: Any, raw: bytes) -> Any:
    import numpy as np

    return np.frombuffer(raw, dtype)[0]


def load_array(path: str, shape: tuple[int, ...], dtype: Any, order: Any, writeable: bool, phase: int | None) -> Any:
    """`phase` is where in a cache line the array must begin, if that matters."""
    import numpy as np

    if phase is None:
        array = np.empty(shape, dtype, order)
    else:
        memory = np.empty(math.prod(shape) * dtype.itemsize + _CACHE_LINE, np.uint8)
        array = np.ndarray(shape, dtype, memory, (phase - memory.ctypes.data) % _CACHE_LINE, order=order)
    with open(path, "rb") as file:
        file.readinto(array.ravel(order).view(np.uint8).data)
    array.flags.writeable = writeable
    return array


def _load_view(root: Any, shape: Any, dtype: Any, offset: int, strides: Any, writeable: bool) -> Any:
    import numpy as np

    view = np.ndarray(shape, dtype, root.ravel("K").view(np.uint8), offset, strides)
    view.flags.writeable = writeable and root.flags.writeable
    return view


class Folder:
    """The values that one case's processes hand to each other, by name."""

    def __init__(self, path: str) -> None:
        self._path = path

    def save(self, name: str, value: Any, *, shared: bool = False) -> None:
        """A value that is not plain data is not saved. `shared` arrays are stored once for all cases."""
        with writing(path := os.path.join(self._path, name)):
            self._save(path, value, shared)

    def _save(self, path: str, value: Any, shared: bool) -> None:
        arrays = os.path.join(os.path.dirname(self._path) if shared else self._path, "arrays")
        for folder in (self._path, arrays):
            os.makedirs(folder, exist_ok=True)
        windowed: set[int] = set()
        try:
            for _ in range(2):  # a window may be met only after its array was written
                with open(path, "wb") as file:
                    pickler = DataPickler(file, protocol=5)
                    pickler.folder, pickler.windowed = arrays, windowed
                    pickler.dump(value)
                if not windowed:
                    break
        except OSError:
            raise
        except Exception:  # pickling runs the value's own methods
            os.remove(path)

    def has(self, name: str) -> bool:
        return os.path.exists(os.path.join(self._path, name))

    def load(self, name: str) -> Any:
        with open(os.path.join(self._path, name), "rb") as file:
            return pickle.load(file)


def digest(value: Any) -> str:
    """A hash of the content of a value from `checks.plain`, the same in every process."""
    hasher = hashlib.sha256()
    for piece in _pieces(value):
        hasher.update(piece)
    return hasher.hexdigest()[:16]


def checksum(value: Any) -> int:
    """Enough to tell whether one value changed, and several times faster than `digest`."""
    total = 0
    for piece in _pieces(value):
        total = zlib.crc32(piece, total)
    return total


def _pieces(value: Any) -> Iterator[Any]:
    np = sys.modules.get("numpy")
    if np and isinstance(value, np.ndarray | np.generic):
        yield f"{value.dtype.str}{value.shape}".encode()
        if value.dtype.hasobject:
            yield from _pieces(value.tolist())
        else:
            yield np.ascontiguousarray(value).ravel().view(np.uint8)
    elif is_sparse(value):
        matrix = value.tocsr()
        yield from _pieces((matrix.shape, matrix.data, matrix.indices, matrix.indptr))
    elif isinstance(value, dict):
        yield from _pieces(list(value.items()))
    elif isinstance(value, set | frozenset):
        yield "".join(sorted(map(digest, value))).encode()
    elif isinstance(value, list | tuple):
        yield b"[%d" % len(value)
        if all(type(item) in (int, float, str) for item in value):
            yield ascii(list(value)).encode()
        else:
            for item in value:
                yield from _pieces(item)
    elif isinstance(value, bytes | bytearray):
        yield value
    elif isinstance(value, int):
        yield b"%x," % value
    else:
        yield ascii(value).encode()


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return bool(sparse and sparse.issparse(value))
