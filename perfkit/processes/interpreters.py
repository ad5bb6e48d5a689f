"""The interpreter that runs the code under test, which need not be the one that runs perfkit."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from perfkit._errors import PerfkitError

_OLDEST = (3, 10)
_QUESTION = "import json, sys; print(); print(json.dumps([sys.version_info[:3], sys.version, sys.path]))"


@dataclass(frozen=True)
class Interpreter:
    path: str
    version: tuple[int, ...]
    description: str
    folders: tuple[str, ...]  # where it imports from

    @property
    def package_folders(self) -> list[str]:
        return [folder for folder in self.folders if folder.endswith("-packages") and os.path.isdir(folder)]

    def packages(self) -> dict[str, importlib.metadata.Distribution]:
        """By normalised name. Of two with one name, this has the one that would be imported."""
        from packaging.utils import canonicalize_name

        found = importlib.metadata.distributions(path=self.package_folders[::-1])
        return {canonicalize_name(name): package for package in found if (name := package.metadata["Name"])}


def project_python() -> str:
    if not (asked := os.environ.get("PERFKIT_PYTHON")):
        return sys.executable
    if not (found := shutil.which(asked) or in_environment(Path(asked))):
        raise PerfkitError(f"PERFKIT_PYTHON is {asked}, which is neither a program nor an environment's folder")
    return os.path.abspath(found)  # not resolved, since following the link would leave a virtual environment


def in_environment(folder: Path) -> str | None:
    """Return the interpreter of a virtual or conda environment. On Windows, conda keeps it at the top."""
    options = (folder / "bin/python", folder / "Scripts/python.exe", folder / "python.exe")
    is_environment = (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()
    return next((str(option) for option in options if is_environment and option.is_file()), None)


def examine(python: str, label: str | None = None) -> Interpreter:
    try:
        answer = subprocess.run([python, "-c", _QUESTION], capture_output=True, timeout=60, stdin=subprocess.DEVNULL)
        version, description, folders = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, ValueError, TypeError, IndexError, subprocess.TimeoutExpired):
        raise PerfkitError(f"{label or python} does not run as a Python interpreter") from None
    if tuple(version) < _OLDEST:
        raise PerfkitError(f"{label or python} is Python {version[0]}.{version[1]}", "a side needs 3.10 or later")
    return Interpreter(python, tuple(version), description, tuple(filter(None, folders)))
