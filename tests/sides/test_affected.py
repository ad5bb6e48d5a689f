"""What a change affects, through the command line. Each way to reach a case has a module and a case of its own."""

import json
import os
import random
from pathlib import Path

import pytest

from perfkit import timeit

from helpers.cli import FAKE_CLOCK, codes, commit_all, git, perfkit, write
from helpers.edits import edit_at_random, generate, work_done

# The text of a module with a function `run`, and what is replaced in it.
REACHING = {
    "body": ("def run(): return 1", "1", "2"),
    "derived": ("A = 1\nB = A * 2\ndef run(): return B", "1", "2"),
    "default": ("A = 1\ndef run(n=A): return n", "1", "2"),
    "decorator": ("def twice(f): return lambda: 2 * f()\n#@twice\ndef run(): return 1", "#", ""),
    "alias": ("from math import floor as f\ndef run(): return f(1.5)", "floor", "ceil"),
    "at_import": ("T = []\ndef fill(): T.append(1)\nfill()\ndef run(): return T", "1", "2"),
    "mutation": ("T = []\nU = T\nU += [1]\ndef run(): return T", "1", "2"),
    "override": ("class A:\n def f(s): return 1\nclass B(A):\n pass\ndef run(): return B().f()", "pass", "def f(s): 2"),
    "hook": ("class A:\n pass\ndef run(): return bool(A())", "pass", "def __len__(s): return 0"),
    "builtin": ("#\ndef run(): return len('a')", "#", "def len(x): return 0"),
    "dynamic": ("AB = 1\ndef run(): return globals()['A' + 'B']", "1", "2"),
    "thread": ("import threading\ndef f(): 0 + 1\ndef run(): t = threading.Thread(target=f); t.start(); t.join()", "1", "2"),
    "late": ("n = 0\ndef rare(): return 7\ndef run():\n global n; n += 1\n if n == 2: rare()", "7", "8"),
    "unstarted": ("def g(): yield 1\ndef run(): g()", "yield", "return"),
    "bytecode": ("def f(): return 1\ndef run(): return f.__code__.co_consts", "1", "2"),
    "documentation": ("def f():\n 'one'\ndef run(): return f.__doc__", "one", "two"),
    "failing_import": ("UNUSED = 1 / 1\ndef run(): pass", "/ 1", "/ 0"),
    "child": ("import os\ndef run(): os.system('true')", "", ""),
    "data": ("def run(): return open('da' + 'ta').read()", "", ""),
    "marker": ("import os\ndef run(): return os.path.exists('marker')", "", ""),
    "optional": ("try: import speedups\nexcept ImportError: pass\ndef run(): pass", "", ""),
    "rerouted": ("def x(): pass\ndef y(): pass\ndef run(): x()", ": x()", ": y()"),
    "subclasses": ("class A:\n @classmethod\n def f(cls): return cls.__subclasses__()[0].n\nclass B(A): n = 1\ndef run(): return A.f()", "1", "2"),
    "by_string": ("N = 1\ndef run(): return 'lib.by_string'", "1", "2"),
    "by_library": ("import runpy\nall_of = runpy.run_module('sett' + 'ings')\ndef run(): return len(all_of)", "", ""),
    "star": ("import starred\ndef run(): return repr(starred)[0]", "", ""),
    "sibling": ("import os\ndef run(): return open('profiles/a.json').read(), os.path.exists(f'profiles/{2}.json')", "", ""),
    "local_module": ("import os\ndef run(): return os.path.exists('local.py')", "", ""),
    "ending": ("import os\ndef run(): return os.path.exists(f'{1}_index.bin')", "", ""),
    "database": ("import sqlite3\ndef run(): sqlite3.connect('file:words?mode=ro', uri=True).close()", "", ""),
}  # fmt: skip
HARMLESS = {
    "comments": ("def run():\n 'one'\n return 1", "def run():\n 'one'", "# moved\n\ndef run():\n 'two'"),
    "not_run": ("def other(): return 1\ndef run(): pass", "1", "2\ndef added(): pass"),
    "namesake": ("n = 1\ndef run():\n n = 7\n return n", "1", "2"),
    "not_read": ("A = 1\nclass C:\n x = A\ndef run(): pass", "1", "2"),
}
QUICK = ("-o", "../out", "--force", "--blocks", 1, "--rounds", 1, "--soak", 0)


def suite_of(names):
    tables = (f'[benchmarks.{name}]\nsetup = "import lib.{name} as m"\nrun = "m.run()"' for name in names)
    # Cases with equal inputs share a file in the run's folder, which must not count as a change.
    inputs = (f'[benchmarks.{name}.inputs]\nx = "np.ones(2)"' for name in names if name in HARMLESS)
    write("perfkit.toml", "\n".join([*tables, *inputs]))


