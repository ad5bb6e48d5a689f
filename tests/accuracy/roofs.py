"""Calibrate, and in the same minute time a large matmul and a copy directly. See docs/accuracy.md."""

import json
import os
import subprocess
import sys
import time
import timeit

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"

import numpy as np

import perfkit


def perfkit_json(*arguments):
    command = [sys.executable, "-m", "perfkit", *arguments, "--format", "json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)


def best(call):
    return min(timeit.repeat(call, number=1, repeat=10))


start = time.perf_counter()
roof = perfkit_json("calibrate")["roofs"][0]
print(f"calibrate took {time.perf_counter() - start:.0f} s")
for dtype in ("float32", "float64"):
    a = np.ones((1536, 1536), dtype)
    direct = 2 * 1536**3 / best(lambda a=a: a @ a)
    print(f"{dtype}: roof {roof['peaks'][dtype] / 1e9:.0f} GFLOP/s, direct {direct / 1e9:.0f}")
source, target = np.ones(2**25), np.ones(2**25)
direct = 2 * source.nbytes / best(lambda: np.copyto(target, source))
print(f"main memory: roof {roof['bandwidths'][-1]['rate'] / 1e9:.1f} GB/s, direct {direct / 1e9:.1f}")
perfkit.route("matmul", 2)
shapes = iter([(n, n) for n in range(2, 1002)])
first = timeit.timeit(lambda: perfkit.route("matmul", next(shapes)), number=1000)
again = timeit.timeit(lambda: perfkit.route("matmul", (512, 512)), number=1000)
print(f"route: {first * 1000:.0f} µs for a new shape, {again * 1000:.1f} µs for one seen before")
