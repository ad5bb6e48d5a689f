"""What findings do to a verdict, and what the gate makes of each row."""

import pytest

from perfkit.judge.comparison import compare
from perfkit.judge.findings import FINDINGS, Kind
from perfkit.judge.gate import Gate, apply_gate
from perfkit.report.ranking import rank
from perfkit.results.model import ArrayShape, Note, Reading, Status

from helpers.simulated import result, row, steady


def found(*codes):
    return {"notes": [Note(code, "so it is") for code in codes]}


def ended(status, **fields):
    return row([], status=status, **found("exception"), **fields)


def tracked(value):
    return row([], metrics={"tracked": Reading("things", value, 0)})


def memory(size):
    return steady(1, metrics={"memory": Reading("bytes", size, 0)})


def first_call(seconds, later=1e-6):
    made = steady(later, **found("first-call-only"))
    for number, process in enumerate(made.processes):
        process.metrics["cold"] = seconds * (1 + number / 1000)
    return made


def scattered(spread):
    return row([[1 + spread * sign] * 4 for sign in (1, -1) * 5])


def judged(base, new):
    """The pair, beside a row that is the same."""
    sides = ((name, filter(None, [own, steady(1, "other")])) for name, own in (("base", base), ("new", new)))
    return compare(*(result(*rows, side=name) for name, rows in sides))


CASES = {
    "same": (steady(1), steady(1, seed=1), "same", 0),
    "faster": (steady(1), steady(0.5), "faster", 0),
    "slower": (steady(1), steady(2), "slower", 1),
    "removed": (steady(1), None, "removed", 1),
    "added": (None, steady(1), "added", 0),
    "added, but failing": (None, ended(Status.FAILED), "added", 2),
    "broken": (steady(1), ended(Status.FAILED), "broken", 1),
    "fixed": (ended(Status.FAILED), steady(1), "fixed", 0),
    "already failing": (ended(Status.FAILED), ended(Status.FAILED), "skipped", 0),
    "skipped before, failing now": (ended(Status.SKIPPED), ended(Status.WRONG), "skipped", 2),
    "skipped by its own wish": (ended(Status.SKIPPED), ended(Status.SKIPPED), "skipped", 0),
    "never reached": (ended(Status.SKIPPED, unmeasured=True), ended(Status.SKIPPED, unmeasured=True), "skipped", 2),
    "another definition": (steady(1), steady(1, definition="edited"), "incomparable", 2),
    "one block": (steady(1, blocks=1), steady(4, blocks=1), "inconclusive", 2),
    "unclear within 25%": (steady(1, blocks=10), scattered(0.05), "inconclusive", 0),
    "unclear beyond 25%": (steady(1, blocks=10), scattered(0.3), "inconclusive", 2),
    "quicker with another output": (steady(1), steady(0.1, **found("outputs-differ")), "incomparable", 1),
    "as quick with another output": (steady(1), steady(1, **found("outputs-differ")), "same", 1),
    "inputs of other shapes": (steady(1, arrays=[ArrayShape((9,), "f8", 72)]), steady(9, arrays=[ArrayShape((8,), "f8", 64)]), "incomparable", 1),
    "quicker with a new queue": (steady(1), steady(0.1, **found("leaks")), "inconclusive", 2),
    "slower with a new queue": (steady(1), steady(2, **found("leaks")), "slower", 1),
    "quicker with a faint sign": (steady(1), steady(0.5, **found("may-defer-work")), "inconclusive", 2),
    "as quick with a faint sign": (steady(1), steady(1, **found("may-defer-work")), "same", 0),
    "an old leak": (steady(1, **found("leaks")), steady(1, **found("leaks")), "same", 0),
    "a leak that was mended": (steady(1, **found("leaks")), steady(1), "same", 0),
    "an unused timer on both sides": (steady(1, **found("setting-ignored")), steady(1, **found("setting-ignored")), "inconclusive", 2),
    "more memory": (memory(1 << 20), memory(200 << 20), "same", 1),
    "less memory": (memory(200 << 20), memory(1 << 20), "same", 0),
    "a higher value": (tracked(0.001), tracked(0.01), "slower", 1),
    "a value within a tenth": (tracked(100), tracked(107), "same", 0),
    "a value that was zero": (tracked(0), tracked(3), "slower", 1),
    "a lower negative value": (tracked(-1), tracked(-3), "faster", 0),
    "a value that stays zero": (tracked(0), tracked(0), "same", 0),
    "cache hits, and a dearer miss": (first_call(0.01), first_call(0.04), "slower", 1),
    "quicker cache hits, and the same miss": (first_call(0.01), first_call(0.01, later=1e-7), "same", 0),
}  # fmt: skip


