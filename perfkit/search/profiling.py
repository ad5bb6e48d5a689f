"""Profiling one row's timed statements, in workers like those that time it."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace

from perfkit._errors import PerfkitError
from perfkit._quantities import listed
from perfkit.engine.engine import Purpose, measure
from perfkit.engine.progress import Observer
from perfkit.engine.recording import cases_for
from perfkit.engine.state import ArmState, CaseState
from perfkit.processes.workspace import Workspace
from perfkit.protocol import PERFKIT_FOLDERS
from perfkit.protocol.profiles import Profile
from perfkit.results.model import Note, Status
from perfkit.settings import Settings
from perfkit.sides.side import Side
from perfkit.suite.model import Case, Suite

# An operation that takes less cannot be told from the cost of stepping through its function.
LEAST_OPERATION = 2e-6


def only_case(suite: Suite, settings: Settings) -> Case:
    cases = cases_for(suite, settings)
    if len(cases) > 1:
        raise PerfkitError(f"{len(cases)} cases are selected", f"choose one, such as -k '{cases[0].name}'")
    if not cases:
        raise PerfkitError("this shard has no case")
    return cases[0]


def profile_row(
    suite: Suite,
    case: Case,
    sides: list[Side],
    settings: Settings,
    workspace: Workspace,
    observer: Observer,
    profile: Profile,
    is_enough: Callable[[CaseState], bool] | None = None,
) -> tuple[ArmState, ...]:
    """Measure the first candidate that no side skips under the profiler, and return its arm on each side."""
    settings = replace(settings, soak=settings.soak or 0)
    purpose = Purpose(is_for_later=False, profile=profile, is_enough=is_enough)
    for entry in case.entries:
        (state,) = measure(suite, [replace(case, entries=(entry,))], sides, settings, workspace, observer, purpose)
        if not any(arm.ending and arm.ending.status is Status.SKIPPED for arm in state.arms):
            break
    for arm in state.arms:
        name = arm.description.name + (f" on the {arm.side.result.side} side" if arm.side.result.side else "")
        if arm.ending and arm.works:
            raise PerfkitError(f"{name} measures no time, so it has no profile")
        if arm.ending:
            raise PerfkitError(f"{name}: {arm.ending.status}: {arm.ending.notes[0].message}")
    return state.arms


def find_py_spy() -> str:
    if sys.platform != "linux":
        raise PerfkitError("--native works only on Linux")
    if found := shutil.which("py-spy", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])):
        return found
    raise PerfkitError("--native needs py-spy", "install it with `pip install py-spy`")


def note_missing_symbols(functions: Iterable[tuple[str, str]]) -> list[Note]:
    """Return a note if any of the functions, each given as its file and its name, stands for a stripped library."""
    own = ((os.path.basename(file), name) for file, name in functions if not file.startswith(("/usr/", "/lib", "[")))
    unnamed = sorted({library for library, name in own if name == f"<{library}>"})
    message = (
        f"{listed(unnamed)} lacks symbols, so its functions are listed as one; if it is yours, build it without "
        "stripping, which is done by the linker's flag -s, by `strip`, and by pybind11 unless it is given NOSTRIP"
    )
    return [Note("no-symbols", message)] if unnamed else []


def is_harness(file: str) -> bool:
    return file.startswith(PERFKIT_FOLDERS) or file == "<call>" or os.path.basename(file) == "cProfile.py"
