"""A small project in git, for `ab`."""

import contextlib
import sysconfig
import venv
from pathlib import Path

from perfkit.processes.workspace import Workspace
from perfkit.settings import Recipe
from perfkit.sides.revisions import resolve
from perfkit.sides.staging import stage
from perfkit.suite.loading import load_suite

from helpers.cli import FAKE_CLOCK, commit_all, perfkit, write

SUITE = """
helpers = ["clock.py"]
[benchmarks.work]
setup = "import lib"
run = "clock.spend(lib.COST)"
"""


def project(package="lib", suite=SUITE, code="COST = 0.010"):
    """A committed library, and a suite that the commit lacks."""
    write(f"{package}/__init__.py", code)
    write(".gitignore", "_version.py\n*.so\n__pycache__/")
    commit_all()
    write("clock.py", FAKE_CLOCK)
    write("perfkit.toml", suite)


def ab(*arguments):
    return perfkit("ab", *arguments, "--format", "json", "-o", "../out", "--force", "--blocks", 2, "--rounds", 2)


@contextlib.contextmanager
def sides_of(*names, say=print, suite=None, **recipe):
    """Make sides, and measure nothing."""
    with Workspace() as workspace:
        yield stage(load_suite(suite), list(map(resolve, names)), Recipe(**recipe), workspace, say)


def two_sides(base, new, benchmarks, *flags):
    """`ab` of two folders, each with its own lib.py."""
    for side, text in (("base", base), ("new", new)):
        write(f"{side}/lib.py", text)
        write(f"{side}/clock.py", FAKE_CLOCK)
    write("perfkit.toml", f'[defaults]\nsetup = "import lib"\n[benchmarks]\n{benchmarks}')
    return perfkit("ab", "base", "new", "--format", "json", "-o", "out", "--force", *flags)


def gate(words):
    return perfkit("compare", "out/base.json", "out/new.json", "--gate-on", words)


def calls_to(*names):
    return "\n".join(f'{name}.run = "lib.{name}()"' for name in names)


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def environment(path, **modules):
    venv.create(path, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(path)}))
    for name, text in modules.items():
        write(packages / f"{name}.py", text)
    return f"{path}/bin/python"


EXTENSION = """
#define Py_LIMITED_API 0x030A0000
#include <Python.h>
#include "cost.h"
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast"};
PyMODINIT_FUNC PyInit_fast(void) {
    PyObject *made = PyModule_Create(&module);
    PyModule_AddObject(made, "COST", PyFloat_FromDouble(COST));
    return made;
}
"""
WITH_FALLBACK = "try:\n    from .fast import COST\nexcept ImportError:\n    COST = 0.5\n"


SMALL_BACKEND = """
build-system = { requires = [], build-backend = "small_backend", backend-path = ["."] }
project = { name = "lib", dynamic = ["version"] }
"""


def use_small_backend(folder="."):
    write(f"{folder}/pyproject.toml", SMALL_BACKEND)
    write(f"{folder}/small_backend.py", Path(__file__).with_name("small_backend.py").read_text())


def compiled_project(package="lib"):
    """A project whose cost is in a header, with a slow fallback in Python."""
    write(f"{package}/fast.c", EXTENSION)
    write(f"{package}/cost.h", "#define COST 0.010")
    use_small_backend()
    project(package, code=WITH_FALLBACK)


def compile_in_place(target="lib"):
    name, headers = f"{target}/fast{sysconfig.get_config_var('EXT_SUFFIX')}", sysconfig.get_path("include")
    return f"mkdir -p {target} && cc -shared -fPIC -I{headers} lib/fast.c -o {name}"
