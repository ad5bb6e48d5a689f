"""One side's profile, with its functions named so that they match those of the other side."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import NamedTuple

from perfkit.protocol.messages import Sample
from perfkit.protocol.profiles import FunctionTime
from perfkit.search.profile_differences import Level, levels
from perfkit.search.profiling import is_harness
from perfkit.sides.side import Side

_LIBRARY_FOLDERS = re.compile(r".*/(site-packages|dist-packages|lib/python3\.\w+)/")
# Where a side's own code is installed, and where its debug information says that it was compiled.
_BUILD_FOLDERS = re.compile(r".*/(\.perfkit-built|incremental-\w+/source|tree-\w+/source)/")


class Function(NamedTuple):
    file: str  # from the top of the tree, or of the installed packages
    name: str


# perfkit's own frames as one, which also holds a benchmark that is nothing but a native call.
ROOT = Function("", "(the timed call)")


@dataclass
class SideProfile:
    """One side's profile. Times are seconds for each call of the row."""

    label: str
    blocks: list[dict[Function, Level]] = field(default_factory=list)  # each function's own time
    cumulative: list[dict[Function, Level]] = field(default_factory=list)  # its time with its callees
    edges: list[dict[tuple[Function, Function], Level]] = field(default_factory=list)  # the time within each call
    lines: dict[Function, int] = field(default_factory=dict)
    own_files: set[str] = field(default_factory=set)  # those that are the user's, and not a library's
    total: float = 0.0

    def own(self, function: Function) -> float:
        return median(block.get(function, Level()).typical for block in self.blocks)

    def with_callees(self, function: Function) -> Level:
        found = [block.get(function, Level()) for block in self.cumulative]
        return Level(median(level.typical for level in found), calls=median(level.calls for level in found))

    def callees(self) -> dict[Function, dict[Function, float]]:
        found: dict[Function, dict[Function, float]] = defaultdict(dict)
        for caller, callee in sorted({edge for block in self.edges for edge in block}):
            found[caller][callee] = median(block.get((caller, callee), Level()).typical for block in self.edges)
        return found

    def add_block(self, name: Callable[[FunctionTime], Function], samples: Sequence[Sample]) -> None:
        own, cumulative, edges = [], [], []
        for sample in samples:
            named = [(name(entry), entry) for entry in sample.profile]
            self.lines |= {function: entry.line for function, entry in named}
            self.own_files |= {function.file for function, entry in named if _is_users(entry.file)}
            own.append([(function, entry.seconds, entry.calls) for function, entry in named])
            inclusive = [(function, one.total_seconds, one.calls) for function, one in named if function != ROOT]
            cumulative.append([*inclusive, (ROOT, sum(entry.seconds for _, entry in named), 1.0)])
            calls = [(caller, named[index][0], time) for caller, entry in named for index, time, _, _ in entry.callees]
            # In a program that the row started, the outermost functions have no caller.
            inner = {callee for _, callee, _ in calls}
            calls += [(ROOT, one, entry.total_seconds) for one, entry in named if one not in inner and one != ROOT]
            edges.append([((caller, callee), time, 0.0) for caller, callee, time in calls])
        self.blocks.append(levels(own))
        self.cumulative.append(levels(cumulative))
        self.edges.append(levels(edges))


def namer(side: Side) -> Callable[[FunctionTime], Function]:
    """Return a function that names a profile's entries alike on both sides, although their paths and lines differ."""

    @functools.cache
    def name_of_file(file: str) -> str:
        if _is_console_script(path := Path(file)):
            return path.name
        return side.scrub(_BUILD_FOLDERS.sub("", _LIBRARY_FOLDERS.sub("", path.as_posix()))).removeprefix("./")

    return lambda entry: ROOT if is_harness(entry.file) else Function(name_of_file(entry.file), entry.function)


def _is_console_script(path: Path) -> bool:
    top = path.parent.parent
    return path.parent.name == "bin" and (top.name == ".perfkit-built" or (top / "pyvenv.cfg").exists())


@functools.cache
def _is_users(file: str) -> bool:
    """Return whether a file is the user's own source, and not part of Python, of an installed package or of perfkit."""
    path = Path(file)
    is_system = ".so" in path.suffixes or (file.startswith(("/usr/", "/lib")) and path.suffix != ".py")
    is_installed = _LIBRARY_FOLDERS.match(path.as_posix()) or _is_console_script(path)
    return not (file.startswith(("<", "~", "[")) or is_system or is_installed or is_harness(file))
