"""Reading a git repository. Measuring never writes to it, but for the files that a partial clone lacks."""

import functools
import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from perfkit._errors import PerfkitError

_SUBMODULE_MODE = "160000"
_SHOWN_LINES = 8
_SETTINGS = ("core.splitIndex=false", "core.sparseCheckout=false", "checkout.workers=0")  # a worker for each core
# Git sets these for its hooks. They would lead a command in a submodule or a copy to the hook's repository.
LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY")


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in LOCATING}


def private_environment(folder: Path) -> dict[str, str]:
    """Return an environment in which git finds no repository outside `folder`."""
    return _environment() | {"GIT_CEILING_DIRECTORIES": str(folder.parent)}


def run(folder: Path, *arguments: str, environment: dict[str, str] | None = None, text: str = "") -> str:
    """Return the output of a git command that is given `text` as its input."""
    environment = environment or _environment()
    command = ["git", "--no-optional-locks", *(word for setting in _SETTINGS for word in ("-c", setting))]
    try:
        done = subprocess.run(
            [*command, *arguments], cwd=folder, env=environment, input=os.fsencode(text), capture_output=True
        )
    except OSError as error:
        raise PerfkitError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        lines = os.fsdecode(done.stderr).expandtabs(2).strip().splitlines()  # there may be one for every file
        raise PerfkitError(f"git {arguments[0]} failed: " + "\n".join(lines[:_SHOWN_LINES]))
    return os.fsdecode(done.stdout)


def _answer(folder: Path, *arguments: str) -> str | None:
    try:
        return run(folder, *arguments).strip()
    except PerfkitError:
        return None


def top_level(folder: Path) -> Path | None:
    top = _answer(folder, "rev-parse", "--show-toplevel")
    return Path(top).resolve() if top else None


def refusal(folder: Path) -> str | None:
    """Return why git will not read the repository that holds `folder`, such as its belonging to another user."""
    if any((above / ".git").exists() for above in (folder.resolve(), *folder.resolve().parents)):
        try:
            run(folder, "rev-parse", "--git-dir")
        except PerfkitError as error:
            return str(error)
    return None


