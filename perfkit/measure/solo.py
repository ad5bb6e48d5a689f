"""Measuring one version of the code, where it lies."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from perfkit.machine.identity import identify
from perfkit.measure.arms import Side
from perfkit.measure.engine import Engine
from perfkit.measure.interrupts import catching_signals
from perfkit.measure.progress import Observer
from perfkit.measure.workspace import Workspace
from perfkit.results.model import Recording, Result, Settings
from perfkit.suite.model import Case, Suite
from perfkit.worker.protocol import Place


def lone_side(suite: Suite, result: Result) -> Side:
    return Side(Place(Path(suite.source.name).name, str(suite.folder), str(Path.cwd()), tuple(suite.helpers)), result)


@contextlib.contextmanager
def measure_alone(
    suite: Suite, cases: list[Case], side: Side, settings: Settings, observer: Observer
) -> Iterator[Engine]:
    with catching_signals(), Workspace() as workspace:
        yield Engine(suite, cases, [side], settings, workspace, observer)


def measure_unsaved(suite: Suite, cases: list[Case], settings: Settings, observer: Observer) -> Result:
    """For a command that wants figures rather than a result to keep."""
    result = Result(machine=identify(), settings=settings, recordings=[Recording("unsaved")])
    with measure_alone(suite, cases, lone_side(suite, result), settings, observer) as engine:
        engine.run(lambda: None)
    return result
