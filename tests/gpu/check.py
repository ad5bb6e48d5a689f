"""Every check that needs a real GPU, the most important first. Each line goes to the report as soon as it is known.

Run it from a checkout, in an environment with perfkit's dependencies and any of a CUDA build of torch, CuPy, JAX,
Triton and nvbench's `cuda-bench`. It exits 1 if a check fails, and 2 if none could run.
"""

import argparse
import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]
sys.path.insert(0, str(REPOSITORY))

from perfkit.settings import Selection  # noqa: E402
from perfkit.suite.loading import bundled_suites, load_suite  # noqa: E402
from perfkit.suite.selection import resolve_conditions, select  # noqa: E402

AGREEMENT = 0.02
# Below this, the timers' own costs are a large part of the 2%.
SHORTEST_COMPARED = 200e-6
LIBRARIES = ("torch", "cupy", "jax")
# The steps of each copy of a kernel on the new side; the base side has 100,000.
STEPS = {"identical": 100_000, "plus_1": 101_000, "plus_3": 103_000, "edited": 150_000}
# A check yields lines of (title, outcome, details). The outcome is one of these keys.
OUTCOMES = {True: "passed", False: "**FAILED**", None: "recorded", "skipped": "skipped"}


class Runner:
    """Starts the commands of the checks, with their files in one temporary folder."""

    def __init__(self, options, folder):
        self.libraries, self.suites, self.folder = options.libraries, options.suites, folder
        self.deadline = time.monotonic() + 60 * options.minutes

    def new_path(self):
        return Path(tempfile.mkdtemp(dir=self.folder), "answer.json")

    def python(self, *arguments, cwd=None, **variables):
        paths = os.pathsep.join([str(REPOSITORY), *filter(None, [os.environ.get("PYTHONPATH")])])
        command, environment = [sys.executable, *map(str, arguments)], os.environ | {"PYTHONPATH": paths} | variables
        left = self.deadline - time.monotonic()
        return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=left)

    def perfkit(self, *arguments, **options):
        """The rows of the report, each with the status and traceback that the saved result has for it."""
        done = self.python("-m", "perfkit", *arguments, "-o", path := self.new_path(), "--format", "json", **options)
        if not done.stdout:
            raise RuntimeError(done.stderr[-600:])
        saved = json.loads((path / "new.json" if path.is_dir() else path).read_text())["perfkit"]["rows"]
        ends = {(row["case"], row["candidate"]): {key: row[key] for key in ("status", "traceback")} for row in saved}
        return [row | ends[row["case"], row["candidate"]] for row in json.loads(done.stdout)["rows"]]

    def probe(self, name, library, **variables):
        done = self.python(HERE / "probes.py", path := self.new_path(), name, library, **variables)
        if not path.exists():
            raise RuntimeError(done.stderr[-600:])
        return json.loads(path.read_text())

    def choose(self, suite, tag=None):
        """The flags for the candidates whose library was asked for, or None if there are none."""
        cases = select(load_suite(str(suite)), Selection(tags=(tag,) if tag else ()))
        entries = (entry for case in cases for entry in case.entries)
        names = {e.candidate.name for e in entries if {e.program.backend, *e.program.requires} & set(self.libraries)}
        return ["--candidate", ",".join(sorted(names)), *(("--tag", tag) if tag else ())] if names else None

    def rows(self, tag, *flags):
        chosen = self.choose(HERE / "rows.toml", tag)
        return self.perfkit("run", HERE / "rows.toml", *chosen, *flags) if chosen else []

    def ab(self, *patterns):
        """Between two copies of this folder, of which one has other counts of steps in its kernels."""
        trees = self.new_path().parent
        for side in ("base", "new"):
            tree = shutil.copytree(HERE, trees / side, ignore=shutil.ignore_patterns("__pycache__"))
            copies = [("chain.cu", f"{name}.cu", steps) for name, steps in STEPS.items()]
            for source, target, steps in [*copies, ("triton_chain.py", "triton_chain.py", STEPS["edited"])]:
                text = (HERE / source).read_text()
                (tree / target).write_text(text.replace("100000", str(steps)) if side == "new" else text)
        flags = [word for pattern in patterns for word in ("-k", pattern)]
        flags += ["--suite", "changes.toml", "--budget", "40s"]
        return self.perfkit("ab", "../base", ".", *flags, cwd=tree)


