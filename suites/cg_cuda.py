"""The same algorithm as cg.py, with its steps done by the kernels in cuda/cg.cu."""

import math
from collections.abc import Callable
from typing import Any

import cg
import numpy as np
from launchers import THREADS, blocks_for

_NAMES = (
    "dense_matvec", "restart", "dot", "sum_parts", "update_by_value", "turn_by_value", "find_alpha",
    "update_from_device", "find_beta", "turn_from_device",
)  # fmt: skip
_FIRST_SUM, _SECOND_SUM, _ALPHA, _BETA, _ITERATIONS, _STOPPED = range(6)  # as in cg.cu
# Iterations queued between two looks at the stop flag. Up to this many less one are queued in vain.
_BATCH = 10


def load_kernels(load: Callable[..., Any]) -> dict[str, Any]:
    return {name: load("cuda/cg.cu", name) for name in _NAMES} | {"spmv": load("cuda/sparse.cu", "spmv", ("-DDOUBLE",))}


class HostScalars(cg.Solver):
    """The host reads two scalars back in each iteration."""

    def __init__(self, kernels: dict[str, Any], xp: Any, a: cg.Array, b: cg.Array, preconditioner: str) -> None:
        super().__init__(xp, a, b, preconditioner)
        self.kernels, self.n, self.blocks = kernels, np.int32(len(b)), blocks_for(len(b))
        self.parts, self.scalars = xp.empty(2 * self.blocks), xp.zeros(_STOPPED + 1)
        # Without a preconditioner, the array is passed and never read.
        jacobi = self.inverse_diagonal is not None
        self.jacobi = (self.inverse_diagonal if jacobi else b, np.int32(jacobi))

    def on_vectors(self, name: str, *arguments: Any) -> None:
        self.kernels[name]((self.blocks,), (THREADS,), (*arguments, self.n))

    def on_parts(self, name: str, *arguments: Any) -> None:
        self.kernels[name]((1,), (THREADS,), (self.parts, np.int32(self.blocks), self.scalars, *arguments))

    def multiply(self, vector: cg.Array) -> None:
        a = self.a
        if cg.is_sparse(a):
            self.on_vectors("spmv", a.indptr, a.indices, a.data, vector, self.ap)
        else:
            self.kernels["dense_matvec"]((int(self.n),), (THREADS,), (a, vector, self.ap, self.n))

    def read_sums(self) -> tuple[float, float]:
        self.on_parts("sum_parts")
        scalars = self.scalars.get()
        return float(scalars[_FIRST_SUM]), float(scalars[_SECOND_SUM])

    def restart(self) -> float:
        self.multiply(self.x)
        self.on_vectors("restart", self.b, self.ap, self.r, self.p, *self.jacobi, self.parts)
        squared, self.rz = self.read_sums()
        return math.sqrt(squared)

    def iterate(self, limit: int, tolerance: float) -> int:
        for done in range(1, limit + 1):
            self.multiply(self.p)
            self.on_vectors("dot", self.p, self.ap, self.parts)
            alpha = np.float64(self.rz / self.read_sums()[0])
            self.on_vectors("update_by_value", alpha, self.p, self.ap, self.x, self.r, *self.jacobi, self.parts)
            squared, rz = self.read_sums()
            if math.sqrt(squared) <= tolerance:
                return done
            self.on_vectors("turn_by_value", np.float64(rz / self.rz), self.r, self.p, *self.jacobi)
            self.rz = rz
        return limit


class DeviceScalars(HostScalars):
    """The scalars and the stopping test stay on the device, and the host looks once a batch."""

    def iterate(self, limit: int, tolerance: float) -> int:
        for queued in range(1, limit + 1):
            self.multiply(self.p)
            self.on_vectors("dot", self.p, self.ap, self.parts)
            self.on_parts("find_alpha")
            self.on_vectors(
                "update_from_device", self.scalars, self.p, self.ap, self.x, self.r, *self.jacobi, self.parts
            )
            self.on_parts("find_beta", np.float64(tolerance))
            self.on_vectors("turn_from_device", self.scalars, self.r, self.p, *self.jacobi)
            if queued % _BATCH == 0 or queued == limit:
                scalars = self.scalars.get()
                if scalars[_STOPPED]:
                    return int(scalars[_ITERATIONS])
        return limit
