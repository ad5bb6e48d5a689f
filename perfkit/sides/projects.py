"""The Python projects in a tree, and what their packaging files say without being run."""

import ast
import configparser
import contextlib
import json
import re
import tomllib
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from perfkit.sides.contents import Contents

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib|dll|pyd)$")
# A library that was built by `--build` may be loaded from the path that the build had in the cache.
IN_CACHED_BUILD = re.compile(r"[/\\]perfkit-store[/\\]tree-")
COMPILED_ALONE = re.compile(r"\.(pyx?|c|cc|cpp|cxx|rs)$")  # unlike a header, which any source may include
_RECIPES = (*PROJECT_FILES, "meson.build", "CMakeLists.txt", "Cargo.toml", "Cargo.lock")
_SOURCE = re.compile(r"\.(pyx|px[di]|[ch](pp|c|h|xx)?|cuh?|[fF](90|95)?|rs|go|zig)(\.(in|src|tp|tpl))?$")
# Code in these folders is for the project's developers, and no part of what they ship.
_ASIDE = re.compile(r"(^|/)(\.\w+|tests?|testing|docs?|examples?|demos?|bench(es|marks?)?|fuzz\w*|scripts|tools)/")
# Copies of other people's projects.
_VENDORED = re.compile(r"(^|/)(_?vendor(ed)?|(third|3rd).?party|extern(al)?|deps|subprojects|templates?|archived?)/")
_COMPILERS = re.compile(r"cython|mypyc|maturin|meson|scikit.build|cmake|pybind11|nanobind|setuptools.rust", re.I)
_EXTENSIONS = re.compile(r"ext_modules|cffi_modules|rust_extensions|cythonize|mypycify|skbuild")
_PLAIN_BACKENDS = re.compile(r"setuptools|hatchling|flit_core|poetry|pdm|uv_build")
# With these settings a backend generates or moves files, so only running it shows what is installed.
_ACTIVE_SETTINGS = re.compile(r"'(hooks|force-include|shared-scripts|script-files|cmdclass|custom-hook)':")


