"""Workloads that perfkit's engine was not tuned on. Once one has led to a change, move it out and write another."""

import ast
import difflib
import hashlib
import pickle
from decimal import Decimal

import numpy as np

from planted.libraries import repeated


def pickling(size):
    rows = [(i, f"name {i}", [i / 3, None]) for i in range(size)]
    return repeated(lambda: pickle.loads(pickle.dumps(rows)))


def parsing(size):
    source = "\n".join(f"y{i} = f(x[{i}]) + {i}" for i in range(size))
    return repeated(lambda: ast.parse(source))


def diffing(size):
    old = [f"line {i}" for i in range(size)]
    new = [line for i, line in enumerate(old) if i % 5]
    return repeated(lambda: difflib.SequenceMatcher(None, old, new).get_opcodes())


def decimals(size):
    prices = [Decimal(i) / 7 for i in range(size)]
    return repeated(lambda: sum(round(price * price, 2) for price in prices))


def hashing(size):
    data = bytes(size)
    return repeated(lambda: hashlib.sha256(data).digest())


def sorting(size):
    x = np.random.default_rng(0).random(size)
    return repeated(lambda: np.argsort(x))


def eigenvalues(size):
    a = np.random.default_rng(0).random((size, size))
    return repeated(lambda: np.linalg.eigvalsh(a + a.T))


def histogram(size):
    """It scatters into a table that is larger than a usual L1 cache."""
    bins = np.random.default_rng(0).integers(0, 4 * size, size)
    return repeated(lambda: np.bincount(bins))


def filtering(size):
    import scipy.ndimage

    image = np.random.default_rng(0).random((size, size))
    return repeated(lambda: scipy.ndimage.uniform_filter(image, 5))


def attention(size):
    import torch

    torch.manual_seed(0)
    q = torch.randn(1, 2, size, size)
    return repeated(lambda: torch.nn.functional.scaled_dot_product_attention(q, q, q))
