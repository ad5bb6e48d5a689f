"""What differs between the machines and software stacks of two results."""

from typing import Any

from perfkit._quantities import format_bytes
from perfkit.results.model import Result


def differences(base: Result, new: Result) -> list[str]:
    old, now = _facts(base), _facts(new)
    return [
        f"{name}: {old.get(name, 'not set')} → {now.get(name, 'not set')}"
        for name in old | now
        if old.get(name) != now.get(name) and (name.startswith("$") or (name in old and name in now))
    ]


def _facts(result: Result) -> dict[str, Any]:
    machine = dict(result.machine)
    machine.pop("fingerprint", None)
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
