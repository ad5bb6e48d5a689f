"""Profiling one row's timed statements, in workers like those that time it."""

import contextlib
import functools
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from perfkit._errors import PerfkitError
from perfkit._quantities import listed
from perfkit.engine.arms import Arm, CaseRun, prepare_case, resources_of
from perfkit.engine.block import BlockRun
from perfkit.engine.progress import Observer
from perfkit.engine.trial import Trials
from perfkit.engine.visit import Visit
from perfkit.processes import locks
from perfkit.processes.pool import Pool
from perfkit.processes.workspace import Workspace
from perfkit.protocol import PERFKIT_FOLDERS
from perfkit.protocol.messages import FunctionTime, Profile, Sample
from perfkit.results.model import Note, Status
from perfkit.settings import Settings
from perfkit.sides.side import Side
from perfkit.suite.model import Case, Suite

# An operation that takes less cannot be told from the cost of stepping through its function.
LEAST_OPERATION = 2e-6
# Built-in functions that call each other could otherwise be followed in a circle.
_PLUMBING_DEPTH = 4


class Profiler:
    """Profiles one row on each side."""

    def __init__(self, run: CaseRun, pool: Pool) -> None:
        self._run, self._pool = run, pool
        self.row = run.arms[0].row
        self.call_seconds = max(arm.seen.calls.cost for arm in run.arms)

    def block(self, profile: Profile, rounds: int) -> list[list[Sample]]:
        """Run an ordinary block under the profiler, and return each side's samples."""
        run, samples = self._run, None
        while samples is None:  # a second time if the arms turn out to exclude each other
            self._pool.begin(run.case.name)
            visit = Visit(run, self._pool)
            with visit.closing():
                samples = BlockRun(run, visit, 1 if run.plan.calls_once else rounds, profile=profile).measure()
        run.visits += 1
        for arm in run.arms:
            if not arm.live:
                raise _unable(arm)
        return [samples[arm] for arm in run.arms]


@contextlib.contextmanager
def profiling(
    suite: Suite, case: Case, sides: Sequence[Side], settings: Settings, workspace: Workspace, observer: Observer
) -> Iterator[Profiler]:
    """Yield a profiler for the first candidate that can run on every side."""
    run = prepare_case(suite, case, list(sides), settings, workspace.folder / "data" / "case")
    with locks.reserve(resources_of([run]), observer.say), contextlib.closing(Pool(workspace)) as pool:
        trials = Trials(suite, settings, pool, nvml=None)
        pool.begin(case.name)
        trials.probe(run)
        candidates = [run.arms[start : start + len(sides)] for start in range(0, len(run.arms), len(sides))]
        run.arms = next((arms for arms in candidates if all(arm.live for arm in arms)), candidates[0])
        trials.hold(run)
        for arm in run.arms:
            if not arm.live:
                raise _unable(arm)
            if arm.seen.call_style.starts_processes:
                raise PerfkitError(f"{arm.row.name} starts a new process for each call, which cannot be profiled")
        yield Profiler(run, pool)


def _unable(arm: Arm) -> PerfkitError:
    name = arm.row.name + (f" on the {arm.side.result.side} side" if arm.side.result.side else "")
    if arm.row.status is Status.OK:
        return PerfkitError(f"{name} measures no time, so it has no profile")
    return PerfkitError(f"{name}: {arm.row.status}: {arm.row.notes[0].message}")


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


def without_harness(profile: Sequence[FunctionTime]) -> dict[int, FunctionTime]:
    """Return the functions by their indices, without perfkit's own and the plumbing that only those call."""
    callers = defaultdict(list)
    for index, function in enumerate(profile):
        for callee, *_ in function.callees:
            callers[callee].append(index)

    @functools.cache
    def is_ours(index: int, depth: int = 0) -> bool:
        file = profile[index].file
        if file != "~" and os.path.basename(file) != "contextlib.py":
            return is_harness(file)
        # A built-in function that the timed loop calls is the benchmark itself.
        above = [profile[caller] for caller in callers[index]]
        if file == "~" and any(one.file == "<call>" or one.short_name == "_call_for_test" for one in above):
            return False
        return depth < _PLUMBING_DEPTH and all(is_ours(caller, depth + 1) for caller in callers[index])

    return {index: function for index, function in enumerate(profile) if not is_ours(index)}
