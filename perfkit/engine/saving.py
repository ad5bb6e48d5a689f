"""Saving a run's results as it goes, so that neither an interrupt nor a full disk loses them."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit._files import reserved_output
from perfkit.engine.progress import Observer
from perfkit.processes.interrupts import shielded
from perfkit.results import file
from perfkit.results.model import Result


class Interrupted(KeyboardInterrupt):
    """Carries what was measured until then, which has been saved."""

    def __init__(self, results: list[Result]) -> None:
        self.results = results


class Unsaved(PerfkitError):
    """The run was finished, but its file could not be written. Its report can still be printed."""

    def __init__(self, message: str, hint: str, results: list[Result]) -> None:
        super().__init__(message, hint)
        self.results = results


class Saver:
    def __init__(self, targets: dict[Path, Result], observer: Observer) -> None:
        self._targets, self._observer = targets, observer
        self._failure: PerfkitError | None = None
        self._started = False

    @contextlib.contextmanager
    def reserving(self, *, overwrite: bool) -> Iterator[None]:
        with contextlib.ExitStack() as held:
            for path in self._targets:
                file.require_json_name(path)
                held.enter_context(reserved_output(path, overwrite=overwrite))
            yield

    def save(self) -> None:
        """Save the results. The first save must work; if a later one fails, the run goes on and tries again."""
        try:
            for path, result in self._targets.items():
                file.save(result, path)
        except PerfkitError as error:
            if not self._started:
                raise
            if not self._failure:
                self._observer.say(f"warning: {error}; the run goes on")
            self._failure = error
        else:
            self._started, self._failure = True, None

    @contextlib.contextmanager
    def finishing(self) -> Iterator[None]:
        """Save once more when the run ends, however it ends."""
        results = list(self._targets.values())
        try:
            try:
                yield
            finally:
                with shielded():
                    if self._started:
                        self.save()
        except KeyboardInterrupt:
            if self._failure:
                self._observer.say(self._rescue())
            if not self._started or not results:
                raise
            raise Interrupted(results) from None
        if self._failure:
            raise Unsaved(str(self._failure), self._rescue(), results)

    def _rescue(self) -> str:
        with contextlib.suppress(OSError, PerfkitError):
            folder = Path(tempfile.mkdtemp(prefix="perfkit-rescued-"))
            for path, result in self._targets.items():
                file.save(result, folder / path.name)
            return f"it keeps its last good state, and the whole result is in {folder}"
        return "it keeps its last good state"
