"""Which files a side has, and what is in each. Git already knows most of that, so few files are read."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from perfkit._files import LOCK_SUFFIX
from perfkit._walking import is_left_out, walk
from perfkit.sides import git
from perfkit.sides.revisions import Revision

# Each file's mode and hash as git writes them, by its path from the top.
Contents = dict[str, str]

LINK = "120000"
LARGE = 32 << 20  # bytes, above which a file is known by its size and date, and not read
MODULE = re.compile(r"(\w+)(\.py|(\.[\w-]+)?\.(so|pyd))")


def of_revision(revision: Revision) -> Contents:
    root = revision.path
    if revision.kind == "git":
        assert revision.commit
        return git.committed_files(root, revision.commit)
    return of_files(root, walk(root)) if revision.kind == "dir" else of_working_tree(root)


def of_working_tree(root: Path) -> Contents:
    return _working_files(root) if git.top_level(root) else of_files(root, walk(root))


def of_files(root: Path, names: Iterable[str], *, read_large: bool = False) -> Contents:
    """Return the contents of these files, but for those that have been deleted, and sockets and the like."""
    contents = {}
    for name in names:
        path = f"{root}/{name}"
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                contents[name] = f"{LINK} {_blob(os.fsencode(os.readlink(path)))}"
            elif stat.S_ISREG(status.st_mode) and not name.endswith(LOCK_SUFFIX):
                is_read = (read_large or status.st_size <= LARGE) and os.access(path, os.R_OK)
                mode = "100755" if status.st_mode & stat.S_IXUSR else "100644"
                contents[name] = f"{mode} {_file_blob(path) if is_read else f'{status.st_size}@{status.st_mtime_ns}'}"
    return contents


def _blob(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def _file_blob(path: str) -> str:
    start = hashlib.sha1(b"blob %d\0" % os.path.getsize(path), usedforsecurity=False)
    with open(path, "rb") as file:
        return hashlib.file_digest(file, lambda: start).hexdigest()


def digest(contents: Contents) -> str:
    return hashlib.sha256(os.fsencode("\0".join(f"{name}\0{contents[name]}" for name in sorted(contents)))).hexdigest()


def untracked(root: Path, *patterns: str) -> list[str]:
    """Return the untracked files that git does not ignore. A repository inside this one counts as one file."""
    names = [name.rstrip("/") for name in git.list_files(root, "--others", "--exclude-standard", "--", *patterns)]
    return _outside_left_out_folders(root, names)


def _outside_left_out_folders(root: Path, names: list[str]) -> list[str]:
    folders = {name.rpartition("/")[0] for name in names}
    wanted = {f for f in folders if not any(is_left_out(root / above) for above in (Path(f), *Path(f).parents)[:-1])}
    return [name for name in names if name.rpartition("/")[0] in wanted]


def _working_files(root: Path) -> Contents:
    files = dict.fromkeys(untracked(root)) | git.indexed_files(root)
    unknown = [name for name, content in files.items() if content is None]
    contents = {name: content for name, content in files.items() if content} | of_files(root, unknown)
    for name in unknown:
        if name not in contents and (root / name / ".git").exists():  # a submodule
            contents |= {f"{name}/{inner}": content for inner, content in _working_files(root / name).items()}
    return contents


def ignored(root: Path) -> list[str]:
    """Return the files that git ignores, with a folder standing for all that is in it."""
    names = (
        name.rstrip("/") for name in git.list_files(root, "--others", "--ignored", "--exclude-standard", "--directory")
    )
    return _outside_left_out_folders(root, [name for name in names if not is_left_out(root / name)])
