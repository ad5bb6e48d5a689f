from types import SimpleNamespace

import cupy


def benchmark(func, args=(), kwargs=None, n_repeat=10000, *, n_warmup=10):
    return SimpleNamespace(gpu_times=[[cupy.device_seconds(func)]])
