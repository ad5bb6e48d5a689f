"""Inputs for the bundled suites, made on the host."""

from typing import Any

import numpy as np

Array = Any


def diagonally_dominant(rng: np.random.Generator, n: int) -> Array:
    g = rng.standard_normal((n, n))
    a = (g + g.T) / (2 * n)
    np.fill_diagonal(a, 0)
    np.fill_diagonal(a, np.abs(a).sum(axis=1) + np.geomspace(1, 100, n))
    return a


def poisson(grid: int) -> Array:
    """The unscaled five-point matrix on a square mesh with Dirichlet edges."""
    import scipy.sparse

    line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(grid, grid))
    a = scipy.sparse.kronsum(line, line, format="csr")
    a.eliminate_zeros()
    a.sort_indices()
    return a


def random_csr(rng: np.random.Generator, n: int, per_row: int, dtype: str) -> Array:
    """Square, with about `per_row` entries scattered over each row."""
    import scipy.sparse

    rows, columns = rng.integers(n, size=(2, n * per_row), dtype=np.int32)
    return scipy.sparse.csr_matrix((rng.standard_normal(len(rows)).astype(dtype), (rows, columns)), shape=(n, n))


def with_singular_values(rng: np.random.Generator, m: int, n: int, values: Array) -> Array:
    left, right = (np.linalg.qr(rng.standard_normal((size, len(values))))[0] for size in (m, n))
    return (left * values) @ right.T
