"""A validated suite."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from perfkit._quantities import spell
from perfkit.processes.interpreters import project_python
from perfkit.protocol.specs import Discovered, Place, Program, Snippet, Task
from perfkit.results.masking import mask_name
from perfkit.settings import TESTS_PREFIX
from perfkit.suite.schema import BenchmarkTable
from perfkit.suite.source import Source

Environment = dict[str, str]  # the variables that are set for a benchmark


@dataclass(frozen=True)
class Candidate:
    name: str
    backend: str = "numpy"
    device: str = "cpu"
    lineage: tuple[str, ...] = ()  # what it extends, nearest first
    setup: tuple[Snippet, ...] = ()
    requires: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    tf32: bool = False


@dataclass(frozen=True)
class Entry:
    """One candidate on one benchmark."""

    candidate: Candidate
    program: Program
    audit: tuple[str, ...] | None = None  # if it is audited, the inputs that the suite keeps fixed

    def with_spec(self, **changes: Any) -> "Entry":
        return Entry(self.candidate, replace(self.program, spec=replace(self.program.spec, **changes)))


@dataclass(frozen=True)
class Benchmark:
    name: str
    table: BenchmarkTable  # with the defaults applied
    skip: Snippet | None
    transfer: Snippet | None
    entries: tuple[Entry, ...]
    title: str | None = None
    is_failed_module: bool = False  # it stands for whatever benchmarks the module has
    sweeps_threads: bool = False  # each case takes its `threads` from the parameter of that name
    constants: dict[str, Any] = field(default_factory=dict)  # each becomes a parameter if --param names it
    variables: tuple[str, ...] = ()  # the parameters that are variables of the environment, where None leaves one unset
    skip_reason: str = "left out by the suite's `skip`"


@dataclass(frozen=True)
class AsvProject:
    """What asv's configuration says about the code under test."""

    name: str = ""
    config_folder: Path | None = None
    repository: Path | None = None  # if it is a folder on this machine
    subfolders: tuple[Path, ...] = ()  # `repo_subdir`, if it is set
    build_commands: tuple[str, ...] = ()  # if they do more than call the build backend
    install_commands: tuple[str, ...] = ()  # if they do more than install the wheel
    build_variables: tuple[tuple[str, str], ...] = ()  # the first value of each variable in `matrix.env`
    varied_requirements: tuple[str, ...] = ()  # those with several versions, which may include Python
    varied_build_variables: tuple[str, ...] = ()  # those that have further values, with which nothing is built
    requirements: tuple[str, ...] = ()  # the names in its matrix


@dataclass(frozen=True)
class Suite:
    name: str
    origin: str  # a bundled name, or the path as it was given
    source: Source
    folder: Path
    helpers: dict[str, str]  # a hash of each
    budget: float | None
    collect: Callable[[Sequence[Place], tuple[str, ...], float | None], tuple[Benchmark, ...]]
    warnings: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()  # what a user should be told once, though nothing is amiss
    is_discovered: bool = False  # an asv or pytest suite, which has to be imported to be listed
    places: tuple[Place, ...] = ()  # where that happens; by default in the working tree
    named_files: tuple[str, ...] = ()  # those that `-- COMMAND` names, from the suite's folder
    project: AsvProject = field(default_factory=AsvProject)
    version_in: "Callable[[Path], Suite] | None" = None  # reads the suite from another copy of its folder
    base: "BaseSuites | None" = None  # when two sides are compared
    _collected: dict[tuple[str, ...], tuple[Benchmark, ...]] = field(default_factory=dict, init=False)

    @property
    def place(self) -> Place:
        """The place in which the suite runs when no revisions are compared."""
        return Place(
            Path(self.source.name).name, str(self.folder), str(Path.cwd()), tuple(self.helpers), python=project_python()
        )

    @property
    def is_ordinary_tests(self) -> bool:
        return self.origin.startswith(TESTS_PREFIX)

    @property
    def benchmarks(self) -> tuple[Benchmark, ...]:
        return self.benchmarks_for(())

    def benchmarks_for(self, patterns: tuple[str, ...], timeout: float | None = None) -> tuple[Benchmark, ...]:
        """Return at least the benchmarks that -k would select. Modules that it rules out need not be imported.

        `timeout` limits the import of each module.
        """
        if patterns not in self._collected:
            self._collected[patterns] = self.collect(self.places or [self.place], patterns, timeout)
        return self._collected[patterns]

    def forget_listing(self) -> None:
        self._collected.clear()


