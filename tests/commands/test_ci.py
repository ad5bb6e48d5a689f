"""Baselines, shards, resuming, replaying, and the base of a CI job."""

import os
import re
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from perfkit import _files
from perfkit.results import file
from perfkit.results.loading import load
from perfkit.results.model import Recording
from perfkit.settings import Selection, Settings
from perfkit.sides.job_base import find_base

from helpers.cli import (
    REPOSITORY,
    codes,
    commit_all,
    fork_perfkit,
    git,
    measure,
    perfkit,
    said,
    wait_until,
    write,
)
from helpers.projects import SUITE, project
from helpers.simulated import MACHINE, result, steady

BRIEFLY = ("--blocks", 2, "--rounds", 2)
COSTLY = """
helpers = ["clock.py"]
[benchmarks.work]
params.n = [1, 2]
setup = "cost = float(open('cost').read())"
run = "clock.spend(cost)"
"""
FIVE_CASES = '[benchmarks.a]\nparams.n = [1, 2, 3, 4, 5]\nrun = { one = "n", two = "n" }'


def test_a_baseline_informs_gates_and_is_not_replaced_by_a_bad_run(clock, fake_workers):
    write("perfkit.toml", COSTLY), write("cost", "0.01")
    assert "has no baseline" in perfkit("baseline", "check").err
    assert perfkit("baseline", "update", "--blocks", 3, "--rounds", 12).code == 0
    (path,) = Path("baselines").glob("*/perfkit.json")
    good = path.read_text()
    assert (len(good) < 10_000, load(path).rows[0].summary().samples) == (True, 3 * 8)
    (listed,) = perfkit("baseline", "list", "--format", "json").json["rows"]
    assert (listed["this_machine"], listed["rows"], listed["fingerprint"]) == (True, 2, path.parent.name)
    write("cost", "0.02")
    informed = perfkit("baseline", "check", *BRIEFLY, "-k", "n=1", "--format", "json")
    assert (informed.code, informed.json["counts"]) == (0, {"slower": 1})
    assert perfkit("baseline", "check", *BRIEFLY, "--gate", "--threshold", "20%").code == 1
    unknown = perfkit("ci", "--baseline", "--build", "make", "--param", "n=3", "--blocks", 1, "--rounds", 2).err
    assert ("ignores --build" in unknown, "the baseline has none of the selected rows" in unknown) == (True, True)
    partial = perfkit("baseline", "update", *BRIEFLY, "-k", "n=1")
    write("cost", "nonsense")
    failed = perfkit("baseline", "update", *BRIEFLY)
    assert (partial.code, failed.code, path.read_text()) == (1, 1, good)
    assert "work[n=2]/python is missing" in partial.err


@pytest.mark.parametrize(
    ("body", "code", "headline"),
    [
        ("spend(0.0101); return 1", 0, "same"),
        ("spend(0.005); return 1", 0, "faster"),
        ("spend(0.012); return 1", 1, "slower"),
        ("spend(0.005); return 2", 1, "with changed output"),
        ("raise ValueError", 1, "broken"),
        ("spend(1e6)", 1, "broken"),
    ],
)
def test_ci_gates_on_what_a_change_costs_returns_or_raises(body, code, headline, fake_workers):
    library = "from clock import spend\ndef work(): {}"
    suite = 'helpers = ["clock.py"]\n[benchmarks.work]\nsetup = "import lib"\nrun = "lib.work()"'
    project(suite=suite, code=library.format("spend(0.01); return 1"))
    write("lib/__init__.py", library.format(body))
    outcome = perfkit("ci", "--base", "main", "--gate", "-o", "../out")
    assert (outcome.code, f"1 {headline}" in Path("../out/report.md").read_text()) == (code, True)


def test_another_machines_baseline_is_used_only_when_named(clock, fake_workers):
    write("perfkit.toml", COSTLY), write("cost", "0.01")
    perfkit("baseline", "update", *BRIEFLY)
    (own,) = Path("baselines").iterdir()
    text = (
        (own / "perfkit.json")
        .read_text()
        .replace(own.name, "elsewhere")
        .replace('"logical_cpus": ', '"logical_cpus": 9')
    )
    write(own / "perfkit.json", text)
    assert "recorded on another machine" in perfkit("baseline", "check").err
    own.rename("baselines/elsewhere")
    refused = perfkit("baseline", "check", "--gate")
    assert (refused.code, "--machine (elsewhere)" in refused.err) == (2, True)
    asked = perfkit("baseline", "check", *BRIEFLY, "--across-machines", "--format", "json")
    assert (asked.json["geomean"], "machine-differs" in codes(asked.json)) == (pytest.approx(1), True)


