"""What goes wrong around the measuring costs no more than it must, and leaves nothing behind."""

import json
import os
import re
import shlex
import signal
from pathlib import Path

import psutil
import pytest

from helpers.cli import (
    FAKE_CLOCK,
    codes,
    commit_all,
    fork_perfkit,
    git,
    measure,
    perfkit,
    said,
    wait_until,
    write,
)
from helpers.projects import ab, project


def has_ended(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_a_module_that_hangs_exits_or_closes_its_files_costs_only_its_own_rows(no_pytest_plugins):
    test = "def test_x(benchmark): benchmark(int)"
    for name, text in {
        "a": test,
        "exits": "import sys; sys.exit('needs a GPU')",
        "shuts": f"import os; os.closerange(3, 4096)\n{test}",
        "z": test,
    }.items():
        write(f"tests/test_{name}.py", text)
    rows = perfkit("run", "tests", "--smoke", "--format", "json").json["rows"]
    told = {re.search(r"test_(\w+)", row["case"])[1]: (row["status"], said(row)) for row in rows}
    assert (told["a"], told["z"]) == (("ok", ""), ("ok", ""))
    assert "needs a GPU" in told["exits"][1]
    assert (told["shuts"][0], "memory" in told["shuts"][1]) == ("failed", False)
    # Only the imports are under this short limit, so that a busy machine cannot push a sound module beyond it.
    write("tests/test_exits.py", "import time; time.sleep(60)"), os.remove("tests/test_shuts.py")
    listing = perfkit("run", "tests", "--timeout", 1, "--list").out
    assert all(text in listing for text in ("test_a.py::test_x", "timed out after 1 s", "test_z.py::test_x"))


def test_a_signal_while_listing_leaves_nothing(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    write("asv.conf.json", "{}"), write("benchmarks/__init__.py", "")
    write(
        "benchmarks/a.py",
        f"import os, time; print(os.getpid(), file=open({os.path.abspath('pid')!r}, 'w'), flush=True); time.sleep(60)",
    )
    process = fork_perfkit("run")
    wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
    process.send_signal(signal.SIGTERM)
    process.communicate()
    wait_until(lambda: has_ended(int(Path("pid").read_text())))
    assert (process.returncode, os.listdir(scratch)) == (130, [])


def test_a_parameter_stays_text_in_a_command():
    value = "$(touch ran) `touch ran` 'a'  \"b\" *"
    forms = ["{v}", '"{v}"', "'{v}'", '"$(printf %s {v})"', '"$(printf %s "{v}")"', '"\\""{v}']
    line = f"printf '%s\\n' {' '.join(forms)} > seen"
    outcome = measure(f"[benchmarks.a]\nparams.v = [{json.dumps(value)}]\ncommand = {json.dumps(line)}", "--smoke")
    assert (outcome.code, Path("ran").exists()) == (0, False)
    assert Path("seen").read_text().splitlines() == [*[value] * 5, f'"{value}']


def test_backticks_in_a_name_stay_text_in_markdown(fake_workers):
    measure('[benchmarks.a]\nparams.v = ["`b`"]\nrun = "1 / 0"\n[benchmarks.d]\nrun = "[][0]"', "--smoke")
    table = perfkit("show", "result.json", "--format", "markdown").out
    assert (table.count("a[v=\\`b\\`]"), "=`b`" in table) == (2, False)


def test_an_unexpected_error_is_not_a_failed_gate(monkeypatch):
    monkeypatch.setattr("perfkit.results.loading.read_text", lambda *_: 1 / 0)
    outcome = perfkit("show", write("a.json", "{}"))
    assert (outcome.code, "ZeroDivisionError" in outcome.err, "a fault in perfkit" in outcome.err) == (2, True, True)


def test_a_full_disk_during_bisect_is_not_blamed_on_a_commit(monkeypatch, fake_workers):
    project()
    for text in ("raise OSError('something went wrong')", "COST = 0.02"):
        write("lib/__init__.py", text), commit_all()
    monkeypatch.setattr("perfkit.processes.workspace.Workspace._has_room", lambda _: False)
    outcome = perfkit("bisect", "HEAD~2", "--blocks", 2, "--rounds", 2)
    assert (outcome.code, "is full" in outcome.err) == (2, True)


def test_a_daemon_that_a_build_started_ends_with_the_command(fake_workers):
    project()
    pids = os.path.abspath("../pids")
    assert ab("HEAD", "--build", f"setsid sh -c 'echo $$ >> {pids}; exec sleep 600' &").code == 0
    wait_until(lambda: all(has_ended(int(pid)) for pid in Path(pids).read_text().split()))


@pytest.mark.slow
def test_every_command_that_a_report_prints_runs_as_printed(fake_workers):
    write("suites/clock.py", FAKE_CLOCK)
    write(
        "suites/my suite.toml",
        '[benchmarks.a]\nparams.n = [1]\nsetup = "import lib, clock"\nrun = "clock.spend(n * lib.COST)"',
    )
    brief = ("--param", "n=2", "--blocks", 2, "--rounds", 2, "--soak", 0)
    for number in range(6):
        write("suites/lib.py", f"COST = {0.01 * (1 + number // 3)}  # {number}"), commit_all()
        perfkit("run", "suites/my suite.toml", *brief, "-o", f"../runs/{number}.json")
    chosen = ("--suite", "suites/my suite.toml", *brief)
    reports = [
        perfkit("history", "../runs"),
        perfkit("ab", "HEAD~3", *chosen, "--format", "markdown"),
        perfkit("bisect", "HEAD~3", *chosen),
    ]
    printed = [re.findall(r"^ *(perfkit \w+ .*)", report.out, re.MULTILINE) for report in reports]
    assert [[line.split()[1] for line in lines] for lines in printed] == [
        ["bisect"],
        ["ab", "profile"],
        ["profile"],
    ]
    for line in (line for lines in printed for line in lines):
        outcome = perfkit(*shlex.split(line)[1:], "--blocks", 2, "--rounds", 2)
        assert (outcome.code, "a[n=2]" in outcome.out) == (0, True), line


def test_a_partial_clone_fetches_a_revisions_files_together(monkeypatch, tmp_path, fake_workers):
    project()
    for version in "ab":
        for name in range(5):
            write(f"lib/m{name}.py", f"'{version}{name}'")
        commit_all()
    git("config", "uploadpack.allowFilter", "true")
    monkeypatch.delenv("GIT_NO_LAZY_FETCH", raising=False)
    git("clone", "-q", "--filter=blob:none", Path.cwd().as_uri(), "../clone")
    monkeypatch.chdir("../clone")
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "trace"))
    assert ab("HEAD~").rows["work"]["verdict"] == "same"
    assert (tmp_path / "trace").read_text().count("built-in: git fetch") == 1


def test_a_coarse_cpu_clock_is_not_used(monkeypatch):
    write("../site/sitecustomize.py", """
        import time
        for name in ("process_time", "thread_time"):
            setattr(time, name, lambda fine=getattr(time, name): fine() // 0.01 * 0.01)
    """)  # fmt: skip
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("../site"))
    write("clock.py", FAKE_CLOCK + "slept = 0\nworker.cpu = lambda: (now - slept) // 0.01 * 0.01")
    rows = measure("""
        helpers = ["clock.py"]
        [benchmarks]
        plain.run = "clock.spend(1e-3)"
        waits.run = "clock.spend(1e-3); clock.slept += 9e-4"
    """, "--blocks", 1, "--soak", "0.2s").rows  # fmt: skip
    plain = rows["plain"]
    assert (codes(plain), plain["cpu"], plain["plan"]["leaves_out_lost_time"]) == ([], None, False)
    assert rows["waits"]["plan"]["totals"] == "waits"
