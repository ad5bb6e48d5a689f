"""Conjugate gradients, written once for NumPy, torch and CuPy."""

import math
from typing import Any, NamedTuple

Array = Any

MAX_ITERATIONS = 2000
REFRESH_EVERY = 50


class Solution(NamedTuple):
    x: Array
    iterations: int
    matvecs: int


def tolerance_for(b_norm: float) -> float:
    return max(1e-12, 1e-8 * b_norm)


class Solver:
    """Holds the output, the workspace and the Jacobi diagonal, so that one can serve many solves."""

    def __init__(self, xp: Any, a: Array, b: Array, preconditioner: str) -> None:
        self.xp, self.a, self.b = xp, a, b
        self.inverse_diagonal = 1 / _diagonal(xp, a) if preconditioner == "jacobi" else None
        self.x, self.r, self.p, self.ap, self.scratch = (xp.empty_like(b) for _ in range(5))
        self.rz = 0.0

    def solve(self) -> Solution:
        self.x[...] = 0
        residual = self.restart()
        tolerance = tolerance_for(residual)  # from zero, the first residual is b
        iterations, matvecs = 0, 1
        while residual > tolerance and iterations < MAX_ITERATIONS:
            done = self.iterate(REFRESH_EVERY - iterations % REFRESH_EVERY, tolerance)
            iterations += done
            # The recurrence drifts, so only the true residual may end the solve.
            residual = self.restart()
            matvecs += done + 1
        return Solution(self.x, iterations, matvecs)

    def restart(self) -> float:
        """Set the residual to the true one, search along it, and give its norm."""
        self.xp.subtract(self.b, self._matvec(self.x), out=self.r)
        squared = float(self.r @ self.r)
        self.p[...], self.rz = self._preconditioned(squared)
        return math.sqrt(squared)

    def iterate(self, limit: int, tolerance: float) -> int:
        """Until the recurrence meets the tolerance, or `limit` times. Gives how many that was."""
        xp, x, r, p = self.xp, self.x, self.r, self.p
        for done in range(1, limit + 1):
            ap = self._matvec(p)
            alpha = self.rz / float(p @ ap)
            x += xp.multiply(p, alpha, out=self.scratch)
            r -= xp.multiply(ap, alpha, out=self.scratch)
            squared = float(r @ r)
            if math.sqrt(squared) <= tolerance:
                return done
            z, rz = self._preconditioned(squared)
            p *= rz / self.rz
            p += z
            self.rz = rz
        return limit

    def _matvec(self, vector: Array) -> Array:
        return self.a @ vector if is_sparse(self.a) else self.xp.matmul(self.a, vector, out=self.ap)

    def _preconditioned(self, squared_residual: float) -> tuple[Array, float]:
        """z, and r·z."""
        if self.inverse_diagonal is None:
            return self.r, squared_residual
        z = self.xp.multiply(self.r, self.inverse_diagonal, out=self.scratch)
        return z, float(self.r @ z)


def is_sparse(a: Array) -> bool:
    return hasattr(a, "indptr") or getattr(a, "is_sparse_csr", False)


def _diagonal(xp: Any, a: Array) -> Array:
    if not getattr(a, "is_sparse_csr", False):
        return a.diagonal()
    rows = xp.repeat_interleave(a.crow_indices().diff())  # torch's CSR has no diagonal()
    return a.values()[a.col_indices() == rows]
