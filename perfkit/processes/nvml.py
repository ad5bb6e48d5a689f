"""GPUs, as NVIDIA's management library sees them. Any single query may fail."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import psutil

T = TypeVar("T")

# Values of NVML's enumerations.
_SM_CLOCK, _MEMORY_CLOCK = 1, 2
_DIE_SENSOR = 0
_EXCLUSIVE_PROCESS = 3


def attempt(probe: Callable[[], T]) -> T | None:
    """Return a probe's answer, or None if the system cannot give one. Any other error is a bug, and is raised."""
    try:
        value = probe()
    except _unanswered():
        return None
    return value.decode(errors="replace") if isinstance(value, bytes) else value  # type: ignore[return-value]


def _unanswered() -> tuple[type[Exception], ...]:
    # The second is no kind of the first. And under WSL, a device's name may not be valid UTF-8.
    from_driver = (
        getattr(sys.modules.get("pynvml"), name, OSError) for name in ("NVMLError", "NVMLLibraryMismatchError")
    )
    return (
        OSError,
        ImportError,
        NotImplementedError,
        UnicodeError,
        psutil.Error,
        subprocess.SubprocessError,
        *from_driver,
    )


def _query(nvml: Any, name: str, *arguments: Any) -> Any:
    """Return NVML's answer, or None if the driver has none, the bindings are too old, or the device was not found."""
    function = getattr(nvml, f"nvml{name}", None)
    return attempt(lambda: function(*arguments)) if function and None not in arguments else None


@contextlib.contextmanager
def library() -> Iterator[Any]:
    """Yield the initialised `pynvml`, or None without a driver."""
    try:
        import pynvml

        pynvml.nvmlInit()
    except _unanswered():
        yield None
        return
    try:
        yield pynvml
    finally:
        attempt(pynvml.nvmlShutdown)


def list_gpus() -> list[dict[str, Any]] | None:
    with library() as nvml:
        count = nvml and attempt(nvml.nvmlDeviceGetCount)
        return None if count is None else [_describe(nvml, index) for index in range(count)]


def _describe(nvml: Any, index: int) -> dict[str, Any]:
    handle = _query(nvml, "DeviceGetHandleByIndex", index)
    memory = _query(nvml, "DeviceGetMemoryInfo", handle)
    name, driver = _query(nvml, "DeviceGetName", handle), _query(nvml, "SystemGetDriverVersion")
    return {"name": name, "driver": driver, "memory": None if memory is None else memory.total}


class Watch:
    """One GPU, found by what the worker says of it: NVML's index need not be CUDA's."""

    def __init__(self, nvml: Any, identity: dict[str, str]) -> None:
        self._nvml = nvml
        way, key = ("UUID", "uuid") if "uuid" in identity else ("PciBusId", "bus_id")
        self._handle = _query(nvml, f"DeviceGetHandleBy{way}", identity[key])

    def _ask(self, query: str, *arguments: int) -> Any:
        return _query(self._nvml, f"DeviceGet{query}", self._handle, *arguments)

    def _ask_either(self, query: str, older: str, *arguments: int) -> Any:
        answer = self._ask(query, *arguments)
        return self._ask(older, *arguments) if answer is None else answer

    @property
    def uuid(self) -> str | None:
        uuid: str | None = self._ask("UUID")
        return uuid

    @property
    def is_exclusive(self) -> bool:
        """Whether it admits one process at a time."""
        return self._ask("ComputeMode") == _EXCLUSIVE_PROCESS and not multi_process_service()

    def count_processes(self) -> int | None:
        processes = self._ask("ComputeRunningProcesses")
        return None if processes is None else len(processes)

    def read(self) -> dict[str, int | None]:
        return {
            "sm_clock": self._ask("ClockInfo", _SM_CLOCK),
            "memory_clock": self._ask("ClockInfo", _MEMORY_CLOCK),
            "temperature": self._ask_either("TemperatureV", "Temperature", _DIE_SENSOR),
            "throttle_reasons": self._ask_either("CurrentClocksEventReasons", "CurrentClocksThrottleReasons"),
        }


def multi_process_service() -> bool:
    """Return whether NVIDIA's MPS is running, whose clients share a server that a frozen one could stall."""
    return os.path.exists(os.path.join(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control"))
