import compileall
import gc
import os
import subprocess
from pathlib import Path

import pytest

from helpers.cli import ALL_CPUS, FAKE_CLOCK, write
from helpers.fake_worker import FakeMachine
from helpers.interpreters import SharedInterpreters

# Hundreds of workers start, and under PYTHONDONTWRITEBYTECODE each would compile perfkit anew.
compileall.compile_dir(Path(__file__).parents[1] / "perfkit", quiet=1)


def pytest_collection_finish():
    gc.freeze()  # Every full collection would otherwise walk through all that the tests have imported.


@pytest.fixture(scope="session")
def interpreters(tmp_path_factory):
    shared = SharedInterpreters(tmp_path_factory.getbasetemp())
    yield shared
    shared.close()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, interpreters):
    """Each test has its own folder, locks and cache, and each xdist worker its own CPU."""
    work = tmp_path / "work"
    work.mkdir()
    monkeypatch.chdir(work)
    monkeypatch.setenv("PERFKIT_LOCK_DIR", str(tmp_path / "locks"))
    monkeypatch.setenv("PERFKIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setattr("perfkit.engine.plan.DEFAULT_SOAK", 0.005)  # tests of the soak ask for a longer one
    monkeypatch.setattr("perfkit.processes.pool.subprocess", interpreters)
    monkeypatch.setenv("COLUMNS", "160")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # real hardware has its own checks, in gpu/
    for name in ("FORCE_COLOR", "GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY"):
        monkeypatch.delenv(name, raising=False)
    number = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    os.sched_setaffinity(0, [ALL_CPUS[number % len(ALL_CPUS)]])
    return work


@pytest.fixture
def new_interpreters(folder, monkeypatch):
    """Every interpreter is started anew, as it is outside the tests."""
    monkeypatch.setattr("perfkit.processes.pool.subprocess", subprocess)


@pytest.fixture
def fake_workers(folder, monkeypatch):
    """No worker is started, and only `clock.spend` takes time. See helpers/fake_worker.py."""
    machine = FakeMachine()
    machine.install(monkeypatch)
    return machine


@pytest.fixture
def no_pytest_plugins(monkeypatch):
    """A worker's pytest leaves out the installed plugins, which take longer to load than a small suite does to run."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


@pytest.fixture
def two_cpus(folder):
    if len(ALL_CPUS) < 2:
        pytest.skip("needs two CPUs")
    os.sched_setaffinity(0, ALL_CPUS[:2])
    return ALL_CPUS[:2]


@pytest.fixture
def clock(folder):
    write("clock.py", FAKE_CLOCK)


@pytest.fixture
def simulated_gpu(folder, monkeypatch, tmp_path_factory):
    """Workers find the stand-in under absent_gpu/ as `cupy`."""
    (cache := tmp_path_factory.getbasetemp() / "shim").mkdir(exist_ok=True)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("absent_gpu")))
    monkeypatch.setenv("SHIM_CACHE", str(cache))
