"""`ab` on real repositories, directories and virtual environments. Times come from a fake clock, and are exact."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from perfkit.processes.workspace import Workspace
from perfkit.settings import Recipe
from perfkit.sides.revisions import resolve
from perfkit.sides.staging import stage
from perfkit.suite.loading import load_suite

from helpers.cli import (
    FAKE_CLOCK,
    codes,
    commit_all,
    git,
    needs_compiler,
    perfkit,
    said,
    start_perfkit,
    wait_until,
    write,
)
from helpers.projects import SUITE, ab, environment, project, snapshot


@pytest.mark.parametrize("package", ["lib", "src/lib"])
def test_uncommitted_and_untracked_work_is_judged_and_the_checkout_is_untouched(package, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    project(package)
    write(f"{package}/__init__.py", "from lib.untracked import COST")
    write(f"{package}/untracked.py", "COST = 0.013")
    before = snapshot()
    outcome = perfkit("ab", "main", "-o", "../out", "--format", "json", "--gate")
    row = outcome.rows["work"]
    assert (outcome.code, row["verdict"], row["ratio"], row["new"]["processes"]) == (1, "slower", pytest.approx(1.3), 3)
    assert snapshot() == before
    later = perfkit("compare", "../out/base.json", "../out/new.json", "--format", "json")
    assert (later.json, later.json["paired"], later.json["notes"]) == (outcome.json, True, [])
    assert "+30.0%" in perfkit("compare", "../out/base.json", "../out/new.json").out


def test_files_that_are_not_helpers_come_from_each_side():
    write("bench/kernel.cu", "0.010")
    project(suite="")
    write("bench/kernel.cu", "0.020")
    write("bench/clock.py", FAKE_CLOCK)
    write("bench/s.toml", SUITE.replace("lib.COST", "float((here / 'kernel.cu').read_text())"))
    assert ab("HEAD", "--suite", "bench/s.toml").rows["work"]["ratio"] == pytest.approx(2)


def test_failures_outputs_and_memory_are_compared_across_sides():
    suite = """
        [defaults]
        setup = "import lib"
        [benchmarks]
        broken = { run = "lib.old()" }
        added = { run = "lib.new()" }
        gradient = { run = "lib.Tensor()" }
        memory = { run = "lib.allocate()" }
    """
    code = """
        import numpy as np
        def {name}(): pass
        def allocate(): np.ones({count})
        class Tensor:
            def __init__(self): self.data, self.grad = np.ones(3), np.full(3, {gradient})
    """
    project(suite=suite, code=code.format(name="old", count=10, gradient=1.0))
    write("lib/__init__.py", code.format(name="new", count=5_000_000, gradient=1.01))
    outcome = ab("main")
    assert (outcome.code, outcome.rows["broken"]["verdict"], outcome.rows["added"]["verdict"]) == (0, "broken", "added")
    assert "against the base side, result['grad'] is off by 0.01" in said(outcome.rows["gradient"])
    assert {"memory-changed", "page-faults-changed"} <= set(codes(outcome.rows["memory"]))


def install_editable(monkeypatch, position):
    """What setuptools' editable install does: a finder that maps the package to the working tree."""
    write("../site/sitecustomize.py", f"""
        import sys, os
        from importlib.machinery import PathFinder
        class Finder:
            def find_spec(self, name, path, target=None):
                if name.split('.')[0] == 'lib':
                    return PathFinder.find_spec(name, [os.path.join({os.getcwd()!r}, *name.split('.')[:-1])])
        sys.meta_path.insert({position}, Finder())
    """)  # fmt: skip
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("../site"))


def test_an_editable_install_does_not_supply_the_old_side(monkeypatch):
    project()
    write("lib/__init__.py", "COST = 0.020")
    install_editable(monkeypatch, 0)
    assert ab("main").rows["work"]["ratio"] == pytest.approx(2)


