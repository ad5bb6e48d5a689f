"""A run's own caches of compiled GPU kernels.

A trial sees them empty, so that its first call pays for compiling. What it compiles is kept for the rest of the run.
"""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from perfkit.protocol.specs import Program

_VARIABLES = (
    "CUPY_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "JAX_COMPILATION_CACHE_DIR",
)


def _folders(scratch: Path, side: str | None, program: Program) -> dict[str, Path]:
    # Apart for each side, since CuPy's key does not cover the files that a source includes.
    return {} if program.device == "cpu" else {name: scratch / f"kernels-{side}" / name for name in _VARIABLES}


def environment(scratch: Path, side: str | None, program: Program) -> dict[str, str]:
    """Return the variables that a GPU library must find when it is imported."""
    variables = {name: str(folder) for name, folder in _folders(scratch, side, program).items()}
    return variables and variables | {"CUPY_TF32": str(int(program.tf32))}


@contextlib.contextmanager
def emptied(scratch: Path, side: str | None, program: Program) -> Iterator[None]:
    folders = {folder: folder.with_suffix(".kept") for folder in _folders(scratch, side, program).values()}
    for folder, kept in folders.items():
        folder.mkdir(parents=True, exist_ok=True)
        folder.rename(kept)
        folder.mkdir()
    try:
        yield
    finally:
        for folder, kept in folders.items():
            shutil.copytree(folder, kept, dirs_exist_ok=True)
            shutil.rmtree(folder)
            kept.rename(folder)