def edited(ways):
    write("lib/__init__.py", "")
    for name, (text, _, _) in ways.items():
        write(f"lib/{name}.py", text)
    suite_of(ways)
    commit_all()
    for name, (text, old, new) in ways.items():
        write(f"lib/{name}.py", text.replace(old, new, 1))


def affected(*flags):
    return perfkit("ab", "HEAD", "--affected", *QUICK, "--format", "json", *flags)


def left_out(outcome):
    return {row["case"] for row in outcome.json["rows"] if row["verdict"] == "unaffected"}


@pytest.mark.slow
def test_every_way_to_reach_a_case_is_followed_and_harmless_edits_are_not():
    for name in ("data", "words", "profiles/a.json", "settings.py", "base.py"):
        write(name, "ONE = 1")
    write("starred.py", "from base import *")
    edited(REACHING | HARMLESS)
    for name in ("data", "words", "profiles/2.json", "settings.py", "base.py"):
        write(name, "TWO = 2")
    for name in ("marker", "speedups.py", "local.py", "1_index.bin", "README.md"):
        write(name, "2")
    outcome = affected()
    assert left_out(outcome) == set(HARMLESS)
    assert outcome.rows["failing_import"]["verdict"] == "broken"
    assert outcome.rows["body"]["affected_by"] == [{"name": "run", "file": "lib/body.py"}]
    assert outcome.rows["rerouted"]["affected_by"] == [{"name": "run", "file": "lib/rerouted.py"}]
    assert outcome.rows["data"]["affected_by"] == [{"name": "data", "file": "data"}]
    assert (outcome.rows["child"]["affected_by"], outcome.rows["not_run"]["affected_by"]) == (None, [])
    assert {"name": "other", "file": "lib/not_run.py"} in outcome.json["unbenchmarked"]
    assert {"name": "run", "file": "lib/body.py"} not in outcome.json["unbenchmarked"]
    details = perfkit("compare", "../out/base.json", "../out/new.json", "--details").out
    assert f"{len(HARMLESS)} unaffected" in details
    assert "since it starts another program" in details


