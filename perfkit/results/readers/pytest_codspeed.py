"""pytest-codspeed's walltime mode: statistics in nanoseconds, from one process, and never samples."""

from typing import Any

from perfkit.results.model import Result
from perfkit.results.readers import common
from perfkit.results.readers.common import Malformed

WALLTIME = "run it with --codspeed --codspeed-mode=walltime, and name the file that it saves under .codspeed/"
_FIGURES = ("median", "mean", "stdev", "min", "max", "q1", "q3")
_PER_ROUND = ("3.0.", "3.1.")  # These versions save the time of a round, and later ones that of a call.


def recognises(document: dict[str, Any]) -> bool:
    creator = document.get("creator")
    return isinstance(creator, dict) and creator.get("name") == "pytest-codspeed"


def read(document: dict[str, Any]) -> Result:
    if document["instrument"]["type"] != "walltime":
        raise Malformed("pytest-codspeed", f"only its walltime mode saves times; {WALLTIME}")
    python = document.get("python") or {}
    build = python.get("sysconfig") or {}
    result = Result(tool="pytest-codspeed")
    result.machine = common.machine(python=build.get("py_version"), platform=build.get("HOST_GNU_TYPE"))
    result.machine["libraries"] = {name: str(version) for name, version in (python.get("dependencies") or {}).items()}
    per_round = document["creator"]["version"].startswith(_PER_ROUND)
    for benchmark in document["benchmarks"]:
        row, stats = common.named(benchmark["uri"]), benchmark["stats"]
        calls = stats["iter_per_round"]
        unit = 1e-9 / calls if per_round else 1e-9
        figures = {name: stats[f"{name}_ns"] for name in _FIGURES}
        # The quartiles of two rounds are extrapolated, even to below zero.
        figures |= {"q1": max(figures["q1"], figures["min"]), "q3": min(figures["q3"], figures["max"])}
        # `rounds` is what was planned, and a benchmark that runs out of time stops sooner.
        rounds, a_round = stats["rounds"], figures["mean"] * unit * calls
        if a_round > 0:
            rounds = min(rounds, max(1, round(stats["total_time"] / a_round)))
        result.rows.append(common.with_figures(row, unit, samples=rounds, **figures))
    return result
