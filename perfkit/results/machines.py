"""How the hardware and the software behind two results differ."""

import math
from dataclasses import replace
from typing import Any

from perfkit._quantities import format_bytes
from perfkit.results.model import Result

_HOST_KEYS = ("cpu", "cpu_generation", "architecture", "cores", "logical_cpus")


def hardware(machine: dict[str, Any], *, with_gpus: bool) -> dict[str, Any]:
    """Return the facts that make two machines alike. Memory is rounded, since cloud machines differ slightly in it."""
    facts = {key: machine.get(key) for key in _HOST_KEYS}
    memory = machine.get("memory")
    facts["memory"] = round(2 * math.log2(memory)) if isinstance(memory, int) and memory > 0 else None
    if with_gpus:
        facts["gpus"] = sorted(str(gpu.get("name")) for gpu in machine.get("gpus") or ())
    return facts


def unlike_hardware(first: dict[str, Any], second: dict[str, Any], *, with_gpus: bool) -> list[str]:
    """Return the names of the facts that both machines' descriptions have, and in which they differ."""
    old, now = (hardware(machine, with_gpus=with_gpus) for machine in (first, second))
    return [name.replace("_", " ") for name in old if None not in (old[name], now[name]) and old[name] != now[name]]


def differences(base: Result, new: Result) -> list[str]:
    old, now = _facts(base), _facts(new)
    # asv lists what was installed. perfkit lists what was imported, which depends on the selection.
    installed = base.tool == new.tool == "asv"
    return [
        f"{name}: {old.get(name, 'not set')} → {now.get(name, 'not set')}"
        for name in old | now
        if old.get(name) != now.get(name) and (installed or name.startswith("$") or (name in old and name in now))
    ]


def software_differences(base: Result, new: Result) -> list[str]:
    """Return the differences in Python, in the libraries and in the environment's variables."""
    kept = ("python", "libraries", "environment")
    return differences(*(replace(r, machine={key: r.machine.get(key) for key in kept}) for r in (base, new)))


def _facts(result: Result) -> dict[str, Any]:
    machine = dict(result.machine)
    machine.pop("fingerprint", None)
    machine.pop("env_name", None)  # made of the facts below
    machine["machine"] = machine.pop("name", None)
    gpus = machine.pop("gpus", None) or []
    facts = {"tool": result.tool}
    facts |= {f"${name}": value for name, value in (machine.pop("environment", None) or {}).items()}
    facts |= machine.pop("libraries", None) or {}
    if result.tool == "perfkit":
        facts["gpus"] = ", ".join(str(gpu.get("name")) for gpu in gpus) or "none"
        machine["gpu_driver"] = gpus[0].get("driver") if gpus else None
        machine["cpu_quota"] = machine.get("cpu_quota") or "none"
    if isinstance(machine.get("memory"), int):
        machine["memory"] = format_bytes(machine["memory"])
    return {name.replace("_", " "): value for name, value in machine.items() if value is not None} | facts