@pytest.mark.slow
def test_footprints_are_cached_until_what_they_depend_on_changes(monkeypatch):
    edited({"one": ("def f(): return 1\ndef run(): pass", "1", "2")})
    first, second = affected("--gate"), affected("--gate")
    assert (first.code, second.code, left_out(second)) == (0, 0, {"one"})
    assert "finding out" in first.err
    assert "finding out" not in second.err
    (stored,) = Path(os.environ["PERFKIT_CACHE_DIR"]).rglob("footprints.json.gz")
    status = stored.stat()
    stored.write_bytes(stored.read_bytes()[:-9] + bytes(9))
    os.utime(stored, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "finding out" in affected().err
    write("lib/one.py", "import os\ndef f(): return 1\ndef run(): 'CI_SLOW' in os.environ and globals()[chr(102)]()")
    commit_all()
    write("lib/one.py", Path("lib/one.py").read_text().replace("return 1", "return 2"))
    assert left_out(affected()) == {"one"}
    monkeypatch.setenv("CI_SLOW", "yes")
    assert left_out(affected()) == set()


def test_an_edited_benchmark_and_changed_requirements_are_affected(monkeypatch):
    edited(dict.fromkeys("ab", ("def run(): pass", "", "")))
    write("perfkit.toml", Path("perfkit.toml").read_text().replace("m.run()", "m.run(); 1", 1))
    assert left_out(affected()) == {"b"}
    monkeypatch.setenv("UV_OFFLINE", "1")
    write("requirements.txt", "numpy==1.0")
    assert left_out(affected("-k", "b")) == set()


def test_code_that_makes_the_inputs_counts_for_every_candidate():
    write("lib.py", "def one(): return 1\ndef two(): return 2")
    write("perfkit.toml", """
        [defaults]
        setup = "import lib"
        run = "x"
        expect = "x"
        [benchmarks]
        one.inputs.x = "np.ones(__import__('lib').one())"
        two.inputs.x = "np.ones(__import__('lib').two())"
    """)  # fmt: skip
    commit_all()
    write("lib.py", "def one(): return 3\ndef two(): return 2")
    assert left_out(affected()) == {"two"}


def test_shards_divide_the_affected_cases():
    edited({name: ("def run(): return 1", "1", "2" if name in "ac" else "1") for name in "abcd"})
    for shard in (1, 2):
        outcome = affected("--shard", f"{shard}/2", "-o", f"../{shard}")
        assert (len(outcome.json["rows"]), len(left_out(outcome))) == (2, 1)
    assert perfkit("merge", "../1/new.json", "../2/new.json", "-o", "../new.json").code == 0
    stored = json.loads(Path("../2/new.json").read_text())
    stored["perfkit"]["affected"] = "another"
    write("../2/new.json", json.dumps(stored))
    assert "affected cases" in perfkit("merge", "../1/new.json", "../2/new.json", "-o", "../other.json").err


def test_asv_cases_depend_on_a_setup_cache_that_another_case_ran():
    write("lib.py", "def make(): return 1\ndef other(): pass")
    write("asv.conf.json", '{"version": 1, "project": "lib"}')
    write("benchmarks/__init__.py", "")
    write("benchmarks/b.py", """
        import lib
        class Cached:
            def setup_cache(self): return lib.make()
            def time_first(self, made): pass
            def time_second(self, made): pass
        def time_other(): lib.other()
    """)  # fmt: skip
    commit_all()
    write("lib.py", "def make(): return 2\ndef other(): pass")
    assert left_out(affected()) == {"b.time_other"}


def test_pytest_cases_depend_on_what_their_tests_run_after_the_benchmark(no_pytest_plugins):
    write("lib.py", "def work(): pass\ndef check(): return 1")
    write("test_it.py", """
        import lib
        def test_checked(benchmark): benchmark(lib.work); assert lib.check() == 1
        def test_plain(benchmark): benchmark(lib.work)
    """)  # fmt: skip
    commit_all()
    write("lib.py", "def work(): pass\ndef check(): return 2")
    write("NEWS.md", "")
    assert left_out(affected("--suite", "pytest:test_it.py")) == {"test_it.py::test_plain"}


def test_every_report_names_the_changed_code():
    write("clock.py", FAKE_CLOCK)
    write(
        "perfkit.toml",
        'helpers = ["clock.py"]\n[benchmarks]\nw = {setup = "import lib", run = "clock.spend(lib.cost())"}',
    )
    write("lib.py", "def cost(): return 0.01\ndef idle(): return 0.01")
    commit_all()
    write("lib.py", "def cost(): return 0.02\ndef idle(): return 0.02")
    report = perfkit("ab", "HEAD", "-o", "../out").out
    assert "changed code that it uses: cost in lib.py" in report
    assert "run by no benchmark: idle in lib.py" in report


def test_only_rows_whose_code_and_data_are_the_same_are_controls():
    write("clock.py", FAKE_CLOCK)
    write("perfkit.toml", """
        helpers = ["clock.py"]
        [benchmarks]
        kept = {setup = "import lib", run = "clock.spend(lib.kept())"}
        edited = {setup = "import lib", run = "clock.spend(lib.edited())"}
        data = {setup = "cost = float(open('../cost').read())", run = "clock.spend(cost)"}
    """)  # fmt: skip
    for name, cost in (("base", 0.01), ("new", 0.09)):
        write("lib.py", f"def kept(): return 0.01\ndef edited(): return {cost}")
        write("../cost", str(cost))
        perfkit("run", "-o", f"../{name}.json", "--blocks", 2, "--rounds", 2)
    rows = perfkit("compare", "../base.json", "../new.json", "--format", "json").rows
    assert [name for name in ("kept", "edited", "data") if "same-code" in codes(rows[name])] == ["kept"]
    stored = json.loads(Path("../new.json").read_text())
    for run in stored["benchmarks"][0]["runs"]:  # as if the machine had slowed this row down
        run["values"] = [9 * value for value in run["values"]]
    write("../new.json", json.dumps(stored))
    rows = perfkit("compare", "../base.json", "../new.json", "--format", "json").rows
    assert rows["kept"]["verdict"] == rows["edited"]["verdict"] == "inconclusive"


def test_functions_that_timeit_sends_to_its_workers_are_never_taken_for_the_same_code():
    timeit(lambda: 1, output="../sent.json", blocks=1, rounds=1)
    assert [row["footprint"] for row in json.loads(Path("../sent.json").read_text())["perfkit"]["rows"]] == [None]


@pytest.mark.slow
def test_bisect_goes_straight_to_the_commit_that_can_affect_the_case():
    write("clock.py", FAKE_CLOCK)
    write(
        "perfkit.toml",
        'helpers = ["clock.py"]\n[benchmarks]\nw = {setup = "import lib", run = "clock.spend(lib.cost())"}',
    )
    for number in range(17):
        write("lib.py", f"def cost(): return {0.01 if number < 5 else 0.02}\ndef idle(): return {number}")
        commit_all()
    outcome = perfkit("bisect", "HEAD~16", "--blocks", 2, "--rounds", 2)
    tried = {line.split()[-1] for line in outcome.err.splitlines() if "; measuring" in line}
    assert tried == {git("rev-parse", name)[:10] for name in ("HEAD~11", "HEAD~12")}


@pytest.mark.slow
def test_no_random_edit_that_changes_the_work_of_a_case_is_missed():
    rng = random.Random(0)
    cases = generate(Path(), rng, 8)
    commit_all()
    before, skipped, changed = work_done(Path(), cases), 0, 0
    for _ in range(4):
        git("checkout", ".")
        edit_at_random(Path(), rng)
        after, unaffected = work_done(Path(), cases), left_out(affected())
        assert all(before[case] == after[case] for case in unaffected)
        skipped, changed = skipped + len(unaffected), changed + (before != after)
    assert skipped
    assert changed
