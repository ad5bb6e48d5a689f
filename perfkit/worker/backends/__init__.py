"""Opening a row's backend. Each backend has a module, which `registry.BACKENDS` lists."""

import hashlib
import importlib.util
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from ...protocol.registry import BACKENDS
from ...protocol.specs import Program
from ..observing.looking import look
from .host import Absent, Backend, Gpu, InUse

__all__ = ["Absent", "Backend", "Gpu", "devices_in_use", "open_backend", "set_extension_folder", "waiter_for"]


def open_backend(program: Program, threads: int | None) -> Backend:
    name = program.backend
    if name == "numpy":  # the base class, which also works where NumPy is not installed
        return Backend()
    if importlib.util.find_spec(name) is None:
        raise Absent(f"{name} is not installed: pip install {BACKENDS[name].package}")
    backend: Backend = importlib.import_module(f".{name}", __name__).Implementation(program, threads)
    return backend


def set_extension_folder(scratch: str, owner: str) -> None:
    """Make torch build its C++ and CUDA extensions in a folder of this run that belongs to one side or solution.

    A build that is killed leaves a lock file, on which torch waits for ever, so the user's own cache must stay out of
    reach. And torch keeps one build for each name, which two sides or two solutions would take from each other.
    """
    name = hashlib.sha256(os.fsencode(owner)).hexdigest()[:12]
    os.environ["TORCH_EXTENSIONS_DIR"] = os.path.join(scratch, f"torch-extensions-{name}")


def devices_in_use() -> list[InUse]:
    """Return the devices that the imported libraries have started, whatever the suite says about the row."""
    names = (name for name in BACKENDS if name in sys.modules and name != "numpy")
    modules = [
        module for name in names if (module := look(partial(importlib.import_module, f".{name}", __name__), None))
    ]
    return [used for module in modules for used in look(module.devices_in_use, list[InUse]())]


def waiter_for(value: Any) -> Callable[[Any], Any] | None:
    """Return a function that waits for a value which a library is still computing, or None if there is no need."""
    if "jax" not in sys.modules:  # no other library's values are futures
        return None
    from . import jax

    return jax.waiter_for(value)
