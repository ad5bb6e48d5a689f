"""The result file, the bundled starting points and the Python API."""

import getpass
import json
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pyperf
import pytest

import perfkit as api
from perfkit.processes import cpus, identity

from helpers.cli import measure, perfkit, write

SUITE = """
[benchmarks.work]
params.n = [1, inf]
run = "sum(range(10))"
[benchmarks.fails]
setup = "import os, socket, getpass"
run = "raise OSError(socket.gethostname(), getpass.getuser(), os.path.expanduser('~/notes'), here / 'data')"
"""


def test_pyperf_opens_the_file_unchanged():
    measure(SUITE, "--blocks", 2, "--rounds", 3)
    assert perfkit("run", "-k", "work", "--blocks", 2, "--rounds", 3, "-o", "b.json.gz").code == 0
    for arguments in (
        ["stats", "result.json"],
        ["hist", "b.json.gz"],
        ["compare_to", "result.json", "b.json.gz", "-v"],
    ):
        assert "work[n=1]/python" in subprocess.check_output([sys.executable, "-m", "pyperf", *arguments], text=True)
    benchmark = pyperf.BenchmarkSuite.load("result.json").get_benchmark("work[n=inf]/python")
    shown = perfkit("show", "result.json", "--format", "json").rows["work[n=inf]"]
    assert (benchmark.get_nrun(), benchmark.get_nvalue()) == (2, 6)
    assert (shown["median"], shown["p95"]) == pytest.approx((benchmark.median(), benchmark.percentile(95)))


def test_the_file_is_strict_json_that_names_nobody(monkeypatch):
    monkeypatch.setenv("HOME", "/var/people/ada")
    monkeypatch.setenv("LOGNAME", "lovelace")
    monkeypatch.setenv("SECRET_TOKEN", "hunter2")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/var/people/ada/lib")
    measure(SUITE)
    text = Path("result.json").read_text()
    own = json.loads(text, parse_constant=pytest.fail)["perfkit"]
    for private in (
        "/var/people",
        getpass.getuser(),
        f"'{socket.gethostname()}'",
        "hunter2",
        str(Path.cwd()),
        sys.prefix,
    ):
        assert private not in text
    assert '"hostname"' not in text
    assert (own["format"], own["suite"]["text"]) == (2, SUITE.lstrip())
    assert "~/notes" in own["rows"][-1]["traceback"]
    assert own["machine"]["environment"]["LD_LIBRARY_PATH"] == "~/lib"


def test_only_the_helpers_that_a_row_loads_are_in_its_definition():
    suite = """
        helpers = ["used.py", "data.txt"]
        [benchmarks]
        imports = { setup = "import used", run = "pass" }
        reads = { setup = "(here / 'data.txt').read_text()", run = "pass" }
        neither = { run = "pass" }
    """

    def definitions(module, data):
        write("used.py", module), write("data.txt", data)
        measure(suite, "--smoke")
        return [row["definition"] for row in json.loads(Path("result.json").read_text())["perfkit"]["rows"]]

    first = definitions("a = 1", "one")
    assert [a == b for a, b in zip(first, definitions("a = 22", "one"), strict=True)] == [False, True, True]
    assert [a == b for a, b in zip(first, definitions("a = 1", "two"), strict=True)] == [True, False, True]


def test_init_writes_a_suite_that_runs_and_never_replaces_one():
    assert perfkit("init").code == 0
    outcome = perfkit("run", "--smoke")
    (saved,) = Path("perfkit-results").glob("*.json")
    assert (outcome.code, f"saved {saved}" in outcome.err, " against " in outcome.out) == (0, True, True)
    assert perfkit("init").code == 2


def test_an_output_that_cannot_be_used_is_refused_before_measuring():
    write("perfkit.toml", """[benchmarks.a]\nrun = "open('ran', 'w')\"""")
    write("old.json", "precious")
    for path, message in (
        ("old.json", "--force"),
        ("old.json/new.json", "cannot be written"),
        (".", "not a regular file"),
    ):
        outcome = perfkit("run", "-o", path)
        assert (outcome.code, message in outcome.err) == (2, True)
    assert (Path("old.json").read_text(), Path("ran").exists()) == ("precious", False)


def test_the_python_api_gives_what_the_json_format_gives():
    write("s.toml", SUITE)
    result = api.run("s.toml", patterns="work", params={"n": [2]}, blocks=2, rounds=2, threshold="10%")
    assert not Path("perfkit-results").exists()
    result.save("a.json")
    assert result.to_dict() == api.load("a.json").to_dict() == perfkit("show", "a.json", "--format", "json").json
    assert [row["case"] for row in result.rows] == ["work[n=2]"]
    comparison = api.compare(result, "a.json")
    assert (comparison.paired, comparison.geomean, comparison.differences) == (False, 1, [])
    with pytest.raises(api.PerfkitError, match="ambiguous"):
        api.compare(result, result, threshold=0.05)


@pytest.mark.parametrize("spell", [int, str, lambda cpu: [cpu]])
def test_the_python_api_takes_cpus_as_a_number_a_text_or_a_list(spell, two_cpus):
    write(
        "s.toml",
        f'[benchmarks.pinned]\nsetup = "import os"\nrun = "assert os.sched_getaffinity(0) == {{{two_cpus[0]}}}"',
    )
    assert api.run("s.toml", cpus=spell(two_cpus[0]), smoke=True).rows[0]["status"] == "ok"


@pytest.mark.parametrize("given", ["first", ["0"], 0.5])
def test_the_python_api_refuses_what_is_no_list_of_cpus(given):
    with pytest.raises(api.PerfkitError, match="not a list of CPUs"):
        api.run("s.toml", cpus=given)


def test_a_probe_that_fails_gives_null(monkeypatch):
    def broken(*_, **__):
        raise NotImplementedError

    healthy = identity.identify()
    assert healthy["memory"] == psutil.virtual_memory().total
    monkeypatch.setattr(psutil, "virtual_memory", broken)
    machine = identity.identify()
    assert (machine["memory"], machine["cpu"]) == (None, healthy["cpu"])
    assert (
        machine["fingerprint"] != healthy["fingerprint"] == (monkeypatch.undo() or identity.identify())["fingerprint"]
    )


def test_a_bug_in_a_probe_is_not_taken_for_a_missing_fact(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: None)
    with pytest.raises(AttributeError):
        identity.identify()


def test_the_tightest_cgroup_quota_counts():
    write("cgroups/jobs/cpu.max", "150000 100000")
    write("cgroups/jobs/mine/cpu.max", "max 100000")
    assert cpus.cpu_quota(Path("cgroups"), write("member", "0::/jobs/mine")) == 1.5
    write("cgroups/cpu/cpu.cfs_quota_us", "50000"), write("cgroups/cpu/cpu.cfs_period_us", "100000")
    assert cpus.cpu_quota(Path("cgroups"), write("member", "3:cpu,cpuacct:/docker/x")) == 0.5
