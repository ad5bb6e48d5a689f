"""Which projects of a tree a suite uses, and so which are installed on a side."""

import glob
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit.protocol.registry import BACKENDS
from perfkit.sides.packages import Package
from perfkit.sides.projects import Project, is_own, projects_in, text_of
from perfkit.sides.requirements import Requirements
from perfkit.sides.revisions import Revision
from perfkit.sides.trees import importable_names, within
from perfkit.suite.loading import bundled_suites
from perfkit.suite.model import Suite

_NAMES_MODULES = re.compile(r"\bfrom \w+(?=[\w.]* import )|(?<![\w.] )\bimport [\w., ]+|\brequires *= *\[[^]]*]")
_COMMON_NAMES = {"setup", "tests", "conftest"}


def modules_named_by(suite: Suite) -> set[str]:
    """Return the modules that the suite or its helpers import, and the backends that it names."""
    texts = [suite.source.text, *(text_of(suite.folder / name) for name in suite.helpers if name.endswith(".py"))]
    imported = re.findall(r"\w+", " ".join(_NAMES_MODULES.findall("\n".join(texts))))
    return set(imported) | (set(re.findall(r"\w+", suite.source.text)) & BACKENDS.keys())


class ProjectFinder:
    """Finds the projects that a suite uses in the tree of a side, and the folders that they are imported from."""

    def __init__(
        self, suite: Suite, checkouts: Collection[Path], installed: Mapping[str, Package], on_path: Collection[Path]
    ) -> None:
        """`checkouts` are the user's folders that the sides stand in for, and `installed` are the user's packages.

        `on_path` are the folders that the user has put on the import path, from the top of the tree.
        """
        self._checkouts, self._installed = checkouts, installed
        self.suite_folder = None if suite.origin in bundled_suites() else within(suite.folder, checkouts)
        self.current_folder = within(Path.cwd().resolve(), checkouts) or Path()
        starts = (self.suite_folder or self.current_folder, self.current_folder)
        above = (folder for start in starts for folder in (start, *start.parents))
        # The main project is in the first of these folders that has one.
        self.folders = list(dict.fromkeys([*suite.project.subfolders, *above]))
        self._named = modules_named_by(suite)
        named_files = (within(Path(os.path.normpath(suite.folder / name)), checkouts) for name in suite.named_files)
        self._scripts = [path for path in named_files if path and path.suffix == ".py"]
        # Code with no packaging may keep its requirements in its own folder, or in one above that.
        with_code = (*on_path, *(path.parent for path in self._scripts), *map(Path, sorted(self._named)))
        self._code_folders = [folder for start in with_code for folder in (start, *start.parents)]

    def installed_copies(self, projects: Collection[Project]) -> dict[Package, Path | None]:
        """Return the user's packages that are these projects or come from a checkout, each with its folder if known."""
        names, copies = {project.name for project in projects}, {}
        for name, package in self._installed.items():
            folder = package.source_folder and within(package.source_folder, self._checkouts)
            if name in names or (folder and any(project.folder == folder for project in projects)):
                copies[package] = folder
        return copies

    def projects(
        self, revision: Revision, tree: Path, files: Collection[str], markers: Mapping[str, str]
    ) -> tuple[list[Project], Requirements]:
        """Return the projects to install, and what they and the folders above the suite ask for.

        The main project comes first. Another one is used if the user has it, or a used one or the suite asks for it.
        The remaining ones in pure Python come last, since installing them without a build costs nothing.
        """
        try:
            return self._choose(tree, files, revision.path, markers)
        except (AttributeError, TypeError, ValueError) as error:
            problem = f"a packaging or lock file of {revision.label} has a value of the wrong kind ({error})"
            raise PerfkitError(problem, "see whether pip or uv can install the project") from None

    def _choose(
        self, tree: Path, files: Collection[str], original: Path, markers: Mapping[str, str]
    ) -> tuple[list[Project], Requirements]:
        found = {project.folder: project for project in projects_in(tree, files) if project.is_package}
        chosen = [found[folder] for folder in self.folders if folder in found]
        local = set(self.installed_copies(found.values()).values())
        patterns = [
            (folder / pattern).as_posix()
            for folder in self.folders
            for pattern in Project(tree, folder).setting("tool.uv.workspace.members") or ()
        ]
        members = {Path(os.path.normpath(path)) for pattern in patterns for path in glob.glob(pattern, root_dir=tree)}
        named = self._named
        unpackaged = [Project(tree, one) for one in self._code_folders if one not in found and (tree / one).is_dir()]
        while True:
            places = dict.fromkeys([*(Project(tree, folder) for folder in self.folders), *chosen, *unpackaged])
            asked = Requirements(list(places), original, markers)
            for script in self._scripts:  # a tree that lacks a script will be given the user's
                asked.add_script((tree if (tree / script).exists() else original) / script)
            urls = {ask.url for name in asked.names for ask in asked.asks_for(name)}
            names = {project.name for project in chosen} - {""}
            others: dict[object, Project] = {}  # of two with one name, the first counts
            for folder, project in found.items():
                is_ours = is_own(folder) or folder in local | members or project.path.as_uri() in urls
                if is_ours and project not in chosen and project.name not in names:
                    others.setdefault(project.name or folder, project)
            used = [
                project
                for project in others.values()
                if project.name in self._installed.keys() | asked.required
                or project.folder in local
                or any(named & importable_names(tree / folder) - _COMMON_NAMES for folder in project.import_folders)
            ]
            if not used:
                spare = (replace(one, is_spare=True) for one in others.values() if not one.is_compiled(files))
                return [*chosen, *spare], asked
            chosen += used

    def import_folders(self, tree: Path, projects: Collection[Project]) -> list[Path]:
        """Return the folders that hold the projects' packages, and those of a tree with no packaging."""
        unpackaged = (Project(tree, folder) for folder in self.folders)
        tops = [one for one in unpackaged if one.folder in (self.current_folder, Path()) or one.has_packaging_file]
        folders = (folder for project in (*projects, *tops) for folder in project.import_folders)
        return [folder for folder in dict.fromkeys(folders) if (tree / folder).is_dir()]
