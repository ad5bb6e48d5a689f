"""What architecture.md says about the worker holds."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from helpers.cli import REPOSITORY, measure, start_perfkit, write


def test_workers_spare_pyperf_its_real_time_priority_and_its_metadata_in_every_process(monkeypatch):
    """Both are private parts of pyperf. Its own command shows that they still do what the workers prevent."""
    write("../site/sitecustomize.py", """
        import sys
        def log(word):
            with open("log", "a") as file: print(word, file=file)
        def watch(frame, event, _):
            if event == "call" and frame.f_code.co_name == "_process_priority":
                frame.f_globals.update(MS_WINDOWS=True, set_highest_priority=lambda: log("priority"))
            if event == "call" and frame.f_code.co_name == "collect_metadata" and "self" not in frame.f_locals:
                log("metadata")
        sys.setprofile(watch)
    """)  # fmt: skip
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("../site"))
    subprocess.run([sys.executable, "-m", "pyperf", "timeit", "--worker", "-l1", "-w0", "-n1", "1"], check=True)
    assert set(Path("log").read_text().split()) == {"priority", "metadata"}
    os.remove("log")
    assert measure('[benchmarks.a]\nparams.n = [1, 2]\nrun = "n"', "--smoke").code == 0
    assert Path("log").read_text().split() == ["metadata"]  # once, in the interpreter that both rows fork from


def test_a_metric_is_one_declaration_and_one_reader(monkeypatch, tmp_path):
    shutil.copytree(REPOSITORY / "perfkit", tmp_path / "copy/perfkit")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "copy"))
    declaration = """Metric("queries", "queries", Rule("more queries", "fewer queries", "queries", least=0.5), titles={"main": "queries"}, column="queries")"""
    for file, last_entry, entry in (
        ("protocol/metrics.py", '    "tracked": ', declaration),
        ("worker/metrics.py", '    "faults": ', 'lambda _: lambda: sys.modules["lib"].queries'),
    ):
        path = tmp_path / "copy/perfkit" / file
        path.write_text(path.read_text().replace(last_entry, f'    "queries": {entry},\n{last_entry}'))
    for side, count in (("base", 1), ("new", 3)):
        write(f"{side}/lib.py", f"queries = 0\ndef work():\n    global queries; queries += {count}")
    write("perfkit.toml", '[benchmarks.a]\nsetup = "import lib"\nrun = "lib.work()"\ncolumns = ["queries"]')
    judging = start_perfkit("ab", "base", "new", "--blocks", 2, "--soak", 0, "-o", "out", "--gate-on", "queries")
    table, errors = judging.communicate()
    assert (judging.returncode, "gate failed: 1 with more queries" in errors) == (1, True)
    assert ("; 1 with more queries" in table, "more queries (1 queries → 3 queries)" in table) == (True, True)
    assert start_perfkit("show", "out/new.json").communicate()[0].count("queries") == 1
