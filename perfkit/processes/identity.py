"""What this machine is. A probe that fails gives None."""

import hashlib
import json
import os
import platform
import re
import subprocess
import sys
from typing import Any

import psutil

from perfkit.processes.cpus import allowed_cpus, cpu_quota, read_line
from perfkit.processes.nvml import attempt, list_gpus
from perfkit.results.machines import hardware

# Variables that change speed. No other is ever recorded.
_VARIABLES = re.compile(
    r"MALLOC_(MMAP_THRESHOLD_|TRIM_THRESHOLD_|TOP_PAD_|ARENA_MAX|CONF)|GLIBC_TUNABLES|LD_PRELOAD|LD_LIBRARY_PATH"
    r"|PYTHON(MALLOC|HASHSEED|OPTIMIZE|_GIL|_JIT)|NUMPY_MADVISE_HUGEPAGE|NPY_DISABLE_CPU_FEATURES"
    r"|OPENBLAS_CORETYPE|MKL_CBWR|OMP_(PROC_BIND|PLACES|WAIT_POLICY)|ATEN_CPU_CAPABILITY"
    r"|CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|LAUNCH_BLOCKING)|NVIDIA_TF32_OVERRIDE|TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"
)


def identify() -> dict[str, Any]:
    machine: dict[str, Any] = {
        "cpu": attempt(_cpu_model),
        "cpu_generation": attempt(_cpu_generation),
        "architecture": attempt(platform.machine),
        "cores": attempt(lambda: psutil.cpu_count(logical=False)),
        "logical_cpus": attempt(psutil.cpu_count),
        "usable_cpus": attempt(lambda: len(allowed_cpus())),
        "cpu_quota": attempt(cpu_quota),
        "memory": attempt(lambda: psutil.virtual_memory().total),
        "os": attempt(lambda: f"{platform.system()} {platform.release()}"),
        "governor": read_line("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
        "transparent_hugepages": attempt(_hugepages),
        "gpus": attempt(list_gpus),
        "environment": {name: value for name, value in sorted(os.environ.items()) if _VARIABLES.fullmatch(name)},
        # The workers fill these in, since they may run another interpreter.
        "python": None,
        "blas": None,
        "libraries": {},
    }
    text = json.dumps(hardware(machine, with_gpus=True))
    return {"fingerprint": hashlib.sha256(text.encode()).hexdigest()[:12], **machine}


def _cpuinfo(*names: str) -> list[str]:
    text = read_line("/proc/cpuinfo") or ""
    found = (re.search(rf"^{name}\s*:\s*(.+)$", text, re.MULTILINE) for name in names)
    return [match[1].strip() for match in found if match]


def _cpu_model() -> str | None:
    if sys.platform == "darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    return next(iter(_cpuinfo("model name", "Model", "cpu")), None) or platform.processor() or None


def _cpu_generation() -> str | None:
    """Return the processor's family and model, since hypervisors give several generations one name."""
    return "/".join(_cpuinfo("cpu family", "model", "CPU implementer", "CPU part")) or None


def _hugepages() -> str | None:
    match = re.search(r"\[(\w+)]", read_line("/sys/kernel/mm/transparent_hugepage/enabled") or "")
    return match[1] if match else None
