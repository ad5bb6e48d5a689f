"""`compare`, the gate and the report formats, on files with known contents."""

import csv
import io
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from rich.cells import cell_len

from perfkit.judge.comparison import compare
from perfkit.judge.rows import match_rows
from perfkit.results.model import GpuState, Note, Recording, Result, Status
from perfkit.results.plan import Plan
from perfkit.results.thinning import thinned

from helpers.cli import codes, perfkit, said
from helpers.files import QUIET, compared
from helpers.simulated import MACHINE, result, row, steady


def every_verdict():
    def failed(case, **fields):
        return row([], case, **{"status": Status.FAILED, "notes": [Note("exception", "it raised")]} | fields)

    unreached = {"status": Status.SKIPPED, "notes": [Note("not-measured", "interrupted")], "unmeasured": True}
    pairs = {
        "slower": (steady(1e-3, "slower"), steady(1.3e-3, "slower", seed=1)),
        "faster": (steady(1e-3, "faster"), steady(0.5e-3, "faster", seed=1)),
        "same": (steady(1e-3, "same"), steady(1.01e-3, "same", seed=1)),
        "inconclusive": (steady(1e-3, "inconclusive"), steady(1e-3, "inconclusive", seed=1, noise=0.5)),
        "incomparable_definition": (steady(1, "incomparable_definition"), steady(2, "incomparable_definition", definition="e")),
        "incomparable_timer": (steady(1, "incomparable_timer"), steady(2, "incomparable_timer", timer="device")),
        "incomparable_threads": (steady(1, "incomparable_threads"), steady(2, "incomparable_threads", threads=2)),
        "inconclusive_unreached": (steady(1, "inconclusive_unreached"), failed("inconclusive_unreached", **unreached)),
        "broken": (steady(1, "broken"), failed("broken")),
        "broken_gpu": (steady(1, "broken_gpu"), failed("broken_gpu", status=Status.SKIPPED)),
        "fixed": (failed("fixed"), steady(1, "fixed")),
        "skipped": (failed("skipped"), failed("skipped")),
        "added": (None, steady(1, "added")),
        "removed": (steady(1, "removed"), None),
    }  # fmt: skip
    return (
        result(*filter(None, rows), side=side)
        for side, rows in zip(("base", "new"), zip(*pairs.values(), strict=True), strict=True)
    )


def test_every_verdict():
    outcome = compared(*every_verdict())
    assert (outcome.code, outcome.json["paired"], len(outcome.json["rows"])) == (0, True, 14)
    assert [row["case"] for row in outcome.json["rows"] if not row["case"].startswith(row["verdict"])] == []
    slower = outcome.rows["slower"]
    assert slower["ratio_low"] < slower["ratio"] == pytest.approx(1.3, rel=0.01)
    assert (slower["overlap"], slower["new"]["samples"], slower["new"]["processes"]) == (False, 72, 6)
    assert "--budget" in said(outcome.rows["inconclusive"])
    assert outcome.rows["added"]["base"]["median"] is outcome.rows["broken"]["ratio"] is None
    ratios = [row["ratio"] for row in outcome.json["rows"] if row["ratio"]]
    assert (outcome.json["geomean"], len(ratios)) == (pytest.approx(np.prod(ratios) ** 0.25), 4)


@pytest.mark.parametrize(
    ("new", "flags", "code", "message"),
    [
        (steady(1.3, seed=1), ["--gate"], 1, "gate failed: 1 slower"),
        (steady(1.3, seed=1), ["--gate", "--threshold", "200%"], 0, "gate passed"),
        (steady(0.5, seed=1), ["--gate"], 0, "gate passed"),
        (steady(0.5, seed=1), ["--gate-on", "slower,faster"], 1, "1 faster"),
        (steady(1.0, definition="other"), ["--gate"], 2, "cannot vouch for 1 row"),
        (steady(1.0), ["--gate-on", "slowr"], 2, "did you mean `slower`?"),
        (steady(1.0), ["--threshold", "0.05"], 2, "ambiguous"),
        (steady(1.0, "other"), ["--gate"], 2, "no row in common"),
    ],
)
def test_the_gate(new, flags, code, message):
    outcome = compared(result(steady(1.0), side="base"), result(new, side="new"), *flags)
    assert outcome.code == code
    assert message in outcome.err


