"""What a side of `ab` names: a git revision, a directory, an interpreter, a release, or the working tree."""

import os
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from perfkit._errors import PerfkitError, suggest
from perfkit.processes.interpreters import examine, in_environment
from perfkit.results.model import Note
from perfkit.sides import git
from perfkit.suite.model import Suite

Kind = Literal["git", "dir", "python", "pypi", "working tree"]
_KINDS: dict[Kind, str] = {"git": "a git revision", "dir": "a directory", "python": "an interpreter"}
_THREE_DOTS = re.compile(r"(?:git:)?((?!\w+:).*[^./]|)\.\.\.([^./].*)?")
_RELEASE = re.compile(r"[A-Za-z0-9][\w.-]*(\[[\w.,-]+])?==\d[\w.!+-]*")


@dataclass(frozen=True)
class Revision:
    kind: Kind
    label: str
    path: Path  # the repository, the directory or the interpreter
    commit: str | None = None

    @property
    def is_tree(self) -> bool:
        return self.kind not in ("python", "pypi")

    @property
    def last_commit(self) -> str | None:
        """A directory has one too if it is a repository."""
        is_repository = self.kind == "dir" and git.top_level(self.path) == self.path
        return git.commit_of(self.path, "HEAD") if is_repository else self.commit


def working_root(suite: Suite | None = None) -> Path:
    """Return the current repository, unless that holds only benchmarks, whose asv.conf.json names the project's."""
    root = git.top_level(Path.cwd()) or Path.cwd().resolve()
    if suite and (named := suite.project.repository) and suite.folder.is_relative_to(root):
        return git.top_level(named) or root
    return root


def resolve_both(base: str, new: str | None, suite: Suite) -> list[Revision]:
    """Return the two sides. `A...B` names both, as in `git diff`, and `A...` leaves the new side open."""
    if not (ends := _THREE_DOTS.fullmatch(base)) or Path(base).exists():
        return [resolve(base, suite), resolve(new, suite)]
    if ends[2] and new:
        raise PerfkitError(f"`{base}` names both sides already", f"leave out `{new}`, or write `{ends[1]}... {new}`")
    newer = resolve(f"git:{ends[2]}" if ends[2] else new, suite)
    return [
        replace(resolve(f"{ends[1]}...{newer.commit or ''}", suite), label=f"merge base with {ends[1] or 'HEAD'}"),
        newer,
    ]


def notes_on_history(base: Revision, new: Revision) -> list[Note]:
    """Return a note if the base has gone on since the new side branched off."""
    if not (base.kind == "git" and base.commit and new.commit):
        return []
    fork = git.merge_base(base.path, base.commit, new.commit)
    if fork in (None, base.commit) or (fork == new.commit and new.kind == "git"):  # the latter looks back on purpose
        return []
    name = base.label[:10] if base.label == base.commit else base.label
    message = (
        f"{new.label} is behind {name}, so what {name} has gained since they parted counts as a change too; "
        f"give `{name}...{new.label * (new.kind == 'git')}` to compare with their merge base"
    )
    return [Note("behind-base", message)]