def test_the_committed_baseline_still_fits_its_suite():
    perfkit("run", "quick", "--smoke", "--candidate", "numpy", "-o", "now.json")
    (path, *_) = (REPOSITORY / "baselines").glob("*/quick.json")
    assert {row.definition for row in load("now.json").rows} == {
        row.definition for row in load(path).rows if row.candidate == "numpy"
    }


def test_three_shards_merged_hold_exactly_the_rows_of_the_whole_run(fake_workers):
    whole = measure(FIVE_CASES, "--smoke").json["rows"]
    for index in (1, 2, 3):
        assert perfkit("run", "--smoke", "--shard", f"{index}/3", "-o", f"{index}.json").code == 0
    merged = perfkit("merge", "3.json", "1.json", "2.json", "-o", "all.json", "--format", "json").json["rows"]
    assert [(r["case"], r["candidate"], r["samples"]) for r in merged] == [
        (r["case"], r["candidate"], 1) for r in whole
    ]
    assert all(row["ratio"] for row in merged[1::2])


def test_shards_of_ab_stay_paired_even_if_one_is_empty(fake_workers):
    project(suite=SUITE + "params.n = [1, 2]")
    write("lib/__init__.py", "COST = 0.013")
    for index in (1, 2, 3):
        assert perfkit("ab", "main", *BRIEFLY, "--shard", f"{index}/3", "-o", f"../{index}").code == 0
    merged = perfkit("merge", "../1", "../2", "../3", "-o", "../all", "--format", "json").json
    assert (merged["paired"], merged["counts"], merged["geomean"]) == (True, {"slower": 2}, pytest.approx(1.3))
    assert "the two sides of `ab`: ../all/base.json ../all/new.json" in perfkit("show", "../all").err
    assert "lib: this is a folder, not a result; name a result file" in perfkit("compare", "lib", "../all").err
    assert "name the files, as in lib/*.json" in perfkit("merge", "lib").err
    assert "are merged into a folder" in perfkit("merge", "../all", "-o", "../1/new.json").err


@pytest.mark.parametrize(
    ("parts", "refusal", "flag"),
    [
        ("1 2 1", "duplicates what is in", "--allow-duplicates"),
        ("1 2 again", "shard 2/2 is there twice", "--allow-duplicates"),
        ("1", "a shard is missing: 2/2", "--allow-gaps"),
        ("1 cut", "is an interrupted run", "--allow-gaps"),
        ("1 alien", "machines of unlike cpu", "--across-machines"),
    ],
)
def test_merge_refuses_duplicates_gaps_and_unlike_machines_unless_told(parts, refusal, flag):
    for name, fields in {
        "1": {},
        "2": {},
        "again": {},
        "cut": {"complete": False},
        "alien": {"machine": MACHINE | {"cpu": "B"}},
    }.items():
        shard = (1 if name == "1" else 2, 2)
        recordings = [Recording(name, shard=shard)]
        part = result(steady(1, f"case{shard[0]}"), settings=Settings(Selection(shard=shard)), **fields)
        part.recordings, part.suite.text = recordings, ""
        file.save(part, Path(name))
    refused = perfkit("merge", *parts.split(), "-o", "all.json")
    assert (refused.code, refusal in refused.err, flag in refused.err, Path("all.json").exists()) == (
        2,
        True,
        True,
        False,
    )
    assert (
        perfkit("merge", *parts.split(), "-o", "all.json", flag, "--format", "json").json["rows"][0]["processes"] == 6
    )


def test_merged_runs_are_judged_by_how_far_whole_runs_scatter():
    for name, level in {"a1": 0.9, "a2": 1.1, "b1": 1.0, "b2": 1.25}.items():
        part = result(steady(level, blocks=20), recording=name, controls=[1.0] * 20)
        part.suite.text = ""
        file.save(part, Path(name))
    for side in "ab":
        perfkit("merge", f"{side}1", f"{side}2", "-o", side)
    assert perfkit("compare", "a1", "b1", "--format", "json").rows["work"]["verdict"] == "slower"
    merged = perfkit("compare", "a", "b", "--format", "json").rows["work"]
    assert (merged["verdict"], merged["new"]["processes"], merged["ratio_low"] < 1) == ("inconclusive", 40, True)


