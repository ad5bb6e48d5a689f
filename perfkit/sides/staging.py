"""Making the sides of a comparison: each a private copy of the project, installed in a thin environment of its own."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from perfkit._cache import Cache
from perfkit._errors import PerfkitError
from perfkit.processes.interpreters import examine, project_python
from perfkit.processes.workspace import Workspace
from perfkit.protocol.specs import Place
from perfkit.results.model import Note
from perfkit.settings import Recipe
from perfkit.sides import contents, git, lending, trees, ways_back
from perfkit.sides.building.builder import LEFT_OVER, install_projects
from perfkit.sides.dependencies import Installer
from perfkit.sides.environments import Environment, folders_in_checkouts
from perfkit.sides.installation import BUILT, Installation
from perfkit.sides.project_finder import ProjectFinder
from perfkit.sides.requirements import Requirements, parse
from perfkit.sides.revisions import Revision, working_root
from perfkit.sides.side import Side
from perfkit.sides.tools import BuildTimes, Tools
from perfkit.suite.model import BaseSuites, Suite


@dataclass
class Stage:
    sides: list[Side]
    notes: list[Note]
    base: BaseSuites | None = None


def stage(
    suite: Suite, revisions: Sequence[Revision], recipe: Recipe, workspace: Workspace, say: Callable[[str], None]
) -> Stage:
    return Stager(suite, revisions, recipe, workspace, say).stage(with_base=not suite.is_ordinary_tests)


class Stager:
    """Copies each revision as it is created. `stage` then installs the copies, and completes them as sides."""

    def __init__(
        self,
        suite: Suite,
        revisions: Sequence[Revision],
        recipe: Recipe,
        workspace: Workspace,
        say: Callable[[str], None],
        times: BuildTimes | None = None,
    ) -> None:
        self._suite, self._revisions, self._recipe, self._say = suite, revisions, recipe, say
        self._root = root = working_root(suite)
        if recipe.build and not any(revision.is_tree for revision in revisions):
            raise PerfkitError("--build has nothing to build, since neither side is a source tree")
        for name in recipe.import_paths:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise PerfkitError(f"--import-path {name}: must lie inside the tree", "give it from the tree's top")
        if any(revision.kind == "working tree" for revision in revisions) and (refusal := git.refusal(root)):
            say(f"warning: this folder is taken for the whole working tree, since {refusal}")
        self._checkouts = [root, *(revision.path for revision in revisions if revision.kind == "dir")]
        self._tools = Tools("", workspace, say, times or BuildTimes(), Cache(workspace.folder, say))
        self._installer = Installer(examine(project_python()), root, self._tools)
        on_path = folders_in_checkouts(self._installer.python, self._checkouts).values()
        self._on_path = [*map(Path, recipe.import_paths), *on_path]
        self._finder = ProjectFinder(suite, self._checkouts, self._installer.installed, self._on_path)
        self._copier = trees.Copier(self._checkouts, say, [trees.shared_path(name, root) for name in recipe.shared])
        # Names of one length make the sides' paths take the same memory. The last tree is for `_base_suites`.
        self._trees = [workspace.folder / f"{number:03}" for number in range(len(revisions) + 1)]
        pairs = zip(self._trees, revisions, strict=False)
        self._copies = {tree: self._copy(revision, tree) for tree, revision in pairs if revision.is_tree}
        self._ignored = lending.IgnoredFiles(suite, root, self._copier, [copy.files for copy in self._copies.values()])
        self._compared = self.requirements()
        self._own_suites: dict[Path, Suite | None] = {}  # by tree

    def requirements(self) -> list[Requirements]:
        """Return what each revision asks for, which is known without making its side."""
        return [copy.requirements for copy in self._copies.values()]

    def stage(self, others: Sequence[Requirements] = (), *, with_base: bool = False) -> Stage:
        """Make the sides, and with `with_base` also the first side's own benchmarks.

        `others` are the requirements of further sides that these will be compared with.
        """
        self._compared += others
        copies = list(self._copies.values())
        for copy in copies:
            self._install(copy)
        for copy in copies:
            copy.learn_computed_requirements()
        sides = [
            self._complete(self._copies[tree]) if revision.is_tree else self._side_without_tree(revision, tree)
            for tree, revision in zip(self._trees, self._revisions, strict=False)
        ]
        notes = [note for copy in copies for note in copy.notes]
        if len(copies) == len(sides) > 1 and self._are_identical(copies[0], copies[-1]):
            notes.append(Note("identical-sides", "both sides are identical: no file differs between them"))
        for name in self._recipe.import_paths:
            if not any((tree / name).is_dir() for tree in (self._root, *self._copies)):
                self._say(f"warning: --import-path {name} has no effect, since the top of the tree has no such folder")
        return Stage(sides, notes, self._base_suites(sides[0]) if with_base else None)

    def _copy(self, revision: Revision, tree: Path) -> Installation:
        files, markers = contents.of_revision(revision), self._installer.python.markers
        if revision.kind != "git" and not (self._recipe.build or self._recipe.no_build):
            projects, _ = self._finder.projects(revision, revision.path, files, markers)
            if any(project.is_compiled(files) for project in projects):
                files = {name: content for name, content in files.items() if not LEFT_OVER.search(name)}
        self._copier.copy(revision, files, tree)
        projects, requirements = self._finder.projects(revision, tree, files, markers)
        return Installation(revision, tree, files, projects, requirements, self._environment(tree), self._installer)

    def _environment(self, tree: Path) -> Environment:
        return Environment(tree.with_suffix(".env"), self._installer.python, self._installer.installed, self._checkouts)

    def _install(self, copy: Installation) -> None:
        self._tools.label = copy.revision.label
        ways_back.refuse_absolute_paths(self._suite, copy)
        all_projects = [project for one in self._copies.values() for project in one.projects]
        copy.environment.hidden = list(self._finder.installed_copies(all_projects))
        copy.provide_dependencies(self._suite, self._compared, is_isolated=self._recipe.isolated)
        main = next((one for one in copy.projects if one.folder in self._finder.folders), None)
        install_projects(copy, self._recipe, self._suite.project, main)

    def _complete(self, copy: Installation, own: Suite | None = None) -> Side:
        """Give an installed tree what it borrows from the working tree, and make its environment.

        The helpers are the working tree's, unless the revision's `own` suite is given.
        """
        revision, tree, ignored = copy.revision, copy.tree, self._ignored
        self._tools.label = revision.label
        # The builds may have told of more requirements.
        copy.provide_dependencies(self._suite, self._compared, is_isolated=self._recipe.isolated)
        in_place = ignored.built_in_place(copy, no_build=self._recipe.no_build)
        compiled = copy.compiled(in_place)
        borrows = revision.kind != "dir"
        if borrows:
            ignored.lend_to(copy, in_place)
            copy.environment.sites = [*copy.environment.sites, *ignored.lend_packages(copy, self._on_path)]
        absent_files = self._copier.mark_left_out(revision.path, tree) | (ignored.reasons if borrows else {})
        self._copier.link_shared(revision.path, tree)
        if not own and revision.kind != "working tree":
            self._own_suites[tree] = self._own_suite(tree)
        helpers, replaced = lending.lend_helpers(own or self._suite, tree, self._finder.suite_folder)
        lending.lend_named_files(self._suite, self._root, copy)
        originals = {one.revision.path for one in self._copies.values()}
        copy.environment.variables = ways_back.redirected_variables(originals, tree, ignored.names)
        return Side(
            self._place_of(copy, helpers),
            compiled=compiled,
            dependencies=copy.dependencies,
            absent_modules=copy.absent_modules,
            absent_files=absent_files,
            borrowed_files=frozenset(ignored.names if borrows else ()),
            replaced_helpers=frozenset(replaced),
        )

    def _place_of(self, copy: Installation, helpers: list[str]) -> Place:
        tree, environment, finder = copy.tree, copy.environment, self._finder
        apart = list(filter(Path.is_dir, [*(tree / folder for folder in self._recipe.import_paths), tree / BUILT]))
        folders = [*copy.built_folders, *finder.import_folders(tree, copy.projects)]
        folders += [one for one in self._on_path if tree / one not in environment.sites]
        environment.folders = list(filter(Path.is_dir, dict.fromkeys([*apart, *(tree / one for one in folders)])))
        environment.sites = [*filter(Path.is_dir, [tree / BUILT]), *environment.sites]
        here = tree / finder.suite_folder if finder.suite_folder else None
        names = {name for folder in (*environment.folders, here) if folder for name in trees.importable_names(folder)}
        names -= {helper.removesuffix(".py") for helper in helpers} | {"conftest"}
        # pytest puts the top of the tree first on the import path, where the sources would hide what was built apart.
        homes = {name: [folder] for folder in reversed(apart) for name in trees.importable_names(folder) & names}
        environment.homes = dict.fromkeys(names, (tree,)) | homes
        place = Place(
            self._suite.source.name,
            here=str(here or self._suite.folder),
            cwd=str(cwd if (cwd := tree / finder.current_folder).is_dir() else tree),
            helpers=tuple(helpers),
            root=str(tree),
            import_paths=tuple(map(str, environment.folders)),
            project=tuple(sorted(names)),
            foreign_roots=tuple(str(root) for root in (*self._checkouts, *self._trees) if root != tree),
        )
        on_path = (trees.within(Path(folder).resolve(), self._checkouts) for folder in os.get_exec_path() if folder)
        return _in_environment(place, environment, [tree / one for one in on_path if one and (tree / one).is_dir()])

    def _side_without_tree(self, revision: Revision, tree: Path) -> Side:
        place = replace(self._suite.place, suite_name=self._suite.source.name, prefer_installed=True)
        if revision.kind == "python":
            return Side(replace(place, python=str(revision.path), programs=(str(revision.path.parent),)))
        if not (release := parse(revision.label, {})):
            raise PerfkitError(f"`{revision.label}` is not a release", "write it like pypi:yarl==1.20.0")
        self._tools.label, environment = revision.label, self._environment(tree)
        environment.sites = self._installer.require([replace(release, origin="an index")])
        return Side(_in_environment(place, environment))

    def _are_identical(self, first: Installation, last: Installation) -> bool:
        """Return whether no file differs. A side that lacks a file of the suite is given that file."""
        inside, suite = self._finder.suite_folder, self._suite
        own = {(inside / name).as_posix() for name in (Path(suite.source.name).name, *suite.helpers) if inside}
        differing = {name for name, _ in first.files.items() ^ last.files.items()}
        return differing <= own & (first.files.keys() ^ last.files.keys())

    def _own_suite(self, tree: Path) -> Suite | None:
        """Return the suite as a revision has it, which is the working tree's own object if nothing in it differs."""
        suite, inside = self._suite, self._finder.suite_folder
        if inside is None or not suite.version_in:
            return suite
        try:
            own = suite.version_in(tree / inside)
        except PerfkitError:
            return None
        return suite if (own.source.text, own.helpers) == (suite.source.text, suite.helpers) else own

    def _base_suites(self, side: Side) -> BaseSuites:
        """Return the base's suites. Its own helpers need a tree of their own, since the side has the working tree's."""
        suite = self._suite
        own, newest = (self._own_suites.get(tree, suite) for tree in self._trees[:2])
        shared = replace(suite, places=(side.place,))
        if own is suite:
            own = shared
        elif own:
            if own.is_discovered or not own.helpers.items() <= suite.helpers.items():
                base = self._revisions[0]
                copy = self._copy(replace(base, label=f"{base.label} with its own benchmarks"), self._trees[-1])
                copy.requirements = self._compared[0]
                self._install(copy)
                side = self._complete(copy, replace(own, folder=copy.tree / (self._finder.suite_folder or "")))
            own = replace(own, places=(side.place,))
        return BaseSuites(shared, own, own_is_predecessor=newest is suite)


def _in_environment(place: Place, environment: Environment, programs: Sequence[Path] = ()) -> Place:
    """Create the environment, and return the place as it is inside that."""
    replaced = {name.partition(".")[0] for name in environment.create()}
    own, *others = environment.program_path
    return replace(
        place,
        python=environment.base.path,
        own_python=str(environment.python),
        replaced=tuple(sorted(replaced)),
        programs=(own, *map(str, programs), *others),
    )
