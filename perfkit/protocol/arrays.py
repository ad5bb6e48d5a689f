"""Pickling plain data, with the memory of its NumPy arrays in files beside the pickle.

The files are named by their content, so that cases share them, and a worker reads them into ordinary NumPy
allocations. Views keep their strides and their overlap with other inputs, and a window into a larger array keeps
its alignment.
"""

import hashlib
import math
import os
import pickle
import sys
import types
from typing import Any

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
