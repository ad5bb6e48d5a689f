"""Every check that needs a real GPU, within eight minutes. Writes a report in Markdown, and exits 1 if one fails.

Run it from a checkout, in an environment with perfkit's dependencies, a CUDA build of torch, CuPy and Triton.
"""

import argparse
import json
import os
import queue
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]
sys.path.insert(0, str(REPOSITORY))

from perfkit.results.model import Selection  # noqa: E402
from perfkit.suite.loading import bundled_suites, load_suite  # noqa: E402
from perfkit.suite.selection import resolve_conditions, select  # noqa: E402

DEADLINE = time.monotonic() + 460
AGREEMENT = 0.05


def python(*arguments, **variables):
    """What a command prints as JSON. One that fails or outlasts the deadline raises RuntimeError."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(REPOSITORY), os.environ.get("PYTHONPATH", "")])}
    command = [sys.executable, *map(str, arguments)]
    try:
        done = subprocess.run(
            command, env=environment | variables, capture_output=True, text=True, timeout=DEADLINE - time.monotonic()
        )
        return json.loads(done.stdout)
    except subprocess.TimeoutExpired:
        raise RuntimeError("the eight minutes ran out") from None
    except json.JSONDecodeError:
        raise RuntimeError(done.stderr.strip()[-400:]) from None


def measure(suite, path, *flags, **variables):
    return python("-m", "perfkit", "run", suite, "-o", path, "--force", "--format", "json", *flags, **variables)


def probe(name, **variables):
    return python(HERE / "probes.py", name, **variables)


def attempt(title, check, *arguments):
    """Lines of the report, as (title, passed, details). A fact that is only recorded has None for `passed`."""
    try:
        return list(check(*arguments))
    except (RuntimeError, LookupError, TypeError) as error:
        return [(title, False, f"{type(error).__name__}: {error}")]


def contracts():
    first = probe("identity")
    masked = probe("identity", CUDA_VISIBLE_DEVICES=first["last_gpu"])
    yield "torch's UUID and CuPy's bus id name one NVML device", first["same"], first
    yield "and the right one under CUDA_VISIBLE_DEVICES", masked["same"] and masked["uuid"] == first["last_gpu"], masked
    yield "NVML's fields, process ids and energy step", None, probe("nvml")
    settings = probe("torch_settings")
    yield "TF32 follows perfkit's switch", settings["error_without_tf32"] < 1e-5 < settings["error_with_tf32"], settings
    yield "a sample after another process, and a context's memory", None, probe("contexts")


def timers(folder):
    result = measure(HERE / "timers.toml", folder / "timers.json", "--blocks", 2)
    yield "machine", None, result["machine"]
    rows = {(row["benchmark"], row["candidate"]): row for row in result["rows"]}
    for row in result["rows"]:
        if row["status"] != "ok":
            yield f"{row['case']}/{row['candidate']}", False, row["notes"]
    theirs = probe("other_timers")
    pairs = {
        f"{name} against {tool}": (rows[name, library]["median"], seconds) for name, library, tool, seconds in theirs
    }
    for library in ("torch-cuda", "cupy"):
        pairs[f"{library}: wall against events"] = (
            rows["matmul_wall", library]["median"],
            rows["matmul", library]["median"],
        )
        noticed = [note["code"] for note in rows["synchronising", library]["notes"]]
        yield f"{library}: a snippet that synchronises is noticed", "synchronises" in noticed, noticed
        held = [note["code"] for note in rows["matmul", library]["notes"]]
        yield f"{library}: one that does not is held", not {"synchronises", "other-streams"} & set(held), held
    for title, (ours, other) in pairs.items():
        agrees = other > 100e-6 and abs(ours / other - 1) <= AGREEMENT
        yield title, agrees, f"{ours * 1e6:.1f} µs against {other * 1e6:.1f} µs: {ours / other - 1:+.1%}"


def gpu_cases():
    """The first and the last case of each benchmark that has GPU rows, with its GPU candidates."""
    for name in sorted(bundled_suites().keys() - {"quick"}):
        suite, benchmarks = load_suite(name), {}
        for case in select(suite, Selection()):
            entries = (resolve_conditions(suite, case, entry) for entry in case.entries)
            if names := [e.candidate.name for e, skipped in entries if not skipped and e.program.device != "cpu"]:
                benchmarks.setdefault(case.benchmark.name, []).append((case.name, names))
        for cases in benchmarks.values():
            yield name, list(dict.fromkeys([cases[0][0], cases[-1][0]])), cases[0][1]


def correctness(folder):
    """Side by side, each on its own CPU and with its own locks, since only the results count here."""
    cpus = sorted(os.sched_getaffinity(0))[:12]
    free = queue.SimpleQueue()
    for cpu in cpus:
        free.put(cpu)

    def smoke(number, suite, cases, candidates):
        cpu = free.get()
        try:
            flags = ["--smoke", "--cpus", cpu, "--timeout", "200s", "--candidate", ",".join(candidates)]
            flags += [flag for case in cases for flag in ("-k", case)]
            rows = measure(
                suite, folder / f"{suite}-{number}.json", *flags, PERFKIT_LOCK_DIR=str(folder / f"locks{cpu}")
            )["rows"]
        finally:
            free.put(cpu)
        faults = {f"{row['case']}/{row['candidate']}": row["notes"] for row in rows if row["status"] != "ok"}
        yield f"{suite}: {' and '.join(cases)}", not faults, faults or f"{len(rows)} rows are right"

    with ThreadPoolExecutor(len(cpus)) as pool:
        jobs = [pool.submit(attempt, f"{job[0]}: {job[1][0]}", smoke, n, *job) for n, job in enumerate(gpu_cases())]
        return [line for job in jobs for line in job.result()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("perfkit-results/gpu"), help="the report's folder")
    folder = parser.parse_args().output
    folder.mkdir(parents=True, exist_ok=True)
    try:
        probe("identity")
    except RuntimeError as error:
        print(f"these checks need a GPU, with torch and CuPy on it:\n{error}", file=sys.stderr)
        return 2
    lines = [*attempt("timers", timers, folder), *attempt("contracts", contracts), *correctness(folder)]
    outcomes = {True: "passed", False: "**FAILED**", None: "recorded"}
    table = (f"| {title} | {outcomes[passed]} | {' '.join(str(details).split())} |" for title, passed, details in lines)
    report = "\n".join(["| Check | Outcome | Details |", "|---|---|---|", *table])
    (folder / "report.md").write_text(report + "\n")
    passed, failed = (sum(line[1] is outcome for line in lines) for outcome in (True, False))
    print(f"{report}\n\n{passed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
