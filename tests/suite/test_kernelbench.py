"""Tasks and solutions in KernelBench's form."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from helpers.cli import REPOSITORY, codes, perfkit, said, write

BRIEFLY = ("--blocks", 1, "--rounds", 8, "--format", "json", "-o", "result.json")
TASK = """
import torch
rows, width = 2**20, 2**20
shape = (rows, 2 * width)
class Model(torch.nn.Module):
    def forward(self, x):
        return {}
def get_inputs():
    return [torch.rand(shape)]
def get_init_inputs():
    return []
"""


@pytest.mark.slow
def test_unfair_solutions_are_wrong_and_broken_ones_cost_only_their_own_rows():
    shutil.copytree(REPOSITORY / "tests/unfair", ".", dirs_exist_ok=True)
    write("unparsable.py", "def forward(:")
    write("exits.py", "import os; os._exit(3)")
    write("nameless.py", "")
    expected = {
        **dict.fromkeys(["narrow_inside", "left_to_a_thread", "finds_the_answer", "skips_some_calls"], "wrong-values"),
        **dict.fromkeys(["patches_the_check", "patches_the_reference"], "wrong-values"),
        "lazy_subclass": "wrong-type",
        "works_while_drawing": "wrong-inputs",
        "unparsable": "exception",
        "nameless": "exception",
        "exits": "crash",
    }
    solutions = [word for name in ("fair", *expected) for word in ("--solution", f"{name}.py")]
    outcome = perfkit("run", "kernelbench:task.py", *solutions, "--param", "features=16", *BRIEFLY)
    rows = {row["candidate"]: row for row in outcome.json["rows"]}
    assert outcome.code == 1
    assert {name: codes(row)[0] for name, row in rows.items() if row["status"] != "ok"} == expected
    assert rows["fair"]["reference"] == "reference" and 0 < rows["fair"]["metrics"]["error"]["value"] < 1e-6
    assert not {"weak-check", "not-audited", "differs-on-other-inputs", "outputs-differ"} & set(codes(rows["fair"]))


SCALING = """
import torch
rows = 2**40
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.rand(8))
    def forward(self, x, order):
        return x[order] * self.scale
def get_inputs():
    return [torch.rand(rows, 8), torch.randperm(rows)]
def get_init_inputs():
    return []
"""
# It uses the task's names, and assigns one of them, which must not change the task's inputs.
SCALING_SOLUTION = """
given_rows = rows
for rows in [1]: pass
class ModelNew(Model):
    def forward(self, x, order):
        assert (len(x), x.dtype, self.scale.dtype, order.dtype) == (given_rows, torch.half, torch.half, torch.int64)
        return self.scale * x[order]
"""


@pytest.mark.slow
def test_a_level_is_matched_with_a_folder_and_shrunk_and_each_solution_builds_apart(monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(Path("own-cache").resolve()))
    for name, body in {"2_Nothing": "x - x", "3_Unsolved": "x", "10_Wrong": "x + 1"}.items():
        write(f"level1/{name}.py", TASK.format(body))
    write("level1/1_Scale.py", SCALING)
    write("level1/4_Huge.py", TASK.format("x").replace("rows", "length").replace("width", "depth"))
    solution = """
        import os
        with open("folders", "a") as file:
            print(os.environ["TORCH_EXTENSIONS_DIR"], file=file)
        class ModelNew(torch.nn.Module):
            def forward(self, x):
                assert x.shape == (3, 8)
                return {}
    """.format
    write("mine/level_1_problem_1_sample_0_kernel.py", SCALING_SOLUTION)
    write("mine/level_2_problem_3_sample_0_kernel.py", solution("x"))
    write("mine/2_Nothing.py", solution("torch.zeros_like(x)"))
    write("mine/04_anything.py", solution("x"))
    write("mine/10.py", solution("x"))
    flags = ("--param=rows=3", "--param=width=4", "--param=precision=fp16")
    outcome = perfkit("run", "kernelbench:level1", "--solution", "mine", *flags, *BRIEFLY)
    rows = {row["benchmark"]: row for row in outcome.json["rows"]}
    assert [row["status"] for row in rows.values()] == ["ok", "ok", "skipped", "skipped", "wrong"]
    assert rows["1_Scale"]["candidate"] == "level_1_problem_1_sample_0_kernel"
    assert "weak-check" in codes(rows["2_Nothing"])
    assert codes(rows["4_Huge"]) == ["too-large"] and "length=1048576, depth=1048576" in said(rows["4_Huge"])
    assert outcome.json["tasks"] == {"total": 5, "right": 2, "faster": 0}
    assert "of 5 tasks, 2 (40%) are right, and 0 (0%) are right and faster" in perfkit("show", "result.json").out
    folders = set(map(Path, Path("folders").read_text().splitlines()))
    assert len(folders) == 2 and not any(folder.parent.exists() for folder in folders)


@pytest.mark.slow
def test_on_a_gpu_convolutions_use_tf32_and_get_its_margin():
    """This checks the switches only, which torch has without a GPU too."""
    import torch

    from perfkit.worker.workloads.kernelbench import Implementation

    torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = False, True
    for body, rtol in (("torch.nn.functional.conv2d(x, x)", 1e-2), ("x @ x", None)):
        spec = SimpleNamespace(path=write("task.py", TASK.format(body)))
        workload = Implementation(SimpleNamespace(program=SimpleNamespace(spec=spec)))
        workload._dtype = None
        workload._allow_tf32_in_cudnn()
        assert workload.tolerance.rtol == rtol
    assert (torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32) == (True, False)


@pytest.mark.slow
def test_the_memory_estimate_follows_the_tensors_that_are_alive_at_once():
    import torch

    from perfkit.worker.workloads.kernelbench_memory import Sizes, rehearse

    def model(x):
        return (x.t().sin().cos().tan() + x.t().exp_())[:1]

    size = 8 << 30
    sizes = rehearse(lambda: model, lambda: (2 * torch.rand(2, size // 8),))
    assert sizes == Sizes(weights=0, inputs=size, drawing=2 * size, result=8, calling=2 * size)
    # The largest tasks of level 1 have such an input and result, and must fit an 80 GB card.
    assert Sizes(0, size, size, size, size).needs(models=2, on_gpu=True)[1] == 64 << 30


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["kernelbench:missing.py"], "missing.py: no such file"),
        (["kernelbench:level/1_a.py", "--solution", "missing.py"], "missing.py: no such file"),
        (["kernelbench:mine/7.py"], "lacks Model and get_inputs and get_init_inputs"),
        (["kernelbench:level", "--solution", "mine"], "no solution matches a task"),
        (["kernelbench:level", "--param", "row=1"], "did you mean"),
        (["quick", "--solution", "mine"], "--solution is for KernelBench tasks"),
    ],
)
def test_a_broken_command_exits_2(arguments, message):
    write("level/1_a.py", TASK.format("x"))
    write("mine/7.py", "")
    outcome = perfkit("run", *arguments)
    assert outcome.code == 2 and message in outcome.err
