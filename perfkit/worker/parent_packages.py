"""Importing the parent's pyperf and threadpoolctl, which this interpreter may lack or have other versions of."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

_origins: dict[str, str] = {}
_loaded: dict[str, dict[str, ModuleType]] = {}


def offer(origins: dict[str, str]) -> None:
    _origins.update(origins)


@contextlib.contextmanager
def parents_copy(name: str) -> Iterator[Any]:
    """Yield the parent's copy of a package, which `import` sees only inside this block."""
    own, count = _withdraw(name), None
    try:
        if name in _loaded:
            sys.modules.update(_loaded[name])
            count = len(sys.modules)
        else:
            spec = importlib.util.spec_from_file_location(name, _origins[name])
            assert spec and spec.loader
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
        yield sys.modules[name]
    finally:
        # Looking through all modules is slow in a fork, which has to copy every page that it touches.
        _loaded[name] = _withdraw(name, _loaded[name] if count == len(sys.modules) else sys.modules)
        sys.modules.update(own)


def _withdraw(package: str, among: Iterable[str] = sys.modules) -> dict[str, ModuleType]:
    if package not in sys.modules:
        return {}
    inside = package + "."
    return {name: sys.modules.pop(name) for name in list(among) if name == package or name.startswith(inside)}
