"""A thin virtual environment: a few folders of its own in front of the user's packages."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from perfkit.processes.interpreters import Interpreter
from perfkit.sides.packages import Package, installed_in
from perfkit.sides.trees import in_checkout

# A folder in each environment, which the first import of one of its own modules removes.
UNUSED_MARK = "unused"

_PROGRAM = """import sys
from {module} import {owner}
if __name__ == "__main__":
    sys.exit({function}())
"""
# The first line of a Python script, or the three lines with which installers get round a long or unusual path.
_PYTHON_SHEBANG = re.compile(rb"#!.*python.*\n|#!/bin/sh\n'''exec' .*\n' '''\n")
_LONGEST_SHEBANG = 120
_EDITABLE_FINDER = re.compile("editable|importer|redirect")


@dataclass
class Environment:
    prefix: Path
    base: Interpreter
    users: Mapping[str, Package]  # the packages of `base`
    checkouts: Sequence[Path]  # the user's folders from which nothing may be imported
    folders: Sequence[Path] = ()  # of source code, which come first on the import path
    sites: Sequence[Path] = ()  # of installed packages, each of which replaces the user's package of its name
    hidden: list[Package] = field(default_factory=list)  # more of the user's packages to keep out of reach
    homes: Mapping[str, Sequence[Path]] = field(default_factory=dict)  # where each of the project's modules may lie
    variables: Mapping[str, tuple[str | None, str | None]] = field(default_factory=dict)  # the user's value and its own

    @property
    def programs(self) -> Path:
        return self.prefix / ("Scripts" if os.name == "nt" else "bin")

    @property
    def python(self) -> Path:
        return self.programs / ("python.exe" if os.name == "nt" else "python")

    @property
    def site_packages(self) -> Path:
        return self.prefix / ("Lib" if os.name == "nt" else f"lib/{self._versioned_name}") / "site-packages"

    @property
    def program_path(self) -> list[str]:
        """The folders for the front of PATH."""
        native = [folder for site in self.sites for folder in _program_folders(site)]
        return [str(self.programs), *map(str, native), os.path.dirname(self.base.path)]

    @property
    def _versioned_name(self) -> str:
        return "python{}.{}".format(*self.base.version) + "t" * ("free-threading" in self.base.description)

    def create(self) -> set[str]:
        """Write the environment's files. Return the names of the modules that are not the user's environment's."""
        self._create_interpreter()
        users, own = self.users, installed_in(self.sites)
        hidden = {*self.hidden, *(users[name] for name in own.keys() & users.keys())}
        modules = {name for package in (*hidden, *own.values()) for name in package.modules}
        # An editable install's .pth file imports its finder, which is then taken out again.
        editable = {name for package in hidden if package.source_folder for name in package.modules}
        finders = set(filter(_EDITABLE_FINDER.search, editable - self.homes.keys()))
        places = (self.prefix.parent, *self.folders, *self.sites)
        homes: dict[str, Sequence[Path]] = dict.fromkeys(modules - finders, places)
        homes |= self.homes
        settings = {
            "prefix": str(self.prefix),
            "python": str(self.python),
            "folders": list(map(str, self.folders)),
            "own_sites": list(map(str, self.sites)),
            "user_sites": list(self.base.sites),
            "checkouts": list(folders_in_checkouts(self.base, self.checkouts)),
            "editable_finders": sorted(finders),
            "searched": _prefixes([*self.base.folders, *self.checkouts, *self.folders]),
            "homes": {name: _prefixes(own) for name, own in homes.items() if name not in sys.stdlib_module_names},
            "hidden_metadata": {str(package.info) for package in hidden},
            "variables": dict(self.variables),
            "unused_mark": str(self.prefix / UNUSED_MARK),
        }
        (self.prefix / UNUSED_MARK).mkdir(exist_ok=True)
        script = self.prefix / "enter.py"
        script.write_bytes(Path(__file__).with_name("startup.py").read_bytes() + f"\nenter({settings!a})\n".encode())
        line = f"import sys; file = open({str(script)!a}, 'rb'); code = file.read(); file.close(); exec(code, {{}})\n"
        (self.site_packages / "perfkit-side.pth").write_text(line)
        self._write_programs([*(one for one in users.values() if one not in hidden), *own.values()])
        return set(homes)

    def _create_interpreter(self) -> None:
        """Lay out a virtual environment. That is done by hand where a link will do, since `venv` takes 0.1 s."""
        if self.python.exists():
            return
        real = Path(self.base.path).resolve()
        with open(real, "rb") as file:
            is_script = file.read(2) == b"#!"  # such as pyenv's shim, which would start the user's own environment
        if os.name == "nt" or is_script:
            subprocess.run([self.base.path, "-m", "venv", "--without-pip", self.prefix], check=True)
            return
        self.site_packages.mkdir(parents=True)
        self.programs.mkdir()
        for name in ("python", "python3", self._versioned_name):
            (self.programs / name).symlink_to(real)
        settings = real.parents[1] / "pyvenv.cfg"  # an environment may hold a copy of Python, and not a link
        home = re.search(rb"(?m)^home *= *(.*)", settings.read_bytes()) if settings.exists() else None
        version = ".".join(map(str, self.base.version)).encode()
        text = b"home = %b\ninclude-system-site-packages = false\nversion = %b\n"
        (self.prefix / "pyvenv.cfg").write_bytes(text % (home[1] if home else bytes(real.parent), version))

    def _write_programs(self, packages: Iterable[Package]) -> None:
        """Give every Python program this environment's interpreter, since the user's would import the user's code."""
        scripts = {}
        for package in packages:
            for entry in package.entry_points:
                if entry.group in ("console_scripts", "gui_scripts") and entry.attr:
                    code = _PROGRAM.format(module=entry.module, owner=entry.attr.split(".")[0], function=entry.attr)
                    scripts[Path(entry.name).name] = code.encode()
        for path in (path for site in self.sites for folder in _program_folders(site) for path in folder.iterdir()):
            with open(path, "rb") as file:
                if shebang := _PYTHON_SHEBANG.match(file.read(4096)):
                    scripts[path.name] = path.read_bytes()[shebang.end() :]
        for name, script in scripts.items():
            if not (path := self.programs / name).is_symlink():
                path.write_bytes(self._shebang() + script)
                path.chmod(0o755)
            if os.name == "nt":
                path.with_name(f"{name}.cmd").write_text(f'@"{self.python}" "{path}" %*\n')

    def _shebang(self) -> bytes:
        python = str(self.python)
        if len(python) <= _LONGEST_SHEBANG and shlex.quote(python) == python:
            return os.fsencode(f"#!{python}\n")
        return os.fsencode(f"#!/bin/sh\n'''exec' {shlex.quote(python)} \"$0\" \"$@\"\n' '''\n")


def folders_in_checkouts(python: Interpreter, checkouts: Sequence[Path]) -> dict[str, Path]:
    """Return the folders that an editable install or PYTHONPATH adds from a checkout, with their paths from its top."""
    added = {folder: in_checkout(Path(folder).resolve(), checkouts, python.path) for folder in python.added_folders}
    return {folder: inside for folder, inside in added.items() if inside}


def _program_folders(site: Path) -> list[Path]:
    return [site / name for name in ("bin", "Scripts") if (site / name).is_dir()]


def _prefixes(folders: Iterable[str | Path]) -> tuple[str, ...]:
    return tuple(os.path.join(folder, "") for folder in folders)
