"""The folder in which a project is built: a copy of the sources, an environment, and what earlier builds left."""

import json
import os
import re
import shlex
import shutil
import sys
import time
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import build

from perfkit._errors import PerfkitError
from perfkit.sides import git, trees
from perfkit.sides.contents import Contents
from perfkit.sides.dependencies import Installer
from perfkit.sides.environments import Environment
from perfkit.sides.projects import Project
from perfkit.sides.revisions import Revision
from perfkit.suite.model import AsvProject

# Compilers tell Ninja and Cargo which sources they read, and prose and packaged modules are left to the backend's own
# rules. After a change to any other file the backend starts afresh, since it may have been configured from it.
_TRACKED_BY_BACKENDS = re.compile(r"\.(pyx|[ch](pp|c|h|xx)?|cuh?|rs|md|rst)$")
_KEEPING_A_FOLDER = ("mesonpy", "scikit_build_core.build")  # backends that take the setting `build-dir`
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "x86_64-linux-gnu-gcc", "aarch64-linux-gnu-gcc")
_KEEP_SYMBOLS = {"SKBUILD_INSTALL_STRIP": "false", "MATURIN_STRIP": "false", "CARGO_PROFILE_RELEASE_STRIP": "false"}
# Cython's own cache goes by the contents of a module and of all that it includes, and by the options.
_CYTHON_CACHE = "import Cython.Compiler.Options as options; options.default_options['cache'] = {!a}\n"


