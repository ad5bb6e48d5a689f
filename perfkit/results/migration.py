"""Bringing the result file of any earlier release up to today's format. No other code knows of earlier formats."""

from typing import Any

FORMAT = 2

# Format 1 kept these metrics under keys of their own, on the row and on each process.
_ROW_METRICS = {"peak_memory": "memory", "device_memory": "device_memory", "process_memory": "process_memory"}
_PROCESS_METRICS = ("cold", "faults", "dispatch")
# How far off a memory figure may be, in bytes, where method 2 or 3 stored no error with it.
_MEMORY_ERROR = 1 << 20
# Method 1 could read this much more than later ones for a tight loop.
_OVERSTATED_BY_METHOD_1 = 0.25


def migrate(document: dict[str, Any]) -> None:
    """Rewrite a parsed file in place."""
    own = document["perfkit"]
    if own["format"] == FORMAT:
        return
    own["format"], method = FORMAT, own.get("method", 1)
    for row in own["rows"]:
        _gather_metrics(row, method)
        if "plan" not in row:  # methods 1 and 2 have these facts only as notes
            codes = [note["code"] for note in row.get("notes", ())]
            row["plan"] = {"totals": "unrecorded"} if "judged-on-totals" in codes else {}
            row["unmeasured"] = "not-measured" in codes
        if method == 1:
            row["overstated"] = _OVERSTATED_BY_METHOD_1
    for block in (block for blocks in own.get("blocks", {}).values() for block in blocks):
        block["control_floors"] = block.get("control_floors") or block.get("controls", {})  # method 1 has medians only


def _gather_metrics(row: dict[str, Any], method: int) -> None:
    metrics = row.setdefault("metrics", {})
    for key, name in _ROW_METRICS.items():
        if (value := row.pop(key, None)) is not None:
            metrics.setdefault(name, {"unit": "bytes", "value": value})
    for name in metrics.keys() & {"memory", "device_memory"}:
        # Method 1 measured memory in another way, so its figures get no error, and with that no verdict.
        if method > 1 and metrics[name].get("error") is None:
            metrics[name]["error"] = _MEMORY_ERROR
    if "tracked" in metrics:
        metrics["tracked"]["error"] = metrics["tracked"].get("error") or 0
    for process in row.get("processes", ()):
        figures = {name: process.pop(name, None) for name in _PROCESS_METRICS}
        if known := {name: figure for name, figure in figures.items() if figure is not None}:
            process["metrics"] = process.get("metrics", {}) | known
