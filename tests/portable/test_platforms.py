"""A short set of tests that macOS and Windows can run too, with `pytest --noconftest tests/portable`.

The other tests and their fixtures need Linux.
"""

import json
import os
import subprocess
import sys

import psutil
import pytest

from perfkit.processes.interpreters import in_environment

SUITE = """
[benchmarks]
right = { inputs.a = "rng.random(100)", run = "a + a", expect = "2 * a" }
wrong = { run = "1", expect = "2" }
crashes = { setup = "import os", run = "os._exit(3)" }
hangs = { setup = "import os, time; print(os.getpid(), file=open('pid', 'w'), flush=True)", run = "time.sleep(600)", timeout = "10s" }
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "a project").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PERFKIT_LOCK_DIR", str(tmp_path / "locks"))
    monkeypatch.setenv("PERFKIT_CACHE_DIR", str(tmp_path / "cache"))
    return folder


def perfkit(*arguments):
    """Return the exit status, and the rows by case."""
    done = subprocess.run([sys.executable, "-m", "perfkit", *arguments, "--format", "json"], stdout=subprocess.PIPE)
    return done.returncode, {row["case"]: row for row in json.loads(done.stdout)["rows"]}


def test_a_wrong_crashing_or_hanging_benchmark_costs_only_its_own_row(project):
    (project / "perfkit.toml").write_text(SUITE)
    code, rows = perfkit("run", "--blocks", "1", "--rounds", "2")
    assert (code, [row["status"] for row in rows.values()]) == (1, ["ok", "wrong", "failed", "failed"])
    assert not psutil.pid_exists(int((project / "pid").read_text()))


def test_the_gate_fails_a_pytest_benchmark_that_got_much_slower(project):
    (project / "lib.py").write_text("def work(): sum(range(10_000))")
    (project / "test_lib.py").write_text("import lib\ndef test_work(benchmark): benchmark(lib.work)")
    for words in ("init -q", "add -A", "-c user.name=tests -c user.email=tests@example.invalid commit -qm base"):
        subprocess.run(["git", *words.split()], check=True)
    (project / "lib.py").write_text("def work(): sum(range(500_000))")
    code, rows = perfkit("ab", "HEAD", "--suite", "pytest:test_lib.py", "--gate")
    assert (code, rows["test_lib.py::test_work"]["verdict"]) == (1, "slower")


def test_timeit_measures_a_callers_function():
    script = "import perfkit; print(perfkit.timeit(lambda: sum(range(100))).to_dict()['rows'][0]['status'])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split()[-1] == "ok"


@pytest.mark.parametrize(
    ("mark", "program"),
    [("pyvenv.cfg", "bin/python"), ("pyvenv.cfg", "Scripts/python.exe"), ("conda-meta", "python.exe")],
)
def test_an_environment_of_any_platform_has_its_interpreter_found(project, mark, program):
    (project / program).parent.mkdir(exist_ok=True)
    (project / program).touch()
    assert in_environment(project) is None
    (project / mark).mkdir() if mark == "conda-meta" else (project / mark).touch()
    assert os.path.samefile(in_environment(project), project / program)
