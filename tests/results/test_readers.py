"""Other tools' files, written here with each format's traps, and the variety that real files come in."""

import gzip
import io
import json
import sys
import tracemalloc
from pathlib import Path

import pytest

from perfkit.results import file, loading

from helpers.cli import codes, perfkit, said
from helpers.files import pyperf_file, pytest_benchmark_file
from helpers.simulated import result, steady


def saved(document, name="file.json"):
    Path(name).write_text(document if isinstance(document, str) else json.dumps(document))
    return name


def shown(document):
    return perfkit("show", saved(document), "--format", "json")


def compared(base, new):
    return perfkit("compare", saved(base, "a.json"), saved(new, "b.json"), "--format", "json")


def test_pyperf_runs_are_processes_and_bytes_are_left_out():
    outcome = shown(pyperf_file(2e-6))
    (row,) = outcome.json["rows"]
    assert (row["median"], row["samples"], row["processes"]) == (pytest.approx(2.004e-6), 15, 5)
    assert said(outcome.json) == "rss is left out: it measures bytes, not time"
    assert compared(pyperf_file(2e-6), pyperf_file(3e-6)).rows["sort"]["verdict"] == "slower"
    assert compared(pyperf_file(2e-6), pyperf_file(2e-6)).rows["sort"]["verdict"] == "same"


def test_pytest_benchmark_without_all_its_samples_gets_no_percentiles():
    row = shown(pytest_benchmark_file(1e-3, data=[1.0, 2.0])).rows["a.py::t"]
    assert (row["median"], row["q1"], row["p5"], row["samples"], row["processes"]) == (3e-3, 2e-3, None, 6, 1)
    assert "3.00 [IQR 2.00–4.00] ms" in perfkit("show", "file.json").out
    assert shown(pytest_benchmark_file(1, data=[1, 2, 3, 4, 5, 6])).rows["a.py::t"]["p5"] == 1.25
    doubled = compared(pytest_benchmark_file(1), pytest_benchmark_file(2)).rows["a.py::t"]
    assert (doubled["ratio"], doubled["verdict"], codes(doubled)) == (2, "inconclusive", ["no-samples"])
    assert compared(pytest_benchmark_file(1), pytest_benchmark_file(10)).rows["a.py::t"]["verdict"] == "slower"


def test_one_stall_does_not_hide_a_large_change_in_a_file_without_samples():
    def stalled(scale):
        return pytest_benchmark_file(scale, min=2.8 * scale, q1=2.9 * scale, q3=3.2 * scale, max=90)

    tripled = compared(stalled(1), stalled(3.16)).rows["a.py::t"]
    assert (tripled["verdict"], "on quartiles that are over 25% apart" in said(tripled)) == ("slower", True)
    assert compared(stalled(3.16), stalled(1)).rows["a.py::t"]["verdict"] == "faster"
    assert compared(stalled(1), stalled(1.6)).rows["a.py::t"]["verdict"] == "inconclusive"


@pytest.mark.parametrize(
    ("base", "new", "rounds", "evidence"),
    [
        ((9, 9.5, 10, 10.5), (17, 18, 19.1, 20), 50, "quartiles"),
        ((9, 9.5, 10, 10.5), (9, 18, 19.1, 20), 50, "quartiles"),
        ((9, 9.5, 10, 90), (9, 80, 100, 200), 50, "medians"),
        ((9, 9.5, 10, 10.5), (9, 10, 100, 200), 3, "medians"),
        ((9, 9.5, 10, 10.5), (9, 10, 100, 200), 2, None),
        ((10, 10, 10, 10), (100, 100, 100, 100), 1, None),
        ((9.9, 10, 10, 10), (17.9, 18, 18, 18), 50, None),
        ((9, 9.5, 10, 18), (9, 19, 20, 21), 50, None),
        ((9, 9.5, 10, 51), (9, 9.6, 50, 52), 50, None),
    ],
    ids=["tight", "one lucky sample", "wide", "three", "two", "one", "a slow machine", "close", "two speeds"],
)
def test_a_summary_gets_a_verdict_when_its_middle_moved_beyond_noise(base, new, rounds, evidence):
    old, now = (
        pytest_benchmark_file(1, min=low, q1=q1, median=median, q3=q3, max=900, mean=99, stddev=99, rounds=rounds)
        for low, q1, median, q3 in (base, new)
    )
    forth, back = compared(old, now).rows["a.py::t"], compared(now, old).rows["a.py::t"]
    assert forth["ratio"] == pytest.approx(new[2] / base[2])
    assert (forth["verdict"], back["verdict"]) == (("slower", "faster") if evidence else ("inconclusive",) * 2)
    assert not evidence or f"on {evidence} that are over" in said(forth)


