"""Compiled projects, built by real backends and compilers. Times come from a fake clock, and are exact."""

import json
import os
import pstats
import re
import subprocess
from pathlib import Path

import pytest

from perfkit.sides.trees import Copier

from helpers.cli import codes, commit_all, git, needs_compiler, perfkit, said, write
from helpers.projects import (
    EXTENSION,
    SUITE,
    WITH_FALLBACK,
    ab,
    compile_in_place,
    compiled_project,
    environment,
    project,
    sides_of,
    snapshot,
    use_small_backend,
)

pytestmark = needs_compiler


@pytest.fixture
def compiled(monkeypatch):
    """Gives the names of the project's C files that were compiled since it was last asked."""
    log = write("../compiled", "").resolve()
    compiler = write("../bin/logging-cc", f'#!/bin/sh\necho "$@" >> {log}\nexec gcc "$@"')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler.resolve()))

    def names():
        found = re.findall(r"-c \S*lib/(\w+\.c)", log.read_text())
        log.write_text("")
        return sorted(found)

    return names


def ratio(*arguments):
    return pytest.approx(ab(*arguments).rows["work"]["ratio"])


def shell(command):
    subprocess.run(command, shell=True, check=True)


@pytest.mark.slow
def test_each_side_is_built_with_no_flag_and_only_what_changed_is_built_again(compiled):
    compiled_project("src/lib")
    write("src/lib/cost.h", "#define COST 0.030")
    before = snapshot()
    outcome = ab("main", "--gate")
    assert (outcome.code, outcome.rows["work"]["new"]["median"], codes(outcome.json)) == (1, pytest.approx(0.03), [])
    assert (compiled(), snapshot()) == (["fast.c"] * 2, before)
    assert (ratio("main", "--affected"), compiled()) == (3, [])
    write("src/lib/__init__.py", WITH_FALLBACK + "from .added import FACTOR\nCOST *= FACTOR")
    write("src/lib/added.py", "FACTOR = 2"), write("README.md", "text"), write("tests/test_lib.py", "")
    assert (ratio("main"), compiled()) == (6, [])
    for damaged in Path("../cache/perfkit-store").glob("wheel-*/src/lib/*.so"):
        damaged.write_bytes(b"")
    assert (ratio("main"), compiled()) == (6, [])


@pytest.mark.slow
def test_the_copy_with_the_bases_own_benchmarks_shares_its_build(compiled):
    compiled_project()
    write("asv.conf.json", "{}"), write("benchmarks/__init__.py", "")
    write("benchmarks/a.py", benchmark := "import clock, lib\ndef time_work(): clock.spend(lib.COST)\n")
    commit_all()
    write("lib/cost.h", "#define COST 0.030"), write("lib/novel.py", "")
    write("benchmarks/a.py", benchmark + "import lib.novel")
    (row,) = ab("main", "--suite", "asv.conf.json").json["rows"]
    assert (row["ratio"], "own-benchmark" in codes(row), compiled()) == (pytest.approx(3), True, ["fast.c"] * 2)


@pytest.mark.slow
def test_whatever_setuptools_reads_is_a_source_of_its_build(monkeypatch):
    monkeypatch.setenv("PATH", os.environ["PATH"] + os.fsdecode(b":/caf\xe9"))
    write("lib/tuning.py", "1"), write("docs/scale.md", "1")
    write("lib/fast.c", EXTENSION), write("lib/cost.h", '#include "made.h"\n#define COST (0.010 * TUNING * SCALE)')
    write("setup.py", """
        from setuptools import Extension, setup
        open("lib/made.h", "w").write("#define SCALE " + open("docs/scale.md").read())
        fast = Extension("lib.fast", ["lib/fast.c"], define_macros=[("TUNING", open("lib/tuning.py").read())])
        setup(name="lib", packages=["lib"], ext_modules=[fast])
    """)  # fmt: skip
    project(code=WITH_FALLBACK)
    write("lib/tuning.py", "2"), write("docs/scale.md", "3")
    assert ratio("main") == 6


