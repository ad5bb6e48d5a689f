"""`run`: measure a suite."""

import contextlib
import math
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from perfkit._quantities import plural
from perfkit.commands.recording import blank_result, cases_for, complete_settings, new_recording, thread_counts
from perfkit.commands.saving import Saver
from perfkit.judge.drift import control_floors, lag_behind_usual
from perfkit.machine.usual_speed import remember_controls, usual_controls
from perfkit.measure.engine import Engine
from perfkit.measure.footprints import record_digests
from perfkit.measure.one_side import only_side
from perfkit.measure.progress import Observer
from perfkit.processes.workspace import Workspace
from perfkit.results.model import Result
from perfkit.settings import Settings
from perfkit.sides import git
from perfkit.sides.binaries import note_stale
from perfkit.sides.edits import record_code
from perfkit.suite.loading import bundled_suites
from perfkit.suite.model import Suite
from perfkit.tuning.store import roofs_for


def run_suite(
    suite: Suite,
    settings: Settings,
    observer: Observer,
    output: Path | None = None,
    *,
    overwrite: bool = False,
    direct: Callable[[Engine, Result], None] | None = None,
    workspace: Workspace | None = None,
) -> Result:
    """`direct` sees the engine and the empty result before anything is measured. The caller ends its `workspace`."""
    began, cases = time.time(), cases_for(suite, settings)
    settings = complete_settings(settings, suite)
    result = blank_result(suite, settings, new_recording(settings))
    project = Path.cwd() if suite.origin in bundled_suites() else suite.folder
    record_code(result, project, observer.say)
    result.roofs = roofs_for(result.machine, thread_counts(cases, settings))
    result.usual_controls = usual_controls(result.machine["fingerprint"])
    saver, side = Saver({output: result} if output else {}, observer), only_side(suite, result)

    def save() -> None:
        if result.complete:
            result.notes += note_stale(side, project)
        if result.complete and all(run.is_for_later for run in engine.runs):
            record_digests(engine.runs, git.top_level(project) or project, began)
        if result.complete and settings.blocks != 1 and all(run.is_for_later for run in engine.runs):
            _account_for_speed(result)
        saver.save()

    with contextlib.nullcontext(workspace) if workspace else Workspace() as workspace:
        engine = Engine(suite, cases, [side], settings, workspace, observer)
        if direct:
            direct(engine, result)
        with saver.reserving(overwrite=overwrite), saver.finishing():
            engine.run(save)
    return result


def _account_for_speed(result: Result) -> None:
    """Say if the run did not meet the machine at its usual speed, and remember the speed for later runs."""
    lags = {case: lag_behind_usual(blocks, result.usual_controls) for case, blocks in result.blocks.items()}
    if slow := [lag for lag in lags.values() if lag]:
        message = (
            f"in {len(slow)} of {plural(len(lags), 'case')} the machine stayed about {math.expm1(median(slow)):.0%} "
            "slower than in earlier runs, so a comparison can show only large changes; record it again when it is quiet"
        )
        result.add_note("slow-machine", message)
    # Those of the median case, since a case has only its own blocks in which to meet that speed.
    if floors := list(filter(None, map(control_floors, result.blocks.values()))):
        remember_controls(
            result.machine["fingerprint"],
            {name: median(own[name] for own in floors if name in own) for name in floors[-1]},
        )
