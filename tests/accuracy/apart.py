"""Record the same work several times, and count what `compare` says of each pair. See docs/comparing-runs.md.

Half of the recordings are made beside the neighbour, and half have 25% more work. They are kept, so a second call with
the same --output only judges them again. pytest-benchmark must be installed.
"""

import argparse
import itertools
from pathlib import Path

from peers import python
from run import CONDITIONS, machine_in
from workloads import CASES, plant, suite_text

from perfkit.commands.baseline import thinned
from perfkit.judge.comparison import compare
from perfkit.results.loading import load

PLANTED = 25
# Importing torch for every recording would take much of the time.
WORK = [case for case in CASES if case[0] != "torch_layer"]


def record_perfkit(folder):
    (folder / "perfkit.toml").write_text(suite_text(WORK))
    python(folder, "-m", "perfkit", "run", "-o", "unfinished.json", "--force")
    (folder / "unfinished.json").rename(folder / "perfkit.json")


def record_pytest(folder):
    """Saved without raw data, as pytest-benchmark does by default, but for less than its usual second a test."""
    tests = (f"def test_{kind}_{size}(benchmark):\n    benchmark(planted.{kind}({size}))\n" for kind, size in WORK)
    (folder / "test_work.py").write_text("import planted\n" + "".join(tests))
    (folder / "pytest.ini").write_text("")
    python(folder, "-m", "pytest", "-q", "--benchmark-autosave", "--benchmark-max-time=0.3")
    max(folder.glob(".benchmarks/*/*.json")).rename(folder / "pytest.json")


def record(output, repeats, tools):
    for repeat, percent, condition in itertools.product(range(repeats), (0, PLANTED), CONDITIONS):
        folder = output / f"{percent}-{condition}-{repeat}"
        for tool in tools:
            if not (folder / f"{tool}.json").exists():
                with machine_in(condition):
                    {"perfkit": record_perfkit, "pytest": record_pytest}[tool](plant(folder, percent))


def report(title, output, name, prepare_base=lambda result: result):
    plain, planted = ([load(path) for path in sorted(output.glob(f"{n}-*/{name}"))] for n in (0, PLANTED))
    identical = [*itertools.combinations(plain, 2), *itertools.combinations(planted, 2)]
    slowed = list(itertools.product(plain, planted))
    if not identical:
        return

    def share(label, pairs, threshold, *wanted):
        verdicts = [row.verdict for base, new in pairs for row in compare(prepare_base(base), new, threshold).rows]
        count = sum(verdict in wanted for verdict in verdicts)
        print(f"| {title} | {label} | {count} of {len(verdicts)} | {count / len(verdicts):.1%} |")

    share("identical rows called changed", identical, None, "slower", "faster")
    share(f"+{PLANTED}% found, at the default threshold", slowed, None, "slower")
    share("identical rows `same` at the 20% threshold", identical, 0.2, "same")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=lambda text: Path(text).resolve(), default="perfkit-results/apart")
    parser.add_argument("--repeats", type=int, default=2, help="of the four kinds of recording")
    parser.add_argument("--tools", nargs="*", choices=("perfkit", "pytest"), default=("perfkit", "pytest"))
    arguments = parser.parse_args()
    record(arguments.output, arguments.repeats, arguments.tools)
    print("| Files | Figure | Rows | Share |\n|---|---|--:|--:|")
    report("two runs", arguments.output, "perfkit.json")
    report("a baseline and a run", arguments.output, "perfkit.json", thinned)
    report("pytest-benchmark's quartiles", arguments.output, "pytest.json")
