"""Turning the text of a TOML suite into checked benchmarks. Nothing here runs the suite's code."""

import builtins
import difflib
import functools
import json
import os
import re
import sys
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from perfkit._errors import PerfkitError, suggest
from perfkit._files import read_text
from perfkit.protocol import specs
from perfkit.protocol.names import Names
from perfkit.protocol.registry import BACKENDS
from perfkit.protocol.specs import PROVIDED_NAMES, Program, Snippet, Snippets, names_in
from perfkit.results import masking
from perfkit.suite.helpers import files_under, hashes
from perfkit.suite.model import Benchmark, Candidate, Entry, Suite
from perfkit.suite.schema import BenchmarkTable, CandidateTable, SuiteTable, WrittenTable
from perfkit.suite.source import Key, Source

MAX_BYTES = 4 << 20
CONDITION_NAMES = ("candidate", "backend", "device")
_MAX_REPORTED = 8
_PER_CANDIDATE = ("setup", "before", "run", "result", "check", "counters", "rtol", "atol")
_WORK = ("flops", "bytes", "items", "size")
_PREDECLARED = {
    name: Candidate(name, backend, device)
    for backend, entry in BACKENDS.items()
    for name, device in entry.candidates.items()
}


def parse_suite(text: str, filename: str, folder: Path, origin: str) -> Suite:
    """Return the suite in a file's text. `folder` holds its helpers, and `origin` is how the user named it."""
    return read_suite(Source(filename, re.sub(r"\r\n?", "\n", text)), folder, origin)


def read_suite(source: Source, folder: Path, origin: str) -> Suite:
    masking.learn(source.text)
    try:
        table = SuiteTable.model_validate(source.parse())
    except ValidationError as error:
        raise PerfkitError("\n".join(_explain(source, e) for e in error.errors()[:_MAX_REPORTED])) from None
    if not table.benchmarks:
        raise PerfkitError(f"{source.name}: has no benchmarks", "add a [benchmarks.NAME] table with a `run` key")
    for candidate in table.candidates.values():
        masking.learn_variables(candidate.env)
    candidates = _PREDECLARED | {name: _candidate(name, table.candidates, source) for name in table.candidates}
    resolvers = [_BenchmarkResolver(name, table, candidates, source) for name in table.benchmarks]
    tables = (table.defaults, *table.benchmarks.values())
    run_keys = {name for benchmark in tables for name in (*benchmark.run, *benchmark.command)}
    benchmarks = tuple(resolver.resolve(run_keys) for resolver in resolvers)
    return Suite(
        name=table.name or Path(source.name).stem,
        origin=origin,
        source=source,
        folder=folder,
        helpers=_listed_helpers(source, folder, table.helpers),
        budget=table.budget,
        collect=lambda *_: benchmarks,
        warnings=tuple(dict.fromkeys(warning for resolver in resolvers for warning in resolver.warnings)),
        version_in=lambda other: _version_in(other, folder, source, origin),
    )


def _version_in(other: Path, folder: Path, source: Source, origin: str) -> Suite:
    """Read a suite's file from another copy of its folder. A suite that no file holds is the same in every copy."""
    name = Path(source.name).name
    if not (folder / name).is_file():
        return read_suite(source, folder, origin)
    return parse_suite(read_text(other / name, MAX_BYTES), source.name, other, origin)


def _explain(source: Source, error: Any) -> str:
    key = tuple(part for part in error["loc"] if isinstance(part, str))
    if error["type"] == "extra_forbidden":
        table = SuiteTable if len(key) == 1 else CandidateTable if key[0] == "candidates" else WrittenTable
        hint = suggest(key[-1], table.model_fields)
        if table is SuiteTable and key[-1] in WrittenTable.model_fields:
            hint = "it belongs under [defaults] or [benchmarks.NAME]"
        return str(source.error(key, "unknown key", hint))
    if len(key) > 1 and key[-1] == "candidates" and isinstance(error["input"], dict):
        return str(source.error(key, "should be a list of names", "declare a candidate under [candidates.NAME]"))
    if error["type"] == "literal_error":
        hint = suggest(str(error["input"]), re.findall(r"'(\w+)'", error["ctx"]["expected"]))
        return str(source.error(key, f"{error['input']!r} is not allowed", hint))
    if error["type"] == "value_error":
        return str(source.error(key, str(error["ctx"]["error"])))
    wanted = "should be a table" if error["type"] in ("model_type", "dict_type") else error["msg"]
    return str(source.error(key, f"{wanted.removeprefix('Input ')}, not {error['input']!r:.60}"))


def _listed_helpers(source: Source, folder: Path, names: list[str]) -> dict[str, str]:
    """Return the hash of each helper that the names stand for. A name is a file, a folder or a glob."""
    files: list[Path] = []
    for name in names:
        relative = PurePosixPath(name.replace("\\", "/"))
        if relative.is_absolute() or ".." in relative.parts:
            raise source.error(("helpers",), f"{name} is outside the suite's folder")
        if not relative.parts:
            raise source.error(("helpers",), "the suite's whole folder may hold the code under test", "name its parts")
        try:
            matches = [folder / relative] if os.path.exists(folder / relative) else sorted(folder.glob(str(relative)))
        except ValueError:
            matches = []
        found = [path for match in matches for path in (files_under(match) if match.is_dir() else [match])]
        if not (found := [path for path in found if "__pycache__" not in path.parts]):
            nearby = (path.name for path in folder.iterdir())
            raise source.error(("helpers",), f"{name} is not a file beside the suite", suggest(name, nearby))
        files += found
    try:
        return hashes(folder, files)
    except OSError as error:
        raise source.error(("helpers",), f"{error.filename} cannot be read: {error.strerror}") from None


