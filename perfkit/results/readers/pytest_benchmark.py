"""pytest-benchmark: thousands of rounds, all from one process, and saved only on request."""

from typing import Any

from perfkit.results.model import Result
from perfkit.results.readers import common

_FIGURES = {"median": "median", "mean": "mean", "stdev": "stddev", "min": "min", "max": "max", "q1": "q1", "q3": "q3"}


def recognises(document: dict[str, Any]) -> bool:
    return "machine_info" in document and "benchmarks" in document


def read(document: dict[str, Any]) -> Result:
    info = document["machine_info"]
    cpu = info.get("cpu") or {}
    result = Result(tool="pytest-benchmark")
    result.machine = common.machine(
        cpu=cpu.get("brand_raw") or cpu.get("brand"),
        logical_cpus=cpu.get("count"),
        architecture=info.get("machine"),
        os=f"{info.get('system', '')} {info.get('release', '')}".strip(),
        python=info.get("python_version"),
    )
    commit = document.get("commit_info") or {}
    common.date_and_commit(result, document.get("datetime"), commit.get("id"))
    result.dirty = bool(commit.get("dirty")) if result.commit else None
    for benchmark in document["benchmarks"]:
        row, stats = common.named(benchmark["fullname"]), benchmark["stats"]
        if len(stats.get("data") or ()) == stats["rounds"]:
            common.with_samples(row, [stats["data"]])
        else:  # a part of the samples would misstate the rest
            common.with_figures(row, samples=stats["rounds"], **{k: stats.get(v) for k, v in _FIGURES.items()})
        result.rows.append(row)
    return result
