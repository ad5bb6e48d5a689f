"""The cases, and copies of their code with a slowdown planted."""

import itertools
import shutil
from pathlib import Path

SIZES = {
    "blas": [24, 48, 64, 96],
    "elementwise": [1024, 4096, 16384],
    # All above the 4 MiB at which NumPy asks for huge pages: growing past that would undo the planted slowdown.
    "memory_bound": [6_000, 10_000, 20_000],
    "allocating": [256, 2048, 16384],
    "interpreter": [20, 50, 150, 400],
    "torch_layer": [8, 32, 64],
}
CASES = [(kind, size) for kind, sizes in SIZES.items() for size in sizes]
CASES += [
    ("json_round_trip", 20), ("regex", 30), ("heap", 200), ("fractions", 8), ("compression", 8000), ("fft", 1024),
    ("solve", 48), ("gather", 8000), ("sparse_product", 2000), ("convolution", 24),
]  # fmt: skip
HELD_OUT = [
    ("pickling", 60), ("parsing", 4), ("diffing", 12), ("decimals", 40), ("hashing", 40_000), ("sorting", 4000),
    ("eigenvalues", 24), ("histogram", 10_000), ("filtering", 64), ("attention", 32),
]  # fmt: skip
AWKWARD = [
    ("prefetched", 4000), ("rate_limited", 4000), ("one_in_eight", 100), ("flushing", 20), ("piling_up", 100),
    ("child_process", 20_000), ("writing", 4096), ("collecting", 50), ("coroutine", 200),
]  # fmt: skip
# The threshold at which each planted percentage is judged.
THRESHOLDS = {0: 5, 1: 0.5, 3: 1, 10: 5, 50: 5}
# Seconds a case, by threshold. Without a budget, rows too noisy to show 1% would take most of the benchmark's time.
BUDGETS = {0.5: 4.5}


def plant(folder, percent):
    """Put a copy of the package that does `percent` more work in `folder`."""
    shutil.copytree(Path(__file__).with_name("planted"), folder / "planted", dirs_exist_ok=True)
    (folder / "planted" / "amount.py").write_text(f"UNITS = {100 + percent}\n")
    shutil.rmtree(folder / "planted" / "__pycache__", ignore_errors=True)
    return folder


def suite_text(cases):
    tables = (
        f"[benchmarks.{kind}]\nparams.size = {[size for _, size in own]}\n"
        f'setup = "import planted; call = planted.{kind}(size)"\nrun = "call()"\n'
        for kind, own in itertools.groupby(cases, key=lambda case: case[0])
    )
    return "\n".join(tables)
