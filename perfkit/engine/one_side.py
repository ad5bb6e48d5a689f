"""Measuring one version of the code, where it lies."""

from perfkit.engine.engine import measure
from perfkit.engine.progress import Observer
from perfkit.processes.identity import identify
from perfkit.processes.workspace import Workspace
from perfkit.results.model import Recording, Result
from perfkit.settings import Settings
from perfkit.sides.side import Side
from perfkit.suite.model import Case, Suite


def only_side(suite: Suite, result: Result) -> Side:
    return Side(suite.places[-1] if suite.places else suite.place, result)


def measure_unsaved(suite: Suite, cases: list[Case], settings: Settings, observer: Observer) -> Result:
    """Measure some cases, for a command that wants figures rather than a result to keep."""
    result = Result(machine=identify(), settings=settings, recordings=[Recording("unsaved")])
    with Workspace() as workspace:
        measure(suite, cases, [only_side(suite, result)], settings, workspace, observer)
    return result
