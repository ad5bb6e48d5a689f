"""The suite format and the selection flags. Listing executes nothing, so these tests need no worker."""

from pathlib import Path

import pytest

from perfkit.settings import Selection
from perfkit.suite.loading import load_suite
from perfkit.suite.model import definition_hash
from perfkit.suite.selection import select

from helpers.cli import perfkit, write

GRID = """
[benchmarks.matmul]
params = { n = [64, 128], dtype = "float32" }
tags = "dense"
run = { numpy = "1", mine = "2" }

[benchmarks.matmul_backward]
params = [{ n = 64, k = 1 }, { n = 256, k = 2 }]
run = "3"
"""


def listed(*flags):
    return [
        (row["case"], row["candidate"]) for row in perfkit("run", "--list", "--format", "json", *flags).json["rows"]
    ]


def entries(text):
    return [entry for case in select(load_suite(write("s.toml", text)), Selection()) for entry in case.entries]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[benchmarks.a]\nrun = "1"\nsetpu = "2"', "perfkit.toml:3: benchmarks.a.setpu: unknown key; did you mean `setup`?"),
        ('[benchmark.a]\nrun = "1"', "perfkit.toml:1: benchmark: unknown key; did you mean `benchmarks`?"),
        ('threads = 2\n[benchmarks.a]\nrun = "1"', "belongs under [defaults]"),
        ('[benchmarks.a]\nsetup = "1"', "benchmarks.a: has no `run`"),
        ('[benchmarks.a]\nrun = """\nx = 1\ny = = 2\n"""', "perfkit.toml:4: benchmarks.a.run: not valid as Python"),
        ('[benchmarks.a]\nrun = "1"\ninputs.x = "y = 2"', "perfkit.toml:3: benchmarks.a.inputs.x: not valid as an expression"),
        ('[benchmarks.a]\nrun = "return 1"', "'return' outside function"),
        ('[benchmarks.a]\nrun = "from os import *"', "belongs in `setup`"),
        ('[defaults]\ntimer = "devise"\n[benchmarks.a]\nrun = "1"', ":2: defaults.timer: 'devise' is not allowed; did you mean `device`?"),
        ('[benchmarks.a]\nrun = "1"\ncandidates = ["torhc"]', "did you mean `torch`?"),
        ('[benchmarks.a]\nrun = "1"\nsetup.nmupy = "2"', "benchmarks.a.setup.nmupy: no candidate is named `nmupy`; did you mean `numpy`?"),
        ('[benchmarks.a]\nrun = "1"\n[benchmarks.a.candidates.b]', "declare a candidate under [candidates.NAME]"),
        ('[benchmarks.a]\nrun.torch = "1"\ncandidates = ["numpy"]', "has nothing for `numpy`; add run.default"),
        ('[benchmarks.a]\nrun = "1"\nparams.size = [1]\nskip = "szie > 1"', "did you mean `size`?"),
        ('[benchmarks.a]\nrun = "1"\nparams.n = []', "has no values"),
        ('[benchmarks.a]\nrun = "1"\nparams.n = [1, 1]', "a[n=1] appears twice"),
        ('[benchmarks.a]\nrun = "1"\nparams.rng = [1]', "the name `rng` is taken"),
        ('[benchmarks.a]\nrun = "1"\nthreshold = 0.05', "0.05 is ambiguous; write 5% or 0.05%"),
        ('[benchmarks.a]\nrun = "1"\ntimeout = "soon"', "'soon' is not a duration"),
        ('[benchmarks.a]\nrun = "1"\nthreads = "two"', "benchmarks.a.threads: should be a whole number of at least 1"),
        ('[candidates.a]\ndevice = "mps"\n[benchmarks.a]\nrun = "1"', "not a device that can be timed"),
        ('[candidates.a]\ndevice = "cuda"\n[benchmarks.a]\nrun = "1"', "numpy cannot run on cuda"),
        ('[candidates.a]\nextends = "b"\n[candidates.b]\nextends = "a"\n[benchmarks.a]\nrun = "1"', "extending itself"),
        ('helpers = ["gone.py"]\n[benchmarks.a]\nrun = "1"', "gone.py is not a file beside the suite"),
        ('[benchmarks.a\nrun = "1"', "not valid TOML"),
        ("", "has no benchmarks"),
    ],
)  # fmt: skip
def test_a_mistake_is_reported_with_its_place_before_anything_runs(text, message):
    write("perfkit.toml", text)
    outcome = perfkit("run")
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
    assert not Path("perfkit-results").exists()


def test_a_near_miss_of_a_backend_gets_a_warning():
    write("perfkit.toml", '[benchmarks.a]\nrun.torch_cuda = "1"')
    assert "did you mean `torch-cuda`?" in perfkit("run", "--list").err


