"""Packing a caller's objects, modules and modes for new interpreters, where the caller cannot be forked."""

import contextlib
import decimal
import gc
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from perfkit._errors import PerfkitError
from perfkit.protocol import objects as transport
from perfkit.suite.reach import Reach, is_own

# The search for what cannot be packed stops at this depth, since objects may refer to each other.
_DEEPEST_SEARCH = 6


def pack(objects: Mapping[str, Any], reach: Reach, path: Path, *, with_threads: bool) -> None:
    """Write the file that `protocol.objects.unpack` reads, or name the object that cannot go into it."""
    own = [module for name, module in reach.modules.items() if is_own(module) and name != "__main__"]
    variables = _module_variables(reach)

    def dump(value: Any, target: str | Path = os.devnull) -> None:
        with open(target, "wb") as file:
            transport.Packer(file, str(path.parent), own).dump(value)

    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        dump((list(map(transport.Call, _modes(reach.packages, with_threads))), variables, dict(objects)), path)
    except OSError:
        raise
    except Exception as error:  # pickling runs the objects' own methods
        in_modules = [(f"{module}.{name}", value) for module, one in variables.items() for name, value in one.items()]
        name = _culprit([*objects.items(), *in_modules], dump) or ", ".join(objects)
        raise PerfkitError(
            f"`{name}` cannot be sent to the processes that time the code ({error})",
            "make it in `setup` instead, which runs in each of them, and use it by name in a statement",
        ) from None


def _module_variables(reach: Reach) -> dict[str, dict[str, Any]]:
    """Return, by module, the variables that may differ from what an import would make."""
    found: dict[str, dict[str, Any]] = {}
    packages = {name.partition(".")[0] for name in reach.modules} - {"__main__", "sys", "builtins"}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] not in packages or not inspect.ismodule(module):
            continue
        is_users, is_reached = is_own(module), name in reach.modules
        for key, value in list(vars(module).items()):
            if is_users:
                is_wanted = is_reached and (key in reach.names or type(value) in (bool, int, float, str))
            else:
                is_wanted = _is_patch(value) or (is_reached and key.isupper() and type(value) in (bool, int, float))
            if is_wanted and not key.startswith("__"):
                found.setdefault(name, {})[key] = value
    return found


def _is_patch(value: Any) -> bool:
    """Return whether a variable of a library holds a mock or a function of the user's."""
    if type(value) is not FunctionType:
        return type(value).__module__ == "unittest.mock" and type(value).__name__.endswith("Mock")
    home = value.__globals__.get("__name__", "")
    return home == "__main__" or is_own(sys.modules.get(home))


def _modes(packages: set[str], with_threads: bool) -> list[Callable[[], object]]:
    """Return the calls that put Python and its numerical libraries into the modes that they have here."""
    calls: list[Callable[[], object]] = [
        gc.enable if gc.isenabled() else gc.disable,
        partial(sys.setrecursionlimit, sys.getrecursionlimit()),
        partial(decimal.setcontext, decimal.getcontext()),
        partial(np.seterr, **np.geterr()),
    ]
    if "jax" in packages:
        calls.append(partial(transport.configure_jax, sys.modules["jax"].config.values))
    if "torch" in packages:
        torch = sys.modules["torch"]
        calls += [partial(torch.set_num_threads, torch.get_num_threads())] * with_threads
        calls += [partial(transport.enter, torch.inference_mode)] * torch.is_inference_mode_enabled()
        calls += [
            partial(torch.set_grad_enabled, torch.is_grad_enabled()),
            partial(torch.set_default_dtype, torch.get_default_dtype()),
            partial(transport.configure_cudnn, torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic),
        ]
        with contextlib.suppress(RuntimeError):  # It cannot be read once torch's newer switches have been set.
            calls.append(partial(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()))
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            calls.append(partial(transport.enter, torch.autocast, kind, torch.get_autocast_dtype(kind)))
    return calls


def _culprit(parts: Iterable[tuple[str, Any]], dump: Callable[[Any], None], depth: int = 0) -> str:
    """Return the name of the innermost part that cannot be packed, or nothing if each of them can."""
    for name, value in parts if depth < _DEEPEST_SEARCH else ():
        try:
            dump(value)
        except Exception:
            with contextlib.suppress(Exception):
                return _culprit(_parts_of(name, value), dump, depth + 1) or name
            return name
    return ""


def _parts_of(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if inspect.isfunction(value):
        if "site-packages" in value.__code__.co_filename:  # a library's own names would tell its user nothing
            return
        used = inspect.getclosurevars(value)
        yield from ((inner, part) for inner, part in {**used.globals, **used.nonlocals}.items() if part is not value)
    elif inspect.ismethod(value):
        yield from [(type(value.__self__).__name__, value.__self__), (name, value.__func__)]
    elif isinstance(value, partial):
        yield from [(name, value.func), (f"{name}.args", value.args), (f"{name}.keywords", value.keywords)]
    elif isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        yield from ((f"{name}[{key!r}]", part) for key, part in items)
    elif isinstance(value, type):
        yield from ((f"{name}.{key}", part) for key, part in vars(value).items() if key[:2] != "__" or callable(part))
    elif type(value).__module__.partition(".")[0] not in sys.stdlib_module_names:
        yield type(value).__name__, type(value)
        yield from ((f"{name}.{key}", part) for key, part in vars(value).items())
