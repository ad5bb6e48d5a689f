"""Whether the engine's times can be believed. Run it on an otherwise idle machine; see docs/accuracy.md."""

import argparse
import statistics
import tempfile
from pathlib import Path

import perfkit

# One loop, under timeit in a bare interpreter and in a worker, which take turns.
TIMEIT = r"""
[benchmarks.loop]
setup.timeit = '''
import subprocess, sys
loop = "total = 0\nfor i in range(2500): total += i"
code = f"import sys, timeit\nt = timeit.Timer({loop!r})\nfor _ in sys.stdin: t.timeit(40); print(flush=True)"
bare = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
'''
run.timeit = "bare.stdin.write(b'\\n'); bare.stdout.read(1)"
run.perfkit = "for _ in range(40):\n    total = 0\n    for i in range(2500): total += i"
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
        return perfkit.run(path, **{"blocks": 2} | options).rows


def alternate(title, first, second, times):
    pairs = [(first(), second()) for _ in range(times)]
    ratios = sorted(after / before for before, after in pairs)
    before, after = (statistics.median(side) for side in zip(*pairs, strict=True))
    print(f"{title}: {before:.3g} s, then {after:.3g} s; ratio {statistics.median(ratios):.3f}", end=" ")
    print(f"({ratios[0]:.2f} to {ratios[-1]:.2f} over {times} alternations)", flush=True)


def against_timeit():
    row = measure(TIMEIT, blocks=20, rounds=12, soak=0)[1]
    print("perfkit over timeit: {ratio:.3f} [{ratio_low:.3f}, {ratio_high:.3f}]".format(**row), flush=True)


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
    against_timeit()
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
