"""The NumPy backend, which is also the interface that the others refine."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ...protocol.messages import Device, Traits
from ..checking.values import dtype_name, is_sparse
from ..observing.looking import look

# Holding a stream needs only roughly the right time, since the timer checks that it was long enough.
CYCLES_PER_SECOND = 2e9
# Written before each cold call, in multiples of the L2 cache's size.
FLUSH_FACTOR = 2
# A fence costs tens of microseconds, and a GPU's clock takes a while to rise.
GPU_TRAITS = Traits(sample_seconds=0.003, warmup_seconds=0.1, accelerator=True)
# TF32 keeps as many digits as float16.
TF32_RTOL = 1e-2
# Every allocator aligns at least this well, so an input that is aligned worse was made so on purpose.
_ALLOCATOR_ALIGNMENT = 16
_ROUNDED_BY_JAX = 'is float64, which JAX rounds to float32 unless the candidate has `backend = "jax"`'


class Absent(Exception):
    """A backend, device or module is not here, so the row is skipped."""

    code = "absent"


class InUse(NamedTuple):
    """A device that a row's own code has put to work."""

    device: str
    wait: Callable[[], object]
    traits: Traits = GPU_TRAITS
    name: str | None = None
    identity: dict[str, str] | None = None  # how NVML can find it


