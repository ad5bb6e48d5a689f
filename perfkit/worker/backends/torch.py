"""torch, on the CPU or on a CUDA device."""

import contextlib
import functools
import importlib.util
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from ...protocol.specs import Program
from .host import CYCLES_PER_SECOND, FLUSH_FACTOR, GPU_TRAITS, Absent, Backend, InUse

# Older versions give neither a device's UUID nor the size of its L2 cache.
_OLDEST_FOR_CUDA = (2, 5)
_FLAGS = {
    torch.backends: ("fp32_precision",),  # since torch 2.9, as is the next of this name
    torch.backends.cudnn: ("fp32_precision", "enabled", "benchmark", "deterministic"),
    torch.backends.cuda.matmul: ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction"),
}


class Implementation(Backend):
    def __init__(self, program: Program, threads: int | None) -> None:
        super().__init__()
        self.device = program.device
        self.asynchronous = self.has_events = program.device != "cpu"
        if threads:
            torch.set_num_threads(threads)
        recent = tuple(map(int, torch.__version__.split(".")[:2])) >= _OLDEST_FOR_CUDA
        if self.has_events:
            index = int(program.device.partition(":")[2] or 0)
            if not recent:
                oldest = ".".join(map(str, _OLDEST_FOR_CUDA))
                raise Absent(f"CUDA rows need torch {oldest} or later, and this is {torch.__version__}")
            if not torch.cuda.is_available():
                raise Absent("torch finds no CUDA device")
            if index >= torch.cuda.device_count():
                raise Absent(f"torch finds {torch.cuda.device_count()} CUDA devices, and so no {program.device}")
            torch.cuda.set_device(index)
            self._device = torch.device("cuda", index)
            self.tf32, self.traits = program.tf32, GPU_TRAITS
            set_tf32(matmul=self.tf32, cudnn=self.tf32)
        else:
            self._device = torch.device("cpu")
        self._settings = _current_settings() if recent else []

    @property
    def xp(self) -> Any:
        return torch

    def identity(self) -> dict[str, str]:
        return _identity(self._device) if self.has_events else super().identity()

    def seed(self, seed: int) -> None:
        # torch.manual_seed would also queue work for every other kind of device, which takes milliseconds.
        torch.default_generator.manual_seed(seed)
        if self.has_events:
            torch.cuda.manual_seed(seed)

    def synchronise(self) -> None:
        if self.has_events:
            torch.cuda.synchronize(self._device)
        super().synchronise()

    def reset(self) -> None:
        vars(self).pop("_flush_buffer", None)
        if "torch._dynamo" in sys.modules:  # or a second size would be compiled for dynamic shapes
            torch.compiler.reset()
        super().reset()
        if torch.is_inference_mode_enabled():
            raise RuntimeError("a set-up left torch in inference mode")
        for restore in self._settings:
            restore()
        torch.set_default_device(None)
        if self.has_events:
            set_tf32(matmul=self.tf32, cudnn=self.tf32)
            torch.cuda.set_device(self._device)
            torch.cuda.set_stream(torch.cuda.default_stream(self._device))
            torch.cuda.empty_cache()

    def _move_array(self, array: Any) -> Any:
        # torch has no negative strides, and counts them in whole elements.
        if any(stride < 0 or stride % array.itemsize for stride in array.strides):
            array = array.copy()
        if not (array.flags.c_contiguous or array.flags.f_contiguous):
            # `to` would close the gaps, so all the memory from the first element to the last is moved.
            from numpy.lib.stride_tricks import as_strided

            steps = [stride // array.itemsize for stride in array.strides]
            span = 1 + sum((length - 1) * step for length, step in zip(array.shape, steps, strict=True))
            return self._move_array(as_strided(array, (span,), (array.itemsize,))).as_strided(array.shape, steps)
        # A copy even on the CPU, so that the tensor has the alignment that torch gives its own.
        return torch.from_numpy(array if array.flags.writeable else array.copy("K")).to(self._device, copy=True)

    def _strides(self, placed: Any) -> Sequence[int]:
        return list(placed.stride())

    def _move_sparse(self, matrix: Any) -> Any:
        parts = map(self._move_array, (matrix.indptr, matrix.indices, matrix.data))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # "CSR support is in beta"
            return torch.sparse_csr_tensor(*parts, size=matrix.shape, check_invariants=False)

    def runtime(self) -> dict[str, Any]:
        facts = {
            "interop_threads": torch.get_num_interop_threads(),
            "deterministic": torch.are_deterministic_algorithms_enabled(),
        }
        if not self.has_events:
            return facts | super().runtime()
        properties = torch.cuda.get_device_properties(self._device)
        return facts | {
            "gpu": properties.name,
            "compute_capability": f"{properties.major}.{properties.minor}",
            "l2_cache": properties.L2_cache_size,
            "cuda_runtime": torch.version.cuda,
            "cudnn": _cudnn_version(),
            "compiler": self._compiler(),
            **read_tf32(),
        }

    def _compiler(self) -> str | None:
        if kernels := sys.modules.get(f"{__package__}.kernels"):
            return str(kernels.compiler_version())
        return f"Triton {triton.__version__}" if (triton := sys.modules.get("triton")) else None

    def peak_memory(self, call: Callable[[], object]) -> int | None:
        if not self.has_events:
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
        if not self.has_events:
            return super().cuda_kernel(path, name, options)
        if importlib.util.find_spec("cupy") is None:
            raise Absent("cuda_kernel compiles through CuPy: pip install 'cupy-cuda13x[ctk]' (or cuda12x)")
        import cupy
        import numpy as np

        from .kernels import Kernel

        def as_argument(value: Any) -> Any:
            return np.uint64(value.data_ptr()) if isinstance(value, torch.Tensor) else value

        def on_stream() -> Any:
            stream = torch.cuda.current_stream(self._device)
            if not stream.cuda_stream:  # the default stream, which the two libraries share
                return contextlib.nullcontext()
            if not hasattr(cupy.cuda.Stream, "from_external"):  # before CuPy 14
                return cupy.cuda.ExternalStream(stream.cuda_stream)
            # Every torch has `cuda_stream`, but its streams have `__cuda_stream__` only from 2.10.
            return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, stream.cuda_stream)))

        cupy.cuda.Device(self._device.index).use()
        return Kernel(path, name, options, as_argument, on_stream)