class BuildFolder:
    def __init__(self, folder: Path, environment: Environment, installer: Installer) -> None:
        """`environment` holds the side's dependencies. The build gets one like it, with its own tools added."""
        self._folder, self._installer, self._tools = folder, installer, installer.tools
        self.source, self._wheels = folder / "source", folder / "wheels"
        self.environment = replace(environment, prefix=folder / "environment")
        self._variables: dict[str, str] = {}

    def lay_out(self, revision: Revision, tree: Path, files: Contents, packaged: Collection[str]) -> None:
        """Make the sources those of `tree`. Only files that changed get a new date, and no product stays among them.

        `packaged` are the Python files that the last build copied into its wheel.
        """
        record = self._folder / "written.json"
        written = json.loads(record.read_bytes()) if record.exists() else {}  # the content and the date of each file
        edited = [name for name in written.keys() | files.keys() if written.get(name, [None])[0] != files.get(name)]
        tracked = {name for name in written.keys() & files.keys() if _TRACKED_BY_BACKENDS.search(name)}
        if not all(name in tracked or name in packaged for name in edited):
            written = {}
            (self._folder / "tools.json").unlink(missing_ok=True)
            shutil.rmtree(self._folder / "build", ignore_errors=True)
        for stale in (self._wheels, self.environment.prefix):
            shutil.rmtree(stale, ignore_errors=True)
        for needed in (self._wheels, self._folder / "objects", self._folder / "wrappers"):
            needed.mkdir(exist_ok=True)
        (self._folder / "failures").write_text("")
        for top, folders, names in os.walk(self.source, topdown=False):
            for path in (Path(top, name) for name in (*names, *folders)):
                name = path.relative_to(self.source).as_posix()
                if path.is_symlink() or not path.is_dir():
                    if written.get(name) != [files.get(name), path.lstat().st_mtime_ns]:
                        path.unlink()
                elif not any(path.iterdir()):
                    path.rmdir()
        self.source.mkdir(exist_ok=True)
        # Cython's sources come last, since it trusts a C file that is not older than they are.
        for name in sorted(files, key=lambda name: name.endswith((".pyx", ".py"))):
            if not os.path.lexists(target := self.source / name):
                target.parent.mkdir(parents=True, exist_ok=True)
                trees.copy_file(str(tree / name), str(target))
                if not target.is_symlink():
                    os.utime(target, ns=(time.time_ns(),) * 2)
        record.write_text(json.dumps({name: [files[name], (self.source / name).lstat().st_mtime_ns] for name in files}))
        if commit := revision.last_commit:
            git.lend_history(revision.path, commit, self.source)

    def equip(self, tool_sites: Sequence[Path], variables: Mapping[str, str]) -> None:
        """Make the build's environment. It sees the packages that will run the products, and so their headers."""
        environment = self.environment
        environment.sites = list(dict.fromkeys([*tool_sites, *environment.sites]))
        if "Cython" in environment.create() or "cython" in self._installer.installed:
            (environment.site_packages / "perfkit-with-cython.pth").write_text(
                _CYTHON_CACHE.format(str(self._folder / "cython"))
            )
        self._variables = _KEEP_SYMBOLS | git.private_environment(self.source) | dict(variables)
        packages = [
            os.environ.get("CMAKE_PREFIX_PATH"),
            *map(str, environment.sites),
            *environment.base.package_folders,
        ]
        self._variables |= {
            "PATH": os.pathsep.join([*environment.program_path, *os.get_exec_path()]),
            "VIRTUAL_ENV": str(environment.prefix),
            "CMAKE_PREFIX_PATH": os.pathsep.join(filter(None, packages)),
        }
        self._variables |= self._wrapped_compilers() if os.name == "posix" else {}

    def _wrapped_compilers(self) -> dict[str, str]:
        """Return the variables that lead a build to compiler.py, whether it looks on PATH or at CC and CXX."""
        path, folder = self._variables["PATH"], self._folder / "wrappers"
        start = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("compiler.py")), str(self._folder)])
        commands = {name: name for name in _COMPILERS if shutil.which(name, path=path)}
        variables = {"PATH": f"{folder}{os.pathsep}{path}"}
        for variable in ("CC", "CXX"):
            if words := shlex.split(self._variables.get(variable, "")):
                name = f"{variable}-{Path(words[-1] if Path(words[0]).stem.endswith('ccache') else words[0]).name}"
                commands[name], variables[variable] = shlex.join(words), name
        for name, command in commands.items():
            (folder / name).write_bytes(
                os.fsencode(f'#!/bin/sh\nPATH={shlex.quote(path)} exec {start} {command} "$@"\n')
            )
            (folder / name).chmod(0o755)
        return variables

    def failed_sources(self, files: Contents) -> list[str]:
        """Return the project's files that did not compile or link. A backend's tests of the compiler do not count."""
        failed = [
            os.path.splitext(line)[0] for line in os.fsdecode((self._folder / "failures").read_bytes()).split("\n")
        ]
        sources = (name for name in files if re.search(r"\.(pyx?|c|cc|cpp|cxx)$", name))
        return [name for name in sources if any(one.endswith(f"/{os.path.splitext(name)[0]}") for one in failed)]

    def run_command(self, command: str) -> None:
        # In a shared folder, Cargo would also take this build for the user's own next one.
        private = {name: str(self.source / "target") for name in ["CARGO_TARGET_DIR"] if name in self._variables}
        self._tools.run("--build", command, self.source, self._variables | private)

    def install(self, revision: Revision, folder: Path, asv: AsvProject, own: Collection[str]) -> None:
        """Build the project in `folder` of the sources, and install it in the build's environment."""
        project = Project(self.source, folder)

        def run_hook(
            cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
        ) -> None:
            self._tools.run("the build", cmd, cwd, self._variables | dict(extra_environ or {}))

        variables = {"CARGO_TARGET_DIR": str(self._folder / "target"), **dict(asv.build_variables)}
        self.equip([], variables)
        try:
            with warnings.catch_warnings(action="ignore"):  # the backend's own, which would be repeated here
                backend = build.ProjectBuilder(project.path, str(self.environment.python), run_hook)
                if more := self._installer.require(self._further_tools(backend), own):
                    self.equip(more, variables)
                for command in asv.build_commands:
                    self._run_asv_command(command, revision, project, asv)
                needs_wheel = not asv.install_commands or re.search("wheel_file|cache_dir", str(asv.install_commands))
                if needs_wheel and not asv.build_commands:
                    keeps_folder = project.setting("build-system.build-backend") in _KEEPING_A_FOLDER
                    backend.build(
                        "wheel", self._wheels, {"build-dir": str(self._folder / "build")} if keeps_folder else {}
                    )
        except build.BuildBackendException as error:
            if isinstance(error.exception, PerfkitError):
                raise error.exception from None
            raise PerfkitError(f"{revision.label} cannot be built: {error}") from None
        except build.BuildException as error:
            raise PerfkitError(f"{revision.label} cannot be built: {error}") from None
        for command in asv.install_commands:
            self._run_asv_command(command, revision, project, asv)
        if not asv.install_commands:
            if len(wheels := self._own_wheels(project)) != 1:
                raise PerfkitError(f"asv's build_command left {len(wheels)} wheels in {{build_cache_dir}}, and not one")
            self._installer.unpack(self.environment.site_packages, "--no-cache", *wheels)

    def _further_tools(self, backend: build.ProjectBuilder) -> list[str]:
        """Return what the backend asks for once it runs. Asking takes long, so it is done only on starting afresh."""
        if not (record := self._folder / "tools.json").exists():
            record.write_text(json.dumps(sorted(backend.get_requires_for_build("wheel"))))
        return list(json.loads(record.read_bytes()))

    def _own_wheels(self, project: Project) -> list[Path]:
        """Return the project's own wheels, since `pip wheel` also leaves those of the dependencies."""
        wheels = list(self._wheels.glob("*.whl"))
        return [one for one in wheels if one.name.lower().startswith(f"{project.name.replace('-', '_')}-")] or wheels

    def _run_asv_command(self, command: str, revision: Revision, project: Project, asv: AsvProject) -> None:
        """Run a command as asv reads it: no shell, names in braces, and settings in front of the program."""
        known = {
            "build_dir": project.path,
            "build_cache_dir": self._wheels,
            "conf_dir": asv.config_folder,
            "project": asv.name,
            "commit": revision.last_commit,
            "env_dir": self.environment.prefix,
            "env_name": "virtualenv-py{}.{}".format(*self.environment.base.version),
            "env_type": "virtualenv",
        }
        wheel = {"wheel_file": wheels[0]} if len(wheels := self._own_wheels(project)) == 1 else {}
        try:
            words = [word.format(**known, **wheel) for word in shlex.split(command)]
            settings = {f"ASV_{name.upper()}": str(value) for name, value in known.items()} | {"ASV": "true"}
            while match := re.fullmatch(r"([\w-]+)=(.*)", words[0]):
                settings[match[1]], words = match[2], words[1:]
            codes = settings.pop("return-code", "0")
            good = range(-255, 256) if codes == "any" else list(map(int, codes.split(",")))
        except (KeyError, IndexError, ValueError) as error:
            raise PerfkitError(f"asv's command `{command}` cannot be understood: {error!r}") from None
        folder = settings.pop("in-dir", project.path)
        self._tools.run("asv's command", words, folder, self._variables | settings, good)
