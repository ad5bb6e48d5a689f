"""A side is the project, installed: whatever a benchmark reaches is the side's own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from perfkit.processes.interpreters import project_python

from helpers.cli import codes, commit_all, perfkit, said, write
from helpers.projects import SMALL_BACKEND, SUITE, ab, environment, project, sides_of, use_small_backend


def install(site, name, files, folder=None, entry_points=""):
    """Leave what an installer would leave."""
    info = {"METADATA": f"Name: {name}\nVersion: 0.1\n", "entry_points.txt": entry_points}
    info |= {"RECORD": "".join(f"{file},,\n" for file in files)}
    if folder:
        info |= {"direct_url.json": json.dumps({"url": Path(folder).resolve().as_uri(), "dir_info": {}})}
    for file, text in (files | {f"{name}-0.1.dist-info/{file}": text for file, text in info.items()}).items():
        write(site / file, text)


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("PERFKIT_PYTHON", environment("../users"))
    return next(Path("../users").resolve().glob("lib/*/site-packages"))


def workspace(version):
    write("pyproject.toml", 'tool.uv.workspace.members = [".", "packages/*"]')
    write("packages/app/pyproject.toml", f"""
        [project]
        name = "app"
        version = "{version}"
        dependencies = ["core"]
        scripts.app = "app:main"
        entry-points.backends.default = "app:backend_{version}"
    """)  # fmt: skip
    write("packages/app/src/app/__init__.py", f"backend_{version} = {version}\ndef main(): print({version})")
    write("packages/core/setup.cfg", f"[metadata]\nname = core\nversion = {version}\n[options]\npackage_dir =\n  =code")
    write("packages/core/code/company/core/__init__.py", f"VALUE = {version}")


def test_imports_metadata_programs_and_children_are_the_sides_own(site):
    workspace(1), commit_all(), workspace(2)
    write("packages/app/src/only_new.py", "")
    finder = f"""
        import sys, importlib.util
        class Finder:
            def find_spec(name, path=None, target=None):
                file = {os.path.abspath("packages/app/src")!r} + {{"app": "/app/__init__.py", "only_new": "/only_new.py"}}.get(name, "")
                return importlib.util.spec_from_file_location(name, file) if file.endswith(".py") else None
        sys.meta_path.insert(0, Finder)
    """
    editable = {"__editable___app_finder.py": finder, "app.pth": "import __editable___app_finder"}
    install(site, "app", editable, "packages/app", "[backends]\nremoved = app:gone")
    install(site, "core", {"company/core/__init__.py": "VALUE = 9", "core_extra.py": ""})  # a release
    tool = {"company/other/__init__.py": "def main(): import app; app.main()"}
    install(site, "other", tool, entry_points="[console_scripts]\nother = company.other:main")
    write("probe.py", """
        import importlib.metadata as metadata, importlib.util, subprocess, sys
        def look():
            import app, company.core, company.other
            isolated = [sys.executable, "-I", "-c", "import company.core; print(company.core.VALUE)"]
            found = [company.core.VALUE, metadata.version("app"), metadata.version("core")]
            found += [entry.load() for one in metadata.distributions() for entry in one.entry_points.select(group="backends")]
            found += [subprocess.check_output(isolated, env={}), *map(subprocess.check_output, ("app", "other"))]
            reached = [name for name in ("only_new", "core_extra") if importlib.util.find_spec(name)]
            return {"versions": str(list(map(int, found))), "reached": str(reached)}
    """)  # fmt: skip
    write("perfkit.toml", 'helpers = ["probe.py"]\n[benchmarks.work]\nrun = "pass"\ncounters = "probe.look()"')
    row = perfkit("ab", "main", "--smoke", "--format", "json").rows["work"]
    assert [row[side]["counters"] for side in ("base", "new")] == [
        {"versions": str([1] * 7), "reached": "[]"},
        {"versions": str([2] * 7), "reached": "['only_new']"},
    ]


def test_a_child_is_the_sides_own_behind_a_shim_and_in_a_folder_named_for_packages(monkeypatch):
    project("python-packages/lib")
    write("python-packages/lib/__init__.py", "COST = 0.030")
    shim = write("../shims/python", f'#!/bin/sh\nexec {os.path.abspath(environment("../users"))} "$@"')
    shim.chmod(0o755)
    monkeypatch.setenv("PERFKIT_PYTHON", str(shim))
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("python-packages"))
    with sides_of("main") as staged:
        question = [staged.sides[0].place.own_python, "-c", "import lib; print(lib.COST)"]
        assert subprocess.check_output(question) == b"0.01\n"


def test_a_packaging_file_with_a_value_of_the_wrong_kind_is_named_as_the_cause():
    project(), write("uv.lock", 'package = [{ name = "dep", source = "text" }]')
    refused = ab("main")
    assert (refused.code, "lock file of working tree has a value of the wrong kind" in refused.err) == (2, True)


def test_a_gate_accepts_a_project_that_only_a_child_imports():
    command = "subprocess.run([sys.executable, '-c', 'import lib'], check=True)"
    project(suite=f'helpers = ["clock.py"]\n[benchmarks.work]\nsetup = "import subprocess, sys; {command}"\nrun = "clock.spend(0.01)"')  # fmt: skip
    outcome = ab("main", "--gate-on", "slower")
    assert (outcome.code, "nothing-imported" in codes(outcome.json)) == (0, False), outcome.err


def test_a_backend_supplies_what_the_files_do_not_state_and_pure_python_runs_without_it():
    use_small_backend()
    project("src/lib", code="from lib._version import version\ndef show(): print(version)")
    write("pyproject.toml", SMALL_BACKEND.replace("small_backend", "absent_backend"))
    write("src/lib/_version.py", "version = 'in the checkout'")
    with sides_of("main", None) as staged:
        (base, new), question = (
            staged.sides,
            "import importlib.metadata as m, lib; print(m.version('lib'), lib.version)",
        )
        answers = [subprocess.check_output([side.place.own_python, "-c", question], text=True) for side in (base, new)]
        assert answers == ["7 7\n", "0 in the checkout\n"]
        assert subprocess.check_output([Path(base.place.programs[0], "lib-cost")]) == b"7\n"
    assert [note.code for note in staged.notes] == ["not-built"]


def test_a_side_does_not_get_an_ignored_file_that_its_own_code_would_make_differently():
    code = """
        import pathlib
        from lib import costs, record_pb2
        plan = pathlib.Path("plan.cache")
        if not plan.exists():
            plan.write_text(str(costs.COST))
        COST = float(plan.read_text()) + float(pathlib.Path("input.cache").read_text())
    """
    write("lib/costs.py", "COST = 0.010"), write("lib/record.proto", "")
    project(code=code)
    write(".git/info/exclude", "*.cache\n*_pb2.py"), write("lib/costs.py", "COST = 0.030")
    write("plan.cache", "0.030"), write("input.cache", "0"), write("lib/record_pb2.py", "")
    assert ab("main").rows["work"]["ratio"] == pytest.approx(3)
    write("lib/record.proto", "changed")
    assert "made from lib/record.proto; have --build make it" in said(ab("main").rows["work"])


@pytest.mark.slow
def test_code_under_test_in_a_folder_named_for_benchmarks_is_never_replaced_in_silence():
    test = "import clock, {0}.kernels\ndef test_{1}(benchmark): benchmark(clock.spend, {0}.kernels.COST)"
    for package in ("lib.perf", "perf"):
        folder = package.replace(".", "/")
        write(f"{folder}/__init__.py", ""), write(f"{folder}/kernels.py", "COST = 0.010")
        write(f"{folder}/test_it.py", test.format(package, "work"))
    project(), commit_all()
    write("lib/perf/kernels.py", "COST = 0.030"), write("perf/kernels.py", "COST = 0.030")
    (inner,) = ab("main", "--suite", "lib/perf/test_it.py").json["rows"]
    (outer,) = ab("main", "--suite", "perf/test_it.py").json["rows"]
    assert (inner["ratio"], "the sides differ in perf/kernels.py" in said(outer)) == (pytest.approx(3), True)


def test_a_run_of_an_installed_copy_has_a_finding_only_if_that_differs_from_the_checkout(site):
    project("src/lib", SUITE)
    install(site, "lib", {"lib/__init__.py": "COST = 0.010"})

    def is_flagged():
        return "installed-copy" in codes(perfkit("run", "--smoke", "--format", "json").rows["work"])

    assert not is_flagged()
    write("src/lib/__init__.py", "COST = 0.030")
    assert is_flagged()


def test_a_perfkit_that_is_installed_apart_measures_in_the_active_environment_or_else_in_the_projects(monkeypatch):
    project()
    own, active = (os.path.abspath(environment(folder)) for folder in (".venv", "../active"))
    monkeypatch.setenv("PATH", os.defpath), monkeypatch.delenv("CONDA_PREFIX", raising=False)
    monkeypatch.setenv("VIRTUAL_ENV", os.path.abspath("../active"))
    monkeypatch.delitem(sys.modules, "perfkit.__main__", raising=False)
    assert project_python() == sys.executable  # a program that imports perfkit has chosen its environment
    monkeypatch.setitem(sys.modules, "perfkit.__main__", sys)
    assert project_python() == active
    monkeypatch.delenv("VIRTUAL_ENV")
    assert project_python() == own
    assert "measured in the environment .venv" in said(perfkit("run", "--smoke", "--format", "json").json)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable))
    assert project_python() == sys.executable
