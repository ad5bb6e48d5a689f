"""--settle, on a real repository."""

import json
import re
from pathlib import Path

import pytest

from helpers.cli import codes, commit_all, git, perfkit, write
from helpers.projects import environment

SUITE = """
    [benchmarks.changed]
    setup = "import work"
    run = "work.changed()"
    [benchmarks.kept]
    setup = "import work"
    run = "work.kept()"
"""
# One block is too little for a verdict.
BRIEFLY = ("--blocks", 1, "--rounds", 2)


def commit_work(seconds):
    functions = f"def changed(): spend({seconds})\ndef kept(): spend(1e-3)\n"
    write("work.py", f"from clock import spend\n__version__ = '{seconds}'\n{functions}")
    commit_all()


@pytest.fixture
def project(clock):
    write("perfkit.toml", SUITE)
    write(".gitignore", "*.json\nperfkit-results\n__pycache__\n")
    commit_work(1e-3)


def edited(**changes):
    document = json.loads(Path("b.json").read_text())
    document["perfkit"] |= changes
    Path("edited.json").write_text(json.dumps(document))
    return "edited.json"


def test_compare_offers_it_settles_and_says_why_it_cannot(project, monkeypatch, fake_workers):
    perfkit("run", "-o", "a.json", *BRIEFLY)
    commit_work(2e-3)
    perfkit("run", "-o", "b.json", *BRIEFLY)
    assert "--settle would measure the 2 inconclusive rows again" in perfkit("compare", "a.json", "b.json").out

    outcome = perfkit("compare", "a.json", "b.json", "--settle", "--gate", "--format", "json")
    changed, kept = outcome.rows["changed"], outcome.rows["kept"]
    assert (outcome.code, outcome.json["paired"], "this will execute" in outcome.err) == (1, True, True)
    assert (changed["verdict"], changed["ratio"], kept["verdict"]) == ("slower", pytest.approx(2), "same")
    assert (changed["paired"], "settled" in codes(changed), git("status", "--porcelain")) == (True, True, "")

    machine = json.loads(Path("b.json").read_text())["perfkit"]["machine"]
    obstacles = {
        "uncommitted changes": {"dirty": True},
        "is not in this folder's repository": {"commit": "1" * 40},
        "names no commit": {"commit": None},
        "→ CPython 2.7": {"machine": machine | {"python": "CPython 2.7"}},
    }
    for reason, changes in obstacles.items():
        assert "--settle" not in perfkit("compare", "a.json", edited(**changes)).out
        refused = perfkit("compare", "a.json", "edited.json", "--settle", "--format", "json")
        assert (reason in refused.err, refused.json["counts"]) == (True, {"inconclusive": 2})
    old = edited(machine=machine | {"libraries": {"numpy": "0.1"}})
    assert "environment is not that of the runs: numpy: 0.1 →" in perfkit("compare", old, old, "--settle").err
    with monkeypatch.context() as apart:  # What counts is the environment that would be measured, not perfkit's own.
        apart.setenv("PERFKIT_PYTHON", environment("../other"))
        write(next(Path("../other").glob("lib/*/site-packages")) / "numpy-0.2.dist-info/METADATA", "Version: 0.2")
        assert "numpy: 0.1 → 0.2" in perfkit("compare", old, old, "--settle").err
        apart.setenv("PERFKIT_PYTHON", "no-such-python")
        assert perfkit("compare", old, old).code == 0
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert "dubious ownership" in perfkit("compare", "a.json", "b.json", "--settle").err
    assert re.search("`HEAD` cannot be looked up, since .*dubious ownership", perfkit("ab", "HEAD").err)


def test_a_paired_comparison_has_enough_blocks_only_on_request(project, fake_workers):
    commit_work(2e-3)
    perfkit("ab", "HEAD~", "HEAD", "-k", "changed", "-o", "ab", *BRIEFLY)
    report = perfkit("compare", "ab/base.json", "ab/new.json").out
    assert (report.startswith("1 inconclusive"), "--budget" in report, "--settle" in report) == (True, True, False)
    assert perfkit("compare", "ab/base.json", "ab/new.json", "--settle").out.startswith("1 slower")


def test_baseline_check_settles(project):
    perfkit("baseline", "update", "-k", "changed", *BRIEFLY)
    commit_work(2e-3)
    outcome = perfkit("baseline", "check", "-k", "changed", "--settle", "--gate", *BRIEFLY)
    assert (outcome.code, outcome.out.startswith("1 slower"), "measured again in turns" in outcome.out) == (
        1,
        True,
        True,
    )
    assert f"--against {git('rev-parse', 'HEAD~')[:10]} --at {git('rev-parse', 'HEAD')[:10]}" in outcome.out
