"""Building a side, once for each content and toolchain, and adding the products to its tree."""

import os
import re
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from perfkit._cache import Entry
from perfkit._errors import PerfkitError
from perfkit._quantities import listed
from perfkit._walking import walk
from perfkit.results import masking
from perfkit.sides import contents, projects, trees
from perfkit.sides.building import toolchain
from perfkit.sides.building.build_folder import BuildFolder
from perfkit.sides.contents import Contents
from perfkit.sides.dependencies import Installer
from perfkit.sides.environments import Environment, state_of
from perfkit.sides.packages import installed_in
from perfkit.sides.projects import Project
from perfkit.sides.requirements import parse
from perfkit.sides.revisions import Revision
from perfkit.sides.tools import ToolHung, Tools
from perfkit.suite.model import AsvProject

# The folder of each tree for metadata and programs, and for the packages that have no place among the sources.
BUILT = Path(".perfkit-built")
# What the user's own builds left in a folder. A backend might take it for up to date.
LEFT_OVER = re.compile(
    r"(^|/)(build/(lib|temp|bdist)[^/]*|target/(release|debug)|[^/]*\.egg-info)/|\.(cpython-[\w-]+|abi3)\.so$|\.pyd$"
)
# These files of an installation name the build's folder, and would lead back to it.
_NAMING_THE_BUILD = re.compile(r"(^|/)(direct_url\.json|uv_cache\.json|\.lock)$|^[^/]*editable[^/]*$|^perfkit-.*\.pth$")


