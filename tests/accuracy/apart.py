"""Record the same work several times, and count what `compare` says of each pair. See docs/accuracy.md.

The recordings are kept. A second call with more --repeats adds to them, so that they can be spread over time.
"""

import argparse
import itertools
import os
from pathlib import Path

from peers import python
from run import machine_in
from workloads import CASES, HELD_OUT, plant, suite_text

from perfkit.judge.comparison import compare
from perfkit.results.loading import load
from perfkit.results.thinning import thinned

PLANTED = 25
# Importing torch for every recording would take much of the time.
_WITHOUT_TORCH = [case for case in CASES if case[0] != "torch_layer"]
WORK = {
    "held-out": _WITHOUT_TORCH[::2],
    "tuned-on": [*_WITHOUT_TORCH[1::2], *HELD_OUT[:-1], ("memory_bound", 8000), ("writing", 4096)],
}
# The last one shares the CPU of the code being timed.
CONDITIONS = ("idle", "cpu", "memory", "cpu_1")


def record(output, repeats, work):
    os.environ["PERFKIT_CACHE_DIR"] = str(output / "cache")
    for repeat in range(repeats):
        for percent, condition in [(0, "idle"), (PLANTED, "idle"), (0, CONDITIONS[1 + repeat % 3])]:
            folder = output / f"{percent}-{condition}-{repeat}"
            if not (folder / "perfkit.json").exists():
                (plant(folder, percent) / "perfkit.toml").write_text(suite_text(work))
                with machine_in(condition):
                    python(folder, "-m", "perfkit", "run", "-o", "unfinished.json", "--force")
                (folder / "unfinished.json").rename(folder / "perfkit.json")


def report(title, output, prepare_base=lambda result: result):
    def recorded(percent, condition):
        results = [load(path) for path in sorted(output.glob(f"{percent}-{condition}-*/perfkit.json"))]
        for row in (row for result in results for row in result.rows):
            row.footprint = None  # a row that is known to run the same code is never called changed
        return results

    def share(label, pairs, threshold, *wanted):
        verdicts = [row.verdict for base, new in pairs for row in compare(prepare_base(base), new, threshold).rows]
        print(f"| {title} | {label} | {sum(verdict in wanted for verdict in verdicts)} of {len(verdicts)} |")

    def identical(*groups):
        return [pair for group in groups for pair in itertools.combinations(group, 2)]

    plain, planted = recorded(0, "idle"), recorded(PLANTED, "idle")
    everything = [*plain, *(result for condition in CONDITIONS[1:] for result in recorded(0, condition))]
    share("identical rows called changed", identical(everything, planted), None, "slower", "faster")
    share(f"+{PLANTED}% found", itertools.product(everything, planted), None, "slower")
    share("identical rows `same` at 20%", identical(everything, planted), 0.2, "same")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=lambda text: Path(text).resolve(), default="perfkit-results/apart")
    parser.add_argument("--repeats", type=int, default=6, help="each makes three recordings")
    parser.add_argument("--work", choices=WORK, default="held-out")
    arguments = parser.parse_args()
    record(arguments.output, arguments.repeats, WORK[arguments.work])
    print("| Files | Figure | Count |\n|---|---|--:|")
    report("two runs", arguments.output)
    report("a baseline and a run", arguments.output, thinned)