def test_rows_match_whatever_the_order_of_their_parameters():
    base = steady(1, "f[a=1,b=2]", benchmark="f", params={"a": 1, "b": 2}, inputs={"x": "1"})
    new = steady(1, "f[b=2,a=1]", benchmark="f", params={"b": 2, "a": 1}, inputs={"x": "2"})
    (only,) = compared(result(base, side="base"), result(new, side="new")).json["rows"]
    assert (only["verdict"], codes(only)) == ("same", ["inputs-differ"])


def test_sides_of_different_runs_are_not_paired():
    outcome = compared(result(steady(1), side="base"), result(steady(1), side="new", recording="two"))
    assert (outcome.json["paired"], codes(outcome.json)) == (False, ["recorded-apart"])


def test_unlike_machines_are_listed_and_refused_unless_asked():
    base = result(steady(1.0), controls=QUIET)
    new = result(
        steady(1.0, seed=1), controls=QUIET, machine=MACHINE | {"cpu": "Model B", "libraries": {"numpy": "2.1"}}
    )
    outcome = compared(base, new)
    assert outcome.json["differences"] == ["cpu: Model A → Model B", "numpy: 2.0 → 2.1"]
    assert outcome.rows["work"]["verdict"] == "incomparable"
    assert compared(base, new, "--across-machines", "--format", "json").rows["work"]["verdict"] == "same"
    table = compared(base, new, "--format", "table").out
    assert table.index("Model A → Model B") < table.rindex("incomparable")


@pytest.mark.parametrize(
    ("row_change", "control_change", "verdict"),
    [(1.08, 1.0, "slower"), (0.9, 1.0, "faster"), (1.0, 1.0, "same"), (1.3, 1.3, "inconclusive"),
     (0.7, 0.7, "inconclusive"), (2.0, 1.3, "slower"), (1.0, 0.7, "inconclusive")],
)  # fmt: skip
def test_a_change_between_separate_runs_counts_only_if_the_controls_cannot_explain_it(
    row_change, control_change, verdict
):
    base = result(steady(1.0), controls=QUIET)
    new = result(steady(row_change, seed=1), controls=[control_change] * 6, recording="two")
    judged = compared(base, new).rows["work"]
    assert judged["verdict"] == verdict
    if verdict == "inconclusive":
        assert "the machine was slow or busy" in said(judged)
        assert "perfkit ab" in said(judged)


CONTROLS = ("interpreter", "floating point", "cache", "memory", "page faults")


def on_a_noisy_machine(change, rng, speed=1.0):
    """A run in which a share of the samples, another in every run, is slowed by up to 80%."""
    busy = rng.uniform(0.1, 0.8)

    def times(*shape):
        slowed = 1 + (rng.random(shape) < busy) * rng.uniform(0.2, 0.8, shape)
        return speed * slowed * rng.lognormal(0, 0.02, (shape[0], 1)) * rng.lognormal(0, 0.02, shape)

    recorded = result(row(change * times(10, 32)), controls=[1] * 10, recording=str(rng.random()))
    for name in CONTROLS:
        for block, samples in zip(recorded.blocks["work"], times(10, 5).tolist(), strict=True):
            block.controls[name], block.control_floors[name] = sorted(samples)[2], min(samples)
    return recorded


def verdicts(change, threshold=None, prepare=lambda base: base, **machine):
    rng = np.random.default_rng(0)
    pairs = ((prepare(on_a_noisy_machine(1, rng)), on_a_noisy_machine(change, rng, **machine)) for _ in range(100))
    return Counter(compare(*pair, threshold).rows[0].verdict for pair in pairs)


def as_the_first_release_stored_it(run):
    baseline = thinned(run)
    for process in baseline.rows[0].processes:
        process.metrics.clear()
    for block in baseline.blocks["work"]:
        block.control_floors.clear()
    return baseline