def resolve(text: str | None, suite: Suite | None = None, root: Path | None = None) -> Revision:
    """Return the side that `text` names in `root`, or else in the suite's repository. None is the working tree."""
    root = root or working_root(suite)
    if text is None:
        return Revision("working tree", "working tree", root, git.commit_of(root, "HEAD"))
    prefix, colon, rest = text.partition(":")
    if prefix == "pypi" or (_RELEASE.fullmatch(text) and not Path(text).exists() and not git.commit_of(root, text)):
        if not _RELEASE.fullmatch(release := text.removeprefix("pypi:")):
            raise PerfkitError(f"`{release}` is not a release", "write it like pypi:yarl==1.20.0")
        return Revision("pypi", release, root)
    kinds = [kind for kind in _KINDS if colon and kind == prefix] or list(_KINDS)
    name = rest if len(kinds) == 1 else text
    found = {kind: revision for kind in kinds if name and (revision := _as(kind, name, root))}
    if "python" in found and "dir" in found:
        del found["dir"]  # a virtual environment is never a source tree
    if len(found) > 1:
        meanings = " and ".join(_KINDS[kind] for kind in found)
        raise PerfkitError(f"`{name}` is both {meanings}", "write " + " or ".join(f"{k}:{name}" for k in found))
    if not found:
        if "git" in kinds and (refusal := git.refusal(root)):
            raise PerfkitError(f"`{name}` cannot be looked up, since {refusal}")
        *others, last = (_KINDS[kind] for kind in kinds)
        wanted = f"{', '.join(others)} or {last}" if others else last
        raise PerfkitError(f"`{name}` is not {wanted}", _how_to_get(name, root) if "git" in kinds else None)
    (revision,) = found.values()
    if revision.kind == "python":
        examine(str(revision.path), revision.label)
    # Suggested commands repeat the label, so it keeps a prefix that tells it from a branch.
    return replace(revision, label=text) if "git" not in kinds and git.commit_of(root, name) else revision


def _as(kind: Kind, name: str, root: Path) -> Revision | None:
    path = Path(name).expanduser()
    if kind == "git":
        commit = git.commit_of(root, name) or _merge_base(name, root)
        return Revision(kind, name, root, commit) if commit else None
    if kind == "dir":
        return Revision(kind, name, path.resolve()) if path.is_dir() else None
    options = [Path(in_environment(path) or path)]
    if re.fullmatch(r"(python|pypy)[\d.]*t?", name) and (on_path := shutil.which(name)):
        options.append(Path(on_path))
    # Not resolved: following the link would leave the virtual environment.
    usable = (option.absolute() for option in options if option.is_file() and os.access(option, os.X_OK))
    return next((Revision(kind, name, option) for option in usable), None)


def _merge_base(name: str, root: Path) -> str | None:
    """Return the commit that `A...B` means, or None if the name has another form."""
    if not (ends := _THREE_DOTS.fullmatch(name)) or Path(name).exists():
        return None
    first, second = (str(resolve(f"git:{end or 'HEAD'}", root=root).commit) for end in ends.groups())
    if not (commit := git.merge_base(root, first, second)):
        problem = f"`{ends[1] or 'HEAD'}` and `{ends[2] or 'HEAD'}` have no history in common"
        raise PerfkitError(problem, git.depth_hint(root))
    return commit


def _how_to_get(name: str, root: Path) -> str:
    if git.top_level(root) is None:
        return "this folder is not in a git repository"
    if ends := re.fullmatch(r"(.*[^./])\.\.([^./].*)?", name):
        return f"it is a range, so name its ends one by one: {ends[1]} {ends[2] or 'HEAD'}"
    known, remotes = git.references(root), git.remotes(root)
    if not known and not git.commit_of(root, "HEAD"):
        return "this repository has no commit yet, so commit the code that you want to compare with"
    for remote in remotes:
        if f"{remote}/{name}" in known:
            return f"did you mean `{remote}/{name}`?"
    if not git.is_shallow(root):
        return suggest(name, ["HEAD", *known])
    start = re.split("[~^]", name)[0]
    usual = "origin" if "origin" in remotes or not remotes else remotes[0]
    remote = next((remote for remote in remotes if start.startswith(f"{remote}/")), usual)
    if git.commit_of(root, start):
        command = f"git fetch --unshallow {remote}"
    else:
        branch, depth = start.removeprefix(f"{remote}/"), "--depth=1" if start == name else "--unshallow"
        target = f"refs/remotes/{start}" if branch != start else start
        is_hash = re.fullmatch("[0-9a-f]{7,64}", start)
        whole = len(start) >= 40
        command = f"git fetch {depth} {remote} {start if is_hash else f'{branch}:{target}'}"
        if is_hash and not whole:  # a server takes only whole hashes
            command = f"git fetch --unshallow {remote} '+refs/heads/*:refs/remotes/{remote}/*'"
    return f"this clone is shallow, so fetch it first: {command}"