def test_resume_finishes_an_interrupted_run_and_keeps_what_it_had():
    suite = """
        [benchmarks]
        first = { run = { a = "pass", b = "pass" } }
        fails = { run = "1 / 0" }
        second = { setup = "from hangs import in_its_first_block\\nin_its_first_block()", run = "pass" }
    """
    write("s.toml", suite)
    write("hangs.py", """
        import os, time
        def in_its_first_block():
            if not os.path.exists("tried"):
                open("tried", "w")
            elif not os.path.exists("stuck"):
                open("stuck", "w"), time.sleep(600)
    """)  # fmt: skip
    process = fork_perfkit("run", "s.toml", "-o", "r.json", *BRIEFLY)
    wait_until(Path("stuck").exists)
    process.send_signal(signal.SIGINT)
    process.communicate()
    kept = load("r.json").rows[0].processes
    assert "other flags (blocks)" in perfkit("run", "--resume", "-o", "r.json", "--blocks", 3).err
    write("s.toml", suite + "third.run = '1'")
    assert "the suite or a helper has changed" in perfkit("run", "--resume", "-o", "r.json").err
    write("s.toml", suite)
    outcome = perfkit("run", "--resume", "-o", "r.json", "--format", "json")
    assert [(row["status"], row["processes"]) for row in outcome.json["rows"]] == [
        ("ok", 2),
        ("ok", 2),
        ("failed", 0),
        ("ok", 2),
    ]
    assert (outcome.json["complete"], len(kept), load("r.json").rows[0].processes[:1]) == (True, 1, kept)


@pytest.mark.parametrize("in_git", [True, False])
def test_resume_refuses_after_an_uncommitted_edit(in_git, fake_workers):
    write("lib/__init__.py", "")
    if in_git:
        commit_all()
    write("lib/__init__.py", "A = 1")
    measure('[benchmarks.a]\nsetup = "import lib"\nrun = "pass"', "--smoke")
    file.save(replace(load("result.json"), complete=False), Path("result.json"))
    for name, text, undone in (("lib/__init__.py", "A = 2", "A = 1"), ("lib/new.py", "", None)):
        write(name, text)
        assert "files have been edited" in perfkit("run", "--resume", "-o", "result.json").err
        write(name, undone) if undone else os.remove(name)
    write("job.log", "requeued")
    assert perfkit("run", "--resume", "-o", "result.json").code == 0


def test_replay_warns_keeps_the_schedule_and_reports_other_inputs():
    write("data", "1")
    measure(
        """[benchmarks.a]\ninputs = { x = "rng.random(3)", y = "open('data').read()" }\nrun = { p = "x", q = "x", r = "x" }""",
        "--blocks",
        3,
        "--rounds",
        4,
    )
    Path("perfkit.toml").unlink()
    write("data", "2")
    outcome = perfkit("replay", "result.json", "-o", "again.json", "--format", "json")
    assert outcome.err.startswith("this will execute the code of the suite stored in result.json")
    assert "the hash of y differs" in said(outcome.rows["a/p"])
    first, again = (load(name) for name in ("result.json", "again.json"))
    assert [(b.arms, b.rounds) for b in first.blocks["a"]] == [(b.arms, b.rounds) for b in again.blocks["a"]]
    assert [row.processes[0].loops for row in first.rows] == [row.processes[0].loops for row in again.rows]


def test_a_full_disk_leaves_the_last_good_file_and_the_report(monkeypatch, tmp_path, fake_workers):
    real, calls = os.fsync, []

    def fills_up(descriptor):
        calls.append(descriptor)
        if len(calls) > 1 and "rescued" not in os.readlink(f"/proc/self/fd/{descriptor}"):
            raise OSError(28, "No space left on device")
        real(descriptor)

    monkeypatch.setattr(_files.os, "fsync", fills_up)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    outcome = measure('[benchmarks.a]\nrun = "pass"')
    assert (outcome.code, outcome.rows["a"]["status"], "No space left" in outcome.err) == (2, "ok", True)
    assert (load("result.json").complete, sorted(os.listdir())) == (False, ["perfkit.toml", "result.json"])
    assert load(Path(re.search("the whole result is in (.*)", outcome.err)[1], "result.json")).complete


@pytest.mark.parametrize("merged_results", [True, False])
def test_gitlab_compares_a_trial_merge_with_the_target_and_a_branch_with_its_base(merged_results, monkeypatch):
    commit_all(), commit_all()
    target, fork = git("rev-parse", "main", "main~1").split()
    monkeypatch.delenv("GITHUB_EVENT_PATH", raising=False)
    monkeypatch.setenv("CI_MERGE_REQUEST_DIFF_BASE_SHA", fork)
    monkeypatch.setenv("CI_MERGE_REQUEST_TARGET_BRANCH_SHA", target if merged_results else "")
    assert find_base(None) == f"git:{target if merged_results else fork}"
