"""perfkit's own machinery changes no outcome, and it doubts a row where that is due and nowhere else."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from perfkit.results.loading import load

from helpers.cli import FAKE_CLOCK, codes, commit_all, measure, perfkit, said, write
from helpers.projects import calls_to, two_sides

BRIEFLY = ("--blocks", 2, "--rounds", 2)
PLAIN = "from clock import spend\ndef work(): spend(1e-3)\n"


def test_a_thread_that_only_waits_gives_both_sides_the_same_clock_beside_a_busy_loop():
    base = "from time import thread_time\ndef work():\n end = thread_time() + 0.02\n while thread_time() < end: pass\n"
    new = base + "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()"
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:  # it inherits this test's one CPU
        try:
            row = two_sides(base, new, calls_to("work"), *BRIEFLY).rows["work"]
        finally:
            busy.kill()
    assert [row[side]["plan"]["leaves_out_lost_time"] for side in ("base", "new")] == [True, True]
    # With the busy loop's share, a call would take twice its CPU time.
    assert [row[side]["min"] for side in ("base", "new")] == pytest.approx([0.02, 0.02], rel=0.25)


def test_a_slow_process_in_six_is_not_trimmed_into_same(fake_workers):
    new = f"""
        from clock import spend
        def prepare():
            global cost
            with open({os.path.abspath("count")!r}, "a") as file:
                file.write(".")
                cost = 2e-3 if file.tell() % 6 == 5 else 1e-3
        def work(): spend(cost)
    """
    suite = 'work = { setup = "import lib; lib.prepare()", run = "lib.work()" }'
    row = two_sides(PLAIN + "def prepare(): pass", new, suite, "--blocks", 12, "--rounds", 2).rows["work"]
    assert (row["verdict"], "uneven-processes" in codes(row)) == ("inconclusive", True)


@pytest.mark.parametrize("holding", ["set-up", "import", "waiting", "file"])
def test_arms_that_cannot_exist_together_are_set_up_one_at_a_time(holding, monkeypatch):
    monkeypatch.setattr("perfkit.engine.block._LEAST_PATIENCE", 0.5)

    def library(cost):
        return f"""
            import fcntl, pathlib
            from clock import spend
            path = pathlib.Path({os.path.abspath("held")!r})
            def take():
                global held
                if {holding == "file"}: return path.write_text("{cost}")
                fcntl.flock(held := open(path, "w"), fcntl.LOCK_EX | fcntl.LOCK_NB * {holding != "waiting"})
            if {holding == "import"}: take(); take = lambda: None
            def work(): spend(float(path.read_text()) if {holding == "file"} else {cost})
        """

    suite = 'work = { setup = "import lib; lib.take()", run = "lib.work()" }'
    row = two_sides(library(1e-3), library(2e-3), suite, *BRIEFLY).rows["work"]
    assert (row["verdict"], row["ratio"], codes(row)) == ("slower", pytest.approx(2), ["one-at-a-time"])
    assert (row["base"]["processes"], row["new"]["processes"]) == (2, 2)


def test_temporary_files_do_not_keep_arms_apart():
    library = """
        import tempfile
        from clock import spend
        kept = tempfile.TemporaryFile(), tempfile.NamedTemporaryFile()
        def work(): spend(1e-3)
    """
    row = two_sides(library, library, 'work = { setup = "import lib", run = "lib.work()" }', *BRIEFLY).rows["work"]
    assert (row["ratio"], "one-at-a-time" in codes(row)) == (pytest.approx(1), False)


def test_a_side_that_also_fails_alone_and_first_is_broken():
    new = PLAIN + f"log = open({os.path.abspath('log')!r}, 'a')\ndef prepare(): log.write('.'); assert log.tell() < 2"
    suite = 'work = { setup = "import lib; lib.prepare()", run = "lib.work()" }'
    row = two_sides(PLAIN + "def prepare(): pass", new, suite, *BRIEFLY).rows["work"]
    assert (row["verdict"], codes(row), Path("log").read_text()) == ("broken", ["exception"], "...")


def test_a_result_that_cannot_be_looked_at_costs_a_check_at_most():
    library = """
        from clock import spend
        class Touchy:
            def __dask_graph__(self): raise AttributeError("no dask")
        class Proxy:
            @property
            def __class__(self): raise RuntimeError("no context")
        class Opaque:
            __slots__ = ("value",)
            def __getattr__(self, name): raise RuntimeError("do not ask")
        def touchy(): spend(1e-3); return Touchy()
        def proxy(): spend(1e-3); return Proxy()
        def opaque(): spend(1e-3); return [Opaque()]
    """
    suite = calls_to("touchy", "proxy", "opaque") + '\nexpected = { run = "lib.proxy()", expect = "1" }'
    rows = two_sides(library, library, suite, *BRIEFLY).json["rows"]
    assert [row["verdict"] for row in rows] == ["same"] * 4
    assert [codes(row) for row in rows] == [[], *[["not-checked"]] * 3]
    assert "the result was not compared with `expect`, since looking at it raised RuntimeError: no context" in said(
        rows[3]
    )


@pytest.mark.slow
def test_unusual_tensors_are_compared():
    suite = """
        [benchmarks.make]
        params.kind = ["float8", "quantised", "sparse"]
        setup = """ + '"""' + """
        import torch
        make = {"float8": lambda t: t.to(torch.float8_e4m3fn), "sparse": lambda t: t.to_sparse(),
                "quantised": lambda t: torch.quantize_per_tensor(t, 0.1, 0, torch.qint8)}[kind]
        """ + '"""' + """
        run = { first = "make(torch.ones(2, 2, 2))", twin = "make(torch.ones(2, 2, 2))", other = "make(torch.ones(2, 2, 2) * 2)" }
        [candidates]
        first.backend = "torch"
        twin.backend = "torch"
        other.backend = "torch"
    """  # fmt: skip
    rows = measure(suite, "--smoke").json["rows"]
    assert [(row["status"], "outputs-differ" in codes(row)) for row in rows] == [
        ("ok", False),
        ("ok", False),
        ("ok", True),
    ] * 3


def test_an_input_that_before_varies_is_checked_as_it_stands():
    rows = measure("""
        [defaults]
        inputs.x = "rng.standard_normal(100)"
        before = "x = rng.standard_normal(100)"
        [benchmarks]
        expected = { run = "np.sort(x)", expect = "np.sort(x)" }
        checked = { run = "np.sort(x)", check = "assert set(result) == set(x)" }
        in_place = { before = "x[:] = rng.random(100)", run = "x.sort()", result = "x", expect = "np.sort(x)" }
        faulty = { run = "np.sort(-x)", expect = "np.sort(x)" }
    """).json["rows"]
    assert [row["status"] for row in rows] == ["ok", "ok", "ok", "wrong"]


def test_a_cache_on_disk_that_the_other_side_wrote_is_no_evidence():
    library = f"""
        import pathlib
        from clock import spend
        path = pathlib.Path({os.path.abspath("table")!r})
        def table():
            if not path.exists():
                path.with_suffix(".new").write_text("1e-3")
                path.with_suffix(".new").rename(path)
            return float(path.read_text())
    """
    suite = 'work = { setup = "import lib; cost = lib.table()", run = "lib.spend(cost)" }'
    row = two_sides(library, library, suite, *BRIEFLY).rows["work"]
    assert (row["verdict"], codes(row), "which the base side wrote" in said(row)) == (
        "inconclusive",
        ["shared-files"],
        True,
    )


def test_only_a_case_that_times_nothing_but_cache_hits_is_doubted():
    library = """
        import functools
        from clock import spend
        @functools.cache
        def cached(key): spend(1e-5)
        table = {}
        def by_decorator():
            for key in range(500): spend(5e-8); cached(key)
        def by_dict():
            for key in range(500):
                spend(5e-8)
                if key not in table: table[key] = spend(1e-5)
        def warmed_up():
            spend(1e-4)
            if not table: table["ready"] = spend(0.02)
    """
    rows = two_sides(library, library, calls_to("by_decorator", "by_dict", "warmed_up"), *BRIEFLY).json["rows"]
    assert [codes(row) for row in rows] == [["first-call-only"], ["first-call-only"], []]


@pytest.mark.slow
def test_a_blocking_map_over_a_pool_leaves_no_work_behind():
    write("lib.py", """
        import concurrent.futures, functools, multiprocessing, time
        @functools.cache
        def kept(tasks): return multiprocessing.get_context("fork").Pool(2, maxtasksperchild=tasks)
        def lasting(): kept(None).map(abs, range(4))
        def renewed(): kept(1).map(abs, range(4))
        def each_time():
            with multiprocessing.get_context("spawn").Pool(1) as pool: pool.map(abs, range(4))
        @functools.cache
        def executor(): return concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
        pauses = []
        def growing():  # The second call starts the second worker.
            pauses[:] = [0.02] * min(2, len(pauses) + 1)
            list(executor().map(time.sleep, pauses))
        def unawaited(): kept(None).map_async(time.sleep, [60])
    """)  # fmt: skip
    names = calls_to("lasting", "renewed", "each_time", "growing", "unawaited")
    suite = f'[defaults]\nsetup = "import lib"\n[benchmarks]\n{names}'
    rows = measure(suite, "--blocks", 1, "--rounds", 1, "--soak", "0.05s").json["rows"]
    assert {row["status"] for row in rows} == {"ok"}
    assert [row["case"] for row in rows if "work-outlives-call" in codes(row)] == ["unawaited"]


def test_a_250_fold_gain_is_faster_at_the_real_defaults():
    def library(cost):
        return f"from clock import spend\ndef work(): spend({cost})\n"

    row = two_sides(library(5e-3), library(2e-5), calls_to("work"), "--soak", "0.2s").rows["work"]
    assert (row["verdict"], row["ratio"], codes(row)) == ("faster", pytest.approx(1 / 250), [])


def test_cpu_time_counts_children_and_a_librarys_own_threads_are_reported():
    write("lib.py", """
        import _thread, multiprocessing, time
        def burn(_=None):
            end = time.thread_time() + 0.005
            while time.thread_time() < end: pass
        def answer(pipe):
            while pipe.recv(): burn(); pipe.send(True)
        def prepare():  # not a Pool, whose own threads may count as working
            global pipe
            pipe, other_end = multiprocessing.Pipe()
            multiprocessing.get_context("fork").Process(target=answer, args=(other_end,), daemon=True).start()
        def in_child(): pipe.send(True); pipe.recv()
        def serve():  # Python's `threading` does not know of it, as with a thread that C starts
            while asked.acquire(): burn(); done.release()
        def start():
            global asked, done
            asked, done = _thread.allocate_lock(), _thread.allocate_lock()
            asked.acquire(), done.acquire(), _thread.start_new_thread(serve, ())
        def in_thread(): asked.release(); done.acquire()
    """)  # fmt: skip
    rows = measure("""
        [benchmarks]
        child = { setup = "import lib; lib.prepare()", run = "lib.in_child()" }
        thread = { setup = "import lib; lib.start()", run = "lib.in_thread()", threads = 1 }
    """).rows
    assert (rows["child"]["cpu"] > 0.004, rows["thread"]["cpu"] > 0.004) == (True, True)
    assert [rows[name]["thread_counts"]["working"] for name in ("thread", "child")] == [2, 2]
    assert "a library worked on 1 thread of its own" in said(rows["thread"])


@pytest.mark.slow
def test_a_process_is_not_charged_with_another_candidates_imports():
    suite = '[benchmarks.a]\nrun = { python = "1", numpy = "import scipy.stats" }'
    beside = measure(suite).rows
    alone = measure(suite, "--blocks", 1, "--rounds", 2, "--candidate", "python").rows["a"]
    assert beside["a/python"]["process_memory"] == pytest.approx(alone["process_memory"], rel=0.15)
    assert beside["a/numpy"]["process_memory"] > 1.5 * alone["process_memory"]


def test_merge_refuses_runs_of_other_edits_or_methods():
    write("clock.py", FAKE_CLOCK), write("perfkit.toml", '[benchmarks.a]\nrun = "1"')
    commit_all()
    for name in "ab":
        write("clock.py", f"# {name}")
        perfkit("run", "--smoke", "-o", f"../{name}.json")
    outcome = perfkit("merge", "../a.json", "../b.json", "-o", "../both.json")
    assert (outcome.code, "differ in their uncommitted edits" in outcome.err) == (2, True)
    text, recording = Path("../a.json").read_text(), load("../a.json").recordings[0].id
    write("../old.json", text.replace('"method":3', '"method":2').replace(recording, "other"))
    assert "differ in their method" in perfkit("merge", "../a.json", "../old.json", "-o", "../both.json").err
