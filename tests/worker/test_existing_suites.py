"""Benchmarks that were written for asv, pytest-benchmark or pytest-codspeed, run as they are."""

import subprocess
import sys
from pathlib import Path

import pytest

from perfkit.results.loading import load
from perfkit.settings import Selection
from perfkit.suite.loading import load_suite
from perfkit.suite.model import definition_hash
from perfkit.suite.selection import select

from helpers.cli import FAKE_CLOCK, codes, commit_all, git, perfkit, said, write

BRIEFLY = ("--blocks", 1, "--rounds", 2, "--soak", 0, "--warmup-time", 0, "--format", "json")
CONFIG = """
{
    // asv allows comments, and a comma at the end.
    "version": 1, "project": "demo", "repo": "..", "benchmark_dir": "cases", "matrix": {"numpy": [],},
}
"""
ASV = """
import os, time
from asv_runner.benchmarks.mark import SkipNotImplemented, skip_benchmark, skip_for_params
from lib import spend

class Thing: pass

def setup(*_):
    global ready
    ready = True

class Base:
    params = [[1, 3], [Thing()]]
    param_names = ["n"]
    def setup(self, n, thing):
        if n == 3 and type(self) is Child:
            raise NotImplementedError
        self.left = [n]
    def time_spoils(self, n, thing):
        assert ready and isinstance(thing, Thing)
        spend(self.left.pop() * 1e-3)
    time_spoils.number = 1
    time_spoils.pretty_name = "Takes the last one"

class Child(Base): pass

class Cached:
    def setup_cache(self):
        print("made", file=open(os.environ["LOG"], "a"), flush=True)
        open("left.txt", "w").write("7")
        return 5
    def time_read(self, cache):
        spend(cache * 1e-3)
    def track_sum(self, cache):
        return cache + int(open("left.txt").read())
    track_sum.unit = "apples"

def mem_list():
    return [0] * 100_000

def peakmem_block():
    b"x" * 150_000_000

def timeraw_import():
    return "import lib; lib.spend(0.25)", "import sys, clock; assert not {'lib', 'numpy', 'json'} & set(sys.modules)"

@skip_for_params([("no",)])
def time_choosy(word):
    raise SkipNotImplemented("late")
time_choosy.params = ["no", "late"]

@skip_benchmark
def time_never(): pass

def time_hangs():
    time.sleep(60)
time_hangs.timeout = 1
"""


def files():
    return {path for path in Path().rglob("*") if path.is_file() and ".git" not in path.parts}


def listed(*arguments):
    return [row["case"] for row in perfkit(*arguments, "--list", "--format", "json").json["rows"]]


def stored(path):
    return {row.case: row for row in load(path).rows}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("LOG", str(tmp_path / "log"))
    write("pyproject.toml", "")
    write("src/clock.py", FAKE_CLOCK)
    write("src/lib.py", "from clock import spend\ndef work(): spend(1e-3); return 42")
    return tmp_path / "log"


@pytest.fixture
def asv(project):
    write("bench/asv.conf.json", CONFIG)
    write("bench/cases/__init__.py", "")
    return project


def test_an_asv_suite_means_what_it_means_to_asv(asv):
    write("bench/cases/a.py", ASV)
    write("bench/cases/broken.py", "import not_there")
    write("bench/cases/crashes.py", "import os; os._exit(3)")
    before = files()
    outcome = perfkit("run", *BRIEFLY, "-o", "../result.json")
    rows, thing = outcome.rows, "param2=<cases.a.Thing object>"
    assert {row["case"]: row["status"] for row in outcome.json["rows"]} == {
        f"a.Base.time_spoils[n=1,{thing}]": "ok",
        f"a.Base.time_spoils[n=3,{thing}]": "ok",
        f"a.Child.time_spoils[n=1,{thing}]": "ok",
        f"a.Child.time_spoils[n=3,{thing}]": "skipped",
        "a.Cached.time_read": "ok",
        "a.Cached.track_sum": "ok",
        "a.mem_list": "ok",
        "a.peakmem_block": "ok",
        "a.timeraw_import": "ok",
        "a.time_choosy[param1=no]": "skipped",
        "a.time_choosy[param1=late]": "skipped",
        "a.time_hangs": "failed",
        "broken": "failed",
        "crashes": "failed",
    }
    for case, seconds in (
        (f"a.Base.time_spoils[n=3,{thing}]", 3e-3),
        ("a.Cached.time_read", 5e-3),
        ("a.timeraw_import", 0.25),
    ):
        assert rows[case]["median"] == pytest.approx(seconds)
    assert "bench/cases/broken.py:1: ModuleNotFoundError: No module named 'not_there'" in said(rows["broken"])
    assert codes(rows["a.time_hangs"]) == ["timeout"]
    metrics = {case: row.metrics for case, row in stored("../result.json").items()}
    assert (metrics["a.Cached.track_sum"]["tracked"].value, metrics["a.Cached.track_sum"]["tracked"].unit) == (
        12,
        "apples",
    )
    assert metrics["a.mem_list"]["memory"].value == pytest.approx(800_000, rel=0.01)
    assert metrics["a.peakmem_block"]["memory"].value == pytest.approx(150e6, rel=0.02)
    assert rows["a.mem_list"]["median"] is None
    assert asv.read_text() == "made\n"
    assert files() == before
    assert len(listed("run", "bench/cases", "-k", "the last one")) == 4


