"""JAX, on the CPU or on a CUDA device. Importing this starts none of JAX's threads, and changes no setting."""

import ctypes
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import jax
import numpy as np

from ...protocol.messages import Traits
from ...protocol.specs import Program
from ..observing.looking import look
from .host import GPU_TRAITS, Absent, Backend, InUse

# A fence costs tens of microseconds, which would show in shorter samples.
_CPU_TRAITS = Traits(sample_seconds=0.003)
# Deep enough for a model's nested parameters, without walking a whole graph of objects in every call.
_MAX_DEPTH = 8
_PLAIN = {int, float, bool, str, bytes, type(None)}


class Implementation(Backend):
    asynchronous = True

    def __init__(self, program: Program, threads: int | None) -> None:
        super().__init__()
        self.device = program.device
        platform, _, index = program.device.partition(":")
        on_gpu = platform == "cuda"
        self.traits, self.tf32 = GPU_TRAITS if on_gpu else _CPU_TRAITS, on_gpu and program.tf32
        jax.config.update("jax_platforms", "cuda,cpu" if on_gpu else "cpu")
        if "JAX_ENABLE_X64" not in os.environ:  # otherwise JAX would round float64 inputs to float32
            jax.config.update("jax_enable_x64", True)
        if on_gpu:
            jax.config.update("jax_default_matmul_precision", "tensorfloat32" if self.tf32 else "highest")
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        try:
            devices = jax.devices(platform)
        except RuntimeError as error:
            if not on_gpu:
                raise
            cause = str(error).splitlines()[0]
            raise Absent(f"jax finds no CUDA device ({cause})") from None
        if int(index or 0) >= len(devices):
            raise Absent(f"jax finds {len(devices)} {platform.upper()} devices, and so no {program.device}")
        self._device = devices[int(index or 0)]
        jax.config.update("jax_default_device", self._device)
        self._settings = dict(jax.config.values)
        self._wait = _fence(self._device)

    @property
    def xp(self) -> Any:
        return jax.numpy

    def identity(self) -> dict[str, str]:
        return _identity(self._device)

    def synchronise(self) -> None:
        self._wait()

    def reset(self) -> None:
        jax.clear_caches()
        super().reset()
        for name, value in self._settings.items():
            if jax.config.values[name] != value:
                jax.config.update(name, value)

    def _move_array(self, array: Any) -> Any:
        # On the CPU, JAX would share the memory of an array that happens to be well aligned.
        own = np.array(array, order="C") if self.device == "cpu" else np.asarray(array)
        return jax.device_put(own, self._device).block_until_ready()

    def _move_sparse(self, matrix: Any) -> Any:
        from jax.experimental.sparse import BCSR

        return BCSR(tuple(map(self._move_array, (matrix.data, matrix.indices, matrix.indptr))), shape=matrix.shape)

    def _strides(self, placed: Any) -> Sequence[int]:
        return [int(np.prod(placed.shape[axis + 1 :])) for axis in range(placed.ndim)]

    def to_host(self, value: Any) -> Any:
        if isinstance(value, jax.Array) and not jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return np.asarray(value, np.float32 if value.dtype.name == "bfloat16" else None)
        if type(value).__name__ == "BCSR":
            import scipy.sparse

            return scipy.sparse.csr_array(self.to_host((value.data, value.indices, value.indptr)), shape=value.shape)
        return super().to_host(value)

    def device_of(self, value: Any) -> str | None:
        if not isinstance(value, jax.Array):
            return super().device_of(value)
        device = self._device if self._device in value.devices() else next(iter(value.devices()))
        return "cpu" if device.platform == "cpu" else f"cuda:{device.id}"

    def runtime(self) -> dict[str, Any]:
        facts = {"x64": jax.config.jax_enable_x64}
        if self.device == "cpu":
            return facts
        tf32 = jax.config.jax_default_matmul_precision not in ("highest", "float32")
        return facts | {"gpu": self._device.device_kind, "tf32": tf32}


def devices_in_use() -> list[InUse]:
    # JAX has no public way to ask this without starting its backends.
    if not jax._src.xla_bridge.backends_are_initialized():
        return []
    device = jax.devices()[0]
    if device.platform == "cpu":
        return [InUse("cpu", _fence(device), _CPU_TRAITS)]
    identity = look(lambda: _identity(device), None)  # there is none without NVIDIA's driver
    kind = "cuda" if identity else device.platform
    return [InUse(f"{kind}:{device.id}", _fence(device), name=device.device_kind, identity=identity)]


def _fence(device: Any) -> Callable[[], object]:
    """Return a function that waits for a device. JAX has none, but a last tiny computation runs after all others."""
    token = jax.device_put(np.int32(0), device)
    advance = jax.jit(lambda token: token + 1).lower(token).compile()
    return lambda: advance(token).block_until_ready()


def _identity(device: Any) -> dict[str, str]:
    if device.platform == "cpu":
        return {}
    # JAX knows only the driver's number for the device.
    driver, handle, bus_id = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(32)
    driver.cuDeviceGet(ctypes.byref(handle), device.local_hardware_id)
    return {} if driver.cuDeviceGetPCIBusId(bus_id, len(bus_id), handle) else {"bus_id": bus_id.value.decode()}


def waiter_for(value: Any) -> Callable[[Any], Any] | None:
    return _wait if any(True for _ in _arrays_in(value, set())) else None


def _wait(value: Any) -> Any:
    for array in _arrays_in(value, set()):
        if not array.is_deleted():  # one that was donated to a later computation
            array.block_until_ready()
    return value


def _arrays_in(value: Any, seen: set[int], depth: int = 0) -> Iterator[Any]:
    """Yield the arrays in a value, also in objects that are no pytree, which `jax.block_until_ready` would miss."""
    if isinstance(value, jax.Array):
        yield value
    elif depth < _MAX_DEPTH and id(value) not in seen:
        seen.add(id(value))
        for part in _parts(value):
            if type(part) not in _PLAIN:
                yield from _arrays_in(part, seen, depth + 1)


def _parts(value: Any) -> Any:
    if isinstance(value, list | tuple | deque):
        return value
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, type | ModuleType):
        return ()
    slots = (getattr(value, name, None) for name in getattr(type(value), "__slots__", ()))
    return [*getattr(value, "__dict__", {}).values(), *slots]
