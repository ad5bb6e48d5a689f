"""`compare`, the gate and the report formats, on files with known contents."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from conftest import codes, perfkit, said
from rich.cells import cell_len
from simulated import MACHINE, result, row, steady

from perfkit.judge.comparison import compare
from perfkit.results import file
from perfkit.results.model import NOT_MEASURED, Note, Status

QUIET = [1.0] * 6


def compared(base, new, *flags):
    file.save(base, Path("base.json"))
    file.save(new, Path("new.json"))
    return perfkit("compare", "base.json", "new.json", *(flags or ("--format", "json")))


def every_verdict():
    def failed(case, **fields):
        return row([], case, **{"status": Status.FAILED, "notes": [Note("exception", "it raised")]} | fields)

    unreached = {"status": Status.SKIPPED, "notes": [Note(NOT_MEASURED, "interrupted")]}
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
        (steady(1.3, seed=1), ["--gate"], 1, "gate failed: 1 slower; 0 rows could not be judged"),
        (steady(1.3, seed=1), ["--gate", "--threshold", "200%"], 0, "gate passed"),
        (steady(0.5, seed=1), ["--gate"], 0, "gate passed"),
        (steady(0.5, seed=1), ["--gate-on", "slower,faster"], 1, "1 faster"),
        (steady(1.0, definition="other"), ["--gate"], 2, "1 row could not be judged"),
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
    assert table.index("Model A → Model B") < table.index("incomparable")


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
        assert f"{control_change - 1:+.1%}" in said(judged)
        assert "perfkit ab" in said(judged)


def on_a_two_speed_machine(change, slow_blocks, sensitivity, rng, recording):
    speeds = rng.permutation([1.8] * slow_blocks + [1.0] * (10 - slow_blocks))
    times = change * speeds[:, None] ** sensitivity * rng.lognormal(0, 0.03, (10, 1)) * rng.lognormal(0, 0.01, (10, 8))
    return result(row(times), controls=speeds * rng.lognormal(0, 0.03, 10), recording=recording)


@pytest.mark.parametrize("sensitivity", [0, 0.5, 1.2])
def test_separate_runs_are_compared_at_equal_machine_speed(sensitivity):
    rng = np.random.default_rng(0)

    def verdicts(change):
        return [
            compare(
                on_a_two_speed_machine(1, rng.integers(2, 5), sensitivity, rng, "one"),
                on_a_two_speed_machine(change, rng.integers(4, 10), sensitivity, rng, "two"),
            )
            .rows[0]
            .verdict
            for _ in range(100)
        ]

    assert sum(verdict in ("slower", "faster") for verdict in verdicts(1)) <= 5
    assert verdicts(1.3).count("slower") >= 95


@pytest.mark.parametrize("stalled", ["interpreter", "page faults"])
def test_a_control_that_stalled_in_one_block_hides_no_slowdown(stalled):
    rng = np.random.default_rng(0)
    base, new = (on_a_two_speed_machine(change, 5, 1, rng, str(change)) for change in (1, 1.3))
    for block in base.blocks["work"] + new.blocks["work"]:
        block.controls["page faults"] = rng.lognormal(0, 0.03)
    new.blocks["work"][3].controls[stalled] *= 40
    assert compared(base, new).rows["work"]["verdict"] == "slower"


def beside_a_hog_of_memory(change, hogged_blocks, sensitivity, rng, recording):
    recorded = on_a_two_speed_machine(change, 5, 1, rng, recording)
    memory = rng.permutation([3.0] * hogged_blocks + [1.0] * (10 - hogged_blocks))
    for block, process, slowness in zip(recorded.blocks["work"], recorded.rows[0].processes, memory, strict=True):
        block.controls["memory"] = slowness * rng.lognormal(0, 0.1)
        process.values = [value * slowness**sensitivity for value in process.values]
    return recorded


def test_a_controls_drift_excuses_a_change_only_if_the_row_may_follow_that_control():
    rng = np.random.default_rng(0)

    def found(change, sensitivity):
        runs = ((1, 2, sensitivity, rng, "one"), (change, 6, sensitivity, rng, "two"))
        verdicts = [compare(*(beside_a_hog_of_memory(*run) for run in runs)).rows[0].verdict for _ in range(100)]
        return verdicts.count("slower")

    assert found(1.4, sensitivity=0) >= 90
    assert [found(1, sensitivity) for sensitivity in (0, 0.2, 0.5, 1)] == [0, 0, 0, 0]


def test_a_drift_that_the_fit_removes_is_printed_as_none():
    rng = np.random.default_rng(0)
    for slow_blocks in range(2, 9):
        base, new = on_a_two_speed_machine(1, 5, 1, rng, "one"), on_a_two_speed_machine(2, slow_blocks, 1, rng, "two")
        assert "the remaining drift of 0% " in said(compared(base, new).rows["work"])


def test_a_speed_that_only_one_run_saw_is_not_extrapolated():
    wobble = np.array([1.0, 1.02, 0.98, 1.01, 0.99, 1.0])
    base = result(steady(1.0), controls=wobble)
    new = result(steady(1.3, seed=1), controls=1.3 * wobble, recording="two")
    assert compared(base, new).rows["work"]["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("samples", "change", "verdict", "code"),
    [
        (5, 1.5, "slower", "one-process"),
        (4, 1.5, "inconclusive", "too-few-samples"),
        (9, 1.0, "inconclusive", "one-process"),
    ],
)
def test_with_one_process_the_ranges_decide(samples, change, verdict, code):
    values = np.linspace(1, 1.1, samples)
    judged = compared(result(row([values])), result(row([values * change]), recording="two")).rows["work"]
    assert (judged["verdict"], codes(judged), judged["ratio_low"]) == (verdict, [code], None)


@pytest.mark.parametrize("columns", [80, 160])
def test_tables_fit_the_terminal_and_put_the_worst_first(columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    table = compared(*every_verdict(), "--format", "table").out
    assert max(map(cell_len, table.splitlines())) <= columns
    assert table.index("broken") < table.index("1.30 [") < table.index("removed") < table.index("added")
    assert "geometric mean over 4 rows: 1.1" in table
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
