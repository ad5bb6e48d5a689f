"""KernelBench tasks and their solutions as a suite. Nothing here runs their code."""

import ast
import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from perfkit._errors import PerfkitError
from perfkit._files import read_text
from perfkit.processes.nvml import list_gpus
from perfkit.protocol.specs import Program, Snippet, Task, assigned_names
from perfkit.results.privacy import public_path
from perfkit.suite.model import Benchmark, Candidate, Entry, Suite
from perfkit.suite.schema import BenchmarkTable
from perfkit.suite.source import Source

PREFIX, REFERENCE = "kernelbench:", "reference"
_PARTS = ("Model", "get_inputs", "get_init_inputs")
# KernelBench's own scripts write files such as level_1_problem_19_sample_0_kernel.py.
_GENERATED = re.compile(r"level_(?P<level>\d+)_problem_(?P<number>\d+)")
_MAX_BYTES = 4 << 20
_HOW_TO_NAME = "give each the name of its task, its leading number, or a name like level_1_problem_19_kernel.py"
# A solution may compile its kernels when it is imported.
_TIMEOUT = 300.0


def load(origin: str, solutions: Sequence[str]) -> Suite:
    target = Path(origin.removeprefix(PREFIX))
    tasks, given = _files(target), [Path(solution) for solution in solutions]
    # A file that is named together with a single task solves that task. Any other file goes by its name.
    offered = [(file, path.is_file() and target.is_file()) for path in given for file in _files(path)]
    matched = {task: [file for file, named in offered if named or _solves(file, task, tasks)] for task in tasks}
    if given and not any(matched.values()):
        raise PerfkitError("no solution matches a task", _HOW_TO_NAME)
    device = "cuda" if list_gpus() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") else "cpu"
    benchmarks = tuple(_benchmark(task, files, device, is_wanted=not given) for task, files in matched.items())
    text = PREFIX + "\n".join(map(public_path, [target, *given]))
    source = Source(PREFIX + target.name, text)
    name = target.resolve().stem
    return Suite(name, text.partition("\n")[0], source, Path.cwd(), {}, None, collect=lambda *_: benchmarks)


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise PerfkitError(f"{path}: no such file or folder")
    files = [path] if path.is_file() else [file for file in path.glob("*.py") if not file.name.startswith(("_", "."))]
    if not files:
        raise PerfkitError(f"{path}: has no Python files")
    return sorted(files, key=lambda file: (_number(file) or 0, file.name))


def _number(path: Path) -> int | None:
    """Return the number of the task that a file's name refers to."""
    match = _GENERATED.match(path.name) or re.match(r"(?P<number>\d+)", path.name)
    return int(match["number"]) if match else None


def _solves(solution: Path, task: Path, tasks: Sequence[Path]) -> bool:
    if any(solution.stem == other.stem for other in tasks):
        return solution.stem == task.stem
    # Every level numbers its tasks from 1, and one folder may hold the solutions of several levels.
    generated, level = _GENERATED.match(solution.name), re.fullmatch(r"level_?(\d+)", task.resolve().parent.name)
    if generated and level and int(generated["level"]) != int(level[1]):
        return False
    return _number(task) is not None and _number(solution) == _number(task)


def _constants(path: Path, text: str) -> dict[str, Any]:
    try:
        body = ast.parse(text).body
    except (SyntaxError, ValueError) as error:
        raise PerfkitError(f"{path}: not valid as Python: {error}") from None
    words = {getattr(node, "name", None) for statement in body for node in ast.walk(statement)}
    constants: dict[str, Any] = {name: 0 for statement in body for name in assigned_names(statement)}
    if missing := [name for name in _PARTS if name not in words and name not in constants]:
        raise PerfkitError(f"{path}: is not a KernelBench task, since it lacks {' and '.join(missing)}")
    # The value only tells --param what type to expect.
    for statement in body:
        if isinstance(value := getattr(statement, "value", None), ast.Constant):
            constants |= dict.fromkeys(assigned_names(statement), value.value)
    return {"precision": "fp32"} | constants


def _benchmark(task: Path, solutions: Sequence[Path], device: str, *, is_wanted: bool) -> Benchmark:
    """Return a task's benchmark. `is_wanted` says whether the task is timed even if it has no solution."""
    text, files = read_text(task, _MAX_BYTES), dict[str, str | None]({REFERENCE: None})
    for file in solutions:
        is_unique = [other.stem for other in solutions].count(file.stem) == 1 and file.stem != REFERENCE
        name = file.stem if is_unique else f"{file.resolve().parent.name}-{file.stem}"
        if name in files:
            raise PerfkitError(f"{file}: another solution has the same name", "rename one of them")
        files[name] = str(file.resolve())
    version, free = hashlib.sha256(text.encode()).hexdigest()[:16], psutil.virtual_memory().available
    timer, cache = ("wall", "warm") if device == "cpu" else ("device", "cold")
    entries = []
    for name, solution in files.items():
        spec = Task(str(task.resolve()), solution, version, len(files), free)
        program = Program("kernelbench", spec, "torch", device, timer=timer, cache=cache)
        entries.append(Entry(Candidate(name, "torch", device), program))
    table = BenchmarkTable(audit=True, columns=["error"], timeout=_TIMEOUT)
    skip = None if solutions or is_wanted else Snippet("skip", "True", 1)
    reason = "no solution has the task's name or number"
    return Benchmark(task.stem, table, skip, None, tuple(entries), constants=_constants(task, text), skip_reason=reason)
