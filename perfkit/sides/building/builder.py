"""Building a side, once for each content and toolchain, and adding the products to its tree."""

import re
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from perfkit._cache import Entry
from perfkit._errors import PerfkitError
from perfkit._walking import walk
from perfkit.results import masking
from perfkit.settings import Recipe
from perfkit.sides import contents, projects, trees
from perfkit.sides.building import toolchain
from perfkit.sides.building.build_folder import BuildFolder
from perfkit.sides.contents import Contents
from perfkit.sides.installation import BUILT, Installation
from perfkit.sides.packages import installed_in
from perfkit.sides.projects import Project
from perfkit.sides.requirements import parse
from perfkit.sides.tools import ToolHung
from perfkit.suite.model import AsvProject

# What the user's own builds left in a folder. A backend might take it for up to date.
LEFT_OVER = re.compile(
    r"(^|/)(build/(lib|temp|bdist)[^/]*|target/(release|debug)|[^/]*\.egg-info)/|\.(cpython-[\w-]+|abi3)\.so$|\.pyd$"
)
# These files of an installation name the build's folder, and would lead back to it.
_NAMING_THE_BUILD = re.compile(r"(^|/)(direct_url\.json|uv_cache\.json|\.lock)$|^[^/]*editable[^/]*$|^perfkit-.*\.pth$")


def install_projects(copy: Installation, recipe: Recipe, asv: AsvProject, main: Project | None) -> None:
    """Run the builds that a copy needs, and write the metadata of the projects that need none."""
    has_commands = bool(asv.build_commands or asv.install_commands)
    compiled = [project for project in copy.projects if project.is_compiled(copy.files)]
    unclear = [one for one in copy.projects if not (one.is_static or one.is_spare) or (one == main and has_commands)]
    if recipe.build:
        _Builder(copy, recipe).run_command(recipe.build)
    elif (compiled or unclear) and not recipe.no_build:
        builder = _Builder(copy, recipe)
        built = list(dict.fromkeys([*compiled, *unclear]))
        # A build may use a sibling as a tool, and then needs that one's metadata and products.
        _write_missing_metadata(copy, [project for project in copy.projects if project not in built])
        tools = {name for project in built for name in _names_in(_build_requirements(project))}
        for project in sorted(built, key=lambda project: project.name not in tools):
            try:
                builder.install(project, asv if project == main else AsvProject())
            except PerfkitError as error:
                if isinstance(error, ToolHung) or (project == main and project in compiled):
                    hint = "If the project is built in another way, give that command to --build"
                    raise PerfkitError(f"{error}\n{hint}") from None
                copy.go_on_without_build(project, error)
    _write_missing_metadata(copy, copy.projects)


def _build_requirements(project: Project) -> list[str]:
    return projects.lines_of(project.setting("build-system.requires")) or ["setuptools>=40.8"]


def _names_in(requirements: Iterable[str]) -> set[str]:
    return {ask.name for line in requirements if (ask := parse(line, {}))}


def _write_missing_metadata(copy: Installation, own: Iterable[Project]) -> None:
    for project in own:
        if project.name and project.name not in installed_in([copy.tree / BUILT]):
            users = copy.installer.installed.get(project.name)
            project.write_metadata(copy.tree / BUILT, users.version if users else "0")


