"""What `--affected` saves, and whether it misses anything.

With no arguments it times `ab` on a generated package. `--edits N` checks random edits to such a package, and
`--replay PACKAGE`, in a clone with an asv suite, checks the commits that changed that folder.
"""

import argparse
import contextlib
import functools
import io
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from perfkit.engine.affected import Change
from perfkit.engine.progress import Observer
from perfkit.engine.recording import cases_for
from perfkit.engine.state import prepare_case
from perfkit.engine.two_sides import NamedSides, blank_results, stage_sides
from perfkit.processes.workspace import Workspace
from perfkit.settings import Settings
from perfkit.suite.loading import load_suite

from helpers.cli import commit_all, git, write
from helpers.edits import edit_at_random, generate, work_done

CASES = 40
# It counts the calls and lines of each asv benchmark's set-up and call, in a process of its own, without perfkit.
COUNT = """
import importlib, json, os, sys
sys.path[:0], names = sys.argv[1:3], sys.argv[3:]
counts = {"call": 0, "line": 0}
def trace(frame, event, argument):
    if event in counts:
        counts[event] += 1
    return trace
for name in names:
    module, owner, method = name.rsplit(".", 2)
    try:
        benchmark = getattr(importlib.import_module("benchmarks." + module), owner)()
    except Exception:
        continue
    if os.fork() == 0:
        try:
            sys.settrace(trace)
            getattr(benchmark, "setup", int)()
            getattr(benchmark, method)()
            sys.settrace(None)
            print(json.dumps([name, counts]), flush=True)
        finally:
            os._exit(0)
    os.wait()
"""
# The command line with everything that makes or uses a footprint turned off.
UNTRACED = """
import perfkit.engine.affected as affected, perfkit.cli.app as app
affected.Change.describe = affected.Change.leave_out = affected.Change.__init__ = lambda *_: None
app.main()
"""


def unaffected(base, new=None):
    """All the cases, and those that `--affected` would leave out. Footprints of a single call are the smallest."""
    suite, settings, observer = load_suite(None), Settings(smoke=True), Observer()
    with Workspace() as workspace:
        suite, sides = stage_sides(suite, NamedSides(base, new), blank_results(suite, settings), workspace, observer)
        change = Change(suite, sides, settings, observer)
        cases = change.select(cases_for(suite, settings), workspace)
        runs = [prepare_case(suite, case, sides, settings, workspace.folder) for case in cases]
        change.leave_out(runs)
        return [case.name for case in cases], {run.case.name for run in runs if run.done}


def tally(totals, label, before, after, cases, skipped):
    changed = {case for case in cases if before.get(case) != after.get(case)}
    totals.update(changes=1, cases=len(cases), measured=len(cases) - len(skipped), changed=len(changed))
    totals.update(missed=len(changed & skipped), counted=len(after))
    print(label, dict(totals), *sorted(changed & skipped), flush=True)


def replay(package, count):
    benchmarks = next(path for path in map(Path, ("benchmarks/benchmarks", "benchmarks")) if path.is_dir())

    @functools.cache
    def work(tree, cases):
        with tempfile.TemporaryDirectory() as folder:
            with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(["git", "archive", tree]))) as archive:
                archive.extractall(Path(folder, Path(package).name))
            command = [sys.executable, "-B", "-P", "-c", COUNT, folder, benchmarks.resolve().parent, *cases]
            printed = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "0"})
        return dict(map(json.loads, printed.splitlines()))

    totals = Counter()
    for commit in git("log", "--first-parent", "--reverse", "--format=%h", f"-{count}", "--", package).split():
        cases, skipped = unaffected(f"git:{commit}^", f"git:{commit}")
        trees = [git("rev-parse", f"{one}:{package}") for one in (f"{commit}^", commit)]
        before, after = (work(tree, (*sorted(skipped),)) if skipped else {} for tree in trees)
        tally(totals, commit, before, after, cases, skipped)


def random_edits(count):
    totals, rng = Counter(), random.Random(1)
    cases = generate(Path(), rng, 10)
    commit_all()
    before = work_done(Path(), cases)
    for number in range(count):
        git("checkout", "-q", ".")
        edit_at_random(Path(), rng)
        tally(totals, number, before, work_done(Path(), cases), *unaffected("HEAD"))


def speed():
    def functions(edited):
        body = "def f{}():\n    return sorted(str(i * {}) for i in range(200))\n"
        write("lib.py", "".join(body.format(n, 7 + (n == edited)) for n in range(CASES + 1)))

    def seconds(*flags, program=("-m", "perfkit"), **variables):
        start = time.perf_counter()
        command = [sys.executable, *program, "ab", "HEAD", "-o", "../out", "--force", *flags]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | variables)
        return time.perf_counter() - start

    # A tenth of the cases run the first function, and none runs the last.
    tables = (f'c{n}.run = "lib.f{n * (n >= CASES // 10)}()"' for n in range(CASES))
    write("perfkit.toml", "\n".join(['[defaults]\nsetup = "import lib"\n[benchmarks]', *tables]))
    functions(None)
    commit_all()
    functions(0)
    whole, first, later = seconds(), seconds("--affected"), seconds("--affected")
    functions(CASES)
    nothing = seconds("--affected")
    # A fixed number of blocks, since noise decides how many a run takes otherwise.
    fixed, copy = ("--blocks", "3", "-k", "c1?"), Path("../untraced/perfkit")
    shutil.copytree(Path(__file__).parents[2] / "perfkit", copy)
    tracer = copy / "worker/tracing/footprints.py"
    tracer.write_text(
        f"{tracer.read_text()}\nTracer.start = lambda _: None\nTracer.footprint = lambda *_: Footprint()\n"
    )
    without = functools.partial(seconds, *fixed, program=("-c", UNTRACED), PYTHONPATH=str(copy.parent.resolve()))
    traced, untraced = map(min, zip(*((seconds(*fixed), without()) for _ in range(2)), strict=True))
    print("| Run | Seconds | Share | Target |\n|---|--:|--:|--:|")
    print(f"| the whole `ab` | {whole:.1f} | 1 | |")
    for title, taken, target in (
        ("the first `--affected`, with nothing cached", first, "0.4"),
        ("a later one", later, "0.2"),
        ("a later one, after an edit that reaches nothing", nothing, "0.05, or 3 s"),
    ):
        print(f"| {title} | {taken:.1f} | {taken / whole:.2f} | {target} |")
    print(f"| 10 cases with footprints, against none | {traced:.1f} | {traced / untraced:.2f} | 1.1 |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replay", metavar="PACKAGE")
    parser.add_argument("--commits", type=int, default=50)
    parser.add_argument("--edits", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["PERFKIT_CACHE_DIR"] = f"{scratch}/cache"
        os.mkdir(f"{scratch}/project")
        with contextlib.chdir("." if options.replay else f"{scratch}/project"):
            if options.replay:
                replay(options.replay, options.commits)
            else:
                random_edits(options.edits) if options.edits else speed()
