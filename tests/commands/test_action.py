"""The GitHub Actions' own shell steps, and their comment, against a stand-in for GitHub's API."""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
import yaml

from helpers.cli import REPOSITORY, commit_all, git, write
from helpers.projects import SUITE, environment, project

BOT, PERSON = {"login": "github-actions[bot]", "type": "Bot"}, {"login": "someone", "type": "User"}


class GitHub(BaseHTTPRequestHandler):
    """The five operations that the comment uses, with the paths, parameters and statuses of GitHub's REST reference."""

    def answer(self):
        state, address = self.server, urlsplit(self.path)
        query, route = dict(parse_qsl(address.query)), f"{self.command} {address.path.removeprefix('/repos/o/r/')}"
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if self.command != "GET" and self.headers["Authorization"] != "Bearer may-write":
            return 403, {"message": "Resource not accessible by integration"}
        if len(sent.get("body", "")) > 65_536:
            return 422, {"message": "Validation Failed"}
        if route == "GET pulls":
            return 200, [state.pull] * (query["head"] == state.pull["head"]["label"])
        if route == "GET pulls/7":
            return 200, state.pull
        if route == "GET issues/7/comments":
            size, page = min(100, int(query.get("per_page", 30))), int(query.get("page", 1))
            return 200, state.comments[size * (page - 1) : size * page]
        if route == "POST issues/7/comments":
            state.comments.append({"id": len(state.comments) + 1, "user": BOT, "body": sent["body"]})
            return 201, state.comments[-1]
        if route.startswith("PATCH issues/comments/"):
            (comment := state.comments[int(route.rpartition("/")[2]) - 1]).update(body=sent["body"])
            return 200, comment
        return 404, {"message": "Not Found"}

    def do_GET(self):
        status, reply = self.answer()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_PATCH = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def github(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        server.comments, server.pull = [], {"number": 7, "head": {"sha": "abc", "label": "fork:change"}}
        monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GITHUB_REPOSITORY", "o/r")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def run_action(event, folder=REPOSITORY, **inputs):
    """Each shell step by its name, run as GitHub would, and the step summary. Other actions' steps are left out."""
    action, temporary = yaml.safe_load((folder / "action.yml").read_text()), Path("../runner-temp").resolve()
    defaults = {name: entry["default"] for name, entry in action["inputs"].items()} | {"python": sys.executable}
    known = {f"inputs.{name}": value for name, value in (defaults | inputs).items()}
    known |= {"runner.temp": temporary, "steps.install.outputs.python": sys.executable}

    def filled(text):
        return re.sub(
            r"\$\{\{ (.*?) }}", lambda m: str(next(filter(None, map(known.get, m[1].split(" || "))), "")), text
        )

    variables = {
        "GITHUB_ACTION_PATH": folder,
        "RUNNER_TEMP": temporary,
        "GITHUB_STEP_SUMMARY": write(temporary / "summary.md", ""),
        "GITHUB_OUTPUT": temporary / "outputs",
        "GITHUB_EVENT_PATH": write(temporary / "event.json", json.dumps(event)),
    }
    done = {}
    for step in action["runs"]["steps"]:
        is_off = "inputs.comment" in step.get("if", "") and known["inputs.comment"] != "true"
        if "run" not in step or is_off or step.get("id") == "install":  # installing needs a package index
            continue
        write(variables["GITHUB_OUTPUT"], "")
        done[step["name"]] = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            env=os.environ | {name: filled(str(value)) for name, value in (variables | step["env"]).items()},
            cwd=filled(step.get("working-directory", ".")),
            capture_output=True,
            text=True,
        )
        outputs = (line.split("=", 1) for line in variables["GITHUB_OUTPUT"].read_text().splitlines())
        known |= {f"steps.{step.get('id')}.outputs.{name}": value for name, value in outputs}
    return done, variables["GITHUB_STEP_SUMMARY"].read_text(), known


@pytest.mark.parametrize(("checked_out", "gate", "code"), [("merge", "false", 0), ("change", "true", 1)])
def test_the_action_names_a_planted_slowdown_in_a_shallow_clone(checked_out, gate, code, github, monkeypatch):
    project()
    commit_all()
    git("checkout", "-qb", "change")
    write("lib/__init__.py", "COST = 0.013")
    commit_all()
    git("checkout", "-q", "main")
    write("other.txt", "meanwhile on main")
    commit_all()
    git("checkout", "-qb", "merge")
    git("merge", "-q", "--no-ff", "change")
    github.pull["head"]["sha"] = git("rev-parse", "change")
    event = {"pull_request": github.pull | {"base": {"sha": git("rev-parse", "main")}}}
    base = git("rev-parse", "main" if checked_out == "merge" else "main~1")
    git("clone", "-q", "--depth=1", "--branch", checked_out, Path.cwd().as_uri(), "../runner")
    monkeypatch.chdir("../runner")
    done, summary, _ = run_action(event, gate=gate, threshold="10%", comment="true", token="may-write")
    assert done["Measure"].returncode == code, done["Measure"].stderr
    assert summary.startswith("### perfkit: 1 slower\n")
    assert re.search(r"\| work \|.*\+30\.0%.*\*\*slower\*\*", summary)
    assert f"perfkit ab {base[:10]}" in summary
    assert "+30.0%" in done["Measure"].stdout
    assert sorted(os.listdir("perfkit-results/ci")) == ["base.json", "new.json", "report.html", "report.json", "report.md"]  # fmt: skip
    assert [comment["body"] for comment in github.comments] == [f"<!-- perfkit: perfkit -->\n{summary}"]


