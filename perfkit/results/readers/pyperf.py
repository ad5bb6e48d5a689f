"""pyperf: a run is a process, and values are already per call."""

from typing import Any

from perfkit.results.model import Result
from perfkit.results.readers import common
from perfkit.results.readers.common import Malformed


def recognises(document: dict[str, Any]) -> bool:
    return "version" in document and common.first_has(document.get("benchmarks"), "runs")


def read(document: dict[str, Any]) -> Result:
    if document["version"] not in ("1.0", 5, 6):
        raise Malformed("version", f"pyperf format {document['version']!r:.20} is not one that perfkit reads")
    result = Result(tool="pyperf")
    for benchmark in document["benchmarks"]:
        # Keys that all runs share move up to the benchmark, and from there to the file.
        layers = (document, {"metadata": benchmark.get("common_metadata")}, benchmark, benchmark["runs"][0])
        metadata = {key: value for layer in layers for key, value in (layer.get("metadata") or {}).items()}
        row = common.named(metadata["name"])
        if (unit := metadata.get("unit", "second")) != "second":
            common.leave_out(result, row.name, f"{unit}s")
            continue
        runs = (run.get("values", run.get("samples")) for run in benchmark["runs"])
        result.rows.append(common.with_samples(row, list(filter(None, runs))))  # a calibration run has no values
        if row.name == "timeit":  # pyperf's name for whatever had none
            row.definition = metadata.get("timeit_stmt")
        common.date_and_commit(result, metadata.get("date"))
        result.machine = common.machine(
            cpu=metadata.get("cpu_model_name"),
            logical_cpus=metadata.get("cpu_count"),
            os=metadata.get("platform"),
            python=metadata.get("python_version"),
        )
    return result