def test_listing_executes_nothing():
    touch = "open('ran', 'w')"
    write("perfkit.toml", f'[benchmarks.a]\nrun = "{touch}"\nskip = "{touch}"\ninputs.x = "{touch}"\nflops = "{touch}"')
    assert listed() == [("a", "python")]
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        (["-k", "backward"], [("matmul_backward[n=64,k=1]", "python"), ("matmul_backward[n=256,k=2]", "python")]),
        (["-k", "mat*[n=2*"], [("matmul_backward[n=256,k=2]", "python")]),
        (["-k", "matmul[n=64,dtype=float32]", "--candidate", "mine"], [("matmul[n=64,dtype=float32]", "mine")]),
        (["--tag", "dense", "--param", "n=7", "--candidate", "mine,numpy"], [("matmul[n=7,dtype=float32]", c) for c in ("mine", "numpy")]),
        (["--param", "n=256", "--candidate", "python"], [("matmul_backward[n=256,k=2]", "python")]),
    ],
)  # fmt: skip
def test_selection_flags(flags, rows):
    write("perfkit.toml", GRID)
    assert listed(*flags) == rows


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-k", "matmlu"], "did you mean `matmul`?"),
        (["--candidate", "mien"], "did you mean `mine`?"),
        (["--param", "n=big"], "the suite's values are like 64"),
        (["--param", "n"], "write it like n=64,128"),
        (["--tag", "dense", "--candidate", "python"], "nothing is selected"),
        (["--cpus", "999"], "CPU 999 is not available"),
        (["--budget", "0"], "must be longer than 0"),
    ],
)
def test_a_selection_that_cannot_be_met_exits_2(flags, message):
    write("perfkit.toml", GRID)
    outcome = perfkit("run", *flags)
    assert outcome.code == 2
    assert message in outcome.err


def test_tables_are_looked_up_by_name_then_parent_then_backend_then_default():
    found = entries("""
        [candidates]
        parent = { backend = "torch", setup = "p = 1", env = { A = 1 } }
        child = { extends = "parent", setup = "c = 1" }
        named = { extends = "parent" }
        [defaults]
        candidates = ["named", "child", "torch-cuda", "cupy"]
        rtol = 0.5
        [benchmarks.a]
        run = { named = "1", parent = "2", torch = "3", default = "4" }
        rtol.torch = 0.25
    """)
    assert [entry.program.spec.run.text for entry in found] == ["1", "2", "3", "4"]
    assert [entry.program.spec.rtol for entry in found] == [0.25, 0.25, 0.25, None]
    assert [snippet.text for snippet in found[1].program.spec.setup] == ["p = 1", "c = 1"]
    assert (found[1].program.backend, found[1].candidate.env) == ("torch", {"A": "1"})


def test_the_definition_hash_covers_what_runs_and_nothing_else():
    def hashed(extra="", params="{ a = 1, b = 2 }", run="1"):
        return definition_hash(entries(f'[benchmarks.x]\nrun.mine = "{run}"\nparams = {params}\n{extra}')[0], ())

    plain = hashed()
    assert {hashed('tags = "t"\ntimeout = 5\nthreshold = 9\nrun.other = "2"'), hashed(params="{ b = 2, a = 1 }")} == {
        plain
    }
    assert (
        len({plain, hashed(run="2"), hashed("seed = 1"), hashed('setup = "2"'), hashed(params="{ a = 1, b = 3 }")}) == 5
    )


def test_helpers_may_be_folders_and_globs():
    for name in ("data/a.csv", "data/deep/b.csv", "data/__pycache__/c.pyc", "bench_x.py", "lib.py"):
        write(name, name)
    write("perfkit.toml", 'helpers = ["data", "bench_*.py"]\n[benchmarks.a]\nrun = "1"')
    assert list(load_suite(None).helpers) == ["data/a.csv", "data/deep/b.csv", "bench_x.py"]


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ('params.threads = [1, 2]\nrun = "1"', "the parameter `threads`"),
        ('params.threads = [1, 2]\nrun = "Pool(threads)"', None),
        ('setup.default = "a = b = 1"\nsetup.torch = "b = 2"\nrun.torch = "a + b"', "replaces setup.default for `torch`, which is then without a;"),
        ('setup.default = "a = 1"\nsetup.torch = "a = 2"\nrun.torch = "a"', None),
    ],
)  # fmt: skip
def test_a_key_that_does_not_do_what_it_seems_to_is_pointed_out(keys, warning):
    write("perfkit.toml", f"[benchmarks.a]\n{keys}")
    assert [warning in text for text in load_suite(None).warnings] == ([True] if warning else [])


def test_cases_share_the_imports_that_their_setup_begins_with():
    setups = ("import lib; x = 1", "import lib; y = 2; import other", "x = 1; import lib", "import os")
    write("perfkit.toml", "".join(f'[benchmarks.b{i}]\nsetup = "{s}"\nrun = "1"\n' for i, s in enumerate(setups)))
    first, second, late, cheap = (b.entries[0].program.shared for b in load_suite(None).benchmarks)
    assert first == second != late == cheap == ""


def test_init_makes_the_folder_that_it_is_given():
    assert perfkit("init", "bench/cpu/").code == 0
    assert "sum_of_squares[n=1000]" in perfkit("run", "bench/cpu/perfkit.toml", "--list").out
