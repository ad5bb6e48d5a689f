"""Cached virtual environments, made by uv: for a side's own dependencies, for a release, and for build tools."""

import os
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cached_property
from importlib.metadata import Distribution
from pathlib import Path

import uv
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from perfkit._cache import Cache
from perfkit._errors import PerfkitError
from perfkit._quantities import listed
from perfkit.processes.interpreters import Interpreter, examine, in_environment
from perfkit.protocol.registry import BACKENDS
from perfkit.results import masking
from perfkit.sides import projects
from perfkit.sides.tools import Tools
from perfkit.suite.model import Suite

_NAMES_MODULES = re.compile(r"\bfrom \w+(?=[\w.]* import )|(?<![\w.] )\bimport [\w., ]+|\brequires *= *\[[^]]*]")


class Environments:
    """All have the Python of `base`."""

    def __init__(self, base: Interpreter, cache: Cache, tools: Tools) -> None:
        self.base, self._cache, self._tools = base, cache, tools

    @cached_property
    def _installed(self) -> dict[str, Distribution]:
        return self.base.packages()

    def uv(self, *arguments: str | Path, python: str | None = None) -> None:
        variables = os.environ | {"UV_PYTHON": python or self.base.path}
        self._tools.run("uv", [uv.find_uv_bin(), *arguments], variables=variables)

    def create(self, folder: Path) -> Interpreter:
        self.uv("venv", "--no-project", folder)
        return examine(in_environment(folder) or "")

    def having(self, requirements: Sequence[str]) -> Interpreter:
        with self._cache.entry("environment", self.base.path, self.base.description, sorted(requirements)) as entry:
            if entry.use() is not None:
                return examine(in_environment(entry.folder) or "")
            made = self.create(entry.start())
            if requirements:
                self._tools.say(f"making an environment for {self._tools.label}: {masking.mask(listed(requirements))}")
                # Copies, since damage to a hard link would reach uv's own cache, and so every repair.
                self.uv("pip", "install", "--link-mode=copy", "--", *requirements, python=made.path)
            entry.finish()
            return made

    def lacking(self, requirements: Iterable[str]) -> list[str]:
        """Those that `base` does not satisfy."""
        full = ".".join(map(str, self.base.version))
        python = {"python_full_version": full, "python_version": full.rpartition(".")[0]}
        lacking = set()
        for text in requirements:
            try:
                wanted = Requirement(text)
            except InvalidRequirement:
                raise PerfkitError(f"{self._tools.label} requires `{text}`, which is not a valid requirement") from None
            found = self._installed.get(canonicalize_name(wanted.name))
            fits = found and not (wanted.url or wanted.extras) and wanted.specifier.contains(found.version, True)
            if not fits and (not wanted.marker or wanted.marker.evaluate(python)):
                lacking.add(text)
        return sorted(lacking)

    def isolated(self, requirements: Iterable[str], project: Path | None = None) -> Interpreter:
        """With what `project` declares too.

        Versions are chosen anew for each run, and are those of `base` wherever the requirements allow. So two sides
        differ only in what they ask for, and never in the day on which their environments were made.
        """
        scratch = self._tools.workspace.folder
        asked, chosen = scratch / "requirements.in", scratch / "requirements.txt"
        stated = projects.stated_requirements(project) if project else []
        sources = [asked]
        if project and stated is None:
            names = ("setup.py", "pyproject.toml", "requirements.txt")
            sources += [project / name for name in names if (project / name).exists()][:1]
        asked.write_text("\n".join([*requirements, *(stated or ())]))
        versions = {name: p.version.partition("+")[0] for name, p in self._installed.items() if not is_local(p)}
        chosen.write_text("".join(f"{name}=={version}\n" for name, version in versions.items()))
        self.uv("pip", "compile", "--quiet", "--no-header", "--no-annotate", "-o", chosen, *sources)
        return self.having(chosen.read_text().splitlines())

    def needed_by(self, suite: Suite, own_modules: Container[str]) -> list[str]:
        """What the suite's tool needs, and those of the packages in `base` that the suite names."""
        kind = suite.source.text.partition(":")[0] if suite.is_discovered else None
        helpers = [projects.text_of(suite.folder / name) for name in suite.helpers if name.endswith(".py")]
        named = set(re.findall(r"\w+", " ".join(_NAMES_MODULES.findall("\n".join([suite.source.text, *helpers])))))
        words = set() if kind else set(re.findall(r"\w+", suite.source.text))
        named |= words & BACKENDS.keys()
        needs = [*suite.project.requirements, *["pytest"] * (kind == "pytest")]
        needs += ["numpy"] * bool(words & {"np", "rng", "xp", "numpy"})  # every snippet has the first three
        for name, package in self._installed.items():
            modules = set(top_modules(package))
            is_wanted = named & modules or (kind == "pytest" and package.entry_points.select(group="pytest11"))
            if is_wanted and not is_local(package) and not any(module in own_modules for module in modules):
                needs.append(name)
        return needs


def is_local(package: Distribution) -> bool:
    """Whether it was installed from a project's folder, so that no index has it."""
    return "dir_info" in (package.read_text("direct_url.json") or "")


def top_modules(package: Distribution) -> Iterator[str]:
    tops = set(re.findall(r"(?m)^(\w+)(?:/|(?:\.[\w-]+)?\.(?:py|so|pyd),)", package.read_text("RECORD") or ""))
    return (name for name in tops if name not in ("__pycache__", "tests", "test", "docs", "benchmarks"))


def state_of(interpreter: Interpreter) -> dict[str, int]:
    """Something that changes when a package is installed or removed. A package's folder changes with its bytecode."""
    entries = (entry for folder in interpreter.package_folders for entry in os.scandir(folder))
    return {
        entry.path: 0 if entry.is_dir() and not entry.name.endswith("-info") else entry.stat().st_mtime_ns
        for entry in entries
        if entry.name != "__pycache__" and os.path.exists(entry)
    }
