"""Resolving one benchmark: its defaults, its candidates, and each candidate's snippets."""

import ast
import builtins
import functools
import json
from typing import Any

from perfkit._errors import suggest
from perfkit.suite.candidates import Candidates, check_name
from perfkit.suite.model import Benchmark, Candidate, Entry
from perfkit.suite.schema import SuiteTable
from perfkit.suite.source import Key, Source
from perfkit.worker.protocol import PROVIDED_NAMES, Program, Snippet, Snippets

_PER_CANDIDATE = ("setup", "before", "run", "result", "check", "counters", "rtol", "atol")
_WORK = ("flops", "bytes", "items", "size")
CONDITION_NAMES = ("candidate", "backend", "device")


class BenchmarkResolver:
    def __init__(self, name: str, suite: SuiteTable, candidates: Candidates, source: Source) -> None:
        self._name, self._suite, self._candidates, self._source = name, suite, candidates, source
        self._own = own = suite.benchmarks[name]
        self._table = suite.defaults.model_copy(update={key: getattr(own, key) for key in own.model_fields_set})
        self._snippet = functools.cache(self._compile)

    def resolve(self, run_keys: set[str]) -> Benchmark:
        """`run_keys` are the candidates that any benchmark's `run` names."""
        check_name(self._source, ("benchmarks", self._name), self._name)
        if not self._table.run:
            raise self._source.error(("benchmarks", self._name), "has no `run`", "add the statements to time")
        self._check_variables()
        self._check_tables(run_keys)
        entries = tuple(Entry(candidate, self._program(candidate)) for candidate in self._chosen())
        return Benchmark(self._name, self._table, self._condition("skip"), self._condition("transfer"), entries)

    def _key(self, key: str, *rest: str) -> Key:
        inherited = key not in self._own.model_fields_set and key in self._suite.defaults.model_fields_set
        return ("defaults", key, *rest) if inherited else ("benchmarks", self._name, key, *rest)

    def _compile(self, key: str, *rest: str) -> Snippet | None:
        text = getattr(self._table, key)
        for step in rest:
            text = text[step]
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

    def _check_tables(self, run_keys: set[str]) -> None:
        for key in _PER_CANDIDATE:
            for name in getattr(self._table, key):
                if name != "default" and name not in self._candidates.known and name not in run_keys:
                    hint = suggest(name, ["default", *self._candidates.known, *sorted(run_keys)])
                    raise self._source.error(self._key(key, name), f"no candidate is named `{name}`", hint)
                if key not in ("rtol", "atol"):
                    self._snippet(key, name)

    def _chosen(self) -> list[Candidate]:
        by_run = {
            name: self._candidates.named_by_run(name, self._key("run", name))
            for name in self._table.run
            if name != "default"
        }
        known = self._candidates.known | by_run
        names = self._table.candidates or list(by_run) or list(self._suite.candidates) or ["python"]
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

        picked = {key: pick(key) for key in _PER_CANDIDATE}
        if picked["run"] is None:
            raise self._source.error(self._key("run"), f"has nothing for `{candidate.name}`", "add run.default")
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
        return Program("snippets", spec, *where, table.timer, table.cache, (*candidate.requires, *table.requires))

    def _condition(self, key: str) -> Snippet | None:
        condition = self._snippet(key)
        if condition:
            known = [*(name for grid in self._table.params for name in grid), *CONDITION_NAMES]
            nodes = [node for node in ast.walk(ast.parse(condition.text)) if isinstance(node, ast.Name)]
            bound = {node.id for node in nodes if isinstance(node.ctx, ast.Store)}
            for name in sorted(condition.names() - bound - set(known) - vars(builtins).keys()):
                cause = f"`{name}` is not a parameter of {self._name}"
                raise self._source.error(self._key(key), cause, suggest(name, known))
        return condition
