"""Carrying a caller's own functions and data to new interpreters, where the caller cannot be forked.

The objects travel in a file from cloudpickle. The memory of their arrays and tensors is kept in files beside it.
"""

import contextlib
import functools
import importlib
import io
import os
import pickle
import sys
import threading
import types
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import numpy as np

from . import arrays

# The parent and a worker know this package by different names.
_PARENTS_PACKAGE = "perfkit.protocol."
_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}
_entered = contextlib.ExitStack()


class Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Packs the functions and classes of the `own` modules by value, since their files may have changed."""

    def __init__(self, file: Any, folder: str, own: Sequence[types.ModuleType]) -> None:
        super().__init__(file, protocol=5)
        self._own = {module.__name__: module for module in own}
        # Otherwise the functions of a module would share a dict of variables that is not the module's.
        self.globals_ref |= {id(vars(module)): Call(_variables_of, module.__name__) for module in own}
        self._arrays = arrays.DataPickler(file, folder, set())

    def dump(self, value: Any) -> None:
        with contextlib.ExitStack() as registered:
            for name in self._own.keys() - cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(self._own[name])
                registered.callback(cloudpickle.unregister_pickle_by_value, self._own[name])
            super().dump(value)

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            return self._arrays.reducer_override(value)
        if type(value) is types.ModuleType and sys.modules.get(value.__name__) is value:
            return _module, (value.__name__,)
        if type(value) in _LOCKS:
            return _LOCKS[type(value)], ()
        if torch := sys.modules.get("torch"):
            if isinstance(value, torch.TypedStorage):
                return _typed_storage, (value._untyped_storage, value.dtype)
            if isinstance(value, torch.UntypedStorage):
                raw = torch.empty(0, dtype=torch.uint8, device=value.device).set_(value)
                return _storage, (raw.cpu().numpy(), str(value.device))
        if isinstance(value, functools._lru_cache_wrapper) and value.__module__ in ("__main__", *self._own):
            return _cached, (value.__wrapped__, value.cache_parameters())  # by itself it would send only its name
        if isinstance(value, io.TextIOWrapper) and value not in (sys.stdout, sys.stderr):
            raise pickle.PicklingError("it is an open file")  # cloudpickle would put text in memory in its place
        return super().reducer_override(value)


class Call:
    """A call that is made on unpacking. Its value takes this object's place."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> Any:
        return self._reduced


def enter(manager: Callable[..., Any], *arguments: Any) -> None:
    """Enter a context for the rest of this process's life."""
    _entered.enter_context(manager(*arguments))


def configure_jax(values: dict[str, Any]) -> None:
    config = _module("jax").config
    for name in (name for name, value in config.values.items() if values.get(name, value) != value):
        config.update(name, values[name])


def configure_cudnn(benchmark: bool, deterministic: bool) -> None:
    cudnn = _module("torch").backends.cudnn
    cudnn.benchmark, cudnn.deterministic = benchmark, deterministic


def _module(name: str) -> Any:
    """Import a module. If its file is gone or broken, the variables that are sent fill an empty one."""
    with contextlib.suppress(Exception):
        return importlib.import_module(name)
    return sys.modules.setdefault(name, types.ModuleType(name))


def _variables_of(module: str) -> dict[str, Any]:
    variables: dict[str, Any] = vars(_module(module))
    return variables


def _storage(raw: Any, device: str) -> Any:
    is_copied = raw.nbytes < arrays.MAPPED_BYTES  # a copy has the alignment that torch gives its own tensors
    return importlib.import_module("torch").from_numpy(raw).to(device, copy=is_copied).untyped_storage()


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
    """Take on the caller's modes and module variables, and return a new copy of the objects, by name."""
    with open(path, "rb") as file:
        _modes, modules, objects = _Unpacker(file).load()
    for name, variables in modules.items():
        _variables_of(name).update(variables)
    return dict(objects)
