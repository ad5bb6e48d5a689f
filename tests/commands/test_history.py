"""`history`: steps in simulated series, real repositories with a fake clock, and saved results."""

import json
import math
import random

import pytest

from perfkit.results.file import save
from perfkit.search.trends import between_ends, creep, find_steps
from perfkit.sides import proof

from helpers.cli import codes, git, perfkit, said, write
from helpers.histories import QUICK, commit, found, snapshot, start
from helpers.simulated import result, row


def series(level, count=60, noise=0.015, seed=0):
    """Nightly runs, of which one in twenty is disturbed."""
    rng = random.Random(seed)
    return [math.log(level(i)) + rng.gauss(0, noise) + 0.4 * (rng.random() < 0.05) for i in range(count)]


def test_lasting_steps_are_found_and_noise_and_slopes_are_not():
    def steps(level):
        return [list(find_steps(series(level, seed=seed), 0.05)) for seed in range(40)]

    def is_right(found):
        return len(found) == 2 and all(
            before < at <= after for (before, after), at in zip(found, (20, 45), strict=True)
        )

    assert sum(map(bool, steps(lambda i: 1))) <= 2
    assert sum(map(is_right, steps(lambda i: 1.2 if 20 <= i < 45 else 1))) >= 38
    assert sum(map(bool, steps(lambda i: 1.005**i))) <= 8
    slope = [i * math.log(1.01) for i in range(21)]
    assert (find_steps(slope, 0.05), creep(between_ends(slope), [], 0.05)) == ({}, pytest.approx(18 * math.log(1.01)))


@pytest.mark.parametrize("logs", [[0, 0.47, 0.58, 5.71, 5.81, 5.91], [0, -0.05, -0.08, 5.24, 5.27, 5.51]])
def test_a_huge_step_among_a_few_uneven_runs_is_not_taken_for_creep(logs):
    assert list(find_steps(logs, 0.05)) == [(2, 3)]


def test_saved_runs_in_which_most_processes_met_a_slow_machine_are_no_step():
    def steps(later):
        for index, times in enumerate([[1] * 5] * 4 + [later] * 4):
            save(result(row([[time] * 4 for time in times])), write(f"{later[0]}/{index}.json", ""))
        return len(perfkit("history", later[0], "--format", "json").rows["work"]["steps"])

    assert (steps([1, 1, 1.8, 1.8, 1.8]), steps([1.2, 1.2, 1.8, 1.8, 1.8])) == (0, 1)


def test_revisions_in_turns_show_creep_and_a_step_and_pass_over_a_broken_one(fake_workers):
    first = start()
    commits = [first]
    for index in range(1, 10):
        beta = "B = 1 / 0" if index == 2 else f"B = {0.013 if index >= 5 else 0.01}"
        commits.append(commit(f"change {index}", a=f"A = {0.01 * 1.01**index}", b=beta))
    before = snapshot()
    outcome = perfkit("history", f"{first}..", "-k", "alpha", "-k", "beta", *QUICK, "--format", "json")
    alpha, beta = outcome.rows["alpha"], outcome.rows["beta"]
    assert (outcome.json["revisions"], snapshot()) == (commits, before)
    assert "batch 2 of 2" in outcome.err
    assert alpha["ratios"] == pytest.approx([None if i == 2 else 1.01**i for i in range(10)])
    assert (alpha["steps"], "+9.4% came little by little" in said(alpha)) == ([], True)
    assert (found(beta), codes(beta)) == ([(commits[5], 1.3)], ["untestable"])
    assert beta["steps"][0]["command"] == f"perfkit bisect {commits[4][:10]} {commits[5][:10]} -k beta --soak 0s"


def test_it_is_the_two_ends_that_must_prove_that_their_change_ran(fake_workers, monkeypatch):
    first, _, last, proved = start(), commit("middle"), commit("last"), []
    monkeypatch.setattr(proof, "require_that_the_change_ran", lambda *given: proved.extend(given[:2]))
    assert perfkit("history", f"{first}..", "-k", "alpha", *QUICK).code == 0
    assert [side.result.label for side in proved] == [first[:10], last[:10]]