def commit_of(folder: Path, revision: str) -> str | None:
    # In two steps, since a search such as `:/fix` would take the suffix for part of its text.
    found = _answer(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", revision)
    return found and _answer(folder, "rev-parse", "--verify", "--quiet", f"{found}^{{commit}}")


def is_dirty(folder: Path) -> bool | None:
    changes = _answer(folder, "status", "--porcelain", "--untracked-files=no")
    return None if changes is None else bool(changes)


def is_shallow(folder: Path) -> bool:
    return _answer(folder, "rev-parse", "--is-shallow-repository") == "true"


def depth_hint(folder: Path) -> str | None:
    return "this clone is shallow, so run `git fetch --unshallow`" if is_shallow(folder) else None


def references(folder: Path) -> list[str]:
    return (_answer(folder, "for-each-ref", "--format=%(refname:short)") or "").split()


def remotes(folder: Path) -> list[str]:
    return (_answer(folder, "remote") or "").split()


def parents(folder: Path, commit: str) -> list[str]:
    """Return a commit's parents from the commit itself, since a shallow clone's history hides them."""
    header = (_answer(folder, "cat-file", "commit", commit) or "").partition("\n\n")[0]
    return [line.split()[1] for line in header.splitlines() if line.startswith("parent ")]


def merge_base(folder: Path, first: str, second: str) -> str | None:
    return _answer(folder, "merge-base", "--end-of-options", first, second)


def fetch(folder: Path, *revisions: str, whole_history: bool = False) -> str | None:
    """Fetch from origin, and return the first revision's commit. It writes to the repository, so only `ci` uses it."""
    depth = ["--unshallow" if whole_history else "--depth=1"] if is_shallow(folder) else []
    options = ("--quiet", "--no-tags", "--recurse-submodules=no", *depth)
    run(folder, "fetch", *options, "--end-of-options", "origin", *revisions)
    return commit_of(folder, "FETCH_HEAD")


def fetch_contents(root: Path, commit: str) -> None:
    """Fetch what a commit needs and a shallow or partial clone lacks: its files, and its submodules' commits."""
    _fetch_missing_files(root, commit)
    for name, mode, wanted in _tree_entries(root, commit):
        if mode == _SUBMODULE_MODE and (root / name / ".git").exists():
            if commit_of(root / name, wanted) is None:
                fetch(root / name, wanted)
            fetch_contents(root / name, wanted)


def origin_answers(folder: Path) -> bool:
    return _answer(folder, "ls-remote", "origin", "HEAD") is not None


def is_ignored(root: Path, name: Path) -> bool:
    which = "--others", "--ignored", "--exclude-standard", "--", f":(literal){name.as_posix()}"
    return bool(top_level(root) and list_files(root, *which))


def list_files(root: Path, *which: str) -> list[str]:
    return _entries(root, "ls-files", "-z", *which)


def _entries(root: Path, *arguments: str) -> list[str]:
    return run(root, *arguments).split("\0")[:-1]


def changed_files(root: Path) -> list[str]:
    """Return the tracked files and submodules that differ from HEAD."""
    return [line[3:] for line in _entries(root, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")]


def indexed_files(root: Path) -> dict[str, str | None]:
    """Return the mode and blob of each tracked file, or None where the working tree may hold something else."""
    files: dict[str, str | None] = {}
    for entry in list_files(root, "--stage", "-v"):
        details, _, name = entry.partition("\t")
        state, mode, blob, _ = details.split()
        files[name] = f"{mode} {blob}" if state == "H" and mode != _SUBMODULE_MODE else None
    return files | dict.fromkeys(list_files(root, "--modified"))


@functools.lru_cache(maxsize=1)
def _tree_entries(root: Path, commit: str) -> list[tuple[str, str, str]]:
    """Return the name, mode and object of each file in a commit."""
    entries = (entry.split(" ", 2) for entry in _entries(root, "ls-tree", "-r", "-z", commit))
    return [(name, mode, blob) for mode, _, rest in entries for blob, name in [rest.split("\t", 1)]]


def _submodules(root: Path, commit: str) -> Iterator[tuple[str, str]]:
    """Yield the submodules that are checked out, each with the commit of it that `commit` needs."""
    for name, mode, wanted in _tree_entries(root, commit):
        if mode == _SUBMODULE_MODE and (root / name / ".git").exists():
            if commit_of(root / name, wanted) is None:
                hint = f"fetch it with `git -C {name} fetch origin {wanted}`"
                raise PerfkitError(f"the submodule {name} lacks the commit that {commit[:10]} needs", hint)
            yield name, wanted


def committed_files(root: Path, commit: str) -> dict[str, str]:
    """Return the mode and blob of each file in a commit, with those of its submodules."""
    files = {name: f"{mode} {blob}" for name, mode, blob in _tree_entries(root, commit) if mode != _SUBMODULE_MODE}
    for name, wanted in _submodules(root, commit):
        files |= {f"{name}/{inner}": blob for inner, blob in committed_files(root / name, wanted).items()}
    return files


def export(root: Path, commit: str, names: Iterable[str], destination: Path) -> None:
    """Write some files of a commit through a private index. `git archive` would drop those marked export-ignore."""
    destination.mkdir(parents=True, exist_ok=True)
    rest = list(names)
    for name, wanted in _submodules(root, commit):
        inner = [file.removeprefix(f"{name}/") for file in rest if file.startswith(f"{name}/")]
        export(root / name, wanted, inner, destination / name)
        rest = [file for file in rest if not file.startswith(f"{name}/")]
    _fetch_missing_files(root, commit)
    index = destination.with_name(destination.name + ".perfkit-index")
    with_index = functools.partial(run, root, environment=_environment() | {"GIT_INDEX_FILE": str(index)})
    with_index("read-tree", commit)
    with_index("checkout-index", f"--prefix={destination}{os.sep}", "-z", "--stdin", text="\0".join(rest))
    index.unlink(missing_ok=True)


def _fetch_missing_files(root: Path, commit: str) -> None:
    """Fetch all the files that a partial clone lacks, with the command that git would run for each one."""
    if promisors := _answer(root, "config", "--name-only", "--get-regexp", r"^remote\..*\.promisor$"):
        objects = run(root, "rev-list", "--objects", "--missing=print", f"{commit}^{{tree}}").splitlines()
        if missing := "".join(f"{line[1:]}\n" for line in objects if line.startswith("?")):
            remote = promisors.splitlines()[0].removeprefix("remote.").removesuffix(".promisor")
            options = ("--no-tags", "--no-write-fetch-head", "--recurse-submodules=no", "--filter=blob:none", "--stdin")
            run(root, "-c", "fetch.negotiationAlgorithm=noop", "fetch", remote, *options, text=missing)


def lend_history(root: Path, commit: str, copy: Path) -> None:
    """Make `copy` a repository at `commit`, for builds that ask git for their version.

    It has its own references and index, and only reads the objects of `root`, so no command in it reaches the user's.
    """
    own = functools.partial(run, copy, environment=private_environment(copy))
    asked = ("--show-object-format", "--git-path", "objects", "--git-path", "shallow")
    hashing, objects, shallow = run(root, "rev-parse", *asked).splitlines()
    copy.mkdir(parents=True, exist_ok=True)
    own("init", "--quiet", "--template=", f"--object-format={hashing}")
    (copy / ".git/objects/info/alternates").write_bytes(os.fsencode((root / objects).resolve()) + b"\n")
    if (root / shallow).exists():
        shutil.copyfile(root / shallow, copy / ".git/shallow")
    known = run(root, "for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags", "refs/remotes")
    own("update-ref", "--no-deref", "--stdin", text=f"{known}update HEAD {commit}\n")
    own("config", "submodule.active", ".")
    own("read-tree", commit)
    own("update-index", "-q", "--refresh")
    for name, wanted in _submodules(root, commit):
        lend_history(root / name, wanted, copy / name)
