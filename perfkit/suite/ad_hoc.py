"""The suite of a `timeit` call: one benchmark, with a candidate for each statement or function."""

import contextlib
import inspect
import itertools
import os
import site
import sys
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from perfkit._errors import PerfkitError
from perfkit.protocol.specs import INPUT_OBJECTS_FILE, PROVIDED_NAMES
from perfkit.results.masking import mask_name
from perfkit.suite.model import Suite
from perfkit.suite.reach import Reach, names_read
from perfkit.suite.source import Key, Source
from perfkit.suite.toml_suite import read_suite

NAME = "timeit"
# The keys whose snippets may read the caller's variables, in the order in which they run. The second group is given
# the variable `result`.
_SNIPPET_KEYS = (
    ("inputs", "setup", "before", "run", "result", "expect", "flops", "bytes", "items", "size"),
    ("check", "counters"),
)

Code = str | Callable[..., Any]


@dataclass(frozen=True)
class Question:
    """The arguments of a `timeit` call: the candidates, and what they are given."""

    candidates: Sequence[Code] | Mapping[str, Code]
    keys: dict[str, Any] = field(default_factory=dict)  # those of a benchmark in a suite
    args: Sequence[Any] | Callable[..., Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    variables: Mapping[str, Any] | None = None  # what statements may read; None if the caller is a shell


class Payload(NamedTuple):
    """Some snippets, and the caller's objects that they read."""

    snippets: list[str]
    objects: dict[str, Any]

    def reach(self) -> Reach:
        return Reach(self.objects.values(), self.snippets)


class _Unwritten(Source):
    """The text that perfkit wrote for a call. The user has not seen it, so a message gives no line of it."""

    _places: dict[Key, tuple[int, bool]] = {}  # noqa: RUF012

    def _as_written(self, key: Key) -> Key:
        return key[2:3] or key[-1:]


def suite_for(question: Question, folder: Path) -> tuple[Suite, dict[str, Payload]]:
    """Return the suite, and the payloads that its workers need, each under the path in `folder` that names it."""
    keys = {key: _plain(value) for key, value in question.keys.items() if value is not None}
    grids = keys.get("params", [])
    params = [
        name for grid in (grids if isinstance(grids, list) else [grids]) if isinstance(grid, dict) for name in grid
    ]
    own = {*params, *keys.get("inputs", ())}
    variables = {name: value for name, value in (question.variables or {}).items() if name not in own}
    taken = {*own, *PROVIDED_NAMES}

    def send(wanted: str, value: Any) -> str:
        """Give an object a variable of its own."""
        name = wanted if wanted.isidentifier() else "function"
        while name in taken or variables.get(name, value) is not value:
            name += "_"
        variables[name] = value
        return name

    candidates = _named(question.candidates)
    functions = [code for code in candidates.values() if callable(code)]
    if not isinstance(keys.get("inputs", {}), dict):
        raise PerfkitError("inputs: must be a dict of expressions", "write it like {'x': 'rng.random(8)'}")
    if callable(question.args):
        made = f"{send('make_args', question.args)}({', '.join(_accepted(question.args, [*params, 'rng']))})"
        keys["inputs"] = keys.get("inputs", {}) | {"_args": f"made if isinstance(made := {made}, tuple) else (made,)"}
        passed = ["*_args"]
    else:
        passed = list(itertools.starmap(send, zip(_argument_names(functions), question.args, strict=False)))
    passed += [f"{name}={send(name, value)}" for name, value in question.kwargs.items()]

    def call(code: Callable[..., Any]) -> str:
        name = send(getattr(code, "__name__", type(code).__name__.lower()), code)
        return f"{name}({', '.join(passed + ([] if question.args else _accepted(code, params)))})"

    if "inputs" in keys:  # they are drawn from perfkit's own generator
        variables.pop("rng", None)
    keys["run"] = {name: code if isinstance(code, str) else call(code) for name, code in candidates.items()}
    if size := next((name for name in params if _is_size(grids, name)), None):
        keys.setdefault("size", size)

    def payload_for(*snippets: str) -> Payload:
        return Payload([*snippets], {name: variables[name] for name in names_read(snippets) if name in variables})

    # Apart from the rest, since inputs are made many times and need no model for that.
    for_inputs = payload_for(*_snippets(keys, "inputs", ""), *_snippets(keys, "expect", ""))
    paths = {name: str(folder / f"{index}.pickle") for index, name in enumerate(candidates)}
    payloads, declared, packages = {str(folder / INPUT_OBJECTS_FILE): for_inputs}, {}, set[str]()
    for name, path in paths.items():
        steps, checks = ([text for key in group for text in _snippets(keys, key, name)] for group in _SNIPPET_KEYS)
        payloads[path] = payload = payload_for(*steps, "result = None", *checks)
        reach = Reach(payload.objects.values())
        packages |= reach.packages
        # The outlines enter the definition hash, so that results on data of other sizes are not compared.
        notes = [f"# {variable}: {text}" for variable, value in payload.objects.items() if (text := _outline(value))]
        setup = "\n".join(
            [*(f"import {package} as _package" for package in sorted(reach.packages - {"numpy"})), *notes]
        )
        device, backend = next(iter(reach.gpus.items()), ("cpu", "torch" if "torch" in reach.packages else "numpy"))
        declared[name] = {"backend": backend, "device": device, "setup": setup}
    suite = read_suite(_Unwritten(NAME, _as_toml(declared, keys)), Path.cwd(), NAME)
    (benchmark,) = suite.benchmarks
    tuples = _given_as_tuples(question.keys.get("params") or {})
    entries = tuple(one.with_spec(payload=paths[one.candidate.name], tuples=tuples) for one in benchmark.entries)
    suite = replace(suite, collect=lambda *_: (replace(benchmark, entries=entries),))
    if question.variables is None:
        return suite, payloads
    # The caller's objects can be unpacked only by the same Python, and with the same modules in reach.
    place = replace(suite.place, python=sys.executable, import_paths=_import_paths(packages))
    return replace(suite, places=(place,)), payloads


def _outline(value: Any) -> str | None:
    """Return the kind and size of a piece of data. Code has none, since two results are meant to differ in it."""
    if isinstance(value, int | float):
        return repr(value)
    with contextlib.suppress(Exception):
        if not callable(value):
            size = tuple(value.shape) if hasattr(value, "shape") else len(value)
            return f"{type(value).__name__} {size} {getattr(value, 'dtype', '')}".strip()
    return None


def _import_paths(packages: Iterable[str]) -> tuple[str, ...]:
    """Return the import folders that a new interpreter lacks, with any that a notebook has since left."""
    folders = [Path(os.path.abspath(path)) for path in sys.path]
    for module in (sys.modules[name] for name in packages):
        if file := getattr(module, "__file__", None):
            folders.append(Path(os.path.abspath(file)).parents[hasattr(module, "__path__")])
    usual = [Path(os.__file__).parent, *map(Path, site.getsitepackages())]
    own = (folder for folder in folders if folder.exists() and not any(map(folder.is_relative_to, usual)))
    return tuple(dict.fromkeys(map(str, own)))


def _given_as_tuples(grids: Any) -> list[str]:
    """Return the parameters given as tuples. TOML makes lists of them, and indexing by a list does other work."""
    if isinstance(grids, Mapping):
        listed = {name: values for name, values in grids.items() if isinstance(values, list | tuple)}
        return [name for name, values in listed.items() if any(isinstance(value, tuple) for value in values)]
    return [name for grid in grids for name, value in grid.items() if isinstance(value, tuple)]


def _named(candidates: Sequence[Code] | Mapping[str, Code]) -> dict[str, Code]:
    if not candidates:
        raise PerfkitError("there is nothing to time", "give at least one statement or function")
    for code in candidates.values() if isinstance(candidates, Mapping) else candidates:
        if not isinstance(code, str) and not callable(code):
            hint = "pass the function itself, without calling it, and its arguments as `args`"
            raise PerfkitError(f"a candidate must be a statement or a function, not {type(code).__name__}", hint)
    if isinstance(candidates, Mapping):
        return {str(name): code for name, code in candidates.items()}
    named: dict[str, Code] = {}
    for code in candidates:
        label = code if isinstance(code, str) else getattr(code, "__name__", type(code).__name__).strip("<>")
        label = " ".join(label.strip().replace("\n", "; ").split()) or "(empty)"
        label = mask_name("".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in label))
        named[_unused(label, named)] = code
    return named


