"""What architecture.md says about the worker holds."""

import inspect
import shutil

import pyperf
import pyperf._collect_metadata
import pyperf._worker

from helpers.cli import REPOSITORY, start_perfkit, write


def test_the_private_parts_of_pyperf_that_workers_replace_are_still_used():
    assert "self._process_priority()" in inspect.getsource(pyperf.Runner)
    assert "from pyperf._collect_metadata import collect_metadata" in inspect.getsource(
        pyperf._worker.WorkerProcessTask
    )
    assert list(inspect.signature(pyperf._collect_metadata.collect_metadata).parameters) == ["process"]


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
