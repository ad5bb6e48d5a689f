"""Files of released formats, which every later release must open whole. They are never regenerated."""

import json
import shutil

import pytest

from perfkit.results import file
from perfkit.results.loading import load
from perfkit.tuning import store
from perfkit.tuning.plan import make_plan

from helpers.cli import REPOSITORY, perfkit

FIXTURES = REPOSITORY / "tests/fixtures"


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


@pytest.mark.parametrize("name", ["result.json", "baseline.json"])
def test_a_stored_result_opens_whole(stored, name):
    assert contains(file.to_document(load(stored / name)), json.loads((stored / name).read_text()))
    rows = perfkit("show", stored / name, "--format", "json").rows
    assert [rows[f"scale[n=64]/{name}"]["status"] for name in ("numpy", "mine", "absent")] == ["ok", "ok", "skipped"]


def test_a_comparison_of_method_2_keeps_its_verdicts_intervals_and_notes():
    folder = FIXTURES / "format-1-method-2"
    now = perfkit("compare", folder / "base.json", folder / "new.json", "--format", "json").json
    # The oldest SciPy that is allowed gives the quantiles of Student's t to about eight digits.
    assert contains(now, json.loads((folder / "verdicts.json").read_text()), rel=1e-7)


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