def test_a_file_that_is_saved_during_the_copy_is_cached_as_it_was_built(monkeypatch):
    compiled_project()

    def built_cost():
        with sides_of(None) as staged:
            return subprocess.check_output([staged.sides[0].place.own_python, "-c", "import lib; print(lib.COST)"])

    with monkeypatch.context() as patch:
        copy = Copier.copy
        patch.setattr(Copier, "copy", lambda *arguments: (write("lib/cost.h", "#define COST 3.0"), copy(*arguments)))
        assert built_cost() == b"3.0\n"
    write("lib/cost.h", "#define COST 0.010")
    assert built_cost() == b"0.01\n"


@pytest.mark.slow
def test_a_backend_that_keeps_a_build_folder_compiles_only_the_edited_file(compiled):
    write("pyproject.toml", """
        build-system = { requires = ["meson-python"], build-backend = "mesonpy" }
        project = { name = "lib", version = "1" }
    """)  # fmt: skip
    write("meson.build", """
        project('lib', 'c')
        python = import('python').find_installation(pure: false)
        python.extension_module('fast', 'lib/fast.c', 'lib/cost.c', install: true, subdir: 'lib')
        python.install_sources('lib/__init__.py', subdir: 'lib')
    """)  # fmt: skip
    write("lib/fast.c", EXTENSION), write("lib/cost.h", "extern double COST;")
    write("lib/cost.c", "double COST = 0.010;")
    project(code=WITH_FALLBACK)
    write("lib/cost.c", "double COST = 0.020;")
    assert (ratio("main"), compiled()) == (2, ["cost.c", "cost.c", "fast.c"])


def test_a_failed_build_shows_the_compilers_error_and_its_log(monkeypatch):
    monkeypatch.setattr("perfkit.sides.tools._REPORT_EVERY", 0.05)
    compiled_project()
    write("lib/cost.h", "#define COST undeclared_name")
    commit_all()
    outcome = ab("main")
    assert (outcome.code, bool(re.search(r"(?m)^  main, \d+ s: ", outcome.err))) == (2, True)
    assert re.search(r"the build exited with status 1 on main:\n.*error: .undeclared_name", outcome.err)
    assert "the small backend gives up" in Path(re.search("The whole log is (.*)", outcome.err)[1]).read_text()


@pytest.mark.slow
def test_an_optional_module_that_did_not_compile_stops_the_run_and_is_not_cached():
    write("optional", "")
    compiled_project()
    write("lib/cost.h", f'#include "{os.path.abspath("../sometimes.h")}"')
    outcome = ab("main")
    assert (outcome.code, "lib.fast ran as compiled code on the base side (main), but not on" in outcome.err) == (
        2,
        True,
    )
    assert "change-not-run" in codes(perfkit("compare", "../out/base.json", "../out/new.json", "--format", "json").json)
    write("../sometimes.h", "#define COST 0.030")
    assert ratio("main") == 3


@pytest.mark.slow
def test_a_change_to_a_module_that_compiles_on_neither_side_stops_the_run_whatever_else_is_loaded():
    write("optional", ""), write("lib/other.c", "#error")
    compiled_project()
    write("perfkit.toml", SUITE + '[benchmarks.program]\ncommand = ["true"]'), write("lib/other.c", "#error again")
    refused = perfkit("ab", "main", "--smoke")
    assert (refused.code, "lib/other.c did not compile on the base side" in refused.err) == (2, True)


@pytest.mark.slow
def test_asvs_commands_and_variables_build_the_project_in_its_subfolder_of_another_repository(monkeypatch):
    (inner := Path("package")).mkdir()
    commit_all()
    monkeypatch.chdir(inner)
    write("lib/fast.c", EXTENSION), write("lib/cost.h", ""), write("lib/__init__.py", WITH_FALLBACK)
    use_small_backend()
    monkeypatch.chdir("..")
    commit_all()
    Path("../benchmarks").mkdir()
    monkeypatch.chdir("../benchmarks")
    write("install.py", """
        import site, sys, zipfile
        zipfile.ZipFile(sys.argv[1]).extractall(folder := site.getsitepackages()[0])
        open(f"{folder}/lib/installed.py", "w").write(f"TYPE = {sys.argv[2]!r}")
    """)  # fmt: skip
    config = {
        "repo": "../work",
        "repo_subdir": "package",
        "matrix": {"env": {"CFLAGS": ["-DCOST=7"]}},
        "build_command": [
            "in-dir={build_dir} python -c 'import small_backend; small_backend.build_wheel(\"{build_cache_dir}\")'"
        ],
        "install_command": ["python {conf_dir}/install.py {wheel_file} {env_type}"],
    }
    write("asv.conf.json", json.dumps(config)), write("benchmarks/__init__.py", "")
    write(
        "benchmarks/b.py",
        "import lib.installed\ndef time_it(): assert (lib.COST, lib.installed.TYPE) == (7, 'virtualenv')",
    )
    commit_all()
    outcome = perfkit("ab", "main", "--smoke", "--format", "json")
    assert [outcome.rows["b.time_it"][side]["status"] for side in ("base", "new")] == ["ok", "ok"]
    assert "both ends are the same commit" in perfkit("bisect", "main", git("rev-parse", "main", cwd="../work")).err


