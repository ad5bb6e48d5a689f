"""torch, on the CPU or on a CUDA device."""

import contextlib
import functools
import importlib.util
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from ..protocol import Program
from .host import CYCLES_PER_SECOND, FLUSH_FACTOR, GPU_TRAITS, Absent, Backend


class Implementation(Backend):
    def __init__(self, program: Program, threads: int) -> None:
        self.device = program.device
        self.asynchronous = program.device != "cpu"
        torch.set_num_threads(threads)
        if self.asynchronous:
            index = int(program.device.partition(":")[2] or 0)
            if not torch.cuda.is_available():
                raise Absent("torch finds no CUDA device")
            if index >= torch.cuda.device_count():
                raise Absent(f"torch finds {torch.cuda.device_count()} CUDA devices, and so no {program.device}")
            torch.cuda.set_device(index)
            self._device = torch.device("cuda", index)
            self.tf32, self.traits = program.tf32, GPU_TRAITS
            set_tf32(program.tf32)
        else:
            self._device = torch.device("cpu")

    @property
    def xp(self) -> Any:
        return torch

    def identity(self) -> dict[str, str]:
        if not self.asynchronous:
            return {}
        return {"uuid": f"GPU-{torch.cuda.get_device_properties(self._device).uuid}"}

    def seed(self, seed: int) -> None:
        # torch.manual_seed would also queue work for every other kind of device, which takes milliseconds.
        torch.default_generator.manual_seed(seed)
        if self.asynchronous:
            torch.cuda.manual_seed(seed)

    def synchronise(self) -> None:
        if self.asynchronous:
            torch.cuda.synchronize(self._device)

    def _move_array(self, array: Any) -> Any:
        if not array.flags.writeable or any(stride < 0 for stride in array.strides):
            array = array.copy()
        # A copy even on the CPU, so that the tensor has the alignment that torch gives its own.
        return torch.from_numpy(array).to(self._device, copy=True)

    def _move_sparse(self, matrix: Any) -> Any:
        parts = map(self._move_array, (matrix.indptr, matrix.indices, matrix.data))
        with warnings.catch_warnings(action="ignore"):  # "CSR support is in beta"
            return torch.sparse_csr_tensor(*parts, size=matrix.shape, check_invariants=False)

    def runtime(self) -> dict[str, Any]:
        facts = {
            "interop_threads": torch.get_num_interop_threads(),
            "deterministic": torch.are_deterministic_algorithms_enabled(),
        }
        if not self.asynchronous:
            return facts
        properties = torch.cuda.get_device_properties(self._device)
        return facts | {
            "gpu": properties.name,
            "compute_capability": f"{properties.major}.{properties.minor}",
            "l2_cache": properties.L2_cache_size,
            "cuda_runtime": torch.version.cuda,
            "cudnn": torch.backends.cudnn.version(),
            "compiler": self._compiler(),
            **read_tf32(),
        }

    def _compiler(self) -> str | None:
        if kernels := sys.modules.get(f"{__package__}.kernels"):
            return str(kernels.compiler_version())
        return f"Triton {triton.__version__}" if (triton := sys.modules.get("triton")) else None

    def peak_memory(self, call: Callable[[], object]) -> int | None:
        if not self.asynchronous:
            return None
        torch.cuda.reset_peak_memory_stats(self._device)
        before = torch.cuda.memory_allocated(self._device)
        call()
        return int(torch.cuda.max_memory_allocated(self._device) - before)

    @functools.cached_property
    def _flush_buffer(self) -> Any:
        size = FLUSH_FACTOR * torch.cuda.get_device_properties(self._device).L2_cache_size
        return torch.empty(size // 4, dtype=torch.int32, device=self._device)

    def flush_cache(self) -> None:
        self._flush_buffer.zero_()

    def hold_stream(self, seconds: float) -> None:
        torch.cuda._sleep(int(seconds * CYCLES_PER_SECOND))

    def record_event(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._device))
        return event

    def has_passed(self, event: Any) -> bool:
        return bool(event.query())

    def seconds_between(self, start: Any, stop: Any) -> float:
        stop.synchronize()
        return float(start.elapsed_time(stop)) / 1000

    def cuda_kernel(self, path: Path, name: str, options: Sequence[str]) -> Any:
        if not self.asynchronous:
            return super().cuda_kernel(path, name, options)
        if importlib.util.find_spec("cupy") is None:
            raise Absent("cuda_kernel compiles through CuPy: pip install cupy-cuda12x (or cupy-cuda13x)")
        import cupy
        import numpy as np

        from .kernels import Kernel

        def as_argument(value: Any) -> Any:
            return np.uint64(value.data_ptr()) if isinstance(value, torch.Tensor) else value

        def on_stream() -> Any:
            stream = torch.cuda.current_stream(self._device)
            if not stream.cuda_stream:  # the default stream, which the two libraries share
                return contextlib.nullcontext()
            adopt = getattr(cupy.cuda.Stream, "from_external", None)  # since CuPy 14
            return adopt(stream) if adopt else cupy.cuda.ExternalStream(stream.cuda_stream)

        cupy.cuda.Device(self._device.index).use()
        return Kernel(path, name, options, as_argument, on_stream)


def set_tf32(allowed: bool) -> None:
    # Through the older switches: after a write to the newer ones, code that reads these raises, as torch.compile does.
    with warnings.catch_warnings(action="ignore"):
        torch.backends.cuda.matmul.allow_tf32 = allowed
        torch.backends.cudnn.allow_tf32 = allowed


def read_tf32() -> dict[str, bool]:
    """As the row's set-up left it. The newer switches can be read whichever kind was written."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    if hasattr(cudnn, "conv"):
        return {"tf32": matmul.fp32_precision == "tf32", "tf32_convolution": cudnn.conv.fp32_precision == "tf32"}
    return {"tf32": matmul.allow_tf32, "tf32_convolution": cudnn.allow_tf32}
