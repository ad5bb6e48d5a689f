"""asv: columns over the product of the parameters, where null means failed and NaN skipped."""

import itertools
import math
import re
from typing import Any

from perfkit.results import masking
from perfkit.results.model import Reading, Result, Row, Status
from perfkit.results.readers import common
from perfkit.results.readers.common import Malformed

_TIMED = re.compile(r"time(raw)?_|Time(raw)?[A-Z_]")
_FACTS = {"name": "machine", "cpu": "cpu", "architecture": "arch", "os": "os", "ram": "ram", "python": "python"}


def recognises(document: dict[str, Any]) -> bool:
    return ("commit_hash" in document and "results" in document) or _is_index(document)


def _is_index(document: dict[str, Any]) -> bool:
    return "version" in document and any(isinstance(v, dict) and "param_names" in v for v in document.values())


def read(document: dict[str, Any]) -> Result:
    if "results" not in document:
        cause = "it describes benchmarks and has no timings; name a commit's result file"
        raise Malformed("asv's benchmarks.json", cause)
    if (version := document.get("version")) not in (1, 2):
        raise Malformed("version", f"asv's format {version!r:.20} is not one that perfkit reads, 1 or 2")
    result = Result(tool="asv", machine=_machine(document))
    common.date_and_commit(result, document.get("date"), document["commit_hash"])
    for name, cells in document["results"].items():
        function = name.rpartition(".")[2]
        if not _TIMED.match(function):
            memory = function.lower().startswith(("mem", "peakmem"))
            common.leave_out(result, name, "memory" if memory else "a value of its own")
            continue
        if version == 1:
            columns = _from_format_1(cells) | {"version": (document.get("benchmark_version") or {}).get(name)}
        else:
            columns = dict(zip(document["result_columns"], cells or (), strict=False))  # trailing ones are dropped
        params = columns.get("params") or []
        size, times = math.prod(map(len, params)), columns.get("result")
        if size > common.MAX_ROWS - len(result.rows):
            raise Malformed(name, f"its parameters take the file past the limit of {common.MAX_ROWS} rows")
        if times is not None and len(times) != size:
            raise Malformed(name, f"it has {len(times)} results for {size} combinations of parameters")
        for index, values in enumerate(itertools.product(*params)):
            row = common.named(f"{name}({', '.join(values)})" if values else name, definition=columns.get("version"))
            result.rows.append(_measured(row, columns, index))
    return result


def _machine(document: dict[str, Any]) -> dict[str, Any]:
    """Return the machine's description. asv's `params` also has each library's version, which is empty for any."""
    facts = dict(document.get("params") or {})
    count = str(facts.pop("num_cpu", None))
    machine = common.machine(
        logical_cpus=int(count) if count.isdecimal() else None,
        env_name=document.get("env_name"),
        **{ours: facts.pop(theirs, None) for ours, theirs in _FACTS.items()},
    )
    libraries = facts | (document.get("requirements") or {})
    machine["libraries"] = {name: str(version or "any") for name, version in libraries.items() if version is not None}
    variables = {name: str(value) for name, value in (document.get("env_vars") or {}).items()}
    masking.learn_variables(variables)  # asv stores the values of its matrix as they are, also in `env_name`
    machine["environment"] = masking.mask_name(variables)
    return machine


def _from_format_1(entry: Any) -> dict[str, Any]:
    """Return the columns of a benchmark in format 1, which is a bare result or a table with `stats`."""
    if not isinstance(entry, dict):
        return {"result": [entry]}

    def listed(value: Any) -> Any:
        return value if value is None or isinstance(value, list) else [value]

    stats = [own or {} for own in listed(entry.get("stats")) or ()]
    columns = {f"stats_{key}": [own.get(key) for own in stats] for key in ("q_25", "q_75", "repeat")}
    for end, column in enumerate(("stats_ci_99_a", "stats_ci_99_b")):
        columns[column] = [own["ci_99"][end] if own.get("ci_99") else None for own in stats]
    samples = entry.get("samples")
    if samples and isinstance(samples[0], int | float):
        samples = [samples]
    return columns | {"result": listed(entry["result"]), "params": entry.get("params"), "samples": samples}


def _measured(row: Row, columns: dict[str, Any], index: int) -> Row:
    def cell(column: str) -> Any:
        return columns[column][index] if columns.get(column) else None

    if (median := cell("result")) is None:
        return common.ended(row, Status.FAILED, "asv recorded a failure")
    if math.isnan(median):
        return common.ended(row, Status.SKIPPED, "asv skipped it")
    for name, end in (("ci_low", cell("stats_ci_99_a")), ("ci_high", cell("stats_ci_99_b"))):
        if end is not None and math.isfinite(end):
            row.metrics[name] = Reading("seconds", end)
    if samples := cell("samples"):  # from a few processes that the file does not tell apart
        return common.with_samples(row, [samples])
    quartiles = {"q1": cell("stats_q_25"), "q3": cell("stats_q_75")}
    return common.with_figures(row, samples=cell("stats_repeat"), processes=None, median=median, **quartiles)