def _candidate(name: str, tables: dict[str, CandidateTable], source: Source, descendants: Key = ()) -> Candidate:
    """Return a declared candidate with all that it inherits. `descendants` are the candidates that extend it."""
    if name not in tables:
        return _PREDECLARED[name]
    table, key = tables[name], ("candidates", name)
    source.check_name(key, name)
    if name == "default":
        raise source.error(key, "`default` means every other candidate", "choose another name")
    base = _PREDECLARED.get(name, Candidate(name))
    if table.extends is not None:
        if table.extends in (name, *descendants):
            raise source.error((*key, "extends"), f"`{name}` ends up extending itself")
        if table.extends not in _PREDECLARED and table.extends not in tables:
            hint = suggest(table.extends, [*_PREDECLARED, *tables])
            raise source.error((*key, "extends"), f"no candidate is named `{table.extends}`", hint)
        parent = _candidate(table.extends, tables, source, (name, *descendants))
        base = replace(parent, name=name, lineage=(parent.name, *parent.lineage))
    backend = table.backend or base.backend
    usable = list(BACKENDS[backend].candidates.values())
    device = table.device or (base.device if base.device.partition(":")[0] in usable else usable[0])
    if device.partition(":")[0] not in usable:
        raise source.error((*key, "device"), f"{backend} cannot run on {device}", "set `backend` to one that can")
    own_setup = [source.snippet((*key, "setup"), table.setup)] if table.setup else []
    return replace(
        base,
        backend=backend,
        device=device,
        setup=(*base.setup, *own_setup),
        requires=(*base.requires, *table.requires),
        env=base.env | table.env,
        tf32=base.tf32 if table.tf32 is None else table.tf32,
    )


class _BenchmarkResolver:
    """Applies the defaults to one benchmark, checks it, and picks each candidate's snippets."""

    def __init__(self, name: str, suite: SuiteTable, candidates: dict[str, Candidate], source: Source) -> None:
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
        self._source.check_name(("benchmarks", self._name), self._name)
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
            cause = "nothing reads the parameter `threads`, and it does not set the number of threads"
            self._warn(self._key("params"), f"{cause}; write `threads = [...]` outside `params` for that")

    def _warn_of_hidden_setup(self, candidate: Candidate, chosen: str, spec: Snippets) -> None:
        """Warn if a candidate's own set-up leaves it without a name that `setup.default` would have made."""
        if chosen == "default" or not (default := "default" in self._table.setup and self._snippet("setup", "default")):
            return
        steps = [*spec.setup, *filter(None, [spec.before, spec.run, spec.result])]
        given = {*PROVIDED_NAMES, *spec.inputs, *(name for grid in self._table.params for name in grid)}
        bound = [Names(step.text, as_function=step is spec.run).bound for step in steps]
        if missing := ", ".join(sorted((Names(default.text).bound & names_in(steps)).difference(given, *bound))):
            cause = f"replaces setup.default for `{candidate.name}`, which is then without {missing}"
            self._warn(self._key("setup", chosen), f"{cause}; repeat those statements in it")

    def _warn(self, key: Key, warning: str) -> None:
        self.warnings.append(f"{self._source.place(key)}: {warning}")

    def _key(self, key: str, *rest: str) -> Key:
        """Return where a key was written: under the benchmark, or under [defaults]."""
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
                if name != "default" and name not in self._candidates and name not in run_keys:
                    hint = suggest(name, ["default", *self._candidates, *sorted(run_keys)])
                    raise self._source.error(self._key(key, name), f"no candidate is named `{name}`", hint)
                if key not in ("rtol", "atol"):
                    self._snippet(key, name)

    def _chosen(self) -> list[Candidate]:
        listed = self._table.candidates or []
        by_run = {name: self._named_by_run(name) for name in getattr(self._table, self._timed) if name != "default"}
        known = self._candidates | by_run
        names = listed or list(by_run) or list(self._suite.candidates) or ["python"]
        for name in names:
            if name not in known:
                cause = f"`{name}` is neither declared nor a key of `run` in {self._name}"
                raise self._source.error(self._key("candidates"), cause, suggest(name, known))
            if names.count(name) > 1:
                raise self._source.error(self._key("candidates"), f"`{name}` is listed twice")
        return [known[name] for name in names]

    def _named_by_run(self, name: str) -> Candidate:
        """Return the candidate for a key of `run`, and warn of a misspelt backend, which would run on NumPy."""
        if name in self._candidates:
            return self._candidates[name]
        key = self._key(self._timed, name)
        self._source.check_name(key, name)
        for near in difflib.get_close_matches(name.lower(), self._candidates, n=1, cutoff=0.78):
            cause = f"`{name}` is not declared, so it runs on the host with NumPy inputs"
            self._warn(key, f"{cause}; did you mean `{near}`?")
        return Candidate(name)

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
    packages = {name.partition(".")[0] for name in specs.leading_modules(spec.setup)}
    is_cheap = packages <= {"numpy", *sys.stdlib_module_names}
    return "" if is_cheap else f"{spec.seed}: {specs.leading_imports(spec.setup)}"
