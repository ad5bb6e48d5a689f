"""CuPy, on a CUDA device."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cupy

from ...protocol.specs import Program
from .host import CYCLES_PER_SECOND, FLUSH_FACTOR, GPU_TRAITS, Absent, Backend, InUse
from .kernels import Kernel, compiler_version

_SPIN = """
extern "C" __global__ void spin(long long cycles) {
    const long long start = clock64();
    while (clock64() - start < cycles) {}
}
"""


class _PeakHook(cupy.cuda.MemoryHook):  # type: ignore[misc]
    """Tracks the peak of the allocated memory, which CuPy's pool does not keep."""

    name = "perfkit-peak"
    held = peak = 0

    def malloc_postprocess(self, **allocation: int) -> None:
        self.held += allocation["mem_size"]
        self.peak = max(self.peak, self.held)

    def free_postprocess(self, **allocation: int) -> None:
        self.held -= allocation["mem_size"]


def devices_in_use() -> list[InUse]:
    if not cupy.get_default_memory_pool().total_bytes():
        return []
    device = cupy.cuda.Device()
    return [
        InUse(f"cuda:{device.id}", device.synchronize, name=_name_of(device), identity={"bus_id": device.pci_bus_id})
    ]


def _name_of(device: Any) -> str:
    name = cupy.cuda.runtime.getDeviceProperties(device.id)["name"]
    return name.decode(errors="replace") if isinstance(name, bytes) else str(name)


class Implementation(Backend):
    asynchronous = has_events = True
    traits = GPU_TRAITS

    def __init__(self, program: Program, threads: int | None) -> None:
        super().__init__()
        self.device, self.tf32 = program.device, program.tf32
        index = int(program.device.partition(":")[2] or 0)
        try:
            count = cupy.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            raise Absent(f"cupy finds no CUDA device ({error})") from None
        if index >= count:
            raise Absent(f"cupy finds {count} CUDA devices, and so no {program.device}")
        self._device = cupy.cuda.Device(index)
        self._device.use()
        self._stream, self._memory_limit = cupy.cuda.get_current_stream(), cupy.get_default_memory_pool().get_limit()

    @property
    def xp(self) -> Any:
        return cupy

    def identity(self) -> dict[str, str]:
        return {"bus_id": self._device.pci_bus_id}

    def seed(self, seed: int) -> None:
        # Making a generator loads cuRAND. CuPy makes one when it is first needed, and takes its seed from here.
        cupy.random.reset_states()
        os.environ["CUPY_SEED"] = str(seed % 2**64)

    def synchronise(self) -> None:
        self._device.synchronize()

    def reset(self) -> None:
        vars(self).pop("_flush_buffer", None)
        super().reset()
        self._device.use()
        self._stream.use()
        cupy.fft.config.clear_plan_cache()
        pool, pinned = cupy.get_default_memory_pool(), cupy.get_default_pinned_memory_pool()
        cupy.cuda.set_allocator(pool.malloc)
        cupy.cuda.set_pinned_memory_allocator(pinned.malloc)
        pool.set_limit(self._memory_limit)
        pool.free_all_blocks()
        pinned.free_all_blocks()

    def _move_array(self, array: Any) -> Any:
        return cupy.asarray(array)

    def _move_sparse(self, matrix: Any) -> Any:
        import cupyx.scipy.sparse

        parts = tuple(map(cupy.asarray, (matrix.data, matrix.indices, matrix.indptr)))
        return cupyx.scipy.sparse.csr_matrix(parts, shape=matrix.shape)

    def runtime(self) -> dict[str, Any]:
        capability, version = self._device.compute_capability, cupy.cuda.runtime.runtimeGetVersion()
        return {
            "gpu": _name_of(self._device),
            "compute_capability": f"{capability[:-1]}.{capability[-1]}",
            "l2_cache": self._device.attributes["L2CacheSize"],
            "cuda_runtime": f"{version // 1000}.{version % 1000 // 10}",
            "compiler": compiler_version(),
            "tf32": os.environ.get("CUPY_TF32", "0") != "0",
        }

    def peak_memory(self, call: Callable[[], object]) -> int | None:
        hook = _PeakHook()
        with hook:
            call()
        return int(hook.peak)

    @functools.cached_property
    def _flush_buffer(self) -> Any:
        return cupy.empty(FLUSH_FACTOR * self._device.attributes["L2CacheSize"], cupy.uint8)

    def flush_cache(self) -> None:
        self._flush_buffer.fill(0)

    @functools.cached_property
    def _spin(self) -> Any:
        return cupy.RawKernel(_SPIN, "spin")

    def hold_stream(self, seconds: float) -> None:
        self._spin((1,), (1,), (cupy.int64(seconds * CYCLES_PER_SECOND),))

    def record_event(self) -> Any:
        event = cupy.cuda.Event()
        event.record()
        return event

    def has_passed(self, event: Any) -> bool:
        return bool(event.done)

    def seconds_between(self, start: Any, stop: Any) -> float:
        stop.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, stop)) / 1000

    def cuda_kernel(self, path: Path, name: str, options: Sequence[str]) -> Any:
        return Kernel(path, name, options)