def test_a_submodule_that_the_commit_lacks_stops_the_run(monkeypatch):
    project(code="from lib.forgotten import COST")
    write("lib/forgotten.py", "COST = 0.010")
    install_editable(monkeypatch, 99)
    outcome = ab("main")
    assert outcome.code == 2
    assert re.search(r"base side \(main\) ran a mix.*\n.*lib.forgotten came from .*/work/lib/forgotten.py", outcome.err)


def test_a_generated_version_file_is_lent(fake_workers):
    project(code="from lib._version import version\nCOST = 0.010")
    write("lib/_version.py", "version = '1'")
    outcome = ab("main")
    assert (outcome.rows["work"]["verdict"], set(codes(outcome.json))) == (
        "same",
        {"generated-files", "identical-sides"},
    )


def test_a_suite_that_imports_nothing_from_the_trees_is_told_so(fake_workers):
    project(suite='[benchmarks.work]\nrun = "pass"')
    write("lib/__init__.py", "COST = 1")
    assert codes(ab("main").json) == ["nothing-imported"]


def test_a_change_that_the_suite_never_loads_is_pointed_out_and_git_sees_no_new_file(fake_workers):
    project()
    commit_all()
    write("lib/unused.py", "COST = 1")
    outcome = perfkit("ab", "main", "--smoke", "--format", "json")
    assert (codes(outcome.json), git("status", "--porcelain")) == (["identical-modules"], "?? lib/unused.py")


def test_a_changed_file_that_an_unchanged_module_reads_counts_as_tested():
    write("lib/cost.txt", "0.010")
    project(code="COST = float(open(__path__[0] + '/cost.txt').read())")
    write("lib/cost.txt", "0.020")
    outcome = ab("main")
    assert (outcome.rows["work"]["ratio"], codes(outcome.json)) == (pytest.approx(2), [])


def test_a_project_that_the_backend_itself_imports_comes_from_each_side():
    for name, cost in (("old", 0.01), ("new", 0.03)):
        write(f"../{name}/psutil.py", f"COST = {cost}\ndef cpu_count(): return 1")
    write("clock.py", FAKE_CLOCK)
    write("perfkit.toml", SUITE.replace("import lib", "import psutil as lib"))
    assert ab(os.path.abspath("../old"), "../new").rows["work"]["ratio"] == pytest.approx(3)
    assert re.search(r"\.\./new \(new\) against \S*/old", perfkit("compare", "../out/base.json", "../out/new.json").out)


def test_two_interpreters_need_neither_perfkit_nor_numpy_and_keep_their_own_packages():
    project(suite=SUITE.replace("import lib", "import lib, pyperf; assert pyperf.MINE"), code="COST = 5")
    old = environment("../old", lib="COST = 0.010; __version__ = '1'", pyperf="MINE = True")
    environment("../new", lib="COST = 0.005; __version__ = '2'", pyperf="MINE = True")
    outcome = ab(old, "../new")
    assert (outcome.rows["work"]["ratio"], outcome.json["differences"]) == (pytest.approx(0.5), ["lib: 1 → 2"])


def test_rows_of_an_absent_backend_are_skipped_with_the_install_hint():
    write("perfkit.toml", '[benchmarks.a]\nrun = { python = "1", torch = "1" }')
    outcome = ab(*[environment("../bare")] * 2)
    assert (outcome.code, outcome.rows["a/torch"]["verdict"], codes(outcome.json)) == (
        0,
        "skipped",
        ["identical-sides"],
    )
    assert said(outcome.rows["a/torch"]) == "torch is not installed: pip install torch"