@pytest.mark.slow
def test_without_a_build_a_binary_serves_both_sides_only_while_its_sources_are_the_same():
    compiled_project()
    shell(compile_in_place())
    write("lib/__init__.py", WITH_FALLBACK + "COST *= 2")
    assert ab("main", "--no-build").rows["work"]["base"]["median"] == pytest.approx(0.01)
    assert "stale-binary" not in codes(perfkit("run", "--smoke", "--format", "json").rows["work"])
    write("lib/cost.h", "#define COST 0.030")
    refused = ab("main", "--no-build")
    assert (refused.code, "lib.fast ran as compiled code on the new side" in refused.err) == (2, True)
    assert "lib/cost.h changed after fast." in said(perfkit("run", "--smoke", "--format", "json").rows["work"])
    next(Path("lib").glob("*.so")).unlink()
    refused = ab("main", "--no-build")
    assert (refused.code, "differ in lib/cost.h, but neither side loaded" in refused.err) == (2, True)
    assert "leave out --no-build" in refused.err
    assert "--no-build contradicts --build" in ab("main", "--no-build", "--build", "make").err


@pytest.mark.slow
def test_products_that_were_not_imported_get_an_import_path_that_works():
    compiled_project()
    build = ("--build", f"{compile_in_place('out/lib')} && cp lib/__init__.py out/lib")
    assert "add `--import-path out`" in said(ab("main", *build).json)
    write("lib/cost.h", "#define COST 0.030")
    refused = ab("main", *build)
    assert (refused.code, "add `--import-path out`" in refused.err) == (2, True)
    assert ratio("main", *build, "--import-path", "out") == 3


def test_a_library_that_python_does_not_report_counts_and_a_shared_build_cache_cannot_serve_both_sides():
    """The library is only linked to, and make keeps its object outside the tree, as Cargo can."""
    shared = Path("../shared.o").resolve()
    write("lib/cost.c", "double cost(void) { return 0.010; }")
    write("Makefile", f"lib/c.so: {shared}\n\tcc -shared $< -o $@\n{shared}: lib/cost.c\n\tcc -fPIC -c $< -o $@")
    project(code="""
        import ctypes
        libc = ctypes.CDLL(None)
        libc.dlopen(f"{__path__[0]}/c.so".encode(), 0x102)
        libc.cost.restype = ctypes.c_double
        COST = libc.cost()
    """)  # fmt: skip
    write("lib/cost.c", "double cost(void) { return 0.030; }")
    outcome = ab("main", "--build", "make")
    assert (outcome.rows["work"]["ratio"], codes(outcome.json)) == (pytest.approx(3), [])


def test_a_binary_in_a_folder_named_for_tools_does_not_serve_a_commit_with_other_sources():
    write("lib/tools/cost.c", "double cost(void) { return 0.010; }")
    project(code="import ctypes\nctypes.CDLL(__path__[0] + '/tools/cost.so')\nCOST = 0.010")
    write("lib/tools/cost.c", "double cost(void) { return 0.030; }")
    shell("cc -shared -fPIC lib/tools/cost.c -o lib/tools/cost.so")
    with sides_of("main", None, no_build=True) as staged:
        assert [Path(side.place.root, "lib/tools/cost.so").exists() for side in staged.sides] == [False, True]


