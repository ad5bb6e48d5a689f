"""A benchmark of snippets whose every sample is the first call in a new interpreter.

The row's own process still makes one call, which is how its result is checked.
"""

import ast
import marshal
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any

from ...protocol.messages import CallStyle, Open
from ...protocol.specs import PROVIDED_NAMES, names_in
from ..backends import Backend, open_backend, waiter_for
from ..fresh_sample import restart_profile
from ..timing import clock
from ..timing.timers import Finish, Loop, PartlyTimedLoop, run_to_end
from ..tracing import children, imports
from . import compiling, snippets

_SCRIPT = Path(__file__).parents[1] / "fresh_sample.py"


def _ask_new_interpreter(job: Open, task: tuple[Any, ...], environment: dict[str, str]) -> Any:
    # Without bytecode every sample would compile what it imports, and the user's checkout is no place for it.
    environment = environment | {"PYTHONDONTWRITEBYTECODE": ""}
    if not job.place.root:
        environment["PYTHONPYCACHEPREFIX"] = os.path.join(os.path.dirname(job.folder), "bytecode")
    os.makedirs(job.folder, exist_ok=True)
    profiled, warmed = children.environment_for(environment), Path(job.folder, f"compiled-{job.arm}")
    if profiled and not warmed.exists():  # a profile may rest on one sample, which must not be the one that compiles
        _run_task(job, task, environment)
        warmed.touch()
    return _run_task(job, task, profiled or environment)


def _run_task(job: Open, task: tuple[Any, ...], environment: dict[str, str]) -> Any:
    with tempfile.TemporaryDirectory(dir=job.folder) as folder, tempfile.TemporaryFile(dir=folder) as errors:
        reply = Path(folder, "reply")
        command = [sys.executable, str(_SCRIPT), str(reply)]
        code = subprocess.run(command, input=marshal.dumps(task), stderr=errors, env=environment).returncode
        if not reply.exists():
            errors.seek(0)
            last_line = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(f"the new interpreter ended with status {code}: {last_line}")
        return marshal.loads(reply.read_bytes())


def time_in_new_interpreter(
    job: Open, names: dict[str, Any], setup: list[CodeType], run: CodeType, environment: dict[str, str]
) -> float:
    task = "time_statements", list(sys.path), names, setup, run
    seconds, files = _ask_new_interpreter(job, task, environment)
    imports.started_with |= files
    return float(seconds)


def time_first_call(pickled_job: bytes) -> float:
    """Return the seconds of a new interpreter's first call, for snippets that need inputs or other provided names."""
    job: Open = pickle.loads(pickled_job)
    imports.enter(job.place)
    sys.dont_write_bytecode = False
    workload, backend = snippets.Implementation(job), open_backend(job.program, job.threads)
    workload.set_up(backend)
    if workload.before:
        workload.before()
    backend.synchronise()
    restart_profile()
    start = clock.now()
    value = workload.call()
    finish = run_to_end if hasattr(value, "__await__") else waiter_for(value)
    backend.wait_for(finish(value) if finish else value)
    return clock.now() - start


class Implementation(snippets.Implementation):
    call_style = CallStyle(calls_per_sample=1, starts_processes=True)

    def __init__(self, job: Open) -> None:
        super().__init__(job)
        self.checks_repeat = False
        self._environment = dict(os.environ)  # before any set-up changes it

    def set_up(self, backend: Backend) -> None:
        super().set_up(backend)
        self._before, self.before = self.before, None

    def call(self) -> Any:
        """Return the value of the first call, which is made only once, since the snippet may not bear a second."""
        if not hasattr(self, "_value"):
            if self._before:
                self._before()
            self._value = super().call()
        return self._value

    def loop(self, fence: Callable[[], None] | None, finish: Finish) -> Loop:
        spec, job = self._spec, self.job
        steps = [*spec.setup, *filter(None, [spec.before])]
        provided = {*PROVIDED_NAMES, *spec.inputs, *(name.removesuffix(".py") for name in job.place.helpers)}
        nodes = [node for step in (*steps, spec.run) for node in ast.walk(ast.parse(step.text))]
        imported = {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
        used = (names_in([*steps, spec.run]) & provided) - imported
        awaits = any(isinstance(node, ast.Await | ast.AsyncWith | ast.AsyncFor) for node in nodes)
        if used - {"here"} or finish or awaits or job.program.backend != "numpy":
            task = "time_with_inputs", pickle.dumps(job)
            return PartlyTimedLoop(lambda _: _ask_new_interpreter(job, task, self._environment))
        here = f"import pathlib; here = pathlib.Path({job.place.here!r})" if used else ""
        setup = [compile(here, "", "exec"), *map(compiling.compile_statements, steps)]
        run, names = compiling.compile_statements(spec.run), {"__name__": "__perfkit__", **spec.params}
        return PartlyTimedLoop(lambda _: time_in_new_interpreter(job, names, setup, run, self._environment))
