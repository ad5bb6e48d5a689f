"""The GitHub Actions' own shell steps, and their comment, against a stand-in for GitHub's API."""

import contextlib
import json
import os
import re
import subprocess
import sys
import threading
from base64 import b64encode
from glob import glob
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
import yaml

from helpers.cli import REPOSITORY, commit_all, git, perfkit, write
from helpers.projects import SUITE, environment, project

BOT, PERSON = {"login": "github-actions[bot]", "type": "Bot"}, {"login": "someone", "type": "User"}
MACHINE = {"login": "machine-account", "type": "User"}
WRITERS = {"may-write": BOT, "personal": MACHINE}  # by their tokens


class GitHub(BaseHTTPRequestHandler):
    """The operations that the comment uses, with the paths, parameters and statuses of GitHub's REST reference."""

    def answer(self, body):
        state, address = self.server, urlsplit(self.path)
        query, route = dict(parse_qsl(address.query)), f"{self.command} {address.path.removeprefix('/repos/o/r/')}"
        sent, author = json.loads(body or "{}"), WRITERS.get(self.headers["Authorization"].removeprefix("Bearer "))
        if route == "GET /user" and author is MACHINE:
            return 200, author
        if route == "GET /user" or (self.command != "GET" and not author):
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
            state.comments.append({"id": len(state.comments) + 1, "user": author, "body": sent["body"]})
            return 201, state.comments[-1]
        if route.startswith("PATCH issues/comments/"):
            (comment := state.comments[int(route.rpartition("/")[2]) - 1]).update(body=sent["body"])
            return 200, comment
        return 404, {"message": "Not Found"}

    def serve_git(self, body):
        """Serve the repositories beside the test's folder as private ones, through git's own server."""
        if self.headers.get_all("Authorization") != [f"Basic {b64encode(b'x-access-token:may-write').decode()}"]:
            return self.send_error(403)
        address = urlsplit(self.path.removeprefix("/git"))
        request = {"REQUEST_METHOD": self.command, "PATH_INFO": address.path, "QUERY_STRING": address.query,
                   "CONTENT_TYPE": self.headers.get("Content-Type", ""), "GIT_PROTOCOL": "version=2",
                   "GIT_PROJECT_ROOT": str(self.server.root), "GIT_HTTP_EXPORT_ALL": "1"}  # fmt: skip
        reply = subprocess.check_output(["git", "http-backend"], input=body, env=os.environ | request)
        return self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.startswith("/git/"):
            self.serve_git(body)
            return
        status, reply = self.answer(body)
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
        monkeypatch.setenv("GITHUB_SERVER_URL", f"http://127.0.0.1:{server.server_port}")
        server.root = Path.cwd().parent
        monkeypatch.setenv("GITHUB_REPOSITORY", "o/r")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def run_action(event, folder=REPOSITORY, **inputs):
    """Each shell step by its name, run as GitHub would, and the step summary. Other actions' steps are left out."""
    action, temporary = yaml.safe_load((folder / "action.yml").read_text()), Path("../runner-temp").resolve()
    defaults = {name: entry["default"] for name, entry in action["inputs"].items()}
    defaults |= {"python": sys.executable, "token": ""}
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
            env=os.environ | {name: filled(str(value)) for name, value in (variables | step.get("env", {})).items()},
            cwd=filled(step.get("working-directory", ".")),
            capture_output=True,
            text=True,
        )
        outputs = (line.split("=", 1) for line in variables["GITHUB_OUTPUT"].read_text().splitlines())
        known |= {f"steps.{step.get('id')}.outputs.{name}": value for name, value in outputs}
    return done, variables["GITHUB_STEP_SUMMARY"].read_text(), known


def pull_request(github):
    """Commit the staged change on a branch, let main move on, and make GitHub's trial merge. Return the event."""
    git("checkout", "-qb", "change")
    commit_all()
    git("checkout", "-q", "main")
    write("other.txt", "meanwhile on main")
    git("add", "other.txt"), git("commit", "-qm", "meanwhile")
    git("checkout", "-qb", "merge")
    git("merge", "-q", "--no-ff", "change")
    github.pull["head"]["sha"] = git("rev-parse", "change")
    return {"pull_request": github.pull | {"base": {"sha": git("rev-parse", "main")}}}


@pytest.mark.slow
def test_the_action_measures_a_moved_submodule_in_a_private_clone_that_kept_no_credentials(github, monkeypatch):
    """The benchmark fails if it can find the token in its own environment or in that of an ancestor."""
    spy = """
        import os, psutil
        for process in [psutil.Process(), *psutil.Process().parents()]:
            if process.pid == int(os.environ["TEST_PID"]):
                break
            assert not {"PERFKIT_TOKEN", "GIT_CONFIG_VALUE_0"} & process.environ().keys()
        COST = {}
    """
    monkeypatch.setenv("TEST_PID", str(os.getpid()))
    with contextlib.chdir(write("../library/__init__.py", spy.replace("{}", "0.010")).parent):
        commit_all()
        write("__init__.py", spy.replace("{}", "0.013"))
        commit_all()
    project("other")
    git("-c", "protocol.file.allow=always", "submodule", "add", "-q", "../library", "lib")
    git("checkout", "-q", "main~1", cwd="lib")
    commit_all()
    git("checkout", "-q", "main", cwd="lib")
    event = pull_request(github)
    header = f"http.extraheader=Authorization: Basic {b64encode(b'x-access-token:may-write').decode()}"
    address = f"{os.environ['GITHUB_SERVER_URL']}/git/work"
    git("-c", header, "clone", "-q", "--depth=1", "--recurse-submodules", "--shallow-submodules", address, "../runner")
    monkeypatch.chdir("../runner")
    inputs = {"gate": "true", "threshold": "10%", "flags": "--blocks 2 --rounds 2", "comment": "true"}
    done, summary, _ = run_action(event, **inputs, token="may-write")
    assert done["Measure"].returncode == 1, done["Measure"].stderr
    assert summary.startswith("### perfkit: 1 slower\n")
    assert re.search(r"\| work \|.*\+30\.0%.*\*\*slower\*\*", summary)
    assert f"perfkit ab {event['pull_request']['base']['sha'][:10]}" in summary
    assert "+30.0%" in done["Measure"].stdout
    assert sorted(glob("*", root_dir="perfkit-results/ci")) == ["base.json", "new.json", "report.html", "report.json", "report.md"]  # fmt: skip
    assert [comment["body"] for comment in github.comments] == [f"<!-- perfkit: perfkit -->\n{summary}"]


