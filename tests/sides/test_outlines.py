"""Which names an edit changes."""

import pytest

from perfkit.protocol.messages import Footprint
from perfkit.protocol.specs import Program, Snippet, Snippets
from perfkit.sides.affected.outlines import is_edited, outline_of
from perfkit.sides.affected.reach import dependencies, differing
from perfkit.sides.affected.versions import Version


@pytest.mark.parametrize("value", ["max(1 for _ in range(4))", "'_'.join('ab')", "(lambda TERM: TERM)(1)"])
def test_local_variables_and_the_shells_variables_are_no_changed_names(value, monkeypatch, tmp_path):
    monkeypatch.setenv("_", "/usr/bin/python"), monkeypatch.setenv("TERM", "xterm")
    footprint, used = Footprint(modules=["lib.py"], functions=["lib.py::work"]), []
    for body in ("1", value):
        (tmp_path / "lib.py").write_text(f"TERM = [0 for _ in range(3)]\ndef work(): return {body}")
        program = Program("snippets", Snippets(Snippet("run", "lib.work()", 1)))
        used.append(dependencies(footprint, program, Version(tmp_path, ["lib.py"])))
    assert differing(*used) == {("lib.py", "work")}


def test_a_function_is_edited_only_if_its_code_is():
    source = "N = 1\nclass A:\n def f(self): return lambda: 1\n def g(self):\n  'one'\n  return 7"
    old, new = (outline_of(text.encode()) for text in (source, source.replace(": 1", ": 2").replace("one", "two")))
    names = ["A.f", "A.f.<locals>.<lambda>", "A.g", "<module>", "absent"]
    assert [name for name in names if is_edited(name, old, new)] == names[:2]


RARE = """
import itertools
SIZE = 1
def write(): return SIZE + 2
def flush(): return write() + 3
def unnamed(): return 4
def handle(): return 5
TABLE = {}
TABLE["a"] = handle
class Buffer:
    def put(self, full):
        if full:
            from disk import sync
            return flush(), self.grow(), TABLE["a"](), sync(), "unnamed things"
    def grow(self): return 6
class Other:
    def grow(self): return 7
"""


def test_functions_that_running_code_names_count_though_they_never_ran(tmp_path):
    footprint = Footprint(modules=["lib.py"], functions=["lib.py::Buffer.put"])
    program = Program("snippets", Snippets(Snippet("run", "buffer.put(False)", 1)))

    def used(edited):
        for name, text in {"lib.py": RARE, "disk.py": "def sync(): return 8"}.items():
            (tmp_path / name).write_text(text.replace(str(edited), "0"))
        return dependencies(footprint, program, Version(tmp_path, ["lib.py", "disk.py"]))

    assert [number for number in range(1, 9) if differing(used(0), used(number))] == [1, 2, 3, 5, 6, 8]
