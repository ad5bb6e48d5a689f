"""Cost models and crossovers from backends with known costs, and the commands that use them."""

import json
import platform
import pstats
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import perfkit as api
from perfkit.cli.calibrate import calibrate_machine
from perfkit.engine.progress import Observer
from perfkit.processes.identity import identify
from perfkit.results.model import ArrayShape, Bandwidth, Note, Roof, Status
from perfkit.suite.loading import load_suite
from perfkit.tuning import store
from perfkit.tuning.bench import Bench
from perfkit.tuning.operations import calibrate_operations
from perfkit.tuning.roofline import copy_cases, find_roofs
from perfkit.tuning.routing import make_plan

from helpers.cli import REPOSITORY, codes, measure, perfkit, said, write
from helpers.golden import install_calibration
from helpers.projects import environment
from helpers.simulated import row

SIZES = [10, 100, 1000, 10_000, 100_000]
STORED = REPOSITORY / "tests/fixtures/format-1/calibration.json"


def cpu(n):
    return 1e-6 + 1e-9 * n


def operation(rival, noise=0.002, seed=0, broken=False):
    rng = np.random.default_rng(seed)

    def measure_points(points):
        return [
            row(
                cost(params["n"]) * np.exp(rng.normal(0, noise, (3, 6))), f"op[{params}]", name, benchmark="op", params=params,
                work={"size": params["n"]}, backend=name, arrays=[ArrayShape((params["n"],), "float32", 4 * params["n"])],
                **({"status": Status.FAILED, "notes": [Note("crash", "it crashed")]} if broken and name == "rival" else {}),
            )
            for _, params in points
            for name, cost in (("numpy", cpu), ("rival", rival))
        ]  # fmt: skip

    uploads = {"rival/cpu": (5e-6, 1e-10)}
    return calibrate_operations(measure_points([("op", {"n": n}) for n in SIZES]), "suite", uploads, measure_points)[
        "op"
    ]


def calibrated(**changes):
    """The stored calibration, as if it had been made here."""
    calibration = replace(store.read(STORED), key=store.current_key(1), machine=identify(), **changes)
    api.route.reset()
    return store.save(calibration)


def test_a_cost_model_and_both_crossovers_are_recovered():
    curve = operation(lambda n: 5e-6 + 1e-10 * n).curves["rival"]
    assert (curve.overhead, curve.per_unit) == pytest.approx((5e-6, 1e-10), rel=0.01)
    assert curve.error < 0.01
    for upload, truth in ((False, 4.5e-6 / 0.89e-9), (True, 10e-6 / 0.45e-9)):
        below, above = curve.crossover(upload=upload)
        assert below < truth < above < 1.4 * below


@pytest.mark.parametrize(
    ("rival", "bracket"),
    [
        (lambda n: 2 * cpu(n), None),
        (lambda n: cpu(n) / 1.05, None),
        (lambda n: cpu(n) / 2, (None, 10)),
        (lambda n: cpu(n) * (0.5 if 50 < n < 5000 else 2), None),
        (lambda n: cpu(n) * (2 if 50 < n < 5000 else 0.5), (4216, 5624)),
    ],
)
def test_a_crossover_needs_a_win_at_every_larger_size(rival, bracket):
    found = operation(rival).curves["rival"].crossover(upload=False)
    assert found == bracket


def test_a_noisy_tie_is_no_crossover():
    assert [operation(cpu, noise=0.05, seed=seed).curves["rival"].crossover(upload=False) for seed in range(30)] == [
        None
    ] * 30


def test_a_backend_that_wins_only_in_the_middle_is_chosen_there():
    calibration = replace(
        store.read(STORED), operations={"op": operation(lambda n: cpu(n) * (0.5 if 50 < n < 5000 else 2))}
    )
    assert [make_plan(calibration, "op", size, upload=False).backend for size in (20, 500, 50_000)] == [
        "numpy",
        "rival",
        "numpy",
    ]


