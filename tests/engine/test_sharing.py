"""Paying once for imports and set-up, the budget, and jobs."""

import json
import os
import shutil
import signal
import textwrap
from collections import Counter
from pathlib import Path

import psutil
import pytest

from helpers.cli import FAKE_CLOCK, REPOSITORY, codes, fork_perfkit, measure, perfkit, start_perfkit, wait_until, write

LOGGING = "def log(word):\n    with open({!r}, 'a') as file: print(word, file=file)\n"


def logged():
    return Counter(Path("log").read_text().split())


def sides(text):
    for side in ("base", "new"):
        write(f"{side}/lib.py", LOGGING.format(str(Path("log").absolute())) + text)
        write(f"{side}/clock.py", FAKE_CLOCK)


def test_cases_share_an_import_but_no_two_blocks_of_a_case_do():
    sides("log('import')")
    write(
        "perfkit.toml", """[benchmarks.a]\nparams.n = [1, 2, 3]\nsetup = "import lib; lib.log('set-up')"\nrun = "n\""""
    )
    assert perfkit("ab", "base", "new", "--blocks", 2, "--rounds", 2, "--soak", 0).code == 0
    assert logged() == {"import": 2 * (1 + 2), "set-up": 2 * 3 * (1 + 2)}  # each side has a trial and two blocks


@pytest.mark.slow
def test_a_copy_of_perfkit_inside_the_project_is_not_taken_for_a_side_s_code():
    shutil.copytree(REPOSITORY / "perfkit", "tools/perfkit")
    sides("import multiprocessing")  # it gives the worker's script a second name
    write("perfkit.toml", '[benchmarks.a]\nsetup = "import lib"\nrun = "1"')
    process = start_perfkit("ab", "base", "new", "--smoke", env=os.environ | {"PYTHONPATH": os.path.abspath("tools")})
    assert (process.communicate()[1].count("error"), process.returncode) == (0, 0)


@pytest.mark.slow
def test_fixtures_are_set_up_once_a_sweep_unless_a_fork_could_not_share_them():
    sides("")
    write("tests/test_a.py", """
        import lib, pytest, threading, time
        def fixture(name, scope, leaves=lambda: None):
            @pytest.fixture(name=name, scope=scope)
            def made(tmp_path_factory):
                lib.log(name)
                (folder := tmp_path_factory.mktemp(name)), leaves()
                yield folder
                folder.rmdir()
                lib.log(f"{name}-ends")
            return made
        one, two = fixture("session", "session"), fixture("own", "function")
        three = fixture("threaded", "module", lambda: threading.Thread(target=time.sleep, args=[60], daemon=True).start())
        @pytest.mark.parametrize("n", [1, 2, 3])
        def test_shares(benchmark, session, own, n): assert benchmark(session.exists)
        @pytest.mark.skip
        def test_skipped(benchmark, threaded): pass
    """)  # fmt: skip
    write(
        "tests/test_b.py",
        "from test_a import three\ndef test_thread(benchmark, threaded): assert benchmark(threaded.exists)",
    )
    outcome = perfkit(
        "ab", "base", "new", "--suite", "pytest:tests", "--blocks", 2, "--rounds", 2, "--soak", 0, "--format", "json"
    )
    assert [row["new"]["status"] for row in outcome.json["rows"]] == ["ok", "ok", "ok", "skipped", "ok"], outcome.err
    # Each side has a trial and two blocks. The thread shows in a template that is then given up.
    counts = {"session": 2 * 3, "own": 2 * 3 * 3, "threaded": 2 * (1 + 3)}
    assert logged() == counts | {f"{name}-ends": count for name, count in counts.items()}


@pytest.mark.parametrize("frequent_cost", ["", " + (calls % 10 == 0) * 3e-3"], ids=["plain", "already on totals"])
def test_a_row_that_seems_faster_is_watched_for_a_rare_cost(monkeypatch, frequent_cost):
    monkeypatch.setattr("perfkit.engine.plan.DEFAULT_SOAK", 0.02)
    sides("from clock import spend\ncalls = 0\n")
    work = "def put():\n    global calls\n    calls += 1\n    spend({})"
    for side, cost in (("base", "1e-3"), ("new", "5e-4 + (calls % 200 == 0)")):
        write(f"{side}/lib.py", Path(side, "lib.py").read_text() + work.format(cost + frequent_cost))
    write("perfkit.toml", '[benchmarks.a]\nsetup = "import lib"\nrun = "lib.put()"')
    outcome = perfkit("ab", "base", "new", "--format", "json")
    row = outcome.rows["a"]
    assert (row["verdict"], row["new"]["plan"]["totals"], "a: slower" in outcome.err) == ("slower", "rare costs", True)


def test_a_row_that_the_change_cannot_reach_is_spared_its_soak(monkeypatch):
    sides("from clock import spend\ndef kept(): spend(1e-3)\ndef edited(): spend(2e-3)\n")
    write("new/lib.py", Path("new/lib.py").read_text().replace("2e-3", "4e-3"))
    write(
        "perfkit.toml",
        '[defaults]\nsetup = "import lib"\n[benchmarks]\nkept.run = "lib.kept()"\nedited.run = "lib.edited()"',
    )
    rows = perfkit("ab", "base", "new", "--format", "json").json["rows"]
    assert [(row["verdict"], bool(row["new"]["watched"])) for row in rows] == [("same", False), ("slower", True)]


