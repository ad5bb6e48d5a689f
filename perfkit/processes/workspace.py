"""A run's scratch folder and its processes, neither of which outlives it."""

import contextlib
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self

from perfkit.processes.interrupts import catch_signals


class Workspace:
    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="perfkit-")).resolve()
        script = Path(__file__).with_name("reaper.py")
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", script, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def adopt(self, group: int) -> None:
        """Have a process group killed when this run ends, however it ends."""
        self._tell(f"+{group}\n")

    def release(self, group: int) -> None:
        self._tell(f"-{group}\n")

    def _tell(self, line: str) -> None:
        assert self._reaper.stdin
        with contextlib.suppress(OSError):
            self._reaper.stdin.write(line.encode())

    def __enter__(self) -> Self:
        self._handlers = catch_signals()
        return self

    def __exit__(self, *_: object) -> None:
        assert self._reaper.stdin
        self._reaper.stdin.close()
        self._reaper.wait()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
