"""perfkit's own file: a pyperf suite, with everything else under the key `perfkit`."""

import functools
import json
import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

from perfkit._errors import PerfkitError
from perfkit._files import write_atomically
from perfkit.results.masking import mask_document
from perfkit.results.migration import FORMAT, migrate
from perfkit.results.model import Result, Status
from perfkit.results.plan import Plan
from perfkit.results.readers.common import Malformed, check_times


@functools.cache
def _adapter() -> TypeAdapter[Result]:
    return TypeAdapter(Result)


def ending_of(path: Path) -> str:
    """Return the ending that names a file's format. A version or a temporary name's random part is not one."""
    found = re.search(r"(?<=.)\.[a-z]{1,8}$", path.name.lower().removesuffix(".gz"))
    return found[0] if found else ".json"


def require_json_name(path: Path) -> None:
    if (ending := ending_of(path)) != ".json":
        hint = "end the name in .json or .json.gz; `perfkit show --format` or `save()` makes a report from it"
        raise PerfkitError(f"{path}: a result is saved as JSON, and not as {ending}", hint)


def save(result: Result, path: Path) -> None:
    write_atomically(path, json.dumps(to_document(result), allow_nan=False, separators=(",", ":")) + "\n")


def to_document(result: Result) -> dict[str, Any]:
    own = mask_document(_adapter().dump_python(result))
    metadata = own.pop("pyperf_metadata")
    benchmarks = []
    for stored in own["rows"]:
        del stored["reported"]
        stored["plan"] = {key: value for key, value in stored["plan"].items() if value != getattr(Plan(), key)}
        for process in stored["processes"]:
            for key in ("metrics", "lost"):
                if not process[key]:
                    del process[key]
        if stored["status"] != Status.OK or not stored["processes"]:
            continue  # pyperf has no place for these, so their samples stay with the row
        runs = []
        for process in stored["processes"]:
            loops = process.pop("loops")
            run = {"values": process.pop("values"), "metadata": {"loops": loops}}
            if warmups := process.pop("warmups"):
                run["warmups"] = [[loops, value] for value in warmups]
            runs.append(run)
        benchmarks.append({"metadata": {"name": f"{stored['case']}/{stored['candidate']}"}, "runs": runs})
    return {
        "version": "1.0",
        "metadata": metadata | {"unit": "second"},
        "perfkit": {"format": FORMAT, **own},
        "benchmarks": benchmarks,
    }


def recognises(document: dict[str, Any]) -> bool:
    return "perfkit" in document


def read(document: dict[str, Any]) -> Result:
    own = document["perfkit"]
    number = own["format"]
    if type(number) is not int or number < 1:
        raise Malformed("perfkit.format", f"{number!r} is not a format number")
    if number > FORMAT:
        raise Malformed(
            "perfkit.format", f"format {number} is newer than this perfkit reads ({FORMAT}); upgrade perfkit"
        )
    migrate(document)
    runs_by_name = {benchmark["metadata"]["name"]: benchmark["runs"] for benchmark in document["benchmarks"]}
    for index, row in enumerate(own["rows"]):
        if row["status"] != Status.OK or (not row["processes"] and row.get("metrics")):
            continue
        name = f"{row['case']}/{row['candidate']}"
        runs = runs_by_name.get(name)
        if not runs or len(runs) != len(row["processes"]):
            raise Malformed(f"perfkit.rows[{index}]", f"the runs of {name} under `benchmarks` do not match this row")
        for process, run in zip(row["processes"], runs, strict=True):
            process["values"] = check_times(run["values"], name)
            process["loops"] = run["metadata"]["loops"]
            process["warmups"] = [value for _, value in run.get("warmups", ())]
    own["pyperf_metadata"] = {key: value for key, value in document.get("metadata", {}).items() if key != "unit"}
    _Machine.model_validate(own.get("machine", {}))
    result = _adapter().validate_python(own)
    _check_ranges(result)
    return result


class _Machine(BaseModel):
    """The parts of a machine's description that are more than text to show."""

    gpus: list[dict[str, str | int | None]] | None = None
    libraries: dict[str, str] = {}
    environment: dict[str, str] = {}


def _check_ranges(result: Result) -> None:
    """Raise Malformed if a row appears twice, or a figure lies outside the range that the arithmetic needs."""
    if len({row.key for row in result.rows}) < len(result.rows):
        raise Malformed("perfkit.rows", "a row appears twice")
    for row in result.rows:
        if (row.threshold or 0) < 0 or min(row.work.values(), default=0) < 0:
            raise Malformed(row.name, "its threshold or its work is negative")
    if any(
        block.controls and min(block.controls.values()) <= 0 for blocks in result.blocks.values() for block in blocks
    ):
        raise Malformed("perfkit.blocks", "a control's time is not positive")
    if min(result.usual_controls.values(), default=1) <= 0:
        raise Malformed("perfkit.usual_controls", "a control's time is not positive")
    if any(min([*roof.peaks.values(), *(b.rate for b in roof.bandwidths)], default=1) <= 0 for roof in result.roofs):
        raise Malformed("perfkit.roofs", "a rate is not positive")
