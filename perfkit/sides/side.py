"""One version of the code under test, and what its rows loaded."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit.processes.interpreters import project_python
from perfkit.protocol.messages import Loaded
from perfkit.protocol.specs import Place
from perfkit.results import masking
from perfkit.results.model import Result
from perfkit.results.privacy import Scrubber
from perfkit.sides.contents import Contents
from perfkit.sides.trees import within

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


@dataclass(eq=False)
class Side:
    place: Place
    result: Result  # where its rows go
    python: str = field(default_factory=project_python)
    compiled: Compiled = field(default_factory=Compiled)
    own_modules: set[str] = field(default_factory=set)  # the files that rows imported from this side's tree
    surveyed_modules: set[str] = field(default_factory=set)  # the same, by the footprints of all rows
    own_files: set[str] = field(default_factory=set)  # those that they read, loaded as libraries or started
    extensions: dict[str, str] = field(default_factory=dict)  # the path of each compiled module, from anywhere
    libraries: set[str] = field(default_factory=set)  # the paths of all compiled code, modules included
    not_found: set[str] = field(default_factory=set)  # the project's modules and libraries that could not be loaded

    def __post_init__(self) -> None:
        masking.learn(self.result.suite.text or "")
        self.scrub = Scrubber([self.place.root or self.place.here, *self.place.foreign_roots])

    @property
    def title(self) -> str:
        name, label = self.result.side, self.result.label
        return f"the {name} side ({label})" if name != label else str(label)

    @property
    def files_read(self) -> set[str]:
        """Of its tree, but for modules, and for the helpers and settings that pytest reads as it starts."""
        helpers = {os.path.relpath(Path(self.place.here, name), self.place.root) for name in self.place.helpers}
        return {name for name in self.own_files - self.own_modules - helpers if not name.endswith(_SETTINGS)}

    def vouch_for(self, loaded: Loaded, case: str) -> None:
        """Record what a process loaded, and stop the run if any of the project came from elsewhere."""
        self.own_modules.update(loaded.own_modules)
        self.own_files.update(loaded.own_files)
        self.extensions |= loaded.extensions
        self.libraries.update(loaded.libraries, loaded.extensions.values())
        self.not_found.update(loaded.not_found)
        if strays := sorted(loaded.strays.items())[:_MAX_LISTED]:
            listed = "".join(f"\n  {name} came from {file}" for name, file in strays)
            building = "have the build make it" if self.compiled.is_built else self.how_to_build
            raise PerfkitError(
                f"{self.title} ran a mix of its own code and other code in {case}:{listed}\n"
                "An installed or editable copy, or a changed sys.path, supplied what this side's tree lacks. Commit "
                "the missing file, uninstall that copy, or list files that belong to the benchmark under `helpers`. "
                f"If it is compiled or generated, {building}.{self._sibling_hint(*strays[0])}"
            )

    @property
    def how_to_build(self) -> str:
        """For a side that was not built."""
        return (
            "leave out --no-build" if self.result.no_build and self.compiled.needs_build else "give a --build command"
        )

    def _sibling_hint(self, module: str, file: str) -> str:
        """In a repository of several projects, the tree may well have the module, in a folder that is not searched."""
        path = within(Path(file).resolve(), map(Path, self.place.foreign_roots))
        top = module.partition(".")[0]
        if not path or top in self.place.project or not Path(self.place.root or "", path).exists():
            return ""
        depth = module.count(".") + (path.stem == "__init__")
        folder = Path(*path.parts[: -1 - depth]).as_posix()
        return f"\nThis side has its own {top}: add `--import-path {folder}` to import it from there."