@dataclass(frozen=True)
class BaseSuites:
    """What the base side of a comparison has. Each of these suites has one place."""

    shared: Suite  # the working tree's benchmarks
    own: Suite | None  # its own benchmarks, if it has any. This is `shared` if they were not edited
    own_is_predecessor: bool = True  # False if the new side is a revision with other benchmarks than the working tree


@dataclass(frozen=True)
class Lineup:
    """What the base side can run for one entry of a case."""

    shared: Entry | None = None  # the working tree's benchmark, which comes first
    own: Entry | None = None  # its own version, if the benchmarks were edited
    is_on_base: bool = True  # False if the change adds it
    is_removed: bool = False


@dataclass(frozen=True)
class Case:
    benchmark: Benchmark
    params: dict[str, Any]
    entries: tuple[Entry, ...]  # the selected ones, whose programs have these parameters
    lineups: dict[str, Lineup] = field(default_factory=dict)  # by candidate, when two sides are compared

    @property
    def key(self) -> tuple[object, ...]:
        """A key that is the same for the same parameters in any order."""
        return self.benchmark.name, *sorted((name, spell(value)) for name, value in self.params.items())

    @property
    def name(self) -> str:
        listed = ",".join(f"{name}={spell(value)}" for name, value in self.params.items())
        return mask_name(f"{self.benchmark.name}[{listed}]" if listed else self.benchmark.name)


def lies_in(module: str, others: Iterable[str]) -> bool:
    """Return whether a module's file is one of the `others`, or lies in the package of one of them."""
    return any(Path(module).is_relative_to(other.removesuffix("__init__.py")) for other in others)


_SET_BY_PERFKIT = ("PYTHONHASHSEED", "ASV_PROJECT", "ASV_CONF_DIR")


def portable_hash(entry: Entry) -> str | None:
    """Return a definition hash that is the same under every Python, if the row is an asv or pytest benchmark."""
    spec = entry.program.spec
    if not (isinstance(spec, Discovered) and spec.found.portable_version):
        return None
    return definition_hash(entry.with_spec(found=replace(spec.found, version=spec.found.portable_version)), ())


def definition_hash(entry: Entry, helper_hashes: Iterable[str]) -> str:
    """Return a hash of what a row runs. Tags, limits, other candidates and the code under test are no part of it.

    Stored results are matched through this, so what goes into it for an existing suite must never change.
    """
    program, spec = entry.program, entry.program.spec
    if isinstance(spec, Discovered):  # its version covers the parts of the helpers that it uses
        variables = {name: value for name, value in entry.candidate.env.items() if name not in _SET_BY_PERFKIT}
        own = {"kind": program.kind, "version": spec.found.version, "params": spec.params}
        return _digest(own | {"env": variables} if variables else own)
    if isinstance(spec, Task):  # a solution is the code under test
        return _digest({"task": spec.version, "params": spec.params, "device": program.device})
    optional = ("before", "result", "expect", "check", "counters")
    definition = {
        "run": spec.run.text,
        "setup": [snippet.text for snippet in spec.setup],
        "inputs": [[name, snippet.text] for name, snippet in spec.inputs.items()],
        **{key: snippet.text for key in optional if (snippet := getattr(spec, key))},
        "params": spec.params,
        "seed": spec.seed,
        "backend": program.backend,
        "device": program.device.partition(":")[0],
        "tf32": program.tf32,
        "transfer": spec.transfer,
        "env": entry.candidate.env,
        "helpers": sorted(helper_hashes),
        **({} if entry.audit is None else {"audit": sorted(entry.audit)}),
    }
    return _digest(definition if program.kind == "snippets" else definition | {"kind": program.kind})


def _digest(definition: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(definition, sort_keys=True).encode()).hexdigest()[:16]
