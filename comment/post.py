"""Keep one comment on a pull request up to date with a report. It needs only the standard library.

The report may come from a fork's run, so it is treated as text, and nothing in it chooses the pull request.
"""

import itertools
import json
import os
import sys
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

_MAX_CHARACTERS = 65_536
_PAGE = 100
_CUT = "\n\n(The rest is in the run's artifact.)"


def ask(method: str, path: str, body: object = None, **query: object) -> Any:
    """Return the answer of GitHub's API. A path without a leading slash belongs to this repository."""
    root = "" if path.startswith("/") else f"/repos/{os.environ['GITHUB_REPOSITORY']}/"
    address = os.environ["GITHUB_API_URL"] + root + path
    headers = {
        "Accept": "application/vnd.github+json",
        "Authorization": f"Bearer {os.environ['PERFKIT_TOKEN']}",
        "Content-Type": "application/json",
        "X-GitHub-Api-Version": "2022-11-28",
    }
    data = None if body is None else json.dumps(body).encode()
    address += f"?{urllib.parse.urlencode(query)}" if query else ""
    with urllib.request.urlopen(urllib.request.Request(address, data, headers, method=method), timeout=60) as reply:
        return json.load(reply)


def pull_request(event: dict[str, Any]) -> int | None:
    """None if there is none, or if it has moved on, so that a slow run cannot replace a later one's report."""
    if "pull_request" in event:
        commit = event["pull_request"]["head"]["sha"]
        candidates = [ask("GET", f"pulls/{event['pull_request']['number']}")]
    elif (run := event.get("workflow_run")) and run["head_repository"]:
        # The event's own list of pull requests is empty for a fork.
        commit, head = run["head_sha"], f"{run['head_repository']['owner']['login']}:{run['head_branch']}"
        candidates = ask("GET", "pulls", head=head, state="open")
    else:
        return None
    return next((one["number"] for one in candidates if one["head"]["sha"] == commit), None)


def token_owner() -> str | None:
    """Return the account that a personal token belongs to. GitHub refuses the question for a bot's token."""
    try:
        return str(ask("GET", "/user")["login"])
    except urllib.error.HTTPError as error:
        if error.code == 403:
            return None
        raise


def earlier_comment(number: int, marker: str) -> int | None:
    """Return the comment to update. Anybody can write the marker, so its author must be a bot or the token's owner."""
    owner = token_owner()
    for page in itertools.count(1):
        comments = ask("GET", f"issues/{number}/comments", per_page=_PAGE, page=page)
        for comment in comments:
            author = comment["user"] or {"type": "deleted", "login": ""}
            if (author["type"] == "Bot" or author["login"] == owner) and comment.get("body", "").startswith(marker):
                return int(comment["id"])
        if len(comments) < _PAGE:
            break
    return None


def main() -> None:
    report, marker = Path(os.environ["PERFKIT_REPORT"]), f"<!-- perfkit: {os.environ['PERFKIT_NAME']} -->\n"
    if report.is_symlink() or not report.is_file():
        print("there is no report to post")
        return
    if (number := pull_request(json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes()))) is None:
        print("no open pull request is at this commit, so there is nothing to comment on")
        return
    text = marker + report.read_text(encoding="utf-8", errors="replace")
    body = {"body": text if len(text) <= _MAX_CHARACTERS else text[: _MAX_CHARACTERS - len(_CUT)] + _CUT}
    if earlier := earlier_comment(number, marker):
        ask("PATCH", f"issues/comments/{earlier}", body)
    else:
        ask("POST", f"issues/{number}/comments", body)


if __name__ == "__main__":
    try:
        main()
    except urllib.error.URLError as error:
        is_refused = getattr(error, "code", None) in (403, 404)
        hint = "; the job needs `pull-requests: write`, which for a fork only a `workflow_run` workflow can have"
        print(f"::warning title=perfkit::the comment was not posted: {error}{hint if is_refused else ''}")
        sys.exit(1)
