"""The launch geometry of the kernels in cuda/.

Each function takes a row's `cuda_kernel` and its CuPy arrays, and returns the call to time. Like the library
routine that it is measured against, that call allocates its result.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any
Load = Callable[..., Any]

THREADS = 256  # as in reduce.cuh
TILE = 16  # as in gemm.cu


def blocks_for(count: int, per_block: int = THREADS) -> int:
    return -(-count // per_block)


def _empty(shape: tuple[int, ...], like: Array) -> Array:
    import cupy

    return cupy.empty(shape, like.dtype)


def gemm(load: Load, name: str, a: Array, b: Array) -> Callable[[], Array]:
    kernel = load("cuda/gemm.cu", name, ("-DHALF",) if a.dtype == np.float16 else ())
    (m, k), n = a.shape, b.shape[1]
    grid, sizes = (blocks_for(n, TILE), blocks_for(m, TILE)), tuple(map(np.int32, (m, n, k)))

    def call() -> Array:
        c = _empty((m, n), a)
        kernel(grid, (TILE, TILE), (a, b, c, *sizes))
        return c

    return call


def by_rows(kernel: Any, x: Array, *weights: Array, dropout: float | None = None) -> Callable[[], Array]:
    """For the kernels in which one block takes one row."""
    rows, width = x.shape[0], np.int32(x.shape[1])
    seeds = itertools.count()

    def call() -> Array:
        y = _empty(x.shape, x)
        randomness = () if dropout is None else (np.float32(dropout), np.int32(next(seeds)))
        kernel((rows,), (THREADS,), (x, *weights, y, width, *randomness))
        return y

    return call


def sparse_product(load: Load, a: Array, x: Array) -> Callable[[], Array]:
    kernel = load("cuda/sparse.cu", "spmv" if x.ndim == 1 else "spmm", ("-DDOUBLE",) if x.dtype == np.float64 else ())
    shape = (a.shape[0], *x.shape[1:])
    grid, sizes = (blocks_for(int(np.prod(shape))),), tuple(map(np.int32, shape))

    def call() -> Array:
        y = _empty(shape, x)
        kernel(grid, (THREADS,), (a.indptr, a.indices, a.data, x, y, *sizes))
        return y

    return call
