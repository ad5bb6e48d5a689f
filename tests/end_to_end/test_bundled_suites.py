import ast
import json
import re
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse.linalg

from helpers.cli import REPOSITORY, perfkit
from helpers.files import as_toml

SUITES = sorted(path.stem for path in (REPOSITORY / "suites").glob("*.toml"))
# The cgpy project's: iterations and matvecs without a preconditioner, the same with Jacobi's, and the tolerance.
PUBLISHED = {
    "cg_dense[n=64": ((49, 51), (5, 7), 2.737557e-06),
    "cg_dense[n=256": ((67, 70), (4, 6), 6.342306e-06),
    "cg_poisson[grid=8": ((26, 28), (26, 28), 3.054924e-07),
    "cg_poisson[grid=32": ((129, 133), (129, 133), 1.367232e-06),
}
SMALL = {
    "n": 32,
    "m": 64,
    "rows": 40,
    "width": 300,
    "grid": 4,
    "sequence": 64,
    "batch": 2,
    "image": 8,
    "dtype": "float32",
}
# Parameters that only repeat the same code on more data. Every value of any other is run.
SIZES = {"n", "m", "grid", "batch", "sequence", "image", "width", "kib"}
# For benchmarks that list no small case.
SHRUNK = {
    "kernels": ("--param", "rows=40", "--param", "width=300", "--param", "image=24"),
    "tensor": ("--param", "n=96"),
}
# What the table shows of the columns that a suite chooses.
COLUMNS = {
    "kernels": r"flash .* reference +100%",
    "solvers": r"(?s)iterations +matvecs +residual +tolerance\n.*grid=8,preconditioner=none,scope=api] +numpy +26 +28 ",
}


def smoke(suite, *flags):
    return perfkit("run", suite, "--smoke", "--format", "json", "-o", "r.json", "--force", *flags)


