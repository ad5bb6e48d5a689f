"""Private copies of the trees under test, so that nothing runs in the user's checkout or writes to it."""

import contextlib
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit._quantities import format_bytes
from perfkit._walking import walk
from perfkit.sides import git
from perfkit.sides.contents import MODULE
from perfkit.sides.revisions import Revision

# The bytes of data from outside the revision that a side is given. A small file counts for the time that it takes.
DATA_LIMIT, _LEAST_FILE_SIZE = 512 << 20, 16 << 10
_FICLONE = 0x40049409  # Linux's request for a copy that shares its blocks until one of the two files is written
_REPORT_EVERY = 25_000  # files


@dataclass
class Copier:
    """Makes the trees of one run."""

    originals: Sequence[Path]  # the user's folders that the sides stand in for
    say: Callable[[str], None]
    shared: Sequence[str] = ()  # the paths of `--share`, from the top
    left_out: set[str] = field(default_factory=set, init=False)  # the data that was too large, from the top
    _admitted: dict[Path, int] = field(default_factory=dict, init=False)  # the size of the data that is copied

    def copy(self, revision: Revision, files: Iterable[str], tree: Path) -> None:
        tree.mkdir(parents=True)
        names = [name for name in files if not self.is_shared(name)]
        for folder in {name.rpartition("/")[0] for name in names}:
            (tree / folder).mkdir(parents=True, exist_ok=True)
        for start in range(0, len(names), _REPORT_EVERY):
            if len(names) > _REPORT_EVERY:
                self.say(f"copying {revision.label}: {start:,} of {len(names):,} files")
            batch = names[start : start + _REPORT_EVERY]
            if revision.kind == "git":
                assert revision.commit
                git.export(revision.path, revision.commit, batch, tree)
            else:
                for name in batch:
                    copy_file(f"{revision.path}/{name}", f"{tree}/{name}")
        for name in names:
            if (link := tree / name).is_symlink():
                target = (revision.path / name).parent / os.readlink(link)
                link.unlink()
                if not self._link_inside(target, revision.path, tree, name):
                    self.copy_data({name: target}, revision.path, tree)

    def is_shared(self, name: str) -> bool:
        return any(name == path or name.startswith(f"{path}/") for path in self.shared)

    def mark_left_out(self, root: Path, tree: Path) -> dict[str, str]:
        """Return why the tree lacks the data that was too large, by its path. A folder of such data is left empty."""
        for name in self.left_out:
            if (root / name).is_dir() and not os.path.lexists(tree / name) and make_room(tree, name):
                (tree / name).mkdir()  # so that a benchmark which lists the folder is seen to do so
        return {
            name: f"the sides lack {name}, since at most {format_bytes(DATA_LIMIT)} of data from outside a revision is "
            f"copied; if the benchmarks only read it, add `--share {shlex.quote(name)}`"
            for name in self.left_out
        }

    def link_shared(self, root: Path, tree: Path) -> None:
        for name in self.shared:
            if make_room(tree, name):
                (tree / name).symlink_to(root / name, target_is_directory=(root / name).is_dir())

    def copy_data(
        self, sources: dict[str, Path], root: Path, tree: Path, wanted: Callable[[Path], bool] = lambda _: True
    ) -> None:
        """Copy the user's files and folders to these names in the tree, smallest first, while they fit the limit.

        What the tree already has stays as it is.
        """
        listings = {name: self._list(path, name, wanted) for name, path in sources.items() if not self.is_shared(name)}
        for name, (size, files) in sorted(listings.items(), key=lambda pair: pair[1][0]):
            admitted = self._admitted | {sources[name]: size}
            if sum(admitted.values()) > DATA_LIMIT:
                self.left_out.add(name)
                continue
            self._admitted = admitted
            for inner, source in files.items():
                if os.path.lexists(tree / inner) or not make_room(tree, inner):
                    continue
                if not source.is_symlink():
                    copy_file(str(source), str(tree / inner))
                else:
                    self._link_inside(source.resolve(), root, tree, inner)

    def _list(self, source: Path, name: str, wanted: Callable[[Path], bool]) -> tuple[int, dict[str, Path]]:
        """Return the size of some data and its files by their names in the tree. Stop once it is beyond the limit."""
        size, files = 0, {}
        for inner, path in self._files_at(source, name, ()):
            if wanted(path):
                files[inner] = path
                if (size := size + max(path.lstat().st_size, _LEAST_FILE_SIZE)) > DATA_LIMIT:
                    break
        return size, files

    def _files_at(self, path: Path, name: str, followed: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
        """Follow the links that lead out of the project. Yield the other links as they are, and links to devices."""
        real = Path(os.path.realpath(path))
        if self.is_shared(name) or not os.access(real, os.R_OK):
            return
        if path.is_symlink() and (within(real, self.originals) or real.is_char_device()):
            yield name, path
        elif real.is_file():
            yield name, real
        elif any(folder.is_relative_to(real) for folder in self.originals):
            self.left_out.add(name)  # it holds the whole project
        elif real.is_dir() and real not in followed:
            for inner in walk(real):
                yield from self._files_at(real / inner, f"{name}/{inner}", (*followed, real))

    def _link_inside(self, target: Path, root: Path, tree: Path, name: str) -> bool:
        """Link to the tree's own copy of `target`, or to a device such as /dev/null. Return False for other targets."""
        real = Path(os.path.realpath(target))
        # A directory that was copied from another side still has that side's absolute links.
        inside = within(Path(os.path.normpath(target)), [root]) or within(real, self.originals)
        if inside:
            (tree / name).symlink_to(os.path.relpath(tree / inside, (tree / name).parent.resolve()))
        elif real.is_char_device():
            (tree / name).symlink_to(real)
        return bool(inside) or real.is_char_device()


def shared_path(given: str, root: Path) -> str:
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


def within(path: Path, roots: Iterable[Path]) -> Path | None:
    """Return a path relative to the innermost of `roots` that holds it, or None if none does."""
    relative = [path.relative_to(root) for root in roots if path.is_relative_to(root)]
    return min(relative, key=lambda path: len(path.parts), default=None)


def in_checkout(path: Path, checkouts: Sequence[Path], python: str) -> Path | None:
    """Return a path relative to its checkout, unless it belongs to an environment or to the cache inside that."""
    inside = within(path, checkouts)
    if not inside or not {"site-packages", "dist-packages", "perfkit-store"}.isdisjoint(inside.parts):
        return None
    return inside if within(path, [*checkouts, Path(python).parents[1].resolve()]) == inside else None


def copy_file(source: str, target: str) -> None:
    """Copy a file or a link, as a reflink where the file system has them."""
    if sys.platform == "linux" and not os.path.islink(source) and os.path.getsize(source) > _LEAST_FILE_SIZE:
        import fcntl

        with contextlib.suppress(OSError), open(source, "rb") as original, open(target, "wb") as clone:
            fcntl.ioctl(clone, _FICLONE, original.fileno())
            shutil.copystat(source, target)
            return
    shutil.copy2(source, target, follow_symlinks=False)


def make_room(tree: Path, name: str | Path) -> bool:
    """Clear a path for a new file. Return False instead if a link on the way leads out, to the user's own files."""
    path = tree / name
    if not path.parent.resolve().is_relative_to(tree):
        return False
    path.parent.resolve().mkdir(parents=True, exist_ok=True)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    return True


def importable_names(folder: Path) -> set[str]:
    """Return the top-level modules and packages in a folder, and the dotted names of those in namespace packages."""
    plain = (path for path in _entries(folder) if path.name.isidentifier() and not os.path.exists(path / "__init__.py"))
    namespaces = (path for path in plain if path.name not in sys.stdlib_module_names)
    inner = {f"{path.name}.{name}" for path in namespaces for name in _modules_in(path)}
    return (_modules_in(folder) - sys.stdlib_module_names) | inner


def _modules_in(folder: Path) -> set[str]:
    names = set()
    for path in _entries(folder):
        if match := MODULE.fullmatch(path.name):
            names.add(match[1])
        elif path.name.isidentifier() and os.path.exists(path / "__init__.py"):
            names.add(path.name)
    return names - {"__main__", "__init__"}


def _entries(folder: Path) -> list[Path]:
    return list(folder.iterdir()) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
