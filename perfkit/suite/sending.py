"""Choosing which of a caller's objects a candidate needs, packing them, and saying which one cannot be packed."""

import ast
import contextlib
import dis
import functools
import inspect
import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from perfkit._errors import PerfkitError

# The search for what cannot be packed stops at this depth, since objects may refer to each other.
_DEEPEST_SEARCH = 6


class PackedObjects(NamedTuple):
    path: str
    backend: str = "numpy"
    device: str = "cpu"
    packages: tuple[str, ...] = ()  # those that it needs, and that are slow to import


def names_read(snippets: Iterable[str]) -> list[str]:
    """The names that the snippets read before they have assigned them."""
    assigned, read = set[str](), list[str]()

    def scan(code: CodeType) -> None:
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_NAME", "LOAD_GLOBAL") and instruction.argval not in assigned:
                read.append(instruction.argval)
            elif instruction.opname == "STORE_NAME" and code.co_name == "<module>":
                assigned.add(instruction.argval)
            elif isinstance(instruction.argval, CodeType):
                scan(instruction.argval)

    for text in snippets:
        with contextlib.suppress(SyntaxError, ValueError):  # the suite's own check reports it
            scan(compile(textwrap.dedent(text), "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT))
    return list(dict.fromkeys(read))


def pack(objects: Mapping[str, Any], path: Path) -> PackedObjects:
    if not objects:
        return PackedObjects(str(path))
    from perfkit.protocol.objects import Packer

    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        packer = Packer(file, str(path.parent))
        try:
            packer.dump(dict(objects))
        except OSError:
            raise
        except Exception as error:  # pickling runs the objects' own methods
            name = _culprit(objects.items(), path.parent) or ", ".join(objects)
            raise PerfkitError(
                f"`{name}` cannot be sent to the processes that time the code ({error})",
                "make it in `setup` instead, which runs in each of them, and use it by name in a statement",
            ) from None
    on_cpu = "cpu", "torch" if "torch" in packer.packages else "numpy"
    device, backend = next(iter(packer.gpus.items()), on_cpu)
    modules = (sys.modules.get(name) for name in packer.packages - {"__main__", "numpy", "perfkit", "cloudpickle"})
    packages = {module.__name__ for module in modules if getattr(module, "__spec__", None) and module}
    return PackedObjects(str(path), backend, device, tuple(sorted(packages - sys.stdlib_module_names)))


def _culprit(parts: Iterable[tuple[str, Any]], folder: Path, depth: int = 0) -> str:
    """The name of the innermost part that cannot be packed, or nothing if each of them can."""
    from perfkit.protocol.objects import Packer

    for name, value in parts if depth < _DEEPEST_SEARCH else ():
        try:
            with open(os.devnull, "wb") as nowhere:
                Packer(nowhere, str(folder)).dump(value)
        except Exception:
            with contextlib.suppress(Exception):
                return _culprit(_parts_of(name, value), folder, depth + 1) or name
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
    elif isinstance(value, functools.partial):
        yield from [(name, value.func), (f"{name}.args", value.args), (f"{name}.keywords", value.keywords)]
    elif isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        yield from ((f"{name}[{key!r}]", part) for key, part in items)
    elif isinstance(value, type):
        yield from ((f"{name}.{key}", part) for key, part in vars(value).items() if key[:2] != "__" or callable(part))
    else:
        yield type(value).__name__, type(value)
        yield from ((f"{name}.{key}", part) for key, part in vars(value).items())


def outline(value: Any) -> str | None:
    """The kind and size of a piece of data. Code has none, since it is what two results are meant to differ in."""
    if isinstance(value, int | float):
        return repr(value)
    with contextlib.suppress(Exception):
        if not callable(value):
            size = tuple(value.shape) if hasattr(value, "shape") else len(value)
            return f"{type(value).__name__} {size} {getattr(value, 'dtype', '')}".strip()
    return None
