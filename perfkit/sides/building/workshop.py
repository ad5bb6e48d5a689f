"""The folder in which all sides of a project are built, one after another, so that little is compiled twice."""

import os
import re
import shlex
import shutil
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import build

from perfkit._cache import Entry
from perfkit._errors import PerfkitError
from perfkit.processes.interpreters import in_environment
from perfkit.sides import git, projects, trees
from perfkit.sides.building import inputs
from perfkit.sides.contents import Contents
from perfkit.sides.environments import Environments
from perfkit.sides.revisions import Revision
from perfkit.sides.tools import ToolFailed, Tools
from perfkit.suite.model import Project

# Compilers tell Ninja and Cargo which of these they read. A change to anything else starts the build afresh.
_FOLLOWED = re.compile(r"\.(pyx|[ch](pp|c|h|xx)?|cuh?|rs)$")
_KEEPING_A_FOLDER = ("mesonpy", "scikit_build_core.build")  # backends that take the setting `build-dir`
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "x86_64-linux-gnu-gcc", "aarch64-linux-gnu-gcc")
# Symbols cost no time, and `profile --native` needs them.
_KEEP_SYMBOLS = {"SKBUILD_INSTALL_STRIP": "false", "MATURIN_STRIP": "false", "CARGO_PROFILE_RELEASE_STRIP": "false"}
_WITHOUT_STRIPPING = """#!/bin/sh
for word; do
    shift
    case "$word" in
        -s | -Wl,-s | -Wl,--strip-all) [ "$previous" = -Xlinker ] || continue ;;
    esac
    set -- "$@" "$word"
    previous=$word
done"""


