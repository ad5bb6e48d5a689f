"""pyperf: a run is a process, and values are already per call."""

from typing import Any

from perfkit.results.model import Process, Result, Row
from perfkit.results.shapes import Malformed, check_times

_MACHINE_KEYS = {
    "cpu": "cpu_model_name",
    "logical_cpus": "cpu_count",
    "os": "platform",
    "python": "python_version",
}


def recognises(document: dict[str, Any]) -> bool:
    benchmarks = document.get("benchmarks")
    return "version" in document and isinstance(benchmarks, list) and any("runs" in b for b in benchmarks[:1])


def read(document: dict[str, Any]) -> Result:
    if document["version"] not in ("1.0", 5, 6):
        raise Malformed("version", f"pyperf format {document['version']!r} is not known")
    result = Result(tool="pyperf")
    for benchmark in document["benchmarks"]:
        # Keys that all runs share move up to the benchmark, and from there to the file.
        shared = (document.get("metadata") or {}) | benchmark.get("common_metadata", {}) | benchmark.get("metadata", {})
        metadata = shared | benchmark["runs"][0].get("metadata", {})
        name = str(metadata["name"])
        if (unit := metadata.get("unit", "second")) != "second":
            result.add_note("not-a-time", f"{name} is left out: it measures {unit}s, not time")
            continue
        row = Row(case=name, candidate="", benchmark=name)
        for run in benchmark["runs"]:
            if values := run.get("values", run.get("samples")):  # a calibration run has none
                loops = int((shared | run.get("metadata", {})).get("loops", 1))
                row.processes.append(Process(check_times(values, name), loops=loops, block=len(row.processes)))
        if not row.processes:
            raise Malformed(name, "it has warm-ups, but no values")
        result.rows.append(row)
        result.version = metadata.get("perf_version")
        result.machine = {key: metadata.get(source) for key, source in _MACHINE_KEYS.items()}
    return result
