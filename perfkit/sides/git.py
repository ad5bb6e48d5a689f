"""Reading a git repository. Measuring never writes to it."""

import os
import subprocess
from pathlib import Path

from perfkit._errors import PerfkitError

_SUBMODULE_MODE = "160000"


def _git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    command = ["git", "--no-optional-locks", "-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"]
    environment = os.environ | ({"GIT_INDEX_FILE": str(index)} if index else {})
    try:
        done = subprocess.run([*command, *arguments], cwd=folder, env=environment, capture_output=True)
    except OSError as error:
        raise PerfkitError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise PerfkitError(f"git {arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)


def _answer(folder: Path, *arguments: str) -> str | None:
    try:
        return _git(folder, *arguments).strip()
    except PerfkitError:
        return None


def top_level(folder: Path) -> Path | None:
    top = _answer(folder, "rev-parse", "--show-toplevel")
    return Path(top).resolve() if top else None


def commit_of(folder: Path, revision: str) -> str | None:
    # In two steps, since a search such as `:/fix` would take the suffix for part of its text.
    found = _answer(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", revision)
    return found and _answer(folder, "rev-parse", "--verify", "--quiet", f"{found}^{{commit}}")


def is_dirty(folder: Path) -> bool | None:
    changes = _answer(folder, "status", "--porcelain", "--untracked-files=no")
    return None if changes is None else bool(changes)


def is_shallow(folder: Path) -> bool:
    return _answer(folder, "rev-parse", "--is-shallow-repository") == "true"


def references(folder: Path) -> list[str]:
    return (_answer(folder, "for-each-ref", "--format=%(refname:short)") or "").split()


def remotes(folder: Path) -> list[str]:
    return (_answer(folder, "remote") or "").split()


def parents(folder: Path, commit: str) -> list[str]:
    """From the commit itself, since a shallow clone's history hides them."""
    header = (_answer(folder, "cat-file", "commit", commit) or "").partition("\n\n")[0]
    return [line.split()[1] for line in header.splitlines() if line.startswith("parent ")]


def merge_base(folder: Path, first: str, second: str) -> str | None:
    return _answer(folder, "merge-base", "--end-of-options", first, second)


def fetch(folder: Path, *revisions: str, whole_history: bool = False) -> str | None:
    """From origin; the commit of the first. This alone writes to the repository, and only `perfkit ci` calls it."""
    depth = ["--unshallow" if whole_history else "--depth=1"] if is_shallow(folder) else []
    _git(folder, "fetch", "--quiet", "--no-tags", *depth, "--end-of-options", "origin", *revisions)
    return commit_of(folder, "FETCH_HEAD")


def list_files(root: Path, *which: str) -> list[str]:
    return [name for name in _git(root, "ls-files", "-z", *which).split("\0") if name]


def export(root: Path, commit: str, destination: Path) -> None:
    """A commit's files, through an index of our own: `git archive` would drop those marked export-ignore."""
    destination.mkdir(parents=True, exist_ok=True)
    index = destination.with_name(destination.name + ".perfkit-index")
    _git(root, "read-tree", commit, index=index)
    _git(root, "checkout-index", "--all", f"--prefix={destination}{os.sep}", index=index)
    index.unlink(missing_ok=True)
    for entry in _git(root, "ls-tree", "-r", "-z", commit).split("\0"):
        details, _, name = entry.partition("\t")
        if details.startswith(_SUBMODULE_MODE) and (root / name / ".git").exists():
            wanted = details.split()[2]
            if commit_of(root / name, wanted) is None:
                hint = f"fetch it with `git -C {name} fetch origin {wanted}`"
                raise PerfkitError(f"the submodule {name} lacks the commit that {commit[:10]} needs", hint)
            export(root / name, wanted, destination / name)
