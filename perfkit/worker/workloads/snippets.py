"""A benchmark made of a TOML suite's snippets, which share one namespace."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from ...protocol.draws import Draw
from ...protocol.messages import Description, Inputs, Open
from ...protocol.specs import Snippet, Snippets, leading_imports
from ..backends import Backend
from ..backends.host import parts_of
from ..checking import checks, store, values
from ..observing.looking import checking, look
from ..timing.timers import Finish, Loop
from ..tracebacks import filename_for
from . import Workload, Wrong, compiling, scalar, seed_generators
from .inputs import CaseData, Host
from .refilling import refilled


class Implementation(Workload):
    def __init__(self, job: Open) -> None:
        super().__init__(job)
        spec: Snippets = job.program.spec
        self._spec, self._data = spec, CaseData(spec, job.place, job.folder)
        self.names_its_device = not spec.payload
        self.checks_repeat = not spec.stateful and bool(spec.expect or spec.check)
        self.tolerance = checks.Tolerance(spec.rtol, spec.atol)
        self._after_check: compiling.Namespace = {}
        self._first_checksums: dict[str, int] = {}
        self._changed_inputs: set[str] = set()
        self._varied_inputs: dict[str, Any] = {}
        self._expected_after_set_up: Any = None

    def import_shared(self) -> None:
        seed_generators(self._spec.seed)
        exec(leading_imports(self._spec.setup), {})

    def prepare_inputs(self) -> Inputs:
        return self._data.prepare()

    def set_up(self, backend: Backend) -> None:
        spec, data, self._backend = self._spec, self._data, backend
        self._namespace = namespace = data.namespace(backend)
        backend.seed(data.seed)
        for name, value in data.host_inputs(namespace.get("rng")).items():
            namespace[name] = value if name.startswith("_") else backend.place_input(name, value)
        if ("host" in data.names and "host" not in data.sent) or spec.transfer:
            namespace["host"] = data.host_inputs()
        for snippet in spec.setup:
            compiling.execute(snippet, namespace)
        self._run = self._with_upload(spec.run) if spec.transfer else spec.run
        self._call = compiling.compile_call(self._run, namespace)
        if spec.before:
            self.before = functools.partial(exec, compiling.compile_statements(spec.before), namespace)

    def _with_upload(self, run: Snippet) -> Snippet:
        self._namespace |= {"_pk_upload": self._backend.to_device, "_pk_host": self._namespace["host"]}
        names = [name for name in self._spec.inputs if not name.startswith("_")]
        upload = "; ".join(f"{name} = _pk_upload(_pk_host[{name!r}])" for name in names)
        return Snippet(run.key, f"{upload}\n{run.text}", run.line - 1)

    def call(self) -> Any:
        return self._call()

    def loop(self, fence: Callable[[], None] | None, finish: Finish) -> Loop:
        others = [*self._spec.setup, *filter(None, [self._spec.before])]
        return compiling.compile_loop(self._run, others, self._namespace, fence, finish)

    def result(self, value: Any) -> Any:
        return compiling.evaluate(self._spec.result, self._namespace) if self._spec.result else value

    def redraw(self, draw: Draw, backend: Backend) -> None:
        data, namespace, self._first_checksums = self._data, self._namespace, {}
        if not draw.renews:
            return super().redraw(draw, backend)
        data.draw, self._expected_after_set_up = draw, None
        if draw.sets_up:
            self.set_up(backend)
            if self._spec.expect:  # before the call can change what it reads
                expected = self._comparable(data.evaluate_expected(self._namespace, data.host_inputs()))
                self._expected_after_set_up = copy.deepcopy(expected)
            return None
        if isinstance(namespace.get("host"), Host):
            namespace["host"] = namespace["_pk_host"] = data.host_inputs()
        backend.seed(draw.seed)
        for name, value in data.host_inputs(namespace.get("rng"), shares_held=True).items():
            if name not in draw.held:
                new = value if name.startswith("_") else backend.to_device(value)
                namespace[name] = refilled(namespace.get(name), new, in_place=draw.in_place)
        return None

    def inputs(self) -> dict[str, Any]:
        return {name: self._namespace.get(name) for name in self._spec.inputs}

    def input_sources(self) -> list[str]:
        return [filename_for(snippet) for snippet in self._spec.inputs.values()]

    def prepare_checks(self) -> None:
        # An `expect` that needs this row's `setup` is evaluated before any call can change what it reads.
        if self._spec.expect and not self._data.files.has("expected"):
            expected = self._data.evaluate_expected(self._namespace, self._data.host_inputs())
            self._data.files.save(f"expected-{self.job.arm}", self._comparable(expected))
        self._first_checksums = self._input_checksums()

    def _comparable(self, expected: Any) -> Any:
        data = values.comparable(expected, self._backend.to_host)
        if data is None and expected is not None:  # it would equal anything else that cannot be looked into
            raise TypeError(f"`expect` gives a {type(expected).__name__}, which cannot be compared; use `check`")
        return data

    def remember_inputs(self) -> None:
        spec = self._spec
        if spec.before and (spec.expect or spec.check):
            names = spec.before.names() & spec.inputs.keys() & self._namespace.keys()
            self._varied_inputs = look(
                lambda: {n: copy.deepcopy(self._backend.to_host(self._namespace[n])) for n in names}, {}
            )

    def verify(self, result: Any) -> bool:
        spec, place = self._spec, self.job.place
        try:
            self._verify(result, {})
        except Wrong:
            if not self._varied_inputs:
                raise
            self._verify(result, self._varied_inputs)  # `before` may have drawn new inputs for this call
        return bool(spec.expect or (spec.check and not place.root and not place.prefer_installed))

    def _verify(self, result: Any, varied: dict[str, Any]) -> None:
        spec, data, found = self._spec, self._data, None
        if spec.expect:
            expected = self._comparable(self._expected(varied))
            with checking("the result was not compared with `expect`", self.notes):
                tolerance = self.tolerance._replace(least_rtol=self._backend.least_rtol(result), refuses_all_nan=True)
                found = checks.mismatch(values.comparable(result, self._backend.to_host), expected, tolerance)
        if found:
            raise Wrong(found)
        if spec.check:
            host = Host(data.host_inputs() | varied)
            seen = self._namespace | host | {"host": host, "result": self._on_host(result)}
            scope = dict(seen)
            try:
                compiling.execute(spec.check, scope)
            except (NameError, ImportError, MemoryError):
                raise  # the check itself could not run
            except Exception as error:
                raise Wrong from error
            self._after_check = {name: v for name, v in scope.items() if name not in seen or seen[name] is not v}

    def _expected(self, varied: dict[str, Any]) -> Any:
        """Return the value of `expect`: the one from before the first call, unless the inputs are others by now."""
        data = self._data
        if self._expected_after_set_up is not None and not varied:
            return self._expected_after_set_up
        stored = next(filter(data.files.has, ("expected", f"expected-{self.job.arm}")), None)
        if stored and not (varied or data.draw):
            return data.files.load(stored)
        return data.evaluate_expected(self._namespace, data.host_inputs() | varied)

    def _on_host(self, result: Any) -> Any:
        return look(lambda: self._backend.to_host(result), result)

    def _input_checksums(self) -> dict[str, int]:
        """Return a checksum of each input that no call is meant to change."""
        if self._spec.stateful or self._spec.transfer:
            return {}
        reset = self._spec.before.names() if self._spec.before else set()
        given = [*self._spec.inputs, *self._data.sent]
        watched = [name for name in given if name not in reset and name in self._namespace]
        checksums, to_host = {}, self._backend.to_host
        for name in watched:
            with checking(f"`{name}` was not watched for changes", self.notes):
                watched_part = values.plain(self._namespace[name], lambda part: values.thinned(to_host(part)))
                checksums[name] = store.checksum(watched_part)
        return checksums

    def variables(self) -> dict[str, Any]:
        return {name: self._namespace[name] for name in sorted(self._spec.run.names() & self._namespace.keys())}

    def review(self) -> None:
        now = self._input_checksums() if self._first_checksums else {}
        self._changed_inputs.update(name for name, first in self._first_checksums.items() if now.get(name) != first)
        message = (
            f"the calls changed {', '.join(sorted(self._changed_inputs))}, so later calls may do other work than the "
            "first; restore it in `before`, or set `stateful = true` if that is meant"
        )
        self.notes |= {"inputs-changed": message} if self._changed_inputs else {}

    def describe(self, result: Any) -> Description:
        spec = self._spec
        counters: dict[str, Any] = {}
        if spec.counters:
            scope = self._namespace | {"result": self._on_host(result)} | self._after_check
            found = compiling.evaluate(spec.counters, scope)
            if not isinstance(found, dict):
                raise TypeError(f"{spec.counters.key} must give a dict, not {type(found).__name__}")
            counters = {str(name): scalar(value) for name, value in found.items()}
        scope = counters | self._namespace | self._after_check
        if any(snippet.names() & spec.inputs.keys() for snippet in spec.work.values()):
            scope |= self._data.host_inputs()
        work = {}
        for name, snippet in spec.work.items():
            amount = scalar(compiling.evaluate(snippet, scope))
            if not isinstance(amount, int | float) or amount < 0:
                raise ValueError(f"{snippet.key} must give a number that is not negative, not {amount!r}")
            work[name] = amount
        dtypes = map(values.dtype_name, parts_of((result, *self.inputs().values())))
        return Description(counters, work, look(lambda: next(dtype for dtype in dtypes if "float" in dtype), None))
