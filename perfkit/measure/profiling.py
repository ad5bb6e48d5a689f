"""Profiling one row's timed statements, in a worker like those that time it."""

import contextlib
import marshal
import os
from pathlib import Path
from typing import Any

from perfkit._errors import PerfkitError
from perfkit.machine import locks
from perfkit.machine.identity import identify
from perfkit.measure.arms import CaseRun, plan_case, resources_of
from perfkit.measure.progress import Observer
from perfkit.measure.solo import lone_side
from perfkit.measure.trial import Trials
from perfkit.processes.pool import Pool
from perfkit.processes.workers import WORKER_FOLDER, RowEnded
from perfkit.processes.workspace import Workspace
from perfkit.results.model import Result, Settings
from perfkit.suite.model import Case, Suite
from perfkit.worker.protocol import FirstCall, Profile

# pstats' own layout: (file, line, name) to (primitive calls, calls, own seconds, total seconds, callers).
Statistics = dict[tuple[str, int, str], Any]

_SECONDS = 1.0
_HARNESS_BUILTINS = ("builtins.exec", "builtins.eval", "_lsprof.Profiler")


def profile_case(suite: Suite, case: Case, settings: Settings, observer: Observer) -> tuple[str, Statistics]:
    """Of the first candidate that can run; and that row's name."""
    side = lone_side(suite, Result(machine=identify()))
    with Workspace() as workspace:
        run = plan_case(suite, case, [side], settings, workspace.folder / "data" / "case")
        path = workspace.folder / "profile"
        with locks.reserve(resources_of([run]), observer.say), contextlib.closing(Pool(workspace)) as pool:
            trials = Trials(suite, settings, pool, nvml=None)
            trials.probe(run)
            (arm,) = run.arms = run.live[:1] or run.arms[:1]
            trials.hold(run)
            if arm.live:
                _record(run, pool, settings.budget or _SECONDS, path)
        if not arm.live:
            raise PerfkitError(f"{arm.row.name}: {arm.row.status}: {arm.row.notes[0].message}")
        return arm.row.name, _without_harness(marshal.loads(path.read_bytes()))


def _record(run: CaseRun, pool: Pool, seconds: float, path: Path) -> None:
    (arm,) = run.arms
    try:
        with contextlib.closing(run.open(pool, arm, heap_seed=0)) as worker:
            arm.set_up(worker)
            worker.ask(FirstCall())
            worker.ask(Profile(seconds, str(path)), seconds)
    except RowEnded as reason:
        arm.end(reason)


def _without_harness(statistics: Statistics) -> Statistics:
    def is_ours(function: tuple[str, int, str]) -> bool:
        file, _, name = function
        callers = statistics[function][4] if function in statistics else ()
        if any(builtin in name for builtin in _HARNESS_BUILTINS):
            return all(map(is_ours, callers))
        return file.startswith(WORKER_FOLDER) or os.path.basename(file) == "cProfile.py"

    return {
        function: (*entry[:4], {caller: figures for caller, figures in entry[4].items() if not is_ours(caller)})
        for function, entry in statistics.items()
        if not is_ours(function)
    }
