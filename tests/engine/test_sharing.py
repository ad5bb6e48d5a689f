"""Paying once for imports and set-up, the budget, and jobs."""

import json
import os
import shutil
import signal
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
    assert perfkit("ab", "base", "new", "--blocks", 2, "--rounds", 2).code == 0
    assert logged() == {"import": 2 * (1 + 2), "set-up": 2 * 3 * (1 + 2)}  # each side has a trial and two blocks


def test_a_copy_of_perfkit_inside_the_project_is_not_taken_for_a_side_s_code():
    shutil.copytree(REPOSITORY / "perfkit", "tools/perfkit")
    sides("import multiprocessing")  # it gives the worker's script a second name
    write("perfkit.toml", '[benchmarks.a]\nsetup = "import lib"\nrun = "1"')
    process = start_perfkit("ab", "base", "new", "--smoke", env=os.environ | {"PYTHONPATH": os.path.abspath("tools")})
    assert (process.communicate()[1].count("error"), process.returncode) == (0, 0)


def test_forks_of_a_slow_set_up_count_as_one_observation(fake_workers):
    # Each set-up gives its processes a speed of their own, so an interval over the forks would be far too narrow.
    sides(
        """
LUCK = 1
from clock import spend
def prepare():
    log('set-up')
    spend(0.2)
    return 1e-3 * LUCK ** ((len(open(LOG).readlines()) - 1) // 2 % 2)
""".replace("LOG", repr(str(Path("log").absolute())))
    )
    write("new/lib.py", Path("new/lib.py").read_text().replace("LUCK = 1", "LUCK = 1.3"))
    write("perfkit.toml", '[benchmarks.a]\nsetup = "import lib; cost = lib.prepare()"\nrun = "lib.spend(cost)"')
    row = perfkit("ab", "base", "new", "--blocks", 20, "--rounds", 2, "--format", "json", "-o", "out").rows["a"]
    processes = json.loads(Path("out/new.json").read_text())["perfkit"]["rows"][0]["processes"]
    assert list(Counter(process["template"] for process in processes).values()) == [4] * 5
    assert logged() == {"set-up": 2 * (1 + 5)}
    assert (row["verdict"], row["ratio_low"] < 1 < row["ratio"]) == ("inconclusive", True)


@pytest.mark.parametrize("started", ["threading.Thread(target=time.sleep, args=[60]).start()", "kept = open('log')"])
def test_a_set_up_that_leaves_a_thread_or_a_file_open_is_not_forked(started):
    write("lib.py", LOGGING.format("log"))
    setup = f"import lib, threading, time; lib.log('set-up'); time.sleep(0.31); {started}"
    assert measure(f'[benchmarks.a]\nsetup = "{setup}"\nrun = "1"', "--blocks", 4, "--rounds", 2).code == 0
    assert logged() == {"set-up": 1 + 4}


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
