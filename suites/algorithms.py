"""The algorithms of the `linalg` and `kernels` suites, each written once for NumPy, torch and CuPy."""

import importlib
from collections.abc import Callable
from typing import Any

Array = Any


def triangular_solver(xp: Any) -> Callable[[Array, Array], Array]:
    """For an upper triangle, which each library solves under another name."""
    if xp.__name__ == "torch":
        return lambda r, b: xp.linalg.solve_triangular(r, b[:, None], upper=True)[:, 0]
    linalg = importlib.import_module("cupyx.scipy.linalg" if xp.__name__ == "cupy" else "scipy.linalg")
    return lambda r, b: linalg.solve_triangular(r, b, check_finite=False)


def fit_each(xp: Any, solve: Callable[[Array, Array], Array], a: Array, targets: Array, kept: Any = None) -> Array:
    """Least squares for one target at a time, as when they arrive one by one. `kept` is a's QR factor."""
    fits = []
    for target in targets:
        q, r = kept or xp.linalg.qr(a)
        fits.append(solve(r, q.T @ target))
    return xp.stack(fits)


def randomized_svd(xp: Any, a: Array, sketch: Array, rank: int, power_steps: int) -> Array:
    """The leading singular values."""
    q = xp.linalg.qr(a @ sketch)[0]
    for _ in range(power_steps):
        q = xp.linalg.qr(a @ xp.linalg.qr(a.T @ q)[0])[0]
    return xp.linalg.svd(q.T @ a, full_matrices=False)[1][:rank]


def block_lanczos(xp: Any, a: Array, start: Array, rank: int, steps: int) -> Array:
    """The leading eigenvalues of AᵀA, smallest first, with full reorthogonalisation."""
    blocks = [xp.linalg.qr(start)[0]]
    images = [a.T @ (a @ blocks[0])]
    for _ in range(steps - 1):
        basis, w = xp.hstack(blocks), images[-1]
        for _ in range(2):  # once leaves too much behind
            w = w - basis @ (basis.T @ w)
        blocks.append(xp.linalg.qr(w)[0])
        images.append(a.T @ (a @ blocks[-1]))
    return xp.linalg.eigvalsh(xp.hstack(blocks).T @ xp.hstack(images))[-rank:]


def sinkhorn(xp: Any, cost: Array, epsilon: float, steps: int) -> Array:
    """The entropic transport plan between two uniform distributions."""
    m, n = cost.shape
    kernel = xp.exp(-cost / epsilon)
    v = xp.ones_like(cost[0])
    for _ in range(steps):
        u = (1 / m) / (kernel @ v)
        v = (1 / n) / (kernel.T @ u)
    return u[:, None] * kernel * v


def softmax(xp: Any, x: Array) -> Array:
    if xp.__name__ == "torch":
        return xp.softmax(x, dim=-1)
    e = xp.exp(x - x.max(axis=-1, keepdims=True))
    e /= e.sum(axis=-1, keepdims=True)
    return e


def attention(xp: Any, q: Array, k: Array, v: Array) -> Array:
    """The plain form, which holds the whole matrix of scores."""
    return softmax(xp, (q * q.shape[-1] ** -0.5) @ k.swapaxes(-1, -2)) @ v


def layer_norm(x: Array, weight: Array, bias: Array) -> Array:
    return rms_norm(x - x.mean(axis=1, keepdims=True), weight) + bias


def rms_norm(x: Array, weight: Array) -> Array:
    return x * ((x * x).mean(axis=1, keepdims=True) + 1e-5) ** -0.5 * weight


def convolve_by_im2col(xp: Any, x: Array, weight: Array, groups: int) -> Array:
    """Without padding: every window becomes a column, and one product for each group does the rest."""
    (batch, _, height, width), (outputs, _, size, _) = x.shape, weight.shape
    if xp.__name__ == "torch":
        columns = xp.nn.functional.unfold(x, size)
    else:
        columns = xp.lib.stride_tricks.sliding_window_view(x, (size, size), axis=(2, 3)).transpose(0, 1, 4, 5, 2, 3)
    filters = weight.reshape(groups, outputs // groups, -1)
    product = filters @ columns.reshape(batch, groups, filters.shape[-1], -1)
    return product.reshape(batch, outputs, height - size + 1, width - size + 1)
