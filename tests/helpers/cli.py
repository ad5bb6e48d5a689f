"""Running the real command line, and reading what it says."""

import contextlib
import gc
import io
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from perfkit.cli.app import main

ALL_CPUS = sorted(os.sched_getaffinity(0))

REPOSITORY = Path(__file__).parents[2]

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")

# Snippets that call `spend` get exact times from real workers, however fast or noisy the machine is.
FAKE_CLOCK = """
import sys, time
now = 0.0
def spend(seconds):
    global now
    now += seconds
time.perf_counter = lambda: now
if worker := sys.modules.get('_perfkit.worker.timing.clock'): worker.now = worker.cpu = time.perf_counter
"""


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def rows(self):
        """By case where that is unique, and always by CASE/CANDIDATE."""
        rows = self.json["rows"]
        return {row["case"]: row for row in rows} | {f"{row['case']}/{row['candidate']}": row for row in rows}


def perfkit(*arguments):
    """The real command line, in this process to save its start-up."""
    out, err, previous = io.StringIO(), io.StringIO(), sys.argv
    sys.argv = ["perfkit", *map(str, arguments)]
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), pytest.raises(SystemExit) as ended:
            main()
    finally:
        sys.argv = previous
    return Outcome(ended.value.code or 0, out.getvalue(), err.getvalue())


def fork_perfkit(*arguments):
    """Start the command line in a fork of this process, for a test that sends it signals or runs two at once.

    The fork has nothing to import and shares this process's interpreters, so it starts a second sooner than a new one.
    """

    def run():
        # `Popen` waits until its pipe for errors is closed, which starting a program would have done.
        for descriptor, _ in _open_descriptors() - inherited:
            if descriptor > 2:
                os.close(descriptor)
        sys.argv = ["perfkit", *map(str, arguments)]
        sys.stdout, sys.stderr = (os.fdopen(descriptor, "w", buffering=1) for descriptor in (1, 2))
        gc.enable()
        try:
            main()
        except SystemExit as ended:
            os._exit(ended.code or 0)

    inherited = _open_descriptors()
    return subprocess.Popen(["perfkit"], preexec_fn=run, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def _open_descriptors():
    return {(int(link.name), os.readlink(link)) for link in Path("/proc/self/fd").iterdir() if link.exists()}


def start_perfkit(*arguments, **options):
    """Start the command line in a new interpreter, as a user does."""
    command = [sys.executable, "-m", "perfkit", *map(str, arguments)]
    return subprocess.Popen(command, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options)


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def measure(suite, *flags):
    """Run a suite's text, briefly unless the flags say otherwise."""
    write("perfkit.toml", suite)
    return perfkit(
        "run", "--format", "json", "-o", "result.json", "--force", *(flags or ("--blocks", 1, "--rounds", 2))
    )


def codes(row):
    return [note["code"] for note in row["notes"]]


def said(row):
    return " ".join(note["message"] for note in row["notes"])


def git(*arguments, cwd="."):
    identity = ("-c", "user.name=tests", "-c", "user.email=tests@example.invalid", "-c", "commit.gpgsign=false")
    return subprocess.check_output(["git", *identity, *map(str, arguments)], cwd=cwd, text=True).strip()


def commit_all():
    if not Path(".git").exists():
        git("init", "-q", "-b", "main")
    git("add", "-A")
    git("commit", "-qm", "change", "--allow-empty")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
