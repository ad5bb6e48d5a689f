"""The folder in which a project is built: a copy of the sources, an environment, and what earlier builds left."""

import json
import os
import re
import shlex
import shutil
import sys
import time
import warnings
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import build

from perfkit._errors import PerfkitError
from perfkit._quantities import listed
from perfkit._walking import walk
from perfkit.sides import contents, git, trees
from perfkit.sides.contents import Contents
from perfkit.sides.installation import Installation
from perfkit.sides.packages import installed_in
from perfkit.sides.projects import COMPILED_ALONE, Project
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
    def __init__(
        self, folder: Path, copy: Installation, files: Contents, tool_sites: list[Path], packaged: Collection[str] = ()
    ) -> None:
        """Lay out the copy's `files`. `packaged` are the Python files that the last build here put into its wheel."""
        self._folder, self._copy, self._files, self._tools = folder, copy, files, copy.installer.tools
        self.source, self._wheels, self.began = folder / "source", folder / "wheels", time.monotonic()
        # The build sees the packages that will run the products, and so their headers.
        sites = [*tool_sites, *copy.environment.sites]
        self.environment = replace(copy.environment, prefix=folder / "environment", sites=sites)
        self._variables: dict[str, str] = {}
        self._lay_out(set(packaged))

    def _lay_out(self, packaged: set[str]) -> None:
        """Make the sources those of the copy. Only files that changed get a new date, and no product stays."""
        revision, files = self._copy.revision, self._files
        record = self._folder / "written.json"
        written = json.loads(record.read_bytes()) if record.exists() else {}  # the content and the date of each file
        edited = [name for name in written.keys() | files.keys() if written.get(name, [None])[0] != files.get(name)]
        tracked = {name for name in written.keys() & files.keys() if _TRACKED_BY_BACKENDS.search(name)}
        if not (tracked | packaged).issuperset(edited):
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
                trees.copy_file(str(self._copy.tree / name), str(target))
                if not target.is_symlink():
                    os.utime(target, ns=(time.time_ns(),) * 2)
        record.write_text(json.dumps({name: [files[name], (self.source / name).lstat().st_mtime_ns] for name in files}))
        if commit := revision.last_commit:
            git.lend_history(revision.path, commit, self.source)

    def _equip(self, variables: Mapping[str, str]) -> None:
        """Create the build's environment, and set the variables that its commands will get."""
        environment = self.environment
        if "Cython" in environment.create() or "cython" in environment.users:
            setting = _CYTHON_CACHE.format(str(self._folder / "cython"))
            (environment.site_packages / "perfkit-with-cython.pth").write_text(setting)
        packages = [os.environ.get("CMAKE_PREFIX_PATH"), *environment.sites, *environment.base.package_folders]
        self._variables = _KEEP_SYMBOLS | git.private_environment(self.source) | dict(variables)
        self._variables |= {
            "PATH": os.pathsep.join([*environment.program_path, *os.get_exec_path()]),
            "VIRTUAL_ENV": str(environment.prefix),
            "CMAKE_PREFIX_PATH": os.pathsep.join(str(folder) for folder in packages if folder),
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
            script = f'#!/bin/sh\nPATH={shlex.quote(path)} exec {start} {command} "$@"\n'
            (folder / name).write_bytes(os.fsencode(script))
            (folder / name).chmod(0o755)
        return variables

    def failed_sources(self) -> list[str]:
        """Return the project's files that did not compile or link. A backend's tests of the compiler do not count."""
        lines = os.fsdecode((self._folder / "failures").read_bytes()).split("\n")
        failed = [os.path.splitext(line)[0] for line in lines]
        sources = filter(COMPILED_ALONE.search, self._files)
        return [name for name in sources if any(one.endswith(f"/{os.path.splitext(name)[0]}") for one in failed)]

    def installed_files(self) -> Contents:
        """Return the files in the build's site-packages, after moving the installed programs into bin/ there."""
        site = self.environment.site_packages
        files = [one for package in installed_in([site]).values() for one in package.distribution.files or ()]
        for program in (Path(os.path.normpath(site / one)) for one in files if one.parts[0] == ".."):
            if program.parent == self.environment.programs and program.exists():
                (site / "bin").mkdir(exist_ok=True)
                program.rename(site / "bin" / program.name)
        return contents.of_files(site, walk(site), read_large=True)

    def run_command(self, command: str) -> None:
        inner = (folder for one in self._copy.projects for folder in one.import_folders if folder != one.folder)
        self.environment.folders = [self.source / folder for folder in inner]
        # In a shared folder, Cargo would also take this build for the user's own next one.
        self._equip({"CARGO_TARGET_DIR": str(self.source / "target")} if "CARGO_TARGET_DIR" in os.environ else {})
        self._run_users_command("--build", command, self.source, {})

    def install(self, folder: Path, asv: AsvProject, own: Collection[str]) -> None:
        """Build the project in `folder` of the sources, and install it in the build's environment."""
        project, installer = Project(self.source, folder), self._copy.installer

        def run_hook(
            cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
        ) -> None:
            self._tools.run("the build", cmd, cwd, self._variables | dict(extra_environ or {}))

        variables = {"CARGO_TARGET_DIR": str(self._folder / "target"), **dict(asv.build_variables)}
        self._equip(variables)
        try:
            with warnings.catch_warnings(action="ignore"):  # the backend's own, which would be repeated here
                backend = build.ProjectBuilder(project.path, str(self.environment.python), run_hook)
                if more := installer.require(self._further_tools(backend), own):
                    self.environment.sites = [*more, *self.environment.sites]
                    self._equip(variables)
                needs_wheel = not asv.install_commands or re.search("wheel_file|cache_dir", str(asv.install_commands))
                if needs_wheel and not asv.build_commands:
                    keeps_folder = project.setting("build-system.build-backend") in _KEEPING_A_FOLDER
                    settings = {"build-dir": str(self._folder / "build")} if keeps_folder else {}
                    backend.build("wheel", self._wheels, settings)
        except (build.BuildBackendException, build.BuildException) as error:
            if isinstance(cause := getattr(error, "exception", None), PerfkitError):
                raise cause from None
            raise PerfkitError(f"{self._copy.revision.label} cannot be built: {error}") from None
        for command in (*asv.build_commands, *asv.install_commands):
            self._run_asv_command(command, project, asv)
        if not asv.install_commands:
            if len(wheels := self._own_wheels(project)) != 1:
                raise PerfkitError(f"asv's build_command left {len(wheels)} wheels in {{build_cache_dir}}, and not one")
            installer.unpack(self.environment.site_packages, "--no-cache", *wheels)

    def _further_tools(self, backend: build.ProjectBuilder) -> list[str]:
        """Return what the backend asks for once it runs. Asking takes long, so it is done only on starting afresh."""
        if not (record := self._folder / "tools.json").exists():
            record.write_text(json.dumps(sorted(backend.get_requires_for_build("wheel"))))
        return list(json.loads(record.read_bytes()))

    def _own_wheels(self, project: Project) -> list[Path]:
        """Return the project's own wheels, since `pip wheel` also leaves those of the dependencies."""
        wheels = list(self._wheels.glob("*.whl"))
        return [one for one in wheels if one.name.lower().startswith(f"{project.name.replace('-', '_')}-")] or wheels

    def _run_asv_command(self, command: str, project: Project, asv: AsvProject) -> None:
        """Run a command as asv reads it: no shell, names in braces, and settings in front of the program."""
        known = {
            "build_dir": project.path,
            "build_cache_dir": self._wheels,
            "conf_dir": asv.config_folder,
            "project": asv.name,
            "commit": self._copy.revision.last_commit,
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
        self._run_users_command("asv's command", words, settings.pop("in-dir", project.path), settings, good)

    def _run_users_command(
        self, name: str, command: str | list[str], folder: str | Path, more: dict[str, str], good: Container[int] = (0,)
    ) -> None:
        """Run a command with `more` variables, and raise an error if the command changed the user's environment."""
        before = _state_of(self.environment.base.package_folders)
        self._tools.run(name, command, folder, self._variables | more, good)
        if changed := before ^ _state_of(self.environment.base.package_folders):
            names = listed(sorted({Path(path).name for path, _ in changed}))
            raise PerfkitError(
                f"the build of {self._copy.revision.label} changed your environment: {names}",
                "restore what it installed or replaced there. Then have it call `python` or `pip` without a path, "
                "which are the side's own",
            )


def _state_of(package_folders: list[str]) -> set[tuple[str, int]]:
    """Return a listing that changes when a package is installed or removed, but not when bytecode is written."""
    entries = (entry for folder in package_folders for entry in os.scandir(folder))
    return {
        (entry.path, 0 if entry.is_dir() and not entry.name.endswith("-info") else entry.stat().st_mtime_ns)
        for entry in entries
        if entry.name != "__pycache__" and os.path.exists(entry)
    }
