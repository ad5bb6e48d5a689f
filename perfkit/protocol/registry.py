"""The backends and the kinds of workload. Each is a module, imported only by the rows that use it."""

from typing import NamedTuple


class BackendEntry(NamedTuple):
    candidates: dict[str, str]  # the predeclared ones, and the device of each
    package: str  # what pip installs
    returns_futures: bool = False  # if so, its module also defines `waiter_for(value)`


# backends/NAME.py defines `Implementation`, a subclass of `Backend`, and `devices_in_use()`.
BACKENDS = {
    "numpy": BackendEntry({"python": "cpu", "numpy": "cpu"}, "numpy"),
    "torch": BackendEntry({"torch": "cpu", "torch-cuda": "cuda"}, "torch"),
    "cupy": BackendEntry({"cupy": "cuda"}, "'cupy-cuda13x[ctk]' (or cuda12x)"),
    "jax": BackendEntry({"jax": "cpu", "jax-cuda": "cuda"}, "jax", returns_futures=True),
}

# Slow to import, and safe to import before a fork.
PRELOADABLE = ("torch", "torch._dynamo", "torch._inductor.compile_fx", "jax", "pandas", *(f"scipy.{name}" for name in (
    "fft", "integrate", "interpolate", "linalg", "ndimage", "optimize", "signal", "sparse", "sparse.linalg",
    "spatial", "special", "stats",
)))  # fmt: skip

# The module under workloads/ defines `Implementation`, a subclass of `Workload`.
WORKLOADS = {
    "snippets": "snippets",
    "fresh": "fresh",
    "command": "command",
    "asv": "asv",
    "pytest": "pytest",
    "tests": "tests",
    "kernelbench": "kernelbench",
}
RUN_BY_PYTEST = ("pytest", "tests")
