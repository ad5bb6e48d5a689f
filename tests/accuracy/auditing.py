"""What the second draw and the audit cost, and whether they accuse fair code. See docs/accuracy.md."""

import argparse
import contextlib
import functools
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

sys.path[:0] = [str(Path(__file__).resolve().parents[depth]) for depth in (1, 2)]

from perfkit.engine import audit  # noqa: E402

from helpers.cli import codes, perfkit  # noqa: E402
from helpers.shortcuts import FAIR, write_shortcuts  # noqa: E402

_SQUARE = "inputs.x = \"rng.standard_normal((384, 384), 'float32')\""
_LONG = 'inputs.x = "rng.standard_normal(200_000)"'
# Fair changes of several sizes, in the form of `FAIR`. The calls of the last are far shorter than a refill.
TIMED = {
    "identical": ("return np.sort(x)", "return np.sort(x)", _LONG),
    "one_product_less": ("return x @ x @ x + x @ x @ x", "return x @ (x @ x + x @ x)", _SQUARE),
    "one_sine_less": ("return np.sin(x) * np.sin(x)", "return np.square(np.sin(x))", _LONG),
    "python_loop": ("return sum([v**2 for v in x.tolist()])", "return sum([v * v for v in x.tolist()])", ""),
    "vectorised": ("return np.array([2 * v for v in x.tolist()])", "return 2 * x", ""),
}


def ab(*flags):
    start = time.perf_counter()
    rows = perfkit("ab", "base", "new", "--format", "json", *flags).json["rows"]
    return time.perf_counter() - start, rows


@contextlib.contextmanager
def timing_the_second_draw():
    """Gives the seconds of its steps. The difference between two whole runs would be mostly noise."""
    spent = []

    def timed(step, *arguments):
        start = time.perf_counter()
        try:
            return step(*arguments)
        finally:
            spent.append(time.perf_counter() - start)

    steps = {name: functools.partial(timed, getattr(audit, name)) for name in ("second_draw", "conclude")}
    with mock.patch.multiple(audit, **steps):
        yield spent


def costs(repeats):
    write_shortcuts(TIMED)
    added, multiples, ratios = [], [], {}
    for _ in range(repeats):
        with timing_the_second_draw() as spent:
            plain, plain_rows = ab()
        audited, audited_rows = ab("--audit")
        added.append(plain / (plain - sum(spent)))
        multiples.append(audited / plain)
        for is_audited, rows in enumerate((plain_rows, audited_rows)):
            for row in rows:
                ratios.setdefault((row["case"], is_audited), []).append(row["ratio"])
    yield "a run with the second draw, over one without", "1.10", f"{statistics.median(added):.2f}"
    yield "a run with `--audit`, over one without", "2", f"{statistics.median(multiples):.2f}"
    for name in TIMED:
        plain, audited = (statistics.median(ratios[name, mode]) for mode in (False, True))
        yield f"`{name}`, {plain:.3g}×: its ratio under `--audit`, over that", "0.95 to 1.05", f"{audited / plain:.2f}"


def accusations(seeds):
    write_shortcuts(FAIR)
    found = Counter()
    for _ in range(seeds):
        for row in ab("--audit", "--blocks", 1, "--soak", "0s")[1]:
            doubts = {"outputs-differ", "differs-on-other-inputs"}.intersection(codes(row))
            found[row["case"]] += row["verdict"] in ("broken", "skipped") or bool(doubts)
    names = "".join(f", {name}" for name in +found)
    yield f"fair changes that were accused, over {seeds} seeds", "0", f"{found.total()} of {seeds * len(FAIR)}{names}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    print("| Measurement | Target | Figure |\n|---|--:|--:|")
    for measure, count in ((costs, options.repeats), (accusations, options.seeds)):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for line in measure(count) if count else ():
                print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()
