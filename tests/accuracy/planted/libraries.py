"""Calls into the standard library, NumPy, SciPy and torch."""

import heapq
import json
import random
import re
import zlib
from fractions import Fraction

import numpy as np

from planted.amount import UNITS


def repeated(step):
    def call():
        for _ in range(UNITS):
            step()

    return call


def json_round_trip(size):
    records = [{"id": i, "name": f"item {i}", "tags": ["a", "b"], "price": i / 7} for i in range(size)]
    return repeated(lambda: json.loads(json.dumps(records)))


def regex(size):
    text, pattern = " ".join(f"v{i}.{i % 9}rc{i % 3} and" for i in range(size)), re.compile(r"v(\d+)\.(\d+)(rc\d)?")
    return repeated(lambda: pattern.findall(text))


def heap(size):
    numbers = random.Random(0).sample(range(10**6), size)
    return repeated(lambda: heapq.nsmallest(size // 4, numbers))


def fractions(size):
    return repeated(lambda: sum(Fraction(1, i) for i in range(1, size)))


def compression(size):
    data = bytes(random.Random(0).choices(range(16), k=size))
    return repeated(lambda: zlib.compress(data, 1))


def fft(size):
    x = np.random.default_rng(0).random(size)
    return repeated(lambda: np.fft.rfft(x))


def solve(size):
    a = np.random.default_rng(0).random((size, size)) + size * np.eye(size)
    return repeated(lambda: np.linalg.solve(a, a[0]))


def gather(size):
    rng = np.random.default_rng(0)
    table, places = rng.random(64 * size), rng.integers(0, 64 * size, size)
    return repeated(lambda: table[places])


def sparse_product(size):
    import scipy.sparse

    matrix, x = scipy.sparse.random(size, size, density=8 / size, format="csr", random_state=0), np.ones(size)
    return repeated(lambda: matrix @ x)


def convolution(size):
    import torch

    image, kernel = torch.ones(1, 4, size, size), torch.ones(4, 4, 3, 3)
    return repeated(lambda: torch.conv2d(image, kernel))
