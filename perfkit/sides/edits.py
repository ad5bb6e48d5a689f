"""Recording which code a run measures where it lies: the commit, and a hash of what is not committed."""

import re
from collections.abc import Callable
from pathlib import Path

from perfkit._walking import walk
from perfkit.results.model import Result
from perfkit.sides import contents, git

# Of the files that git does not track only these count, since a run also leaves results and logs there.
_SOURCE = re.compile(r"\.(pyx?|pxd|so|pyd|[ch](pp|c|xx)?|cuh?|f(90)?|rs)$")


def record_code(result: Result, folder: Path, say: Callable[[str], None]) -> None:
    if root := git.top_level(folder):
        result.commit, result.dirty = git.commit_of(root, "HEAD"), git.is_dirty(root)
        edited = {} if result.dirty is None else _uncommitted(root)
    else:
        if refusal := git.refusal(folder):
            say(f"warning: the result will name no commit, since {refusal}")
        edited = contents.of_files(folder, filter(_SOURCE.search, _importable_files(folder)))
    result.edits = contents.digest(edited)[:16] if edited else None


def _uncommitted(root: Path) -> contents.Contents:
    changed = git.changed_files(root)
    edited = dict.fromkeys(changed, "deleted")
    edited |= contents.of_files(root, [*changed, *filter(_SOURCE.search, contents.untracked(root))])
    for name in changed:
        if (root / name / ".git").exists():  # a submodule
            edited[name] = f"{git.commit_of(root / name, 'HEAD')} {contents.digest(_uncommitted(root / name))}"
    return edited


def _importable_files(folder: Path) -> list[str]:
    """Return only a folder's modules and packages, since outside a repository it may be a whole home."""
    names = [path.name for path in folder.iterdir() if path.is_file()]
    for marker in (*folder.glob("*/__init__.py"), *folder.glob("src/*/__init__.py")):
        names += walk(folder, marker.parent.relative_to(folder).as_posix())
    return [*names, *(f"src/{path.name}" for path in folder.glob("src/*.py"))]
