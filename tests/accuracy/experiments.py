"""perfkit's trials. Each yields the rows' verdicts and the wall time of the real command."""

import itertools
import json

from peers import python
from workloads import BUDGETS, THRESHOLDS, plant, suite_text

_KEPT = ("case", "verdict", "ratio", "ratio_low", "ratio_high")


def _rows(output):
    rows = json.loads(output)["rows"]
    return [{key: row[key] for key in _KEPT} | {"blocks": row["new"]["processes"]} for row in rows]


def paired(cases, scratch, percent):
    work = scratch / "work"
    work.mkdir()
    (work / "perfkit.toml").write_text(suite_text(cases))
    sides = plant(scratch / "base", 0), plant(scratch / "next", percent)
    options = ("--threshold", f"{THRESHOLDS[percent]}%", "--format", "json", "-o", "out")
    if percent in BUDGETS:
        options += ("--budget", BUDGETS[percent] * len(cases))
    output, seconds = python(work, "-m", "perfkit", "ab", *sides, *options)
    yield {"percent": percent, "seconds": seconds, "rows": _rows(output)}


def apart(cases, scratch, percents):
    """One `perfkit run` for each percentage, and `compare` from every unplanted run to every other run."""
    runs = []
    for number, percent in enumerate(percents):
        folder = plant(scratch / str(number), percent)
        (folder / "perfkit.toml").write_text(suite_text(cases))
        runs.append((percent, folder / "result.json", python(folder, "-m", "perfkit", "run", "-o", "result.json")[1]))
    for (planted, base, first), (percent, new, second) in itertools.combinations(sorted(runs), 2):
        if planted == 0:
            output = python(scratch, "-m", "perfkit", "compare", base, new, "--format", "json")[0]
            yield {"percent": percent, "seconds": first + second, "rows": _rows(output)}
