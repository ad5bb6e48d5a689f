"""Count the CUDA contexts that bundled suites need: `contexts.py [SUITE...]`. It exits 1 if one overruns its budget.

Each suite keeps its cases and GPU candidates, but every row becomes a fixed piece of work on the simulated device.
That device has no noise, so the count is the one for the first verdicts; each further block adds to it.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from perfkit.results.model import Selection
from perfkit.suite.loading import bundled_suites, load_suite
from perfkit.suite.selection import resolve_conditions, select

# What we assume that a context costs, and the share of a budget that contexts may take.
CONTEXT_SECONDS, SHARE = 0.5, 0.5


def simulated(suite):
    """The text of a suite with one benchmark for each case that has GPU rows."""
    candidates, benchmarks = {}, []
    for case in select(suite, Selection()):
        resolved = (resolve_conditions(suite, case, entry) for entry in case.entries)
        entries = [entry for entry, skipped in resolved if not skipped and entry.program.device != "cpu"]
        for entry in entries:
            # Rows of different libraries, or with different variables, could not share a process.
            kind = json.dumps(f"{entry.program.backend} {entry.candidate.env}")
            candidates[entry.candidate.name] = f'{{ extends = "cupy", env.KIND = {kind} }}'
        if entries:
            names = json.dumps([entry.candidate.name for entry in entries])
            benchmarks.append(f'{json.dumps(case.name)} = {{ candidates = {names}, run = "xp.work(0.01)" }}')
    declared = (f"{name} = {table}" for name, table in candidates.items())
    return "\n".join(["[candidates]", *declared, "[benchmarks]", *benchmarks])


def count(suite):
    """The number of contexts, and the rows that used them."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "perfkit.toml").write_text(simulated(suite))
        log = Path(folder, "contexts")
        variables = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent), "CONTEXT_LOG": str(log)}
        command = [sys.executable, "-m", "perfkit", "run", "--format", "json", "--budget", "60 min"]
        printed = subprocess.run(command, cwd=folder, env=variables, stdout=subprocess.PIPE, check=True).stdout
        return len(log.read_text().split()), json.loads(printed)["rows"]


def main():
    print("| Suite | GPU rows | Without a verdict | Contexts | Their seconds | Budget |\n|---|---|---|---|---|---|")
    fits = True
    for suite in map(load_suite, sys.argv[1:] or sorted(bundled_suites())):
        contexts, rows = count(suite)
        unsettled = sum(row["status"] != "ok" or row["verdict"] == "inconclusive" for row in rows)
        seconds = contexts * CONTEXT_SECONDS
        print(
            f"| `{suite.name}` | {len(rows)} | {unsettled} | {contexts} | {seconds:g} | {suite.budget:g} |", flush=True
        )
        fits &= not unsettled and seconds <= SHARE * suite.budget
    return int(not fits)


if __name__ == "__main__":
    sys.exit(main())
