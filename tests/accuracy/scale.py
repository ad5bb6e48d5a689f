"""What large results cost to compare and to save. Run it on an otherwise idle machine; see docs/accuracy.md."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import perfkit
from perfkit.results import file
from perfkit.results.loading import load

TEMPLATE = Path(__file__).parents[1] / "fixtures/format-1/result.json"
WITH_PEAK_MEMORY = """
import atexit, sys
from perfkit.cli.app import main
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr))
main()
"""


def synthesise(rows, path, seed):
    """A result with that many rows, each of 10 processes with 32 samples, as `run` gives by default."""
    result, rng = load(TEMPLATE), np.random.default_rng(seed)
    row, block = result.rows[0], result.blocks[result.rows[0].case][0]
    times = (1e-3 * np.exp(rng.normal(0, 0.05, (rows, 10, 32)))).tolist()

    def controls():
        return {name: seconds * rng.lognormal(0, 0.05) for name, seconds in block.controls.items()}

    result.rows = [
        replace(
            row,
            case=f"scale[n={n}]",
            params={"n": n},
            processes=[replace(row.processes[0], values=v, block=i) for i, v in enumerate(own)],
        )
        for n, own in enumerate(times)
    ]
    result.blocks = {
        row.case: [replace(block, index=i, rounds=" ".join("0" * 32), controls=controls()) for i in range(10)]
        for row in result.rows
    }
    file.save(result, path)
    return path


def command(*arguments):
    """Its seconds and peak megabytes."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", WITH_PEAK_MEMORY, *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        check=True,
    )
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024


def parse(paths):
    start = time.perf_counter()
    for path in paths:
        json.loads(path.read_bytes())
    return time.perf_counter() - start


def comparing(folder):
    files = {
        rows: [synthesise(rows, folder / f"{rows}-{seed}.json", seed) for seed in (0, 1)] for rows in (1, 1000, 10_000)
    }
    trials = [
        (parse(files[1000]), *(command("compare", *files[n], "--format", "json") for n in (1, 1000))) for _ in range(5)
    ]
    parsing, start_up, thousand = map(min, zip(*trials, strict=True))
    large = command("compare", *files[10_000], "--format", "json")
    print(f"start-up {start_up[0]:.2f} s; parsing two results of 1,000 rows {parsing:.2f} s")
    multiple = (thousand[0] - start_up[0]) / parsing
    print(f"comparing them {thousand[0]:.2f} s and {thousand[1]:.0f} MB: {multiple:.1f}× parsing, plus start-up")
    print(f"10,000 rows: {large[0] / thousand[0]:.1f}× the time and {large[1] / thousand[1]:.1f}× the memory")


def saving(folder):
    suite = folder / "suite.toml"
    suite.write_text(f'[benchmarks.a]\nparams.n = {list(range(1000))}\nrun = "pass"')
    real, spent = file.save, []

    def timed(*arguments):
        start = time.perf_counter()
        real(*arguments)
        spent.append(time.perf_counter() - start)

    file.save, start = timed, time.perf_counter()
    perfkit.run(suite, output=folder / "run.json", blocks=1, soak=0)
    whole = time.perf_counter() - start
    print(f"a run of 1,000 rows took {whole:.0f} s, of which {len(spent)} saves took {sum(spent) / whole:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["comparing", "saving"])
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as scratch:
        for experiment in (comparing, saving):
            if only in (None, experiment.__name__):
                experiment(Path(scratch))
