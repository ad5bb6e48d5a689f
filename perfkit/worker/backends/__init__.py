"""One file a backend; `registry.BACKENDS` lists them."""

import importlib.util

from ..protocol import Program
from ..registry import BACKENDS
from .host import Absent, Backend, Gpu

__all__ = ["Absent", "Backend", "Gpu", "open_backend"]


def open_backend(program: Program, threads: int) -> Backend:
    name = program.backend
    if name == "numpy":  # the base class, which also works where NumPy is not installed
        return Backend()
    if importlib.util.find_spec(name) is None:
        raise Absent(f"{name} is not installed: pip install {BACKENDS[name].package}")
    backend: Backend = importlib.import_module(f".{name}", __name__).Implementation(program, threads)
    return backend
