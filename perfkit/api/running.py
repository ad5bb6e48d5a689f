"""`run`: measure a suite."""

from pathlib import Path

from perfkit._files import claim_output
from perfkit.api.recording import blank_result, new_recording, settle
from perfkit.measure import git
from perfkit.measure.arms import Side
from perfkit.measure.engine import Engine
from perfkit.measure.interrupts import catching_signals
from perfkit.measure.progress import Observer
from perfkit.measure.workspace import Workspace
from perfkit.results import file
from perfkit.results.model import Result, Settings
from perfkit.suite.loading import bundled_suites
from perfkit.suite.model import Suite
from perfkit.suite.selection import select
from perfkit.worker.protocol import Place


class Interrupted(KeyboardInterrupt):
    """Carries what was measured until then, which has been saved."""

    def __init__(self, *results: Result) -> None:
        self.results = results


def run_suite(
    suite: Suite,
    settings: Settings,
    observer: Observer,
    output: Path | None = None,
    *,
    overwrite: bool = False,
) -> Result:
    cases = select(suite, settings.selection)
    settings = settle(settings, suite)
    result = blank_result(suite, settings, new_recording())
    project = Path.cwd() if suite.origin in bundled_suites() else suite.folder
    result.commit, result.dirty = git.commit_of(project, "HEAD"), git.is_dirty(project)
    place = Place(Path(suite.source.name).name, str(suite.folder), str(Path.cwd()), tuple(suite.helpers))
    with catching_signals(), Workspace() as workspace:
        engine = Engine(suite, cases, [Side(place, result)], settings, workspace, observer)
        if output:
            claim_output(output, overwrite=overwrite)
        try:
            engine.run(lambda: file.save(result, output) if output else None)
        except KeyboardInterrupt:
            raise Interrupted(result) from None
    return result