@needs_compiler
def test_compiled_code_is_built_once_for_each_commit():
    write("cost.c", "double cost(void) { return 0.010; }")
    project(code="import ctypes\nc = ctypes.CDLL(__path__[0] + '/c.so').cost\nc.restype = ctypes.c_double\nCOST = c()")
    write("cost.c", "double cost(void) { return 0.015; }")
    build = ("--build", f"cc -shared -fPIC cost.c -o lib/c.so && echo built >> {os.path.abspath('../builds')}")
    for outcome in (ab("main", *build), ab("main", *build)):
        assert (outcome.rows["work"]["ratio"], codes(outcome.json)) == (pytest.approx(1.5), [])
    assert (Path("../builds").read_text().count("built"), Path("lib/c.so").exists()) == (2, False)
    failed = ab("main", "--build", "echo no compiler; exit 3")
    assert (failed.code, "status 3 on main:\nno compiler" in failed.err) == (2, True)


def test_an_ambiguous_or_unknown_side_is_an_error(fake_workers):
    project()
    write("main/lib/__init__.py", "COST = 0.020")
    assert "write git:main or dir:main" in ab("main").err
    assert "did you mean `main`?" in ab("mian").err
    assert ab("git:main", "dir:main").rows["work"]["ratio"] == pytest.approx(2)


@pytest.mark.parametrize("revision", ["older", "origin/older", "HEAD~1"])
def test_a_shallow_clone_is_given_a_fetch_command_that_works(revision, monkeypatch, fake_workers):
    project()
    git("branch", "older")
    commit_all()
    git("clone", "-q", "--depth=1", Path.cwd().as_uri(), "../clone")
    monkeypatch.chdir("../clone")
    refused = ab(revision)
    assert refused.code == 2
    subprocess.run(re.search("git fetch.*", refused.err)[0], shell=True, check=True, capture_output=True)
    assert ab(revision).rows["work"]["verdict"] == "same"


@pytest.mark.slow
def test_a_killed_run_leaves_the_repository_as_it_was(tmp_path, monkeypatch):
    project(code=f"import time; open({str(tmp_path / 'running')!r}, 'w'); time.sleep(600)")
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    before = snapshot()
    process = start_perfkit("ab", "main", "-o", "../out")
    wait_until((tmp_path / "running").exists)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    wait_until(lambda: not os.listdir(tmp_path / "scratch"))
    assert snapshot() == before


@pytest.mark.slow
def test_the_build_cache_knows_the_environment_the_compiler_and_rebuild(monkeypatch):
    project()
    log = Path("../builds").resolve()
    compiler = write("../bin/compiler", "#!/bin/sh\necho COST = $LEVEL > lib/__init__.py")
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler.resolve()))
    monkeypatch.setenv("LEVEL", "0.01")
    command = f'sh -c "$(printenv CC)" && echo >> {log}'

    def builds(**options):
        log.write_text("")
        with Workspace() as workspace:
            sides = [resolve("main"), resolve(None)]
            places = [
                one.place for one in stage(load_suite(None), sides, Recipe(command, **options), workspace, print).sides
            ]
            (made,) = {Path(place.root, "lib/__init__.py").read_text().strip() for place in places}
        return len(log.read_text()), made

    assert builds() == (2, "COST = 0.01")
    monkeypatch.setenv("GITHUB_RUN_ID", "2")
    assert builds() == (0, "COST = 0.01")
    assert builds(rebuild=True) == (2, "COST = 0.01")
    write("lib/other.py", "# a comment")
    monkeypatch.setenv("LEVEL", "0.02")
    assert builds() == (2, "COST = 0.02")
    write(compiler, "#!/bin/sh\necho COST = 2 > lib/__init__.py")
    assert builds() == (2, "COST = 2")


def test_the_cache_stays_within_its_limit_but_for_what_is_in_use(monkeypatch):
    write("data", "x" * 200_000)
    project()
    for _ in range(3):
        commit_all()

    def built(*steps):
        messages, sides = [], [resolve(f"main~{step}") for step in steps]
        with Workspace() as workspace:
            stage(load_suite(None), sides, Recipe("true"), workspace, messages.append)
        kept = sum(path.is_dir() for path in Path("../cache/perfkit-store").iterdir())
        return sum(message.startswith("building") for message in messages), kept

    monkeypatch.setenv("PERFKIT_CACHE_GIB", str(500_000 / 2**30))
    assert [built(0, 1, 2), built(1), built(3), built(1, 3)] == [(3, 3), (0, 2), (1, 2), (0, 2)]
    monkeypatch.setenv("PERFKIT_CACHE_GIB", "lots")
    assert "PERFKIT_CACHE_GIB is lots" in ab("main", "--build", "true").err


