"""What a row measures besides its time per call."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class Metric:
    unit: str
    value: int | float
    error: float | None = None  # how far off it may be, if that is known


class Kind(NamedTuple):
    unit: str
    key: str  # its name in JSON output
    least: float | None = None  # the smallest change that matters. A metric without one gets no verdict.


KINDS = {
    "cold": Kind("seconds", "cold", least=1e-3),  # the first call in a process
    "memory": Kind("bytes", "peak_memory", least=32 << 10),  # what one call adds at its peak
    "device_memory": Kind("bytes", "device_memory", least=32 << 10),  # the same, on a GPU
    "process_memory": Kind("bytes", "process_memory"),  # the largest resident set
    "faults": Kind("faults", "page_faults"),  # per call
    "dispatch": Kind("seconds", "dispatch"),  # the time to queue a call on a device
    "watched": Kind("seconds", "watched"),  # how long the calls were watched without a pause
    "tracked": Kind("", "tracked"),  # a benchmark's own figure, with its own unit
}
