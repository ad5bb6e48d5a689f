"""Making a row import the code that it is meant to measure, and proving that it did."""

import contextlib
import importlib
import os
import py_compile
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from ...protocol import PERFKIT_FOLDERS
from ...protocol.specs import Place
from .. import tracebacks

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
# The module files of the interpreters that this process started to take its samples.
started_with: dict[str, str] = {}
installed_folders = list(sys.path)
sought: set[str] = set()  # every module that an import has looked for


class _Finder:
    """Records every import, and looks for some top-level modules in given folders before anywhere else."""

    def __init__(self, folders_for: Callable[[str], Sequence[str]]) -> None:
        self._folders_for = folders_for

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        sought.add(name)
        return PathFinder.find_spec(name, folders) if path is None and (folders := self._folders_for(name)) else None


def in_project(module: str, place: Place) -> bool:
    """Return whether a module belongs to the project, by its top-level name or its name in a namespace package."""
    parts = module.split(".")
    return parts[0] in place.project or ".".join(parts[:2]) in place.project


class EnvironmentWatch:
    """Notices set-up code that changes the environment, perhaps for a library that it is about to import."""

    def __init__(self) -> None:
        self._original = _users_variables()
        self._before_import: bool | None = None
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        # These change it themselves as they load.
        if name in ("torch", "torch._dynamo", "jax", "scipy") and self._before_import is None:
            self._before_import = self.changed

    @property
    def changed(self) -> bool:
        return _users_variables() != self._original if self._before_import is None else self._before_import


def _users_variables() -> dict[str, str]:
    """Return the environment without the variables that asv and pytest set for every benchmark."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("ASV", "PYTEST_"))}


def enter(place: Place) -> None:
    os.chdir(place.cwd)
    if place.own_python:
        prefix = Path(place.own_python).parents[1]
        exec((prefix / "enter.py").read_bytes(), {})
        os.environ["VIRTUAL_ENV"] = str(prefix)
    if place.prefer_installed:
        sys.path.append(place.here)
        sys.dont_write_bytecode = True  # `here` is the user's checkout
    else:
        sys.path[:] = dict.fromkeys([*place.import_paths, place.here, *sys.path, *_source_folders(place)])
    sys.meta_path.insert(0, _Finder(lambda name: [place.here] if f"{name}.py" in place.helpers else ()))
    if place.programs:
        os.environ["PATH"] = os.pathsep.join([*place.programs, *os.get_exec_path()])
    if place.import_paths:  # for other interpreters that a benchmark starts
        inherited = filter(None, [os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join([*place.import_paths, *inherited])


def _source_folders(place: Place) -> list[str]:
    """Return the project's src/, in which `run` looks for what is neither installed nor beside the suite."""
    tops = []
    for start in () if place.root else (Path(place.here), Path(place.cwd)):
        projects = (top for top in (start, *start.parents) if any((top / name).exists() for name in _PROJECT_FILES))
        tops += [start, next(projects, start)]
    return [str(top / "src") for top in tops if (top / "src").is_dir()]


def enter_benchmarks(place: Place) -> None:
    """Prepare for importing an asv or pytest suite, which is part of the user's checkout unless this is a copy."""
    if tracebacks.benchmark_files:
        return
    tracebacks.benchmark_files |= place.helper_paths
    sys.dont_write_bytecode |= not place.root
    if place.prefer_installed:  # pytest and benchmarks put the checkout at the front of sys.path
        own = {name.partition("/")[0].removesuffix(".py") for name in place.helpers if _is_apart(name, place)}
        sys.meta_path.insert(
            sys.meta_path.index(PathFinder), _Finder(lambda name: () if name in own else installed_folders)
        )


def _is_apart(helper: str, place: Place) -> bool:
    """Return whether a helper lies outside the project's own packages."""
    top = helper.partition("/")[0]
    return f"{top}/__init__.py" in place.helpers or not os.path.exists(os.path.join(place.here, top, "__init__.py"))


def helper_modules(place: Place, names: set[str]) -> dict[str, ModuleType]:
    """Import and return the listed helpers that the snippets use by name, since an expression cannot import."""
    return {name: importlib.import_module(name) for name in sorted(names) if f"{name}.py" in place.helpers}


def module_files() -> dict[str, str]:
    # Through the module's dict, since lazy modules answer attribute look-ups by importing.
    files = {
        name: object.__getattribute__(module, "__dict__").get("__file__")
        for name, module in list(sys.modules.items())
        if issubclass(type(module), ModuleType)
    }
    return {name: file for name, file in (files | started_with).items() if type(file) is str and os.path.isabs(file)}


def strays(modules: dict[str, str], place: Place) -> dict[str, str]:
    """Return the modules from outside this side's tree that belong to the project, or lie in another side's tree."""
    helpers, foreign = place.helper_paths, tuple(root + os.sep for root in place.foreign_roots)
    # An environment may live inside the checkout.
    prefixes = (os.path.dirname(os.path.dirname(place.python)) + os.sep, sys.base_prefix + os.sep)
    installed = (*PERFKIT_FOLDERS, *(one for one in prefixes if not any(root.startswith(one) for root in foreign)))

    def is_stray(name: str, file: str) -> bool:
        if file in helpers or (place.root and file.startswith(place.root + os.sep)):
            return False
        may_be_foreign = bool(foreign) and not file.startswith(installed) and "-packages" not in file
        return in_project(name, place) or (may_be_foreign and os.path.realpath(file).startswith(foreign))

    return {name: file for name, file in modules.items() if is_stray(name, file)}


def loaded_libraries(through_ctypes: Iterable[str], modules: dict[str, str]) -> list[str]:
    """Return the loaded libraries. Python reports only those of ctypes, while Linux lists all of them."""
    found = set(filter(os.path.isfile, through_ctypes))
    if os.path.exists("/proc/self/maps"):
        found.update(re.findall(r"(?m)^\S+ ..x. .*? (/.*)$", os.fsdecode(Path("/proc/self/maps").read_bytes())))
    elif "_cffi_backend" in modules:  # its libraries usually lie beside the module that loads them
        folders = {Path(file).parent for file in modules.values()}
        found.update(
            str(path) for folder in folders for end in ("so", "dylib", "dll") for path in folder.glob(f"*.{end}")
        )
    return sorted(found)


def cache_bytecode(modules: dict[str, str], place: Place) -> None:
    """Compile the modules of a side's private tree once, since every process imports them anew."""
    for name, file in modules.items():
        if place.root and file.startswith(place.root + os.sep) and file.endswith(".py"):
            cached = getattr(getattr(sys.modules.get(name), "__spec__", None), "cached", None)
            if cached and not os.path.exists(cached):
                with contextlib.suppress(OSError):
                    py_compile.compile(file, quiet=2)