def codes(row):
    return [note["code"] for note in row["notes"]]


def library_of(row):
    return row["candidate"].partition("-")[0]


def about(row, claim, holds, details=""):
    """A line about one row of a result or a comparison."""
    skipped = row["status"] == "skipped"
    notes = "; ".join([*(note["message"] for note in row["notes"]), *filter(None, [row["traceback"]])])
    return f"{row['case']}/{row['candidate']} {claim}", "skipped" if skipped else bool(holds), f"{details} {notes}"


def probed(title, answer, holds=lambda: None):
    return (title, "skipped", answer["absent"]) if "absent" in answer else (title, holds(), answer)


def rows(runner):
    """Each backend, and a kernel of one's own, gives the right result."""
    for row in runner.rows("rows", "--smoke"):
        yield about(row, "is right", row["status"] == "ok", row["runtime"])


def contexts(runner):
    """What a context costs, and a switch between processes."""
    for library in runner.libraries:
        yield probed(f"{library}: seconds to start and to reset", runner.probe("context", library))
    for library in [name for name in runner.libraries if name != "jax"][:1]:
        yield probed(f"{library}: samples after another process", runner.probe("switching", library))


def timers(runner):
    """Times agree with those of other tools."""
    found = runner.rows("timers", "--blocks", 2)
    ours = {(row["case"], library_of(row)): row["median"] for row in found if row["status"] == "ok"}
    yield from (about(row, "runs", False) for row in found if row["status"] != "ok")

    def agreement(title, mine, theirs):
        details = f"{mine * 1e6:.1f} µs against {theirs * 1e6:.1f} µs: {mine / theirs - 1:+.2%}"
        return title, theirs > SHORTEST_COMPARED and abs(mine / theirs - 1) <= AGREEMENT, details

    def against(tool, library, cache):
        theirs = runner.probe(tool, library)
        if "absent" in theirs:
            return [probed(f"{library} against {tool}", theirs)]
        title = f"{library}: {{}} against {tool}".format
        return [agreement(title(name), ours[f"{cache}[name={name}]", library], time) for name, time in theirs.items()]

    for library in dict.fromkeys(library for _, library in ours):
        yield from guarded(against, "do_bench", library, "cold")
        yield agreement(f"{library}: wall against events", ours["wall", library], ours["warm[name=matmul]", library])
        if library == "cupy":
            yield from guarded(against, "cupyx_benchmark", library, "warm")
            yield from guarded(against, "nvbench", library, "cold")


def fences(runner):
    """A missing or an extra synchronisation is noticed."""
    found = runner.rows("fences", "--blocks", 1, "--rounds", 8)
    absent = {library_of(row) for row in found if row["status"] == "skipped"}
    for row in (row for row in found if library_of(row) not in absent):
        noticed = {"synchronises", "other-streams", "unfenced"} & set(codes(row))
        if row["candidate"] == "cupy-on-the-host":
            yield about(row, "fails for its result's device", "the result is on cuda" in str(row["notes"]))
        else:
            wanted = {"waits": {"synchronises"}, "aside": {"other-streams"}, "on_the_host": {"unfenced"}}
            notes = wanted.get(row["case"], set())
            yield about(row, f"is noted as {' '.join(notes) or 'sound'}", row["status"] == "ok" and noticed == notes)


def is_waited_for(row):
    return row["status"] == "ok" and row["device"] != "cpu" and row["median"] > SHORTEST_COMPARED