@pytest.mark.parametrize("prepare", [lambda run: run, thinned])
def test_floors_give_verdicts_where_medians_scatter(prepare):
    identical = verdicts(1, prepare=prepare)
    assert identical["slower"] + identical["faster"] <= 1
    assert verdicts(1.25, prepare=prepare)["slower"] >= 90
    assert verdicts(1, 0.2, prepare)["same"] >= 70


def test_a_machine_that_was_slower_throughout_is_not_blamed_on_the_code():
    assert verdicts(1, speed=1.3)["slower"] <= 1
    # Code can suffer more than the controls, so only a change well beyond theirs is told from the machine.
    assert verdicts(1.2, speed=1.3)["inconclusive"] >= 90
    assert verdicts(2.0, speed=1.3)["slower"] >= 90


def test_an_old_baselines_few_samples_do_not_make_a_whole_run_look_faster():
    whole = result(row([[1 + (7 * i % 32) / 32 for i in range(3, 35)]] * 10), controls=QUIET)
    judged = compare(as_the_first_release_stored_it(whole), whole).rows[0]
    assert (judged.base_summary.min > 1.05, judged.new_summary.min, judged.verdict) == (True, 1, "same")
    assert verdicts(1, prepare=as_the_first_release_stored_it)["faster"] <= 1


def test_one_stalled_control_hides_no_slowdown():
    rng = np.random.default_rng(0)
    base, new = on_a_noisy_machine(1, rng), on_a_noisy_machine(1.3, rng)
    for block in new.blocks["work"]:
        block.control_floors["page faults"] *= 40
    judged = compared(base, new).rows["work"]
    assert (judged["verdict"], judged["floor_ratio"]) == ("slower", pytest.approx(1.3, rel=0.06))
    assert judged["ratio"] == pytest.approx(judged["new"]["median"] / judged["base"]["median"])
    assert judged["ratio_low"] < judged["floor_ratio"] < judged["ratio_high"]


def mixed(fastest, typical, slowest, **fields):
    return row([[fastest, *[typical] * 10, slowest]] * 6, **fields)


TOTALS = {"notes": [Note("judged-on-totals", "it waits")], "plan": Plan("waits", loops=(1,))}


@pytest.mark.parametrize(
    ("base", "new", "verdict", "code"),
    [
        (mixed(1, 1, 1), mixed(0.01, 1, 1), "inconclusive", "floor-misleads"),
        (mixed(1, 1, 1), mixed(0.01, 2, 2), "inconclusive", "floor-misleads"),
        (mixed(0.01, 1, 1), mixed(0.01, 2, 2), "inconclusive", "floor-misleads"),
        (mixed(1, 1, 1), mixed(1, 1, 9), "inconclusive", "rare-slow-calls"),
        (mixed(1, 1, 1), mixed(0.5, 0.5, 50), "inconclusive", "rare-slow-calls"),
        (mixed(1, 1, 1), mixed(0.5, 0.5, 50, **TOTALS), "slower", "judged-on-totals"),
    ],
)
def test_a_floor_that_is_not_the_cost_gives_no_verdict(base, new, verdict, code):
    base.plan = replace(base.plan, loops=(1,))
    judged = compared(result(base), result(new, recording="two")).rows["work"]
    assert (judged["verdict"], code in codes(judged)) == (verdict, True)
    assert (judged["floor_ratio"] is None) == (code == "judged-on-totals") == (judged["total_ratio"] is not None)
    assert judged["ratio"] == judged["new"]["median"] / judged["base"]["median"]


@pytest.mark.parametrize(
    ("change", "fields", "verdict"),
    [(0.81, {}, "inconclusive"), (0.7, {}, "faster"), (1.0, {}, "inconclusive"), (1.2, {}, "slower"), (3, TOTALS, "inconclusive"),
     (3, {"runtime": {"waits_for_result": True}}, "inconclusive")],
)  # fmt: skip
def test_a_change_of_method_is_no_change_in_the_code(change, fields, verdict):
    old, now = (
        result(steady(1.0, overstated=0.25, plan=Plan())),
        result(steady(change, seed=1, **fields), recording="two"),
    )
    judged = compared(old, now).rows["work"]
    assert (judged["verdict"], "method-differs" in codes(judged)) == (verdict, verdict == "inconclusive")
    mirrored = {"faster": "slower", "slower": "faster"}.get(verdict, verdict)
    assert compared(now, old).rows["work"]["verdict"] == mirrored