class _Builder:
    def __init__(self, copy: Installation, recipe: Recipe) -> None:
        self._copy, self._recipe, self._tools = copy, recipe, copy.installer.tools
        self._run = str(self._tools.workspace.folder)  # tells this run's builds from earlier ones
        # The files are hashed in the copy, so that they are what is built even if the user has saved one since.
        self._files = contents.of_files(copy.tree, {*copy.files, *walk(copy.tree)}, read_large=True)
        self._sources = copy.revision.last_commit, contents.digest(self._files)  # a version may come from the commit

    def run_command(self, command: str) -> None:
        """Run `--build`, and replace the tree with what the command left."""
        copy = self._copy
        masking.learn(command)
        tool_sites = copy.installer.require(["pip"] if re.search(r"(?<!uv )\bpip\b", command) else [])
        with self._tools.cache.entry("tree", self._conditions(command, tool_sites), self._sources) as entry:
            if not (facts := self._cached(entry)):
                self._tools.say(masking.mask(f"building {copy.revision.label}: {command}"))
                # The build stays in the cache under this name, since a product may record its own path.
                build = BuildFolder(entry.start(), copy, self._files, tool_sites)
                build.run_command(command)
                facts = self._finish(entry, build, build.source)
            shutil.rmtree(copy.tree)
            shutil.copytree(entry.folder / "source", copy.tree, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        self._record(facts, is_built=True)

    def install(self, project: Project, asv: AsvProject) -> None:
        """Have the backend or asv's commands build a project, and add the products to the tree."""
        copy, commands = self._copy, " ".join([*asv.build_commands, *asv.install_commands])
        wanted = _build_requirements(project)
        if commands:  # these are in every environment of asv's
            wanted += [*asv.requirements, "build", "pip", "setuptools", "wheel"]
        siblings, compiles = [one for one in copy.projects if one != project], project.is_compiled(self._files)
        own = {one.name for one in siblings}
        tool_sites = copy.installer.require(wanted, own)
        needed = _names_in(wanted)
        own_tools = [copy.tree / folder for one in siblings if one.name in needed for folder in one.import_folders]
        conditions = self._conditions(commands, tool_sites, compiles), project.folder, asv.name, asv.build_variables
        with self._tools.cache.entry("wheel", conditions, self._sources) as entry:
            if not (facts := self._cached(entry)):
                which = f" ({project.name or project.folder})" if siblings else ""
                self._tools.say(f"building {copy.revision.label}{which}" + " with asv's commands" * bool(commands))
                # All sides of a project are built in one folder, so that little is compiled twice.
                with self._tools.cache.entry("incremental", conditions, copy.revision.path) as shared:
                    earlier = self._usable(shared)
                    shared.reopen() if earlier else shared.start()
                    build = BuildFolder(shared.folder, copy, self._files, tool_sites, earlier.get("packaged", ()))
                    build.environment.folders = [*own_tools, copy.tree / BUILT] if own_tools else []
                    try:
                        build.install(project.folder, asv, own)
                    except PerfkitError as error:
                        if not isinstance(error, ToolHung):
                            shared.finish(run=self._run)  # what was compiled until then serves the next attempt
                        raise
                    facts = self._finish(entry, build, entry.start(), project)
                    shared.finish(run=self._run, packaged=facts["packaged"])
            for product in walk(entry.folder):
                if trees.make_room(copy.tree, product):
                    trees.copy_file(str(entry.folder / product), str(copy.tree / product))
        self._record(facts, is_built=compiles or facts["has_binaries"])

    def _conditions(self, command: str, tool_sites: list[Path], compiles: bool = True) -> object:
        """Return all that can change a build's products, apart from the sources."""
        environment = self._copy.environment
        packages = sorted(one.info.name for one in installed_in([*tool_sites, *environment.sites]).values())
        return toolchain.describe(command, environment.base, compiles=compiles), packages

    def _usable(self, entry: Entry) -> dict[str, Any]:
        """Return the facts of a finished entry, or none. With `--rebuild`, only this run's entries count."""
        facts = entry.use() or {}
        return {} if self._recipe.rebuild and facts.get("run") != self._run else facts

    def _cached(self, entry: Entry) -> dict[str, Any]:
        facts = self._usable(entry)
        if not facts or facts["failed"]:  # the compiler may have failed only this once
            return {}
        self._tools.say(f"using the cached build of {self._copy.revision.label}")
        return facts

    def _record(self, facts: dict[str, Any], *, is_built: bool) -> None:
        self._copy.built_folders += map(Path, facts["folders"])
        self._copy.failed_sources.update(facts["failed"])
        self._copy.is_built |= is_built
        self._tools.times.longest = max(self._tools.times.longest, facts["seconds"])

    def _finish(
        self, entry: Entry, build: BuildFolder, products: Path, project: Project | None = None
    ) -> dict[str, Any]:
        """Move what the build installed, beyond the files that it only copied, to `products`. Return the facts."""
        site, installed = build.environment.site_packages, build.installed_files()
        # An editable install names folders of the sources, and leaves its products there.
        texts = {name: projects.text_of(site / name) for name in installed if name.endswith(".pth")}
        links = {name for name, text in texts.items() if str(build.source) in text}
        lines = (line for name in links for line in projects.lines_of(texts[name]))
        folders = [inside for line in lines if (inside := trees.within(Path(line), [build.source]))]
        if project and (links or any("editable" in name and "/" not in name for name in installed)):
            for name in set(walk(build.source)) - self._files.keys():
                if contents.MODULE.fullmatch(Path(name).name) and trees.make_room(products, name):
                    shutil.copy2(build.source / name, products / name)
            folders += project.import_folders
        kept = (name for name in installed if name not in links and not _NAMING_THE_BUILD.search(name))
        installed = {name: installed[name] for name in kept}
        homes, packaged = _homes_among_sources(installed, self._files, project), []
        for name, content in installed.items():
            without_version = re.sub(r"^([^/-]+)-[^/]*(?=\.dist-info/)", r"\1", name)
            place = (homes[name.partition("/")[0]] / without_version).as_posix()
            if self._files.get(place, "").partition(" ")[2] == content.partition(" ")[2]:
                packaged.append(place)
            elif trees.make_room(products, place):
                shutil.move(site / name, products / place)
        return entry.finish(
            run=self._run,
            folders=sorted({str(folder) for folder in (*homes.values(), *folders)}),
            packaged=[name for name in packaged if name.endswith(".py")],
            has_binaries=any(map(projects.LIBRARY.search, installed.keys() - self._files.keys())),
            failed=build.failed_sources(),
            seconds=time.monotonic() - build.began,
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
