"""Finding and fetching the commit that a CI job's change should be judged against."""

import json
import os
from pathlib import Path
from typing import Any

from perfkit._errors import PerfkitError
from perfkit.sides import git
from perfkit.sides.revisions import working_root
from perfkit.suite.model import Suite

# The first is set only where GitLab checks out a trial merge, which holds the target branch's latest changes too.
_GITLAB_BASES = ("CI_MERGE_REQUEST_TARGET_BRANCH_SHA", "CI_MERGE_REQUEST_DIFF_BASE_SHA", "CI_COMMIT_BEFORE_SHA")


def find_base(asked: str | None, suite: Suite | None = None) -> str:
    """A side for `ab`. Whatever a shallow clone lacks is fetched from origin."""
    root = working_root(suite)
    if asked and (asked.startswith(("dir:", "python:", "pypi:")) or "==" in asked):
        return asked
    if git.top_level(root) is None:
        raise PerfkitError(git.refusal(root) or "this folder is not in a git repository, so there is no base")
    if not git.references(root) and not git.commit_of(root, "HEAD"):
        raise PerfkitError("this repository has no commit yet", "check the project out before this step")
    event = _github_event()
    if asked or "pull_request" not in event:
        pushed = event.get("merge_group", {}).get("base_sha") or event.get("before")
        name = asked or pushed or next(filter(None, map(os.environ.get, _GITLAB_BASES)), "")
        if not name.strip("0"):  # the first push of a branch has zeros
            raise PerfkitError(
                "this job has no pull request, merge request or earlier push", "name a revision with --base"
            )
        return f"git:{_present(root, name.removeprefix('git:'))}"
    target, head = (event["pull_request"][side]["sha"] for side in ("base", "head"))
    # GitHub checks out a trial merge. Its first parent is the base as it is now, which the event may lag behind.
    if (parents := git.parents(root, "HEAD"))[1:] == [head]:
        return f"git:{_present(root, parents[0])}"
    # The branch itself was checked out. Against the base's tip, other people's changes would count as its own.
    git.fetch(root, target, git.commit_of(root, "HEAD") or head, whole_history=True)
    return f"git:{git.merge_base(root, target, 'HEAD') or target}"


def _github_event() -> dict[str, Any]:
    path = os.environ.get("GITHUB_EVENT_PATH")
    event: dict[str, Any] = json.loads(Path(path).read_bytes()) if path and os.path.exists(path) else {}
    return event


def _present(root: Path, name: str) -> str:
    if commit := git.commit_of(root, name):
        return commit
    if "~" in name or "^" in name:
        git.fetch(root, whole_history=True)
        return name
    return git.fetch(root, name.removeprefix("origin/")) or name
