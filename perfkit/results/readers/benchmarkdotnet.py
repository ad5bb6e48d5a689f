"""BenchmarkDotNet: `Statistics` is in nanoseconds per operation, with overhead and outliers removed."""

import itertools
import re
from collections import Counter
from typing import Any

from perfkit.results.model import Result, Row, Status
from perfkit.results.readers import common

_NANOSECOND = 1e-9
_FIGURES = {
    "median": "Median", "mean": "Mean", "stdev": "StandardDeviation", "min": "Min", "max": "Max",
    "q1": "Q1", "q3": "Q3",
}  # fmt: skip


def recognises(document: dict[str, Any]) -> bool:
    return "HostEnvironmentInfo" in document and "Benchmarks" in document


def read(document: dict[str, Any]) -> Result:
    host, benchmarks = document["HostEnvironmentInfo"], document["Benchmarks"]
    result = Result(tool="BenchmarkDotNet")
    result.machine = common.machine(
        cpu=host.get("ProcessorName"),
        logical_cpus=host.get("LogicalCoreCount"),
        architecture=host.get("Architecture"),
        os=host.get("OsVersion"),
        runtime=host.get("RuntimeVersion"),
    )
    names = Counter(benchmark["FullName"] for benchmark in benchmarks)
    for benchmark in benchmarks:
        name, job = benchmark["FullName"], ""
        if names[name] > 1:  # one for each job
            job = re.sub(r" \[.*]$", "", benchmark["DisplayInfo"].partition(": ")[2])
        result.rows.append(_measured(common.named(name, job), benchmark))
    return result


def _measured(row: Row, benchmark: dict[str, Any]) -> Row:
    statistics = benchmark.get("Statistics")
    if not statistics:
        return common.ended(row, Status.FAILED, "BenchmarkDotNet recorded no statistics for it")
    values = statistics.get("OriginalValues")
    if not values or len(values) != statistics.get("N", len(values)):
        figures = {name: statistics.get(key) for name, key in _FIGURES.items()}
        return common.with_figures(row, _NANOSECOND, samples=statistics.get("N"), processes=None, **figures)
    kept = [m for m in benchmark.get("Measurements") or () if m.get("IterationStage") == "Result"]
    launches = [measurement.get("LaunchIndex") for measurement in kept if measurement["IterationMode"] == "Workload"]
    if len(launches) != len(values):
        return common.with_samples(row, [values], _NANOSECOND)
    by_launch = itertools.groupby(zip(launches, values, strict=True), key=lambda pair: pair[0])
    return common.with_samples(row, [[value for _, value in launch] for _, launch in by_launch], _NANOSECOND)
