"""One version of the code under test, and the proof that its rows ran that code and no other."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit.results import masking
from perfkit.results.model import Result
from perfkit.results.privacy import Scrubber
from perfkit.sides.trees import within
from perfkit.worker.protocol import Loaded, Place

_MAX_LISTED = 5


@dataclass(eq=False)
class Side:
    place: Place
    result: Result  # where its rows go
    python: str = sys.executable
    own_modules: set[str] = field(default_factory=set)  # the files that rows imported from this side's tree
    own_files: set[str] = field(default_factory=set)  # those that they read, or opened with ctypes

    def __post_init__(self) -> None:
        masking.learn(self.result.suite.text or "")
        self.scrub = Scrubber([self.place.root or self.place.here, *self.place.foreign_roots])

    def vouch_for(self, loaded: Loaded, case: str) -> None:
        """Record what a process loaded, and stop the run if any of the project came from elsewhere."""
        self.own_modules.update(loaded.own_modules)
        self.own_files.update(loaded.own_files)
        if strays := sorted(loaded.strays.items())[:_MAX_LISTED]:
            listed = "".join(f"\n  {name} came from {file}" for name, file in strays)
            raise PerfkitError(
                f"the {self.result.side} side ({self.result.label}) ran a mix of its own code and other code "
                f"in {case}:{listed}\n"
                "An installed or editable copy, or a changed sys.path, supplied what this side's tree lacks. Commit "
                "the missing file, uninstall that copy, build compiled or generated modules with --build, or list "
                f"files that belong to the benchmark under `helpers`.{self._sibling_hint(*strays[0])}"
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
