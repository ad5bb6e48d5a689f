"""Plant a slowdown of 10% in one of 256 commits, and count how often `perfkit bisect` and `asv find` name it.

Both run beside the neighbour. Each trial takes another workload and another commit.
"""

import argparse
import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy
from peers import python
from run import CONDITIONS, machine_in
from workloads import CASES, plant, suite_text

COMMITS, PERCENT = 256, 10
# Importing torch would take most of a trial.
WORKLOADS = [case for case in CASES if case[0] != "torch_layer"]


def git(folder, *arguments, text=None):
    return subprocess.check_output(["git", *arguments], cwd=folder, input=text, text=True)


def make_history(folder, culprit):
    """The hashes of a first commit and of 256 more. Every one changes the package, and one slows it down."""
    sources = {path.relative_to(folder).as_posix(): path.read_text() for path in plant(folder, 0).rglob("*.py")}
    source = sources["planted/__init__.py"]
    stream = []
    for number in range(COMMITS + 1):
        amount = f"UNITS = {100 + PERCENT * (number >= culprit)}\n"
        files = sources | {"planted/__init__.py": f"{source}\nREVISION = {number}\n", "planted/amount.py": amount}
        stream.append(f"commit refs/heads/main\ncommitter accuracy <accuracy@example.invalid> {10**9 + number} +0000\n")
        stream.append(f"data <<END\nchange {number}\nEND\n")
        stream += [f"M 100644 inline {name}\ndata {len(text.encode())}\n{text}\n" for name, text in files.items()]
    git(folder, "init", "-q", "-b", "main")
    git(folder, "fast-import", "--quiet", text="".join(stream))
    git(folder, "reset", "-q", "--hard")
    return git(folder, "rev-list", "--reverse", "main").split()


def perfkit(folder, case, commits):
    """The commits that it names, its seconds, and those of one `ab` between the ends."""
    (folder / "perfkit.toml").write_text(suite_text([case]))
    one_ab = python(folder, "-m", "perfkit", "ab", commits[0], commits[-1], "-o", folder.parent / "ab", "--force")[1]
    output, seconds = python(folder, "-m", "perfkit", "bisect", commits[0], "--format", "json")
    return [step["commit"] for step in json.loads(output)["rows"][0]["steps"]], seconds, one_ab


def asv_find(folder, case, commits):
    """Installing a commit only copies the package, and the time to make asv's environment is left out."""
    scratch, (kind, size) = folder.parent, case
    (folder / "benchmarks").mkdir()
    (folder / "benchmarks" / "__init__.py").write_text(
        f"import planted\nclass Work:\n    def setup(self): self.call = planted.{kind}({size})\n"
        "    def time_call(self): self.call()\n"
    )
    site = f"{{env_dir}}/lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
    libraries = " ".join(map(str, Path(numpy.__file__).parents[1].glob("numpy*")))
    copy, link, remove = map(shutil.which, ("cp", "ln", "rm"))
    config = {
        "version": 1,
        "project": "planted",
        "repo": str(folder),
        "branches": ["main"],
        "environment_type": "virtualenv",
        "benchmark_dir": str(folder / "benchmarks"),
        "env_dir": str(scratch / "asv-environments"),
        "results_dir": str(folder / "asv-results"),
        "build_command": [],
        "install_command": [f"{copy} -r {{build_dir}}/planted {site}", f"{link} -sf {libraries} {site}"],
        "uninstall_command": [f"{remove} -rf {site}/planted"],
    }
    (scratch / "asv.conf.json").write_text(json.dumps(config))
    for clone in scratch.glob("asv-environments/*/project"):  # the last trial's
        shutil.rmtree(clone)
    python(scratch, "-m", "asv", "check")  # this makes the environment
    with mock.patch.dict(os.environ, HOME=str(scratch)):  # where asv keeps its machine file
        python(scratch, "-m", "asv", "machine", "--yes")
        output, seconds = python(scratch, "-m", "asv", "find", f"{commits[0]}..main", "time_call")
    found = re.search(r"Greatest regression found: (\w+)", output)
    return [commit for commit in commits if found and commit.startswith(found[1])], seconds


def outcome(named, culprit):
    return "undecided" if not named else "right" if named == [culprit] else "wrong"


def main(options):
    rng, counts, multiples, asv_seconds = random.Random(options.seed), {"perfkit": Counter(), "asv": Counter()}, [], []
    cases = rng.sample(WORKLOADS, len(WORKLOADS))
    with tempfile.TemporaryDirectory() as scratch, machine_in(options.condition):
        for trial in range(options.trials):
            case, place, folder = cases[trial % len(cases)], rng.randint(2, COMMITS), Path(scratch, f"trial{trial}")
            commits = make_history(folder, place)
            named, seconds, one_ab = perfkit(folder, case, commits)
            counts["perfkit"][said := outcome(named, commits[place])] += 1
            multiples.append(seconds / one_ab)
            line = f"{case[0]}[{case[1]}] at {place}: perfkit {said} in {seconds:.1f} s, {multiples[-1]:.1f} times `ab`"
            if trial < options.asv_trials:
                named, seconds = asv_find(folder, case, commits)
                counts["asv"][said := outcome(named, commits[place])] += 1
                asv_seconds.append(seconds)
                line += f"; asv find {said} in {seconds:.1f} s"
            print(line, flush=True)
    print(f"perfkit: {dict(counts['perfkit'])}; median {statistics.median(multiples):.1f} times one `ab`")
    if asv_seconds:
        print(f"asv find: {dict(counts['asv'])}; median {statistics.median(asv_seconds):.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--asv-trials", type=int, default=20, help="how many of the trials asv takes part in")
    parser.add_argument("--condition", choices=CONDITIONS, default="neighbour")
    parser.add_argument("--seed", type=int, default=0)
    main(parser.parse_args())
