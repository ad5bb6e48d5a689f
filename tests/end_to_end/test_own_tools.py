"""An asv or pytest benchmark means what it means under its own tool."""

import json

import pytest

from perfkit.results.loading import load

from helpers.cli import FAKE_CLOCK, codes, commit_all, perfkit, said, write

pytestmark = pytest.mark.usefixtures("no_pytest_plugins")


def doubled(*flags):
    """`ab` of the benchmarks here, after lib.COST has doubled."""
    write("clock.py", FAKE_CLOCK), write("lib.py", "from clock import spend\nCOST = 1e-3")
    commit_all()
    write("lib.py", "from clock import spend\nCOST = 2e-3 ")
    return perfkit("ab", "main", "--blocks", 2, "--rounds", 2, "--format", "json", "-o", "../out", *flags).json["rows"]


def asv_suite(text, **config):
    write("asv.conf.json", json.dumps(config)), write("benchmarks/__init__.py", ""), write("benchmarks/a.py", text)


def outcomes(rows):
    return [(row["verdict"], row["ratio"] and round(row["ratio"], 3), *codes(row)) for row in rows]


@pytest.mark.slow
def test_a_test_that_may_be_called_only_once_gets_a_set_up_for_each_sample():
    write("tests/test_a.py", """
        import lib, pytest
        @pytest.fixture
        def table(): return set()
        def insert(table):
            if table: raise KeyError("it is there already")
            table.add(lib.spend(lib.COST))
        def test_insert(benchmark, table): benchmark.pedantic(insert, args=(table,), rounds=1)
        def test_sync(benchmark, table): benchmark.pedantic(lambda: table or insert(table))
        def test_counted(benchmark, capsys):
            benchmark.pedantic(lambda: print(lib.spend(lib.COST)), rounds=3)
            assert capsys.readouterr().out == "None\\n" * 3
        @pytest.mark.benchmark
        def test_marked(table): insert(table)
        def test_repeated_by_its_own_tool(benchmark, table): benchmark(insert, table)
    """)  # fmt: skip
    *once, repeated = doubled("--suite", "tests")
    assert outcomes(once) == [("slower", 2)] * 4
    assert [(row["new"]["plan"]["calls_once"], row["new"]["samples"]) for row in once] == [(True, 2)] * 4
    assert (repeated["new"]["status"], codes(repeated)) == ("failed", ["exception", "first-call-only"])


def test_a_call_that_may_be_made_only_once_has_a_process_for_each_sample():
    write("tests/test_a.py", """
        import lib
        def test_once(benchmark):
            calls = []
            benchmark.pedantic(lambda: calls.append(lib.spend(lib.COST)))
            assert len(calls) == 1
    """)  # fmt: skip
    assert outcomes(doubled("--suite", "tests", "--blocks", 3)) == [("slower", 2)]
    assert [len(process.values) for process in load("../out/new.json").rows[0].processes] == [1, 1, 1]


@pytest.mark.slow
def test_pytests_capture_is_no_leak_and_a_test_is_timed_by_its_own_timer():
    write("tests/test_a.py", """
        import asyncio, lib, logging, pytest, warnings
        def chatty():
            lib.spend(lib.COST / 100), logging.getLogger("lib").warning("odd %s", [0] * 50), print("x" * 500)
            warnings.warn("old", DeprecationWarning)
        def test_chatty(benchmark, capsys, caplog):
            with pytest.warns(DeprecationWarning): benchmark(chatty)
            assert (len(caplog.records), len(capsys.readouterr().out)) == (1, 501)
        @pytest.mark.benchmark(timer=lambda: 0.0)
        def test_stuck_timer(benchmark): benchmark(lib.spend, lib.COST)
        ticks = [0.0]
        def tick():
            lib.spend(1e-3)
            ticks[0] += lib.COST**2 * 1e3
        @pytest.mark.benchmark(timer=lambda: ticks[0], disable_gc=True)
        def test_own_timer(benchmark): benchmark(tick)
        async def work():
            await asyncio.sleep(0)
            return lib.spend(lib.COST) or 7
        def test_in_a_running_loop(benchmark):
            async def body(): assert await benchmark(work) == 7
            asyncio.run(body())
    """)  # fmt: skip
    rows = doubled("--suite", "tests")
    assert outcomes(rows) == [("slower", 2), ("inconclusive", 1, "setting-ignored"), ("slower", 4), ("slower", 2)]
    own = load("../out/new.json").rows[2]
    assert (own.timer, own.gc) == ("<lambda>", False)


