"""Checks for results whose reference would take far longer on the host than the benchmark does on a GPU.

They multiply by a few random vectors instead, which any wrong element disturbs.
"""

from typing import Any

import numpy as np

Array = Any

_RTOL = {"float16": 5e-3, "float32": 1e-4, "float64": 1e-9}


def close(found: Array, wanted: Array, rtol: float, what: str) -> None:
    assert found.shape == wanted.shape, f"{what} has shape {found.shape}, not {wanted.shape}"
    error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
    assert error <= rtol, f"{what} is off by {error:.2g} of its norm (rtol {rtol:g})"


def _apply(factors: tuple[Array, ...]) -> Array:
    probes = np.random.default_rng(1).standard_normal((factors[-1].shape[1], 4))
    for factor in reversed(factors):
        probes = factor.astype(np.float64, copy=False) @ probes
    return probes


def product(whole: Array, *factors: Array) -> None:
    close(_apply((whole,)), _apply(factors), _RTOL[whole.dtype.name], "the product")


def _orthonormal_columns(q: Array) -> None:
    product(np.eye(q.shape[1], dtype=q.dtype), q.T, q)


def cholesky(lower: Array, a: Array) -> None:
    assert not np.triu(lower, 1).any(), "the factor is not lower triangular"
    product(a, lower, lower.T)


def qr(factors: tuple[Array, Array], a: Array) -> None:
    q, r = factors
    assert not np.tril(r, -1).any(), "R is not upper triangular"
    _orthonormal_columns(q)
    product(a, q, r)


def svd(factors: tuple[Array, Array, Array], a: Array) -> None:
    u, s, vt = factors
    assert (np.diff(s) <= 0).all() and s[-1] >= 0, "the singular values are not in order"
    _orthonormal_columns(u)
    _orthonormal_columns(vt.T)
    product(a, u * s, vt)


def transport_plan(plan: Array, cost: Array, epsilon: float) -> None:
    """The optimum is the one scaling of exp(−cost/ε) by rows and columns that has the right marginals."""
    for axis in (0, 1):
        marginal = plan.sum(axis=axis)
        close(marginal, np.full_like(marginal, 1 / len(marginal)), 1e-6, "a marginal")
    scaling = plan / np.exp(-cost / epsilon)
    close(scaling, np.outer(scaling[:, 0], scaling[0]) / scaling[0, 0], 1e-9, "the scaling")


def attention(result: Array, q: Array, k: Array, v: Array) -> None:
    """On 32 queries of every batch, spread over the sequence."""
    assert result.shape == q.shape and np.isfinite(result).all(), "the result has another shape, or is not finite"
    queries = np.linspace(0, q.shape[1] - 1, 32).astype(int)
    weights = np.exp(q[:, queries].astype(np.float64) @ k.swapaxes(1, 2) / np.sqrt(q.shape[2]))
    close(result[:, queries], weights @ v / weights.sum(axis=2, keepdims=True), _RTOL[q.dtype.name], "the result")


def layer_norm(x: Array, weight: Array, bias: Array) -> Array:
    return (x - x.mean(axis=1)[:, None]) / np.sqrt(x.var(axis=1) + 1e-5)[:, None] * weight + bias


def dropout(result: Array, whole: Array, rate: float) -> None:
    kept = result != 0
    deviation = np.sqrt(rate * (1 - rate) / kept.size)
    assert abs(1 - kept.mean() - rate) <= 6 * deviation, f"{1 - kept.mean():.4f} of it was dropped, not {rate}"
    close(result * (1 - rate), whole * kept, _RTOL["float32"], "what was kept")


def convolution(x: Array, weight: Array, groups: int) -> Array:
    """By shifting and adding, so as to share no step with im2col."""
    (batch, _, height, width), (outputs, per_group, size, _) = x.shape, weight.shape
    rows, columns = height - size + 1, width - size + 1
    x = x.reshape(batch, groups, per_group, height, width)
    weight = weight.reshape(groups, outputs // groups, per_group, size, size)
    terms = (
        np.einsum("bgihw,goi->bgohw", x[..., i : i + rows, j : j + columns], weight[..., i, j])
        for i, j in np.ndindex(size, size)
    )
    return np.reshape(sum(terms), (batch, outputs, rows, columns))
