"""Google Benchmark: repetitions of one process and their aggregates, in one flat list with a unit on each entry."""

from collections import Counter
from typing import Any

from perfkit.results.model import Result, Row, Status
from perfkit.results.readers import common

_FIGURES = {"mean": "mean", "median": "median", "stddev": "stdev", "min": "min", "max": "max"}

Entry = dict[str, Any]


def recognises(document: dict[str, Any]) -> bool:
    return "context" in document and "benchmarks" in document


def read(document: dict[str, Any]) -> Result:
    context, entries = document["context"], document["benchmarks"]
    result = Result(tool="Google Benchmark", machine=common.machine(logical_cpus=context.get("num_cpus")))
    common.date_and_commit(result, context.get("date"))
    if context.get("cpu_scaling_enabled"):
        result.add_note("cpu-scaling", "CPU frequency scaling was on, which makes timings noisier")
    names = Counter(entry["name"] for entry in entries)
    groups: dict[str, list[tuple[str | None, Entry]]] = {}
    for entry in entries:
        name, aggregate = _split_name(entry, names)
        if aggregate not in ("BigO", "RMS"):  # fits over a family of benchmarks
            groups.setdefault(name, []).append((aggregate, entry))
    result.rows = [_row(name, group) for name, group in groups.items()]
    return result


def _split_name(entry: Entry, names: Counter[str]) -> tuple[str, str | None]:
    """Return the benchmark that an entry belongs to, and which aggregate it is, if any."""
    stem, _, suffix = entry["name"].rpartition("_")
    if entry.get("run_type") == "aggregate":
        return entry.get("run_name", stem), entry.get("aggregate_name", suffix)
    if "run_type" not in entry:
        # Old files mark aggregates only by name, and a benchmark may well be called BM_mean by itself.
        has_siblings = f"{stem}_mean" in names and f"{stem}_stddev" in names
        if (suffix in ("BigO", "RMS") and "real_time" not in entry) or (suffix in (*_FIGURES, "cv") and has_siblings):
            return stem, suffix
    return entry.get("run_name") or entry["name"], None


def _row(name: str, group: list[tuple[str | None, Entry]]) -> Row:
    row = common.named(name)
    for _, entry in group:  # these carry a time of zero
        if entry.get("error_occurred"):
            return common.ended(row, Status.FAILED, entry.get("error_message", "it reported an error"))
        if entry.get("skipped"):
            return common.ended(row, Status.SKIPPED, entry.get("skip_message", "it was skipped"))
    timed = [(kind, entry) for kind, entry in group if kind in (None, *_FIGURES)]
    times = [(kind, common.in_seconds(entry["real_time"], entry.get("time_unit", "ns"), row)) for kind, entry in timed]
    if repetitions := [time for kind, time in times if kind is None]:
        return common.with_samples(row, [repetitions])
    figures = {_FIGURES[kind]: time for kind, time in times if kind}
    return common.with_figures(row, samples=group[0][1].get("repetitions") or None, **figures)
