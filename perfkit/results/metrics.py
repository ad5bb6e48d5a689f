"""What a row measures besides its time per call."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class Metric:
    unit: str
    value: int | float


class Kind(NamedTuple):
    unit: str
    key: str  # its name in JSON output


KINDS = {
    "cold": Kind("seconds", "cold"),  # the first call in a process
    "memory": Kind("bytes", "peak_memory"),  # what one call adds at its peak
    "device_memory": Kind("bytes", "device_memory"),  # the same, on a GPU
    "process_memory": Kind("bytes", "process_memory"),  # the largest resident set
    "faults": Kind("faults", "page_faults"),  # per call
    "dispatch": Kind("seconds", "dispatch"),  # the time to queue a call on a device
}