def test_work_that_moved_into_the_import_shows_as_a_slower_set_up(fake_workers):
    sides("")
    write("new/lib.py", "from clock import spend\nspend(1)")
    write("perfkit.toml", '[benchmarks.a]\nsetup = "import lib"\nrun = "1"')
    setup = perfkit("ab", "base", "new", "--format", "json").rows["a"]["metrics"]["setup"]
    assert (setup["verdict"], setup["new"]) == ("slower", pytest.approx(1, rel=0.01))


def test_a_long_run_says_so_early(fake_workers):
    outcome = measure('[benchmarks.a]\nparams.n = [0, 1, 2, 3]\nrun = "clock.spend(6 / (n != 3))"', "--blocks", 10)
    assert outcome.err.index("this run will take about") < outcome.err.index("block 2")


def test_a_budget_that_cannot_hold_is_said_before_the_other_cases_are_tried(fake_workers):
    outcome = measure('[benchmarks.a]\nparams.n = [1, 2]\nrun = "1 / (n - 2)"', "--budget", "1ms")
    assert outcome.err.index("cannot hold") < outcome.err.index("a[n=2]/python failed")
    assert codes(outcome.json) == ["budget-spent"]


def test_under_a_budget_a_slow_case_lets_the_others_go_first(fake_workers):
    setup = "clock.spend(pause)"
    suite = f'[benchmarks.a]\nparams.pause = [0.25, 0.001, 0]\nsetup = "{setup}"\nrun = "1"'
    assert measure(suite, "--blocks", 7, "--rounds", 2, "--budget", "10min").code == 0
    slow, quick, _ = json.loads(Path("result.json").read_text())["perfkit"]["blocks"].values()
    assert slow[4]["start"] < quick[4]["start"] < quick[5]["start"] < slow[5]["start"]


def test_jobs_measure_cases_side_by_side_each_on_its_own_cpu(two_cpus, clock, interpreters):
    outcome = measure(
        '''
        [benchmarks.a]
        params.n = [0, 1]
        timeout = "20s"
        setup = """
        import os, time
        from clock import spend
        open(f'here{n}', 'w').close()
        while not os.path.exists(f'here{1 - n}'): time.sleep(0.01)
        """
        run = { one = "spend(0.01)", two = "spend(0.02)" }
        ''',
        *("--jobs", 2, "--blocks", 1, "--rounds", 2),
    )
    rows = outcome.json["rows"]
    assert [row["median"] for row in rows] == pytest.approx([0.01, 0.02] * 2)
    assert rows[0]["affinity"] == rows[1]["affinity"] != rows[2]["affinity"] == rows[3]["affinity"]
    assert interpreters.other_processes() == []


def test_more_jobs_than_cores_are_cut_down_and_that_is_said(fake_workers):
    outcome = measure('[benchmarks.a]\nparams.n = [0, 1]\nrun = "n"', "--jobs", 2, "--smoke")
    assert (outcome.code, "cores for only 1 job" in outcome.err) == (0, True)


def test_an_interrupt_ends_every_job(two_cpus):
    write("perfkit.toml", """
        [benchmarks.a]
        params.n = [0, 1]
        run = "import os, time; os.symlink(str(os.getpid()), f'here{n}'); time.sleep(600)"
    """)  # fmt: skip
    process = fork_perfkit("run", "--jobs", 2, "-o", "result.json")
    wait_until(lambda: Path("here0").is_symlink() and Path("here1").is_symlink())
    rows = [psutil.Process(int(os.readlink(name))) for name in ("here0", "here1")]
    workers = [*rows, *(row.parent() for row in rows)]
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=30)
    assert (process.returncode, psutil.wait_procs(workers, timeout=10)[1]) == (130, [])


def test_one_stalled_call_in_the_trial_does_not_give_an_arm_shorter_samples(fake_workers):
    stalls_once = """
        import os
        from clock import spend
        calls = 0
        def work():
            global calls
            calls += 1
            stalls = calls == 2 and not os.path.exists(MARK) and open(MARK, "w")
            spend(0.01 if stalls else 1e-5)
    """
    sides(f"MARK = {os.path.abspath('stalled')!r}\n" + textwrap.dedent(stalls_once))
    write("perfkit.toml", '[benchmarks.a]\nsetup = "import lib"\nrun = "lib.work()"')
    rows = perfkit("ab", "base", "new", "--blocks", 2, "--soak", 0, "--format", "json").rows
    assert (os.path.exists("stalled"), rows["a"]["new"]["plan"]["loops"]) == (True, [30, 30])


def test_both_sides_are_soaked_if_a_changed_function_is_named_but_never_runs():
    library = (
        "from clock import spend\ndef rare(): spend(1)\ndef work(is_rare=False): rare() if is_rare else spend(1e-3)\n"
    )
    sides(library)
    write("new/lib.py", Path("new/lib.py").read_text().replace("spend(1)", "spend(2)"))
    write("perfkit.toml", '[benchmarks.a]\nsetup = "import lib"\nrun = "lib.work()"')
    row = perfkit("ab", "base", "new", "--format", "json").rows["a"]
    assert (row["verdict"], bool(row["base"]["watched"]), bool(row["new"]["watched"])) == ("same", True, True)
