"""Each side lists its own cases, so `added`, `removed`, `broken` and `fixed` are facts."""

import signal
import time
from pathlib import Path

import psutil
import pytest

from helpers.cli import FAKE_CLOCK, codes, commit_all, fork_perfkit, git, perfkit, write

pytestmark = pytest.mark.usefixtures("no_pytest_plugins")

LIBRARY = "from clock import spend\ndef old(n=1): spend(n * 1e-3)\n"
CHANGED_LIBRARY = LIBRARY.replace("1e-3", "4e-3") + "def novel(): spend(1e-3)\n"


def compared(*arguments):
    return perfkit("ab", *arguments, "--blocks", 2, "--rounds", 2, "--format", "json", "--gate")


def verdicts(outcome):
    return {
        row["case"].rpartition("::")[2]: (row["verdict"], row["ratio"] and round(row["ratio"], 2))
        for row in outcome.json["rows"]
    }


def edit(name, old, new):
    write(name, Path(name).read_text().replace(old, new))


@pytest.fixture(autouse=True)
def library():
    write("clock.py", FAKE_CLOCK), write("lib.py", LIBRARY)


def test_the_base_runs_its_own_toml_benchmark_where_it_cannot_run_the_new_one():
    write("perfkit.toml", """
        [benchmarks.old]
        inputs.n = "1"
        setup = "from lib import old"
        run = "old(n)"
        [benchmarks.typo]
        inputs.n = "1 + 1"
        run = "n"
        [benchmarks.gone]
        run = "pass"
        [benchmarks.mended]
        setup = "import lib"
        run = "lib.novel()"
        [benchmarks.rewritten]
        setup = "import lib"
        run = "lib.old(2)"
    """)  # fmt: skip
    commit_all()
    write("lib.py", CHANGED_LIBRARY)
    edit("perfkit.toml", "import old", "import novel, old"), edit("perfkit.toml", "1 + 1", "1 + l")
    edit("perfkit.toml", 'gone]\nrun = "pass"', 'novel]\nsetup = "import lib"\nrun = "lib.novel()"')
    edit("perfkit.toml", "lib.old(2)", "lib.novel( )")
    outcome = compared("main")
    assert verdicts(outcome) == {
        "old": ("slower", 4),
        "typo": ("broken", None),
        "novel": ("added", None),
        "mended": ("fixed", None),
        "rewritten": ("incomparable", None),
        "gone": ("removed", None),
    }
    assert outcome.code == 1


def test_the_base_runs_its_own_asv_module_and_deleted_benchmarks_are_removed():
    write("asv.conf.json", "{}"), write("benchmarks/__init__.py", "")
    write("benchmarks/a.py", "from lib import old\ndef time_old(): old()\n")
    write("benchmarks/b.py", "import lib\ndef time_typo(): lib.old()\n")
    write("benchmarks/c.py", "import lib\ndef time_gone(): lib.old()\n")
    commit_all()
    (
        write("lib.py", CHANGED_LIBRARY),
        Path("benchmarks/c.py").unlink(),
        edit("benchmarks/b.py", "import", "import nunpy,"),
    )
    write("benchmarks/a.py", "from lib import novel, old\ndef time_old(): old()\ndef time_novel(): novel()\n")
    assert verdicts(compared("main", "--affected")) == {
        "a.time_old": ("slower", 4),
        "a.time_novel": ("added", None),
        "b.time_typo": ("broken", None),
        "c.time_gone": ("removed", None),
    }


def test_the_sides_are_listed_at_the_same_time_and_an_interrupt_ends_both():
    arrived = write("../arrived/.keep", "").parent.resolve()
    write("benchmarks/__init__.py", "")
    write("benchmarks/slow.py", f"""
        import os, time
        open(os.path.join({str(arrived)!r}, str(os.getpid())), "w").close()
        time.sleep(300)
        def time_nothing(): pass
    """)  # fmt: skip
    commit_all()
    process, deadline = fork_perfkit("ab", "main", "--suite", "asv:benchmarks"), time.monotonic() + 60
    while len(importers := list(arrived.glob("[0-9]*"))) < 2 and time.monotonic() < deadline:
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert (process.returncode, [psutil.pid_exists(int(one.name)) for one in importers]) == (130, [False, False])


@pytest.mark.slow
def test_pytest_cases_are_matched_by_their_values():
    write("data.py", "class Set: size = 1\nSHAPES = [(1,), (10,), (30,)]\nOPTIONS = {'n': 1}")
    write("tests/test_a.py", """
        import data, lib, os, pytest
        @pytest.mark.parametrize("shape", data.SHAPES)
        def test_shape(benchmark, shape): benchmark(lib.old, *shape)
        @pytest.mark.parametrize("one", [data.Set()], ids=str)
        def test_address(benchmark, one): benchmark(lib.old, one.size)
        @pytest.mark.parametrize("options", [data.OPTIONS])
        def test_other(benchmark, options): benchmark(lib.old, **options)
        @pytest.mark.parametrize("options", [{"id": os.urandom(8)}])
        def test_random(benchmark, options): benchmark(lib.old)
    """)  # fmt: skip
    commit_all()
    write("data.py", "class Set: size = 4\nSHAPES = [(0.1,), (1,), (10,)]\nOPTIONS = {'n': 0.5}")
    outcome = compared("main", "--suite", "tests")
    assert verdicts(outcome) == {
        "test_shape[shape0]": ("added", None),
        "test_shape[shape1]": ("same", 1),
        "test_shape[shape2]": ("same", 1),
        "test_shape[shape2] (on the base)": ("removed", None),
        "test_address[<data.Set object>]": ("slower", 4),
        "test_other[options0]": ("incomparable", None),
        "test_random[options0]": ("same", 1),
    }
    assert codes(outcome.rows["tests/test_a.py::test_other[options0]"]) == ["parameters-differ"]


def test_a_benchmark_that_is_later_than_both_revisions_does_not_fail_their_gate():
    write("perfkit.toml", '[benchmarks.old]\nsetup = "import lib"\nrun = "lib.old()"\n')
    commit_all(), edit("lib.py", "1e-3", "0.001"), commit_all(), write("lib.py", CHANGED_LIBRARY)
    edit("perfkit.toml", "[bench", '[benchmarks.novel]\nsetup = "import lib"\nrun = "lib.novel()"\n[bench')
    outcome = compared("HEAD~1", "HEAD")
    assert (outcome.code, verdicts(outcome)) == (0, {"novel": ("skipped", None), "old": ("same", 1)})


def test_three_dots_mean_the_merge_base_and_a_branch_that_is_behind_is_told():
    write("perfkit.toml", '[benchmarks.old]\nsetup = "import lib"\nrun = "lib.old()"')
    commit_all(), git("branch", "feature"), edit("lib.py", "1e-3", "5e-4"), commit_all(), git("checkout", "feature")
    edit("lib.py", "1e-3", "2e-3"), commit_all(), edit("lib.py", "2e-3", "3.0e-3")
    outcomes = [compared(base) for base in ("main...HEAD", "main...", "main")]
    assert [verdicts(outcome)["old"][1] for outcome in outcomes] == [2, 3, 6]
    assert ["give `main...`" in outcome.err for outcome in outcomes] == [False, False, True]