def test_a_base_is_fetched_into_a_shallow_clone_and_one_that_does_not_exist_exits_2(github, monkeypatch):
    project()
    commit_all()
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(write("../event.json", json.dumps(pull_request(github))).resolve()))
    tip, fork = git("rev-parse", "main", "main~1").split()
    for number, (flags, base) in enumerate([([], fork), (["--base=origin/main"], tip), (["--base=main~1"], fork), (["--base=HEAD^"], fork)]):  # fmt: skip
        git("clone", "-q", "--depth=1", "--branch", "change", Path.cwd().as_uri(), f"../runner{number}")
        with contextlib.chdir(f"../runner{number}"):
            assert perfkit("ci", "--fetch-only", *flags).out == f"git:{base}\n"
    monkeypatch.chdir("../runner0")
    for base in ("mian", "HEAD~9", "dir:absent"):
        refused = perfkit("ci", "--base", base)
        assert (refused.code, "--base" in refused.err) == (2, True)
    git("remote", "set-url", "origin", "../unreachable")
    assert perfkit("ci", "--base", "elsewhere").code == 0


def test_the_action_does_not_fail_on_its_own_trouble_and_runs_no_input_as_code():
    commit_all()
    done, summary, _ = run_action({}, suite="$(touch injected).toml", flags="-k `touch` -k $(injected)")
    assert (done["Measure"].returncode, "could not measure this change" in summary) == (0, True)
    assert (Path("injected").exists(), Path("perfkit-results/ci/report.md").read_text()) == (False, summary)
    assert perfkit("ci", "--gate", "--suite", "absent.toml").code == 2


@pytest.mark.slow
def test_the_action_finds_an_asv_project_in_a_subfolder_and_keeps_the_footprints_of_unaffected_cases():
    write("pkg/asv.conf.json", '{"version": 1, "project": "lib", "repo": ".."}')
    write("pkg/benchmarks/__init__.py", ""), write("pkg/benchmarks/work.py", "import lib\ndef time_it(): pass")
    write("lib.py", "")
    commit_all()
    inputs = {"working-directory": "./pkg/", "affected": "true", "gate": "true"}
    done, summary, known = run_action({"before": git("rev-parse", "HEAD")}, **inputs)
    assert (done["Measure"].returncode, "1 unaffected" in summary) == (0, True), done["Measure"].stderr
    uploaded = known["steps.measure.outputs.results"]
    assert (Path(uploaded, "report.md").exists(), "/./" in uploaded) == (True, False)
    assert known["steps.builds.outputs.hash"]
    assert list(Path("../runner-temp/perfkit-cache").glob("*/footprints-*/*"))


@pytest.mark.slow
def test_the_action_passes_on_its_inputs_keeps_builds_and_runs_the_project_without_perfkits_packages():
    suite = SUITE + 'params.n = ["a b", "c", "d"]\ntags = ["quick"]\n[benchmarks.untagged]\nparams.n = ["c"]\nrun = "1"'
    project("deep/lib", suite, "from importlib.util import find_spec\nassert not find_spec('scipy')\nCOST = 0.01")
    commit_all()
    inputs = {"k": "n=a b\nn=c\n", "tags": "quick", "import-path": "deep", "flags": "--smoke\n--build 'echo a > b'"}
    inputs["python"] = environment("../own")
    hashes = set()
    for message in ("building", "using the cached build of"):
        done, _, known = run_action({"before": git("rev-parse", "HEAD")}, **inputs)
        hashes.add(known["steps.builds.outputs.hash"])
        assert (f"{message} working tree" in done["Measure"].stderr) == (message != "building")
        assert f"{message} " in done["Measure"].stderr
    assert len(hashes) == 1  # so the second run saves no cache
    rows = json.loads(Path("perfkit-results/ci/report.json").read_text())["rows"]
    assert {row["case"]: row["new"]["status"] for row in rows} == {"work[n=a b]": "ok", "work[n=c]": "ok"}
    assert list(Path("../runner-temp/perfkit-cache/perfkit-store").glob("tree-*/source/b"))


@pytest.mark.parametrize("token", WRITERS)
def test_the_second_workflow_keeps_one_comment_on_a_forks_pull_request(github, token):
    """Somebody has copied the marker, and the comment ends up on the second page."""
    others = [{"id": n + 1, "user": PERSON, "body": "<!-- perfkit: perfkit -->\nmine"} for n in range(120)]
    github.comments += map(dict, others)
    run = {"id": 1, "head_sha": "abc", "head_branch": "change", "head_repository": {"owner": {"login": "fork"}}}

    def post(text, token=token, **changes):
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
