"""The commits between two revisions, and what to call them."""

from collections.abc import Iterable
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit.sides import git, revisions


class Ancestry:
    def __init__(self, root: Path) -> None:
        self._root = root

    def commit(self, revision: str) -> str:
        commit = revisions.resolve("git:" + revision.removeprefix("git:"), root=self._root).commit
        assert commit
        return commit

    def parents(self, commit: str) -> list[str]:
        return git.parents(self._root, commit)

    def fork_point(self, first: str, second: str) -> str | None:
        return git.merge_base(self._root, first, second)

    def line(self, old: str, new: str) -> list[str]:
        """Return the commits from `old` to `new`, by first parents where they lead there.

        If `old` is on another branch, as a release often is, the commit at which it branched off comes second.
        """
        fork = self.fork_point(old, new)
        if fork is None:
            raise PerfkitError(f"{old[:10]} and {new[:10]} have no history in common", git.depth_hint(self._root))
        if fork == new:
            problem = "both ends are the same commit" if old == new else f"{old[:10]} comes after {new[:10]}"
            raise PerfkitError(problem, "name an older revision first, and then a newer one")
        listed = self._lines("rev-list", "--ancestry-path", "--parents", f"{fork}..{new}")
        parents = {commit: others for commit, *others in map(str.split, listed)}
        line = [new]
        while line[-1] != fork:
            line.append(next(parent for parent in parents[line[-1]] if parent in parents or parent == fork))
        return list(dict.fromkeys([old, *reversed(line)]))

    def subject(self, commit: str) -> str | None:
        """Return a commit's subject, or None if this repository lacks the commit."""
        if not git.commit_of(self._root, commit):
            return None
        return "".join(self._lines("log", "-1", "--no-show-signature", "--format=%s", "--end-of-options", commit))

    def tags(self, pattern: str) -> list[str]:
        """Return the tags that fit a glob, oldest commit first."""
        names = self._lines("tag", "--list", "--no-column", "--", pattern)
        tags = {commit: name for name in names if (commit := git.commit_of(self._root, f"refs/tags/{name}"))}
        return [tags[commit] for commit in self.in_order(tags) or ()]

    def in_order(self, commits: Iterable[str]) -> list[str] | None:
        """Return the commits oldest first and never before their parents, or None if this repository lacks any."""
        wanted = set(commits)
        try:
            listed = self._lines("rev-list", "--date-order", "--reverse", "--end-of-options", *wanted, "--")
        except PerfkitError:
            return None
        ordered = [commit for commit in listed if commit in wanted]
        return ordered if len(ordered) == len(wanted) else None

    def _lines(self, *arguments: str) -> list[str]:
        return git.run(self._root, *arguments).splitlines()
