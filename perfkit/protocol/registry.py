"""What the parent knows of the backends and workloads, whose modules only a worker imports."""

from typing import NamedTuple


class BackendEntry(NamedTuple):
    candidates: dict[str, str]  # the predeclared ones, and the device of each
    package: str  # what pip installs


# backends/NAME.py defines `Implementation`, a subclass of `Backend`, and `devices_in_use()`.
BACKENDS = {
    "numpy": BackendEntry({"python": "cpu", "numpy": "cpu"}, "numpy"),
    "torch": BackendEntry({"torch": "cpu", "torch-cuda": "cuda"}, "torch"),
    "cupy": BackendEntry({"cupy": "cuda"}, "'cupy-cuda13x[ctk]' (or cuda12x)"),
    "jax": BackendEntry({"jax": "cpu", "jax-cuda": "cuda"}, "jax"),
}

# Slow to import, and safe to import before a fork.
PRELOADABLE = ("torch", "torch._dynamo", "torch._inductor.compile_fx", "jax", "pandas", *(f"scipy.{name}" for name in (
    "fft", "integrate", "interpolate", "linalg", "ndimage", "optimize", "signal", "sparse", "sparse.linalg",
    "spatial", "special", "stats",
)))  # fmt: skip

# The kinds of workload that run inside a session of pytest.
RUN_BY_PYTEST = ("pytest", "tests")
