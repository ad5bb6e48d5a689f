"""Nothing is lost or left running, and a message names the real cause."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from perfkit.processes import noise
from perfkit.results.loading import load

from helpers.cli import fork_perfkit, git, perfkit, start_perfkit, wait_until, write
from helpers.projects import ab, project

WAITING = """
[benchmarks.a]
setup = '''
import os, subprocess, sys, time
sleep = [sys.executable, "-c", "import time; time.sleep(600)"]
child = subprocess.Popen(sleep, start_new_session=True, env={})
launcher = f"import subprocess as s; print(s.Popen({sleep}, start_new_session=True, stdout=s.DEVNULL).pid)"
orphan = int(subprocess.check_output([sys.executable, "-c", launcher]))
with open("pids.partial", "w") as file:
    file.write(f"{child.pid} {orphan} {os.getpid()} {os.getppid()}")
os.rename("pids.partial", "pids")
time.sleep(600)
'''
run = "pass"
"""


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_run_keeps_its_output_to_itself_and_when_killed_leaves_no_daemon():
    write("perfkit.toml", WAITING), write("other.toml", '[benchmarks.b]\nrun = "pass"')
    first = start_perfkit("run", "-o", "r.json")
    wait_until(Path("pids").exists)
    started = [psutil.Process(int(pid)) for pid in Path("pids").read_text().split()]
    try:
        second = fork_perfkit("run", "other.toml", "-o", "r.json", "--force")
        assert "r.json: another perfkit run is writing it" in second.communicate(timeout=60)[1]
        assert (second.returncode, load("r.json").rows[0].case) == (2, "a")
        first.kill()
        wait_until(lambda: not any(map(is_running, started)))
    finally:
        for process in (first, *filter(is_running, started)):
            process.kill()
        first.communicate()
    assert perfkit("run", "other.toml", "-o", "r.json", "--force", "--smoke").code == 0
    assert [name for name in os.listdir() if name.startswith(".")] == []


def test_an_interrupt_during_the_imports_prints_no_traceback(monkeypatch):
    write("../site/typer.py", "import signal; signal.raise_signal(signal.SIGINT)")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("../site"))
    process = start_perfkit("doctor", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert (process.communicate(), process.returncode) == (("", ""), 130)


@pytest.mark.parametrize("how", ["closed", "unread"])
@pytest.mark.slow
def test_a_run_needs_no_standard_error(how):
    write("perfkit.toml", '[benchmarks.a]\nrun = "pass"')
    reader, writer = os.pipe()
    os.close(reader)
    options = {"preexec_fn": lambda: os.close(2)} if how == "closed" else {"stderr": writer}
    process = start_perfkit("run", "--smoke", "--format", "csv", **options)
    lines = process.communicate()[0].splitlines()
    os.close(writer)
    assert (process.returncode, len(lines)) == (0, 2)


def test_gits_refusal_of_another_users_repository_is_passed_on(monkeypatch):
    project()
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    outcomes = ab("main"), perfkit("ci", "--base", "main", "--gate"), perfkit("run", "--smoke")
    assert [(outcome.code, "safe.directory" in outcome.err) for outcome in outcomes] == [
        (2, True),
        (2, True),
        (0, True),
    ]


def test_a_repository_without_a_commit_is_called_that():
    git("init", "-q")
    write("perfkit.toml", '[benchmarks.a]\nrun = "pass"')
    for outcome in (ab("HEAD"), perfkit("ci", "--base", "HEAD")):
        assert "this repository has no commit yet" in outcome.err


def test_a_full_temporary_folder_is_named(tmp_path):
    (small := tmp_path / "small").mkdir()
    mount = f"mount -t tmpfs -o size=256k none {small}"
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "sh", "-c", mount]).returncode:
        pytest.skip("needs a mount namespace of its own")
    write("data.txt", "x" * 400_000)
    project()
    script = f"{mount} && TMPDIR={small} {sys.executable} -m perfkit ab main"
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True)
    assert (done.returncode, f"the temporary folder {small} is full; free some" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("switch", "value", "state", "remedy"),
    [
        ("intel_pstate/no_turbo", "0", "on", "write 1 to cpu/intel_pstate/no_turbo"),
        ("cpufreq/boost", "1", "on", "write 0 to cpu/cpufreq/boost"),
        ("online", "0", None, "turn it off in the firmware, or on the host"),
    ],
)
def test_the_remedy_for_turbo_is_the_switch_that_this_machine_has(monkeypatch, switch, value, state, remedy):
    write(f"cpu/{switch}", value)
    monkeypatch.setattr(noise, "_CPU", "cpu")
    assert [(s.state, s.remedy) for s in noise.sources_of_noise() if s.name == "turbo"] == [(state, remedy)]
