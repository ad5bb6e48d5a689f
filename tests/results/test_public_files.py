"""Real files from other projects, in the folder that PERFKIT_PUBLIC_RESULTS names, with their own tools' figures."""

import os
from collections import Counter
from pathlib import Path

import pytest

from helpers.cli import perfkit

FOLDER = Path(os.environ.get("PERFKIT_PUBLIC_RESULTS", "absent")).resolve()
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="PERFKIT_PUBLIC_RESULTS names no folder")


def shown(name):
    return perfkit("show", FOLDER / name, "--format", "json")


def compared(folder, base, new):
    return perfkit("compare", FOLDER / folder / base, FOLDER / folder / new, "--format", "json")


@pytest.mark.parametrize("name", sorted(str(path.relative_to(FOLDER)) for path in FOLDER.glob("*/*.json*")))
@pytest.mark.slow
def test_every_file_opens_or_is_refused_by_name(name):
    if name.endswith("benchmarks.json"):
        assert "asv's benchmarks.json" in shown(name).err
        return
    for format in ("table", "markdown", "csv", "html"):
        assert perfkit("show", FOLDER / name, "--format", format, "--details").code == 0
    if any(row["status"] == "ok" for row in shown(name).json["rows"]):
        itself = compared("", name, name).json
        assert (itself["geomean"], itself["counts"].keys() - {"same", "inconclusive", "skipped"}) == (1, set())
        assert perfkit("compare", FOLDER / name, FOLDER / name, "--format", "html").code == 0


def test_pyperf():
    (telco,) = shown("pyperf/telco.json").json["rows"]
    assert [round(telco[key] * 1000, 1) for key in ("min", "p5", "median", "p95", "max")] == [
        22.1,
        22.3,
        22.5,
        22.9,
        22.9,
    ]
    assert (telco["samples"], telco["processes"]) == (120, 40)
    slower, faster = (compared("pyperf", "mult_list_py36.json", f"mult_list_py3{n}.json").json for n in (7, 8))
    assert [row["verdict"] for row in slower["rows"] + faster["rows"]] == [
        "same",
        "slower",
        "slower",
        "same",
        "faster",
        "faster",
    ]
    assert (slower["geomean"], 1 / faster["geomean"]) == pytest.approx((1.22, 1.09), abs=0.01)
    assert shown("pyperf/track_memory.json").json["rows"] == []


def test_pytest_benchmark():
    apart = compared("pytest-benchmark", "pdfminer-0001_baseline.json", "pdfminer-0002_after_all_optimizations.json")
    assert (apart.code, "base has: " in apart.err, "new has: " in apart.err) == (2, True, True)
    assert {
        row["p5"]
        for row in shown("pytest-benchmark/action-pytest_several_units.json").json["rows"]
        if row["samples"] > 5
    } == {None}


def test_google_benchmark():
    rows = compared("google-benchmark", "test1_run1.json", "test1_run2.json").rows
    assert [rows[f"BM_{name}"]["ratio"] for name in ("2xFaster", "2xSlower", "DifferentTimeUnit")] == pytest.approx(
        [0.5, 2, 1e-9]
    )
    assert Counter(row["samples"] for row in shown("google-benchmark/dtw-phase1_baseline.json").json["rows"]) == {3: 61}
    assert len(shown("google-benchmark/dtw-phase2_after.json").json["rows"]) == 20


def test_hyperfine():
    assert [row["processes"] for row in shown("hyperfine/bencher-two.json").json["rows"]] == [27, 13]
    assert shown("hyperfine/bencher-v2_failure.json").json["rows"][0]["status"] == "failed"


def test_nvbench():
    outcome = compared("nvbench", "test_ref.json", "test_cmp.json").json
    ratios = [row["ratio"] for row in outcome["rows"] if row["ratio"]]
    assert outcome["counts"] == {"inconclusive": 88, "skipped": 38}
    assert (round(min(ratios), 4), round(max(ratios), 4)) == (0.9977, 1.0016)


def test_asv():
    (row,) = compared(
        "asv", "spyglass-a0f29428-conda-py3.11-numpy.json", "spyglass-a0f29428-virtualenv-py3.12-numpy.json"
    ).json["rows"]
    assert (round(row["base"]["median"] * 1e6, 1), round(row["new"]["median"] * 1e6, 1), round(row["ratio"], 1)) == (
        94.8,
        28.4,
        0.3,
    )


def test_asv_quartiles_show_a_change_of_under_double_only_where_they_are_tight():
    rows = compared("asv", "bessel-c758286f-virtualenv-py3.11.json", "bessel-fd6654d6-virtualenv-py3.11.json").rows
    tight, wide = (
        next(row for name, row in rows.items() if name.endswith(end))
        for end in (
            "k0_backward_cpu(100000, True, 0.0, torch.float64)",
            "k0_forward_cpu(100000, True, None, torch.float64, False)",
        )
    )
    assert [(round(row["ratio"], 2), row["verdict"]) for row in (tight, wide)] == [
        (1.93, "slower"),
        (1.93, "inconclusive"),
    ]


def test_benchmarkdotnet():
    rows = compared("benchmarkdotnet", "01-Benchmark-report-full.json", "02-Benchmark-report-full.json").json["rows"]
    assert [round(row[side]["mean"] * 1e9, 3) for row in rows for side in ("base", "new")] == [
        15.555,
        15.125,
        16.705,
        15.873,
    ]
