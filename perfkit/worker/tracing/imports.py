"""Making a row import the code that it is meant to measure, and proving that it did."""

import contextlib
import importlib
import os
import py_compile
import re
import sys
from collections.abc import Container, Sequence
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from ...protocol import PERFKIT_FOLDERS
from ...protocol.messages import Loaded
from ...protocol.specs import Place
from .. import tracebacks
from .files import FileWatch

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
# The module files of the interpreters that this process started to take its samples.
started_with: dict[str, str] = {}
_installed = list(sys.path)
sought: set[str] = set()  # every module that an import has looked for


class _Folders:
    """Finds top-level modules in some folders. Its place in `sys.meta_path` says whether first or last."""

    def __init__(self, folders: Sequence[str], but: Container[str] = ()) -> None:
        self._folders, self._but = folders, but

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return None if path is not None or name in self._but else PathFinder.find_spec(name, self._folders)


class _TreeFirst:
    """Finds the project in this side's tree before any editable install's finder is asked."""

    def __init__(self, place: Place) -> None:
        self._place = place

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        sought.add(name)
        if f"{name}.py" in self._place.helpers:
            return PathFinder.find_spec(name, [self._place.here])
        if _in_project(name, self._place):
            return PathFinder.find_spec(name, path or [*self._place.import_paths, self._place.here])
        return None


def _in_project(module: str, place: Place) -> bool:
    """A project's name is a top-level module, or a module in a namespace package."""
    parts = module.split(".")
    return parts[0] in place.project or ".".join(parts[:2]) in place.project


class EnvironmentWatch:
    """Notices set-up code that changes the environment, perhaps for a library that it is about to import."""

    def __init__(self) -> None:
        self._original = dict(os.environ)
        self._before_import: bool | None = None
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        # These change it themselves as they load.
        if name in ("torch", "torch._dynamo", "jax", "scipy") and self._before_import is None:
            self._before_import = self.changed

    @property
    def changed(self) -> bool:
        return dict(os.environ) != self._original if self._before_import is None else self._before_import


