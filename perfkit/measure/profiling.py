"""Profiling one row's timed statements, in workers like those that time it."""

import contextlib
import functools
import marshal
import os
from collections.abc import Iterator, Sequence
from typing import Any

from perfkit._errors import PerfkitError
from perfkit.machine import locks
from perfkit.measure.arms import Arm, CaseRun, plan_case, resources_of
from perfkit.measure.progress import Observer
from perfkit.measure.trial import Trials
from perfkit.processes.pool import Pool
from perfkit.processes.workers import WORKER_FOLDER, RowEnded, Worker
from perfkit.processes.workspace import Workspace
from perfkit.results.model import Settings, Status
from perfkit.sides.side import Side
from perfkit.suite.model import Case, Suite
from perfkit.worker.protocol import FirstCall, Profile, Request, Spent, TearDown

# pstats' own layout: (file, line, name) to (primitive calls, calls, own seconds, total seconds, callers).
Statistics = dict[tuple[str, int, str], Any]

# An operation that takes less cannot be told from the cost of stepping through its function.
LEAST_OPERATION = 2e-6
_PLUMBING_DEPTH = 4


class Profiler:
    """One row on each side."""

    def __init__(self, run: CaseRun, pool: Pool) -> None:
        self._run, self._pool, self._blocks = run, pool, 0
        self.row = run.arms[0].row
        self.call_seconds = max(arm.cost for arm in run.arms)

    def statistics(self, seconds: float) -> Statistics:
        """cProfile's, of the first side."""
        path = self._run.folder.parent.parent / "profile"
        self._in_turns(Profile(seconds, str(path)), seconds, 1)
        return _without_harness(marshal.loads(path.read_bytes()))

    def block(self, request: Request[list[Spent]], seconds: float, rounds: int) -> list[list[list[Spent]]]:
        """The replies of a new process for each side, by side and round."""
        return self._in_turns(request, seconds, rounds)

    def _in_turns(self, request: Request[Any], seconds: float, rounds: int) -> list[list[Any]]:
        arms, self._blocks = self._run.arms, self._blocks + 1
        workers: dict[Arm, Worker] = {}
        replies: dict[Arm, list[Any]] = {arm: [] for arm in arms}
        self._pool.begin(self._run.case.name)
        try:
            for arm in arms[:: (-1) ** self._blocks]:
                worker = workers[arm] = self._run.open(self._pool, arm, heap_seed=self._blocks)
                arm.set_up(worker)
                worker.ask(FirstCall())
                worker.freeze()
            for number in range(rounds):
                for arm in arms[:: (-1) ** (number + self._blocks)]:
                    workers[arm].thaw()
                    replies[arm].append(workers[arm].ask(request, seconds))
                    workers[arm].freeze()
            for arm in arms:
                workers[arm].thaw()
                workers[arm].ask(TearDown())
        except RowEnded as reason:
            arm.end(reason)
            raise _unable(arm) from None
        finally:
            for worker in workers.values():
                worker.close()
        return list(replies.values())


@contextlib.contextmanager
def profiling(
    suite: Suite, case: Case, sides: Sequence[Side], settings: Settings, workspace: Workspace, observer: Observer
) -> Iterator[Profiler]:
    """Of the first candidate that can run on every side."""
    run = plan_case(suite, case, list(sides), settings, workspace.folder / "data" / "case")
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
            if arm.manner.starts_processes:
                raise PerfkitError(f"{arm.row.name} starts a new process for each call, which cannot be profiled")
        yield Profiler(run, pool)


def _unable(arm: Arm) -> PerfkitError:
    name = arm.row.name + (f" on the {arm.side.result.side} side" if arm.side.result.side else "")
    if arm.row.status is Status.OK:
        return PerfkitError(f"{name} measures no time, so it has no profile")
    return PerfkitError(f"{name}: {arm.row.status}: {arm.row.notes[0].message}")


def is_harness(file: str) -> bool:
    return file.startswith(WORKER_FOLDER) or os.path.basename(file) == "cProfile.py"


def _without_harness(statistics: Statistics) -> Statistics:
    @functools.cache
    def is_ours(function: tuple[str, int, str], depth: int = 0) -> bool:
        """Also the plumbing that only we call. A builtin that a workload's `call` calls is the benchmark itself."""
        file, _, _ = function
        if file != "~" and os.path.basename(file) != "contextlib.py":
            return is_harness(file)
        callers = statistics[function][4] if function in statistics else ()
        is_benchmark = file == "~" and any(name == "call" for _, _, name in callers)
        return not is_benchmark and depth < _PLUMBING_DEPTH and all(is_ours(caller, depth + 1) for caller in callers)

    return {
        function: (*entry[:4], {caller: figures for caller, figures in entry[4].items() if not is_ours(caller)})
        for function, entry in statistics.items()
        if not is_ours(function)
    }