def test_calibrate_lists_the_very_sizes_at_which_explain_chooses_a_backend():
    """This rival loses again at the largest sizes, as torch's sum can, and so has no crossover."""
    calibrated(operations={"op": operation(lambda n: cpu(n) * (0.5 if 50 < n < 5000 else 2))})
    rival = perfkit("calibrate", "--show", "--format", "json").json["rows"][1]
    assert (rival["wins"], rival["crossover"]) == ([{"low": 56, "high": 4216}], None)
    assert re.search("rival .* 56–4216", perfkit("calibrate", "--show").out)
    chosen = [
        perfkit("explain", "op", "--size", size, "--format", "json").json["backend"] for size in (55, 56, 4216, 4217)
    ]
    assert chosen == ["numpy", "rival", "rival", "numpy"]


def test_a_gpus_l2_roof_comes_from_the_kernel_that_outlasts_its_launch():
    def on_gpu(benchmark, size, seconds, **params):
        return row(
            np.full((1, 5), seconds),
            benchmark,
            "cupy",
            benchmark=benchmark,
            device="cuda",
            params=params,
            work={"bytes": size},
            runtime={"l2_cache": 50 << 20},
        )

    assert [params["level"] for _, params in copy_cases({}) if params.get("on") == "cuda"] == ["main memory"]
    (roof,) = find_roofs([on_gpu("copy", 1e9, 0.5, level="main memory"), on_gpu("reread", 2e9, 0.25)], {}, 1)
    assert roof.bandwidths == [Bandwidth("L2", 50 << 20, 8e9), Bandwidth("main memory", None, 2e9)]


def test_route_and_explain_give_one_plan():
    calibrated(operations={"op": operation(lambda n: 5e-6 + 1e-10 * n)})
    plan = api.route("op", (100, 100))
    assert plan.to_dict() == perfkit("explain", "op", "--shape", "100x100", "--format", "json").json
    assert plan == api.route("op", 10_000)
    assert (plan.backend, [option.seconds for option in plan.options]) == (
        "rival",
        pytest.approx([11e-6, 6e-6], rel=0.01),
    )
    assert api.route("op", 10_000, upload=True).backend == api.route("op", 100).backend == "numpy"
    assert api.route("op", 10**7).options[0].seconds == pytest.approx(cpu(10**7), rel=0.01)
    assert "does not beat numpy by 10%" in perfkit("explain", "op", "--size", 100).out
    assert api.route.fallbacks == []


def test_route_falls_back_to_the_cpu_and_logs_why():
    api.route.reset()
    assert (api.route("op", 512).backend, "no calibration" in api.route.fallbacks[0].reason) == ("numpy", True)
    calibrated(operations={"op": operation(lambda n: cpu(n) / 9), "sick": operation(lambda n: cpu(n) / 9, broken=True)})
    plans = [api.route("op", shape) for shape in [(1, 1), (1, 9999), (9999, 1)]] + [
        api.route("sick", 9999),
        api.route("po", 9),
    ]
    assert (api.route.fallbacks, {plan.backend for plan in plans}) == (plans, {"numpy"})
    assert ["degenerate" in plan.reason for plan in plans] == [True, True, True, False, False]
    assert "rival is unhealthy: it crashed" in plans[3].reason


def test_route_imports_neither_the_command_line_nor_a_numerical_library():
    calibrated()
    script = "import sys, perfkit; print(perfkit.route('add', 16).fallback, *{'typer', 'rich', 'numpy', 'perfkit.cli'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_a_calibration_that_is_damaged_or_from_another_stack_is_never_used():
    path = calibrated()
    assert "recommended threshold" in perfkit("calibrate", "--show").out
    assert "Roofline" in perfkit("calibrate", "--show", "--format", "html").out
    stored = store.read(path)
    path.write_text(re.sub(r'"overhead": \d', '"overhead": 99', path.read_text(), count=1))
    assert "damaged" in perfkit("calibrate", "--show").err
    assert api.route("matmul", 512).fallback
    path.unlink()
    store.save(replace(stored, key=replace(stored.key, libraries=stored.key.libraries | {"numpy": "1.0"})))
    refused = perfkit("calibrate", "--show")
    assert (refused.code, f"numpy 1.0 → {np.__version__}" in refused.err) == (2, True)