def check_solvers(rows):
    for row in rows:
        counters = row["counters"]
        assert counters["residual"] <= counters["tolerance"]
        assert counters["matvecs"] == 1 + counters["iterations"] + -(-counters["iterations"] // 50)
        if published := PUBLISHED.get(row["case"].partition(",")[0]):
            iterations, matvecs = published[row["params"]["preconditioner"] == "jacobi"]
            slack = iterations == 49  # another BLAS can move this one
            assert abs(counters["iterations"] - iterations) <= slack and abs(counters["matvecs"] - matvecs) <= slack
            assert counters["tolerance"] == pytest.approx(published[2], rel=1e-6)
    by_fixture = {}
    for row in rows:
        by_fixture.setdefault(row["case"].partition(",scope")[0], []).append(row["counters"]["iterations"])
    assert len(by_fixture) == 2 * len(PUBLISHED)
    assert all(
        len(counts) == 2 * len({row["candidate"] for row in rows}) and max(counts) - min(counts) <= 1
        for counts in by_fixture.values()
    )


def rows_for_a_cpu(suite, *flags):
    """Those that `skip` leaves, found without running any. Also the names of all benchmarks."""
    conditions = {}

    def skip_after_evaluating(name, benchmark):
        conditions[name] = str(benchmark.get("skip", False))
        benchmark["skip"] = f"({conditions[name]}) or True"

    outcome = smoke(edited_copy(suite, skip_after_evaluating), *flags)
    assert "every selected row was skipped" in outcome.err
    rows = json.loads(Path("r.json").read_text())["perfkit"]["rows"]
    assert {row["benchmark"] for row in rows} == set(conditions)
    left = [row for row in rows if not eval(conditions[row["benchmark"]], row | row["params"])]
    return [row for row in left if row["device"] == "cpu"], set(conditions)


def variants(row):
    """Return what a row tries out: its benchmark on its candidate, and with that each parameter but for the sizes."""
    values = [None, *(item for item in row["params"].items() if item[0] not in SIZES)]
    return {(row["benchmark"], row["candidate"], value) for value in values}


def covering_cases(rows):
    """Return a few cases, each at the first size that the suite lists for it, whose rows try out every variant."""
    by_case = {}
    for row in rows:
        by_case.setdefault(row["case"], set()).update(variants(row))
    untried, chosen = set().union(*by_case.values()), []
    while untried:
        chosen.append(max(by_case, key=lambda case: len(by_case[case] & untried)))
        untried -= by_case[chosen[-1]]
    return chosen


@pytest.mark.parametrize("suite", SHRUNK)  # the next test covers the other suites
def test_every_skip_condition_holds_up_at_full_size_and_leaves_a_cpu_every_benchmark(suite):
    rows, benchmarks = rows_for_a_cpu(suite)
    assert {row["benchmark"] for row in rows} == benchmarks


@pytest.mark.parametrize(
    ("suite", "candidates"),
    [
        ("quick", "all"),
        ("solvers", "numpy"),
        *(pytest.param(suite, "all", marks=pytest.mark.slow) for suite in SUITES if suite != "quick"),
    ],
)
@pytest.mark.slow
def test_a_bundled_suite_passes_on_the_cpu(suite, candidates):
    flags = SHRUNK.get(suite, ())
    rows, benchmarks = rows_for_a_cpu(suite, *flags)
    if candidates != "all":
        flags += ("--candidate", candidates)
        rows = [row for row in rows if row["candidate"] == candidates]
    cases = {*covering_cases(rows), *(row["case"] for row in rows if row["case"].partition(",")[0] in PUBLISHED)}
    source = edited_copy(suite, lambda name, benchmark: None) if suite == "tensor" else suite
    outcome = smoke(source, *flags, *(word for case in sorted(cases) for word in ("-k", case)))
    assert outcome.code == 0, outcome.err
    ok = [row for row in outcome.json["rows"] if row["status"] == "ok"]
    assert set().union(*map(variants, ok)) == set().union(*map(variants, rows))
    assert {row["benchmark"] for row in ok} == benchmarks
    assert {row["candidate"] for row in ok} >= ({"numpy", "torch"} if candidates == "all" else {candidates})
    assert all(row["throughput"] for row in ok)
    assert {note["code"] for row in ok for note in row["notes"]} <= {"too-few-samples", "counters-differ"}
    if suite == "solvers":
        check_solvers(ok)
    if suite in COLUMNS and candidates == "all":
        assert re.search(COLUMNS[suite], perfkit("show", "r.json").out)


def test_the_solver_agrees_with_scipys_at_a_size_that_nobody_published(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "suites")
    import matrices

    a, steps = matrices.poisson(11), []
    b = a @ np.random.default_rng(20261015).standard_normal(121)
    scipy.sparse.linalg.cg(a, b, rtol=1e-8, callback=steps.append)
    rows = smoke(
        "solvers",
        "-k",
        "cg_poisson[grid=11,preconditioner=none,scope=api]",
        "--param",
        "grid=11",
        "--candidate",
        "numpy",
    ).json["rows"]
    assert rows[0]["counters"]["iterations"] == len(steps)


def edited_copy(suite, edit):
    shutil.copytree(REPOSITORY / "suites", "suites", dirs_exist_ok=True)
    table = tomllib.loads(Path(f"suites/{suite}.toml").read_text())
    if compiled := table.get("candidates", {}).get("torch-compiled"):
        # Compiling takes many seconds a row, so these rows' functions are called as they are.
        compiled |= {"setup": "compiled = lambda function: function", "env": {}}
    defaults = table.pop("defaults", {})
    for name, own in table["benchmarks"].items():
        table["benchmarks"][name] = defaults | own
        edit(name, table["benchmarks"][name])
    Path("suites/edited.toml").write_text("\n".join(f"{key} = {as_toml(value)}" for key, value in table.items()))
    return "suites/edited.toml"


def small_copy(suite, edit=lambda benchmark: None):
    """The suite with one small case for each benchmark."""

    def shrink(name, benchmark):
        params = benchmark["params"]
        first = params[0] if isinstance(params, list) else {key: values[0] for key, values in params.items()}
        benchmark["params"] = first | {k: v for k, v in SMALL.items() if k in first and first[k] != "float64"}
        edit(benchmark)

    return edited_copy(suite, shrink)


def spoil(benchmark):
    """Make the result 2% too large."""

    def spoilt(text):
        tree = ast.parse(text)
        scale = "(lambda v: tuple(part * 1.02 for part in v) if isinstance(v, tuple) else v * 1.02)"
        return f"{ast.unparse(ast.Module(tree.body[:-1], []))}\n{scale}(({ast.unparse(tree.body[-1])}))".strip()

    key = "result" if "result" in benchmark else "run"
    texts = benchmark[key]
    benchmark[key] = {name: spoilt(text) for name, text in texts.items()} if isinstance(texts, dict) else spoilt(texts)


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.slow
def test_a_wrong_candidate_is_caught_in_every_benchmark(suite):
    outcome = smoke(small_copy(suite, spoil), "--candidate", "numpy")
    assert {row["case"]: row["status"] for row in outcome.json["rows"] if row["status"] != "wrong"} == {}
    assert outcome.code == 1


@pytest.mark.parametrize("suite", ["linalg", "overhead", "tensor"])
@pytest.mark.slow
def test_the_cupy_rows_run_on_a_stand_in(suite, simulated_gpu):
    outcome = smoke(small_copy(suite), "--candidate", "cupy")
    assert {row["status"] for row in outcome.json["rows"]} == {"ok"}, outcome.err


def test_the_sparse_products_reference_does_not_pay_for_cupys_copy(simulated_gpu):
    flags = ("-k", "spmm", "--param", "n=32", "--candidate", "cusparse,cupy", "--blocks", 1, "--rounds", 1)
    rows = perfkit("run", "kernels", *flags, "--format", "json").json["rows"]
    assert [(row["candidate"], row["device_memory"]) for row in rows] == [("cusparse", 0), ("cupy", 32 * 64 * 4)]
    assert (
        perfkit("run", "kernels", "-k", "spmm", "--list", "--format", "json").json["rows"][0]["candidate"] == "cusparse"
    )
