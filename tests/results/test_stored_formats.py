"""Files of released formats, which every later release must open whole. They are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest

from perfkit.results import file
from perfkit.results.loading import load
from perfkit.tuning import store
from perfkit.tuning.routing import make_plan

from helpers.cli import REPOSITORY, codes, perfkit

FIXTURES = REPOSITORY / "tests/fixtures"
REPEATED_NOTES = {"outputs_differ": "outputs-differ", "shares_files": "shared-files"}


@pytest.fixture(params=["format-1", "format-1-method-2", "format-1-method-3"])
def stored(request):
    return FIXTURES / request.param


def contains(whole, part, rel=1e-12):
    """Later releases may add keys."""
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value, rel) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(contains(*pair, rel) for pair in zip(whole, part, strict=True))
    return whole == (pytest.approx(part, rel=rel) if isinstance(part, float) else part)


def under_todays_keys(document):
    """What a file of format 1 holds, at the places where format 2 has it."""
    del document["perfkit"]["format"]
    for row in document["perfkit"]["rows"]:
        for key, name in [("peak_memory", "memory"), ("device_memory",) * 2, ("process_memory",) * 2]:
            if (value := row.pop(key, None)) is not None:
                row.setdefault("metrics", {}).setdefault(name, {"value": value})
        for reading in row.get("metrics", {}).values():
            if reading.get("error") is None:
                reading.pop("error", None)
        assert set(codes(row)) >= {*row.pop("untimed_work", ())}
        assert all(code in codes(row) for key, code in REPEATED_NOTES.items() if row.pop(key, False))
        for process in row["processes"]:
            for name in ("cold", "faults", "dispatch"):
                if (value := process.pop(name, None)) is not None:
                    process.setdefault("metrics", {})[name] = value
    return document


@pytest.mark.parametrize("name", ["result.json", "baseline.json"])
def test_a_stored_result_opens_whole(stored, name):
    assert contains(file.to_document(load(stored / name)), under_todays_keys(json.loads((stored / name).read_text())))
    file.save(load(stored / name), Path("again.json"))
    assert load("again.json") == load(stored / name)
    rows = perfkit("show", stored / name, "--format", "json").rows
    assert [rows[f"scale[n=64]/{name}"]["status"] for name in ("numpy", "mine", "absent")] == ["ok", "ok", "skipped"]


@pytest.mark.parametrize("release", ["format-1-method-2", "format-1-method-3"])
def test_todays_rule_finds_the_changes_that_a_stored_comparison_showed(release):
    folder = FIXTURES / release
    now = perfkit("compare", folder / "base.json", folder / "new.json", "--format", "json").rows
    for then in json.loads((folder / "verdicts.json").read_text())["rows"]:
        row = now[then["case"]]
        assert contains(row, {key: then[key] for key in ("base", "new", "ratio")}, rel=1e-7)
        # A gain with a changed output used to be `inconclusive` or `faster`.
        assert row["verdict"] == (
            "incomparable" if then["ratio"] < 0.9 and "outputs-differ" in codes(then) else then["verdict"]
        )
        assert set(codes(then)) <= set(codes(row))


def test_no_stored_run_or_baseline_of_one_suite_is_called_changed_against_its_twin(stored):
    for names in (("result.json", "baseline.json"), ("baseline.json", "result.json")):
        counts = perfkit("compare", *(stored / name for name in names), "--format", "json").json["counts"]
        assert counts.keys() <= {"same", "inconclusive", "skipped"}


def test_a_stored_suite_still_runs_and_is_still_the_same_benchmark(stored):
    shutil.copytree(stored, "old")
    assert perfkit("run", "old/suite.toml", "--smoke", "-o", "now.json").code == 0
    for name in ("old/result.json", "old/baseline.json"):
        counts = perfkit("compare", name, "now.json", "--across-machines", "--format", "json").json["counts"]
        assert counts.keys() <= {"inconclusive", "skipped"}
    assert [row.inputs for row in load("now.json").rows] == [row.inputs for row in load("old/result.json").rows]


def test_a_stored_calibration_opens_and_plans(stored):
    calibration = store.read(stored / "calibration.json")
    assert set(calibration.operations) == {"matmul", "add", "tanh", "sum"}
    plan = make_plan(calibration, "add", 16, upload=False)
    assert (plan.backend, plan.options[0].seconds) == (
        "numpy",
        calibration.operations["add"].curves["numpy"].points[0].seconds,
    )