@dataclass
class Builder:
    revision: Revision
    tree: Path
    files: Contents  # hashed in the copy, so that they are what is built even if the user has saved a file since
    projects: list[Project]  # all that the side installs
    environment: Environment  # with the side's dependencies
    installer: Installer
    fresh: set[Path] | None  # with --rebuild, the only cached builds that may be used

    @property
    def tools(self) -> Tools:
        return self.installer.tools

    def run_command(self, command: str) -> dict[str, Any]:
        """Run `--build`, and replace the tree with what that left. Return the facts of the build."""
        masking.learn(command)
        tool_sites = self.installer.require(["pip"] if re.search(r"(?<!uv )\bpip\b", command) else [])
        with self.tools.cache.entry("tree", self._identity(command, tool_sites)) as entry:
            if not (facts := self._cached(entry)):
                self.tools.say(masking.mask(f"building {self.revision.label}: {command}"))
                # It stays in the cache under this name, since a build may record its own path.
                began, build = time.monotonic(), self._build_folder(entry.start(), ())
                inner = (folder for one in self.projects for folder in one.import_folders if folder != one.folder)
                build.environment.folders = [build.source / folder for folder in inner]
                build.equip(tool_sites, {})
                before = state_of(self.environment.base)
                build.run_command(command)
                self._refuse_changes_to_the_environment(before)
                facts = self._finish(entry, build, build.source, began)
            shutil.rmtree(self.tree)
            shutil.copytree(entry.folder / "source", self.tree, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        return facts

    def install(self, project: Project, asv: AsvProject) -> dict[str, Any]:
        """Have the backend or asv's commands build a project, and add the products to the tree. Return the facts."""
        commands = " ".join([*asv.build_commands, *asv.install_commands])
        wanted = projects.lines_of(project.setting("build-system.requires")) or ["setuptools>=40.8"]
        if commands:  # these are in every environment of asv's
            wanted += [*asv.requirements, "build", "pip", "setuptools", "wheel"]
        siblings, compiles = [one for one in self.projects if one != project], project.is_compiled(self.files)
        own = {one.name for one in siblings}
        tool_sites = self.installer.require(wanted, own)
        needed = {ask.name for line in wanted if (ask := parse(line, {}))}
        own_tools = [self.tree / folder for one in siblings if one.name in needed for folder in one.import_folders]
        *conditions, sources = self._identity(commands, tool_sites, compiles=compiles)
        conditions += [project.folder, asv.name, asv.build_variables]
        with self.tools.cache.entry("wheel", conditions, sources) as entry:
            if not (facts := self._cached(entry)):
                which = f" ({project.name or project.folder})" if siblings else ""
                self.tools.say(f"building {self.revision.label}{which}" + " with asv's commands" * bool(commands))
                began = time.monotonic()
                # All sides of a project are built in one folder, so that little is compiled twice.
                with self.tools.cache.entry("incremental", conditions, self.revision.path) as shared:
                    earlier = None if self.fresh == set() else shared.use()
                    shared.start() if earlier is None else shared.reopen()
                    build = self._build_folder(shared.folder, (earlier or {}).get("packaged", ()))
                    build.environment.sites = [*tool_sites, *self.environment.sites]
                    build.environment.folders = own_tools
                    before = state_of(self.environment.base)
                    try:
                        build.install(self.revision, project.folder, asv, own)
                        if commands:
                            self._refuse_changes_to_the_environment(before)
                        facts = self._finish(entry, build, entry.start(), began, project)
                    except PerfkitError as error:
                        if not isinstance(error, ToolHung):
                            shared.finish()  # what was compiled until then serves the next attempt
                        raise
                    shared.finish(packaged=facts["packaged"])
            for product in walk(entry.folder):
                if trees.make_room(self.tree, product):
                    trees.copy_file(str(entry.folder / product), str(self.tree / product))
        return facts

    def _identity(self, command: str, tool_sites: list[Path], *, compiles: bool = True) -> list[object]:
        """Return all that can change a build's products. The last item is the sources, with the commit for versions."""
        packages = sorted(one.info.name for one in installed_in([*tool_sites, *self.environment.sites]).values())
        tools = toolchain.describe(command, self.environment.base, compiles=compiles)
        return [tools, packages, (self.revision.last_commit, contents.digest(self.files))]

    def _cached(self, entry: Entry) -> dict[str, Any] | None:
        facts = entry.use() if self.fresh is None or entry.folder in self.fresh else None
        if not facts or facts["failed"]:  # the compiler may have failed only this once
            return None
        self.tools.say(f"using the cached build of {self.revision.label}")
        self.tools.times.longest = max(self.tools.times.longest, facts["seconds"])
        return facts

    def _build_folder(self, folder: Path, packaged: Collection[str]) -> BuildFolder:
        build = BuildFolder(folder, replace(self.environment), self.installer)
        build.lay_out(self.revision, self.tree, self.files, set(packaged))
        return build

    def _refuse_changes_to_the_environment(self, before: dict[str, int]) -> None:
        if changed := sorted({Path(path).name for path, _ in before.items() ^ state_of(self.environment.base).items()}):
            raise PerfkitError(
                f"the build of {self.revision.label} changed your environment: {listed(changed)}",
                "restore what it installed or replaced there. Then have it call `python` or `pip` without a path, "
                "which are the side's own",
            )

    def _finish(
        self, entry: Entry, build: BuildFolder, products: Path, began: float, project: Project | None = None
    ) -> dict[str, Any]:
        """Move what the build installed, beyond the files that it only copied, to `products`. Return the facts."""
        site = build.environment.site_packages
        programs = [one for package in installed_in([site]).values() for one in package.distribution.files or ()]
        for program in (Path(os.path.normpath(site / one)) for one in programs if one.parts[0] == ".."):
            if program.parent == build.environment.programs and program.exists():
                (site / "bin").mkdir(exist_ok=True)
                program.rename(site / "bin" / program.name)
        installed = contents.of_files(site, walk(site), read_large=True)
        # An editable install names folders of the sources, and leaves its products there.
        links = [
            name for name in installed if name.endswith(".pth") and str(build.source) in projects.text_of(site / name)
        ]
        lines = (line for name in links for line in projects.lines_of(projects.text_of(site / name)))
        folders = [inside for line in lines if (inside := trees.within(Path(line), [build.source]))]
        if project and (links or any("editable" in name and "/" not in name for name in installed)):
            for name in walk(build.source):
                if (
                    name not in self.files
                    and contents.MODULE.fullmatch(Path(name).name)
                    and trees.make_room(products, name)
                ):
                    shutil.copy2(build.source / name, products / name)
            folders += project.import_folders
        installed = {
            name: one for name, one in installed.items() if name not in links and not _NAMING_THE_BUILD.search(name)
        }
        homes, packaged = _homes_among_sources(installed, self.files, project), []
        for name, content in installed.items():
            top = name.partition("/")[0]
            place = (homes[top] / re.sub(r"^([^/-]+)-[^/]*(?=\.dist-info/)", r"\1", name)).as_posix()
            if self.files.get(place, "").partition(" ")[2] == content.partition(" ")[2]:
                packaged += [place] * place.endswith(".py")
            elif trees.make_room(products, place):
                shutil.move(site / name, products / place)
        if self.fresh is not None:
            self.fresh.add(entry.folder)
        self.tools.times.longest = max(self.tools.times.longest, seconds := time.monotonic() - began)
        return entry.finish(
            folders=sorted({str(folder) for folder in (*homes.values(), *folders)}),
            packaged=packaged,
            has_binaries=any(map(projects.LIBRARY.search, installed.keys() - self.files.keys())),
            failed=build.failed_sources(self.files),
            seconds=seconds,
        )


def _homes_among_sources(installed: Contents, files: Contents, project: Project | None) -> dict[str, Path]:
    """Return the folder of the tree, such as src, that each top-level package or module was copied from.

    Its products are put there too, so that tests inside a package, tracebacks and profiles all see one copy of it.
    """
    originals = defaultdict(list)
    for name, content in files.items():
        if name.endswith(".py"):
            originals[name.rpartition("/")[2], content.partition(" ")[2]].append(f"/{name}")
    votes: dict[str, Counter[Path]] = defaultdict(Counter)
    for name, content in installed.items():
        copies = originals.get((name.rpartition("/")[2], content.partition(" ")[2]), ())
        votes[name.partition("/")[0]].update(Path(one[1 : -len(name)]) for one in copies if one.endswith(f"/{name}"))
    declared = project.import_folders if project else []
    for top, found in votes.items():
        found.update(one for one in declared if found[one] or (one / top / "__init__.py").as_posix() in files)
    return {
        top: max(found, key=lambda one: (found[one], -len(one.parts)), default=BUILT) for top, found in votes.items()
    }
