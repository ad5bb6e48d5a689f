"""`profile --against`, and the operations of `profile`."""

import itertools
import random

import pytest

from perfkit.search.calls import Function
from perfkit.search.culprit import choose_culprit, path_of_change
from perfkit.search.profile_differences import Difference, Level, differences

from helpers.cli import commit_all, perfkit, write

# A clock that only NumPy moves, so that native code takes exact times and no Python function stands in for it.
NATIVE_CLOCK = """
import sys, time
import numpy as np
now = np.zeros(1)
time.perf_counter = sys.modules["_perfkit.worker.timing.clock"].now = now.item
"""
SUITE = 'helpers = ["clock.py"]\n[benchmarks.work]\nsetup = "import clock, lib"\nrun = "lib.top()"'


def library(**bodies):
    """Fifty functions, three calls deep, that each take 1 ms."""
    lines = ["import numpy as np", "from clock import now", "def top(): middle()"]
    lines += ["def middle():", *(f"    f{index}(now)" for index in range(50))]
    for index in range(50):
        lines += [f"def f{index}(x):", "    x.__iadd__(1e-3)", f"    {bodies.get(f'f{index}', 'pass')}"]
    write("lib.py", "\n".join(lines))


def project():
    library()
    commit_all()
    write("clock.py", NATIVE_CLOCK)
    write("perfkit.toml", SUITE)


def against(*flags):
    return perfkit("profile", "--against", "HEAD", "--blocks", 2, "--rounds", 2, "--soak", 0, *flags)


def test_planted_operations_are_ranked_and_named_under_their_functions():
    project()
    library(f37="x += 5e-3", f12="np.add(x, 2e-3, out=x)", f5="f6(x)", f20="unused = 1")
    row = against("--format", "json").rows["work"]
    functions = row["functions"]
    assert (row["culprit"]["name"], row["path"]) == ("f37", [])
    figures = [(f["name"], f["within"], round(f["base"], 6), round(f["new"], 6), f["calls_base"], f["calls_new"], f["touched"]) for f in functions]  # fmt: skip
    assert figures == [
        ("f37", None, 0.001, 0.006, 1, 1, True),
        ("add (+=)", "f37", 0, 0.005, 0, 1, True),
        ("f12", None, 0.001, 0.003, 1, 1, True),
        ("np.add()", "f12", 0, 0.002, 0, 1, True),
        ("f6", None, 0.001, 0.002, 1, 2, False),
        ("x.__iadd__()", "f6", 0.001, 0.002, 1, 2, False),
    ]
    assert [(f["file"], f["caller"]) for f in functions[::4]] == [("lib.py", "middle"), ("lib.py", "f5")]
    page = against("--format", "html").out
    assert "<title>f37 lib.py: 6.00 ms; own time +5.00 ms</title>" in page
    assert "<title>add (+=) lib.py: 5.00 ms" in page


def test_identical_sides_show_nothing_and_a_failing_side_is_named():
    project()
    assert "no function's time changed" in against().out
    library(f1="1 / 0")
    outcome = against()
    assert (outcome.code, "on the new side: failed" in outcome.err) == (2, True)
    assert "need --against" in perfkit("profile", "--at", "HEAD").err


def test_a_plain_profile_names_the_operators_that_cprofile_cannot_see(monkeypatch):
    monkeypatch.setattr("perfkit.search.profile._LEAST_SHARE", 0)  # the function's own share is on the real clock
    write("clock.py", NATIVE_CLOCK)
    write("perfkit.toml", SUITE)
    write("lib.py", "from clock import now\ndef top(x=now):\n    x += 3.0\n    x -= -1.0\n    x.put(0, x + 2)")
    rows = perfkit("profile", "--budget", "50ms", "--soak", 0, "--format", "json").json["rows"]
    (top,) = (row for row in rows if row["function"] == "top")
    assert [part["name"] for part in top["operations"]] == ["add (+=)", "subtract (-=)"]
    assert [part["share"] / top["share"] for part in top["operations"]] == pytest.approx([0.75, 0.25])


