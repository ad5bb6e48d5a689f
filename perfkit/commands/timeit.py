"""`timeit`: which of a few statements or functions is quicker."""

from dataclasses import replace
from pathlib import Path

from perfkit.commands.run import run_suite
from perfkit.measure.engine import Engine
from perfkit.measure.progress import Observer
from perfkit.processes.standby import lasting_workspace
from perfkit.processes.workspace import Workspace
from perfkit.results.model import Result
from perfkit.settings import Settings
from perfkit.suite.ad_hoc import Question, suite_for


def answer(
    question: Question,
    settings: Settings,
    observer: Observer,
    output: Path | None = None,
    *,
    overwrite: bool = False,
    number: int | None = None,
) -> Result:
    """`number` is the calls in each sample, where the plan is not to choose it."""

    def direct(engine: Engine, _: Result) -> None:
        for run in engine.runs:
            run.is_for_later = output is not None
            run.scripted_loops = {arm.index: number for arm in run.arms if number}
            for arm in run.arms if question.variables is not None else ():
                arm.launch = replace(arm.launch, preload=("cloudpickle", *arm.launch.preload))

    # A shell asks only once, so nothing is kept for it.
    with Workspace() if question.variables is None else lasting_workspace() as workspace:
        suite = suite_for(question, workspace.data / "parcels")
        for warning in suite.warnings:
            observer.say(f"warning: {warning}")
        return run_suite(suite, settings, observer, output, overwrite=overwrite, direct=direct, workspace=workspace)
