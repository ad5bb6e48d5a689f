"""Whether the engine's times can be believed. Run it on an otherwise idle machine; see docs/accuracy.md."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import perfkit

STATEMENTS = {"pass": "pass", "loop": "total = 0\nfor i in range(2500): total += i"}
TIMEIT = """
import os, statistics, sys, timeit
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
timer = timeit.Timer(sys.argv[1])
loops = max(1, round(0.005 / (timer.timeit(100) / 100)))
print(statistics.median(timer.repeat(40, loops)) / loops)
"""
MATMUL = """
[benchmarks.matmul]
threads = 2
inputs.a = "rng.random((384, 384))"
run = { first = "a @ a", second = "a @ a" }
"""
ORDER = """
[benchmarks.large]
run = "np.ones(2**21)"
[benchmarks.small]
inputs.x = "rng.random(2**17)"
run = "(x * 2 + x * 3) * (x + 1)"
"""


def measure(suite, **options):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "suite.toml")).write_text(suite)
        return perfkit.run(path, blocks=2, **options).rows


def alternate(title, first, second, times):
    pairs = [(first(), second()) for _ in range(times)]
    ratios = sorted(after / before for before, after in pairs)
    before, after = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(f"{title}: {before:.3g} s, then {after:.3g} s; ratio {statistics.median(ratios):.3f}", end=" ")
    print(f"({ratios[0]:.2f} to {ratios[-1]:.2f} over {times} alternations)", flush=True)


def against_timeit(name, statement, times):
    alternate(
        f"timeit, then perfkit, on {name}",
        lambda: float(subprocess.check_output([sys.executable, "-c", TIMEIT, statement])),
        lambda: measure(f"[benchmarks.a]\nrun = '''{statement}'''")[0]["median"],
        times,
    )


def known_change(suite, runs):
    """The suite has candidates `twin`, the same as its reference, and `more`, which does 3% more work."""
    results = [perfkit.run(suite, threshold="1%").rows for _ in range(runs)]
    more = [row["verdict"] for rows in results for row in rows if row["candidate"] == "more"]
    twins = [[row["verdict"] for row in rows if row["candidate"] == "twin"] for rows in results]
    print(f"`more` was slower in {more.count('slower')} of {len(more)} rows")
    print(f"`twin` was called changed in {sum('slower' in run or 'faster' in run for run in twins)} of {runs} runs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--alternations", type=int, default=9)
    parser.add_argument("--known-change", metavar="SUITE", help=known_change.__doc__.replace("%", "%%"))
    arguments = parser.parse_args()
    for item in STATEMENTS.items():
        against_timeit(*item, arguments.alternations)
    alternate(
        "a matmul on two threads alone, then beside a second candidate",
        lambda: measure(MATMUL, candidates="first")[0]["median"],
        lambda: measure(MATMUL)[0]["median"],
        arguments.alternations,
    )
    alternate(
        "a case alone, then after one that allocates much",
        lambda: measure(ORDER, patterns="small")[0]["median"],
        lambda: measure(ORDER)[1]["median"],
        arguments.alternations,
    )
    if arguments.known_change:
        known_change(arguments.known_change, runs=20)
