"""One model of a KernelBench task: the task's own `Model`, or a solution's `ModelNew`."""

import ast
import os
import re
import sys
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from ...protocol.draws import Draw
from ...protocol.messages import Open
from ...protocol.specs import Task, assigned_names
from .. import tracebacks
from ..backends import Absent, Backend, set_extension_folder
from ..backends.host import TF32_RTOL
from ..backends.torch import set_tf32
from ..checking import store
from ..checking.checks import Tolerance
from ..timing.timers import Finish, Loop
from . import Workload, loop_over, seed_generators
from .kernelbench_memory import Sizes, rehearse
from .refilling import refilled, varied

_PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_USES_CUDNN = re.compile(rb"([Cc]onv(Transpose|_transpose)?\dd|RNN|LSTM|GRU)\(")


class TooLarge(Absent):
    code = "too-large"


def _load(path: str, name: str, params: dict[str, Any], inherited: dict[str, Any]) -> Any:
    """Execute a file as a module that starts with the `inherited` names.

    A parameter is assigned again after each statement that assigns it, so that what is derived from it follows.
    """
    tree, body = ast.parse(Path(path).read_bytes(), os.path.basename(path)), list[ast.stmt]()
    for statement in tree.body:
        values = {key: params[key] for key in assigned_names(statement) if key in params}
        again = "\n".join(f"{key} = {tuple(v) if isinstance(v, list) else v!r}" for key, v in values.items())
        body += [statement, *ast.parse(again).body]
    sys.modules[name] = module = types.ModuleType(name)
    vars(module).update({key: value for key, value in inherited.items() if not key.startswith("__")})
    module.__file__, tracebacks.benchmark_files[path] = path, os.path.basename(path)
    exec(compile(ast.Module(body, []), path, "exec"), vars(module))
    return module


class Implementation(Workload):
    def __init__(self, job: Open) -> None:
        super().__init__(job)
        self._spec: Task = job.program.spec

    def set_up(self, backend: Backend) -> None:
        spec, files = self._spec, store.Folder(self.job.folder)
        set_extension_folder(os.path.dirname(self.job.folder), spec.solution or spec.path)
        self.load_task()
        if not files.has("shortage"):
            files.save("shortage", self._shortage(backend.device))
        if shortage := files.load("shortage"):
            raise TooLarge(shortage)
        if backend.device != "cpu":
            self._allow_tf32_in_cudnn()
        make = self._solution(spec.solution) if spec.solution else self._task.Model
        torch.set_grad_enabled(False)
        self._seed(0, backend)
        arguments = self._placed(self._task.get_init_inputs(), backend.device)
        self._seed(0, backend)
        self._model, self._inputs = make(*arguments).to(backend.device, self._dtype), tuple[Any, ...]()
        self.redraw(Draw(0), backend)

    def load_task(self) -> None:
        self._task = _load(self._spec.path, "_kernelbench_task", self._spec.params, {})
        self._dtype = self._chosen_dtype()

    def _chosen_dtype(self) -> Any:
        """Return the dtype that `--param precision` asks for, or None if the task keeps its own dtypes."""
        precision = self._spec.params.get("precision")
        if precision is None or hasattr(self._task, "precision"):
            return None
        if precision not in _PRECISIONS:
            raise Absent(f"`{precision}` is not a precision; choose from {', '.join(_PRECISIONS)}")
        return _PRECISIONS[precision]

    def _allow_tf32_in_cudnn(self) -> None:
        """Use torch's default, as KernelBench does. A reference that computes in TF32 is only that exact."""
        set_tf32(matmul=False, cudnn=True)
        if self._dtype in (None, torch.float32) and _USES_CUDNN.search(Path(self._spec.path).read_bytes()):
            self.tolerance = Tolerance(rtol=TF32_RTOL)

    def _solution(self, path: str) -> Any:
        """Return `ModelNew`. A solution sees the task's names, but what it assigns cannot change the task's inputs."""
        sys.path.append(os.path.dirname(path))
        module = _load(path, "_kernelbench_solution", self._spec.params, vars(self._task))
        if not hasattr(module, "ModelNew"):
            raise ImportError(f"{os.path.basename(path)} has no `ModelNew`")
        return module.ModelNew

    def _placed(self, values: Iterable[Any], device: str) -> tuple[Any, ...]:
        """Return the values with every tensor on the device, and floating-point tensors in the chosen precision."""
        return tuple(
            value.to(device, self._dtype if value.is_floating_point() else None)
            if isinstance(value, torch.Tensor)
            else value
            for value in values
        )

    def sizes(self) -> Sizes:
        task = self._task
        return rehearse(
            lambda: task.Model(*self._placed(task.get_init_inputs(), "meta")).to("meta", self._dtype),
            lambda: self._placed(task.get_inputs(), "meta"),
        )

    def _shortage(self, device: str) -> str | None:
        """Return why the task does not fit in memory, or None if it does."""
        on_host, on_gpu = self.sizes().needs(self._spec.models, on_gpu=device != "cpu")
        needs = {"the host": (on_host, self._spec.free_memory)}
        needs |= {"the GPU": (on_gpu, torch.cuda.mem_get_info()[0])} if on_gpu else {}
        constants = [f"{name}={value}" for name, value in vars(self._task).items() if type(value) is int and value > 1]
        for place, (needed, free) in needs.items():
            if needed > free:
                return (
                    f"the task needs about {needed / 2**30:.1f} GiB, and {place} has {free / 2**30:.1f} GiB free; "
                    f"shrink it with --param, which can replace {', '.join(constants) or 'any top-level constant'}"
                )
        return None

    def _seed(self, seed: int, backend: Backend) -> None:
        seed_generators(seed)
        backend.seed(seed)

    def redraw(self, draw: Draw, backend: Backend) -> None:
        self._seed(draw.seed, backend)
        with torch.device(backend.device):  # drawing on the host would take far longer than the calls
            drawn = self._placed(self._task.get_inputs(), backend.device)
        self._inputs = refilled(self._inputs, varied(drawn, draw), in_place=draw.in_place)

    def inputs(self) -> dict[str, Any]:
        return {f"inputs[{index}]": value for index, value in enumerate(self._inputs)}

    def input_sources(self) -> list[str]:
        return [self._spec.path]

    def call(self) -> Any:
        return self._model(*self._inputs)

    def loop(self, fence: Callable[[], None] | None, finish: Finish) -> Loop:
        return loop_over(self._model, lambda: (self._inputs, {}), fence, finish)
