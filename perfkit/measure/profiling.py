"""Profiling one row's timed statements, in a worker like those that time it."""

import contextlib
import marshal
import os
from pathlib import Path
from typing import Any

from perfkit._errors import PerfkitError
from perfkit.machine.identity import identify
from perfkit.measure.arms import plan_case
from perfkit.measure.interrupts import catching_signals
from perfkit.measure.pool import Pool
from perfkit.measure.solo import lone_side
from perfkit.measure.trial import Trials
from perfkit.measure.workers import WORKER_FOLDER, RowEnded
from perfkit.measure.workspace import Workspace
from perfkit.results.model import Result, Settings, Status
from perfkit.suite.model import Case, Suite

# pstats' own layout: (file, line, name) to (primitive calls, calls, own seconds, total seconds, callers).
Statistics = dict[tuple[str, int, str], Any]

_SECONDS = 1.0
_HARNESS_BUILTINS = ("builtins.exec", "builtins.eval", "_lsprof.Profiler")


def profile_case(suite: Suite, case: Case, settings: Settings) -> tuple[str, Statistics]:
    """Of the first candidate that can run; and that row's name."""
    side = lone_side(suite, Result(machine=identify()))
    with catching_signals(), Workspace() as workspace, contextlib.closing(Pool(workspace)) as pool:
        run = plan_case(suite, case, [side], settings, workspace.folder / "data" / "case")
        trials = Trials(suite, settings, pool, nvml=None)
        trials.probe(run)
        run.arms = run.live[:1] or run.arms[:1]
        trials.hold(run)
        (arm,) = run.arms
        path = workspace.folder / "profile"
        try:
            if arm.live:
                with contextlib.closing(run.open(pool, arm, heap_seed=0)) as worker:
                    arm.set_up(worker)
                    worker.ask("the first call", "first_call")
                    seconds = settings.budget or _SECONDS
                    worker.timeout += seconds
                    worker.ask("profiling", "profile", seconds=seconds, path=str(path))
        except RowEnded as reason:
            arm.end(reason)
        if not arm.live:
            verb = "is" if arm.row.status is not Status.FAILED else "has"
            raise PerfkitError(f"{arm.row.name} {verb} {arm.row.status}: {arm.row.notes[0].message}")
        return arm.row.name, _without_harness(marshal.loads(Path(path).read_bytes()))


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
