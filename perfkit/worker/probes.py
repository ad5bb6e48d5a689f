"""What a worker can say about itself: memory, page faults, CPUs, threads and libraries."""

import contextlib
import ctypes
import os
import platform
import random
import sys
import tracemalloc
from collections.abc import Callable

from .borrowing import borrowed
from .protocol import Software

if sys.platform != "win32":
    import resource

# Slow to import, and safe to import before a fork.
_PRELOADABLE = ("torch", *(f"scipy.{name}" for name in (
    "fft", "integrate", "interpolate", "linalg", "ndimage", "optimize", "signal", "sparse", "sparse.linalg",
    "spatial", "special", "stats",
)))  # fmt: skip


def page_faults() -> int | None:
    if sys.platform == "win32":
        return None
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def affinity() -> list[int] | None:
    if sys.platform == "win32":
        mask, system = ctypes.c_size_t(), ctypes.c_size_t()
        ctypes.windll.kernel32.GetProcessAffinityMask(ctypes.c_void_p(-1), ctypes.byref(mask), ctypes.byref(system))
        return [cpu for cpu in range(64) if mask.value >> cpu & 1] or None
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None


def resident_peak() -> int | None:
    # Not ru_maxrss, which a child inherits from its parent.
    with contextlib.suppress(OSError), open("/proc/self/status") as status:
        return next((int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM:")), None)
    return None


def resident_growth(call: Callable[[], object]) -> int | None:
    """How far one call raises the resident set, once the allocator has given back what it holds."""
    try:
        if sys.platform == "linux":
            with contextlib.suppress(AttributeError):  # glibc only
                ctypes.CDLL(None).malloc_trim(0)
        with open("/proc/self/clear_refs", "w") as control:
            control.write("5")
        before = resident_peak()
    except OSError:
        before = None
    call()
    after = resident_peak()
    return None if before is None or after is None else max(0, after - before)


def traced_peak(call: Callable[[], object]) -> int:
    """The most that Python and NumPy held at once for one call. It is exact, but blind to torch."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def shift_heap(seed: int) -> list[bytearray]:
    """Blocks to keep alive, so that what is allocated next lands somewhere else in every block.

    Otherwise an unrelated edit could move an array across a cache line in every process of one arm, and
    pass for a change in speed.
    """
    rng = random.Random(seed)
    sizes = [rng.randrange(16, 512) for _ in range(rng.randrange(64))]
    sizes += [rng.randrange(512, 4096) for _ in range(16)] + [rng.randrange(4096, 65536) for _ in range(8)]
    return [bytearray(size) for size in sizes]


def software(runtime: dict[str, bool | int | str | None], *, may_preload: bool) -> Software:
    with borrowed("threadpoolctl") as threadpoolctl:
        try:
            pools = threadpoolctl.threadpool_info()
        except Exception:
            pools = []
    threads = {pool["internal_api"]: pool["num_threads"] for pool in pools}
    if torch := sys.modules.get("torch"):
        threads |= {"torch": torch.get_num_threads()}
    blas = (
        " ".join(str(pool[key]) for key in ("internal_api", "version", "architecture") if pool.get(key))
        for pool in pools
        if pool["user_api"] == "blas"
    )
    versions = {
        name: getattr(module, "__dict__", {}).get("__version__")
        for name, module in list(sys.modules.items())
        if "." not in name and not name.startswith("_") and name not in sys.stdlib_module_names
    }
    return Software(
        f"{platform.python_implementation()} {platform.python_version()}",
        {name: str(version) for name, version in versions.items() if isinstance(version, str)},
        sorted(set(blas)),
        threads,
        runtime,
        [name for name in _PRELOADABLE if name in sys.modules] if may_preload else None,
    )
