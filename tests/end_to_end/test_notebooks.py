"""The example notebook in a real kernel, and the other examples of docs/timeit.md."""

import json
import re
import shlex
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from helpers.cli import REPOSITORY, codes, perfkit, said, write

PAGE = (REPOSITORY / "docs/timeit.md").read_text()

# The statement interrupts the kernel as its stop button does, and then hangs.
INTERRUPTED = """
import os, psutil, signal, time
kernel = os.getpid()
get_ipython().run_cell_magic("perfkit", "", "os.kill(kernel, signal.SIGINT); time.sleep(60)")
"""
AFTERWARDS = [
    INTERRUPTED,
    "psutil.Process().children(recursive=True)",
    "%%perfkit --smoke --format json -s 'rng = len({3, 4, 5} | set())'\nx[0] + rng; x[1]\nfor _ in x:\n    pass",
    "%%perfkit --smokes\nx",
    "import logging; logging.basicConfig(); logging.warning('once')",
    "%%perfkit --smoke\nprint(get_ipython().execution_count); logging.warning('again')",
]


@pytest.mark.slow
def test_the_example_notebook_runs_and_its_kernel_survives_an_interrupt():
    notebook = nbformat.read(REPOSITORY / "docs/examples/timeit.ipynb", as_version=4)
    notebook.cells += map(nbformat.v4.new_code_cell, AFTERWARDS)
    client, updates = NotebookClient(notebook, timeout=300, allow_errors=True), []
    process = client.process_message
    client.process_message = lambda message, *rest: (updates.append(str(message["content"])), process(message, *rest))[
        1
    ]
    client.execute()
    _, magic, function, frame, interrupted, children, flags, typo, _, printing = (
        cell.outputs for cell in notebook.cells if cell.cell_type == "code"
    )
    assert "np.sum(x) against sum(x)" in magic[-1].data["text/plain"]
    assert "the change and its interval" in magic[-1].data["text/html"]
    assert "time per call against size" in function[-1].data["text/html"]
    assert "vectorised" in frame[-1].data["text/plain"]
    assert any("<progress value=" in update for update in updates)
    assert magic[0].data["text/html"] == ""  # the bar is gone
    assert (interrupted[-1].ename, children[-1].data["text/plain"]) == ("KeyboardInterrupt", "[]")
    rows = json.loads("".join(output.text for output in flags if output.get("name") == "stdout"))["rows"]
    assert [(row["candidate"], row["status"]) for row in rows] == [("x[0] + rng; x[1]", "ok"), ("for _ in x:; pass", "ok")]  # fmt: skip
    assert "--smokes" in typo[-1].text
    assert [output.output_type for output in printing] == ["display_data", "execute_result"]
    assert "failed" not in printing[-1].data["text/plain"]


def test_the_shell_examples_run():
    lines = re.findall(r"^perfkit (timeit .*)", PAGE, re.MULTILINE)
    assert [perfkit(*shlex.split(line), "--smoke").code for line in lines] == [0, 0]


@pytest.mark.slow
def test_the_recipes_run():
    """Each row is run and checked once. torch traces the model, but is spared half a minute of compiling C++."""
    recipes = (REPOSITORY / "docs/examples/timeit_recipes.py").read_text()
    blocks = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    blocks.append(recipes.replace("torch.compile(model)", "torch.compile(model, backend='eager')"))
    script = [
        "import functools, json, perfkit",
        "perfkit.timeit, rows = functools.partial(perfkit.timeit, smoke=True), []",
        *(block.replace("print(result)", "rows += result.rows") for block in blocks),
        "json.dump(rows, open('rows.json', 'w'))",
    ]
    ended = subprocess.run([sys.executable, write("recipes.py", "\n".join(script))], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    with open("rows.json") as file:
        rows = json.load(file)
    assert [(row["status"], "outputs-differ" in codes(row)) for row in rows] == [("ok", False)] * 16, list(
        map(said, rows)
    )
    assert 1e-4 < rows[-1]["metrics"]["error"]["value"] < 1e-2
