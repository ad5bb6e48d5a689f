"""Count the CUDA contexts that bundled suites need: `contexts.py [SUITE...]`. It exits 1 if one overruns its budget.

Each suite keeps its cases and GPU candidates, but every row becomes a fixed piece of work on the simulated device.
That device has no noise, so every case ends after the fewest blocks that a run takes.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from perfkit.settings import Selection
from perfkit.suite.loading import bundled_suites, load_suite
from perfkit.suite.selection import resolve_conditions, select

# What we assume that a context costs, and the share of a budget that contexts may take.
CONTEXT_SECONDS, SHARE = 0.5, 0.5


def simulated(suite):
    """The text of a suite with one benchmark for each case, in which only the GPU rows run."""
    candidates, benchmarks = {}, []
    for case in select(suite, Selection()):
        resolved = (resolve_conditions(suite, case, entry) for entry in case.entries)
        entries = [entry for entry, skipped in resolved if not skipped and entry.program.device != "cpu"]
        for entry in entries:
            # Rows of different libraries, or with different variables, could not share a process.
            kind = json.dumps(f"{entry.program.backend} {entry.candidate.env}")
            candidates[entry.candidate.name] = f'{{ backend = "cupy", env.KIND = {kind} }}'
        # The other rows are listed too, since a process is kept for the same place in the next case.
        listed = json.dumps([entry.candidate.name for entry in case.entries])
        others = {entry.candidate.name: "{}" for entry in case.entries}
        candidates = others | candidates
        skip = f"candidate not in {[entry.candidate.name for entry in entries]}"
        table = f'{{ candidates = {listed}, skip = "{skip}", run = "xp.work(0.01)" }}'
        benchmarks.append(f"{json.dumps(case.name)} = {table}")
    declared = (f"{name} = {table}" for name, table in candidates.items())
    return "\n".join(["[candidates]", *declared, "[benchmarks]", *benchmarks])


def count(suite):
    """The number of contexts, and the rows that used them."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "perfkit.toml").write_text(simulated(suite))
        log = Path(folder, "contexts")
        variables = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent), "CONTEXT_LOG": str(log)}
        command = [sys.executable, "-m", "perfkit", "run", "--format", "json", "--budget", "60 min"]
        command += ["--rounds", "2", "--soak", "0", "--warmup-time", "1ms"]  # these do not change the count
        printed = subprocess.run(command, cwd=folder, env=variables, stdout=subprocess.PIPE, check=True).stdout
        return len(log.read_text().split()), [row for row in json.loads(printed)["rows"] if row["status"] != "skipped"]


def main():
    print("| Suite | GPU rows | Without a verdict | Contexts | Their seconds | Budget |\n|---|---|---|---|---|---|")
    fits = True
    for suite in map(load_suite, sys.argv[1:] or sorted(bundled_suites())):
        contexts, rows = count(suite)
        unsettled = sum(row["status"] != "ok" or row["verdict"] == "inconclusive" for row in rows)
        seconds = contexts * CONTEXT_SECONDS
        figures = " | ".join(f"{figure:g}" for figure in (len(rows), unsettled, contexts, seconds, suite.budget))
        print(f"| `{suite.name}` | {figures} |", flush=True)
        fits &= not unsettled and seconds <= SHARE * suite.budget
    return int(not fits)


if __name__ == "__main__":
    sys.exit(main())
