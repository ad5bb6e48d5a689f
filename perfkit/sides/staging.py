"""Laying out the sides of a comparison: each its own tree, built if need be, with the working tree's helpers."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from perfkit._cache import Cache
from perfkit._errors import PerfkitError
from perfkit._quantities import format_bytes, listed
from perfkit.processes.interpreters import Interpreter, examine, project_python
from perfkit.processes.workspace import Workspace
from perfkit.protocol.specs import Place
from perfkit.results import masking
from perfkit.results.model import Note
from perfkit.settings import Recipe
from perfkit.sides import binaries, contents, git, projects, trees
from perfkit.sides.building.commands import CommandBuilder
from perfkit.sides.building.wheels import BUILT, LEFT_OVER, WheelBuilder
from perfkit.sides.contents import Contents
from perfkit.sides.environments import Environments, top_modules
from perfkit.sides.ignored_files import IgnoredFiles
from perfkit.sides.revisions import Revision, working_root
from perfkit.sides.side import Compiled
from perfkit.sides.tools import BuildTimes, Tools
from perfkit.sides.trees import within
from perfkit.suite.loading import bundled_suites
from perfkit.suite.model import Suite


@dataclass(frozen=True)
class Staged:
    place: Place
    python: str
    compiled: Compiled = field(default_factory=Compiled)


@dataclass
class Stage:
    sides: list[Staged]
    notes: list[Note]
    requirements: list[set[str]]  # of each tree that runs in the shared environment


def stage(
    suite: Suite,
    revisions: Sequence[Revision],
    recipe: Recipe,
    workspace: Workspace,
    say: Callable[[str], None],
    times: BuildTimes | None = None,
) -> Stage:
    tools = Tools("", workspace, say, times or BuildTimes(), Cache(workspace.folder, say))
    return _Stager(suite, revisions, recipe, tools).stage()


def note_requirements(first: set[str], last: set[str]) -> list[Note]:
    old, now = (listed(sorted(only)) or "nothing" for only in (first - last, last - first))
    message = (
        f"the sides require different packages ({old} → {now}), but one environment serves both, so that change was "
        "not measured; --isolated gives each side its own"
    )
    return [Note("requirements-differ", masking.mask(message))] if first != last else []


class _Stager:
    def __init__(self, suite: Suite, revisions: Sequence[Revision], recipe: Recipe, tools: Tools) -> None:
        self._suite, self._revisions, self._recipe, self._tools = suite, revisions, recipe, tools
        self._root = root = working_root(suite)
        self._originals = [root, *(revision.path for revision in revisions if revision.kind == "dir")]
        self._inside = None if suite.origin in bundled_suites() else within(suite.folder, self._originals)
        self._cwd = within(Path.cwd().resolve(), self._originals) or Path()
        # The project's folder is one of these: asv's `repo_subdir`, or one above the suite or the current folder.
        starts = (self._inside or self._cwd, self._cwd)
        above = [*suite.project.subfolders, *(folder for start in starts for folder in (start, *start.parents))]
        self._above = list(dict.fromkeys(above))
        self._folders = _import_folders(self._projects_in(root), self._cwd, recipe.import_paths)
        self._copier = trees.Copier(self._originals, tools.say, [_shared_path(name, root) for name in recipe.shared])
        self._ignored, self._cache = IgnoredFiles(suite, root, self._copier), tools.cache
        self._fresh: set[str] | None = set() if recipe.rebuild else None
        self._stage = Stage([], [], [])
        self._digests: list[str] = []

    @cached_property
    def _python(self) -> Interpreter:
        return examine(project_python())

    def _projects_in(self, tree: Path) -> list[Path]:
        having = (f for f in self._above if any((tree / f / name).exists() for name in projects.PROJECT_FILES))
        return [*self._suite.project.subfolders, *having]

    def stage(self) -> Stage:
        revisions, stage, say = self._revisions, self._stage, self._tools.say
        # Names of one length, so that the sides' paths take the same memory.
        copies = {n: self._tools.workspace.folder / f"{n:03}" for n, one in enumerate(revisions) if one.is_tree}
        if self._recipe.build and not copies:
            raise PerfkitError("--build has nothing to build, since neither side is a source tree")
        if any(revision.kind == "working tree" for revision in revisions) and (refusal := git.refusal(self._root)):
            say(f"warning: this folder is taken for the whole working tree, since {refusal}")
        for number, revision in enumerate(revisions):
            stage.sides.append(self._tree(revision, copies[number]) if revision.is_tree else self._installed(revision))
        if len(self._digests) == len(revisions) > 1 and len(set(self._digests)) == 1:
            stage.notes.append(Note("identical-sides", "both sides are identical: no file differs between them"))
        if left_out := sorted(self._copier.left_out):
            flags = shlex.join(word for name in left_out for word in ("--share", name))
            message = (
                f"the sides lack {listed(left_out)}, since at most {format_bytes(trees.DATA_LIMIT)} of data from "
                f"outside a revision is copied; if the benchmarks need that data and only read it, add `{flags}`"
            )
            stage.notes.append(Note("data-left-out", message))
        if stage.requirements:
            stage.notes += note_requirements(stage.requirements[0], stage.requirements[-1])
        for name in self._recipe.import_paths:
            if not any((tree / name).is_dir() for tree in (self._root, *copies.values())):
                say(f"warning: --import-path {name} has no effect, since the top of the tree has no such folder")
        project = set().union(*(stage.sides[number].place.project for number in copies))
        for number, tree in copies.items():
            others = tuple(str(other) for other in (*self._originals, *copies.values()) if other != tree)
            place = replace(stage.sides[number].place, project=tuple(sorted(project)), foreign_roots=others)
            stage.sides[number] = replace(stage.sides[number], place=place)
        return stage

    def _environments(self, revision: Revision, python: Interpreter) -> Environments:
        return Environments(python, self._cache, replace(self._tools, label=revision.label))

    def _installed(self, revision: Revision) -> Staged:
        suite = self._suite
        place = Place(suite.source.name, str(suite.folder), str(Path.cwd()), (*suite.helpers,), prefer_installed=True)
        if revision.kind == "python":
            return Staged(place, str(revision.path))
        environments = self._environments(revision, self._python)
        python = environments.isolated([revision.label, *environments.needed_by(suite, ())])
        # Wherever pytest or a benchmark puts the checkout on the import path, these come from the release.
        own = top_modules(python.packages()[canonicalize_name(Requirement(revision.label).name)])
        return Staged(replace(place, project=(*sorted(own),), import_paths=(*python.package_folders,)), python.path)

    def _tree(self, revision: Revision, tree: Path) -> Staged:
        suite, recipe, inside = self._suite, self._recipe, self._inside
        files = contents.of_revision(revision)
        if revision.kind == "git":
            self._copier.copy(revision, files, tree, is_final=not recipe.build)
        folder = projects.compiled_project(tree if revision.kind == "git" else revision.path, self._above, files)
        makes_wheel = folder is not None and not (recipe.build or recipe.no_build)
        if revision.kind != "git":
            if makes_wheel:
                files = {name: content for name, content in files.items() if not LEFT_OVER.search(name)}
            elif revision.kind == "working tree" and not recipe.build:
                files |= contents.built_in_place(revision.path)
            self._copier.copy(revision, files, tree, is_final=not recipe.build)
        own_files = [(inside / name).as_posix() for name in (Path(suite.source.name).name, *suite.helpers) if inside]
        self._digests.append(contents.digest(files, without=[*own_files, *self._ignored.generated]))
        python, folders = self._prepare(revision, files, tree, folder if makes_wheel else None)
        is_built = makes_wheel or bool(recipe.build)
        if recipe.no_build and revision.kind == "git":
            binaries.lend(self._root, files, tree)
        compiled = binaries.account_for(revision, files, tree, needs_build=folder is not None, is_built=is_built)
        self._stage.notes += self._ignored.copy_into(revision, files, tree)
        self._copier.link_shared(revision.path, tree)
        if inside:
            _copy_helpers(suite, tree, inside)
        place = Place(
            suite.source.name,
            here=str(tree / inside if inside else suite.folder),
            cwd=str(tree / self._cwd if (tree / self._cwd).is_dir() else tree),
            helpers=tuple(suite.helpers),
            root=str(tree),
            import_paths=tuple(str(tree / folder) for folder in folders if (tree / folder).is_dir()),
            project=tuple(self._names_in(tree, folders)),
            programs=tuple(map(str, [*tree.glob(f"{BUILT}/bin"), *tree.glob(f"{BUILT}/Scripts")])),
        )
        return Staged(place, python, compiled)

    def _prepare(
        self, revision: Revision, files: Contents, tree: Path, wheel_of: Path | None
    ) -> tuple[str, list[Path]]:
        """Make the side's environment and build it. Gives its interpreter, and the folders to import from."""
        recipe, folders, tools = self._recipe, self._folders, replace(self._tools, label=revision.label)
        project = next((tree / folder for folder in (wheel_of, *self._projects_in(tree)) if folder), tree)
        if not recipe.isolated:
            self._stage.requirements.append(projects.visible_requirements(project))
            if not (recipe.build or wheel_of):
                return project_python(), folders
        python = self._python
        if recipe.isolated:
            environments = self._environments(revision, python)
            needed = environments.needed_by(self._suite, self._names_in(tree, folders))
            python = environments.isolated(needed, project)
        if recipe.build:
            CommandBuilder(recipe.build, python, self._cache, tools).build(revision, files, tree, self._fresh)
        elif wheel_of:
            environments = self._environments(revision, python)
            builder = WheelBuilder(self._suite.project, self._root, self._cache, environments, tools)
            folders = list(dict.fromkeys([builder.build(revision, files, tree, wheel_of, self._fresh), *folders]))
        return python.path, folders

    def _names_in(self, tree: Path, folders: list[Path]) -> set[str]:
        """What a side could supply. Anything of these names from elsewhere is somebody else's copy."""
        searched = [tree / folder for folder in (*folders, self._inside) if folder]
        names = set().union(*(trees.importable_names(f) | trees.namespace_packages(f) for f in searched))
        return names - {helper.removesuffix(".py") for helper in self._suite.helpers}


