"""Replay real commits that should change neither behaviour nor speed, under the default gate. See docs/accuracy.md.

The commits were chosen by their messages, before any was measured. Each is checked out in its clone.
The older commits of pint need `numpy<2`, `flexparser<0.4` and `appdirs`. A headline of `no timings` shows nothing.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from run import machine_in

# For each project: its suite, the number of shards that leaves about four cases, and the commits.
PROJECTS = {
    "packaging": ("asv.conf.json", 7, "f8630ea2 ef91ddbe 4794f1c9 3c6e2aab c5675838 d1ebe59d 5d3d1645 668da866"),
    "cattrs": ("bench", 25, "34ff1fd 01e2224 456c749 8447125 d5e455a 25d15d6 aec154c d1368b2 0cdb540"),
    "pint": (
        "pint/testsuite/benchmarks",
        110,
        "1b5689d8 1e5f0c75 415fcef0 3cbf3ddd cbe8077e cf26a010 3b1170c8 bdf7d7bb 1a87ce43",
    ),
    "graphql-core": (
        "tests/benchmarks",
        7,
        "d21f79b3 f2c37deb 4474c9fb 352679ce adfccc60 04fc689f a1d507f9 168d3bb0 c947fb7b b1c9c7ae c7bba732 be5da5ff "
        "2c169daf 53aa07bd",
    ),
}


def replay(clone, suite, shards, commits):
    for number, commit in enumerate(commits.split(), start=1):
        subprocess.run(["git", "checkout", "-q", commit], cwd=clone, check=True)
        flags = ["--suite", suite, "--shard", f"{number % shards + 1}/{shards}", "--gate"]
        start, command = time.perf_counter(), [sys.executable, "-m", "perfkit", "ab", "HEAD~", "HEAD", *flags]
        done = subprocess.run(command, cwd=clone, capture_output=True, text=True)
        headline = done.stdout.partition("\n")[0]
        print(
            f"{clone.name} {commit}: exit {done.returncode}, {time.perf_counter() - start:.0f} s, {headline}",
            flush=True,
        )
        if done.returncode:
            print(done.stdout, done.stderr[-1500:], flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", nargs="+", type=Path, help=f"folders that are named one of {', '.join(PROJECTS)}")
    parser.add_argument("--machine", choices=["idle", "neighbour"], default="idle")
    arguments = parser.parse_args()
    with machine_in(arguments.machine):
        for clone in arguments.clones:
            replay(clone, *PROJECTS[clone.name])