def test_the_samples_of_one_process_give_a_verdict_only_on_a_large_change():
    def sampled(scale):
        return pytest_benchmark_file(scale, data=[scale * (1 + n / 100) for n in range(6)])

    judged = [compared(sampled(1), sampled(scale)).rows["a.py::t"] for scale in (1.37, 2)]
    assert [(row["verdict"], codes(row)) for row in judged] == [
        ("inconclusive", ["one-process"]),
        ("slower", ["one-process"]),
    ]
    strict = perfkit("compare", "a.json", "b.json", "--threshold", "200%", "--format", "json")
    assert strict.rows["a.py::t"]["verdict"] == "inconclusive"


def codspeed_file(nanoseconds, version="5.1.0", numpy="2.0", **changed):
    shares = {"min": 0.9, "q1": 0.95, "median": 1, "mean": 1, "q3": 1.05, "max": 3, "stdev": 0.2}
    stats = {f"{name}_ns": share * nanoseconds for name, share in shares.items()}
    stats |= {"rounds": 100, "iter_per_round": 10, "total_time": 3.0} | changed
    return {
        "creator": {"name": "pytest-codspeed", "version": version, "pid": 1},
        "python": {"sysconfig": {"py_version": "3.12.1"}, "dependencies": {"numpy": numpy}},
        "instrument": {"type": "walltime"},
        "benchmarks": [{"name": "t", "uri": "a.py::t", "stats": stats}],
    }


def test_pytest_codspeed_times_are_per_call_in_every_version():
    for document in (codspeed_file(2000), codspeed_file(2000, "3.2.0"), codspeed_file(20000, "3.1.2")):
        row = shown(document).rows["a.py::t"]
        assert [row[key] for key in ("min", "q1", "median", "stdev")] == pytest.approx([1.8e-6, 1.9e-6, 2e-6, 4e-7])
        assert (row["samples"], row["processes"], row["p5"]) == (100, 1, None)
    outcome = compared(codspeed_file(2000), codspeed_file(3820, numpy="2.1"))
    assert (outcome.rows["a.py::t"]["verdict"], outcome.json["differences"]) == ("slower", ["numpy: 2.0 → 2.1"])


def test_pytest_codspeed_rounds_that_never_ran_and_quartiles_beyond_the_samples():
    stalled = codspeed_file(3.1e8, total_time=3.1)
    assert shown(stalled).rows["a.py::t"]["samples"] == 1
    assert compared(codspeed_file(2000), stalled).rows["a.py::t"]["verdict"] == "inconclusive"
    row = shown(codspeed_file(1000, rounds=2, min_ns=100, max_ns=1900, q1_ns=-350, q3_ns=2350)).rows["a.py::t"]
    assert (row["q1"], row["q3"]) == pytest.approx((1e-7, 1.9e-6))


def test_google_benchmarks_aggregates_alone_can_show_a_large_change():
    def aggregates(mean):
        shared = {"run_name": "b", "run_type": "aggregate", "repetitions": 3}
        figures = {"mean": mean, "median": mean, "stddev": mean / 50}
        entries = [shared | {"name": f"b_{k}", "aggregate_name": k, "real_time": v} for k, v in figures.items()]
        return {"context": {}, "benchmarks": entries}

    judged = [compared(aggregates(10), aggregates(mean)).rows["b"] for mean in (12, 20)]
    assert [row["verdict"] for row in judged] == ["inconclusive", "slower"]
    assert "standard deviation" in said(judged[1])


def test_asvs_format_1_its_intervals_and_what_differs():
    def asv_file(seconds, threads, numpy):
        stats = {"ci_99": [0.9 * seconds, 1.1 * seconds], "q_25": seconds, "q_75": seconds, "repeat": 10}
        results = {
            "b.time_old": 2.0,
            "b.time_sum": {"result": [seconds, None], "params": [["1", "2"]], "stats": [stats, None]},
            "b.time_plain": {"result": 1.0, "stats": {"repeat": 10}},
        }
        facts = {"params": {"machine": f"box{threads}", "numpy": numpy}, "env_vars": {"OMP_NUM_THREADS": threads}}
        return {"commit_hash": "abcdef12", "version": 1, "results": results, "requirements": {"numpy": numpy}} | facts

    outcome = compared(asv_file(1.0, "1", "1.26"), asv_file(3.0, "6", None))
    assert {row["case"]: row["verdict"] for row in outcome.json["rows"]} == {
        "b.time_old": "inconclusive", "b.time_sum(1)": "slower", "b.time_sum(2)": "skipped", "b.time_plain": "inconclusive",
    }  # fmt: skip
    assert "99% intervals" in said(outcome.rows["b.time_sum(1)"])
    assert outcome.json["differences"] == ["machine: box1 → box6", "$OMP_NUM_THREADS: 1 → 6", "numpy: 1.26 → not set"]


