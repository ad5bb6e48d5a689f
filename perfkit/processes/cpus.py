"""Which CPUs a run may use, and which it takes."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import psutil

from perfkit._errors import PerfkitError
from perfkit.processes.platforms import abilities


def read_line(path: str | Path) -> str | None:
    """Return a kernel setting, or None where there is none."""
    try:
        return Path(path).read_text().strip()
    except (OSError, ValueError):
        return None


def allowed_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    if hasattr(process := psutil.Process(), "cpu_affinity"):
        return sorted(process.cpu_affinity())
    return list(range(os.cpu_count() or 1))


def choose_cpus(threads: int, requested: Sequence[int] | None) -> tuple[int, ...]:
    """Return a CPU for each thread, on separate cores and from the top, since CPU 0 takes the most interrupts."""
    if not abilities().pin:
        return ()
    allowed = allowed_cpus()
    if requested:
        if refused := sorted(set(requested) - set(allowed)):
            raise PerfkitError(f"--cpus: CPU {refused[0]} is not available", f"this process may use {allowed}")
        return tuple(requested)
    taken_cores: set[str] = set()
    ranked = []
    for cpu in allowed[::-1]:
        folder = f"/sys/devices/system/cpu/cpu{cpu}"
        core = _core_of(cpu)
        # The efficiency cores of a hybrid processor come last in number, and are not what people mean to measure.
        speed = int(read_line(f"{folder}/cpu_capacity") or read_line(f"{folder}/cpufreq/cpuinfo_max_freq") or 0)
        ranked.append((core in taken_cores, speed, cpu))
        taken_cores.add(core)
    fastest = max(speed for _, speed, _ in ranked)
    ranked.sort(key=lambda entry: (entry[0], entry[1] < 0.9 * fastest))
    return tuple(sorted(cpu for _, _, cpu in ranked[:threads]))


def split_cpus(threads: int, jobs: int, requested: Sequence[int] | None) -> list[tuple[int, ...]]:
    """Return the CPUs of each job, on cores of its own. There are fewer jobs if there are too few cores."""
    if not abilities().pin:
        return [()] * max(1, min(jobs, (psutil.cpu_count(logical=False) or 1) // threads))
    cores = {_core_of(cpu): cpu for cpu in choose_cpus(threads * jobs, requested)}
    cpus = list(cores.values())
    return [tuple(cpus[start : start + threads]) for start in range(0, len(cpus) - threads + 1, threads)][:jobs]


def _core_of(cpu: int) -> str:
    return read_line(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or str(cpu)


def cache_sizes() -> dict[str, int]:
    """Return the bytes in each level of data cache, nearest first, or usual figures if the system does not say."""
    sizes = {}
    for folder in sorted(Path(f"/sys/devices/system/cpu/cpu{allowed_cpus()[-1]}/cache").glob("index*")):
        size = re.fullmatch(r"(\d+)K", read_line(folder / "size") or "")
        if size and read_line(folder / "type") != "Instruction":
            sizes[f"L{read_line(folder / 'level')}"] = int(size[1]) << 10
    return sizes or {"L1": 32 << 10, "L2": 1 << 20, "L3": 16 << 20}


def cpu_quota(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float | None:
    """Return the tightest cgroup limit on this process, in CPUs."""
    limits = []
    for line in (read_line(membership) or "").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            if controllers:
                names = ("cpu.cfs_quota_us", "cpu.cfs_period_us")
                fields = [read_line(cgroups / "cpu" / folder / name) or "" for name in names]
            else:
                fields = (read_line(cgroups / folder / "cpu.max") or "max").split()
            if len(fields) == 2 and all(map(str.isdigit, fields)):
                limits.append(int(fields[0]) / int(fields[1]))
    return min(limits, default=None)
