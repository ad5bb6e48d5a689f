"""Durations, percentages and other values, as people type them and as they read them."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

_NUMBER = r"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)"
_SECONDS_IN = {
    **dict.fromkeys(["us", "µs", "μs"], 1e-6),
    "ms": 1e-3,
    **dict.fromkeys(["", "s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60.0),
    **dict.fromkeys(["h", "hr", "hour", "hours"], 3600.0),
}

Scale = tuple[float, str]
TIME_SCALES: Sequence[Scale] = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns"))
DECIMAL_SCALES: Sequence[Scale] = ((1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""))
_BYTE_SCALES: Sequence[Scale] = ((2.0**30, "GiB"), (2.0**20, "MiB"), (2.0**10, "KiB"))


def parse_duration(value: object) -> float:
    """Return the seconds that `30`, `"30s"` or `"0.5 min"` stands for."""
    match = re.fullmatch(rf"{_NUMBER}\s*(\w*)", str(value).strip().lower())
    if not match or match[2] not in _SECONDS_IN or not math.isfinite(float(match[1])):
        raise ValueError(f"{value!r} is not a duration; write it like 30s, 500ms or 2min")
    return float(match[1]) * _SECONDS_IN[match[2]]


def parse_limit(value: object) -> float:
    """Return the seconds of a duration that must not be zero."""
    if seconds := parse_duration(value):
        return seconds
    raise ValueError("must be longer than 0 s")


def parse_percent(value: object) -> float:
    """Return the fraction that `5%` or `5` stands for. A bare number below 1 is ambiguous, so it is refused."""
    match = re.fullmatch(rf"{_NUMBER}\s*(%?)", str(value).strip().lower())
    if not match or not math.isfinite(percent := float(match[1])):
        raise ValueError(f"{value!r} is not a percentage; write it like 5%")
    if 0 < percent < 1 and not match[2]:
        raise ValueError(f"{value} is ambiguous; write {percent * 100:g}% or {percent:g}%")
    return percent / 100


def parse_cpu_list(text: str) -> tuple[int, ...]:
    cpus: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,5})(?:-(\d{1,5}))?\s*", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"{text!r} is not a list of CPUs; write it like 3 or 0,2-5")
        cpus.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(sorted(cpus))


def spell(value: Any) -> str:
    """Return a parameter's value as it stands in a case's name, always on one line."""
    if isinstance(value, str):
        return value if value.isprintable() else json.dumps(value)[1:-1]
    if isinstance(value, list):
        return f"[{','.join(map(spell, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{spell(name)}={spell(item)}" for name, item in value.items()) + "}"
    return str(value).lower()


def scale_for(value: float, scales: Sequence[Scale]) -> Scale:
    # Round first, or 999.7 µs would print as "1000 µs".
    rounded = float(f"{value:.3g}")
    return next((scale for scale in scales if rounded >= scale[0]), scales[-1])


def digits(value: float) -> str:
    """Return a number with three significant digits, including any trailing zeros."""
    rounded = abs(float(f"{value:.3g}"))
    if rounded == 0:
        return "0"
    return f"{value:.{max(0, 2 - math.floor(math.log10(rounded)))}f}"


def format_seconds(seconds: float) -> str:
    factor, unit = scale_for(seconds, TIME_SCALES)
    return f"{digits(seconds / factor)} {unit}"


def format_bytes(count: float) -> str:
    if count < 1024:
        return f"{count:.0f} B"
    factor, unit = scale_for(count, _BYTE_SCALES)
    return f"{digits(count / factor)} {unit}"


def format_rate(per_second: float, unit: str) -> str:
    factor, prefix = scale_for(per_second, DECIMAL_SCALES)
    return f"{digits(per_second / factor)} {prefix}{unit}/s"


def format_percent(fraction: float) -> str:
    return f"{fraction * 100:.4g}%"


def format_change(ratio: float) -> str:
    """Return a ratio as a change in percent, or as a factor where a percentage would be hard to read."""
    if ratio > 0 and not 0.01 < ratio < 10:
        return f"×{digits(ratio)}" if 1e-4 < ratio < 1e6 else f"×{ratio:.2e}"
    percent = round((ratio - 1) * 100, 1) + 0.0  # without the sign of a negative zero
    return f"{(ratio - 1) * 100:+.0f}%" if percent >= 100 else f"{percent:+.1f}%"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")


def format_metric(value: float, unit: str) -> str:
    if unit == "bytes" and value >= 0:
        return format_bytes(value)
    if unit == "seconds" and value >= 0:
        return format_seconds(value)
    return f"{value if isinstance(value, int) else format(value, '.6g')} {unit}".strip()
