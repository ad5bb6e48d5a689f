"""The NumPy backend, which is also the interface that the others refine."""

import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..protocol import Message
from ..store import is_sparse


class Absent(Exception):
    """A backend, device or module is not here, so the row is skipped."""


class Backend:
    device = "cpu"
    asynchronous = False

    @property
    def xp(self) -> Any:
        return sys.modules["numpy"]

    def identity(self) -> Message:
        """Which device this is."""
        return {}

    def seed(self, seed: int) -> None:
        """Seed the backend's own generator."""

    def synchronise(self) -> None:
        """Wait for all work queued on this backend's device."""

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
        """NumPy's form of any backend's value, since a row on the host may use torch by itself."""
        if isinstance(value, tuple):
            return _map_tuple(self.to_host, value)
        library = type(value).__module__.partition(".")[0]
        if library in ("cupy", "cupyx") and hasattr(value, "get"):
            return value.get()
        torch = sys.modules.get("torch")
        if not (torch and isinstance(value, torch.Tensor)):
            return value
        tensor = value.detach().cpu().resolve_conj().resolve_neg()
        if tensor.dtype == torch.bfloat16:
            tensor = tensor.float()
        if tensor.layout == torch.strided:
            return tensor.numpy()
        import scipy.sparse

        csr = tensor.to_sparse_csr()
        parts = (csr.values(), csr.col_indices(), csr.crow_indices())
        return scipy.sparse.csr_array(tuple(part.numpy() for part in parts), shape=tuple(csr.shape))

    def misplaced(self, result: Any) -> str | None:
        """The device of a part of `result` that is not on this backend's device."""
        return None

    def rtol_floor(self, result: Any) -> float:
        coarse = any(str(getattr(part, "dtype", "")) == "torch.bfloat16" for part in parts_of(result))
        return 5e-2 if coarse else 0.0

    def cuda_kernel(self, path: Path, name: str, options: Sequence[str]) -> Any:
        raise Absent("cuda_kernel needs a candidate on a CUDA device")


def parts_of(result: Any) -> Iterator[Any]:
    if isinstance(result, tuple):
        for part in result:
            yield from parts_of(part)
    else:
        yield result


def _map_tuple(convert: Callable[[Any], Any], value: Any) -> Any:
    items = [convert(item) for item in value]
    return value._make(items) if hasattr(value, "_make") else tuple(items)
