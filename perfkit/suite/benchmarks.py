"""Resolving one benchmark: its defaults, its candidates, and each candidate's snippets."""

import builtins
import functools
import json
import sys
from typing import Any

from perfkit._errors import suggest
from perfkit.protocol.names import Names
from perfkit.protocol.specs import (
    PROVIDED_NAMES,
    Program,
    Snippet,
    Snippets,
    leading_imports,
    leading_modules,
    names_in,
)
from perfkit.suite.candidates import Candidates, check_name
from perfkit.suite.model import Benchmark, Candidate, Entry
from perfkit.suite.schema import BenchmarkTable, SuiteTable
from perfkit.suite.source import Key, Source

_PER_CANDIDATE = ("setup", "before", "run", "result", "check", "counters", "rtol", "atol")
_WORK = ("flops", "bytes", "items", "size")
CONDITION_NAMES = ("candidate", "backend", "device")


class BenchmarkResolver:
    def __init__(self, name: str, suite: SuiteTable, candidates: Candidates, source: Source) -> None:
        self._name, self._suite, self._candidates, self._source = name, suite, candidates, source
        self._own = own = suite.benchmarks[name]
        keys = dict(suite.defaults) | {key: getattr(own, key) for key in own.model_fields_set}
        if own.run or own.command:  # either replaces both defaults
            keys |= {"run": own.run, "command": own.command}
        self._thread_counts = keys.pop("threads") if isinstance(keys["threads"], list) else None
        self._table = BenchmarkTable.model_construct(**keys)
        self._timed = "command" if self._table.command else "run"
        self.warnings: list[str] = []
        self._snippet = functools.cache(self._compile)

    def resolve(self, run_keys: set[str]) -> Benchmark:
        """Return the checked benchmark. `run_keys` are the candidates that any benchmark's `run` names."""
        check_name(self._source, ("benchmarks", self._name), self._name)
        if not self._table.run and not self._table.command:
            raise self._source.error(("benchmarks", self._name), "has no `run`", "add the statements to time")
        if self._table.run and self._table.command:
            raise self._source.error(self._key("command"), "cannot be used together with `run`", "keep one of the two")
        self._check_variables()
        self._sweep_threads()
        self._check_tables(run_keys)
        entries = tuple(Entry(candidate, self._program(candidate)) for candidate in self._chosen())
        conditions = self._condition("skip"), self._condition("transfer")
        return Benchmark(self._name, self._table, *conditions, entries, sweeps_threads=bool(self._thread_counts))

    def _sweep_threads(self) -> None:
        table = self._table
        if any("threads" in grid for grid in table.params):
            if self._thread_counts:
                raise self._source.error(self._key("threads"), "is also a parameter", "remove it from `params`")
            self._warn_of_idle_threads()
        if self._thread_counts:
            table.params = [grid | {"threads": self._thread_counts} for grid in table.params]

    def _warn_of_idle_threads(self) -> None:
        """Warn if nothing reads the parameter `threads`. Code that reads it may start that many threads itself."""
        table = self._table
        snippets = [self._snippet(key, name) for key in ("setup", "before", "run") for name in getattr(table, key)]
        snippets += [self._snippet("inputs", name) for name in table.inputs]
        snippets += [snippet for candidate in self._chosen() for snippet in candidate.setup]
        if "threads" not in names_in(filter(None, snippets)) and "{threads}" not in repr(table.command):
            self.warnings.append(
                f"{self._source.place(self._key('params'))}: nothing reads the parameter `threads`, and it does not "
                "set the number of threads; write `threads = [...]` outside `params` for that"
            )

    def _warn_of_hidden_setup(self, candidate: Candidate, chosen: str, spec: Snippets) -> None:
        """Warn if a candidate's own set-up leaves it without a name that `setup.default` would have made."""
        if chosen == "default" or not (default := "default" in self._table.setup and self._snippet("setup", "default")):
            return
        steps = [*spec.setup, *filter(None, [spec.before, spec.run, spec.result])]
        given = {*PROVIDED_NAMES, *spec.inputs, *(name for grid in self._table.params for name in grid)}
        bound = [Names(step.text, as_function=step is spec.run).bound for step in steps]
        missing = (Names(default.text).bound & names_in(steps)).difference(given, *bound)
        if missing:
            self.warnings.append(
                f"{self._source.place(self._key('setup', chosen))}: replaces setup.default for `{candidate.name}`, "
                f"which is then without {', '.join(sorted(missing))}; repeat those statements in it"
            )

    def _key(self, key: str, *rest: str) -> Key:
        inherited = key not in self._own.model_fields_set and key in self._suite.defaults.model_fields_set
        return ("defaults", key, *rest) if inherited else ("benchmarks", self._name, key, *rest)

    def _compile(self, key: str, *rest: str) -> Snippet | None:
        text = getattr(self._table, key)
        for step in rest:
            text = text[step]
        if key == "command":
            return self._source.snippet(self._key(key, *rest), repr(text))
        if text is None or (not text.strip() and rest and key not in ("run", "inputs")):
            return None
        if key == "run" and not text.strip():
            raise self._source.error(self._key(key, *rest), "is empty", "write `pass` to time nothing")
        statements = key in ("setup", "before", "run", "check")
        return self._source.snippet(self._key(key, *rest), text, expression=not statements)

    def _check_variables(self) -> None:
        source, params = self._source, self._key("params")
        for grid in self._table.params:
            for name, values in grid.items():
                source.check_variable(params, name, (*PROVIDED_NAMES, *CONDITION_NAMES))
                if not values:
                    raise source.error((*params, name), "has no values")
                try:
                    json.dumps(values)
                except TypeError:
                    raise source.error((*params, name), "a date cannot be a parameter", "quote it") from None
        taken = (*PROVIDED_NAMES, *(name for grid in self._table.params for name in grid))
        for name in self._table.inputs:
            source.check_variable(self._key("inputs"), name, taken)
        # One list under [defaults] may serve benchmarks with different inputs.
        for name in self._own.fixed:
            if name not in self._table.inputs:
                raise source.error(self._key("fixed"), f"`{name}` is not an input", suggest(name, self._table.inputs))

    def _check_tables(self, run_keys: set[str]) -> None:
        for key in (*_PER_CANDIDATE, "command"):
            for name in getattr(self._table, key):
                if name != "default" and name not in self._candidates.known and name not in run_keys:
                    hint = suggest(name, ["default", *self._candidates.known, *sorted(run_keys)])
                    raise self._source.error(self._key(key, name), f"no candidate is named `{name}`", hint)
                if key not in ("rtol", "atol"):
                    self._snippet(key, name)

    def _chosen(self) -> list[Candidate]:
        listed = self._table.candidates or []
        by_run = {
            name: self._candidates.named_by_run(name, self._key(self._timed, name))
            for name in getattr(self._table, self._timed)
            if name != "default"
        }
        known = self._candidates.known | by_run
        names = listed or list(by_run) or list(self._suite.candidates) or ["python"]
        for name in names:
            if name not in known:
                cause = f"`{name}` is neither declared nor a key of `run` in {self._name}"
                raise self._source.error(self._key("candidates"), cause, suggest(name, known))
            if names.count(name) > 1:
                raise self._source.error(self._key("candidates"), f"`{name}` is listed twice")
        return [known[name] for name in names]

    def _program(self, candidate: Candidate) -> Program:
        table = self._table
        order = (candidate.name, *candidate.lineage, candidate.backend, "default")

        def pick(key: str) -> Any:
            values = getattr(table, key)
            name = next((name for name in order if name in values), None)
            if name is None:
                return None
            return values[name] if key in ("rtol", "atol") else self._snippet(key, name)

        picked = {key: pick(key) for key in _PER_CANDIDATE} | {"run": pick(self._timed)}
        if picked["run"] is None:
            hint = f"add {self._timed}.default"
            raise self._source.error(self._key(self._timed), f"has nothing for `{candidate.name}`", hint)
        picked["setup"] = (*candidate.setup, *filter(None, [picked["setup"]]))
        spec = Snippets(
            **picked,
            inputs={name: snippet for name in table.inputs if (snippet := self._snippet("inputs", name))},
            expect=self._snippet("expect"),
            work={key: snippet for key in _WORK if (snippet := self._snippet(key))},
            seed=table.seed,
            stateful=table.stateful,
        )
        where = candidate.backend, candidate.device, candidate.tf32
        self._warn_of_hidden_setup(candidate, next((name for name in order if name in table.setup), "default"), spec)
        kind = "command" if table.command else "fresh" if table.fresh else "snippets"
        requires = (*candidate.requires, *table.requires)
        shared = _shared(spec) if kind == "snippets" else ""
        return Program(kind, spec, *where, table.timer, table.cache, requires, shared)

    def _condition(self, key: str) -> Snippet | None:
        condition = self._snippet(key)
        if condition:
            known = [*(name for grid in self._table.params for name in grid), *CONDITION_NAMES]
            for name in sorted(Names(condition.text, as_function=True).free - set(known) - vars(builtins).keys()):
                cause = f"`{name}` is not a parameter of {self._name}"
                raise self._source.error(self._key(key), cause, suggest(name, known))
        return condition


def _shared(spec: Snippets) -> str:
    """Return a key for the imports that cases can share, or nothing if those cost too little to be worth it."""
    is_cheap = {name.partition(".")[0] for name in leading_modules(spec.setup)} <= {"numpy", *sys.stdlib_module_names}
    return "" if is_cheap else f"{spec.seed}: {leading_imports(spec.setup)}"
