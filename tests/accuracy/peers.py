"""pyperf, pytest-benchmark and asv on the same work, each at its defaults.

Each function takes the cases, a scratch folder and the percentages to plant. It yields a trial for each
percentage: the rows' verdicts against one unplanted run, and the seconds that both runs took.
"""

import json
import os
import re
import subprocess
import sys
import time

from workloads import THRESHOLDS, plant

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


def python(folder, *arguments, path=None):
    """The output of a Python command, and the seconds that it took."""
    start = time.perf_counter()
    environment = os.environ | ONE_THREAD | dict.fromkeys(["PYTHONPATH", "ASV_PYTHONPATH"], str(path or folder))
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # every tool gets to keep its compiled modules
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=folder, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(f"{arguments} failed:\n{done.stdout}\n{done.stderr}")
    return done.stdout, time.perf_counter() - start


def _trials(record, judge, scratch, percents):
    base = plant(scratch / "base", 0)
    base_seconds = record(base)
    for percent in percents:
        new = plant(scratch / f"new{percent}", percent)
        seconds = base_seconds + record(new)
        yield {
            "percent": percent,
            "threshold": THRESHOLDS[percent],
            "seconds": seconds,
            "rows": judge(base, new, THRESHOLDS[percent]),
        }


def pyperf(cases, scratch, percents):
    def record(folder):
        seconds = 0
        for kind, size in cases:
            setup, name = f"import planted; call = planted.{kind}({size})", f"{kind}_{size}"
            inherited = ",".join(ONE_THREAD)
            arguments = ("--name", name, "-s", setup, "call()", "--inherit-environ", inherited, "-o", f"{name}.json")
            seconds += python(folder, "-m", "pyperf", "timeit", "-q", *arguments)[1]
        return seconds

    def judge(base, new, threshold):
        rows = []
        for kind, size in cases:
            files = (folder / f"{kind}_{size}.json" for folder in (base, new))
            said = python(base, "-m", "pyperf", "compare_to", *files)[0]
            found = re.search(r"\dx (slower|faster)", said)
            rows.append({"case": f"{kind}_{size}", "verdict": found[1] if found else "same"})
        return rows

    return _trials(record, judge, scratch, percents)


def pytest_benchmark(cases, scratch, percents):
    def record(folder):
        tests = (f"def test_{kind}_{size}(benchmark):\n    benchmark(planted.{kind}({size}))\n" for kind, size in cases)
        (folder / "test_work.py").write_text("import planted\n" + "".join(tests))
        return python(folder, "-m", "pytest", "-q", "--benchmark-json=result.json")[1]

    def judge(base, new, threshold):
        """As `--benchmark-compare-fail=median:N%` does, and in both directions."""
        old, now = (json.loads((folder / "result.json").read_text())["benchmarks"] for folder in (base, new))
        rows = []
        for before, after in zip(old, now, strict=True):
            change = (after["stats"]["median"] / before["stats"]["median"] - 1) * 100
            verdict = "slower" if change > threshold else "faster" if change < -threshold else "same"
            rows.append({"case": after["name"].removeprefix("test_"), "verdict": verdict})
        return rows

    return _trials(record, judge, scratch, percents)


def asv(cases, scratch, percents):
    """`asv run` in this environment on each copy, then `asv compare`. No time goes to building environments."""
    git = ["git", "-C", scratch, "-c", "user.name=accuracy", "-c", "user.email=accuracy@example.invalid"]
    subprocess.run([*git, "init", "-q", "-b", "main"], check=True)
    (scratch / "benchmarks").mkdir()
    (scratch / "benchmarks" / "__init__.py").write_text(
        "import planted\n"
        + "".join(
            f"class {kind}_{size}:\n    def setup(self): self.call = planted.{kind}({size})\n"
            "    def time_call(self): self.call()\n"
            for kind, size in cases
        )
    )
    config = {"version": 1, "project": "planted", "repo": ".", "branches": ["main"], "environment_type": "existing"}
    (scratch / "asv.conf.json").write_text(json.dumps(config))
    os.environ["HOME"], home = str(scratch), os.environ.get("HOME", "")  # where asv keeps its machine file
    commits = {}

    def record(folder):
        subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", folder.name], check=True)
        commits[folder] = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
        plant(scratch, int((folder / "planted" / "amount.py").read_text().split()[-1]) - 100)
        return python(scratch, "-m", "asv", "run", "--python=same", "--set-commit-hash", commits[folder])[1]

    def judge(base, new, threshold):
        factor = f"--factor={1 + threshold / 100}"
        said = python(scratch, "-m", "asv", "compare", factor, commits[base], commits[new])[0]
        found = re.findall(r"^\| *([-+!x]?) *\|.*\| (\w+)\.time_call", said, re.MULTILINE)
        assert len(found) == len(cases), said
        return [{"case": case, "verdict": {"+": "slower", "-": "faster"}.get(mark, "same")} for mark, case in found]

    try:
        python(scratch, "-m", "asv", "machine", "--yes")
        yield from _trials(record, judge, scratch, percents)
    finally:
        os.environ["HOME"] = home