@pytest.mark.parametrize("tool", ["git", "setuptools_scm", pytest.param("hatch_vcs", marks=pytest.mark.slow)])
def test_a_build_can_ask_git_for_the_version_and_cannot_write_to_the_repository(tool, monkeypatch):
    if tool != "git":
        pytest.importorskip(tool)
    asking = {
        "git": "git describe --tags --dirty",
        "setuptools_scm": "python -m setuptools_scm",
        "hatch_vcs": "python -m hatchling version",
    }
    write("pyproject.toml", """
        project = { name = "lib", dynamic = ["version"] }
        tool = { setuptools_scm = {}, hatch.version.source = "vcs" }
    """)  # fmt: skip
    project(suite='[benchmarks.work]\nrun = "pass"\ncounters = "dict(v=open(\'v\').read())"')
    git("tag", "-am", "release", "1.2")
    commit_all()
    write("lib/__init__.py", "COST = 1")
    before = snapshot()
    monkeypatch.setenv("GIT_DIR", os.path.abspath(".git"))  # as in a hook
    row = ab("main~1", "--build", f"{asking[tool]} > v && git tag built && git add -A && git gc -q").rows["work"]
    assert row["base"]["counters"]["v"] == "1.2\n"
    assert re.fullmatch(r"1\.2-1-g\w+-dirty\n|1\.3\.dev1\+g\w+\.d\d+\n", row["new"]["counters"]["v"])
    assert snapshot() == before


def test_ignored_data_reaches_both_sides_and_ignored_code_does_not():
    write("lib/__init__.py", ""), write(".gitignore", "*.csv\ncorpus/\nshared/\nbuild/\n*.so\n*.cache")
    commit_all()
    for name in ("bench/one.csv", "shared/two", "bench/build/x", "bench/k.so", "lib/tables.cache"):
        write(name, "0.005")
    for number in range(600):
        write(f"bench/corpus/{number}", "")
    write("bench/clock.py", FAKE_CLOCK)
    write("bench/s.toml", """
        helpers = ["clock.py"]
        [benchmarks.work]
        setup = '''
        files = [*here.glob("*.csv"), here.parent / "shared" / "two"]
        cost = sum(float(file.read_text()) for file in files)
        assert len(list(here.glob("corpus/*"))) == 600 and not (here / "build").exists()
        files[0].write_text("0.0050")
        '''
        run = "clock.spend(cost)"
        counters = "dict(code=len([*here.glob('*.so'), *here.glob('../lib/*.cache')]))"
    """)  # fmt: skip
    before = snapshot()
    outcome = ab("main", "--suite", "bench/s.toml")
    assert "shared/two, so every side read the working tree's copy" in said(outcome.json)
    row = outcome.rows["work"]
    assert [(row[side]["median"], row[side]["counters"]["code"]) for side in ("base", "new")] == [
        (pytest.approx(0.01), 0),
        (pytest.approx(0.01), 2),
    ]
    assert snapshot() == before


