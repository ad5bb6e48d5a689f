"""Pickling plain data, with the memory of its NumPy arrays in files beside the pickle.

The files are named by their content, so that cases share them, and a worker reads them into ordinary NumPy
allocations. Views keep their strides and their overlap with other inputs, and a window into a larger array keeps
its alignment.
"""

import errno
import functools
import hashlib
import math
import mmap
import os
import pickle
import shutil
import sys
import types
from typing import Any

# Objects of other packages may be the code under test, which differs from one side to the other.
_OWN_PACKAGE = __name__.partition(".")[0]
_PORTABLE_PACKAGES = {"numpy", "scipy", "torch", "pandas", _OWN_PACKAGE, *sys.stdlib_module_names}

_CACHE_LINE = 64
# From this size an array is mapped into each process and not copied. A smaller one may fit a cache, where its speed
# depends on which pages it has, so each process gets new ones and that luck averages out.
MAPPED_BYTES = 32 << 20


class DataPickler(pickle.Pickler):
    def __init__(self, file: Any, folder: str, windowed: set[int]) -> None:
        """`windowed` collects the addresses of the arrays that a contiguous view covers only a part of."""
        super().__init__(file, protocol=5)
        self.folder, self.windowed = folder, windowed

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
            _require_room(self.folder, raw.nbytes)
            raw.tofile(partial := f"{path}.{os.getpid()}.partial")
            os.replace(partial, path)
        phase = value.ctypes.data % _CACHE_LINE if value.ctypes.data in self.windowed else None
        return _load_array, (path, value.shape, value.dtype, order, value.flags.writeable, phase)


def _require_room(folder: str, size: int) -> None:
    """Refuse an array that would all but fill the disk, which other programs need too."""
    if size > 0.9 * (free := shutil.disk_usage(folder).free):
        raise OSError(errno.ENOSPC, f"an array of {size >> 20} MiB is too large for the {free >> 20} MiB that are free")


def is_portable(owner: Any) -> bool:
    return str(owner.__module__).partition(".")[0] in _PORTABLE_PACKAGES


def _owning_array(array: Any, np: Any) -> Any:
    root, base = array, array.base
    while base is not None:
        if type(base) is np.ndarray and base.flags.forc:
            root = base
        base = getattr(base, "base", None)
    return root


def _load_scalar(dtype: Any, raw: bytes) -> Any:
    import numpy as np

    return np.frombuffer(raw, dtype)[0]


def _load_array(
    path: str, shape: Any, dtype: Any, order: Any, writeable: bool, phase: int | None, *, may_map: bool = False
) -> Any:
    """Read an array from its file. `phase` is where in a cache line the array must begin, if that matters."""
    import numpy as np

    size = math.prod(shape) * dtype.itemsize
    with open(path, "rb") as file:
        if may_map and size >= MAPPED_BYTES:  # a process that writes to a page gets its own copy of that page
            array = np.ndarray(shape, dtype, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), order=order)
        else:
            if phase is None:
                array = np.empty(shape, dtype, order)
            else:
                memory = np.empty(size + _CACHE_LINE, np.uint8)
                array = np.ndarray(shape, dtype, memory, (phase - memory.ctypes.data) % _CACHE_LINE, order=order)
            file.readinto(array.ravel(order).view(np.uint8).data)
    array.flags.writeable = writeable
    return array


class MappingUnpickler(pickle.Unpickler):
    """Maps large arrays into memory, where an ordinary unpickler would read them."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return functools.partial(found, may_map=True) if found is _load_array else found


def _load_view(root: Any, shape: Any, dtype: Any, offset: int, strides: Any, writeable: bool) -> Any:
    import numpy as np

    view = np.ndarray(shape, dtype, root.ravel("K").view(np.uint8), offset, strides)
    view.flags.writeable = writeable and root.flags.writeable
    return view
