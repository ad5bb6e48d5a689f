"""What a row runs and where its code comes from, for each kind of benchmark."""

import ast
import itertools
import os
import platform
import sys
from collections.abc import Iterable, Sequence
from dataclasses import field
from typing import Any

from .channel import Message
from .registry import PRELOADABLE

COMMAND_SUITE = "the command"  # what messages call the suite of `-- COMMAND`
# Names that every row's namespace provides.
PROVIDED_NAMES = ("host", "np", "rng", "xp", "device", "to_device", "to_host", "here", "cuda_kernel")
# In a `timeit` call, this file has the objects that `inputs` and `expect` read. It lies beside the candidates' files.
INPUT_OBJECTS_FILE = "inputs.pickle"


class Snippet(Message):
    key: str  # as in the suite: benchmarks.matmul.run
    text: str
    line: int  # of its first line in the suite's file

    def names(self) -> set[str]:
        return {node.id for node in ast.walk(ast.parse(self.text)) if isinstance(node, ast.Name)}


def names_in(snippets: Iterable[Snippet]) -> set[str]:
    return set().union(*(snippet.names() for snippet in snippets))


class Snippets(Message):
    """One candidate's part of a TOML benchmark."""

    run: Snippet
    params: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Snippet] = field(default_factory=dict)
    setup: Sequence[Snippet] = ()
    before: Snippet | None = None
    result: Snippet | None = None
    expect: Snippet | None = None
    check: Snippet | None = None
    counters: Snippet | None = None
    work: dict[str, Snippet] = field(default_factory=dict)
    rtol: float | None = None
    atol: float | None = None
    seed: int = 0
    stateful: bool = False
    transfer: bool = False
    # In a `timeit` call, the file with the caller's objects. The names of these fields are part of stored footprints.
    payload: str | None = None
    tuples: Sequence[str] = ()  # the parameters that a `timeit` call gave as tuples


class Program(Message):
    """A workload, and where and how it is timed."""

    kind: str  # the name of a module in worker/workloads/
    spec: Any  # what that kind of workload needs to know
    backend: str = "numpy"
    device: str = "cpu"
    tf32: bool = False
    timer: str = "wall"
    cache: str = "warm"
    requires: Sequence[str] = ()
    shared: str = ""  # programs with one key fork from a process that has loaded what they have in common


class Place(Message):
    """Where a row's code comes from."""

    suite_name: str
    here: str
    cwd: str
    helpers: Sequence[str] = ()  # relative to `here`
    root: str | None = None  # the tree under test, when revisions are compared
    import_paths: Sequence[str] = ()
    project: Sequence[str] = ()  # the modules that should come from `root`, or else from the checkout
    foreign_roots: Sequence[str] = ()  # trees that nothing may come from
    prefer_installed: bool = False  # the interpreter's own packages are what is under test
    python: str = ""  # the interpreter in which workers start. Sides share the user's, so that they share its imports
    own_python: str | None = None  # that of the side's thin environment, which a worker then enters
    replaced: Sequence[str] = ()  # the top-level modules that this environment replaces or hides
    programs: Sequence[str] = ()  # the folders for the front of PATH

    @property
    def helper_paths(self) -> dict[str, str]:
        """The name of each helper, by its absolute path."""
        return {os.path.normpath(os.path.join(self.here, name)): name for name in self.helpers}


class Found(Message):
    """One benchmark, as its own tool finds it. A module that cannot be imported is one too, with no `address`."""

    name: str
    module: str  # its file, from the top of the project
    address: Sequence[str] = ()  # where in the module it is
    version: str = ""  # changes with the benchmark's own code
    params: dict[str, list[Any]] = field(default_factory=dict)  # plain values, and the names of other objects
    timeout: float | None = None
    title: str | None = None
    tags: Sequence[str] = ()
    error: str | None = None
    portable_version: str = ""  # like `version`, but the same under every Python
    needs_hash_seed: bool = False  # its name gives a parameter's place, which for a set follows the hash seed
    # The plain and the exact digest of each value in `params`. pytest has one pair, for all of a test's parameters.
    digests: dict[str, list[Sequence[str]]] = field(default_factory=dict)


class Discovered(Message):
    """One case of such a benchmark."""

    target: str  # the benchmarks' file or folder, from the top of the project
    found: Found
    params: dict[str, Any] = field(default_factory=dict)

    def digest(self, *, is_exact: bool) -> str:
        """Return the digest of this case's values as they were listed. A value from --param stands for itself."""
        parts = []
        for name, digests in self.found.digests.items():
            labels, label = list(map(repr, self.found.params.get(name, [None]))), repr(self.params.get(name))
            parts.append(digests[labels.index(label)][is_exact] if label in labels else label)
        return ",".join(parts)


class RunOnce(Discovered):
    """An ordinary test that fails, or leaves out changed code, when it runs a second time in one process."""


def python_name(version: str = sys.version) -> str:
    """Return a result's name for the interpreter with this `sys.version`. A free-threaded one has its own speeds."""
    is_free = "free-threading" in version
    return f"{platform.python_implementation()} {version.split()[0]}{' free-threaded' * is_free}"


def leading_imports(setup: Sequence[Snippet]) -> str:
    """Return the imports that a set-up begins with. Cases may share them, since nothing of a case ran before them."""
    statements = (statement for snippet in setup for statement in ast.parse(snippet.text).body)
    imports = itertools.takewhile(lambda statement: isinstance(statement, ast.Import | ast.ImportFrom), statements)
    return "\n".join(map(ast.unparse, imports))


def leading_modules(setup: Sequence[Snippet]) -> list[str]:
    """Return the names of the modules that a set-up imports before any other code."""
    statements = ast.parse(leading_imports(setup)).body
    return [getattr(s, "module", None) or alias.name for s in statements for alias in getattr(s, "names", ())]


def first_libraries(setup: Sequence[Snippet]) -> list[str]:
    """Return the slow libraries that a set-up imports before any code that could configure them."""
    harmless = {"numpy", "scipy", *PRELOADABLE, *sys.stdlib_module_names}
    first = list(itertools.takewhile(lambda module: module.partition(".")[0] in harmless, leading_modules(setup)))
    return [name for name in PRELOADABLE if any(f"{module}.".startswith(f"{name}.") for module in first)]


def assigned_names(statement: ast.stmt) -> list[str]:
    """Return the constants that a top-level statement of a KernelBench task assigns."""
    targets = statement.targets if isinstance(statement, ast.Assign) else [getattr(statement, "target", None)]
    nodes = [node for target in targets if target and not isinstance(statement, ast.For) for node in ast.walk(target)]
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


class Task(Message):
    """One model of a KernelBench task."""

    path: str
    solution: str | None  # the file with `ModelNew`, or None for the task's own `Model`
    version: str  # changes with the task's text
    models: int  # how many will be in memory at once
    free_memory: int  # the host's, in bytes
    params: dict[str, Any] = field(default_factory=dict)
