"""Processes, turns, stopping and interrupts."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

from perfkit.engine.progress import SAVING_SHARE, Throttle

from helpers.cli import codes, fork_perfkit, measure, perfkit, said, wait_until, write

SPENDING = """
[defaults]
setup = "from clock import spend"
[benchmarks.work]
run = { base = "spend(0.010)", twin = "spend(0.010)", more = "spend(0.011)" }
"""
ENDLESS = """
[benchmarks.first]
run = "pass"
[benchmarks.second]
setup = '''
import os, subprocess, time
child = subprocess.Popen(['sleep', '600'])
with open('pids', 'a') as file: print(os.getppid(), os.getpid(), child.pid, file=file)
stuck = len(open('pids').readlines()) > 3
'''
run.a = "if stuck: open('stuck', 'w').close(); time.sleep(600)"
run.b = "if stuck: open('stuck', 'w').close(); time.sleep(600)"
[benchmarks.third]
run = "pass"
"""


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def stored():
    return json.loads(Path("result.json").read_text())["perfkit"]


def test_candidates_are_judged_and_the_run_stops_when_they_are_settled(clock, fake_workers):
    rows = measure(SPENDING, "--threshold", "5%").rows
    assert [rows[f"work/{name}"]["verdict"] for name in ("base", "twin", "more")] == [None, "same", "slower"]
    more = rows["work/more"]
    assert (more["ratio"], more["reference"], more["overlap"], more["processes"]) == (
        pytest.approx(1.1),
        "base",
        False,
        10,
    )
    assert perfkit("show", "result.json", "--format", "json").rows == rows
    assert (
        perfkit("show", "result.json", "--format", "json", "--threshold", "20").rows["work/more"]["verdict"] == "same"
    )


def test_a_run_with_nothing_to_judge_takes_ten_blocks_unless_the_budget_ends_it(monkeypatch, tmp_path, fake_workers):
    suite = '[benchmarks.a]\nrun = "pass"'
    assert measure(suite, "--rounds", 2).rows["a"]["processes"] == 10
    monkeypatch.setenv("PERFKIT_CACHE_DIR", str(tmp_path / "other"))  # with no usual speed that this run could miss
    outcome = measure(suite, "--budget", "1ms")
    assert (outcome.rows["a"]["processes"], codes(outcome.json)) == (1, ["budget-spent"])


def test_arms_take_turns_in_fresh_processes_while_the_others_are_frozen():
    write("spy.py", """
        import os, time, psutil
        def note(case, arm):
            others = [p for p in psutil.Process(os.getppid()).children() if p.pid != os.getpid()]
            for _ in range(500):
                if frozen := all(p.status() == "stopped" for p in others):
                    break
                time.sleep(0.01)
            time.sleep(0.001)
            with open("calls", "a") as file:
                print(case, arm, os.getpid(), os.getppid(), frozen, file=file)
    """)  # fmt: skip
    suite = """
        [defaults]
        setup = "from spy import note"
        params.case = ["x", "y"]
        [benchmarks.work]
        run = { a = "note(case, 'a')", b = "note(case, 'b')", c = "note(case, 'c')" }
    """
    assert measure(suite, "--blocks", 2, "--rounds", 6, "--warmups", 2, "--soak", 0).code == 0
    calls = [line.split() for line in Path("calls").read_text().splitlines()]
    assert {frozen for *_, frozen in calls} == {"True"}
    assert len({pid for _, _, pid, _, _ in calls}) == 2 * 3 * (1 + 2)  # a trial and two blocks
    last = stored()["blocks"]["work[case=y]"][-1]
    orders = [[last["arms"][int(index)] for index in word.split(",")] for word in last["rounds"].split()]
    assert [arm for _, arm, *_ in calls[-18:]] == [arm for order in orders for arm in order]
    assert set(Counter(map(tuple, orders)).values()) == {1}
    starts = sorted((block["start"], case) for case, blocks in stored()["blocks"].items() for block in blocks)
    assert [case[-2] for _, case in starts] == list("xyxy")
    run = json.loads(Path("result.json").read_text())["benchmarks"][0]["runs"][0]
    assert (len(run["warmups"]), len(run["values"])) == (2, 6)


def test_a_pyperf_runner_drives_the_samples():
    outcome = measure("""
        [benchmarks.a]
        setup = "import traceback"
        run = "if any(f.name == 'bench_time_func' for f in traceback.extract_stack()): open('driven', 'w').close()"
    """)
    assert outcome.code == 0
    assert Path("driven").exists()


def test_workers_are_pinned_and_report_what_they_had(two_cpus):
    rows = measure("""
        [candidates.python]
        env = { MARK = "set" }
        [benchmarks]
        one = { threads = 1, setup = "import os", run = "assert os.environ['MARK'] == 'set'" }
        two = { run = "pass", threads = 2 }
    """).rows
    assert (len(rows["one"]["affinity"]), set(rows["one"]["thread_counts"].values())) == (1, {1})
    assert (rows["two"]["affinity"], set(rows["two"]["thread_counts"].values())) == (two_cpus, {2})
    row = perfkit("run", "-k", "two", "--smoke", "--cpus", two_cpus[0], "--format", "json").rows["two"]
    assert row["affinity"] == two_cpus[:1]
    assert "oversubscribed" in codes(row)


def test_code_keeps_its_threads_and_cpus_unless_it_works_on_one(two_cpus, new_interpreters, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    rows = measure("""
        [defaults]
        setup = "import os; assert (len(os.sched_getaffinity(0)), os.environ['OMP_NUM_THREADS']) == (2, '3')"
        [benchmarks]
        alone.run = "pass"
        asks.run = "len(os.sched_getaffinity(0))"
    """).rows
    assert (len(rows["alone"]["affinity"]), rows["alone"]["threads"], rows["asks"]["affinity"]) == (1, 1, two_cpus)


def test_a_library_that_the_set_up_configures_is_not_imported_before_it():
    outcome = measure("""
        [benchmarks.a]
        setup = "import os, sys; assert 'scipy' not in sys.modules; os.environ['X'] = '1'; import scipy.linalg"
        run = "pass"
    """)
    assert outcome.code == 0, outcome.err


@pytest.mark.parametrize("platform", ["linux", "darwin", "win32"])
def test_a_fault_harms_only_its_own_row(platform, monkeypatch, interpreters):
    monkeypatch.setenv("PERFKIT_PLATFORM", platform)
    outcome = measure("""
        [defaults]
        setup = "import os, sys"
        [benchmarks]
        failed_exits = { run = "os._exit(3)" }
        failed_aborts = { run = "os.abort()" }
        failed_hangs = { run = "while True: pass", timeout = "0.3s" }
        skipped_module = { run = "pass", requires = "a_module_nobody_has" }
        skipped_by_rule = { run = "1 / 0", skip = "candidate == 'python' and device == 'cpu'" }
        ok_pair = { run = { a = "print('noise')", b = "pass" } }
    """)
    assert all(row["case"].startswith(row["status"]) for row in outcome.json["rows"]), outcome.err
    assert "status 3" in said(outcome.rows["failed_exits"])
    assert "SIGABRT" in said(outcome.rows["failed_aborts"])
    assert codes(outcome.rows["failed_hangs"]) == ["timeout"]
    assert (outcome.code, "platform" in codes(outcome.json)) == (1, platform != "linux")
    assert interpreters.other_processes() == []


def test_unruly_snippets_leave_nothing_behind():
    outcome = measure('''
        [defaults]
        setup = "import os, sys, subprocess, threading, time, resource"
        [benchmarks]
        failed_reads_input = { run = "input()" }
        failed_system_exit = { run = "sys.exit(0)" }
        failed_interrupts = { run = "raise KeyboardInterrupt" }
        failed_memory = { run = "resource.setrlimit(resource.RLIMIT_AS, (2**33, 2**33)); bytearray(2**34)" }
        ok_floods = { run = "sys.stderr.write('x' * 10**5); print('y' * 10**5)" }
        ok_moves = { run = "os.chdir('/')" }
        ok_forks = { run = "os.fork() or os._exit(0)" }
        ok_thread = { setup = "import threading, time; threading.Thread(target=time.sleep, args=[600]).start()", run = "1" }
        [benchmarks.ok_daemon]
        setup = """
        import subprocess
        with open('daemons', 'a') as file:
            print(subprocess.Popen(['sleep', '600'], start_new_session=True).pid, file=file)
        """
        run = "pass"
        [benchmarks.mixed]
        setup = "import os; calls = 0"
        run.steady = "pass"
        run.dies_in_a_sample = "import sys; any(f == 'pyperf' for f in sys.modules) and os._exit(1)"
    ''')
    rows = outcome.json["rows"]
    assert all(row["case"].startswith(row["status"]) for row in rows[:-2]), outcome.err
    assert [row["status"] for row in rows[-2:]] == ["ok", "failed"]
    wait_until(lambda: not any(is_running(int(pid)) for pid in Path("daemons").read_text().split()))


def test_only_skipped_rows_exit_2():
    outcome = measure('[benchmarks.a]\nrun = "1"\nrequires = "nothing.here"')
    assert (outcome.code, outcome.rows["a"]["status"]) == (2, "skipped")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_a_valid_file_and_no_process(number, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    write("perfkit.toml", ENDLESS)
    process = fork_perfkit("run", "-o", "result.json")
    wait_until(Path("stuck").exists)  # one arm is frozen, and the other is in a call
    process.send_signal(number)
    process.communicate(timeout=60)
    wait_until(lambda: not any(is_running(int(pid)) for pid in Path("pids").read_text().split()))
    wait_until(lambda: not os.listdir(tmp_path / "scratch"))
    shown = perfkit("show", "result.json", "--format", "json")
    assert (shown.json["complete"], codes(shown.rows["third"])) == (False, ["not-measured"])
    if number != signal.SIGKILL:
        assert (process.returncode, shown.rows["first"]["status"]) == (130, "ok")


def test_two_runs_that_want_one_cpu_take_turns_and_say_so():
    write("slow.toml", """
        [benchmarks.a]
        setup = "import os, time\\nopen('started', 'w').close()\\nwhile not os.path.exists('go'): time.sleep(0.02)"
        run = "pass"
    """)  # fmt: skip
    write("other.toml", """[benchmarks.a]\nrun = "import os; assert os.path.exists('go')\"""")
    first = fork_perfkit("run", "slow.toml", "--smoke")
    wait_until(Path("started").exists)
    second = fork_perfkit("run", "other.toml", "--smoke")
    assert "waiting for another perfkit run that is using CPU" in second.stderr.readline()
    Path("go").touch()
    assert [process.wait(60) for process in (first, second)] == [0, 0]


def test_saving_as_it_goes_takes_under_2_percent_of_the_time():
    now, saves = [0.0], []

    def save():
        now[0] += 0.3
        saves.append(now[0])

    throttle = Throttle(SAVING_SHARE, clock=lambda: now[0])
    for _ in range(1000):
        now[0] += 0.2
        if throttle.is_due():
            with throttle.charging():
                save()
    assert len(saves) > 3
    assert 0.3 * len(saves) <= 0.02 * now[0]


def test_help_and_the_parent_import_no_backend(simulated_gpu):
    write("perfkit.toml", '[benchmarks.a]\nrun.cupy = "xp.ones(1)"')

    def imported(*arguments):
        log = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "perfkit", *arguments], capture_output=True, text=True
        )
        assert log.returncode == 0
        return {line.rpartition("|")[2].strip() for line in log.stderr.splitlines()}

    assert "typer" in (for_help := imported("--help"))
    assert not for_help & {"numpy", "scipy", "torch", "cupy", "pyperf", "pydantic"}
    assert not imported("run", "--smoke") & {"torch", "cupy"}
