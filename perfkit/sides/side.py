"""One version under test: where its code is, how that was made, and what its rows have loaded."""

import os
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit.processes.interpreters import project_python
from perfkit.protocol.messages import Loaded
from perfkit.protocol.specs import Place
from perfkit.results import masking
from perfkit.results.model import Result, Row
from perfkit.results.privacy import Scrubber
from perfkit.sides.contents import Contents
from perfkit.sides.environments import UNUSED_MARK

_MAX_LISTED = 5
_SETTINGS = ("pyproject.toml", "setup.cfg", "tox.ini", "pytest.ini", "pytest.toml", "entry_points.txt", "METADATA")


@dataclass(frozen=True)
class Compiled:
    """Where a tree's compiled code came from. Files are named from the top of the tree."""

    needs_build: bool = False
    is_built: bool = False
    is_commit: bool = False
    sources: Contents = field(default_factory=dict)
    recipe: Contents = field(default_factory=dict)  # the files that say what is compiled
    products: frozenset[str] = frozenset()  # the binaries that are known to be made from these sources
    failed: frozenset[str] = frozenset()  # the sources that did not compile, though the build went on


@dataclass
class Usage:
    """What the processes of one row have loaded, as far as the proof needs it."""

    files: set[str] = field(default_factory=set)  # of the tree, with those that were looked for in vain
    helpers: set[str] = field(default_factory=set)
    absent_modules: set[str] = field(default_factory=set)  # those among the side's `absent_modules`
    not_found: set[str] = field(default_factory=set)
    strays: dict[str, str] = field(default_factory=dict)
    libraries: set[str] = field(default_factory=set)
    has_own_module: bool = False
    starts_programs: bool = False


@dataclass(eq=False)
class Side:
    place: Place
    result: Result = field(default_factory=Result)  # where its rows go
    compiled: Compiled = field(default_factory=Compiled)
    dependencies: dict[str, str] = field(default_factory=dict)  # the packages that it has apart from the user's
    absent_modules: dict[str, str] = field(default_factory=dict)  # those that it could not be given, and why
    absent_files: dict[str, str] = field(default_factory=dict)  # the same for files and folders that git ignores
    borrowed_files: frozenset[str] = frozenset()  # the ignored files and folders of the working tree
    replaced_helpers: frozenset[str] = frozenset()  # the helpers of which its own revision has another version
    stops_the_run: bool = True  # otherwise running a mix of its own and other code only sets `problem`

    def __post_init__(self) -> None:
        masking.learn(self.result.suite.text or "")
        self.scrub = Scrubber([self.place.root or self.place.here, *self.place.foreign_roots])
        self.problem: str | None = None
        self.usage: dict[tuple[str, str], Usage] = defaultdict(Usage)  # by case and candidate
        self.own_modules: set[str] = set()  # the files that rows imported from this side's tree
        self.surveyed_modules: set[str] = set()  # the same, by the footprints of all rows
        self.own_files: set[str] = set()  # those that they read, loaded as libraries or started
        self.extensions: dict[str, str] = {}  # the path of each compiled module, from anywhere
        self.libraries: set[str] = set()  # the paths of all compiled code, modules included
        self.not_found: set[str] = set()  # the project's modules and libraries that could not be loaded

    def measured_into(self, result: Result) -> "Side":
        """Return this side for a new measurement, whose rows will go into `result`."""
        return replace(self, result=result)

    @property
    def python(self) -> str:
        return self.place.python or project_python()

    @property
    def title(self) -> str:
        name, label = self.result.side, self.result.label
        return f"the {name} side ({label})" if name != label else str(label)

    @property
    def files_read(self) -> set[str]:
        """The files of its tree that were read, without modules, helpers and the settings that pytest reads."""
        helpers = {os.path.relpath(Path(self.place.here, name), self.place.root) for name in self.place.helpers}
        return {name for name in self.own_files - self.own_modules - helpers if not name.endswith(_SETTINGS)}

    @property
    def was_imported(self) -> bool:
        """Whether a row imported any of its tree or of its own dependencies, be it only in a Python that it started."""
        if self.own_modules or self.surveyed_modules or any(one.absent_modules for one in self.usage.values()):
            return True
        goes_unlisted = self.dependencies or any(one.starts_programs for one in self.usage.values())
        python = self.place.own_python
        return bool(goes_unlisted and python and not (Path(python).parents[1] / UNUSED_MARK).exists())

    @property
    def how_to_build(self) -> str:
        """The remedy for a side that was not built."""
        is_refused = self.result.no_build and self.compiled.needs_build
        return "leave out --no-build" if is_refused else "give a --build command"

    def vouch_for(self, loaded: Loaded, row: Row) -> None:
        """Record what a process loaded. A tree cannot be measured if any of the project came from elsewhere."""
        self.own_modules.update(loaded.own_modules)
        self.own_files.update(loaded.own_files)
        self.extensions |= loaded.extensions
        self.libraries.update(loaded.libraries, loaded.extensions.values())
        self.not_found.update(loaded.not_found)
        usage = self.usage[row.case, row.candidate]
        usage.files.update(name for name in loaded.sought_files if self.absent_files)
        usage.helpers.update(self.replaced_helpers.intersection(loaded.helpers))
        usage.absent_modules.update(self.absent_modules.keys() & loaded.packages)
        usage.not_found.update(loaded.not_found)
        usage.strays |= loaded.strays
        usage.libraries.update(path for path in (*loaded.libraries, *loaded.extensions.values()) if not self.place.root)
        usage.has_own_module |= bool(loaded.own_modules)
        usage.starts_programs |= loaded.starts_programs
        if self.place.root and (strays := sorted(loaded.strays.items())[:_MAX_LISTED]):
            listed = "".join(f"\n  {name} came from {file}" for name, file in strays)
            building = "have the build make it" if self.compiled.is_built else self.how_to_build
            self.problem = (
                f"{self.title} ran a mix of its own code and other code in {row.case}:{listed}\n"
                "An import hook or a changed sys.path supplied what this side's tree lacks. Commit the missing file, "
                "or list files that belong to the benchmark under `helpers`. "
                f"If it is compiled or generated, {building}."
            )
            if self.stops_the_run:
                raise PerfkitError(self.problem)