def test_a_link_leads_into_its_own_side_or_to_a_copy_of_what_is_outside():
    write("real/__init__.py", "COST = 0.010"), write("../outside/factor", "2"), write("data/offset", "0")
    os.symlink(os.path.abspath("real"), "lib")
    os.symlink("../outside", "beyond")
    os.symlink(os.path.abspath("data/offset"), "shortcut")
    write(".gitignore", "data/")
    commit_all()
    write("real/__init__.py", "COST = 0.015")
    write("clock.py", FAKE_CLOCK)
    cost = "lib.COST * int(open('beyond/factor').read()) + int(open('shortcut').read())"
    write("perfkit.toml", SUITE.replace("lib.COST", cost).replace('"clock.py"', '"clock.py", "beyond/factor"'))
    row = ab("main").rows["work"]
    assert (row["base"]["median"], row["new"]["median"]) == pytest.approx((0.02, 0.03))
    assert Path("../outside/factor").read_text() == "2"


@pytest.mark.parametrize("folder_name", [".", "speed"])
def test_an_edit_to_an_unlisted_benchmark_module_is_pointed_out(folder_name, fake_workers):
    suite = Path(folder_name, "perfkit.toml")
    write("lib.py", "COST = 0.010"), write(suite.with_name("driver.py"), "import lib\nCOST = lib.COST")
    write(suite.with_name("clock.py"), FAKE_CLOCK), write(suite, SUITE.replace("lib", "driver"))
    commit_all()
    write("lib.py", "COST = 0.011"), write(suite.with_name("driver.py"), "import lib\nCOST = 2 * lib.COST")
    outcome = ab("main", "--suite", suite).json
    assert codes(outcome) == ["benchmark-edited"]
    assert f"differ in {suite.with_name('driver.py')}, which" in said(outcome)


def test_a_sibling_package_is_given_an_import_path_that_works(monkeypatch):
    write("libs/core/src/core/__init__.py", "COST = 0.010")
    project(code="from core import COST")
    write("libs/core/src/core/__init__.py", "COST = 0.020")
    assert "`--import-path libs/core/src`" in said(ab("main").json)
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("libs/core/src"))
    mistyped = ab("main", "--import-path", "lib/core")
    assert mistyped.rows["work"]["ratio"] == pytest.approx(2)  # each side has its own of what PYTHONPATH names
    assert "warning: --import-path lib/core has no effect" in mistyped.err
    monkeypatch.delenv("PYTHONPATH")
    assert ab("main", "--import-path", "libs/core/src").rows["work"]["ratio"] == pytest.approx(2)


def test_large_trees_report_progress_and_have_submodules_and_hidden_edits(monkeypatch):
    monkeypatch.setattr("perfkit.sides.trees._REPORT_EVERY", 3)
    write("../inner/sub.py", "old")
    git("init", "-q", cwd="../inner"), git("add", ".", cwd="../inner"), git("commit", "-qm", "one", cwd="../inner")
    git("init", "-q", "-b", "main")
    git("-c", "protocol.file.allow=always", "submodule", "add", "-q", os.path.abspath("../inner"), "inner")
    for name in ("same.py", "data.db", "hidden.py", "gone.py"):
        write(name, "old")
    project()
    git("update-index", "--assume-unchanged", "hidden.py")
    write("hidden.py", "new"), write("inner/sub.py", "new"), os.remove("gone.py")
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")  # as in a hook
    messages = []
    with Workspace() as workspace:
        staged = stage(load_suite(None), [resolve("main"), resolve(None)], Recipe(), workspace, messages.append)
        base, new = (Path(one.place.root) for one in staged.sides)
        for name in ("hidden.py", "inner/sub.py"):
            assert ((base / name).read_text(), (new / name).read_text()) == ("old", "new")
        assert ((base / "gone.py").exists(), (new / "gone.py").exists()) == (True, False)
    assert "copying main: 3 of 8 files" in messages


def test_suggested_commands_keep_untracked_code_and_a_prefix_that_is_needed():
    project(code="try:\n    from .new import COST\nexcept ImportError:\n    COST = 0.010")
    write("main/lib.py", "COST = 0.010"), write("lib/new.py", "COST = 0.030")
    ab("dir:main")
    report = perfkit("compare", "../out/base.json", "../out/new.json", "--format", "markdown").out
    assert "perfkit ab dir:main --blocks 2" in report
