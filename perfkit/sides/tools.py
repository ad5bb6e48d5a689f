"""Running build tools: with progress while they work, a limit on their time, and a log when they fail."""

import math
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from perfkit._cache import Cache
from perfkit._errors import PerfkitError
from perfkit.processes.workspace import Workspace
from perfkit.results import masking

_REPORT_EVERY = 10.0
_SHOWN_LINES, _SHOWN_CHARACTERS = 30, 3000
# The first error of a C compiler, of rustc, Cython, CMake or Meson. The backend's traceback comes long after it.
_FIRST_ERROR = re.compile(r"\d: (fatal )?error|^error\[E\d+]|^Error compiling Cython|^CMake Error|: ERROR: ")


@dataclass
class BuildTimes:
    """In seconds. A search through history learns from its first builds when to give up on a later one."""

    longest: float = 0.0  # a cached build counts with the time that it once took
    limit: float = math.inf


@dataclass
class Tools:
    """Runs the programs that prepare one side."""

    label: str
    workspace: Workspace
    say: Callable[[str], None]
    times: BuildTimes
    cache: Cache

    def run(
        self,
        name: str,
        command: str | Sequence[str | Path],
        folder: str | Path | None = None,
        variables: Mapping[str, str] | None = None,
        good: Container[int] = (0,),
    ) -> None:
        """Run a command, which is for the shell if it is a string. Messages call the command `name`."""
        if variables and not isinstance(command, str):  # Windows would search perfkit's own PATH for the program
            command = [shutil.which(command[0], path=variables["PATH"]) or command[0], *command[1:]]
        # Not a pipe, which a compiler's server would keep open after the build has ended.
        descriptor, path = tempfile.mkstemp(dir=self.workspace.folder)
        with open(descriptor, "wb") as log:
            try:
                process = subprocess.Popen(
                    command,
                    shell=isinstance(command, str),
                    cwd=folder,
                    env={**(os.environ if variables is None else variables), **self.workspace.mark_children()},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            except OSError as error:
                raise PerfkitError(f"{name} cannot start {error.filename} on {self.label}: {error.strerror}") from None
        self.workspace.adopt(process.pid)
        status = self._wait(name, process, Path(path))
        self.workspace.release(process.pid)
        if status not in good:
            raise PerfkitError(f"{name} exited with status {status} on {self.label}{self._explain(_read(Path(path)))}")

    def _wait(self, name: str, process: "subprocess.Popen[bytes]", log: Path) -> int:
        began, limit = time.monotonic(), self.times.limit
        while (left := began + limit - time.monotonic()) > 0:
            try:
                return process.wait(min(left, _REPORT_EVERY))
            except subprocess.TimeoutExpired:
                last = _read(log).strip().rpartition("\n")[2][:80]
                self.say(f"  {self.label}, {time.monotonic() - began:.0f} s: {last}")
        # The workspace kills it, with all that it started.
        problem = f"{name} did not end within {limit:.0f} s on {self.label}"
        raise ToolHung(problem, "a longer --timeout gives it more time")

    def _explain(self, output: str) -> str:
        if not (lines := output.strip().splitlines()):
            return ", and printed nothing"
        with self.cache.entry("log", self.label, os.getcwd()) as entry:
            (path := entry.start() / "build.log").write_text(output, encoding="utf-8")
            entry.finish()
        first = next((number for number, line in enumerate(lines) if _FIRST_ERROR.search(line)), None)
        if first is None:
            shown = "\n".join(lines[-_SHOWN_LINES:])[-_SHOWN_CHARACTERS:]
        else:
            shown = "\n".join(lines[first : first + _SHOWN_LINES])[:_SHOWN_CHARACTERS]
        return f":\n{shown}\nThe whole log is {path}"


class ToolHung(PerfkitError):
    """The tool is still running, or was killed, so it may have left files half written."""


def _read(log: Path) -> str:
    """Return a log with its secrets masked. That comes before any cut, which could split a secret."""
    return masking.mask_message(log.read_text(errors="replace"))