def existing(runner):
    """An asv benchmark that leaves its work on the GPU is waited for, and so is a function given to `timeit`."""
    folder = runner.new_path().parent
    (folder / "benchmarks").mkdir()
    shutil.copy(HERE / "workloads.py", folder / "benchmarks/__init__.py")
    (folder / "asv.conf.json").write_text("{}")
    for library in (name for name in runner.libraries if name != "jax"):
        (folder / f"benchmarks/on_{library}.py").write_text(
            f"import {library}\nfrom . import operation\ncall = operation({library}, 'matmul')\n"
            "def time_left(): call()\ndef time_returned(): return call()\n"
        )
    for row in runner.perfkit("run", "--blocks", 1, cwd=folder):
        if any("No module named" in note["message"] for note in row["notes"]):
            row["status"] = "skipped"
        yield about(row, "is waited for", is_waited_for(row), row["median"])
    for library in (name for name in runner.libraries if name != "jax"):
        row = runner.probe("timeit", library)
        yield probed(f"{library}: timeit waits", row, lambda row=row: is_waited_for(row))


def audit(runner):
    """An audit fails work that is left on another stream, and passes streams that are joined."""
    for row in runner.rows("audit", "--audit", "--blocks", 1, "--rounds", 4):
        if all(row["params"].values()):
            is_held = row["status"] == "ok" and row["plan"]["holds_stream"] and row["cache"] == "cold"
            yield about(row, "passes, on a held stream and a cold cache", is_held and "not-audited" not in codes(row))
        else:
            yield about(row, "is wrong", "wrong-values" in codes(row))
    if "torch" in runner.libraries:
        unfair = REPOSITORY / "tests/unfair"
        flags = ["--solution", unfair / "fair.py", "--blocks", 2]
        for row in runner.perfkit("run", f"kernelbench:{unfair / 'task.py'}", *flags):
            yield about(row, "is timed on the GPU", (row["status"], row["timer"]) == ("ok", "device"))


def judged(row, verdict):
    """The ratio must also be within a third of the planted change, or within 1% if there is none."""
    truth = next((steps for name, steps in STEPS.items() if name in row["case"])) / STEPS["identical"]
    close = row["ratio"] and abs(row["ratio"] - truth) <= ((truth - 1) / 3 or 0.01)
    interval = {key: row[key] for key in ("verdict", "ratio", "ratio_low", "ratio_high")}
    return about(row, f"is {verdict}", row["verdict"] == verdict and close, interval)


def verdicts(runner):
    """Identical kernels are `same`, and a planted 1% and 3% are found."""
    for row in runner.ab("identical", "planted") if "cupy" in runner.libraries else ():
        yield judged(row, "same" if row["case"].startswith("identical") else "slower")


def edits(runner):
    """`ab` sees an edit to a .cu file and to a Triton kernel, whatever was compiled before."""
    by_library = {"cupy": "edited_cuda", "torch": "edited_triton"}
    cases = [by_library[library] for library in runner.libraries if library in by_library]
    for row in runner.ab(*cases) if cases else ():
        yield judged(row, "slower")


def recovery(runner):
    """An illegal access fails its own row and not the next."""
    for row in runner.rows("recovery", "--blocks", 2, "--rounds", 2):
        status = "failed" if row["case"] == "illegal" else "ok"
        yield about(row, f"is {status}", row["status"] == status)


def budget(runner):
    """The first of the suites gives each GPU row a verdict within its budget."""
    suite, start = load_suite(runner.suites[0]), time.monotonic()
    on_gpu = [row for row in runner.perfkit("run", runner.suites[0]) if row["device"] != "cpu"]
    found = Counter(row["verdict"] or row["status"] for row in on_gpu if row["status"] != "skipped")
    details = f"{dict(found)} after {time.monotonic() - start:.0f} s; the budget is {suite.budget}"
    settled = not found.keys() & {"inconclusive", "failed", "wrong"}
    yield f"{suite.name} settles", settled if found else "skipped", details


def contracts(runner):
    """NVML finds each library's device, and TF32 follows perfkit's switch."""
    for library in runner.libraries:
        found = runner.probe("nvml", library)
        yield probed(f"{library}: NVML finds the device", found, lambda found=found: bool(found["uuid"]))
        if last := found.get("last_gpu"):
            masked = runner.probe("nvml", library, CUDA_VISIBLE_DEVICES=last)
            yield f"{library}: also under CUDA_VISIBLE_DEVICES", masked.get("uuid") == last, masked
    if "torch" in runner.libraries:
        seen = runner.probe("torch_settings", "torch")
        yield probed("TF32 follows", seen, lambda: seen["error_without_tf32"] < 1e-5 < seen["error_with_tf32"])


