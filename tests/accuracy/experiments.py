"""perfkit's trials. Each yields the rows' verdicts and the wall time of the real command."""

import io
import json
import subprocess
import tarfile
from pathlib import Path

from peers import python
from workloads import BUDGETS, THRESHOLDS, plant, suite_text

RELEASE = "08c4e73"
_KEPT = ("case", "verdict", "ratio", "ratio_low", "ratio_high")


def _rows(output):
    rows = json.loads(output)["rows"]
    return [{key: row[key] for key in _KEPT} | {"blocks": row["new"]["processes"]} for row in rows]


def paired(cases, scratch, percent, threshold=None, budget=None, flags=(), path=None):
    threshold = threshold or THRESHOLDS[percent]
    work = scratch / "work"
    work.mkdir()
    (work / "perfkit.toml").write_text(suite_text(cases))
    sides = plant(scratch / "base", 0), plant(scratch / "next", percent)
    options = ("--threshold", f"{threshold}%", "--format", "json", "-o", "out", *flags)
    if budget := budget or BUDGETS.get(threshold):
        options += ("--budget", budget * len(cases))
    output, seconds = python(work, "-m", "perfkit", "ab", *sides, *options, path=path)
    yield {"percent": percent, "threshold": threshold, "seconds": seconds, "rows": _rows(output)}


def released(cases, scratch, percent):
    """The same, with the latest release from this repository's history."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "perfkit"], cwd=Path(__file__).parents[2])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch / "release", filter="data")
    python(scratch, "-m", "compileall", "-q", "release")
    return paired(cases, scratch, percent, path=scratch / "release")