def test_the_timer_in_pytests_settings_is_used_and_a_test_that_cannot_be_found_again_fails():
    write("pytest.ini", "[pytest]\naddopts = --benchmark-timer ticks.read")
    write("ticks.py", "import clock\ndef read(): return 3 * clock.now"), write("clock.py", FAKE_CLOCK)
    write("tests/test_a.py", """
        import clock, os, pytest
        def test_plain(benchmark): benchmark(clock.spend, 1e-3)
        @pytest.mark.parametrize("key", [os.urandom(8).hex()])
        def test_random(benchmark, key): benchmark(int)
    """)  # fmt: skip
    plain, lost = perfkit("run", "tests", "--blocks", 1, "--rounds", 2, "--format", "json").json["rows"]
    assert (plain["timer"], plain["median"]) == ("read", pytest.approx(3e-3))
    assert (lost["status"], "give it `ids`" in said(lost)) == ("failed", True)


def test_parameters_from_a_set_name_one_workload_in_every_process():
    write("clock.py", FAKE_CLOCK)
    write("tests/test_a.py", """
        import clock, pytest
        @pytest.mark.parametrize("options", [{"key": key} for key in {"a", "bb", "ccc", "dddd"}])
        def test_f(benchmark, options): benchmark(clock.spend, len(options["key"]) * 1e-3)
    """)  # fmt: skip
    rows = perfkit("run", "tests", "--blocks", 2, "--rounds", 2, "--format", "json").json["rows"]
    assert sorted((round(row["min"] * 1e3), round(row["max"] * 1e3)) for row in rows) == [(n, n) for n in (1, 2, 3, 4)]


@pytest.mark.slow
def test_asvs_variables_are_set_and_its_fixed_folders_serve_one_arm_at_a_time(tmp_path):
    benchmarks = f"""
        import lib, os
        def time_variable(): lib.spend(lib.COST if os.environ["FAST"] == "0" and "UNSET" not in os.environ else 1e-3)
        class Folder:
            def setup(self): os.makedirs({str(tmp_path / "fixed")!r}, exist_ok=True)
            def teardown(self): os.rmdir({str(tmp_path / "fixed")!r})
            def time_it(self): lib.spend(lib.COST)
    """
    asv_suite(
        benchmarks,
        matrix={"env_nobuild": {"FAST": ["1", "0", "2"], "UNSET": [None]}},
        exclude=[{"env_nobuild": {"FAST": "2"}}],
    )
    rows = doubled()
    assert [row["case"] for row in rows[:2]] == ["a.time_variable", "a.time_variable[FAST=0]"]
    assert outcomes(rows) == [("same", 1), ("slower", 2), *[("slower", 2, "one-at-a-time")] * 2]


@pytest.mark.parametrize("pinned", [False, True])
def test_code_that_asks_for_its_cpus_gets_all_of_them_unless_the_user_pins_it(two_cpus, pinned):
    asv_suite("""
        import lib, os
        def time_asks(): lib.spend(lib.COST if len(os.sched_getaffinity(0)) > 1 else 1e-3)
        def time_plain(): lib.spend(lib.COST)
    """)
    asks, plain = doubled(*["--cpus", two_cpus[0]] * pinned)
    assert (asks["verdict"], asks["new"]["plan"]["all_cpus"]) == (("same", False) if pinned else ("slower", True))
    shown = perfkit("show", "../out/new.json", "--format", "json").json["rows"]
    assert ([len(row["affinity"]) for row in shown], codes(plain)) == ([1 if pinned else 2, 1], [])


