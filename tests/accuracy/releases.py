"""Judge reported changes between published releases, and time that. See docs/accuracy.md.

Each table of the TOML file has the requirements `base` and `new`, the suite keys `setup`, `run` and `fresh`, and the
`verdict` that its `metric` should get.
"""

import argparse
import json
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import uv


def environment(folder, requirements):
    path = folder / "+".join(requirements).replace("==", "-")
    if not (path / "ready").exists():
        subprocess.run([uv.find_uv_bin(), "venv", "-q", "--clear", "-p", sys.executable, path], check=True)
        install = ["pip", "install", "-q", "--compile-bytecode", "--only-binary", ":all:", "-p", path]
        subprocess.run([uv.find_uv_bin(), *install, *requirements], check=True)
        (path / "ready").touch()
    return path


def judge(python, folder, name, change):
    """Return the verdict on the change's metric, and the seconds that `ab` took."""
    sides = [environment(folder, change[side]) for side in ("base", "new")]
    (project := folder / name).mkdir(exist_ok=True)
    keys = (f"{key} = {json.dumps(change[key])}\n" for key in ("setup", "run", "fresh") if key in change)
    (project / "perfkit.toml").write_text("[benchmarks.case]\n" + "".join(keys))
    start = time.perf_counter()
    command = [python, "-m", "perfkit", "ab", *sides, "--format", "json"]
    done = subprocess.run(command, cwd=project, stdout=subprocess.PIPE, check=True)
    seconds, row = time.perf_counter() - start, json.loads(done.stdout)["rows"][0]
    judged = row if change["metric"] == "time" else row["metrics"].get(change["metric"], {})
    output = ", output changed" if any(note["code"] == "outputs-differ" for note in row["notes"]) else ""
    return f"{judged.get('verdict')} {judged.get('ratio') or 0:.3g}×{output}", seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("changes", type=Path)
    parser.add_argument("names", nargs="*", help="the changes to judge; by default all")
    parser.add_argument("--beside", metavar="PYTHON", help="an interpreter with another release of perfkit")
    parser.add_argument("--folder", type=lambda text: Path(text).resolve(), default="perfkit-results/releases")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    totals = dict.fromkeys(filter(None, [sys.executable, arguments.beside]), 0.0)
    for name, change in tomllib.loads(arguments.changes.read_text()).items():
        if name in arguments.names or not arguments.names:
            cells = [name, f"{change['metric']} {change['verdict']}"]
            for python in totals:
                verdict, seconds = judge(python, arguments.folder, name, change)
                totals[python] += seconds
                cells.append(f"{verdict}, {seconds:.1f} s")
            print("|", " | ".join(cells), "|", flush=True)
    print("| all | |", " | ".join(f"{seconds:.0f} s" for seconds in totals.values()), "|")
