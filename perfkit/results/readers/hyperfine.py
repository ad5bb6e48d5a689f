"""hyperfine: every sample is a process, and a command that failed has times like any other."""

from typing import Any

from perfkit.results.model import Result, Row, Status
from perfkit.results.readers import common
from perfkit.results.readers.common import Malformed

_FIGURES = {"median": "median", "mean": "mean", "stdev": "stddev", "min": "min", "max": "max"}


def recognises(document: dict[str, Any]) -> bool:
    return common.first_has(document.get("results"), "command")


def read(document: dict[str, Any]) -> Result:
    if (schema := document.get("schema_version", 1)) not in (1, 2):
        raise Malformed("schema_version", f"hyperfine's schema {schema!r:.20} is newer than perfkit reads")
    return Result(tool="hyperfine", rows=[_row(entry) for entry in document["results"]])


def _row(entry: dict[str, Any]) -> Row:
    values = {k: v.get("value") if isinstance(v, dict) else v for k, v in (entry.get("parameters") or {}).items()}
    listed = ",".join(f"{name}={value}" for name, value in sorted(values.items()))
    name = entry.get("name") or entry["command"]
    row = common.named(f"{name}[{listed}]" if listed else name)
    if "measurements" in entry:
        codes = [measurement.get("exit_code", 0) for measurement in entry["measurements"]]
        walls = [measurement["time_wall_clock"] for measurement in entry["measurements"]]
        times = [common.in_seconds(wall["value"], wall["unit"], row) for wall in walls]
    else:
        codes, times = entry.get("exit_codes") or [], entry.get("times") or []
    if not all(code is None or type(code) is int for code in codes):
        raise Malformed(row.name, "its exit codes are not whole numbers")
    if failures := [code for code in codes if code != 0]:
        how = "was killed by a signal" if failures[0] is None else f"exited with status {failures[0]}"
        return common.ended(row, Status.FAILED, f"the command {how}; {len(failures)} of {len(codes)} runs failed")
    if not times:
        figures: dict[str, Any] = {name: entry.get(key) for name, key in _FIGURES.items()}
        return common.with_figures(row, processes=None, **figures)
    return common.with_samples(row, [[time] for time in times])
