"""One row, set up in this process: its namespace, its calls and its checks."""

import cProfile
import functools
import math
import numbers
import time
from typing import Any

from . import checks, snippets, store
from .backends import Backend
from .backends.host import parts_of
from .inputs import CaseData
from .protocol import Message, Program, Snippet
from .timers import make_timer


class Wrong(Exception):
    """The row ran, and its result is not the right one."""


class Row:
    def __init__(self, program: Program, data: CaseData, backend: Backend, arm: int) -> None:
        self._program, self._data, self._backend, self._arm = program, data, backend, arm
        self.namespace = namespace = data.namespace(backend)
        backend.seed(program.seed)
        for name, value in data.host_inputs(namespace.get("rng")).items():
            namespace[name] = value if name.startswith("_") else backend.to_device(value)
        if "host" in data.names or program.transfer:
            namespace["host"] = data.host_inputs()
        for snippet in program.setup:
            snippets.execute(snippet, namespace)
        self._run = self._with_upload(program.run) if program.transfer else program.run
        self._before = program.before and snippets.compile_statements(program.before)
        self._call = snippets.compile_call(self._run, namespace)
        others = [*program.setup, *filter(None, [program.before])]
        compile_loop = functools.partial(snippets.compile_loop, self._run, others, namespace)
        self.timer = make_timer(program, backend, compile_loop, self._prepare_call if self._before else None)
        self._after_check: snippets.Namespace = {}

    def _with_upload(self, run: Snippet) -> Snippet:
        self.namespace |= {"_pk_upload": self._backend.to_device, "_pk_host": self.namespace["host"]}
        names = [name for name in self._program.inputs if not name.startswith("_")]
        upload = "; ".join(f"{name} = _pk_upload(_pk_host[{name!r}])" for name in names)
        return Snippet(run.key, f"{upload}\n{run.text}", run.line - 1)

    def _prepare_call(self) -> None:
        if self._before:
            exec(self._before, self.namespace)

    def call(self) -> tuple[Any, float]:
        """One call's value, and the time that it took."""
        self._prepare_call()
        self._backend.synchronise()
        start = time.perf_counter()
        value = self._call()
        self._backend.synchronise()
        return value, time.perf_counter() - start

    def result(self, value: Any) -> Any:
        if self._program.result:
            value = snippets.evaluate(self._program.result, self.namespace)
        if elsewhere := self._backend.misplaced(value):
            raise RuntimeError(f"the result is on {elsewhere}, but the candidate's device is {self._backend.device}")
        return value

    def store_own_expected(self) -> None:
        """Evaluate an `expect` that needs this row's `setup`, before any call can change what it reads."""
        if self._program.expect and not self._data.has("expected"):
            expected = self._data.evaluate_expected(self.namespace, self._data.host_inputs())
            self._data.save(f"expected-{self._arm}", self._comparable(expected))

    def _comparable(self, expected: Any) -> Any:
        data = self._plain(expected)
        if data is None and expected is not None:  # it would equal anything else that cannot be looked into
            raise TypeError(f"`expect` gives a {type(expected).__name__}, which cannot be compared; use `check`")
        return data

    def verify(self, result: Any) -> None:
        program = self._program
        if program.expect:
            expected = self._data.load("expected" if self._data.has("expected") else f"expected-{self._arm}")
            found = checks.mismatch(self._plain(result), self._comparable(expected), self._tolerance(result))
            if found:
                raise Wrong(found)
        if program.check:
            host = self._data.host_inputs()
            seen = self.namespace | host | {"host": host, "result": self._backend.to_host(result)}
            scope = dict(seen)
            try:
                snippets.execute(program.check, scope)
            except (NameError, ImportError, MemoryError):
                raise  # the check itself could not run
            except Exception as error:
                raise Wrong from error
            self._after_check = {name: v for name, v in scope.items() if name not in seen or seen[name] is not v}

    def compare_output(self, result: Any, other_arm: int | None) -> str | None:
        """Store this arm's result, and say how it differs from that of `other_arm`."""
        output = self._plain(result)
        self._data.save(f"output-{self._arm}", output)
        if other_arm is None or not self._data.has(f"output-{other_arm}"):
            return None
        other = self._data.load(f"output-{other_arm}")
        if output is None or other is None or store.digest(output) == store.digest(other):
            return None
        return checks.mismatch(output, other, self._tolerance(result))

    def _plain(self, value: Any) -> Any:
        return checks.plain(value, self._backend.to_host)

    def _tolerance(self, result: Any) -> checks.Tolerance:
        return checks.Tolerance(self._program.rtol, self._program.atol, self._backend.rtol_floor(result))

    def input_checksums(self) -> dict[str, int]:
        """Of the inputs that nothing is meant to change."""
        if self._program.stateful or self._program.transfer:
            return {}
        reset = self._program.before.names() if self._program.before else set()
        watched = [name for name in self._program.inputs if name not in reset and name in self.namespace]
        return {name: store.checksum(self._plain(self.namespace[name])) for name in watched}

    def describe(self, result: Any) -> Message:
        """The counters, and the work in one call."""
        program = self._program
        counters: dict[str, Any] = {}
        if program.counters:
            scope = self.namespace | {"result": self._backend.to_host(result)} | self._after_check
            found = snippets.evaluate(program.counters, scope)
            if not isinstance(found, dict):
                raise TypeError(f"{program.counters.key} must give a dict, not {type(found).__name__}")
            counters = {str(name): _scalar(value) for name, value in found.items()}
        scope = counters | self.namespace | self._after_check
        if any(snippet.names() & program.inputs.keys() for snippet in program.work.values()):
            scope |= self._data.host_inputs()
        work = {}
        for name, snippet in program.work.items():
            amount = work[name] = _scalar(snippets.evaluate(snippet, scope))
            if not isinstance(amount, int | float) or amount < 0:
                raise ValueError(f"{snippet.key} must give a number that is not negative, not {amount!r}")
        values = parts_of((result, *(self.namespace.get(name) for name in program.inputs)))
        dtypes = (str(getattr(value, "dtype", "")).removeprefix("torch.") for value in values)
        return {"counters": counters, "work": work, "dtype": next((d for d in dtypes if "float" in d), None)}

    def profile(self, seconds: float) -> cProfile.Profile:
        """Of the timed statements alone, for about that long."""
        profiler, end = cProfile.Profile(), time.monotonic() + seconds
        while time.monotonic() < end:
            self._prepare_call()
            self._backend.synchronise()
            with profiler:
                self._call()
                if self._backend.asynchronous:
                    self._backend.synchronise()
        return profiler


def _scalar(value: Any) -> int | float | str | None:
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool) or value is None:
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else None
    return str(value)[:200]
