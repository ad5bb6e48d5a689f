"""A project that has only ordinary tests: `--suite tests:PATH`, and the drafts of `init`."""

import textwrap
from pathlib import Path

import pytest

from perfkit.engine.ordinary_tests import Candidate, choose, choose_for_timing, is_vouched_for, shortlist
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.sides.affected.changed_code import ChangedCode
from perfkit.sides.affected.versions import Version

from helpers.cli import FAKE_CLOCK, commit_all, git, perfkit, write
from helpers.projects import ab, gate

LIBRARY = """
import functools
from clock import spend
PASSES = {cost}
def plain():
    spend(0.01 * {cost})
def generate():
    for _ in range(2):
        yield spend(0.01 * {cost})
def with_constant():
    spend(0.01 * PASSES)
@functools.cache
def cached():
    spend(0.01 * {cost})
def register(names):
    spend(0.01 * {cost})
    names.append("one")
def save(path, notify):
    spend(min(0.01, {cost}))
    path.open("x").close()
    notify()
    print("saved")
def minor():
    spend(0.0001 * {cost})
def branches(large):
    spend(min(0.01, {cost}))
    if large:
        spend({cost})
def untested():
    spend({cost})
"""
TESTS = """
import os, threading, unittest, unittest.mock, pytest, lib, clock
names = []
@pytest.fixture
def notify():
    clock.spend(1)
    return unittest.mock.Mock()
def test_crashes(): os._exit(1)
def test_fails(): assert lib.untested()
@pytest.mark.skip
def test_skipped(): lib.untested()
@pytest.mark.parametrize("other", [0.009, 0.006, 0.003, 0])
def test_plain(other): lib.plain(), clock.spend(other)
class Generating(unittest.TestCase):
    def test_generate(self):
        with self.subTest(size=2): self.assertEqual(len(list(lib.generate())), 2)
def test_constant(): lib.with_constant()
def test_cached(): lib.cached()
def test_register():
    lib.register(names)
    assert names == ["one"]
def test_save(tmp_path, notify, capsys):
    lib.save(tmp_path / "file", notify)
    notify.assert_called_once()
    assert capsys.readouterr().out == "saved\\n"
def test_minor(): lib.minor(), clock.spend(0.01)
def test_branches(): lib.branches(False)
def test_slow():
    thread = threading.Thread(target=threading.Event().wait)
    thread.start(), thread.join()
def test_unrelated(): clock.spend(0.01)
"""


def edited_project(library=LIBRARY, tests=TESTS):
    write("clock.py", FAKE_CLOCK)
    write("lib.py", library.format(cost=1))
    write("tests/test_lib.py", tests)
    commit_all()
    write("lib.py", library.format(cost=2))


@pytest.mark.slow
def test_each_slowdown_is_found_and_named_or_else_listed():
    edited_project()
    outcome = ab("HEAD", "--suite", "tests:tests", "--gate")
    found = {
        row["case"].rpartition("::")[2]: (
            row["verdict"],
            round(row["ratio"], 2),
            [one["name"] for one in row["affected_by"]],
        )
        for row in outcome.json["rows"]
    }
    assert found == {
        "test_plain[0]": ("slower", 2, ["plain"]),
        "test_plain[0.003]": ("slower", 1.77, ["plain"]),
        "test_generate": ("slower", 2, ["generate"]),
        "test_constant": ("slower", 2, ["PASSES"]),
        "test_cached": ("slower", 2, ["cached"]),
        "test_register": ("slower", 2, ["register"]),
        "test_save": ("same", 1, ["save"]),
        "test_branches": ("same", 1, ["branches"]),
    }, outcome.err
    assert [one["name"] for one in outcome.json["unbenchmarked"]] == ["branches", "minor", "untested"]
    assert outcome.code == 1
    assert "left out 2 tests that failed on the new side" in outcome.err
    assert "stopped 1 slow test" in outcome.err
    table = " ".join(perfkit("compare", "../out/base.json", "../out/new.json").out.split())
    assert {*table.partition("spend their time: ")[2].partition(" in lib.py")[0].split(", ")} == {
        one for verdict, _, names in found.values() for one in names if verdict == "slower"
    }


@pytest.mark.slow
def test_the_gate_passes_only_changes_that_a_test_vouches_for():
    library = "from clock import spend\ndef work(): spend(min(0.01, {cost}))\ndef untested(): return 1\n"
    edited_project(library, "import lib\ndef test_work(): lib.work()")
    outcome = ab("HEAD", "--suite", "tests:tests", "--gate")
    assert (outcome.code, outcome.err.splitlines()[-1]) == (0, "gate passed: 1 judged")
    write("lib.py", library.format(cost=1).replace("return 1", "return 2"))
    outcome = perfkit("ci", "--base", "HEAD", "--suite", "tests:tests", "--gate", "-o", "out")
    assert (outcome.code, "no test vouches for untested" in outcome.err) == (2, True), outcome.err
    assert "untested in lib.py" in Path("out/report.md").read_text()
    lenient = gate("slower")
    assert (lenient.code, "no test vouches for untested" in lenient.err) == (0, True)
    write("lib.py", library.format(cost=1) + "# a comment")
    write("tests/test_lib.py", "def test_work(): raise SystemExit")
    assert ab("HEAD", "--suite", "tests:tests", "--gate").code == 0


