"""Carrying a caller's own functions and data to the workers.

The objects travel in a file from cloudpickle. The memory of their arrays and tensors is kept in files beside it.
"""

import functools
import importlib
import io
import os
import pickle
import sys
import types
from typing import Any

import cloudpickle
import numpy as np

from . import arrays

# The parent and a worker know this package by different names.
_PARENTS_PACKAGE = "perfkit.protocol."


class Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, folder: str) -> None:
        super().__init__(file, protocol=5)
        self.packages: set[str] = set()  # what unpacking will import
        self.gpus: dict[str, str] = {}  # the backend of each GPU that holds a tensor
        self._arrays = arrays.DataPickler(file)
        self._arrays.folder, self._arrays.windowed = folder, set()

    def reducer_override(self, value: Any) -> Any:
        self.packages.add(_package_of(value))
        if type(value) is np.ndarray:
            return self._arrays.reducer_override(value)
        if torch := sys.modules.get("torch"):
            if isinstance(value, torch.TypedStorage):
                return _typed_storage, (value._untyped_storage, value.dtype)
            if isinstance(value, torch.UntypedStorage):
                self.gpus |= {str(value.device): "torch"} if value.device.type == "cuda" else {}
                raw = torch.empty(0, dtype=torch.uint8, device=value.device).set_(value)
                return _storage, (raw.cpu().numpy(), str(value.device))
        if (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
            self.gpus[f"cuda:{value.device.id}"] = "cupy"
        if isinstance(value, functools._lru_cache_wrapper) and value.__module__ == "__main__":
            return _cached, (value.__wrapped__, value.cache_parameters())  # by itself it would send only its name
        if isinstance(value, io.TextIOWrapper) and value not in (sys.stdout, sys.stderr):
            raise pickle.PicklingError("it is an open file")  # cloudpickle would put text in memory in its place
        return super().reducer_override(value)


def _package_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0]
    owner = value if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType) else type(value)
    return str(owner.__module__).partition(".")[0]


def _storage(raw: Any, device: str) -> Any:
    # A copy has the alignment that torch gives its own tensors.
    return (
        importlib.import_module("torch")
        .from_numpy(raw)
        .to(device, copy=raw.nbytes < arrays.MAPPED_BYTES)
        .untyped_storage()
    )


def _typed_storage(storage: Any, dtype: Any) -> Any:
    return sys.modules["torch"].TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


class _Unpacker(arrays.MappingUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "__main__":
            raise pickle.UnpicklingError(f"`{name}` could be sent only by its name; define it in `setup` instead")
        if module.startswith(_PARENTS_PACKAGE):
            module = f"{__package__}.{module.removeprefix(_PARENTS_PACKAGE)}"
        return super().find_class(module, name)


def unpack(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return a new copy of the objects in a file, by name."""
    with open(path, "rb") as file:
        return dict(_Unpacker(file).load())
