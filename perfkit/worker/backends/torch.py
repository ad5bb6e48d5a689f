"""torch, on the CPU or on a CUDA device."""

import warnings
from typing import Any

import torch

from ..protocol import Message, Program
from .host import Absent, Backend, parts_of


class TorchBackend(Backend):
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
        else:
            self._device = torch.device("cpu")

    @property
    def xp(self) -> Any:
        return torch

    def identity(self) -> Message:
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

    def misplaced(self, result: Any) -> str | None:
        devices = (part.device for part in parts_of(result) if isinstance(part, torch.Tensor))
        return next((str(device) for device in devices if device != self._device), None)