def test_google_benchmark_keeps_aggregates_errors_and_units_apart():
    def entry(run, time, unit="us", aggregate=None, **more):
        kind = {"run_type": "aggregate", "aggregate_name": aggregate} if aggregate else {"run_type": "iteration"}
        return (
            {
                "name": f"{run}_{aggregate}" if aggregate else run,
                "run_name": run,
                "real_time": time,
                "cpu_time": 7e7,
                "time_unit": unit,
            }
            | kind
            | more
        )

    entries = [
        entry("both", 1), entry("both", 3000, "ns", rate="NAN"), entry("both", 99, aggregate="mean"),
        entry("summary", 5, "ms", "mean", repetitions=3), entry("summary", 1, "ms", "stddev"), entry("summary", 0.2, "ns", "cv"),
        entry("error", 0, error_occurred=True, error_message="no input"), entry("skip", 0, skipped=True),
        {"name": "fit_RMS", "run_name": "fit", "run_type": "aggregate", "aggregate_name": "RMS", "rms": 0.1},
        *({"name": name, "real_time": time} for name, time in [("old", 2), ("old", 4), ("old_mean", 9), ("old_stddev", 9), ("BM_mean", 5)]),
        entry("instant", 0),
    ]  # fmt: skip
    text = json.dumps({"context": {}, "benchmarks": entries}).replace('"NAN"', "-nan")
    rows = {
        row["case"]: (row["status"], row["mean"], row["samples"], row["p5"] is None) for row in shown(text).json["rows"]
    }
    assert rows == {
        "both": ("ok", pytest.approx(2e-6), 2, False), "summary": ("ok", 5e-3, 3, True), "error": ("failed", None, 0, True),
        "skip": ("skipped", None, 0, True), "old": ("ok", pytest.approx(3e-9), 2, False), "BM_mean": ("ok", 5e-9, 1, True),
        "instant": ("ok", 0, 1, True),
    }  # fmt: skip
    itself = compared(text, text)
    assert (itself.json["geomean"], itself.rows["instant"]["ratio"]) == (1, None)
    assert "too-fast" in codes(itself.rows["instant"])


def test_hyperfine_samples_are_processes_and_exit_codes_count():
    entries = [
        {"command": "sleep", "parameters": {"s": "1"}, "times": [1.0, 1.2], "exit_codes": [0, 0]},
        {"command": "sleep", "parameters": {"s": "2"}, "times": [2.0, 2.2], "exit_codes": [0, None]},
        *[{"command": "true", "times": [0.0, 1e-4]}] * 2,
    ]
    rows = shown({"results": entries}).rows
    assert (rows["sleep[s=1]"]["processes"], rows["sleep[s=2]"]["status"]) == (2, "failed")
    assert codes(rows["true (2)"])[:2] == ["too-fast", "repeated-name"]
    measurements = [{"time_wall_clock": {"value": ms, "unit": "millisecond"}, "exit_code": 0} for ms in (4, 6)]
    newer = {"schema_version": 2, "results": [{"command": "ls", "measurements": measurements}]}
    assert shown(newer).rows["ls"]["median"] == pytest.approx(5e-3)


def test_nvbench_states_match_by_the_model_of_their_device():
    def nvbench_file(device, name, mean):
        tags = {
            "nv/cold/time/gpu/mean": mean,
            "nv/cold/time/gpu/stdev/relative": "0.1",
            "nv/cold/sample_size": "50",
            "nv/batch/time/gpu/mean": "9",
        }
        summaries = [
            {"tag": tag, "data": [{"name": "value", "type": "float64", "value": text}]} for tag, text in tags.items()
        ]
        axes = [{"name": "Size", "type": "float64", "value": "0.10000000000000000555"}]
        states = [
            {"device": device, "axis_values": axes, "summaries": summaries},
            {"device": device, "axis_values": None, "summaries": None, "is_skipped": True},
        ]
        return {"devices": [{"id": device, "name": name}], "benchmarks": [{"name": "copy", "states": states}]}

    rows = compared(nvbench_file(0, "A100", "2e-3"), nvbench_file(3, "NVIDIA A100", "3e-3")).rows
    row = rows["copy[Size=0.1]/A100"]
    assert (row["ratio"], row["verdict"], rows["copy"]["verdict"]) == (1.5, "inconclusive", "skipped")
    assert (row["base"]["median"], row["base"]["stdev"], row["base"]["samples"]) == (None, pytest.approx(2e-4), 50)
    assert "mean 2.00 [sd 0.200] ms" in perfkit("show", "a.json").out


