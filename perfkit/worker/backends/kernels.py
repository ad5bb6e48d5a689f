"""Kernels from `.cu` files, compiled by CuPy for either GPU backend."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cupy


class Kernel:
    """Called like `cupy.RawKernel`. It compiles on its first call, so that compiling is part of the cold time."""

    def __init__(
        self,
        path: Path,
        name: str,
        options: Sequence[str],
        as_argument: Callable[[Any], Any] | None = None,
        on_stream: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
    ) -> None:
        self._name, self._as_argument, self._on_stream = name, as_argument, on_stream
        self._source = path.read_text(encoding="utf-8-sig")
        self._options = (f"-I{path.parent}", *([options] if isinstance(options, str) else options))

    @functools.cached_property
    def function(self) -> Any:
        """The `cupy.RawKernel`."""
        # A template or C++ name has to be announced; one declared extern "C" must not be.
        mangled = [self._name] if "<" in self._name or 'extern "C"' not in self._source else None
        module = cupy.RawModule(code=self._source, options=self._options, name_expressions=mangled)
        return module.get_function(self._name)

    def __call__(self, grid: Sequence[int], block: Sequence[int], args: Sequence[Any], shared_mem: int = 0) -> None:
        arguments = tuple(map(self._as_argument, args) if self._as_argument else args)
        with self._on_stream():
            self.function(tuple(grid), tuple(block), arguments, shared_mem=shared_mem)


def compiler_version() -> str:
    return "NVRTC {}.{}".format(*cupy.cuda.nvrtc.getVersion())
