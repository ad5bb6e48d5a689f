"""The interpreter that runs the code under test, which need not be the one that runs perfkit."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from perfkit._errors import PerfkitError

_OLDEST = (3, 10)
_QUESTION = """
import json, site, sys
sites = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
path = sys.path if getattr(sys.flags, "safe_path", False) else sys.path[1:]
print()
print(json.dumps([sys.version_info[:3], sys.version, path, sites]))
"""


@dataclass(frozen=True)
class Interpreter:
    path: str
    version: tuple[int, ...]
    description: str
    folders: tuple[str, ...]  # where it imports from
    sites: tuple[str, ...]  # the folders whose .pth files it reads as it starts

    @property
    def package_folders(self) -> list[str]:
        return [folder for folder in self.folders if folder.endswith("-packages") and os.path.isdir(folder)]

    @property
    def added_folders(self) -> list[str]:
        """The folders on its import path that are not the standard library's."""
        return [one for one in self.folders if not any(Path(one, mark).exists() for mark in ("os.py", "../os.py"))]

    @property
    def markers(self) -> dict[str, str]:
        """The values for the markers of requirements, as far as they may differ from those of perfkit's own Python."""
        full = ".".join(map(str, self.version))
        return {"python_full_version": full, "python_version": full.rpartition(".")[0]}


def project_python() -> str:
    """Return the interpreter of the environment in which the project is measured."""
    if not (asked := os.environ.get("PERFKIT_PYTHON")):
        return environment_beside_perfkit() or sys.executable
    if not (found := shutil.which(asked) or in_environment(Path(asked))):
        raise PerfkitError(f"PERFKIT_PYTHON is {asked}, which is neither a program nor an environment's folder")
    return os.path.abspath(found)  # not resolved, since following the link would leave a virtual environment


def environment_beside_perfkit() -> str | None:
    """If the perfkit command is installed apart from the project, return the project's interpreter.

    That is the active environment's, or else the one in the project's .venv.
    """
    main = getattr(sys.modules.get("__main__"), "__spec__", None)
    is_command = "perfkit.__main__" in (*sys.modules, main and main.name)
    own, active = Path(sys.prefix).resolve(), os.environ.get("VIRTUAL_ENV")
    if not is_command or os.environ.get("PERFKIT_PYTHON"):
        return None
    folders = [Path.cwd(), *Path.cwd().parents]
    top = next((number for number, folder in enumerate(folders) if (folder / ".git").exists()), 0)
    options = [Path(active)] if active else []
    if os.path.dirname(sys.executable) not in os.get_exec_path():  # otherwise perfkit's own is the active one
        if (conda := os.environ.get("CONDA_PREFIX")) and os.environ.get("CONDA_DEFAULT_ENV") != "base":
            options.append(Path(conda))
        options += [folder / ".venv" for folder in folders[: top + 1]]
        if conda and any((own / mark).exists() for mark in ("uv-receipt.toml", "pipx_metadata.json")):
            options.append(Path(conda))
    found = next((folder for folder in options if in_environment(folder)), own)
    is_projects = own.parent in folders[: top + 1]  # the user called the perfkit of one of the project's environments
    return None if is_projects or found.resolve() == own else in_environment(found.absolute())


def in_environment(folder: Path) -> str | None:
    """Return the interpreter of a virtual or conda environment. On Windows, conda keeps it at the top."""
    options = (folder / "bin/python", folder / "Scripts/python.exe", folder / "python.exe")
    is_environment = (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()
    return next((str(option) for option in options if is_environment and option.is_file()), None)


def examine(python: str, label: str | None = None) -> Interpreter:
    try:
        answer = subprocess.run([python, "-c", _QUESTION], capture_output=True, timeout=60, stdin=subprocess.DEVNULL)
        version, description, folders, sites = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, ValueError, TypeError, IndexError, subprocess.TimeoutExpired):
        raise PerfkitError(f"{label or python} does not run as a Python interpreter") from None
    if tuple(version) < _OLDEST:
        raise PerfkitError(f"{label or python} is Python {version[0]}.{version[1]}", "a side needs 3.10 or later")
    return Interpreter(python, tuple(version), description, tuple(folders), tuple(filter(os.path.isdir, sites)))