@pytest.mark.parametrize(("gate", "code"), [("false", 0), ("true", 2)])
def test_the_action_fails_on_its_own_trouble_only_under_the_gate(gate, code):
    commit_all()
    done, summary, _ = run_action({}, gate=gate, suite="$(touch injected).toml", flags="-k `touch` -k $(injected)")
    assert (done["Measure"].returncode, "could not measure this change" in summary) == (code, True)
    assert (Path("injected").exists(), Path("perfkit-results/ci/report.md").read_text()) == (False, summary)


def test_the_action_needs_no_input_in_an_asv_project_in_a_subfolder():
    write("pkg/asv.conf.json", '{"version": 1, "project": "lib", "repo": ".."}')
    write("pkg/benchmarks/__init__.py", ""), write("pkg/benchmarks/work.py", "def time_it(): pass")
    commit_all()
    inputs = {"working-directory": "./pkg/", "flags": "--smoke"}
    done, summary, known = run_action({"before": git("rev-parse", "HEAD")}, **inputs)
    assert (done["Measure"].returncode, "time_it" in summary.replace("\\", "")) == (0, True), done["Measure"].stderr
    uploaded = known["steps.measure.outputs.results"]
    assert (Path(uploaded, "report.md").exists(), "/./" in uploaded) == (True, False)


def test_the_action_passes_on_its_inputs_keeps_builds_and_runs_the_project_without_perfkits_packages():
    suite = SUITE + 'params.n = ["a b", "c", "d"]\ntags = ["quick"]\n[benchmarks.untagged]\nparams.n = ["c"]\nrun = "1"'
    project("deep/lib", suite, "from importlib.util import find_spec\nassert not find_spec('scipy')\nCOST = 0.01")
    commit_all()
    inputs = {"k": "n=a b\nn=c\n", "tags": "quick", "import-path": "deep", "flags": "--smoke\n--build 'echo a > b'"}
    inputs["python"] = environment("../own")
    for message in ("building", "using the cached build of"):
        done, _, known = run_action({"before": git("rev-parse", "HEAD")}, **inputs)
        assert (f"{message} working tree" in done["Measure"].stderr, known["steps.measure.outputs.built"]) == (message != "building", "true")  # fmt: skip
        assert f"{message} " in done["Measure"].stderr
    rows = json.loads(Path("perfkit-results/ci/report.json").read_text())["rows"]
    assert {row["case"]: row["new"]["status"] for row in rows} == {"work[n=a b]": "ok", "work[n=c]": "ok"}
    assert list(Path("../runner-temp/perfkit-cache/perfkit-store").glob("tree-*/b"))


def test_the_action_leaves_out_unaffected_cases_and_keeps_their_footprints():
    project()
    commit_all()
    done, summary, known = run_action({"before": git("rev-parse", "HEAD")}, affected="true", gate="true")
    assert (done["Measure"].returncode, "1 unaffected" in summary) == (0, True), done["Measure"].stderr
    assert known["steps.measure.outputs.built"] == "true"
    assert list(Path("../runner-temp/perfkit-cache/perfkit-store").glob("footprints-*/*"))


def test_the_second_workflow_keeps_one_comment_on_a_forks_pull_request(github):
    """Somebody has copied the marker, and the comment ends up on the second page."""
    others = [{"id": n + 1, "user": PERSON, "body": "<!-- perfkit: perfkit -->\nmine"} for n in range(120)]
    github.comments += map(dict, others)
    run = {"id": 1, "head_sha": "abc", "head_branch": "change", "head_repository": {"owner": {"login": "fork"}}}

    def post(text, token="may-write", **changes):
        write("../runner-temp/perfkit-report/perfkit/report.md", text)
        done, *_ = run_action({"workflow_run": run | changes}, REPOSITORY / "comment", token=token)
        return done["Comment"].stdout, [comment["body"].partition("\n")[2] for comment in github.comments[120:]]

    assert [post("first")[1], post("second")[1], post("late", head_sha="older")[1]] == [
        ["first"],
        ["second"],
        ["second"],
    ]
    assert "needs `pull-requests: write`" in post("third", token="read-only")[0]
    assert post("long" * 20_000)[1][0].endswith("(The rest is in the run's artifact.)")
    assert github.comments[:120] == others
