"""A stand-in for Triton's timer, on the simulated device."""

import cupy


def do_bench(fn, warmup=25, rep=100, grad_to_none=None, quantiles=None, return_mode="mean"):
    return 1000 * cupy.device_seconds(fn)