def devices_in_use() -> list[InUse]:
    """Return the devices that the row has started, without starting any. ROCm's are `cuda` devices too."""
    found = []
    for kind in ("cuda", "xpu"):
        if (module := getattr(torch, kind, None)) and module.is_initialized():
            used = [index for index in range(module.device_count()) if module.memory_reserved(index)]
            for device in (torch.device(kind, index) for index in used):
                identity = _identity(device) if kind == "cuda" and torch.version.cuda else None
                wait, name = functools.partial(module.synchronize, device), module.get_device_name(device)
                found.append(InUse(str(device), wait, name=name, identity=identity))
    if torch.backends.mps.is_available() and torch.mps.current_allocated_memory():
        found.append(InUse("mps", torch.mps.synchronize))  # it is part of the processor, which the machine names
    return found


def _identity(device: Any) -> dict[str, str]:
    uuid = getattr(torch.cuda.get_device_properties(device), "uuid", None)  # since torch 2.5
    return {"uuid": f"GPU-{uuid}"} if uuid else {}


def _current_settings() -> list[Callable[[], object]]:
    """Return calls that put torch's global switches back as they are now."""
    cuda, partial = torch.backends.cuda, functools.partial
    flags = [(owner, name) for owner, names in _FLAGS.items() for name in names if hasattr(owner, name)]
    attention = ("flash", "mem_efficient", "math", "cudnn")
    return [
        partial(torch.set_grad_enabled, torch.is_grad_enabled()),
        partial(torch.set_default_dtype, torch.get_default_dtype()),
        partial(torch.set_num_threads, torch.get_num_threads()),
        # The public function also imports the compiler, which takes seconds.
        partial(torch._C._set_deterministic_algorithms, torch.are_deterministic_algorithms_enabled()),
        *(partial(torch.set_autocast_enabled, kind, torch.is_autocast_enabled(kind)) for kind in ("cpu", "cuda")),
        *(partial(getattr(cuda, f"enable_{name}_sdp"), getattr(cuda, f"{name}_sdp_enabled")()) for name in attention),
        *(partial(setattr, owner, name, getattr(owner, name)) for owner, name in flags),
    ]


def _cudnn_version() -> int | None:
    try:
        version: int | None = torch.backends.cudnn.version()
    except RuntimeError:  # a cuDNN that does not fit this torch or GPU, which matters only to rows that use it
        return None
    return version


def set_tf32(*, matmul: bool, cudnn: bool) -> None:
    # Through the older switches: after a write to the newer ones, code that reads these raises, as torch.compile does.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.backends.cuda.matmul.allow_tf32 = matmul
        torch.backends.cudnn.allow_tf32 = cudnn


def read_tf32() -> dict[str, bool]:
    """Return where TF32 is allowed. The newer switches can be read whichever kind the set-up wrote."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    if hasattr(cudnn, "conv"):
        return {"tf32": matmul.fp32_precision == "tf32", "tf32_convolution": cudnn.conv.fp32_precision == "tf32"}
    return {"tf32": matmul.allow_tf32, "tf32_convolution": cudnn.allow_tf32}
