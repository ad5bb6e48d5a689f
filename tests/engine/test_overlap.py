"""What is not timed may run in all arms at once, as long as they cannot disturb each other."""

import os
import sqlite3
from pathlib import Path

import pytest

from perfkit.engine.plan import Observation, plan
from perfkit.protocol.messages import Calls

from helpers.cli import FAKE_CLOCK, codes, measure, perfkit, write


def sides(base, new):
    for side, text in (("base", base), ("new", new)):
        write(f"{side}/lib.py", f"from clock import spend\n{text}\n")
        write(f"{side}/clock.py", FAKE_CLOCK)


def test_a_second_cpu_halves_the_time_of_the_set_ups_and_changes_no_figure(fake_workers, two_cpus):
    sides("def work(): spend(1e-3)", "def work(): spend(2e-3)")
    write("perfkit.toml", '[benchmarks.a]\nsetup = "import lib; clock.spend(1)"\nrun = "lib.work()"')
    seconds = []
    for cpus in (two_cpus[:1], two_cpus):
        os.sched_setaffinity(0, cpus)
        start = fake_workers.now
        row = perfkit("ab", "base", "new", "--blocks", 5, "--format", "json").rows["a"]
        assert (round(row["ratio"], 3), round(row["metrics"]["setup"]["new"], 3)) == (2, 1)
        seconds.append(fake_workers.now - start)
    assert 5 < seconds[0] - seconds[1] < 5.3  # the five blocks each spare a second, and the trial part of a soak


def test_calls_that_were_prepared_at_once_each_get_a_set_up_of_their_own(two_cpus):
    sides("def use(items): items.pop(); spend(1e-2)", "def use(items): items.pop(); spend(3e-2)")
    write("benchmarks/__init__.py", "")
    write("benchmarks/bench.py", """
        import clock, lib
        class Use:
            number = 1
            def setup(self): self.items = [1]; clock.spend(0.1)
            def time_use(self): lib.use(self.items)
    """)  # fmt: skip
    outcome = perfkit(
        "ab", "base", "new", "--suite", "asv:benchmarks", "--blocks", 2, "--rounds", 2, "--format", "json"
    )
    [row] = outcome.json["rows"]
    assert (round(row["ratio"], 1), row["new"]["plan"]["prepares_early"]) == (3, True)


def test_short_calls_are_prepared_in_their_own_turns():
    def prepares_early(call_seconds):
        return plan([Observation(Calls(0.1 + call_seconds, preparation=0.1), may_overlap=True)] * 2).prepares_early

    assert (prepares_early(1e-4), prepares_early(0.01)) == (False, True)


def test_arms_that_write_a_shared_file_never_run_at_once(two_cpus):
    path = str(Path("shared").absolute())
    suite = f"""[benchmarks]\nwrites.run = {{a = "open({path!r}, 'w').close()", b = "1"}}\ncomputes.run = {{a = "1", b = "1"}}"""
    rows = measure(suite, "--blocks", 1, "--rounds", 2, "--format", "json").json["rows"]
    assert [row["plan"]["overlaps"] for row in rows] == [False, False, True, True]


def test_arms_whose_native_code_writes_never_run_at_once(two_cpus):
    setup = "import ctypes; libc = ctypes.CDLL(None); libc.write(libc.creat(b'native', 0o600), b'x', 1)"
    suite = f'[benchmarks.writes]\nsetup = "{setup}"\nrun = {{a = "1", b = "1"}}'
    rows = measure(suite, "--blocks", 1, "--rounds", 2, "--format", "json").json["rows"]
    assert [(row["status"], row["plan"]["overlaps"]) for row in rows] == [("ok", False)] * 2


@pytest.mark.slow
def test_only_the_cases_that_write_one_database_are_kept_apart():
    sides("", "")
    sqlite3.connect(kept := str(Path("kept.db").absolute())).execute("create table t(a)").connection.close()
    write("test_db.py", f"""
        import pytest, sqlite3
        @pytest.fixture(scope="module")
        def filled():
            db = sqlite3.connect({str(Path("filled.db").absolute())!r})
            return db.executescript("create table if not exists t(a); insert into t values (1)")
        def test_writes(benchmark, filled): benchmark(int)
        def test_reads(benchmark):
            sqlite3.connect({kept!r}).execute("select * from t")
            benchmark(int)
    """)  # fmt: skip
    outcome = perfkit("ab", "base", "new", "--suite", "test_db.py", "--blocks", 1, "--rounds", 2, "--format", "json")
    assert ["one-at-a-time" in codes(row) for row in outcome.json["rows"]] == [True, False]


@pytest.mark.parametrize("waits", [False, True])
def test_candidates_that_need_the_same_lock_are_tried_again_alone(two_cpus, waits, monkeypatch):
    monkeypatch.setattr("perfkit.engine.block._LEAST_PATIENCE", 0.3)
    write("lock", "")
    setup = f"import fcntl; lock = open('lock'); fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB * {not waits})"
    suite = f'[benchmarks.locks]\nsetup = "{setup}"\nrun = {{a = "1", b = "1"}}'
    rows = measure(suite, "--blocks", 1, "--rounds", 2, "--format", "json").json["rows"]
    assert [(row["status"], "one-at-a-time" in codes(row)) for row in rows] == [("ok", True)] * 2


def test_a_library_is_imported_before_the_fork_only_if_both_sides_import_it():
    """Otherwise `setup` would not show what the new side's import of it costs."""
    log = f"print('scipy.fft' in sys.modules, 'scipy.ndimage' in sys.modules, file=open({str(Path('log').absolute())!r}, 'a'))"
    sides("import scipy.fft", f"import sys\n{log}\nimport scipy.fft, scipy.ndimage")
    write("perfkit.toml", '[benchmarks.a]\nsetup = "import lib"\nrun = "lib.spend(1e-3)"')
    outcome = perfkit("ab", "base", "new", "--blocks", 1, "--rounds", 2)
    assert outcome.code == 0, outcome.out
    assert Path("log").read_text().splitlines() == ["False False", "True False"]  # in the trial, and in the block
