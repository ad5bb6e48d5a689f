"""Plant known slowdowns, and count what perfkit and its peers say of them. See docs/accuracy.md.

Trials are saved as they end, so a second call with the same --output goes on where the first stopped.
"""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import experiments
import peers
from workloads import CASES, THRESHOLDS, every_fourth, quarter

TOOLS = ("perfkit", "perfkit, 20 cases", "perfkit, recorded apart", "pyperf", "pytest-benchmark", "asv")
CONDITIONS = ("idle", "neighbour")


def plan(runs, suite_runs):
    """(tool, name, function, cases, percentages) of every experiment."""
    for turn in range(runs):
        for percent in THRESHOLDS:
            yield "perfkit", f"{turn}-{percent}", experiments.paired, quarter(turn), percent
    for turn in range(suite_runs):
        for place, percent in enumerate(THRESHOLDS):
            yield "perfkit, 20 cases", f"{turn}-{percent}", experiments.paired, CASES, percent
            # pyperf needs 25 minutes for two runs of the suite, so the four slowdowns share its cases out.
            yield "pyperf", f"{turn}-{percent}", peers.pyperf, every_fourth(turn + place), [percent]
        yield "pytest-benchmark", f"{turn}", peers.pytest_benchmark, CASES, list(THRESHOLDS)
        yield "asv", f"{turn}", peers.asv, CASES, list(THRESHOLDS)
    for turn in range(max(1, runs // 5)):
        yield "perfkit, recorded apart", f"{turn}", experiments.apart, quarter(turn), (0, 50, 0, 0, 50, 0)


@contextlib.contextmanager
def machine_in(condition):
    command = [sys.executable, Path(__file__).with_name("neighbour.py")]
    neighbour = subprocess.Popen(command, env=os.environ | peers.ONE_THREAD) if condition == "neighbour" else None
    try:
        yield
    finally:
        if neighbour:
            neighbour.kill()
            neighbour.wait()


def measure(options):
    for tool, name, function, cases, percents in plan(options.runs, options.suite_runs):
        for condition in CONDITIONS:
            scratch = options.output / condition / "".join(filter(str.isalnum, tool)) / name
            if tool not in options.tools or (scratch / "trials.json").exists():
                continue
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir(parents=True)
            with machine_in(condition):
                trials = [
                    {"tool": tool, "condition": condition, **trial} for trial in function(cases, scratch, percents)
                ]
            (scratch / "trials.json").write_text(json.dumps(trials))
            print(f"{tool}: {name}, {condition}", file=sys.stderr)


def summarise(trials):
    percent = trials[0]["percent"]
    rows = [row for trial in trials for row in trial["rows"]]

    def count(*verdicts):
        return sum(row["verdict"] in verdicts for row in rows)

    alarmed = sum(any(row["verdict"] in ("slower", "faster") for row in trial["rows"]) for trial in trials)
    bounded = [row for row in rows if row.get("ratio_low")]
    covered = sum(row["ratio_low"] <= 1 + percent / 100 <= row["ratio_high"] for row in bounded)
    return [
        f"+{percent}%",
        len(trials),
        len(rows),
        *(count(verdict) for verdict in ("slower", "faster", "same", "inconclusive")),
        "" if percent else alarmed,
        f"{covered / len(bounded):.0%}" if bounded else "",
        f"{statistics.mean(trial['seconds'] / len(trial['rows']) for trial in trials):.1f}",
    ]


def report(output):
    trials = [trial for path in output.glob("*/*/*/trials.json") for trial in json.loads(path.read_text())]
    titles = "Tool|Planted|Runs|Rows|Slower|Faster|Same|Inconclusive|Runs with a false alarm|Coverage|Seconds a case"
    for condition in CONDITIONS:
        print(f"\n### {condition}\n\n| {titles.replace('|', ' | ')} |\n|---|{'--:|' * titles.count('|')}")
        for tool in TOOLS:
            own = [trial for trial in trials if (trial["tool"], trial["condition"]) == (tool, condition)]
            for percent in sorted({trial["percent"] for trial in own}):
                cells = [tool, *summarise([trial for trial in own if trial["percent"] == percent])]
                print("| " + " | ".join(map(str, cells)) + " |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=lambda text: Path(text).resolve(), default="perfkit-results/accuracy")
    parser.add_argument("--runs", type=int, default=20, help="perfkit's runs for each slowdown and condition")
    parser.add_argument("--suite-runs", type=int, default=1, help="every tool's runs of all 20 cases")
    parser.add_argument("--tools", nargs="*", choices=TOOLS, default=TOOLS, help="with none, only print the tables")
    arguments = parser.parse_args()
    measure(arguments)
    report(arguments.output)
