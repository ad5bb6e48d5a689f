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
