"""What a side borrows from the working tree: the helpers, the files that a command names, and ignored files."""

import filecmp
import os
import re
import shlex
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path

from perfkit._quantities import listed
from perfkit._walking import walk
from perfkit.results.model import Note
from perfkit.sides import contents, git, projects, trees
from perfkit.sides.contents import Contents
from perfkit.sides.installation import Installation
from perfkit.suite.helpers import may_be_under_test
from perfkit.suite.loading import bundled_suites
from perfkit.suite.model import Suite

# Copying these along with data would have an old revision run the working tree's code.
_CODE = re.compile(r"\.(py[cod]?|so(\.\d+)*|dylib|dll|exe|[oa]|obj|lib|jar|class|wasm|ptx|cubin|whl|egg)$")
_PROGRAM_HEADERS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"#!")
_BUILD_FOLDER = re.compile(r"_?build(dir|[-_.].*)?|cmake-build.*|dist|target|.*\.(egg|dist)-info")
_WRITES = re.compile(r"""write|dump|save|\.to_\w+\(|tofile|mkdir|makedirs|Memory\(|Cache\(|shelve|["'][wx]b?\+?["']""")
_LOOKS_FIRST = re.compile(r"exists?|is_?file|is_?dir|FileNotFoundError|OSError|Memory\(|Cache\(|shelve")


def lend_helpers(suite: Suite, tree: Path, inside: Path | None) -> tuple[list[str], list[str]]:
    """Copy the helpers to the folder `inside` a tree. Return their names, and those that may be code under test too."""
    if inside is None:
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


def lend_named_files(suite: Suite, root: Path, copy: Installation) -> None:
    """Give a tree the working tree's scripts and data that the command names, as far as the tree lacks them."""
    for name in suite.named_files:
        original = Path(os.path.normpath(suite.folder / name))
        if not (inside := trees.within(original, [root])) or os.path.lexists(copy.tree / inside):
            continue
        # A program or an ignored file may have been made from the working tree's code.
        is_data = not os.access(original, os.X_OK) and not git.is_ignored(root, inside)
        if (is_data or original.suffix in (".py", ".sh")) and trees.make_room(copy.tree, inside):
            trees.copy_file(os.path.realpath(original), str(copy.tree / inside))
            copy.installer.tools.say(f"{copy.revision.label} has no {name}, so it gets yours")


class IgnoredFiles:
    """Files that git ignores are in no commit, so every side borrows the working tree's, where that is safe."""

    def __init__(self, suite: Suite, root: Path, copier: trees.Copier, sides: Collection[Contents]) -> None:
        """`sides` are the files of all the sides that are compared."""
        self._suite, self._root, self._copier, self._sides = suite, root, copier, sides
        self.names = contents.ignored(root) if git.top_level(root) else []

    @cached_property
    def _in_packages(self) -> list[str]:
        """The ignored modules, and all that is ignored inside a package, such as what was built in place."""
        found = []
        for name in self.names:
            path = self._root / name
            in_package = (path.parent / "__init__.py").exists()
            if path.is_dir() and not path.is_symlink():
                found += list(walk(self._root, name)) if in_package else []
            elif in_package or contents.MODULE.fullmatch(path.name):
                found.append(name)
        return found

    def built_in_place(self, copy: Installation, *, no_build: bool) -> list[str]:
        """Return what a copy may use of the user's own build. A commit must have the same sources for the binaries."""
        if copy.revision.kind == "working tree" and not copy.is_built:
            return self._in_packages
        if copy.revision.kind != "git" or not no_build:
            return []
        binaries = list(filter(projects.LIBRARY.search, self._in_packages))
        sides = contents.of_working_tree(self._root), copy.files
        ours, theirs = (projects.compiled_sources(side, binaries) | projects.build_recipe(side) for side in sides)
        return binaries if ours == theirs else []

    def lend_to(self, copy: Installation, more: Collection[str]) -> None:
        """Give a copy the data and the generated modules that it lacks, and the files in `more`."""
        tree, revision = copy.tree, copy.revision
        modules = [name for name in self._in_packages if name.endswith(".py") and not os.path.lexists(tree / name)]
        modules = [name for name in modules if name not in self.withheld and _has_package_for(tree, name)]
        if modules and revision.kind == "git":
            message = f"git ignores {listed(modules)}, so {revision.label} borrowed the working tree's generated copy"
            copy.notes.append(Note("generated-files", message))
        code = {*modules, *more} - self.withheld.keys()
        self._copier.copy_data({name: self._root / name for name in code}, self._root, tree)
        pending, done = set(self._data), set(self.withheld)
        links = [name for name, content in copy.files.items() if content.startswith(contents.LINK)]
        # What is copied may hold links to further ignored files.
        while pending := (pending | self._targets_of(links, tree)) - done:
            wanted = [name for name in pending if not self._is_build_folder(name)]
            self._copier.copy_data({name: self._root / name for name in wanted}, self._root, tree, _is_data)
            done |= pending
            links += [*pending, *(n for name in wanted if (tree / name).is_dir() for n in walk(tree, name))]

    def lend_packages(self, copy: Installation, on_path: Iterable[Path]) -> list[Path]:
        """Copy the ignored folders on the import path that `pip install --target` has filled, and return those.

        Any other ignored folder may have been made from the working tree's code.
        """
        sites = []
        for folder in (one for one in on_path if any(map(one.is_relative_to, self.names))):
            name = folder.as_posix()
            if any((self._root / folder).glob("*.dist-info/RECORD")):
                self._copier.copy_data({name: self._root / folder}, self._root, copy.tree)
                sites.append(copy.tree / folder)
            elif copy.revision.kind == "git" and not (self._copier.is_shared(name) or self._is_build_folder(name)):
                copy.installer.tools.say(
                    f"warning: git ignores {name}, which is on the import path, so {copy.revision.label} does not get "
                    f"your modules there; add `--share {shlex.quote(name)}` unless they are made from your code"
                )
        return sites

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
        candidates = [name for name in (*self._data, *self._in_packages) if not self._copier.is_shared(name)]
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