def test_a_library_from_the_checkout_cannot_stand_in_for_each_sides_own():
    write("lib/cost.c", "double cost(void) { return 0.010; }")
    project(code=f"import ctypes\nctypes.CDLL({os.path.abspath('lib/cost.so')!r})\nCOST = 0.010")
    write("lib/cost.c", "double cost(void) { return 0.030; }")
    shell("cc -shared -fPIC lib/cost.c -o lib/cost.so")
    refused = ab("main")
    assert (refused.code, "cost.so from outside its own tree" in refused.err) == (2, True)


def test_a_build_installs_into_its_side_and_one_that_changes_the_users_environment_stops_the_run(monkeypatch):
    project()
    monkeypatch.setenv("PERFKIT_PYTHON", environment("../own"))
    install = "echo COST = 5 > $(python -c 'import site; print(site.getsitepackages()[0])')/lib.py"
    with sides_of("main", build=install) as staged:
        assert (
            subprocess.check_output([staged.sides[0].place.own_python, "-Ic", "import lib; print(lib.COST)"]) == b"5\n"
        )
    refused = ab("main", "--build", f"cp -r lib {next(Path('../own').resolve().glob('lib/*/site-packages'))}")
    assert (refused.code, "changed your environment: lib;" in refused.err) == (2, True)


def test_an_environment_that_lacks_the_project_is_not_compared_by_the_checkouts_fallback():
    compiled_project()
    lacking, having = environment("../lacking"), environment("../having")
    packages = next(Path("../having").glob("lib/*/site-packages"))
    shell(f"{compile_in_place(packages / 'lib')} && cp lib/__init__.py {packages}/lib")
    refused = ab(lacking, having)
    assert (refused.code, "install the project in that environment" in refused.err) == (2, True)


def test_c_files_that_a_pure_project_never_compiles_cause_no_refusal():
    write("setup.py", "raise SystemExit('it cannot be built')"), write("tests/data.c", "")
    project()
    write("tests/data.c", "int changed;"), write("lib/__init__.py", "COST = 0.020")
    assert ratio("main") == 2


def test_a_gate_does_not_pass_a_suite_that_used_neither_tree():
    project(suite=SUITE.replace("import lib", "pass").replace("lib.COST", "0.01"))
    refused = ab("main", "--gate", "--import-path", "lib")
    assert (refused.code, "nothing from either side's tree" in refused.err) == (2, True)
    assert "--import-path" not in refused.err


@pytest.mark.slow
def test_bisect_builds_each_commit_that_changes_compiled_code(compiled):
    compiled_project()
    write("README.md", "text"), commit_all()
    write("lib/cost.h", "#define COST 0.020"), commit_all()
    write("lib/other.py", ""), commit_all()
    outcome = perfkit("bisect", "main~3", "--blocks", 3, "--rounds", 2)
    culprit = subprocess.check_output(["git", "rev-parse", "--short=10", "main~1"], text=True).strip()
    assert (culprit in outcome.out, "+100" in outcome.out, compiled()) == (True, True, ["fast.c"] * 2)


@pytest.mark.slow
def test_a_native_profile_names_the_c_function_or_says_that_symbols_are_lacking():
    """Samples need real time, so this asks only where they fell: the new side's calls do nothing else."""
    source = "static void spin(void) { for (volatile long n = 0; n < %d; n++); }\nvoid work(void) { spin(); }"
    write("lib/c.c", source % 0)
    suite = '[benchmarks.work]\nsetup = "import lib"\nrun = "lib.work()"'
    project(suite=suite, code="import ctypes\nwork = ctypes.CDLL(__path__[0] + '/c.so').work")
    write("lib/c.c", source % 3_000_000)
    shell("cc -s -shared -fPIC lib/c.c -o lib/c.so")
    stripped = perfkit("profile", "--native", "--budget", "0.2s", "-o", "../out.prof", "--format", "json")
    assert (stripped.json["rows"][0]["function"], "c.so lacks symbols" in stripped.err) == ("<c.so>", True)
    assert "<c.so>" in [name for _, _, name in pstats.Stats("../out.prof").stats]
    build = ("--build", "cc -g -shared -fPIC lib/c.c -o lib/c.so")
    page = perfkit("profile", "--native", "--against", "main", *build, "--blocks", 2, "--format", "html").out
    assert "<title>spin lib/c.c: " in page