def _unused(label: str, taken: Container[str]) -> str:
    labels = itertools.chain([label], (f"{label} ({number})" for number in itertools.count(2)))
    return next(label for label in labels if label not in taken)


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    with contextlib.suppress(TypeError, ValueError):  # a compiled function may have no signature
        return inspect.signature(function).parameters
    return {}


def _argument_names(functions: list[Callable[..., Any]]) -> Iterable[str]:
    """Return the first function's names for its arguments, so that a message calls them what their author does."""
    parameters = _parameters(functions[0]).values() if functions else ()
    named = [parameter.name for parameter in parameters if parameter.kind < parameter.VAR_POSITIONAL]
    return itertools.chain(named, (f"arg{index}" for index in itertools.count(len(named))))


def _accepted(function: Callable[..., Any], names: list[str]) -> list[str]:
    return [f"{name}={name}" for name in dict.fromkeys(names) if name in _parameters(function)]


def _snippets(keys: dict[str, Any], key: str, candidate: str) -> list[str]:
    given = keys.get(key)
    if isinstance(given, dict):
        texts = list(given.values()) if key == "inputs" else [given.get(candidate, given.get("default"))]
    else:
        texts = [given]
    return [text for text in texts if isinstance(text, str)]


def _is_size(grids: Any, name: str) -> bool:
    values = grids[name] if isinstance(grids, dict) else [grid.get(name) for grid in grids]
    return isinstance(values, list) and len(values) > 1 and all(type(v) in (int, float) and v >= 0 for v in values)


def _plain(value: Any) -> Any:
    """Return a value with Python's other kinds of list and number turned into those that TOML has."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value


def _as_toml(candidates: dict[str, Any], keys: dict[str, Any]) -> str:
    for key, value in keys.items():
        try:
            tomli_w.dumps({key: value})
        except TypeError:
            hint = "give code as a string, and pass other objects through `args` or `globals`"
            raise PerfkitError(f"{key}: may hold only numbers, strings and lists, not {value!r:.60}", hint) from None
    return tomli_w.dumps({"candidates": candidates, "benchmarks": {NAME: keys}}, multiline_strings=True)
