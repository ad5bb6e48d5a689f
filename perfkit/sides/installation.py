"""One copy of a tree while it is installed: the dependencies that it gets, and what its builds bring about."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit._quantities import listed
from perfkit._walking import walk
from perfkit.results.model import Note
from perfkit.sides import projects, trees
from perfkit.sides.contents import Contents
from perfkit.sides.dependencies import Installer
from perfkit.sides.environments import Environment
from perfkit.sides.packages import installed_in
from perfkit.sides.projects import Project
from perfkit.sides.requirements import Ask, Requirements, asks_of_side, parse
from perfkit.sides.revisions import Revision
from perfkit.sides.side import Compiled
from perfkit.suite.model import Suite

# The folder of each tree for metadata and programs, and for the packages that have no place among the sources.
BUILT = Path(".perfkit-built")


@dataclass
class Installation:
    revision: Revision
    tree: Path
    files: Contents
    projects: list[Project]  # the main one first
    requirements: Requirements
    environment: Environment
    installer: Installer
    # What installing brings about:
    notes: list[Note] = field(default_factory=list)
    dependencies: dict[str, str] = field(default_factory=dict)
    absent_modules: dict[str, str] = field(default_factory=dict)
    built_folders: list[Path] = field(default_factory=list)  # to import from, from the top of the tree
    failed_sources: set[str] = field(default_factory=set)
    is_built: bool = False  # whether its binaries are products of its own build
    _provided_for: list[Ask] | None = None

    def provide_dependencies(self, suite: Suite, compared: Sequence[Requirements], *, is_isolated: bool) -> None:
        """Get the side its own version of each package that the sides ask for differently, or of all that it needs.

        Called again, this does nothing unless the requirements have changed.
        """
        asked, users, own = self.requirements, self.installer.installed, {project.name for project in self.projects}
        contested = asks_of_side(asked, compared)
        needed = set(asked.required)
        if is_isolated or contested.keys() - users.keys() - needed:
            needed |= self.installer.used_by(suite, asked.optional)
        # A package that is neither installed nor needed cannot be what the benchmarks load.
        asks = {name: contested[name] for name in contested.keys() & (users.keys() | needed) - own}
        if is_isolated:
            needed |= {ask.name for line in suite.project.requirements if (ask := parse(line, {}))}
            asks = {name: asks.get(name) or asked.asks_for(name)[:1] or [Ask(name)] for name in needed - own}
        wanted = [ask for name in sorted(asks) for ask in asks[name]]
        if wanted == self._provided_for:
            return
        self._provided_for = wanted
        self.notes = [note for note in self.notes if note.code != "own-dependencies"]
        provided = self.installer.provide(wanted, own, asked.locked, completely=is_isolated)
        self.environment.sites = provided.sites
        if is_isolated:  # a .pth file would fail if the modules of its package were hidden
            unneeded = (users[name] for name in users.keys() - provided.needed)
            self.environment.hidden += [one for one in unneeded if ".pth," not in one.record]

        apart = installed_in(provided.sites)
        self.dependencies = {name: f"{one.version} from {one.info.parent}" for name, one in sorted(apart.items())}
        if apart:
            what = listed([f"{name} {one.version}" for name, one in sorted(apart.items())], 12)
            message = f"{self.revision.label} ran with {what}, installed for it apart from your environment"
            self.notes.append(Note("own-dependencies", message))
        for name, reason in provided.failures.items():
            self.dependencies[name] = f"not installed for {self.revision.label}"
            modules = users[name].modules if name in users else {name.replace("-", "_")}
            problem = f"{self.revision.label} asks for a version of {name} that could not be installed"
            self._do_without(modules, problem, reason)
        # An index's build of a package may differ in speed from conda's, so it cannot stand in for that.
        for name in asked.from_conda.keys() & users.keys() - contested.keys() - own:
            if any(other.from_conda.get(name) not in (None, asked.from_conda[name]) for other in compared):
                message = (
                    f"the sides' conda files ask for different versions of {name}, and both sides ran with yours; "
                    "make an environment for each side, and compare those with `perfkit ab`"
                )
                self.dependencies[name] = f"not installed for {self.revision.label}"
                self.absent_modules |= {module.partition(".")[0]: message for module in users[name].modules}

    def learn_computed_requirements(self) -> None:
        """Add the requirements that only a build could tell, such as those that setup.py computes."""
        for name, package in installed_in([self.tree / BUILT]).items():
            if any(project.name in (name, "") and not project.is_spare for project in self.projects):
                self.requirements.add(package.distribution.requires or (), is_required=True)

    def go_on_without_build(self, project: Project, error: PerfkitError) -> None:
        """Carry on after a failed build. Pure Python runs from its sources, and only some rows need a sibling."""
        self.installer.tools.workspace.require_room(error)
        problem = f"{project.name or project.folder} could not be built on {self.revision.label}"
        if project.is_compiled(self.files):
            modules = {name for one in project.import_folders for name in trees.importable_names(self.tree / one)}
            self._do_without({*modules, project.name.replace("-", "_")} - {"setup", "tests"}, problem, str(error))
        else:
            self.notes.append(Note("not-built", f"{problem}, so it ran from its sources: {_in_one_line(str(error))}"))

    def compiled(self, borrowed: Collection[str]) -> Compiled:
        """Return where the tree's compiled code came from. A tree that was not built may have `borrowed` binaries."""
        files, is_commit, root = self.files, self.revision.kind == "git", self.revision.path
        if self.is_built:
            made = (name for name in walk(self.tree) if name not in files or projects.LIBRARY.search(name))
            binaries = [name for name in made if _is_binary(self.tree / name)]
        else:
            binaries = list(filter(projects.LIBRARY.search, [*files, *borrowed]))
        sources, recipe = projects.compiled_sources(files, binaries), projects.build_recipe(files)
        if not (self.is_built or is_commit):
            binaries = [name for name in binaries if not projects.newer_than(root, sources, [root / name])]
        needs_build, failed = any(one.is_compiled(files) for one in self.projects), frozenset(self.failed_sources)
        return Compiled(needs_build, self.is_built, is_commit, sources, recipe, frozenset(binaries), failed)

    def _do_without(self, modules: set[str], problem: str, error: str) -> None:
        message = f"{problem}: {_in_one_line(error)}"
        self.installer.tools.say(f"warning: {message}")
        self.absent_modules |= dict.fromkeys((module.partition(".")[0] for module in modules), message)


def _is_binary(path: Path) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return path.suffix == ".ptx" or b"\0" in file.read(64)


def _in_one_line(error: str) -> str:
    """Return the end of what a failed tool printed. The error's last line, which names the log, is left out."""
    lines = error.splitlines()
    if len(lines) > 2 and re.match(r"[\w.]+(Error|Exception): ", lines[-2]):  # it ends a traceback
        return lines[-2][:400]
    return re.split(r"\berror: ", " ".join(" ".join(lines[1:-1][-8:] or lines[:1]).split()), maxsplit=1)[-1][-400:]
