"""Which projects of a tree a suite uses, and so which are installed on a side."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from perfkit.sides.packages import Package
from perfkit.sides.projects import Project, is_own, projects_in
from perfkit.sides.requirements import Requirements
from perfkit.sides.trees import within
from perfkit.suite.loading import bundled_suites
from perfkit.suite.model import Suite


class Selection:
    def __init__(self, suite: Suite, checkouts: Collection[Path], installed: Mapping[str, Package]) -> None:
        """`checkouts` are the user's folders that the sides stand in for, and `installed` are the user's packages."""
        self._checkouts, self._installed = checkouts, installed
        self.suite_folder = None if suite.origin in bundled_suites() else within(suite.folder, checkouts)
        self.current_folder = within(Path.cwd().resolve(), checkouts) or Path()
        starts = (self.suite_folder or self.current_folder, self.current_folder)
        above = (folder for start in starts for folder in (start, *start.parents))
        # The main project is in the first of these folders that has one.
        self.folders = list(dict.fromkeys([*suite.project.subfolders, *above]))

    def installed_copies(self, projects: Collection[Project]) -> dict[Package, Path | None]:
        """Return the user's packages that are these projects or come from a checkout, each with its folder if known."""
        names, copies = {project.name for project in projects}, {}
        for name, package in self._installed.items():
            folder = package.source_folder and within(package.source_folder, self._checkouts)
            if name in names or (folder and any(project.folder == folder for project in projects)):
                copies[package] = folder
        return copies

    def projects(
        self, tree: Path, files: Collection[str], original: Path, markers: Mapping[str, str]
    ) -> tuple[list[Project], Requirements]:
        """Return the projects to install, and what they and the folders above the suite ask for.

        The main project comes first. Another one is installed if the user has it, it is required, or that is free.
        """
        found = {project.folder: project for project in projects_in(tree, files) if project.is_package}
        chosen = [found[folder] for folder in self.folders if folder in found]
        local = set(self.installed_copies(found.values()).values())
        patterns = [
            (folder / pattern).as_posix()
            for folder in self.folders
            for pattern in Project(tree, folder).setting("tool.uv.workspace.members") or ()
        ]
        members = {Path(os.path.relpath(path, tree)) for pattern in patterns for path in tree.glob(pattern)}
        while True:
            places = dict.fromkeys([*(Project(tree, folder) for folder in self.folders), *chosen])
            asked = Requirements(list(places), original, markers)
            urls = {ask.url for name in asked.names for ask in asked.asks_for(name)}
            names, before = {project.name for project in chosen}, len(chosen)
            for project in [one for one in found.values() if one not in chosen]:
                is_named = project.folder in local | members or project.path.as_uri() in urls
                is_wanted = project.name in self._installed or project.name in asked.required or project.folder in local
                is_free = project.is_static and not project.is_compiled(files)
                is_ours = is_named or is_own(project.folder)
                if is_ours and (is_wanted or is_free) and (not project.name or project.name not in names):
                    chosen.append(project)
                    names.add(project.name)
            if len(chosen) == before:
                return chosen, asked

    def import_folders(self, tree: Path, projects: Collection[Project]) -> list[Path]:
        """Return the folders that hold the projects' packages, and those of a tree with no packaging."""
        unpackaged = (Project(tree, folder) for folder in self.folders)
        tops = [one for one in unpackaged if one.folder in (self.current_folder, Path()) or one.has_packaging_file]
        folders = (folder for project in (*projects, *tops) for folder in project.import_folders)
        return [folder for folder in dict.fromkeys(folders) if (tree / folder).is_dir()]