def gpu_cases(runner):
    """The first and the last case of each benchmark that has GPU rows, with its GPU candidates."""
    for name in runner.suites:
        suite, benchmarks = load_suite(name), {}
        for case in select(suite, Selection()):
            resolved = (resolve_conditions(suite, case, entry) for entry in case.entries)
            entries = (entry for entry, skipped in resolved if not skipped)
            wanted = (e for e in entries if e.program.device != "cpu" and e.program.backend in runner.libraries)
            if names := [entry.candidate.name for entry in wanted]:
                benchmarks.setdefault(case.benchmark.name, []).append((case.name, names))
        for cases in benchmarks.values():
            yield name, list(dict.fromkeys([cases[0][0], cases[-1][0]])), cases[0][1]


def suites(runner):
    """The suites' GPU rows are right. They run side by side with their own locks, since only results count."""
    cpus = sorted(os.sched_getaffinity(0))[:12]
    free = queue.SimpleQueue()
    for cpu in cpus:
        free.put(cpu)

    def smoke(suite, cases, candidates):
        cpu = free.get()
        try:
            flags = ["--smoke", "--cpus", cpu, "--timeout", "200s", "--candidate", ",".join(candidates)]
            flags += [flag for case in cases for flag in ("-k", case)]
            found = runner.perfkit("run", suite, *flags, PERFKIT_LOCK_DIR=str(runner.folder / f"locks{cpu}"))
        finally:
            free.put(cpu)
        counts = Counter(row["status"] for row in found)
        yield f"{suite}: {' and '.join(cases)}", counts["ok"] > 0 or "skipped", dict(counts)
        yield from (about(row, "is right", False) for row in found if row["status"] in ("failed", "wrong"))

    with ThreadPoolExecutor(len(cpus)) as pool:
        for job in as_completed([pool.submit(list, guarded(smoke, *job)) for job in gpu_cases(runner)]):
            yield from job.result()


CHECKS = {
    f.__name__: f
    for f in (rows, contexts, timers, fences, existing, audit, verdicts, edits, recovery, budget, contracts, suites)
}


def guarded(check, *arguments):
    """The lines of a check, and then a line for the error that ended it, if one did."""
    title = " ".join([check.__name__, *(word for word in arguments if isinstance(word, str))])
    try:
        yield from check(*arguments)
    except subprocess.TimeoutExpired:
        yield title, False, "the time ran out; run the rest with --only, or raise --minutes"
    except Exception:
        yield title, False, traceback.format_exc()[-900:]


def main():
    listed = "\n".join(f"  {name:10} {check.__doc__}" for name, check in CHECKS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"checks:\n{listed}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("perfkit-results/gpu.md"), help="is appended to")
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS), metavar="CHECK")
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--suites", nargs="+", default=sorted(bundled_suites(), key=lambda name: name != "quick"))
    parser.add_argument("--minutes", type=float, default=9, help="when to give up; by default 9")
    options = parser.parse_args()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    counts = Counter()
    with tempfile.TemporaryDirectory() as folder, options.output.open("a", encoding="utf-8") as report:

        def write(line):
            for stream in (report, sys.stdout):
                print(line, file=stream, flush=True)

        runner = Runner(options, Path(folder))
        write(time.strftime("# GPU checks, %Y-%m-%d %H:%M\n"))
        write("| Check | Claim | Outcome | Details |\n|---|---|---|---|")
        for name in options.only:
            for title, outcome, details in guarded(CHECKS[name], runner):
                counts[OUTCOMES[outcome]] += 1
                one_line = " ".join(str(details).replace("|", "/").split())
                write(f"| {name} | {title} | {OUTCOMES[outcome]} | {one_line} |")
            if name == "rows" and counts.keys() <= {"skipped"}:
                break  # there is no GPU
        write("\n" + (", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "nothing ran") + "\n")
    return 1 if counts[OUTCOMES[False]] else 0 if counts.keys() - {"skipped"} else 2


if __name__ == "__main__":
    sys.exit(main())