def _shared_path(given: str, root: Path) -> str:
    """Return a path of `--share` from the top of the tree. It may be given from there, or from the current folder."""
    options = (Path(os.path.normpath(start / given)) for start in (root, Path.cwd().resolve()))
    if not (path := next(filter(os.path.lexists, options), None)):
        raise PerfkitError(f"--share {given}: no such file or folder")
    if path == root or not path.is_relative_to(root):
        raise PerfkitError(f"--share {given}: must lie inside the project", "paths outside it can be used as they are")
    name = path.relative_to(root).as_posix()
    if not path.is_symlink() and git.top_level(root) and git.list_files(root, "--", f":(literal){name}"):
        raise PerfkitError(f"--share {given}: git tracks files there, so each side must have its own version of them")
    return name


def _copy_helpers(suite: Suite, tree: Path, inside: Path) -> None:
    (tree / inside).mkdir(parents=True, exist_ok=True)
    for name in suite.helpers:
        if trees.make_room(tree, inside / name):
            trees.copy_file(os.path.realpath(suite.folder / name), str(tree / inside / name))


def _import_folders(projects: list[Path], cwd: Path, extra: Sequence[str]) -> list[Path]:
    """The tree's top, and in a repository of several projects the one that holds the suite; each with its src/."""
    for name in extra:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise PerfkitError(f"--import-path {name}: must lie inside the tree", "give it from the tree's top")
    tops = [*projects, cwd, Path()]
    return list(dict.fromkeys([*map(Path, extra), *(folder for top in tops for folder in (top / "src", top))]))