def enter(place: Place) -> None:
    os.chdir(place.cwd)
    sys.meta_path.append(_Folders(last_resort(place)))
    if place.prefer_installed:
        sys.path.append(place.here)
        sys.dont_write_bytecode = True  # `here` is the user's checkout
    else:
        sys.path[:0] = dict.fromkeys([*place.import_paths, place.here])
    if place.project or place.helpers or place.prefer_installed:
        sys.meta_path.insert(0, _TreeFirst(place))
    if place.programs:
        os.environ["PATH"] = os.pathsep.join([*place.programs, *os.get_exec_path()])
    if place.import_paths:  # for the processes that a snippet starts
        inherited = filter(None, [os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join([*place.import_paths, *inherited])


def last_resort(place: Place) -> list[str]:
    """The project's src/, in which `run` looks for what is neither installed nor beside the suite."""
    if place.root or place.prefer_installed:
        return []
    tops = []
    for start in (Path(place.here), Path(place.cwd)):
        projects = (top for top in (start, *start.parents) if any((top / name).exists() for name in _PROJECT_FILES))
        tops += [start, next(projects, start)]
    return [str(top / "src") for top in dict.fromkeys(tops) if (top / "src").is_dir()]


def shadowed_sources(place: Place) -> dict[str, str]:
    """A note if an installed copy was measured in place of a package in src/."""
    if not (folders := last_resort(place)):
        return {}
    files = module_files()
    names = [entry.stem for folder in folders for entry in Path(folder).iterdir() if entry.stem in files]
    others = sorted({name for name in names if not files[name].startswith((*folders, place.here + os.sep + name))})
    message = (
        f"the installed copy of {', '.join(others)} was measured, not the one in src/; to measure that one, install "
        "it in editable mode, or use `perfkit ab`"
    )
    return {"installed-copy": message} if others else {}


def enter_benchmarks(place: Place) -> None:
    """Prepare for importing an asv or pytest suite, which is part of the user's checkout unless this is a copy."""
    if tracebacks.benchmark_files:
        return
    tracebacks.benchmark_files |= {os.path.normpath(os.path.join(place.here, name)): name for name in place.helpers}
    sys.dont_write_bytecode |= not place.root
    if place.prefer_installed:  # pytest and benchmarks put the checkout at the front of sys.path
        own = {name.partition("/")[0].removesuffix(".py") for name in place.helpers if _is_apart(name, place)}
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Folders(_installed, but=own))


def _is_apart(helper: str, place: Place) -> bool:
    """Whether it lies outside the project's own packages."""
    top = helper.partition("/")[0]
    return f"{top}/__init__.py" in place.helpers or not os.path.exists(os.path.join(place.here, top, "__init__.py"))


def helper_modules(place: Place, names: set[str]) -> dict[str, ModuleType]:
    """The listed helpers that the snippets use by name, since an expression cannot import."""
    return {name: importlib.import_module(name) for name in sorted(names) if f"{name}.py" in place.helpers}


def module_files() -> dict[str, str]:
    # Through the module's dict, since lazy modules answer attribute look-ups by importing.
    files = {
        name: object.__getattribute__(module, "__dict__").get("__file__")
        for name, module in list(sys.modules.items())
        if issubclass(type(module), ModuleType)
    }
    return {name: file for name, file in (files | started_with).items() if type(file) is str and os.path.isabs(file)}


def loaded(place: Place, watch: FileWatch) -> Loaded:
    """What came from this side's tree, and which of the project's modules came from anywhere else."""
    modules = module_files()
    used = watch.opened | set(modules.values())
    used_helpers = [name for name in place.helpers if os.path.normpath(os.path.join(place.here, name)) in used]
    extensions = {name: file for name, file in modules.items() if file.endswith(tuple(EXTENSION_SUFFIXES))}
    libraries, checkout = libraries_of(watch, modules), (place.root or place.here) + os.sep
    not_found = [
        name
        for name in sought - modules.keys()
        if _in_project(name, place) or modules.get(name.partition(".")[0], "").startswith(checkout)
    ]
    if place.root is None:
        return Loaded(helpers=used_helpers, extensions=extensions, libraries=libraries, not_found=not_found)
    not_found += [
        os.path.relpath(p, place.root) for p in watch.libraries if p.startswith(checkout) and not os.path.exists(p)
    ]
    inside = [p for p in {*watch.opened, *libraries} if p.startswith(checkout) and os.path.isfile(p)]
    # Bytecode is left out, since it holds the tree's own path.
    files = [os.path.relpath(path, place.root) for path in inside if not path.endswith(".pyc")]
    helpers = {os.path.normpath(os.path.join(place.here, name)) for name in place.helpers}
    foreign = tuple(root + os.sep for root in place.foreign_roots)
    # An environment may live inside the checkout.
    prefixes = (sys.prefix + os.sep, sys.base_prefix + os.sep)
    installed = tuple(prefix for prefix in prefixes if not any(root.startswith(prefix) for root in foreign))
    own, strays = [], {}
    for name, file in modules.items():
        if file.startswith(place.root + os.sep):
            own += [] if file in helpers else [os.path.relpath(file, place.root)]
            _cache_bytecode(name, file)
        elif _in_project(name, place) and file not in helpers:
            strays[name] = file
        elif not file.startswith((*installed, *PERFKIT_FOLDERS)) and file not in helpers:
            real = os.path.realpath(file)
            if real.startswith(foreign) and "site-packages" not in real:
                strays[name] = file
    return Loaded(own, files, used_helpers, strays, extensions, libraries, not_found)


def libraries_of(watch: FileWatch, modules: dict[str, str]) -> list[str]:
    """Python reports only what ctypes loads. Linux also lists what cffi loads, and what other libraries link to."""
    found = set(filter(os.path.isfile, watch.libraries))
    if os.path.exists("/proc/self/maps"):
        found.update(re.findall(r"(?m)^\S+ ..x. .*? (/.*)$", os.fsdecode(Path("/proc/self/maps").read_bytes())))
    elif "_cffi_backend" in modules:  # its libraries usually lie beside the module that loads them
        folders = {Path(file).parent for file in modules.values()}
        found.update(
            str(path) for folder in folders for end in ("so", "dylib", "dll") for path in folder.glob(f"*.{end}")
        )
    return sorted(found)


def _cache_bytecode(name: str, file: str) -> None:
    """The tree is a private copy that every process imports anew, so it pays to compile it once."""
    cached = getattr(getattr(sys.modules.get(name), "__spec__", None), "cached", None)
    if cached and file.endswith(".py") and not os.path.exists(cached):
        with contextlib.suppress(OSError):
            py_compile.compile(file, quiet=2)
