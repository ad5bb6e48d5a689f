"""Sources of noise on this machine, and their remedies. Nothing here changes a setting."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from perfkit.processes import nvml
from perfkit.processes.cpus import allowed_cpus, cpu_quota, read_line

_CPU = "/sys/devices/system/cpu"
_BUSY_SHARE, _STOLEN_SHARE = 0.25, 0.005
_TURBO_SWITCHES = {"intel_pstate/no_turbo": ("0", "1"), "cpufreq/boost": ("1", "0")}  # what means on, and off

# A state in words, and whether it adds noise; None where the machine does not say.
Reading = tuple[str, bool] | None


@dataclass(frozen=True)
class Source:
    name: str
    state: str | None
    noisy: bool | None
    remedy: str


def _governor() -> Reading:
    names = sorted({name for cpu in allowed_cpus() if (name := read_line(f"{_CPU}/cpu{cpu}/cpufreq/scaling_governor"))})
    return (", ".join(names), names != ["performance"]) if names else None


def _switch(path: str, on: str = "1") -> Reading:
    value = read_line(f"{_CPU}/{path}")
    return None if value is None else ("on", True) if value == on else ("off", False)


def _turbo() -> Reading:
    return next(filter(None, (_switch(path, on) for path, (on, _) in _TURBO_SWITCHES.items())), None)


def _turbo_remedy() -> str:
    """Return how to turn turbo off. Each frequency driver has its own switch, and a virtual machine has none."""
    remedies = (f"write {off} to {_CPU}/{path}" for path, (_, off) in _TURBO_SWITCHES.items() if _switch(path))
    return next(remedies, "turn it off in the firmware, or on the host")


def _load() -> Reading:
    load = psutil.getloadavg()[0]
    return f"{load:.2f} on {os.cpu_count()} CPUs", load > _BUSY_SHARE * (os.cpu_count() or 1)


def _quota() -> Reading:
    quota = cpu_quota()
    return ("none", False) if quota is None else (f"{quota:g} CPUs", quota < len(allowed_cpus()))


def _steal() -> Reading:
    times = psutil.cpu_times()
    if not hasattr(times, "steal"):
        return None
    share = times.steal / (sum(times) - times.idle)
    return f"{share:.1%} of busy time since boot", share > _STOLEN_SHARE


def _virtualisation() -> Reading:
    flags = re.search(r"^flags\s*:(.*)$", read_line("/proc/cpuinfo") or "", re.MULTILINE)
    return flags and (("a virtual machine", True) if "hypervisor" in flags[1].split() else ("none", False))


def _gpu_neighbours() -> Reading:
    with nvml.library() as library:
        if library is None:
            return "no GPU", False
        handles = map(library.nvmlDeviceGetHandleByIndex, range(library.nvmlDeviceGetCount()))
        count = sum(len(library.nvmlDeviceGetComputeRunningProcesses(handle)) for handle in handles)
    return f"{count} computing", count > 0


_PROBES: dict[str, tuple[Callable[[], Reading], str | Callable[[], str]]] = {
    "governor": (_governor, "run `cpupower frequency-set -g performance`"),
    "turbo": (_turbo, _turbo_remedy),
    "SMT": (lambda: _switch("smt/active"), f"keep the sibling CPU idle, or write off to {_CPU}/smt/control"),
    "load": (_load, "stop other work, or give perfkit idle CPUs with --cpus"),
    "quota": (_quota, "lift the container's CPU limit, or use fewer threads than it allows"),
    "steal time": (_steal, "use a dedicated host; on this one, prefer `perfkit ab` to runs recorded apart"),
    "virtualisation": (_virtualisation, "other guests share the cores and caches; prefer `perfkit ab`, or bare metal"),
    "GPU neighbours": (_gpu_neighbours, "stop them, or choose an idle GPU with CUDA_VISIBLE_DEVICES"),
}


def sources_of_noise() -> list[Source]:
    sources = []
    for name, (probe, remedy) in _PROBES.items():
        state, noisy = nvml.attempt(probe) or (None, None)
        sources.append(Source(name, state, noisy, remedy() if callable(remedy) else remedy))
    return sources
