"""Suites that use the public names of pytest's plugins, and the reasons for which pytest does not run a suite."""

import pytest

from helpers.cli import FAKE_CLOCK, perfkit, said, write

BRIEFLY = ("--blocks", 1, "--rounds", 2, "--soak", 0, "--warmup-time", 0, "--format", "json")
SETTINGS = """
[pytest]
addopts = -p pytest_benchmark.plugin -p codspeed -n 2 --dist loadfile -d --tx popen --benchmark-precision 0.01 --benchmark-sort=fullname
filterwarnings = ignore::pytest_benchmark.logger.PytestBenchmarkWarning
asyncio_mode = auto
"""
CONFTEST = """
from pytest_benchmark.session import BenchmarkSession

def pytest_collection_modifyitems(config):
    assert config.pluginmanager.hasplugin("benchmark") and config.getoption("benchmark_precision") is None
    assert not config._benchmarksession.disabled and not config._benchmarksession.skip
"""
TESTS = """
import asyncio, pytest
from clock import spend
from pytest_codspeed import BenchmarkFixture

def test_keywords(benchmark, worker_id):
    assert isinstance(benchmark, BenchmarkFixture)
    assert benchmark(function_to_benchmark=lambda target: spend(target) or worker_id, target=1e-3) == "master"
    assert benchmark.stats.as_dict()["stats"]["iqr_outliers"] == benchmark.stats.stats.as_dict()["stddev"] == 0

def test_asked_for(request):
    request.getfixturevalue("codspeed_benchmark")(target=spend, seconds=2e-3)

def test_asks_for_another(request):
    request.getfixturevalue("tmp_path")

def test_counted(benchmark):
    calls = []
    benchmark.pedantic(lambda: calls.append(spend(3e-3)), rounds=20, iterations=3)
    assert len(calls) == 61

def test_setup_with_arguments(benchmark):
    benchmark.pedantic(spend, args=(4e-3,), setup=lambda seconds: spend(1), rounds=3)

@pytest.fixture
async def cost():
    await asyncio.sleep(0)
    return 5e-3

async def work(seconds):
    await asyncio.sleep(0)
    spend(seconds)

async def test_awaits(benchmark, cost):
    await benchmark(work, cost)

@pytest.mark.benchmark
async def test_marked(cost):
    await work(cost + 1e-3)
"""


def test_a_suite_may_use_the_names_of_the_benchmark_plugins_with_asyncio_and_xdist():
    write("pytest.ini", SETTINGS), write("conftest.py", CONFTEST), write("clock.py", FAKE_CLOCK)
    write("test_a.py", TESTS)
    write("test_b.py", "import pytest\npytest.importorskip('absent_module')\ndef test_it(benchmark): ...")
    write("test_ordinary.py", "import pytest\npytest.importorskip('absent_module')\ndef test_it(): ...")
    rows = {row["case"].rpartition("::")[2]: row for row in perfkit("run", "pytest:.", *BRIEFLY).json["rows"]}
    assert "could not import 'absent_module'" in said(rows.pop("test_b.py"))
    assert [said(row) for row in rows.values() if row["status"] != "ok"] == []
    assert {case: row["median"] for case, row in rows.items()} == pytest.approx({
        "test_keywords": 1e-3, "test_asked_for": 2e-3, "test_counted": 3e-3, "test_setup_with_arguments": 4e-3,
        "test_awaits": 5e-3, "test_marked": 6e-3,
    })  # fmt: skip


@pytest.mark.parametrize(
    ("hook", "reason"),
    [
        ("pytest_itemcollected(item): item.add_marker(pytest.mark.undeclared)", "'undeclared' not found in `markers`"),
        ("pytest_sessionstart(): pytest.exit('start the database first')", "start the database first"),
    ],
)
def test_a_session_that_cannot_start_fails_the_listing_in_pytests_own_words(hook, reason):
    write("pytest.ini", "[pytest]\naddopts = --strict-markers"), write("conftest.py", f"import pytest\ndef {hook}")
    write("test_a.py", "def test_it(benchmark): ...")
    listed = perfkit("run", "pytest:test_a.py", "--list")
    assert (listed.code, reason in listed.err) == (2, True), listed
