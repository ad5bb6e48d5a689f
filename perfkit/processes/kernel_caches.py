"""A run's own caches of compiled GPU kernels.

They are emptied before each trial, so that its first call pays for compiling, and kept for the timed processes.
"""

import shutil
from pathlib import Path

from perfkit.worker.protocol import Program

_VARIABLES = ("CUPY_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH")


def _folders(scratch: Path, side: str | None, program: Program) -> dict[str, Path]:
    # Apart for each side, since CuPy's key does not cover the files that a source includes.
    return {} if program.device == "cpu" else {name: scratch / f"kernels-{side}" / name for name in _VARIABLES}


def environment(scratch: Path, side: str | None, program: Program) -> dict[str, str]:
    """What a GPU library must find when it is imported."""
    variables = {name: str(folder) for name, folder in _folders(scratch, side, program).items()}
    return variables and variables | {"CUPY_TF32": str(int(program.tf32))}


def empty(scratch: Path, side: str | None, program: Program) -> None:
    for folder in _folders(scratch, side, program).values():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
