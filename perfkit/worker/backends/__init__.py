"""One file a backend. Each is imported only by the rows that use it."""

import importlib.util

from ..protocol import Program
from .host import Absent, Backend, Gpu

__all__ = ["Absent", "Backend", "Gpu", "open_backend"]

_INSTALL = {"torch": "pip install torch", "cupy": "pip install cupy-cuda12x (or cupy-cuda13x)"}


def open_backend(program: Program, threads: int) -> Backend:
    if program.backend == "numpy":
        return Backend()
    if importlib.util.find_spec(program.backend) is None:
        raise Absent(f"{program.backend} is not installed: {_INSTALL[program.backend]}")
    if program.backend == "torch":
        from .torch import TorchBackend

        return TorchBackend(program, threads)
    from .cupy import CupyBackend

    return CupyBackend(program)
