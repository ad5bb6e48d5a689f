"""Making the sides of a comparison: each a private copy of the project, installed in a thin environment of its own."""

import filecmp
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from perfkit._cache import Cache
from perfkit._errors import PerfkitError
from perfkit._quantities import listed
from perfkit.processes.interpreters import examine, project_python
from perfkit.processes.workspace import Workspace
from perfkit.protocol.specs import Place
from perfkit.results.model import Note
from perfkit.settings import Recipe
from perfkit.sides import contents, git, trees
from perfkit.sides.building import binaries
from perfkit.sides.building.builder import BUILT, LEFT_OVER
from perfkit.sides.contents import Contents
from perfkit.sides.dependencies import Installer
from perfkit.sides.environments import Environment, folders_in_checkouts
from perfkit.sides.ignored_files import IgnoredFiles
from perfkit.sides.installation import Installation
from perfkit.sides.project_finder import ProjectFinder
from perfkit.sides.projects import Project
from perfkit.sides.requirements import Requirements, parse
from perfkit.sides.revisions import Revision, working_root
from perfkit.sides.side import Side
from perfkit.sides.tools import BuildTimes, Tools
from perfkit.suite.existing import may_be_under_test
from perfkit.suite.model import BaseSuites, Suite

_STATES_REQUIREMENTS = re.compile(r"\.(toml|lock|cfg|txt)$|(^|/)(setup|__init__)\.py$")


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
    def __init__(
        self,
        suite: Suite,
        revisions: Sequence[Revision],
        recipe: Recipe,
        workspace: Workspace,
        say: Callable[[str], None],
        times: BuildTimes | None = None,
    ) -> None:
        self._suite, self._revisions, self._recipe, self._folder = suite, revisions, recipe, workspace.folder
        self._root = root = working_root(suite)
        self._checkouts = [root, *(revision.path for revision in revisions if revision.kind == "dir")]
        self._tools = Tools("", workspace, say, times or BuildTimes(), Cache(workspace.folder, say))
        self._installer = Installer(examine(project_python()), root, self._tools)
        self._finder = ProjectFinder(suite, self._checkouts, self._installer.installed)
        self._copier = trees.Copier(self._checkouts, say, [trees.shared_path(name, root) for name in recipe.shared])
        self._own_suites: dict[Path, Suite | None] = {}  # by tree
        for name in recipe.import_paths:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise PerfkitError(f"--import-path {name}: must lie inside the tree", "give it from the tree's top")

    def requirements(self) -> list[Requirements]:
        """Return what each revision asks for, without making its side."""
        return [self._copy(*numbered, _STATES_REQUIREMENTS).requirements for numbered in enumerate(self._revisions)]

    def stage(self, others: Sequence[Requirements] = (), *, with_base: bool = False) -> Stage:
        """Make the sides, and with `with_base` also the first side's own benchmarks.

        `others` are the requirements of further sides that these will be compared with.
        """
        revisions, recipe, say = self._revisions, self._recipe, self._tools.say
        if recipe.build and not any(revision.is_tree for revision in revisions):
            raise PerfkitError("--build has nothing to build, since neither side is a source tree")
        if any(revision.kind == "working tree" for revision in revisions) and (refusal := git.refusal(self._root)):
            say(f"warning: this folder is taken for the whole working tree, since {refusal}")
        by_number = {
            number: self._copy(number, revision) for number, revision in enumerate(revisions) if revision.is_tree
        }
        copies, sides, fresh = list(by_number.values()), [], set[Path]() if recipe.rebuild else None
        compared = [*others, *(copy.requirements for copy in copies)]
        installed_copies = self._finder.installed_copies([one for copy in copies for one in copy.projects])
        ignored = IgnoredFiles(self._suite, self._root, self._copier, [copy.files for copy in copies])
        all_trees = list(map(self._tree, [*by_number, len(revisions)]))  # the last is for the base's own benchmarks

        def install(copy: Installation) -> None:
            self._tools.label, copy.environment.hidden = copy.revision.label, list(installed_copies)
            copy.provide_dependencies(self._suite, compared, is_isolated=recipe.isolated)
            main = next((one for one in copy.projects if one.folder in self._finder.folders), None)
            copy.install_projects(recipe, self._suite.project, main, fresh)

        def complete(copy: Installation, own: Suite | None = None) -> Side:
            copy.provide_dependencies(self._suite, compared, is_isolated=recipe.isolated)  # builds may have told more
            return self._side_of(copy, ignored, [tree for tree in all_trees if tree != copy.tree], own)

        for copy in copies:
            install(copy)
        for copy in copies:
            copy.learn_computed_requirements()
        for number, revision in enumerate(revisions):
            self._tools.label = revision.label
            sides.append(complete(by_number[number]) if number in by_number else self._side_without_tree(number))
        notes = [note for copy in copies for note in copy.notes]
        if len(copies) == len(revisions) > 1 and self._are_identical(copies[0], copies[-1]):
            notes.append(Note("identical-sides", "both sides are identical: no file differs between them"))
        for name in recipe.import_paths:
            if not any((tree / name).is_dir() for tree in (self._root, *(copy.tree for copy in copies))):
                say(f"warning: --import-path {name} has no effect, since the top of the tree has no such folder")

        def place_apart(own: Suite) -> Place:
            copy = self._copy(
                len(revisions), replace(revisions[0], label=f"{revisions[0].label} with its own benchmarks")
            )
            copy.requirements = copies[0].requirements
            install(copy)
            return complete(copy, replace(own, folder=copy.tree / (self._finder.suite_folder or ""))).place

        return Stage(sides, notes, self._base_suites(sides[0], place_apart) if with_base else None)

    def _are_identical(self, first: Installation, last: Installation) -> bool:
        """Return whether no file differs. A file of the suite's that one side lacks is given to it, so it is alike."""
        inside, suite = self._finder.suite_folder, self._suite
        own = {(inside / name).as_posix() for name in (Path(suite.source.name).name, *suite.helpers) if inside}
        differing = {name for name, _ in first.files.items() ^ last.files.items()}
        return differing <= own & (first.files.keys() ^ last.files.keys())

    def _tree(self, number: int) -> Path:
        return self._folder / f"{number:03}"  # names of one length, so that the sides' paths take the same memory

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

    def _base_suites(self, side: Side, place_apart: Callable[[Suite], Place]) -> BaseSuites:
        """Return the base's suites. Its own helpers need a tree of their own, since the side has the working tree's."""
        suite, (own, newest) = self._suite, (self._own_suites.get(self._tree(n), self._suite) for n in (0, 1))
        shared = replace(suite, places=(side.place,))
        if own is suite:
            own = shared
        elif own:
            needs_tree = own.is_discovered or not own.helpers.items() <= suite.helpers.items()
            own = replace(own, places=(place_apart(own) if needs_tree else side.place,))
        return BaseSuites(shared, own, own_is_predecessor=newest is suite)

    def _environment(self, number: int) -> Environment:
        return Environment(
            self._folder / f"{number:03}.env", self._installer.python, self._installer.installed, self._checkouts
        )

    def _copy(self, number: int, revision: Revision, only: re.Pattern[str] | None = None) -> Installation:
        tree, files = self._tree(number), contents.of_revision(revision)
        if revision.kind != "git" and not (self._recipe.build or self._recipe.no_build):
            projects, _ = self._projects_in(revision.path, files, revision)
            if any(project.is_compiled(files) for project in projects):
                files = {name: content for name, content in files.items() if not LEFT_OVER.search(name)}
        self._copier.copy(revision, [name for name in files if not only or only.search(name)], tree)
        projects, requirements = self._projects_in(tree, files, revision)
        return Installation(revision, tree, files, projects, requirements, self._environment(number), self._installer)

    def _projects_in(self, tree: Path, files: Contents, revision: Revision) -> tuple[list[Project], Requirements]:
        try:
            return self._finder.projects(tree, files, revision.path, self._installer.python.markers)
        except (AttributeError, TypeError, ValueError) as error:
            problem = f"a packaging or lock file of {revision.label} has a value of the wrong kind ({error})"
            raise PerfkitError(problem, "see whether pip or uv can install the project") from None

    def _side_without_tree(self, number: int) -> Side:
        revision, environment = self._revisions[number], self._environment(number)
        place = replace(self._suite.place, suite_name=self._suite.source.name, prefer_installed=True)
        if revision.kind == "python":
            return Side(replace(place, python=str(revision.path), programs=(str(revision.path.parent),)))
        release = parse(revision.label, {})
        assert release
        environment.sites = self._installer.require([replace(release, origin="an index")])
        return Side(_in_environment(place, environment))

    def _side_of(self, copy: Installation, ignored: IgnoredFiles, other_trees: list[Path], own: Suite | None) -> Side:
        """Complete an installed tree with the ignored files and the helpers, and make its environment.

        The helpers are the working tree's, unless the revision's `own` suite is given.
        """
        revision, tree, in_place = copy.revision, copy.tree, []
        if revision.kind == "working tree" and not copy.is_built:
            in_place = ignored.in_packages
        elif revision.kind == "git" and self._recipe.no_build:
            in_place = binaries.that_fit(self._root, ignored.in_packages, copy.files)
        compiled = binaries.account_for(copy, in_place)
        is_complete = revision.kind == "dir"  # a directory borrows nothing
        if not is_complete and (lent := ignored.copy_into(tree, copy.files, in_place)) and revision.kind == "git":
            message = f"git ignores {listed(lent)}, so {revision.label} borrowed the working tree's generated copy"
            copy.notes.append(Note("generated-files", message))
        absent_files = self._copier.mark_left_out(revision.path, tree) | ({} if is_complete else ignored.reasons)
        self._copier.link_shared(revision.path, tree)
        if not own and revision.kind != "working tree":
            self._own_suites[tree] = self._own_suite(tree)
        helpers, replaced = self._copy_helpers(tree, own or self._suite)
        self._lend_named_files(copy)
        return Side(
            self._place_of(copy, helpers, other_trees),
            compiled=compiled,
            dependencies=copy.dependencies,
            absent_modules=copy.absent_modules,
            absent_files=absent_files,
            borrowed_files=frozenset(() if is_complete else ignored.names),
            replaced_helpers=frozenset(replaced),
        )

    def _place_of(self, copy: Installation, helpers: list[str], other_trees: list[Path]) -> Place:
        tree, environment, finder = copy.tree, copy.environment, self._finder
        apart = list(filter(Path.is_dir, [*(tree / folder for folder in self._recipe.import_paths), tree / BUILT]))
        folders = [*copy.built_folders, *finder.import_folders(tree, copy.projects)]
        folders += folders_in_checkouts(environment.base, self._checkouts).values()
        environment.folders = list(filter(Path.is_dir, dict.fromkeys([*apart, *(tree / one for one in folders)])))
        environment.sites = [*filter(Path.is_dir, [tree / BUILT]), *environment.sites]
        here = tree / finder.suite_folder if finder.suite_folder else None
        names = set[str]().union(*map(trees.importable_names, filter(None, [*environment.folders, here])))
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
            foreign_roots=tuple(map(str, [*self._checkouts, *other_trees])),
        )
        on_path = (trees.within(Path(folder).resolve(), self._checkouts) for folder in os.get_exec_path() if folder)
        return _in_environment(place, environment, [tree / one for one in on_path if one and (tree / one).is_dir()])

    def _lend_named_files(self, copy: Installation) -> None:
        """Give a tree the scripts and data that the command names and that it lacks, as the working tree has them."""
        for name in self._suite.named_files:
            original = Path(os.path.normpath(self._suite.folder / name))
            if not (inside := trees.within(original, [self._root])) or os.path.lexists(copy.tree / inside):
                continue
            # A program or an ignored file may have been made from the working tree's code.
            is_data = not os.access(original, os.X_OK) and not git.is_ignored(self._root, inside)
            if (is_data or original.suffix in (".py", ".sh")) and trees.make_room(copy.tree, inside):
                trees.copy_file(os.path.realpath(original), str(copy.tree / inside))
                self._tools.say(f"{copy.revision.label} has no {name}, so it gets yours")

    def _copy_helpers(self, tree: Path, suite: Suite) -> tuple[list[str], list[str]]:
        """Give the tree a suite's helpers. Return their names, and those that may be code under test too."""
        if (inside := self._finder.suite_folder) is None:
            return list(suite.helpers), []
        (tree / inside).mkdir(parents=True, exist_ok=True)
        helpers, replaced = [], []
        for name in suite.helpers:
            own, working = tree / inside / name, suite.folder / name
            doubt = suite.is_discovered and own.is_file() and may_be_under_test(suite.folder, name)
            if doubt == "in a package":
                continue
            helpers.append(name)
            replaced += [name] if doubt and not filecmp.cmp(own, working, shallow=False) else []
            if own != working and trees.make_room(tree, inside / name):
                trees.copy_file(os.path.realpath(working), str(own))
        return helpers, replaced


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
