"""`run`: measure a suite, or finish a run that was interrupted."""

import contextlib
import math
import time
from dataclasses import asdict, fields, replace
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from perfkit._errors import PerfkitError
from perfkit._files import RESULTS_FOLDER, file_stem
from perfkit._quantities import plural
from perfkit.cli import options, output
from perfkit.engine.engine import Purpose, measure
from perfkit.engine.footprints import record_digests
from perfkit.engine.one_side import only_side
from perfkit.engine.progress import Observer
from perfkit.engine.recording import (
    blank_result,
    cases_for,
    complete_settings,
    fresh_path,
    new_recording,
    restored_settings,
    thread_counts,
)
from perfkit.engine.saving import Saver
from perfkit.judge.drift import control_floors, lag_behind_usual
from perfkit.processes.interrupts import shielded
from perfkit.processes.usual_speed import remember_controls, usual_controls
from perfkit.processes.workspace import Workspace
from perfkit.results.loading import load, load_own
from perfkit.results.masking import mask, mask_document
from perfkit.results.model import Result
from perfkit.settings import Settings, command_line
from perfkit.sides import git
from perfkit.sides.checkout import Checkout, record_code
from perfkit.suite.loading import bundled_suites
from perfkit.suite.model import Suite
from perfkit.tuning.store import roofs_for

# A resumed run may change these settings, which limit one sitting and change no figure.
_MAY_CHANGE = ("budget", "timeout")


@options.with_settings
def run(
    settings: Settings,
    suite: options.SuiteArgument = None,
    solution: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="For kernelbench:TASK, a solution or a folder of them.")
    ] = None,
    path: options.Output = None,
    force: options.Force = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Finish the interrupted run that -o names, or the last.")
    ] = False,
    format: options.FormatOption = options.Format.TABLE,
    details: options.Details = False,
    list_only: options.List = False,
) -> None:
    """Measure a suite."""
    if resume and not path:
        path = _last_interrupted(output.open_suite(suite, solution or ()))
    earlier = load_own(path, "resumed") if resume and path and path.exists() else None
    loaded = output.open_suite(suite or (earlier.suite.source if earlier else None), solution or ())
    if list_only:
        output.print_listing(loaded, settings, format)
        return
    path = path or fresh_path(loaded.name, ".json")
    solutions = [word for one in solution or () for word in ("--solution", one)]
    with output.measuring(format, path, command_line("run", suite, *solutions, "--resume", "-o", path)) as observer:
        if earlier:
            result = _resume(loaded, settings, observer, path, earlier)
        else:
            result = run_suite(loaded, settings, observer, path, overwrite=force)
    output.finish_run(result, path, format, details=details)


def run_suite(
    suite: Suite,
    settings: Settings,
    observer: Observer,
    output: Path | None = None,
    *,
    overwrite: bool = False,
    purpose: Purpose = Purpose(),  # noqa: B008  (it is frozen)
    workspace: Workspace | None = None,
) -> Result:
    """Measure `suite` where it lies, and save the result to `output`. A caller that gives a `workspace` ends it."""
    began, cases = time.time(), cases_for(suite, settings)
    settings = complete_settings(settings, suite)
    result = blank_result(suite, settings, new_recording(settings))
    project = Path.cwd() if suite.origin in bundled_suites() else suite.folder
    record_code(result, project, observer.say)
    result.roofs = roofs_for(result.machine, thread_counts(cases, settings))
    result.usual_controls = usual_controls(result.machine["fingerprint"])
    if purpose.resumes and output:
        _take_over(purpose.resumes, result, output)
    saver, side = Saver({output: result} if output else {}, observer), only_side(suite, result)
    checkout = None if suite.places else Checkout(project)  # `timeit` measures the code that its caller has
    side.place = checkout.watched_in(side.place) if checkout else side.place

    with (
        contextlib.nullcontext(workspace) if workspace else Workspace() as workspace,
        saver.reserving(overwrite=overwrite),
        saver.finishing(),
    ):
        runs = measure(suite, cases, [side], settings, workspace, observer, purpose, saver.save)
        with shielded():
            if checkout:
                checkout.check(side)
            if purpose.is_for_later:
                record_digests(runs, git.top_level(project) or project, began)
            if purpose.is_for_later and settings.blocks != 1:
                _account_for_speed(result)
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
    # The median case's controls are kept, since a case has only its own blocks in which to meet that speed.
    if floors := list(filter(None, map(control_floors, result.blocks.values()))):
        remember_controls(
            result.machine["fingerprint"],
            {name: median(own[name] for own in floors if name in own) for name in floors[-1]},
        )


def _last_interrupted(suite: Suite) -> Path:
    for path in sorted(RESULTS_FOLDER.glob(f"{file_stem(suite.name)}-*.json"), reverse=True):
        if not (earlier := load(path)).complete and earlier.suite.name == suite.name:
            return path
    raise PerfkitError(f"{RESULTS_FOLDER}/ has no interrupted run of {suite.name}", "name its file with -o")


def _resume(suite: Suite, asked: Settings, observer: Observer, path: Path, earlier: Result) -> Result:
    if earlier.side or len(earlier.recordings) != 1:
        raise _cannot_resume(path, "it comes from `ab` or `merge`")
    if (mask(earlier.suite.text or ""), earlier.suite.helpers) != (mask(suite.source.text), suite.helpers):
        raise _cannot_resume(path, "the suite or a helper has changed")
    given = {f.name: value for f in fields(asked) if (value := getattr(asked, f.name)) != getattr(Settings(), f.name)}
    now, then = mask_document([asdict(asked), asdict(earlier.settings)])
    for name in given:
        if name not in _MAY_CHANGE and now[name] != then[name]:
            raise _cannot_resume(path, f"it was started with other flags ({name.replace('_', '-')})")
    if earlier.complete:
        observer.say(f"{path} is already complete")
        return earlier

    settings = restored_settings(replace(earlier.settings, **given))
    return run_suite(suite, settings, observer, path, overwrite=True, purpose=Purpose(resumes=earlier))


def _take_over(earlier: Result, result: Result, path: Path) -> None:
    if result.machine["fingerprint"] != earlier.machine.get("fingerprint"):
        raise _cannot_resume(path, "it was started on another machine")
    if result.commit != earlier.commit:
        raise _cannot_resume(path, "it was started at another commit")
    if result.edits != earlier.edits:
        raise _cannot_resume(path, "files have been edited since it was started")
    result.machine, result.recordings = result.machine | earlier.machine, earlier.recordings
    result.pyperf_metadata = earlier.pyperf_metadata
    result.add_note("resumed", "this run was interrupted and resumed, so its blocks come from several sittings")


def _cannot_resume(path: Path, reason: str) -> PerfkitError:
    return PerfkitError(f"{path}: cannot be resumed, since {reason}", "start again with --force instead")
