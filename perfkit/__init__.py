"""Benchmark tensor ops, solvers and GPU kernels, and learn truthfully whether they got slower.

The names in `__all__` are the whole Python API. Every submodule is private and may change in any release.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from perfkit._errors import PerfkitError

if TYPE_CHECKING:
    from perfkit.api import Comparison, Result, compare, load, run, timeit
    from perfkit.tuning.routing import Plan, route

__version__ = "0.2.0"
__all__ = ["Comparison", "PerfkitError", "Plan", "Result", "compare", "load", "route", "run", "timeit"]


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext perfkit` calls, to add the magic `%%perfkit`."""
    _import_module("perfkit.magic").register(shell)


def __getattr__(name: str) -> object:
    # Resolved on first use, so that `perfkit --help` pays for no numerical import.
    if name not in __all__:
        raise AttributeError(f"module 'perfkit' has no attribute {name!r}")
    module = "perfkit.tuning.routing" if name in ("Plan", "route") else "perfkit.api"
    globals()[name] = value = getattr(_import_module(module), name)
    return value