@pytest.mark.slow
def test_a_profile_of_a_test_names_the_culprit_and_has_none_of_pytests_work():
    edited_project(
        "from clock import spend\ndef work(): spend(0.01 * {cost})\n", "import lib\ndef test_work(): lib.work()"
    )
    outcome = perfkit("profile", "tests:tests", "--against", "HEAD", "--blocks", 2, "--rounds", 2, "--format", "json")
    assert outcome.json["rows"][0]["culprit"]["name"] == "work"
    outcome = perfkit("profile", "tests:tests", "--blocks", 1, "--rounds", 1, "--format", "json")
    assert ("test_work" in outcome.out, "_pytest" in outcome.out) == (True, False)


def test_further_tests_are_chosen_only_for_changed_statements_that_the_best_do_not_run():
    usual = [Candidate(f"usual {share}", share, 1e-4, frozenset({0})) for share in (0.5, 0.9, 0.8)]
    slow, rare = Candidate("slow", 1.0, 2.0, frozenset({0})), Candidate("rare", 0.2, 1e-4, frozenset({0, 1}))
    assert [one.test for one in choose([slow, *usual], 2, 4)] == ["usual 0.9", "usual 0.8"]
    assert [one.test for one in choose([rare, *usual], 1, 4)] == ["usual 0.9", "rare"]


def test_a_slowdown_on_large_inputs_alone_gets_its_test_timed():
    small = [Candidate(f"small {number}", 0.9, 1e-4) for number in range(20)]
    assert (large := Candidate("large", 0.9, 0.5, ratio=1.1)) in shortlist([*small, large])
    assert large not in choose_for_timing([*small, large])
    assert (slowed := Candidate("large", 0.9, 0.5, ratio=3)) in choose_for_timing([*small, slowed])


def test_a_test_vouches_only_if_its_interval_rules_out_a_function_that_is_twice_as_slow():
    def vouches(share, highest_ratio, statements=1):
        judgement = Judgement(Verdict.INCONCLUSIVE, 1.0, ratio_low=0.9, ratio_high=highest_ratio)
        return is_vouched_for(statements, [Candidate("test", share, 1e-4, frozenset({0}))], {"test": judgement})

    assert vouches(0.3, 1.1) and vouches(0.9, 1.3)
    assert not any([vouches(0.3, 1.2), vouches(0.2, 1.01), vouches(0.9, None), vouches(0.9, 1.01, statements=2)])


MODULE = """
import re
from typing import Iterable
__version__ = version = "1"
LIMIT = 1
DOUBLE = 2 * LIMIT
PATTERN = re.compile("a")
TABLE = build(10)
alias = min
def count(items: Iterable):
    total = len(items)
    return total * DOUBLE
class Box:
    size = 1
    def __contains__(self, item): return PATTERN.match(item)
    def grow(self): return self.size
"""


@pytest.mark.parametrize(
    ("old", "new", "functions", "others"),
    [
        ("total", "number", [], []),
        ("items: Iterable", "items: list", [], []),
        ("from typing", "import json\nfrom collections.abc", [], []),
        ('"1"', '"2"\nUNUSED = 1', [], []),
        ("LIMIT = 1", "LIMIT = 9", ["count"], []),
        ('"a"', '"a*"', ["Box.__contains__"], []),
        ("size = 1", "size = 2", ["Box.grow"], []),
        ("import re", "import re\nfrom slow import len", ["count"], ["<module>"]),
        ("build(10)", "build(99)", [], ["TABLE"]),
        ("= min", "= sorted", [], ["alias"]),
        ("class Box:", "class Box(dict):", [], ["Box"]),
        ("    def __contains__(self, item): return PATTERN.match(item)\n", "", [], ["Box.__contains__"]),
    ],
)
def test_a_change_outside_functions_goes_to_its_readers_or_is_listed(old, new, functions, others):
    write("old/lib.py", MODULE), write("new/lib.py", MODULE.replace(old, new))
    code = ChangedCode(*(Version(Path(side), ["lib.py"]) for side in ("old", "new")), ["lib.py"])
    assert ([one.name for one in code.functions], [one.name for one in code.others]) == (functions, others)


def test_init_drafts_benchmarks_that_run_once_their_inputs_are_filled_in():
    module = textwrap.dedent("""
        def same(): return 0
        def pairs(items, /, size=2, *, fill): yield items, fill, {0}
        class Box:
            def __init__(self, size): self.size = size
            @property
            def area(self): return self.size * {0}
            def __grow(self, by): return by + {0}
            @classmethod
            def parse(cls, text): return cls(text + {0})
    """)
    write("src/shapes/__init__.py", ""), write("src/shapes/box.py", module.format(1))
    commit_all()
    git("checkout", "-qb", "topic")
    write("src/shapes/box.py", module.format(2)), write("tests/test_box.py", "def test_box(): pass")
    commit_all()
    assert perfkit("init", "--against", "HEAD").code == 2
    assert perfkit("init").code == 0
    text = Path("perfkit.toml").read_text()
    assert "# def pairs(items, /, size=2, *, fill)" in text
    assert 'run = "list(pairs(items, fill=fill))"' in text
    write("perfkit.toml", text.replace("= TODO", "= 3"))
    outcome = perfkit("ab", "main", "--smoke", "--format", "json")
    assert [row["case"] for row in outcome.json["rows"]] == ["pairs", "Box.area", "Box.__grow", "Box.parse"]
    assert ({row["verdict"] for row in outcome.json["rows"]}, outcome.json["unbenchmarked"]) == ({"inconclusive"}, [])