@pytest.mark.slow
def test_a_command_blames_the_edited_function_and_shows_the_path_into_the_library():
    script = "import threading\ndef load(): pass\ndef render():\n    {}\ndef main():\n    load()\n    render()\nmain()"
    write("job.py", script.format("pass"))
    commit_all()
    write("job.py", script.format("threading.Event().wait(0.4)"))
    row = perfkit("profile", "--against", "HEAD", "--format", "json", "--", "python", "job.py").json["rows"][0]
    assert [row["culprit"][key] for key in ("name", "file", "line", "touched")] == ["render", "job.py", 3, True]
    assert [(step["name"], step["file"]) for step in row["path"]] == [
        ("Event.wait", "threading.py"),
        ("Condition.wait", "threading.py"),
    ]
    spots = perfkit("profile", "--budget", "1ms", "--format", "json", "--", "python -m job; python job.py").json["rows"]
    assert max(spots, key=lambda spot: spot["own_seconds"])["calls"] == 2
    assert "no Python that could be profiled" in perfkit("profile", "--", "true").err


def test_an_import_blames_the_edited_module_and_leaves_the_set_up_out():
    write("perfkit.toml", '[benchmarks.start]\nfresh = true\nsetup = "import early"\nrun = "import app"')
    write("app/__init__.py", "from . import words")
    write("app/words.py", "")
    write("early.py", "")
    write("tables.py", "import time\ntime.sleep(0.3)")
    commit_all()
    write("app/words.py", "import tables")
    write("early.py", "import time\ntime.sleep(0.1)")
    report = perfkit("profile", "--against", "HEAD").out
    assert report.startswith("culprit: top level of app/words.py takes")
    assert ("down in top level of tables.py" in report, "early.py" in report) == (True, False)


def culprit_of(base, new, touched=""):
    """Each side is given as stacks with their seconds. Names in capitals are a library's."""
    sides = []
    for stacks in (base, new):
        times, callees = {}, {}
        for stack, seconds in stacks.items():
            functions = [Function("", name) for name in stack.split()]
            times |= {one: times.get(one, 0) + seconds for one in functions}
            for caller, callee in set(itertools.pairwise(functions)):
                inner = callees.setdefault(caller, {})
                inner[callee] = inner.get(callee, 0) + seconds
        sides.append((times, callees))
    (old, old_callees), (now, new_callees) = sides
    functions = {one: Difference(one, old.get(one, 0), now.get(one, 0), 1, 1) for one in old | now}
    path = path_of_change(sum(new.values()) - sum(base.values()), functions, functions, old_callees, new_callees)
    is_touched, is_own = (lambda one: one.name in touched.split()), (lambda one: one.name.islower())
    return choose_culprit(path, is_touched, is_own, lambda one: one in old and one in now).name


def test_the_culprit_is_found_past_decorators_renames_helpers_and_shared_library_code():
    wrapped = {"main WRAP a": 1, "main WRAP a WRAP b LIB": 1, "main WRAP c": 3}
    assert culprit_of(wrapped, wrapped | {"main WRAP a WRAP b LIB": 5}) == "b"
    assert culprit_of(wrapped | {"main WRAP a WRAP b LIB": 5}, wrapped) == "b"
    assert culprit_of(wrapped, wrapped | {"main WRAP a WRAP b LIB": 5}, touched="a c") == "a"
    renamed = {"main a load": 4, "main b": 1}, {"main a read": 4, "main b": 3}
    assert culprit_of(*renamed, touched="a load read") == "b"
    assert culprit_of({"main a": 1}, {"main a": 1, "main a helper": 4}, touched="a helper") == "a"
    spread = {f"main {name} LIB": 1 for name in "abc"}
    assert culprit_of(spread, dict.fromkeys(spread, 3)) == "main"


def test_drift_and_a_process_of_its_own_speed_are_blamed_on_no_function():
    def changed(seed, planted):
        rng, sides = random.Random(seed), ([], [])
        for _ in range(12):
            drift = rng.uniform(1, 1.5)
            for side, factor in zip(sides, (1, planted), strict=True):
                speed = drift * rng.gauss(1, 0.04)
                times = {name: speed * rng.gauss(1, 0.03) * (factor if name == 37 else 1) for name in range(50)}
                side.append({name: Level(time, time, 1) for name, time in times.items()})
        return [difference.key for difference in differences(*sides, 0.05)]

    assert not any(changed(seed, 1) for seed in range(20))
    assert all(changed(seed, 1.5) == [37] for seed in range(20))