def test_ab_runs_the_working_trees_asv_benchmarks_on_both_sides(asv):
    commit_all()
    write("src/lib.py", "from clock import spend\ndef work(): spend(2e-3); return 42\ndef novel(): spend(1e-3)")
    write("bench/cases/times.txt", "3")
    write("bench/cases/newer.py", "from lib import novel\ndef time_novel(): novel()")
    write("bench/cases/lib.py", """
        import pathlib, lib
        def setup():
            global times
            times = int(pathlib.Path(__file__).with_name("times.txt").read_text())
        def time_work():
            for _ in range(times): lib.work()
    """)  # fmt: skip
    rows = perfkit("ab", "HEAD", "--blocks", 3, "--rounds", 2, "--soak", 0, "--format", "json").rows
    assert (rows["lib.time_work"]["verdict"], rows["lib.time_work"]["ratio"]) == ("slower", pytest.approx(2))
    assert rows["newer.time_novel"]["verdict"] == "added"


def test_a_module_that_the_change_broke_keeps_its_rows_and_a_build_comes_before_the_listing(asv):
    write("bench/cases/a.py", "import built\nfrom lib import work\ndef time_one(): work()\ndef time_two(): work()")
    commit_all()
    write("src/lib.py", "")
    outcome = perfkit("ab", "HEAD", "--build", "touch src/built.py", "--smoke", "--format", "json")
    assert {row["case"]: row["verdict"] for row in outcome.json["rows"]} == {
        "a.time_one": "broken",
        "a.time_two": "broken",
    }


def test_a_slow_asv_setup_is_spared_only_if_calls_leave_the_state_alone(asv):
    write("bench/cases/a.py", """
        import os
        from lib import spend
        class Slow:
            def setup(self):
                spend(1)
                self.cached = False
            def time_pure(self):
                spend(1e-3)
            def time_caches(self):
                spend(1e-3 if self.cached else 2e-3)
                self.cached = True
    """)  # fmt: skip
    rows = perfkit("run", *BRIEFLY).rows
    assert "setup-reused" in codes(rows["a.Slow.time_pure"])
    assert "setup-reused" not in codes(rows["a.Slow.time_caches"])
    assert rows["a.Slow.time_caches"]["min"] == pytest.approx(2e-3)


def test_if_one_side_needs_its_setup_before_every_call_both_are_measured_so(asv):
    write("bench/cases/a.py", """
        import lib
        class Slow:
            def setup(self):
                lib.spend(1)
                self.cache = None
            def time_fill(self):
                lib.spend(1e-3 if self.cache else lib.FIRST)
                self.cache = self.cache or bytes(10**6)
    """)  # fmt: skip
    write("src/lib.py", "from clock import spend\nFIRST = 1e-3")
    commit_all()
    write("src/lib.py", "from clock import spend\nFIRST = 2e-3")
    (row,) = perfkit("ab", "HEAD", *BRIEFLY).json["rows"]
    assert (row["ratio"], row["metrics"]["memory"]["verdict"]) == (pytest.approx(2), "same")


