"""Compiling a CUDA source against shim/shim.h, and calling its kernels as CuPy would."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
from pathlib import Path

import numpy

_SHIM = Path(__file__).parents[1] / "shim"
# A fortified longjmp refuses to change stacks.
_FLAGS = ("-std=c++17", "-O1", "-U_FORTIFY_SOURCE", "-shared", "-fPIC", f"-I{_SHIM}")
_FAULTS = {1: "the arguments do not fit the kernel", 2: "too many threads", 3: "threads disagree at a barrier"}
_LAUNCHER = """
extern "C" int launch_NAME(const Dim* geometry, void** arguments, const int* sizes, int count) {
    return shim::launch(NAME, geometry, arguments, sizes, count);
}"""


@functools.cache
def _library(code, options):
    names = re.findall(r"__global__ void (\w+)", code)
    source = '#include "shim.h"\n' + code + "".join(_LAUNCHER.replace("NAME", name) for name in names)
    path = Path(os.environ["SHIM_CACHE"], hashlib.sha256(repr((source, options)).encode()).hexdigest())
    if not path.exists():
        partial = f"{path}.{os.getpid()}"
        command = ["g++", *_FLAGS, *options, "-xc++", "-", "-o", partial]
        subprocess.run(command, input=source, text=True, check=True)
        os.replace(partial, path)
    return ctypes.CDLL(str(path))


def _packed(argument):
    if isinstance(argument, numpy.ndarray):
        assert type(argument).__module__ == "cupy" and argument.flags.c_contiguous
        return numpy.array(argument.ctypes.data, numpy.uint64)
    return numpy.array(argument)  # a Python number has 8 bytes, as in CuPy


class HostKernel:
    def __init__(self, code, options, name):
        self._launch = getattr(_library(code, options), f"launch_{name}")
        self._steps = ctypes.c_long.in_dll(_library(code, options), "shim_steps")

    def __call__(self, grid, block, arguments, shared_mem=0):
        """Gives the number of times that the kernel called `fmaf`."""
        self._steps.value = 0
        values = [_packed(argument) for argument in arguments]
        geometry = (ctypes.c_uint * 6)(*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3])
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        sizes = (ctypes.c_int * len(values))(*(value.nbytes for value in values))
        if fault := self._launch(geometry, pointers, sizes, len(values)):
            raise RuntimeError(_FAULTS[fault])
        return self._steps.value