def test_asv_results_follow_the_product_of_the_parameters():
    def asv_file(version):
        results = {
            "b.time_sum": [[1.0, 2.0, None, float("nan")], [["1", "2"], ["'a'", "'b'"]], version, [0.9, 1.9, None, None], [1.1, 2.1, None, None]],
            "b.time_dead": [None, [["1", "2"]], "v"],
            "b.peakmem_sum": [[5e6], [], "v"],
        }  # fmt: skip
        return {
            "commit_hash": "c",
            "version": 2,
            "result_columns": ["result", "params", "version", "stats_q_25", "stats_q_75"],
            "results": results,
        }

    outcome = shown(asv_file("v"))
    assert [(row["case"], row["status"], row["q3"]) for row in outcome.json["rows"]] == [
        ("b.time_sum(1, 'a')", "ok", 1.1), ("b.time_sum(1, 'b')", "ok", 2.1), ("b.time_sum(2, 'a')", "failed", None),
        ("b.time_sum(2, 'b')", "skipped", None), ("b.time_dead(1)", "failed", None), ("b.time_dead(2)", "failed", None),
    ]  # fmt: skip
    assert codes(outcome.json) == ["not-a-time"]
    assert compared(asv_file("v"), asv_file("edited")).json["rows"][0]["verdict"] == "incomparable"


def test_benchmarkdotnet_jobs_launches_and_failures():
    measurements = [{"IterationMode": "Workload", "IterationStage": "Result", "LaunchIndex": n} for n in (1, 1, 2, 2)]
    benchmarks = [
        {"FullName": "A.B", "DisplayInfo": "A.B: Short [N=1]", "Statistics": {"N": 4, "OriginalValues": [10, 12, 14, 16]}, "Measurements": measurements},
        {"FullName": "A.B", "DisplayInfo": "A.B: Long [N=1]", "Statistics": None},
    ]  # fmt: skip
    rows = shown({"HostEnvironmentInfo": {}, "Benchmarks": benchmarks}).rows
    assert (rows["A.B/Short"]["median"], rows["A.B/Short"]["processes"], rows["A.B/Long"]["status"]) == (
        pytest.approx(13e-9),
        2,
        "failed",
    )
    assert {row["reference"] for row in rows.values()} == {None}


def own_text():
    return json.dumps(file.to_document(result(steady(1e-3, "größe é"))), indent=1, ensure_ascii=False)


VARIETY = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
}
LOGS = {"log lines": lambda text: f'[INFO] starting {{x}}\n{{"level": "info"}}\n{text}\ndone\n'.encode()}


@pytest.mark.parametrize("variant", VARIETY | LOGS)
def test_ordinary_variety_reads_like_a_clean_result(variant, monkeypatch):
    Path("clean.json").write_bytes(own_text().encode())
    Path("my résultat").write_bytes(data := (VARIETY | LOGS)[variant](own_text()))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    clean, *others = (perfkit("show", name, "--format", "json").json for name in ("clean.json", "my résultat", "-"))
    assert others == [clean, clean]


