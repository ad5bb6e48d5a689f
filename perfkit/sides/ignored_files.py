"""Files that git ignores. They are in no commit, so every side borrows the working tree's, where that is safe."""

import os
import re
import shlex
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from perfkit._walking import walk
from perfkit.sides import contents, git, projects, trees
from perfkit.sides.contents import Contents
from perfkit.suite.loading import bundled_suites
from perfkit.suite.model import Suite

# Copying these along with data would have an old revision run the working tree's code.
_CODE = re.compile(r"\.(py[cod]?|so(\.\d+)*|dylib|dll|exe|[oa]|obj|lib|jar|class|wasm|ptx|cubin|whl|egg)$")
_PROGRAM_HEADERS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"#!")
_BUILD_FOLDER = re.compile(r"_?build(dir|[-_.].*)?|cmake-build.*|dist|target|.*\.(egg|dist)-info")
_WRITES = re.compile(r"""write|dump|save|\.to_\w+\(|tofile|mkdir|makedirs|Memory\(|Cache\(|shelve|["'][wx]b?\+?["']""")
_LOOKS_FIRST = re.compile(r"exists?|is_?file|is_?dir|FileNotFoundError|OSError|Memory\(|Cache\(|shelve")


class IgnoredFiles:
    def __init__(self, suite: Suite, root: Path, copier: trees.Copier, sides: Collection[Contents]) -> None:
        """`sides` are the files of all the sides that are compared."""
        self._suite, self._root, self._copier, self._sides = suite, root, copier, sides
        self.names = contents.ignored(root) if git.top_level(root) else []

    @cached_property
    def in_packages(self) -> list[str]:
        """The ignored modules, and all that is ignored inside a package, such as what was built in place."""
        return list(contents.ignored_code(self._root, self.names))

    def copy_into(self, tree: Path, files: Contents, more: Collection[str]) -> list[str]:
        """Give a tree the data and generated modules that it lacks, and the files in `more`. Return those modules."""
        modules = [name for name in self.in_packages if name.endswith(".py") and not os.path.lexists(tree / name)]
        modules = [name for name in modules if name not in self.withheld and _has_package_for(tree, name)]
        code = {*modules, *more} - self.withheld.keys()
        self._copier.copy_data({name: self._root / name for name in code}, self._root, tree)
        pending, done = set(self._data), set(self.withheld)
        links = [name for name, content in files.items() if content.startswith(contents.LINK)]
        # What is copied may hold links to further ignored files.
        while pending := (pending | self._targets_of(links, tree)) - done:
            wanted = [name for name in pending if not self._is_build_folder(name)]
            self._copier.copy_data({name: self._root / name for name in wanted}, self._root, tree, _is_data)
            done |= pending
            links += [*pending, *(n for name in wanted if (tree / name).is_dir() for n in walk(tree, name))]
        return modules

    @property
    def reasons(self) -> dict[str, str]:
        """Why the sides lack each file that is withheld."""
        return {
            name: f"git ignores {name}, and the sides did not get it, since it seems to be made from {source}; have "
            f"--build make it, or add `--share {shlex.quote(name)}` if every side may read your copy"
            for name, source in self.withheld.items()
        }

    @cached_property
    def withheld(self) -> dict[str, str]:
        """The ignored files that each side's own code would make differently, each with the source that makes it."""
        candidates = [name for name in (*self._data, *self.in_packages) if not self._copier.is_shared(name)]
        candidates = [name for name in candidates if not (projects.LIBRARY.search(name) or self._is_build_folder(name))]
        if not candidates:
            return {}
        working = contents.of_working_tree(self._root)
        helpers = {os.path.relpath(self._suite.folder / name, self._root) for name in self._suite.helpers}
        changed = {name for files in self._sides for name, _ in files.items() ^ working.items()} - helpers
        sources = (name for name in working.keys() - helpers if name.endswith(".py"))
        texts = {n: projects.text_of(self._root / n) for n in sources if n in changed or not projects.is_aside(n)}
        # A module that makes data whenever it is missing may make that from any other code.
        makers = {
            name: text
            for name, text in texts.items()
            if name in changed or ("__main__" not in text and _LOOKS_FIRST.search(text))
        }
        other_sources = [name for name in changed if not name.endswith((".py", ".md", ".rst", ".toml", ".cfg"))]
        found: dict[str, str] = {}
        for name in candidates:
            path = Path(name)
            origins = [source for source, text in makers.items() if path.name in text and _writes(text, path.name)]
            if path.suffix == ".py":  # a module is made ahead of time, such as record_pb2.py from record.proto
                origins = [source for source in origins if source in changed]
                header = projects.text_of(self._root / name)[:2000]
                origins += [one for one in other_sources if Path(one).name in header or _share_a_stem(one, name)]
            found |= {name: min(origins)} if origins else {}
        return found

    def _targets_of(self, links: list[str], tree: Path) -> set[str]:
        """Return the ignored paths to which these links lead, as far as the tree lacks them."""
        dangling = [tree / name for name in links if not os.path.exists(tree / name) and (tree / name).is_symlink()]
        targets = {Path(os.path.relpath(os.path.realpath(link), tree)) for link in dangling}
        return {name for name in self.names if any(target.is_relative_to(name) for target in targets)}

    def _is_build_folder(self, name: str) -> bool:
        return (self._root / name).is_dir() and any(map(_BUILD_FOLDER.fullmatch, name.split("/")))

    @cached_property
    def _data(self) -> list[str]:
        """What lies beside or below the suite, and what the suite or a helper mentions by name anywhere else."""
        suite = self._suite
        if suite.origin in bundled_suites() or not self.names:
            return []
        sources = [projects.text_of(suite.folder / name) for name in suite.helpers if name.endswith(".py")]
        words = set(re.findall(r"""(?<=["'/ =])[\w.-]+(?=["'/ ])""", "\n".join([suite.source.text, *sources])))
        return [name for name in self.names if Path(name).name in words or self._is_beside_suite(name)]

    def _is_beside_suite(self, name: str) -> bool:
        """Return whether a path lies with the suite and in no package, whose code probably generated it."""
        path, here = self._root / name, self._suite.folder
        if here.is_relative_to(path):
            return True
        if not path.is_relative_to(here) or path.name.startswith("."):
            return False
        return not any((here / folder / "__init__.py").exists() for folder in path.relative_to(here).parents[:-1])


def _has_package_for(tree: Path, name: str) -> bool:
    """Return whether the tree has the module's folder, or the package that holds its wholly ignored folder."""
    return (tree / name).parent.is_dir() or any((tree / one / "__init__.py").exists() for one in Path(name).parents)


def _writes(source: str, file_name: str) -> bool:
    """Return whether Python source writes to a file of this name, directly or through variables that hold its path."""
    words = [rf"""["'/]{re.escape(file_name)}["'/]"""]
    for _ in range(3):
        lines = [line for line in source.splitlines() if re.search("|".join(words), line)]
        words += [
            rf"\b{match[1]}\b" for line in lines if (match := re.match(r"\s*([\w.]+)(:.*?)? = (?!.*(read|load))", line))
        ]
    return any(map(_WRITES.search, lines))


def _share_a_stem(source: str, module: str) -> bool:
    return bool(re.search(rf"(^|_){re.escape(Path(source).name.partition('.')[0])}(_|$)", Path(module).stem))


def _is_data(path: Path) -> bool:
    if _CODE.search(path.name):
        return False
    if path.is_file() and os.access(path, os.X_OK):  # on some file systems every file is executable
        with open(path, "rb") as file:
            return not file.read(4).startswith(_PROGRAM_HEADERS)
    return True
