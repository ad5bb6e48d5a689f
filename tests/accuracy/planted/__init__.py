"""Workloads whose work is proportional to UNITS, so that the true ratio between two copies is known.

Each function sets a workload up at one size, and returns the call to time.
"""

import numpy as np

from planted.amount import UNITS
from planted.awkward import *  # noqa: F403
from planted.held_out import *  # noqa: F403
from planted.libraries import *  # noqa: F403


def blas(size):
    rng = np.random.default_rng(0)
    a, b, out = rng.random((size, size)), rng.random((size, size)), np.empty((size, size))

    def call():
        for _ in range(UNITS):
            np.matmul(a, b, out=out)

    return call


def elementwise(size):
    x = np.random.default_rng(0).random(size)
    out = np.empty_like(x)

    def call():
        for _ in range(UNITS):
            np.exp(x, out=out)

    return call


def memory_bound(size):
    """The arrays themselves grow, so the ratio is true only to within cache effects."""
    x, y, out = (np.ones(UNITS * size) for _ in range(3))

    def call():
        np.add(x, y, out=out)

    return call


def allocating(size):
    x = np.random.default_rng(0).random(size)

    def call():
        for _ in range(UNITS):
            np.concatenate([x * 2 + 1, x])

    return call


def interpreter(size):
    words = [f"word{i % 37}" for i in range(size)]

    def call():
        for _ in range(UNITS):
            counts = {}
            for word in words:
                counts[word] = counts.get(word, 0) + len(word)

    return call


def torch_layer(size):
    import torch

    torch.manual_seed(0)
    x, weight = torch.randn(size, size), torch.randn(size, size)

    def call():
        for _ in range(UNITS):
            torch.softmax(x @ weight, dim=1)

    return call
