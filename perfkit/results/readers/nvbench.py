"""nvbench: a mean and a relative deviation for each state, with numbers as strings."""

from typing import Any

from perfkit.results.model import Result, Row, Status
from perfkit.results.readers import common

# In order of preference: the tags' prefix, its clock, and perfkit's names for the timer and the cache.
_MEASUREMENTS = (
    ("cold", "gpu", "device", "cold"),
    ("cpu_only", "cpu", "wall", "warm"),
    ("batch", "gpu", "device", "warm"),
)
_TAGS_OF_2021 = {
    "Number of Samples (Cold)": "nv/cold/sample_size",
    "Average GPU Time (Cold)": "nv/cold/time/gpu/mean",
    "GPU Relative Standard Deviation (Cold)": "nv/cold/time/gpu/stdev/relative",
    "Number of Samples (Batch)": "nv/batch/sample_size",
    "Average GPU Time (Batch)": "nv/batch/time/gpu/mean",
}


def recognises(document: dict[str, Any]) -> bool:
    return "devices" in document and "benchmarks" in document


def read(document: dict[str, Any]) -> Result:
    # A card has another index on another day, and drivers differ on whether its name starts with the maker's.
    models = {device["id"]: device["name"].removeprefix("NVIDIA ") for device in document["devices"]}
    result = Result(tool="nvbench", machine={"gpus": [{"name": name} for name in models.values()]})
    for benchmark in document["benchmarks"]:
        states = benchmark["states"] or []
        for state in states.values() if isinstance(states, dict) else states:
            axes = ",".join(f"{axis['name']}={_axis_value(axis)}" for axis in _listed(state.get("axis_values")))
            name = f"{benchmark['name']}[{axes}]" if axes else benchmark["name"]
            result.rows.append(_measured(common.named(name, models.get(state.get("device"), "")), state))
    return result


def _listed(items: Any) -> list[dict[str, Any]]:
    """Return the items as a list. The layout of 2021 has an object keyed by name where later ones have a list."""
    return [{"name": name, **item} for name, item in items.items()] if isinstance(items, dict) else items or []


def _axis_value(axis: dict[str, Any]) -> str:
    return f"{float(axis['value']):.12g}" if axis["type"] == "float64" else str(axis["value"])


def _measured(row: Row, state: dict[str, Any]) -> Row:
    if state.get("is_skipped"):
        return common.ended(row, Status.SKIPPED, state.get("skip_reason", "it was skipped"))
    texts: dict[str | None, Any] = {}
    for summary in _listed(state["summaries"]):
        entry: dict[str, Any] = summary.get("value") or next(
            (e for e in summary.get("data", ()) if e["name"] == "value"), {}
        )
        texts[summary.get("tag") or _TAGS_OF_2021.get(summary["name"])] = entry.get("value")

    def number(tag: str) -> Any:
        return None if texts.get(tag) is None else float(texts[tag])

    for kind, clock, timer, cache in _MEASUREMENTS:
        prefix = f"nv/{kind}/time/{clock}"
        figures = {name: number(f"{prefix}/{name}") for name in ("mean", "median", "min", "max", "q1", "q3")}
        if figures["mean"] is not None:
            relative = number(f"{prefix}/stdev/relative")  # infinite for too few samples
            figures["stdev"] = figures["mean"] * relative if relative is not None and relative < 1e6 else None
            row.timer, row.cache = timer, cache
            return common.with_figures(row, samples=number(f"nv/{kind}/sample_size"), **figures)
    return common.ended(row, Status.FAILED, "the file has no time for this state")