@dataclass(frozen=True)
class Project:
    tree: Path
    folder: Path  # from the top of the tree
    is_spare: bool = False  # nothing suggests that the benchmarks use it, so it is not worth a build

    @property
    def path(self) -> Path:
        return self.tree / self.folder

    @cached_property
    def _pyproject(self) -> dict[str, Any]:
        return read_toml(self.path / "pyproject.toml")

    def setting(self, keys: str) -> Any:
        """Return a value of pyproject.toml by its dotted name, or None."""
        value: Any = self._pyproject
        for key in keys.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def _hatch(self, key: str) -> list[Any]:
        return [self.setting(f"tool.hatch.build{target}.{key}") for target in ("", ".targets.wheel")]

    @cached_property
    def _setup(self) -> dict[str, Any]:
        """The settings of setup.cfg, and those arguments in setup.py that are plain values."""
        parser, found = configparser.ConfigParser(interpolation=None), dict[str, Any]()
        parser.optionxform = str  # type: ignore[method-assign, assignment]
        with contextlib.suppress(configparser.Error):
            parser.read_string(text_of(self.path / "setup.cfg"))
        for section in parser.sections():
            if section in ("metadata", "options"):
                found |= parser[section]
            elif section.startswith("options."):
                found[section.removeprefix("options.")] = dict(parser[section])
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            for call in ast.walk(ast.parse(text_of(self.path / "setup.py"))):
                is_setup = isinstance(call, ast.Call) and ast.unparse(call.func).endswith("setup")
                for keyword in call.keywords if is_setup else ():  # type: ignore[attr-defined]
                    with contextlib.suppress(ValueError, TypeError):
                        found[keyword.arg] = ast.literal_eval(keyword.value)
        return found

    def declared(self, key: str, setup_key: str | None = None) -> Any:
        """Return a field of the metadata, wherever the project states it."""
        return self.setting(f"project.{key}") or self.setting(f"tool.poetry.{key}") or self._setup.get(setup_key or key)

    @property
    def name(self) -> str:
        """The normalised name, which is empty if only setup.py can compute it."""
        return canonicalize_name(str(self.declared("name") or ""))

    @property
    def has_packaging_file(self) -> bool:
        return any((self.path / name).exists() for name in PROJECT_FILES)

    @property
    def is_package(self) -> bool:
        """Whether the project can be installed. Some files only hold tools' settings, or a list of dependencies."""
        is_virtual = False in (self.setting("tool.uv.package"), self.setting("tool.poetry.package-mode"))
        return not is_virtual and bool(self.name or self.setting("build-system") or (self.path / "setup.py").exists())

    def is_compiled(self, files: Iterable[str]) -> bool:
        hooks = self._hatch("hooks")
        if (
            _COMPILERS.search(str([self.setting("build-system.requires"), hooks]))
            or self.setting("tool.setuptools.ext-modules")
            or _EXTENSIONS.search(text_of(self.path / "setup.py"))
        ):
            return True
        start = f"{self.folder.as_posix()}/".removeprefix("./")
        own = (name.removeprefix(start) for name in files if name.startswith(start))
        return (self._has_build_script or any(hooks)) and any(map(is_compiled_source, own))

    @property
    def _has_build_script(self) -> bool:
        in_settings = self.setting("build-system.backend-path") or self.setting("tool.poetry.build")
        return bool(in_settings) or any((self.path / name).exists() for name in ("setup.py", "pdm_build.py"))

    @property
    def is_static(self) -> bool:
        """Whether the packaging files say all that an installer would do, so that the backend need not run."""
        computed = set(self.setting("project.dynamic") or ()) - {"readme", "description", "classifiers"}
        settings = str([self.setting(f"tool.{name}") for name in ("hatch.build", "setuptools", "pdm.build")])
        return bool(
            self._version
            and not (computed or self._has_build_script or _ACTIVE_SETTINGS.search(settings))
            and _PLAIN_BACKENDS.match(str(self.setting("build-system.build-backend") or "setuptools"))
            and not re.search(r"'sources': \{[^}]*': '[^']", settings)  # these rename folders
            and not any(self._package_folders)  # only the empty name stands for all packages
        )

    @property
    def _version(self) -> str | None:
        version = str(self.declared("version") or "")
        return version if version[:1].isdigit() else None

    @property
    def _package_folders(self) -> dict[str, str]:
        stated = self.setting("tool.setuptools.package-dir") or self._setup.get("package_dir") or {}
        pairs = stated.items() if isinstance(stated, dict) else (line.rpartition("=")[::2] for line in lines_of(stated))
        return {name.strip(): folder.strip() for name, folder in pairs}

    @property
    def import_folders(self) -> list[Path]:
        """The folders that hold the top-level packages, from the top of the tree. Most backends look in src/."""
        stated = [
            self._package_folders.get(""),
            self.setting("tool.setuptools.packages.find.where"),
            *(Path(package).parent for packages in self._hatch("packages") for package in packages or ()),
            *(package.get("from") for package in self.setting("tool.poetry.packages") or ()),
            *self._hatch("sources"),
            self.setting("tool.pdm.build.package-dir"),
            self.setting("tool.uv.build-backend.module-root"),
            self.setting("tool.maturin.python-source"),
        ]
        names = [name for value in stated if value for name in (value if isinstance(value, list | dict) else [value])]
        return [self.folder / name for name in (*names, "src", ".") if ".." not in Path(name).parts]

    def write_metadata(self, site: Path, known_version: str) -> None:
        """Write what an installer would write for the project, as far as its files state that."""
        stated = self.declared("entry-points", "entry_points") or self.setting("tool.poetry.plugins")
        # setup.py may give the text of the whole file.
        groups, sections = (dict(stated), []) if isinstance(stated, dict) else ({}, lines_of(stated))
        for group, key in (("console_scripts", "scripts"), ("gui_scripts", "gui-scripts")):
            if isinstance(scripts := self.declared(key), dict):
                groups[group] = {name: target for name, target in scripts.items() if isinstance(target, str)}
        if self.is_spare:  # pytest would load its plugin, whose dependencies the user need not have
            groups.pop("pytest11", None)
        for group, entries in groups.items():
            lines = map(" = ".join, entries.items()) if isinstance(entries, dict) else lines_of(entries)
            sections += [f"[{group}]", *lines]
        fields = ["Metadata-Version: 2.1", f"Name: {self.declared('name')}"]
        fields += [f"Version: {self._version or known_version}", f"Summary: {self.declared('description') or ''}"]
        fields += [f"Requires-Dist: {line}" for line in lines_of(self.setting("project.dependencies"))]
        # Without the version in its name, the folder is the same on sides that differ only in their version.
        (info := site / f"{self.name.replace('-', '_')}.dist-info").mkdir(parents=True, exist_ok=True)
        for name, text in (("METADATA", fields), ("entry_points.txt", sections)):
            (info / name).write_text("".join(f"{line}\n" for line in text), encoding="utf-8")


