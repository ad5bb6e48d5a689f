"""Finding and fetching the commit that a CI job's change should be judged against."""

import json
import os
import re
from pathlib import Path
from typing import Any

from perfkit._errors import PerfkitError
from perfkit.sides import git
from perfkit.sides.revisions import resolve, working_root
from perfkit.suite.model import Suite

# The first is set only where GitLab checks out a trial merge, which holds the target branch's latest changes too.
_GITLAB_BASES = ("CI_MERGE_REQUEST_TARGET_BRANCH_SHA", "CI_MERGE_REQUEST_DIFF_BASE_SHA", "CI_COMMIT_BEFORE_SHA")


class UnknownBase(PerfkitError):
    """`--base` names something that does not exist, which is a mistake in the command."""


def find_base(asked: str | None, suite: Suite | None = None) -> str:
    """Return the base as a side for `ab`. Whatever a shallow or partial clone lacks is fetched from origin."""
    if asked and (asked.startswith(("dir:", "python:", "pypi:")) or "==" in asked or "..." in asked):
        try:
            resolve(asked, suite)
        except PerfkitError as error:
            raise UnknownBase(f"--base: {error}") from None
        return asked
    root = working_root(suite)
    if git.top_level(root) is None:
        raise PerfkitError(git.refusal(root) or "this folder is not in a git repository, so there is no base")
    if not git.references(root) and not git.commit_of(root, "HEAD"):
        raise PerfkitError("this repository has no commit yet", "check the project out before this step")
    commit = _asked_base(root, asked.removeprefix("git:")) if asked else _base_of_job(root)
    git.fetch_contents(root, commit)
    return f"git:{commit}"


def _asked_base(root: Path, name: str) -> str:
    try:
        return _present(root, name)
    except PerfkitError as error:
        if "origin" in git.remotes(root) and not git.origin_answers(root):
            raise  # the revision may exist all the same
        raise UnknownBase(f"--base {name}: neither this clone nor origin has such a revision ({error})") from None


def _base_of_job(root: Path) -> str:
    event = _github_event()
    if "pull_request" not in event:
        pushed = event.get("merge_group", {}).get("base_sha") or event.get("before")
        name = pushed or next(filter(None, map(os.environ.get, _GITLAB_BASES)), "")
        if not name.strip("0"):  # the first push of a branch has zeros
            raise PerfkitError(
                "this job has no pull request, merge request or earlier push", "name a revision with --base"
            )
        return _present(root, name)
    target, head = (event["pull_request"][side]["sha"] for side in ("base", "head"))
    # GitHub checks out a trial merge. Its first parent is the base as it is now, which the event may lag behind.
    if (parents := git.parents(root, "HEAD"))[1:] == [head]:
        return _present(root, parents[0])
    # The branch itself was checked out. Against the base's tip, other people's changes would count as its own.
    git.fetch(root, target, git.commit_of(root, "HEAD") or head, whole_history=True)
    return git.merge_base(root, target, "HEAD") or str(target)


def _github_event() -> dict[str, Any]:
    path = os.environ.get("GITHUB_EVENT_PATH")
    event: dict[str, Any] = json.loads(Path(path).read_bytes()) if path and os.path.exists(path) else {}
    return event


def _present(root: Path, name: str) -> str:
    """Return the commit that `name` means, and fetch it if the clone lacks it."""
    if commit := git.commit_of(root, name):
        return commit
    start = re.split("[~^]", name)[0]
    wanted = git.commit_of(root, start) or start.removeprefix("origin/")
    fetched = git.fetch(root, wanted, whole_history=start != name)
    if not (commit := git.commit_of(root, f"{fetched}{name.removeprefix(start)}")):
        raise PerfkitError(f"the history of {start} has no {name}")
    return commit
