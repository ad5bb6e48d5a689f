"""CuPy, on a CUDA device."""

from typing import Any

import cupy

from ..protocol import Message, Program
from .host import Absent, Backend, parts_of


class CupyBackend(Backend):
    asynchronous = True

    def __init__(self, program: Program) -> None:
        self.device = program.device
        index = int(program.device.partition(":")[2] or 0)
        try:
            count = cupy.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            raise Absent(f"cupy finds no CUDA device ({error})") from None
        if index >= count:
            raise Absent(f"cupy finds {count} CUDA devices, and so no {program.device}")
        self._device = cupy.cuda.Device(index)
        self._device.use()

    @property
    def xp(self) -> Any:
        return cupy

    def identity(self) -> Message:
        return {"bus_id": self._device.pci_bus_id}

    def seed(self, seed: int) -> None:
        cupy.random.seed(seed)

    def synchronise(self) -> None:
        self._device.synchronize()

    def _move_array(self, array: Any) -> Any:
        return cupy.asarray(array)

    def _move_sparse(self, matrix: Any) -> Any:
        import cupyx.scipy.sparse

        parts = tuple(map(cupy.asarray, (matrix.data, matrix.indices, matrix.indptr)))
        return cupyx.scipy.sparse.csr_matrix(parts, shape=matrix.shape)

    def misplaced(self, result: Any) -> str | None:
        devices = (part.device.id for part in parts_of(result) if isinstance(part, cupy.ndarray))
        return next((f"cuda:{index}" for index in devices if index != self._device.id), None)