def test_work_that_left_the_timed_span_is_no_gain():
    lazy = steady(0.01, notes=[Note("lazy-result", "it returns a generator")])
    outcome = compared(result(steady(1)), result(lazy, recording="two"))
    assert (outcome.rows["work"]["verdict"], outcome.json["geomean"]) == ("inconclusive", None)


def test_a_gpu_rows_control_is_its_clock():
    def at(megahertz, seconds):
        made = steady(seconds, device="cuda", timer="device")
        for process in made.processes:
            process.gpu = GpuState(sm_clock=megahertz)
        return result(made, controls=QUIET, recording=str(seconds))

    assert compared(at(1950, 1), at(1500, 1.3)).rows["work"]["verdict"] == "inconclusive"
    assert compared(at(1950, 1), at(1950, 1.3)).rows["work"]["verdict"] == "slower"


def test_a_single_process_of_perfkits_own_is_inconclusive():
    judged = compared(result(steady(1, blocks=1)), result(steady(2, blocks=1), recording="two")).rows["work"]
    assert (judged["verdict"], codes(judged), round(judged["ratio"])) == ("inconclusive", ["one-process"], 2)


@pytest.mark.parametrize(
    ("samples", "change", "verdict", "code"),
    [
        (5, 2, "slower", "one-process"),
        (5, 1.5, "inconclusive", "one-process"),
        (4, 1.5, "inconclusive", "too-few-samples"),
        (9, 1.0, "inconclusive", "one-process"),
    ],
)
def test_with_one_process_of_another_tool_the_ranges_decide(samples, change, verdict, code):
    values = np.linspace(1, 1.1, samples)
    judged = compare(*(result(row([values * c]), tool="pytest-benchmark") for c in (1, change))).rows[0].to_dict()
    assert (judged["verdict"], codes(judged), judged["ratio_low"]) == (verdict, [code], None)


@pytest.mark.parametrize("columns", [80, 160])
def test_tables_fit_the_terminal_and_put_the_worst_first(columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    table = compared(*every_verdict(), "--format", "table").out
    assert max(map(cell_len, table.splitlines())) <= columns
    assert table.startswith("2 broken, 1 slower, 1 removed, 1 not judged (failing on both sides), 2")
    rows = table.partition("──")[2]
    assert rows.index("broken") < rows.index("1.30 [") < rows.index("removed") < rows.index("added")
    assert "\x1b" not in table
    details = perfkit("show", "new.json", "--details").out
    assert max(map(cell_len, details.splitlines())) <= columns
    assert "stdev" in details


def test_markdown_and_csv_carry_the_same_figures():
    assert "| slower | 1.00 [0.99" in compared(*every_verdict(), "--format", "markdown").out.replace(
        "0.999 [", "1.00 ["
    )
    records = {r["case"]: r for r in csv.DictReader(io.StringIO(compared(*every_verdict(), "--format", "csv").out))}
    assert float(records["slower"]["new_median"]) == pytest.approx(1.3e-3, rel=0.01)
    assert (records["broken"]["verdict"], records["broken"]["notes"]) == ("broken", "exception: new: it raised")


def test_stored_pytest_rows_are_matched_by_their_values_and_not_by_their_place():
    def stored(*digests):
        rows = [
            replace(steady(digest, f"test_a[shape{place}]"), parameter_digest=str(digest))
            for place, digest in enumerate(digests)
        ]
        return Result(rows=rows, recordings=[Recording(str(digests), "")])

    matches = match_rows(stored(10, 100), stored(1, 10, 100))
    assert [(old and old.parameter_digest, new.parameter_digest) for old, new in matches] == [
        (None, "1"),
        ("10", "10"),
        ("100", "100"),
    ]