def test_a_calibration_belongs_to_the_environment_that_is_measured(monkeypatch):
    calibrated()
    monkeypatch.setenv("PERFKIT_PYTHON", environment("../project"))
    write(next(Path("../project").glob("lib/*/site-packages")) / "numpy-1.0.dist-info/METADATA", "Version: 1.0")
    assert f"numpy {np.__version__} → 1.0" in perfkit("calibrate", "--show").err
    assert not api.route("add", 16).fallback  # A program gets the plan for its own libraries.
    calibrated()
    libraries = perfkit("calibrate", "--show", "--format", "json").json["libraries"]
    assert libraries == {"python": f"CPython {platform.python_version()}", "numpy": "1.0"}


def test_rows_are_placed_under_the_roofs_and_an_overstated_rate_is_flagged(clock):
    suite = """
        [defaults]
        inputs.a = "np.ones(1, 'float32')"
        setup = "from clock import spend"
        run = "spend(0.01)"
        [benchmarks]
        matmul = { flops = "8e8", bytes = "1e7" }
        overstated = { flops = "4 * 8e8", bytes = "1e7" }
        stream = { flops = "1e7", bytes = "5e7" }
    """
    assert measure(suite).rows["matmul"]["bound"] is None
    calibrated(
        roofs=[
            Roof(
                "cpu",
                1,
                {"float32": 1e11, "float64": 1},
                [Bandwidth("L2", 2**20, 1e11), Bandwidth("main memory", None, 1e10)],
            )
        ]
    )
    assert "80% compute, 80.0 F/B" in perfkit("show", "result.json").out
    rows = measure(suite).rows
    assert [rows["stream"][key] for key in ("intensity", "bound", "roof_percent")] == [0.2, "memory", pytest.approx(50)]
    assert [codes(rows[name]) for name in ("matmul", "overstated")] == [[], ["implausible-rate"]]
    assert re.search("synchronised.*cached.*`flops`", said(rows["overstated"]))
    assert json.loads(Path("result.json").read_text())["perfkit"]["roofs"][0]["peaks"]["float32"] == 1e11


def test_a_users_benchmark_is_calibrated_and_verify_notices_when_it_changes(clock, fake_workers):
    calibrated(operations={})
    write("handicap", "1")
    write("mine.toml", """
        [benchmarks.work]
        params.n = [10, 100, 1000]
        size = "n"
        setup = "from clock import spend; handicap = float(open('handicap').read())"
        run = { lean = "spend(n * 1e-4)", strong = "spend(handicap * n * 2e-5)" }
    """)  # fmt: skip
    rows = perfkit("calibrate", "mine.toml", "--format", "json").json["rows"]
    assert [(row["backend"], row["per_unit"]) for row in rows] == [
        ("lean", pytest.approx(1e-4)),
        ("strong", pytest.approx(2e-5)),
    ]
    held = perfkit("calibrate", "--verify", "--format", "json")
    assert (held.code, [(row["size"], row["choice"]) for row in held.json["rows"]]) == (
        0,
        [(32, "strong"), (320, "strong")],
    )
    write("handicap", "6")
    broken = perfkit("calibrate", "--verify")
    assert (broken.code, "over 10% slower than lean" in broken.out) == (1, True)