@pytest.mark.slow
def test_tags_are_thinned_and_a_case_starts_where_it_first_runs():
    start()
    for name, code in {"v1": "", "v2": "A = 1", "v9": "A = 0.01", "v10": "A = 1", "v11": "A = 0.02"}.items():
        git("tag", name, commit(f"release {name}", a=code))
    table = perfkit("history", "v*", "--steps", 3, "-k", "alpha", *QUICK).out
    assert all(text in table for text in ("·▁█", "+100%", "v9..v11", "release v11", "perfkit bisect"))
    absent = perfkit("history", "v9", "v11", "-k", "alpha", "--metric", "device_memory", *QUICK)
    assert (absent.code, "alpha: it has no figure for device_memory" in absent.err) == (2, True)
    assert "no tag or file fits `w*`" in perfkit("history", "w*").err
    assert "needs two revisions" in perfkit("history", "v1").err


def asv_result(machine, commit, day, seconds, **others):
    document = {
        "version": 2,
        "commit_hash": commit,
        "env_name": "py3.11",
        "date": day * 86_400_000,
        "params": {"machine": machine, "cpu": "one model"},
        "result_columns": ["result", "params", "version"],
        "results": {"suite.time_parse": [[seconds], [["1"]], "v"]} | others,
    }
    write(f"results/{machine}/{commit[:8]}-py3.11.json", json.dumps(document))


def test_an_asv_folder_keeps_its_machines_apart_and_its_commits_in_order():
    commits = [start(), *(commit(f"<day {day}>") for day in range(1, 12))]
    for day, made in enumerate(commits):
        asv_result("laptop", made, day, (1.3 if day >= 7 else 1) + day % 2 / 1000)
        asv_result("server", made, day, 0.5 + day % 2 / 1000)
    write("results/benchmarks.json", "{}")
    write("results/laptop/half-written.json", "{")
    document = perfkit("history", "results", "--format", "json").json
    laptop, server = document["rows"]
    assert (laptop["machine"], server["machine"], server["steps"]) == ("laptop, py3.11", "server, py3.11", [])
    assert [(step["commit"], round(step["ratio"], 2)) for step in laptop["steps"]] == [(commits[7], 1.3)]
    assert (document["paired"], codes(document)) == (False, ["recorded-apart", "unreadable"])
    page = perfkit("history", "results", "--format", "html").out
    assert (page.count('class="area c0"'), page.count('class="zone"')) == (2, 1)
    assert f"(&lt;day 7&gt;): perfkit bisect {commits[6][:10]} {commits[7][:10]} -k suite.time_parse" in page


def test_a_full_name_selects_just_that_case_of_saved_results():
    for day in (1, 2):
        asv_result("laptop", str(day) * 40, day, 1, **{name: [[day], [], "v"] for name in ("time_a", "time_ab")})
    for pattern, cases in {"time_a": ["time_a"], "me_a": ["time_a", "time_ab"]}.items():
        rows = perfkit("history", "results", "-k", pattern, "-k", "gone", "--format", "json").json["rows"]
        assert [(row["case"], row["ratios"]) for row in rows] == [(case, pytest.approx([1, 2])) for case in cases]


def test_nightly_runs_outside_a_repository_are_in_the_order_of_their_names(clock, fake_workers):
    write("perfkit.toml", 'helpers = ["clock.py"]\n[benchmarks.a]\nsetup = "import lib"\nrun = "clock.spend(lib.A)"')
    for name, seconds in (("fast", 0.01), ("slower", 0.02)):
        write("lib.py", f"A = {seconds}  # {name}")
        perfkit("run", *QUICK, "-o", f"{name}.json")
    for night, name in enumerate(["fast"] * 8 + ["slower"] * 4 + ["fast"]):
        with open(f"{name}.json") as file:
            document = json.load(file)
        document["perfkit"]["recordings"][0]["date"] = None
        write(f"nightly/run-{night}.json", json.dumps(document))
    row = perfkit("history", "nightly", "--format", "json").rows["a"]
    assert row["ratios"] == pytest.approx([1] * 8 + [2] * 4 + [1])
    assert ([step["index"] for step in row["steps"]], codes(row)) == ([8], ["last-run-differs"])
    assert "found 1 result" in perfkit("history", "fast.json").err
    assert "gone.json: no such file" in perfkit("history", "fast.json", "gone.json").err