def test_a_definition_follows_the_benchmarks_own_code_and_nothing_else(asv):

    text = """
        SIZE = 10
        def make(): return [0] * SIZE
        def time_constant(): make()
        def time_data(): open("data.txt")
        def time_body(): 1 + 1
        def time_pinned(): 1 + 1
        def time_bumped(): pass
        time_pinned.version, time_bumped.version = "a", "v1"
        class Untouched:
            params = [1, 2]
            def time_it(self, n): pass
    """

    def definitions(text, data):
        write("bench/cases/a.py", text)
        write("bench/cases/data.txt", data)
        return {case.name: definition_hash(case.entries[0], ()) for case in select(load_suite(None), Selection())}

    before = definitions(text, "1")
    for old, new in (
        ("10", "200"),
        ("1 + 1", "2 + 2"),
        ("v1", "v2"),
        ("[1, 2]", "[0, 1, 2]"),
        ("n): pass", "n): pass  # why"),
    ):
        text = text.replace(old, new)
    after = definitions(text, "2")
    assert {name for name in before if before[name] != after[name]} == {
        "a.time_constant",
        "a.time_data",
        "a.time_body",
        "a.time_bumped",
    }


def test_an_asv_result_can_be_replayed_and_profiled(asv):
    write("bench/cases/a.py", "import json\ndef time_dump(n): json.dumps([0] * n)\ntime_dump.params = [1, 2]")
    assert perfkit("run", *BRIEFLY, "--shard", "2/2", "-o", "first.json").code == 0
    assert list(stored("first.json")) == ["a.time_dump[param1=2]"]
    assert "already complete" in perfkit("run", "--resume", "-o", "first.json").err
    assert perfkit("replay", "first.json", "--yes", "-o", "second.json").code == 0
    assert (
        stored("second.json")["a.time_dump[param1=2]"].definition
        == stored("first.json")["a.time_dump[param1=2]"].definition
    )
    assert "dumps" in perfkit("profile", "--param", "param1=7", "--budget", 0.05, "--soak", 0).out


PYTEST = """
import pytest
from lib import spend, work

@pytest.mark.parametrize("n", [1, 2])
def test_call(benchmark, unit, n):
    assert benchmark(lambda a, b: spend(a * b) or "value", n, b=unit) == "value"
    benchmark.extra_info["late"] = n

def test_decorator(benchmark):
    @benchmark
    def result():
        return work()
    assert result == 42

class TestPedantic:
    def test_setup(self, benchmark):
        def setup():
            spend(1)
            return ([3e-3],), {}
        benchmark.pedantic(lambda left: spend(left.pop()), setup=setup, rounds=5)

@pytest.mark.benchmark
def test_marked(unit):
    spend(4 * unit)

def test_wrong(benchmark):
    assert benchmark(work) == 41

@pytest.mark.benchmark
def test_wrong_inside():
    assert work() == 40

@pytest.mark.skip(reason="not today")
def test_skipped(benchmark): ...

def test_raises(benchmark):
    benchmark(lambda: 1 / 0)

@pytest.mark.slow
def test_deselected(benchmark): ...

def test_ordinary(): ...
"""


def test_a_pytest_suite_runs_under_the_projects_own_settings(project):
    write(
        "pytest.ini",
        "[pytest]\naddopts = --strict-markers -m 'not slow' --benchmark-sort mean --cov=lib --benchmark-skip\nmarkers = slow",
    )
    write(
        "tests/conftest.py",
        "import pytest\n@pytest.fixture\ndef unit(): return 1e-3\ndef pytest_benchmark_update_json(config, output_json): ...",
    )
    write("tests/benchmarks/test_a.py", PYTEST)
    write("tests/benchmarks/test_broken.py", "import not_there")
    write(
        "tests/benchmarks/test_whole.py",
        "import lib, pytest\npytestmark = pytest.mark.benchmark\ndef test_it(): lib.work()",
    )
    before = files()
    outcome = perfkit("run", "tests/benchmarks", *BRIEFLY, "-o", "../result.json")
    rows = {
        row["case"].removeprefix("tests/benchmarks/").removeprefix("test_a.py::"): row for row in outcome.json["rows"]
    }
    assert {case: row["median"] if row["status"] == "ok" else row["status"] for case, row in rows.items()} == pytest.approx({
        "test_call[1]": 1e-3, "test_call[2]": 2e-3, "test_decorator": 1e-3, "TestPedantic::test_setup": 3e-3,
        "test_marked": 4e-3, "test_wrong": "wrong", "test_wrong_inside": "wrong", "test_skipped": "skipped",
        "test_raises": "failed", "test_broken.py": "failed", "test_whole.py::test_it": 1e-3,
    })  # fmt: skip
    assert "assert 42 == 41" in said(rows["test_wrong"])
    assert "where 42 = benchmark(" in said(rows["test_wrong"])
    assert "not today" in said(rows["test_skipped"])
    assert "No module named 'not_there'" in said(rows["test_broken.py"])
    assert rows["test_call[2]"]["counters"] == {"late": 2}
    mistyped = perfkit("run", "tests/benchmarks/test_a.py::test_cal", "--list")
    assert (mistyped.code, "tests/benchmarks/test_a.py: has no test `test_cal`" in mistyped.err) == (2, True)
    assert files() == before