def projects_in(tree: Path, files: Iterable[str]) -> list[Project]:
    """Return every folder that has a packaging file. A setup.py inside a package is only a part of a larger one."""
    folders = {Path(name).parent for name in files if name.rpartition("/")[2] in PROJECT_FILES}
    kept = (folder for folder in folders if folder == Path() or not (tree / folder / "__init__.py").exists())
    return [Project(tree, folder) for folder in sorted(kept)]


def text_of(path: Path) -> str:
    """Return a file's text, or none if it is missing. PowerShell writes `pip freeze > requirements.txt` as UTF-16."""
    return path.read_text(json.detect_encoding(path.read_bytes()), errors="replace") if path.is_file() else ""


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(text_of(path))


def parse_toml(text: str) -> dict[str, Any]:
    """Return no settings for a malformed text. A build will say what is wrong with it."""
    with contextlib.suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(text)
    return {}


def lines_of(value: object) -> list[str]:
    """Return the strings in a list, or the lines of a text without their comments."""
    if isinstance(value, str):
        return [line for written in value.splitlines() if (line := re.sub(r"(^|\s)#.*", "", written).strip())]
    return [item for item in value if isinstance(item, str)] if isinstance(value, list | tuple) else []


def is_aside(name: str) -> bool:
    """Return whether a file belongs to the tests, the documentation or the like."""
    return bool(_ASIDE.search(name))


def is_own(folder: Path) -> bool:
    """Return whether a project in this folder is one that the repository ships, and no example, fixture or copy."""
    return folder == Path() or not (is_aside(path := f"{folder.as_posix()}/") or _VENDORED.search(path))


def is_compiled_source(name: str) -> bool:
    return bool(_SOURCE.search(name) and not _ASIDE.search(name))


def compiled_sources(files: Contents, binaries: Collection[str]) -> Contents:
    """Return the files that are compiled, which includes a Python file beside a compiled module of its name.

    Sources in a folder such as tools/ count only if that folder holds one of the binaries.
    """
    python = set(map(python_source, binaries))
    built = tuple({name[: aside.end()] for name in binaries if (aside := _ASIDE.search(name)) and LIBRARY.search(name)})
    return {
        name: content
        for name, content in files.items()
        if is_compiled_source(name) or name in python or (name.startswith(built) and _SOURCE.search(name))
    }


def build_recipe(files: Contents) -> Contents:
    """Return the files that say what is compiled."""
    return {name: content for name, content in files.items() if name.rpartition("/")[2] in _RECIPES}


def newer_than(root: Path, sources: Iterable[str], binaries: list[Path]) -> list[str]:
    """Return the sources that are newer than every binary. A build leaves those alone that an edit does not concern."""
    built = max((path.stat().st_mtime for path in binaries if path.exists()), default=0)
    return sorted(name for name in sources if (root / name).exists() and (root / name).stat().st_mtime > built)


def python_source(binary: str) -> str | None:
    module = re.fullmatch(r"(.*?\w+)(\.[\w-]+)?\.(so|pyd)", binary)
    return f"{module[1]}.py" if module else None