@pytest.mark.parametrize(("base", "new", "verdict", "code"), CASES.values(), ids=CASES)
def test_the_default_gate_accounts_for_every_row(base, new, verdict, code):
    comparison = judged(base, new)
    (own,) = [row for row in comparison.rows if row.row.case == "work"]
    outcome = apply_gate(comparison, Gate())
    assert (own.verdict, outcome.exit_code) == (verdict, code)
    assert ("work" in outcome.message) == bool(code)
    lenient = apply_gate(comparison, Gate.parse("slower,broken,removed"))
    assert lenient.exit_code == (verdict in ("slower", "broken", "removed"))


# A faint sign is a remark that gives the finding `gain-in-doubt` on a quicker row, as the table above checks.
@pytest.mark.parametrize("code", [code for code in FINDINGS if code != "may-defer-work"])
def test_a_findings_kind_decides_what_it_does_to_sides_and_to_candidates(code):
    kind = FINDINGS[code].kind
    for seconds, plain in ((0.5, "faster"), (1, "same")):
        wanted = {Kind.UNSEEN_WORK: "inconclusive", Kind.DIFFERENT_WORK: plain.replace("faster", "incomparable")}.get(
            kind, plain
        )
        candidates = rank(result(steady(1, candidate="first"), steady(seconds, candidate="second", **found(code))))
        assert candidates.rows[1].judgement.verdict == wanted
        if code != "parameters-differ":  # no verdict at all is given on other parameters
            assert judged(steady(1), steady(seconds, **found(code))).rows[0].verdict == wanted


def test_json_gives_the_kind_that_a_finding_had_for_its_row():
    pairs = (steady(1), steady(1, **found("leaks"))), (steady(1, **found("leaks")), steady(1, **found("leaks")))
    notes = [judged(*pair).to_dict()["rows"][0]["notes"] for pair in pairs]
    assert [[(note["code"], note["kind"]) for note in own] for own in notes] == [
        [("leaks", "unseen-work")],
        [("leaks", "remark")],
    ]


def test_a_finding_about_the_whole_run_counts_for_every_row():
    sides = result(steady(1), side="base"), result(steady(1), side="new", **found("stale-binary"))
    assert (compare(*sides).rows[0].verdict, apply_gate(compare(*sides), Gate()).exit_code) == ("inconclusive", 2)


def test_a_gate_with_nothing_judged_does_not_pass():
    sides = (result(ended(Status.FAILED), side=name) for name in ("base", "new"))
    assert apply_gate(compare(*sides), Gate()).exit_code == 2


def test_the_gate_says_how_it_accounted_for_the_rows_and_what_to_do():
    assert (
        apply_gate(judged(*CASES["already failing"][:2]), Gate()).message
        == "gate passed: 1 already failing on the base, 1 judged"
    )
    failed = apply_gate(judged(*CASES["slower"][:2]), Gate()).message.splitlines()
    assert (failed[0], "--gate-on broken,removed" in failed[1]) == ("gate failed: 1 slower (work/python)", True)


def test_strict_adds_every_judged_metric():
    base, new = steady(1), steady(1)
    for seconds, own in ((1, base), (2, new)):
        for number, process in enumerate(own.processes):
            process.metrics["cpu"] = seconds + number / 1000
    assert [apply_gate(judged(base, new), gate).exit_code for gate in (Gate(), Gate.parse("strict"))] == [0, 1]


@pytest.mark.parametrize(
    ("base", "new", "verdicts"),
    [
        ("old/tests/test_a.py::test_read", "new/tests/test_a.py::test_read", ["inconclusive"]),
        ("/builds/1/bin/tool --quick", "/builds/22/bin/tool --quick", ["inconclusive"]),
        ("test_a.py::test_read[/builds/1/in.csv]", "test_a.py::test_read[/builds/2/in.csv]", ["inconclusive"]),
        ("sort/8", "search/8", ["added", "removed"]),
    ],
)
def test_other_tools_names_match_whatever_folder_the_checkout_had(base, new, verdicts):
    runs = (
        result(*(steady(1, name, blocks=1, candidate="") for name in ("other", own)), tool="hyperfine")
        for own in (base, new)
    )
    assert [row.verdict for row in compare(*runs).rows[1:]] == verdicts


@pytest.mark.parametrize(("ratio", "verdict"), [(1.15, "inconclusive"), (1.8, "inconclusive"), (2, "slower")])
def test_one_process_a_side_can_show_only_a_large_change(ratio, verdict):
    runs = (result(steady(seconds, blocks=1), tool="pytest-benchmark") for seconds in (1, ratio))
    assert compare(*runs).rows[0].verdict == verdict