def test_code_that_lies_beside_its_tests_stays_each_sides_own_and_only_data_is_compared(clock, no_pytest_plugins):
    core = "from clock import spend\nclass Lazy:\n def __array__(self): raise SystemExit\ndef work(): spend({0}e-3); return [{0}]"
    write("pkg/__init__.py", "")
    write("pkg/core.py", core.format(1))
    commit_all()
    write("pkg/core.py", core.format(3))
    write("pkg/test_core.py", """
        from pkg.core import Lazy, work
        def test_work(benchmark): benchmark(work)
        def test_lazy(benchmark): benchmark(lambda: work() and [Lazy()])
    """)  # fmt: skip
    rows = perfkit("ab", "HEAD", "--suite", "pkg", *BRIEFLY).rows
    work, lazy = (rows[f"pkg/test_core.py::test_{name}"] for name in ("work", "lazy"))
    assert [work["ratio"], lazy["ratio"]] == pytest.approx([3, 3])
    assert ("outputs-differ" in codes(work), "outputs-differ" in codes(lazy)) == (True, False)


def test_interpreters_as_sides_supply_the_project_and_need_no_asv(tmp_path):
    for name, seconds in (("old", 1e-3), ("new", 2e-3)):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / name], check=True)
        (packages,) = (tmp_path / name).glob("lib/*/site-packages")
        write(
            packages / "lib.py",
            f"{FAKE_CLOCK}\ndef work(): spend({seconds})\nsizes = {[1, 2] if name == 'old' else [2, 1, 3]}",
        )
    write("lib.py", "raise ImportError('the checkout must not be used')")
    write("benchmarks/__init__.py", """
        import os, sys
        sys.path.insert(0, os.path.dirname(os.path.dirname(__file__)))
        import lib
        from asv_runner.benchmarks.mark import parameterize
        @parameterize({"n": lib.sizes})
        def time_work(n):
            for _ in range(n): lib.work()
    """)  # fmt: skip
    git("init", "-q")
    sides = [f"python:{tmp_path / name}/bin/python" for name in ("old", "new")]
    rows = perfkit("ab", *sides, "--suite", "benchmarks", *BRIEFLY).rows
    assert [rows[f"time_work[n={n}]"]["ratio"] for n in (1, 2, 3)] == [pytest.approx(2), pytest.approx(2), None]


def test_a_suite_that_is_not_named_or_not_clear_gets_an_error_that_says_what_to_type():
    write("tests/perf/test_a.py", "def test_a(benchmark): benchmark(int)")
    assert "`ab --suite tests/perf`" in perfkit("run").err
    write("tests/perf/b.py", "def time_b(): pass")
    assert "`asv:tests/perf` would run those" in perfkit("run", "tests/perf", "--list").err
    assert listed("run", "asv:tests/perf") == ["b.time_b"]
    assert "is not a suite" in perfkit("run", write("saved.json", '{"benchmarks": [], "perfkit": {}}')).err
    write("asv.conf.json", '{"benchmark_dir": "gone"}')
    assert "its `benchmark_dir`, gone, is not a folder" in perfkit("run").err
    write("asv.conf.json", "{")
    assert "asv.conf.json: not valid" in perfkit("run").err


def test_a_pattern_that_names_a_module_spares_the_others_their_import(asv):
    write("bench/cases/quick.py", "def time_a(): pass")
    write("bench/cases/slow.py", "import os\nopen(os.environ['LOG'], 'w')\ndef time_quick(): pass")
    assert listed("run", "-k", "quick.time") == ["quick.time_a"]
    commit_all()
    assert listed("ab", "HEAD", "-k", "quick.time") == ["quick.time_a"]
    assert not asv.exists()
    assert listed("run", "-k", "quick") == ["quick.time_a", "slow.time_quick"]
    write("bench/cases/quick.py", "import not_there")
    assert "No module named 'not_there'" in perfkit("run", "--list", "-k", "quick.time_a").err
