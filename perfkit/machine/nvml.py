"""GPUs, as NVIDIA's management library sees them. Any single query may fail."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


def attempt(probe: Callable[[], T]) -> T | None:
    """A probe that fails gives None. They fail in too many ways to list."""
    try:
        value = probe()
    except Exception:
        return None
    return value.decode(errors="replace") if isinstance(value, bytes) else value  # type: ignore[return-value]


@contextlib.contextmanager
def library() -> Iterator[Any]:
    """The initialised `pynvml`, or None without a driver."""
    try:
        import pynvml

        pynvml.nvmlInit()
    except Exception:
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
    handle = attempt(lambda: nvml.nvmlDeviceGetHandleByIndex(index))
    return {
        "name": attempt(lambda: nvml.nvmlDeviceGetName(handle)),
        "driver": attempt(nvml.nvmlSystemGetDriverVersion),
        "memory": attempt(lambda: nvml.nvmlDeviceGetMemoryInfo(handle).total),
    }