def test_the_names_that_suites_take_from_the_plugins():
    write("conftest.py", """
        def pytest_configure(config):
            assert config.pluginmanager.hasplugin("benchmark") and config.getoption("benchmark_min_rounds") == 5
            assert not config.getoption("--benchmark-disable") and config.getoption("--codspeed-mode") is None
    """)  # fmt: skip
    write("tests/test_a.py", """
        import pytest
        from pytest_codspeed import BenchmarkFixture
        from pytest_benchmark.fixture import BenchmarkFixture as Other
        pytest.importorskip("pytest_benchmark")
        @pytest.mark.benchmark(group="sums")
        @pytest.mark.parametrize("n", [7])
        def test_a(benchmark: BenchmarkFixture, n):
            assert (benchmark.param, benchmark.group, benchmark(int, benchmark.params["n"])) == ("7", "sums", 7)
    """)  # fmt: skip
    (row,) = perfkit("run", "tests", "--smoke", "--format", "json").json["rows"]
    assert (row["status"], said(row)) == ("ok", "")


def test_what_asv_gives_and_does_for_a_benchmark(tmp_path):
    benchmarks = f"""
        import os
        def time_variables():
            assert os.environ["ASV"] == "true" and os.environ["ASV_PROJECT"] == "demo"
            assert os.path.isfile(os.environ["ASV_CONF_DIR"] + "/asv.conf.json")
        def track_several(): return {{"samples": [1, 9, 2], "number": 1}}
        class Fails:
            def time_it(self): 1 / 0
            def teardown(self): open({str(tmp_path / "torn down")!r}, "w")
        class Skips:
            def setup(self): raise NotImplementedError("needs a GPU")
            def time_it(self): pass
        class Raw:
            def setup_cache(self):
                open("left.txt", "w").write("7")
                return 7
            def timeraw_it(self, cache): return f"assert open('left.txt').read() == '{{cache}}'"
    """
    asv_suite(benchmarks, project="demo")
    rows = perfkit("run", "--blocks", 1, "--rounds", 2, "--format", "json").json["rows"]
    assert [row["status"] for row in rows] == ["ok", "ok", "failed", "skipped", "ok"], list(map(said, rows))
    assert said(rows[3]) == "`setup` skips this case: needs a GPU"
    assert (rows[1]["tracked"], (tmp_path / "torn down").exists()) == (2, True)


def test_a_folder_that_one_arm_left_is_removed_before_the_other_is_tried_alone(tmp_path):
    asv_suite(f"""
        import lib, os
        def setup(): os.mkdir({str(tmp_path / "fixed")!r})
        def teardown(): os.rmdir({str(tmp_path / "fixed")!r})
        def time_it(): lib.spend(lib.COST)
    """)
    assert outcomes(doubled()) == [("slower", 2, "one-at-a-time")]


@pytest.mark.slow
def test_work_on_a_gpu_is_waited_for_in_any_kind_of_suite(simulated_gpu):
    asv_suite("import cupy\ndef time_work(): cupy.work(0.01)\ndef time_returns(): return cupy.ones(2) + cupy.ones(2)")
    write("tests/test_a.py", "import cupy\ndef test_work(benchmark): benchmark(cupy.work, 0.01)")
    write("own.toml", '[benchmarks.work]\nsetup = "import cupy"\nrun = "cupy.work(0.01)"')
    brief = ("--blocks", 1, "--rounds", 2, "--format", "json")
    rows = [
        row for suite in ("asv.conf.json", "tests", "own.toml") for row in perfkit("run", suite, *brief).json["rows"]
    ]
    assert [row["median"] for row in rows] == pytest.approx([0.01] * 4, rel=0.01)
    assert {(row["device"], row["runtime"]["gpu"], row["plan"]["warmup_seconds"]) for row in rows} == {
        ("cuda:0", "Simulated GPU", 0.1)
    }
    assert [codes(row) for row in rows] == [[], [], [], ["unfenced"]]