class Backend:
    device = "cpu"
    asynchronous = False  # a call may return before its work is done, so a timed span needs a fence
    has_events = False  # it implements `Gpu`
    tf32 = False
    traits = Traits()

    def __init__(self) -> None:
        self._conversions: dict[str, str] = {}  # by the name of the input
        self._doubles: list[str] = []  # the names of the inputs that arrived as NumPy's float64
        self.adopted: list[InUse] = []

    def adopt(self, devices: list[InUse]) -> None:
        """From now on, wait for these devices too, and have the row paced and recorded as one that runs on them."""
        self.adopted, self.asynchronous = sorted(devices, key=lambda used: not used.traits.accelerator), True
        self.traits = self.adopted[0].traits

    @property
    def xp(self) -> Any:
        return sys.modules["numpy"]

    def identity(self) -> dict[str, str]:
        """Return the facts by which NVML can find this backend's device."""
        return next((used.identity for used in self.adopted if used.identity), {})

    def describe_device(self) -> Device:
        return Device(self.traits, self.identity(), self.adopted[0].device if self.adopted else self.device)

    def seed(self, seed: int) -> None:
        """Seed the backend's own generator."""

    def synchronise(self) -> None:
        """Wait for all work queued on this backend's device."""
        for used in self.adopted:
            used.wait()

    def reset(self) -> None:
        """Free the memory pools between two cases in one process, and undo what a set-up may have changed.

        If this raises, as it does after a CUDA error that spoils the context, the process must not be used again.
        """
        self._conversions, self._doubles = {}, []
        gc.collect()  # a snippet's functions and its namespace refer to each other, and keep its arrays alive
        self.synchronise()

    def wait_for(self, value: Any) -> Any:
        """Return the value of a call, once the work behind it is done."""
        self.synchronise()
        jax = sys.modules.get("jax")
        if (
            jax
            and not jax.config.jax_enable_x64
            and look(lambda: any(isinstance(part, jax.Array) for part in parts_of(value)), False)
        ):
            self._conversions |= dict.fromkeys(self._doubles, _ROUNDED_BY_JAX)
        return value

    def place_input(self, name: str, value: Any) -> Any:
        """Move a case's input to the device, and note whatever did not arrive as it was written."""
        placed = self.to_device(value)
        pairs = zip(parts_of(value), parts_of(placed), strict=True)
        if changes := dict.fromkeys(change for pair in pairs for change in self._changes(*pair)):
            self._conversions[name] = f"{' and '.join(changes)} (as `_{name}`, it would arrive as it was written)"
        if type(placed).__name__ == "ndarray" and placed is value and value.dtype.name == "float64":
            self._doubles.append(name)
        return placed

    def _changes(self, written: Any, placed: Any) -> Iterator[str]:
        if is_sparse(written):
            if written.format != "csr":
                yield f"was converted from {written.format.upper()} to CSR"
        elif placed is not written:
            if type(written).__name__ != "ndarray":
                yield f"is no longer a {type(written).__name__}"
            if (dtype := dtype_name(placed)) != written.dtype.name:
                yield f"was converted from {written.dtype.name} to {dtype}"
            steps = zip(written.shape, written.strides, self._strides(placed), strict=True)
            if written.size and any(length > 1 and old != new * written.itemsize for length, old, new in steps):
                yield "was copied into another layout"
            if written.ctypes.data % _ALLOCATOR_ALIGNMENT:
                yield "was moved to an aligned address"

    def _strides(self, placed: Any) -> Sequence[int]:
        """Return an array's strides in elements."""
        return [stride // placed.itemsize for stride in placed.strides]

    def to_device(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return _map_tuple(self.to_device, value)
        if is_sparse(value):
            return self._move_sparse(value.tocsr())
        np = sys.modules.get("numpy")
        return self._move_array(value) if np and isinstance(value, np.ndarray) else value

    def _move_array(self, array: Any) -> Any:
        return array

    def _move_sparse(self, matrix: Any) -> Any:
        return matrix

    def to_host(self, value: Any) -> Any:
        """Return NumPy's form of any backend's value, since a row on the host may use torch by itself."""
        if isinstance(value, tuple):
            return _map_tuple(self.to_host, value)
        library = type(value).__module__.partition(".")[0]
        if library in ("cupy", "cupyx") and hasattr(value, "get"):
            return value.get()
        torch = sys.modules.get("torch")
        if not (torch and isinstance(value, torch.Tensor)):
            return value
        tensor = value.detach().cpu().resolve_conj().resolve_neg()
        if tensor.is_quantized:
            tensor = tensor.dequantize()
        if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float32, torch.float64):
            tensor = tensor.float()  # NumPy has neither bfloat16 nor float8
        if tensor.layout == torch.strided:
            return tensor.numpy()
        if tensor.ndim != 2:  # SciPy's sparse arrays have two dimensions, so this becomes its places and values
            entries = tensor.to_sparse().coalesce()
            return entries.indices().numpy(), entries.values().numpy()
        import scipy.sparse

        csr = tensor.to_sparse_csr()
        parts = (csr.values(), csr.col_indices(), csr.crow_indices())
        return scipy.sparse.csr_array(tuple(part.numpy() for part in parts), shape=tuple(csr.shape))

    def misplaced(self, result: Any) -> str | None:
        """Return the device of a part of `result` that is not on this backend's device."""
        own = "cuda:0" if self.device == "cuda" else self.device
        return next((device for device in map(self.device_of, parts_of(result)) if device not in (None, own)), None)

    def device_of(self, value: Any) -> str | None:
        """Return a value's device, or None if it has none, as with a number that was read back."""
        np, torch = sys.modules.get("numpy"), sys.modules.get("torch")
        if cupy := sys.modules.get("cupy"):
            # CuPy's sparse matrices raise NotImplementedError for `device`, so the array of their entries is asked.
            array = getattr(value, "data", None) if type(value).__module__.startswith("cupyx.") else value
            if isinstance(array, cupy.ndarray):
                return f"cuda:{array.device.id}"
        if torch and isinstance(value, torch.Tensor):
            return str(value.device)
        return "cpu" if (np and isinstance(value, np.ndarray) and value.ndim) or is_sparse(value) else None

    def notes(self) -> dict[str, str]:
        """Return doubts about what the row did with this backend, by code."""
        changes = "; ".join(f"`{name}` {change}" for name, change in self._conversions.items())
        return {"input-converted": changes} if changes else {}

    def runtime(self) -> dict[str, Any]:
        """Return the versions and settings that decide which kernels run."""
        return next(({"gpu": used.name} for used in self.adopted if used.name), {})

    def peak_memory(self, call: Callable[[], object]) -> int | None:
        """Return the device memory that a call adds at its peak."""
        return None

    def least_rtol(self, result: Any) -> float:
        if any(dtype_name(part) == "bfloat16" for part in parts_of(result)):
            return 5e-2
        return TF32_RTOL if self.tf32 else 0.0

    def cuda_kernel(self, path: Path, name: str, options: Sequence[str]) -> Any:
        raise Absent("cuda_kernel needs a candidate on a CUDA device")


class Gpu(Protocol):
    """What the timers need of a backend on a GPU. All of it concerns the current stream."""

    def synchronise(self) -> None: ...
    def flush_cache(self) -> None: ...
    def hold_stream(self, seconds: float) -> None: ...
    def record_event(self) -> Any: ...
    def has_passed(self, event: Any) -> bool: ...
    def seconds_between(self, start: Any, stop: Any) -> float:
        """Wait for the event `stop`, and return the seconds since `start`."""


def parts_of(result: Any) -> Iterator[Any]:
    if isinstance(result, tuple):
        for part in result:
            yield from parts_of(part)
    else:
        yield result


def _map_tuple(convert: Callable[[Any], Any], value: Any) -> Any:
    items = [convert(item) for item in value]
    return value._make(items) if hasattr(value, "_make") else tuple(items)
