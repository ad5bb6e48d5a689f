"""What a worker can say about itself: memory, page faults, CPUs, threads and libraries."""

import contextlib
import ctypes
import os
import sys
import threading
from typing import Any, NamedTuple

from ...protocol.messages import Software
from ...protocol.specs import python_name
from ..parent_packages import parents_copy
from ..timing import clock
from .looking import look

if sys.platform != "win32":
    import resource

libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def page_faults() -> int:
    if sys.platform == "win32":
        return 0
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt


def affinity() -> list[int] | None:
    if sys.platform == "win32":
        mask, system = ctypes.c_size_t(), ctypes.c_size_t()
        ctypes.windll.kernel32.GetProcessAffinityMask(ctypes.c_void_p(-1), ctypes.byref(mask), ctypes.byref(system))
        return [cpu for cpu in range(64) if mask.value >> cpu & 1] or None
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None


def _read(path: str) -> str:
    """Return a file of /proc, or "" if the system lacks it or the process has ended."""
    with contextlib.suppress(OSError), open(f"/proc/{path}", "rb", buffering=0) as file:
        return file.read().decode(errors="replace")  # the kernel cuts a name short even inside a character
    return ""


def _status_bytes(process: int | str, name: str) -> int | None:
    figure = _read(f"{process}/status").partition(f"\n{name}")[2].split(maxsplit=1)
    return int(figure[0]) * 1024 if figure else None


def resident_peak(process: int | str = "self") -> int | None:
    # Not ru_maxrss, which a child inherits from its parent.
    return _status_bytes(process, "VmHWM:")


def anonymous_memory() -> int:
    """Return the resident bytes that a fork starts with. Pages of files count in a fork only once it touches them."""
    return _status_bytes("self", "RssAnon:") or 0


def bytes_written() -> int:
    """Return a count that rises whenever this process writes to a file, even from native code."""
    figure = _read("self/io").partition("\nwchar:")[2].split(maxsplit=1)
    return int(figure[0]) if figure else 0


def prctl(option: int, value: int) -> None:
    if libc:
        libc.prctl(option, ctypes.c_ulong(value), 0, 0, 0)


class Switches(NamedTuple):
    voluntary: int  # the thread waited for something
    forced: int  # the kernel gave its CPU to another


def switches() -> Switches:
    """Return how often this thread has left its CPU. Only Linux counts that for each thread."""
    if sys.platform != "linux":
        return Switches(0, 0)
    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return Switches(usage.ru_nvcsw, usage.ru_nivcsw)


def queued_seconds() -> float:
    """Return how long this thread has been ready to run while another thread had its CPU."""
    figures = _read("thread-self/schedstat").split()
    return int(figures[1]) / 1e9 if figures else 0.0


def other_threads_seconds() -> float:
    """Return the CPU time of this process's other threads, those that have ended included."""
    return clock.process() - clock.thread()


def ended_children() -> int:
    """Return a count that rises whenever a child process has run and been waited for."""
    return 0 if sys.platform == "win32" else resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def _listed(folder: str) -> list[str]:
    """Return the names in a folder of /proc, or none if the system lacks it or the process has ended."""
    with contextlib.suppress(OSError):
        return os.listdir(folder)
    return []


def _of_each_thread(process: int | str, name: str) -> dict[int, str]:
    texts = {int(thread): _read(f"{process}/task/{thread}/{name}") for thread in _listed(f"/proc/{process}/task")}
    return {thread: text.strip() for thread, text in texts.items() if text}


def children(process: int | str) -> set[int]:
    return {int(pid) for text in _of_each_thread(process, "children").values() for pid in text.split()}


def thread_seconds(process: int | str = "self") -> dict[int, float]:
    """Return the CPU time of each thread that is still running."""
    return {thread: int(text.split()[0]) / 1e9 for thread, text in _of_each_thread(process, "schedstat").items()}


def thread_wakings() -> dict[int, int]:
    """Return how often each thread has been given a CPU."""
    return {thread: int(text.split()[2]) for thread, text in _of_each_thread("self", "schedstat").items()}


def runnable_threads() -> set[int]:
    """Return the threads that have a CPU or are waiting for one."""
    return {thread for thread, text in _of_each_thread("self", "stat").items() if text.rpartition(") ")[2][:1] == "R"}


def python_threads() -> set[int | None]:
    # In a fork, the main thread's recorded id may still be its parent's.
    return {threading.get_native_id(), *(thread.native_id for thread in threading.enumerate())}


def descendants(process: int | str = "self") -> set[int]:
    """Return the ids of a process's descendants that are still running."""
    return {pid for child in children(process) if resident_peak(child) for pid in (child, *descendants(child))}


def count_threads() -> int:
    """Return the number of threads, without jemalloc's, which pyarrow starts on import and which a fork can spare."""
    return sum(name != "jemalloc_bg_thd" for name in _of_each_thread("self", "comm").values())


def open_files() -> int:
    return len(_listed("/proc/self/fd"))


def software(runtime: dict[str, bool | int | str | None], preloadable: list[str] | None) -> Software:
    with parents_copy("threadpoolctl") as threadpoolctl:
        pools = look(threadpoolctl.threadpool_info, list[dict[str, Any]]())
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
    libraries = {name: str(version) for name, version in versions.items() if isinstance(version, str)}
    return Software(python_name(), libraries, sorted(set(blas)), threads, runtime, preloadable)
