"""No path in a side's copy leads to a file of the user's, and the cache touches only what it made."""

import contextlib
import os
import shlex
from pathlib import Path

import pytest

from perfkit._cache import Cache
from perfkit._errors import PerfkitError
from perfkit.processes.workspace import Workspace
from perfkit.settings import Recipe
from perfkit.sides.revisions import resolve
from perfkit.sides.staging import stage
from perfkit.suite.command import origin_of
from perfkit.suite.loading import load_suite

from helpers.cli import commit_all, git, said, write
from helpers.projects import SUITE, ab, project, sides_of


@pytest.mark.parametrize("recipe", [Recipe(), Recipe(build="true")])
def test_every_file_that_a_copy_reaches_is_its_own(recipe):
    here = Path.cwd()
    write("../outside/inner", "outside"), write("runs/7", "ignored"), write("lib/__init__.py", "")
    write("large", "").write_bytes(bytes(33 << 20))
    for number in range(501):
        write(f"many/{number}", "")
    links = {
        "relative": "runs/7",
        "absolute": here / "runs/7",
        "roundabout": "../work/runs",
        "repository": ".git",
        "out": "../outside",
        "above": "..",
        "../outside/back": here / "lib",
        "runs/ignored-link": here / "large",
        "runs/circle": ".",
    }
    for name, target in links.items():
        os.symlink(target, name)
    write(".gitignore", "runs\nlarge\nmany")
    commit_all()
    write("perfkit.toml", '[benchmarks.work]\nrun = "pass"')
    with Workspace() as workspace:
        sides = [resolve("main"), resolve(None), resolve("dir:.")]
        for side in stage(load_suite(None), sides, recipe, workspace, print).sides:
            tree = Path(side.place.root)
            for path in tree.rglob("*"):
                assert Path(os.path.realpath(path)).is_relative_to(tree)
                assert not path.is_file() or path.stat().st_nlink == 1
            reached = ("relative", "absolute", "roundabout/7", "out/inner", "out/back/__init__.py", "many/500")
            assert [(tree / name).read_text() for name in reached] == [*["ignored"] * 3, "outside", "", ""]
            assert (tree / "runs/ignored-link").stat().st_size == 33 << 20


def test_data_beyond_the_limit_is_left_out_and_the_row_names_a_flag_that_works(monkeypatch):
    monkeypatch.setattr("perfkit.sides.trees.DATA_LIMIT", 100_000)
    project(suite=SUITE.replace("import lib", "import lib; open('small.so.txt'); open('my data/big')"))
    write(".git/info/exclude", "my data\n*.txt"), write("my data/big", "x" * 200_000), write("small.so.txt", "")
    flags = shlex.split(said(ab("main").rows["work"]).rpartition("add `")[2].partition("`")[0])
    assert (flags, ab("main", *flags).rows["work"]["verdict"]) == (["--share", "my data"], "same")
    for path, problem in (("lib", "git tracks files there"), ("..", "must lie inside"), ("absent", "no such file")):
        assert problem in ab("main", "--share", path).err


@pytest.mark.parametrize("shared", [["data", "data/raw"], ["data/raw", "data"]])
def test_a_shared_folder_inside_another_is_left_as_it_is(shared):
    project()
    mine = write("data/raw/one", "mine")
    with sides_of("main", None, shared=shared) as staged:
        assert [Path(side.place.root, mine).read_text() for side in staged.sides] == ["mine"] * 2
    assert mine.read_text() == "mine"


def test_a_cache_inside_the_checkout_is_no_source_and_spares_the_users_files(monkeypatch):
    mine = [write(f"kept/{name}/mine", "mine") for name in ("builds", "logs")]
    project()
    commit_all()
    monkeypatch.setenv("PERFKIT_CACHE_DIR", "kept")

    def builds():
        messages = []
        with Workspace() as workspace:
            (side,) = stage(load_suite(None), [resolve(None)], Recipe("true"), workspace, messages.append).sides
            assert sorted(os.listdir(Path(side.place.root, "kept"))) == ["builds", "logs"]
        return sum(message.startswith("building") for message in messages)

    assert [builds(), builds()] == [1, 0]
    mine.append(write("kept/perfkit-store/notes/mine", "mine"))
    monkeypatch.setenv("PERFKIT_CACHE_GIB", "0")
    with Workspace() as workspace, pytest.raises(PerfkitError, match="status 1"):
        stage(load_suite(None), [resolve(None)], Recipe("echo failed; false"), workspace, print)
    assert ([path.read_text() for path in mine], git("status", "--porcelain")) == (["mine"] * 3, "")


def test_a_cache_that_cannot_be_written_is_done_without(monkeypatch):
    monkeypatch.setenv("PERFKIT_CACHE_DIR", str(write("file", "") / "cache"))
    messages = []
    with Cache(Path.cwd(), messages.append).entry("tree", 1) as entry:
        entry.start(), entry.finish(seconds=1)
        assert entry.use() == {"seconds": 1}
    assert "set PERFKIT_CACHE_DIR" in messages[0]


def test_an_entry_that_is_being_made_survives_the_work_on_another():
    cache = Cache(Path.cwd(), print)
    with cache.entry("tree", 1) as unfinished:
        folder = unfinished.start()
        with cache.entry("tree", 2):
            pass
        assert folder.is_dir()
    assert not folder.exists()


def test_neither_a_variable_nor_git_leads_from_a_side_to_the_checkout(monkeypatch):
    write("cost.txt", "0.010")
    code = """import os, subprocess
assert subprocess.run(["git", "rev-parse", "--git-dir"]).returncode
assert os.path.exists(os.environ["LARGE_DATA"] + "/big.so")
COST = float(open(os.environ["COST_FILE"]).read()) + float(open(os.environ["TOP"] + "/cost.txt").read())
"""
    write("data/.gitkeep", "")
    project(code=code)
    write("cost.txt", "0.030"), write("data/big.so", ""), write(".tmp/.gitignore", "*")
    for name, path in {"COST_FILE": "cost.txt", "TOP": ".", "LARGE_DATA": "data", "GIT_DIR": ".git"}.items():
        monkeypatch.setenv(name, str(Path(path).resolve()))
    monkeypatch.setattr("tempfile.tempdir", str(Path(".tmp").resolve()))
    assert ab("main").rows["work"]["ratio"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("line", "refused"),
    [
        ("python {top}/report.py > /dev/null", "report.py"),
        ("cd {top} && python report.py", "report.py"),
        ("tool --settings={top}/settings", "settings/size.txt"),
        ("env PYTHONPATH={top} tool {top}/data.csv", None),
    ],
)
def test_an_absolute_path_to_a_file_that_differs_is_refused(line, refused):
    write("report.py", "1"), write("settings/size.txt", "1"), write("data.csv", "1")
    commit_all()
    write("report.py", "2"), write("settings/size.txt", "2")
    refusal = pytest.raises(PerfkitError, match=f"use your {refused} and") if refused else contextlib.nullcontext()
    with refusal, sides_of("main", None, suite=origin_of([line.format(top=Path.cwd().resolve())])):
        pass


def test_a_row_that_fails_for_want_of_an_ignored_file_names_a_flag_that_works():
    project(code="COST = float(open('.env').read())")
    write(".gitignore", ".env"), write(".env", "0.010")
    assert "`--share .env`" in said(ab("main").rows["work"])
    assert ab("main", "--share", ".env").rows["work"]["ratio"] == pytest.approx(1)