def test_calibrating_the_machine_finds_its_roofs_and_noise(clock, fake_workers):
    write("small.toml", """
        [defaults]
        candidates = ["numpy"]
        setup = "from clock import spend"
        [benchmarks]
        noise = { tags = "noise", candidates = ["numpy", "python"], run = "spend(0.01)" }
        peak = { tags = "roof", params.dtype = "float32", run = "spend(0.01)", flops = "1e9" }
        aligned_copy = { run = "spend(kib * 1024 / (1e10 if level == 'main memory' else 4e10))", bytes = "kib * 1024", params.kib = 1 }
        copy = { run = "1", skip = "device == 'cpu'" }
        op = { tags = "operation", params.n = [1, 100], size = "n", run = "spend(0.001 + 1e-4 * n)" }
    """)  # fmt: skip
    calibrate_machine(Bench(load_suite("small.toml"), Observer()))
    found = perfkit("calibrate", "--show", "--format", "json").json
    (roof,) = found["roofs"]
    assert (roof["peaks"], roof["ridges"]) == (pytest.approx({"float32": 1e11}), pytest.approx({"float32": 10}))
    assert [level["rate"] for level in roof["bandwidths"][-2:]] == pytest.approx([4e10, 1e10])
    assert (found["rows"][0]["overhead"], found["noise"]["drift"], found["noise"]["threshold"]) == pytest.approx(
        (0.001, 0, 0.01), abs=1e-9
    )


def test_calibration_keeps_to_its_cpus_and_gives_each_case_one_block_once_its_budget_is_spent(clock, two_cpus):
    install_calibration()
    write("mine.toml", """
        [benchmarks.op]
        params.n = [1, 100]
        size = "n"
        setup = "import os; from clock import spend; print(*os.sched_getaffinity(0), file=open('set-ups', 'a'))"
        run = "spend(0.001 * n)"
    """)  # fmt: skip
    assert perfkit("calibrate", "mine.toml", "--cpus", two_cpus[0], "--budget", "1ms").code == 0
    assert Path("set-ups").read_text().split() == [str(two_cpus[0])] * 4  # a trial and a block for each size
    assert "--budget" in perfkit("calibrate", "--budget", "soon").err


@pytest.mark.slow
def test_doctor_survives_a_backend_that_crashes_on_import(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests/absent_gpu/crashing"))
    outcome = perfkit("doctor", "--format", "json")
    backends = {entry["backend"]: entry for entry in outcome.json["backends"]}
    assert [entry["state"].partition(":")[0] for entry in backends.values()] == [
        "healthy",
        "healthy",
        "absent",
        "unhealthy",
        "healthy",
        "absent",
    ]
    assert "SIGABRT" in backends["cupy"]["state"]
    assert (
        backends["torch"]["devices"],
        "bfloat16" in backends["torch"]["dtypes"],
        "bfloat16" in backends["numpy"]["dtypes"],
    ) == (["cpu"], True, False)
    assert (len([source for source in outcome.json["noise"] if source["remedy"]]), list(Path().iterdir())) == (8, [])


def test_profile_shows_the_timed_snippet_alone():
    write("lib.py", "def prepare(): pass\ndef hot(): return sum(range(100))")
    write(
        "perfkit.toml",
        '[benchmarks.a]\nparams.n = [1, 2]\nsetup = "import lib; lib.prepare()"\nbefore = "lib.prepare()"\nrun = "lib.hot()"',
    )
    assert "choose one, such as -k 'a[n=1]'" in perfkit("profile").err
    spots = perfkit("profile", "-k", "n=1", "--budget", "50ms", "-o", "a.prof", "--format", "json").json["rows"]
    assert {spot["function"] for spot in spots} == {"<module>", "hot", "<built-in method builtins.sum>"}
    saved = {name: entry for (_, _, name), entry in pstats.Stats("a.prof").stats.items()}
    hot = next(spot for spot in spots if spot["function"] == "hot")
    assert saved["hot"][:4] == (hot["calls"], hot["calls"], hot["own_seconds"], hot["total_seconds"])
    assert [(name, calls) for (_, _, name), (calls, *_) in saved["hot"][4].items()] == [("<module>", hot["calls"])]
