"""Whether two results come from like machines."""

import math
from typing import Any

_HOST_KEYS = ("cpu", "cpu_generation", "architecture", "cores", "logical_cpus")


def hardware(machine: dict[str, Any], *, with_gpus: bool) -> dict[str, Any]:
    """What makes two machines alike. Like cloud machines report slightly unlike memory, so that is rounded."""
    facts = {key: machine.get(key) for key in _HOST_KEYS}
    memory = machine.get("memory")
    facts["memory"] = round(2 * math.log2(memory)) if isinstance(memory, int) and memory > 0 else None
    if with_gpus:
        facts["gpus"] = sorted(str(gpu.get("name")) for gpu in machine.get("gpus") or ())
    return facts


def unlike_hardware(first: dict[str, Any], second: dict[str, Any], *, with_gpus: bool) -> list[str]:
    """The facts that both descriptions have, and that differ."""
    old, now = (hardware(machine, with_gpus=with_gpus) for machine in (first, second))
    return [name.replace("_", " ") for name in old if None not in (old[name], now[name]) and old[name] != now[name]]
