"""asv: columns over the product of the parameters, where null means failed and NaN skipped."""

import itertools
import math
import re
from typing import Any

from perfkit.results.model import Result, Row, Status
from perfkit.results.readers import common
from perfkit.results.shapes import Malformed

_TIMED = re.compile(r"time(raw)?_|Time(raw)?[A-Z_]")


def recognises(document: dict[str, Any]) -> bool:
    return ("commit_hash" in document and "results" in document) or _is_index(document)


def _is_index(document: dict[str, Any]) -> bool:
    return "version" in document and any(isinstance(v, dict) and "param_names" in v for v in document.values())


def read(document: dict[str, Any]) -> Result:
    if "results" not in document:
        raise Malformed(
            "asv's benchmarks.json", "it describes benchmarks and has no timings; name a commit's result file"
        )
    if document.get("version") != 2:
        raise Malformed(
            "version", f"asv's format {document.get('version')!r:.20} is not 2; `asv update` converts old ones"
        )
    facts = document.get("params") or {}
    result = Result(tool="asv")
    count = str(facts.get("num_cpu"))
    result.machine = common.machine(
        cpu=facts.get("cpu"),
        logical_cpus=int(count) if count.isdecimal() else None,
        architecture=facts.get("arch"),
        os=facts.get("os"),
        python=facts.get("python"),
    )
    for name, cells in document["results"].items():
        function = name.rpartition(".")[2]
        if not _TIMED.match(function):
            memory = function.lower().startswith(("mem", "peakmem"))
            common.leave_out(result, name, "memory" if memory else "a value of its own")
            continue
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


def _measured(row: Row, columns: dict[str, Any], index: int) -> Row:
    def cell(column: str) -> Any:
        return columns[column][index] if columns.get(column) else None

    if (median := cell("result")) is None:
        return common.ended(row, Status.FAILED, "asv recorded a failure")
    if math.isnan(median):
        return common.ended(row, Status.SKIPPED, "asv skipped it")
    if samples := cell("samples"):  # from a few processes that the file does not tell apart
        return common.with_samples(row, [samples])
    quartiles = {"q1": cell("stats_q_25"), "q3": cell("stats_q_75")}
    return common.with_figures(row, samples=cell("stats_repeat"), processes=None, median=median, **quartiles)