class Workshop:
    def __init__(self, entry: Entry, environments: Environments, tools: Tools) -> None:
        self._entry, self._environments, self._tools = entry, environments, tools
        self._folder = entry.folder
        self._source, self._wheels = self._folder / "source", self._folder / "wheels"
        self._written: dict[str, list[object]] = {}  # each source file's content, and the date that it got
        self._variables: dict[str, str] = {}
        self.used: set[str] = set()  # the Python files that the build ran or read
        self.requirements: list[str] = []  # the build tools that the environment lacked

    def lay_out(self, revision: Revision, tree: Path, files: Contents, *, afresh: bool) -> None:
        """Only files that changed get a new date, and nothing that an earlier build left among them stays."""
        facts = {} if afresh else self._entry.use() or {}
        self._written, self.used = facts.get("written", {}), set(facts.get("used", ()))
        before = {name: content for name, (content, _) in self._written.items()}
        edited = {name for name in before.keys() | files.keys() if before.get(name) != files.get(name)}
        followed = {name for name in before.keys() & files.keys() if _FOLLOWED.search(name)}
        if not facts or any(name in self.used or not inputs.is_passive(name) for name in edited - followed):
            self._entry.start()
            self._written, self.used = {}, set()
        self._entry.reopen()
        for top, folders, names in os.walk(self._source, topdown=False):
            for path in (Path(top, name) for name in (*names, *folders)):
                name = path.relative_to(self._source).as_posix()
                if path.is_symlink() or not path.is_dir():
                    if self._written.get(name) != [files.get(name), path.lstat().st_mtime_ns]:
                        path.unlink()
                elif not any(path.iterdir()):
                    path.rmdir()
        # Cython's sources come last, since it trusts a C file that is not older than they are.
        for name in sorted(files, key=lambda name: name.endswith((".pyx", ".py"))):
            if not os.path.lexists(target := self._source / name):
                target.parent.mkdir(parents=True, exist_ok=True)
                trees.copy_file(str(tree / name), str(target))
                if not target.is_symlink():
                    os.utime(target, ns=(time.time_ns(),) * 2)
        self._written = {name: [files[name], (self._source / name).lstat().st_mtime_ns] for name in files}
        if commit := revision.last_commit:
            git.lend_history(revision.path, commit, self._source)

    def make_wheel(self, revision: Revision, folder: Path, project: Project, files: Contents) -> Path:
        """`folder` is the project's, from the top of the tree."""
        shutil.rmtree(self._wheels, ignore_errors=True)
        self._wheels.mkdir()
        (listing := self._folder / "used").write_text("")
        failure = None
        try:
            with warnings.catch_warnings(action="ignore"):  # the backend's own, which would be repeated here
                self._build(revision, self._source / folder, project)
        except ToolFailed as error:  # what was compiled until then serves the next attempt
            failure = error
        self.used |= inputs.seen(os.fsdecode(listing.read_bytes()).splitlines(), files)
        self._entry.finish(written=self._written, used=sorted(self.used))
        if failure:
            raise PerfkitError(f"{failure}\nIf the project is built in another way, give that command to --build")
        if len(wheels := list(self._wheels.glob("*.whl"))) != 1:
            problem = f"asv's build_command left {len(wheels)} wheels in {{build_cache_dir}} on {revision.label}"
            raise PerfkitError(problem, "have it leave one, or give a --build command")
        return wheels[0]

    def _build(self, revision: Revision, top: Path, project: Project) -> None:
        if not (self._folder / "environment").exists():
            self._environments.create(self._folder / "environment")
        python = Path(in_environment(self._folder / "environment") or "")
        try:
            backend = build.ProjectBuilder(top, str(python), self._run_hook)
            wanted = {*backend.build_system_requires}
            if project.build_commands:  # these are in every environment of asv's
                wanted |= {*project.requirements, "build", "pip", "setuptools", "wheel"}
            self._provide(wanted, python)
            self._provide(wanted | backend.get_requires_for_build("wheel"), python)
            for command in project.build_commands:
                self._run_asv_command(command, revision, top, project)
            if not project.build_commands:
                keeps_folder = projects.setting(top, "build-system", "build-backend") in _KEEPING_A_FOLDER
                backend.build("wheel", self._wheels, {"build-dir": str(self._folder / "build")} if keeps_folder else {})
        except build.BuildBackendException as error:
            if isinstance(error.exception, PerfkitError):
                raise error.exception from None
            raise PerfkitError(f"{revision.label} cannot be built: {error}") from None
        except build.BuildException as error:
            raise PerfkitError(f"{revision.label} cannot be built: {error}") from None

    def _provide(self, wanted: set[str], python: Path) -> None:
        """The build sees the packages that will run its products, so that it compiles against their headers."""
        base = self._environments.base
        self.requirements = self._environments.lacking(wanted)
        layers = [self._environments.having(self.requirements), base] if self.requirements else [base]
        packages = os.pathsep.join(folder for layer in layers for folder in layer.package_folders)
        programs = [str(python.parent), *(os.path.dirname(layer.path) for layer in layers)]
        path = os.pathsep.join([*programs, *os.get_exec_path()])
        self._variables = _KEEP_SYMBOLS | git.private_environment(self._source)
        self._variables |= {
            "PATH": f"{self._wrap_compilers(path)}{os.pathsep}{path}",
            "VIRTUAL_ENV": str(python.parents[1]),
            "CARGO_TARGET_DIR": str(self._folder / "target"),
            "PYTHONPATH": str(Path(__file__).with_name("startup")),
            "CMAKE_PREFIX_PATH": os.pathsep.join(filter(None, [os.environ.get("CMAKE_PREFIX_PATH"), packages])),
            "PERFKIT_PACKAGES": packages,
            "PERFKIT_FILES_USED": str(self._folder / "used"),
        }

    def _wrap_compilers(self, path: str) -> Path:
        """A folder for the front of PATH. ccache helps setuptools, whose own reuse of objects would ignore headers."""
        (folder := self._folder / "wrappers").mkdir(exist_ok=True)
        for name in (name for name in _COMPILERS if os.name == "posix" and shutil.which(name, path=path)):
            launcher = "ccache" if shutil.which("ccache", path=path) else ""
            (folder / name).write_text(f'{_WITHOUT_STRIPPING}\nPATH={shlex.quote(path)} exec {launcher} {name} "$@"\n')
            (folder / name).chmod(0o755)
        return folder

    def _run_hook(
        self, cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        self._tools.run("the build", cmd, cwd, self._variables | dict(extra_environ or {}))

    def _run_asv_command(self, command: str, revision: Revision, top: Path, project: Project) -> None:
        """As asv reads it: no shell, names in braces, and settings in front of the program."""
        values = {"build_dir": top, "build_cache_dir": self._wheels, "env_dir": self._folder / "environment"}
        known = {**values, "conf_dir": project.config_folder, "project": project.name, "commit": revision.last_commit}
        try:
            words = [word.format(**known) for word in shlex.split(command)]
            settings = {f"ASV_{name.upper()}": str(value) for name, value in known.items()} | {"ASV": "true"}
            while match := re.fullmatch(r"([\w-]+)=(.*)", words[0]):
                settings[match[1]], words = match[2], words[1:]
            codes = settings.pop("return-code", "0")
            good = range(-255, 256) if codes == "any" else list(map(int, codes.split(",")))
        except (KeyError, IndexError, ValueError) as error:
            raise PerfkitError(f"asv's build_command `{command}` cannot be understood: {error!r}") from None
        folder = settings.pop("in-dir", top)
        self._tools.run("asv's build_command", words, folder, self._variables | settings, good)