@pytest.mark.parametrize("variant", VARIETY)
def test_ordinary_variety_reads_like_a_clean_suite(variant):
    from perfkit.settings import Selection
    from perfkit.suite.loading import load_suite
    from perfkit.suite.selection import select

    template = '[benchmarks."größe"]\nparams.n = {}\ntimeout = {}\nthreshold = {}\nrun = """\nx = 1\nx\n"""\n'
    Path("a.toml").write_bytes(template.format("[512]", 30, 5).encode())
    Path("ma suite é.toml").write_bytes(VARIETY[variant](template.format(512, '"0.5 min"', '"5%"')))
    assert select(load_suite("a.toml"), Selection()) == select(load_suite("ma suite é.toml"), Selection())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"", "bad.json: the file is empty"),
        (lambda: own_text()[:900].encode(), "the JSON is cut short"),
        (lambda: gzip.compress(own_text().encode())[:200], "gzip data is damaged or cut short"),
        (lambda: b'{\n"a": 1,,\n"b": 2}', "bad.json:2:8: not valid JSON"),
        (lambda: b'{"name": "a package"}', "not a benchmark result"),
        (lambda: b"[1, 2]", "not a benchmark result"),
        (lambda: b"case,time\n", "bad.json:1:1: not valid JSON"),
        (lambda: b'[benchmarks.a]\nrun = "1"', "this is a suite, not a result; measure it with `perfkit run"),
        (lambda: b"\n\n\xe9", "bad.json:3: not Unicode text"),
        (lambda: own_text().replace('"format": 2', '"format": 99').encode(), "format 99 is newer"),
        (lambda: own_text().replace('"threads": 1', '"threads": "one"').encode(), "perfkit.rows.0.threads"),
        (lambda: own_text().replace('"values": [', '"values": [NaN,').encode(), "not a list of positive, finite times"),
        (lambda: own_text().replace('"gpus": null', '"gpus": 3').encode(), "gpus"),
        (lambda: f"{own_text()}\n{own_text()}".encode(), "holds 2 results"),
        (lambda: (own_text() * 2).encode(), "holds 2 results"),
        (lambda: b'[{"jmhVersion": "1.37", "benchmark": "a.B.c"}]', "this is a result of JMH"),
        (lambda: b'{"mean": {"point_estimate": 1.5}}', "this is a result of Criterion"),
        (lambda: b"goos: linux\nBenchmarkSum-8   \t 1000000\t      1052 ns/op\n", "`go test -bench`"),
        (lambda: b"2026-01-01\nname,iterations,real_time,cpu_time,time_unit\n", "--benchmark_out_format=json"),
        (lambda: b"command,mean,stddev,median,user,system,min,max\n", "hyperfine's CSV, Markdown or console output; run it with --export-json"),
        (lambda: b"Name (time in us)   Min   Max\n", "--benchmark-json=FILE"),
        (lambda: "┃ Benchmark ┃ Time (best) ┃ Rel. StdDev ┃".encode(), "pytest-codspeed's console output; run it with"),
        (lambda: b'{"creator": {"name": "pytest-codspeed"}, "instrument": {"type": "analysis"}}', "only its walltime mode saves times"),
        (lambda: b"timeit: Mean +- std dev: 2.1 us +- 0.1 us\n", "pyperf's console output"),
        (lambda: b'{"a":' * 200 + b"1" + b"}" * 200, "nests deeper than the limit of 100"),
        (lambda: b"[" * 10**6, "nests deeper"),
        (lambda: b'{"results": [{"command": "x", "times": [-1, 2]}]}', "x: -1 is not a time"),
        (lambda: b'{"results": [{"command": "x", "times": [1], "exit_codes": ["0"]}]}', "x: its exit codes"),
        (lambda: b'{"version": 2, "b": {"param_names": []}}', "asv's benchmarks.json"),
        (lambda: b'{"context": {}, "benchmarks": [{"name": "b", "real_time": 1, "time_unit": "days"}]}', "b: the time unit 'days'"),
    ],
)  # fmt: skip
def test_a_broken_file_gets_one_message_and_exit_2(make, message):
    Path("bad.json").write_bytes(make())
    outcome = perfkit("show", "bad.json")
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert outcome.err.startswith("error: bad.json")
    assert message in outcome.err


@pytest.mark.parametrize("command", [("show", "own.json"), ("compare", "own.json", "own.json")])
@pytest.mark.parametrize("format", ["json", "csv", "table"])
def test_a_report_given_as_a_result_is_called_that(command, format):
    saved(own_text(), "own.json")
    saved(perfkit(*command, "--format", format).out, "report")
    outcome = perfkit("compare", "report", "own.json")
    assert (outcome.code, "this is a report" in outcome.err, "perfkit-results/" in outcome.err) == (2, True, True)


def test_what_is_past_a_limit_is_refused_without_being_read_to_its_end():
    megabyte = gzip.compress(b" " * 2**20)
    Path("bomb.gz").write_bytes(megabyte * (4 * loading.MAX_BYTES // 2**20))
    values = list(range(1000))
    Path("perfkit.toml").write_text(
        f'[benchmarks.a]\nrun = "1"\nparams = {{ a = {values}, b = {values}, c = {values} }}'
    )
    perfkit("run", "quick", "--list")  # its imports are not what is measured
    tracemalloc.start()
    outcomes = perfkit("show", "bomb.gz"), perfkit("run")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "larger than the limit of 256 MiB" in outcomes[0].err
    assert "has 1000000000 cases, and the limit is 20000" in outcomes[1].err
    assert peak < 2.1 * loading.MAX_BYTES
