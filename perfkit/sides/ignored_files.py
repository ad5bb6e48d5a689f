"""Files that git ignores, which every side gets from the working tree: generated version files, and data."""

import os
import re
from functools import cached_property
from pathlib import Path

from perfkit.results.model import Note
from perfkit.sides import contents, git, trees
from perfkit.sides.revisions import Revision
from perfkit.suite.loading import bundled_suites
from perfkit.suite.model import Suite

# What packaging tools write at install time. They say nothing of speed, and a checkout cannot import without them.
_GENERATED = re.compile(r"(_*(git_|scm_|build_)?version(_info|_meson)?_*|_+build_?info_*|__config__|__about__)\.py")
# Copying these would have an old revision run the working tree's code.
_CODE = re.compile(r"\.(py[cod]?|so(\.\d+)*|dylib|dll|exe|[oa]|obj|lib|jar|class|wasm|ptx|cubin|whl|egg)$")
_PROGRAM_HEADERS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"#!")
_BUILD_FOLDER = re.compile(r"_?build(dir|[-_.].*)?|cmake-build.*|dist|target|.*\.(egg|dist)-info")


class IgnoredFiles:
    def __init__(self, suite: Suite, root: Path, copier: trees.Copier) -> None:
        self._suite, self._root, self._copier = suite, root, copier
        self._in_git = git.top_level(root) is not None

    @cached_property
    def generated(self) -> list[str]:
        if not self._in_git:
            return []
        ignored = (name for name in contents.ignored_code(self._root) if _GENERATED.fullmatch(Path(name).name))
        return [*ignored, *contents.untracked(self._root, "*/_version.py")]

    def copy_into(self, revision: Revision, files: contents.Contents, tree: Path) -> list[Note]:
        """A directory is complete as it stands, and borrows nothing."""
        if revision.kind == "dir" or not self._in_git:
            return []
        pending, done = set(self._data), set[str]()
        links = [name for name, content in files.items() if content.startswith(contents.LINK)]
        # What is copied may hold links to further ignored files.
        while pending := (pending | self._targets_of(links, tree)) - done:
            wanted = [name for name in pending if not any(map(_BUILD_FOLDER.fullmatch, self._folders_of(name)))]
            self._copier.copy_data({name: self._root / name for name in wanted}, self._root, tree, _is_data)
            done |= pending
            links += [*pending, *(n for name in wanted if (tree / name).is_dir() for n in contents.walk(tree, name))]
        copied = [name for name in self.generated if (tree / name).parent.is_dir() and self._copy(name, tree)]
        message = f"{revision.label} has no {', '.join(copied)}, so it borrowed the working tree's generated copy"
        return [Note("generated-files", message)] if copied else []

    def _targets_of(self, links: list[str], tree: Path) -> set[str]:
        """Return the ignored paths to which these links lead, as far as the tree lacks them."""
        dangling = [tree / name for name in links if not os.path.exists(tree / name) and (tree / name).is_symlink()]
        targets = {Path(os.path.relpath(os.path.realpath(link), tree)) for link in dangling}
        return {name for name in self._ignored if any(target.is_relative_to(name) for target in targets)}

    def _folders_of(self, name: str) -> list[str]:
        return name.split("/") if (self._root / name).is_dir() else []

    def _copy(self, name: str, tree: Path) -> bool:
        """Whether it did: what the side has, or its build made, stays."""
        if os.path.lexists(tree / name) or not trees.make_room(tree, name):
            return False
        trees.copy_file(os.path.realpath(self._root / name), str(tree / name))
        return True

    @cached_property
    def _ignored(self) -> list[str]:
        return contents.ignored(self._root)

    @cached_property
    def _data(self) -> list[str]:
        """What lies beside or below the suite, and what the suite or a helper mentions by name anywhere else."""
        suite = self._suite
        if suite.origin in bundled_suites():
            return []
        sources = [(suite.folder / name).read_text(errors="replace") for name in suite.helpers if name.endswith(".py")]
        words = set(re.findall(r"""(?<=["'/ =])[\w.-]+(?=["'/ ])""", "\n".join([suite.source.text, *sources])))
        return [name for name in self._ignored if Path(name).name in words or self._is_beside_suite(name)]

    def _is_beside_suite(self, name: str) -> bool:
        """What is ignored inside a package was probably generated from that package's code."""
        path, here = self._root / name, self._suite.folder
        if here.is_relative_to(path):
            return True
        if not path.is_relative_to(here) or path.name.startswith("."):
            return False
        return not any((here / folder / "__init__.py").exists() for folder in path.relative_to(here).parents[:-1])


def _is_data(path: Path) -> bool:
    if _CODE.search(path.name):
        return False
    if path.is_file() and os.access(path, os.X_OK):  # on some file systems every file is executable
        with open(path, "rb") as file:
            return not file.read(4).startswith(_PROGRAM_HEADERS)
    return True
