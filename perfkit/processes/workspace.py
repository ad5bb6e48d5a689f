"""A run's scratch folder and its processes, neither of which outlives it."""

import contextlib
import errno
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Self

import psutil

from perfkit._errors import PerfkitError
from perfkit._files import mark_as_own
from perfkit.processes.interrupts import postponing_handlers

if TYPE_CHECKING:
    from perfkit.processes.forking import Forker

_ROOM = 1 << 20
_CLEANUP_SECONDS = 5


class DiskFull(PerfkitError):
    pass


class Workspace:
    snapshot: "Forker | None" = None  # a fork of the caller, whose own forks stand in for new interpreters

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="perfkit-")).resolve()
        with contextlib.suppress(OSError):  # a full disk is reported once there is something to blame on it
            mark_as_own(self.folder)  # TMPDIR may lie inside the project
        self.data = self.folder / "data"  # what the processes of a run hand to each other
        script = Path(__file__).with_name("reaper.py")
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", script, self.folder, Path(psutil.__file__).parents[1]],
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

    def mark_children(self) -> dict[str, str]:
        """Return a variable for a program's environment. Any daemon that inherits it is killed when this run ends."""
        self._tell("*\n")
        return {"PERFKIT_WORKSPACE": str(self.folder)}

    def _tell(self, line: str) -> None:
        assert self._reaper.stdin
        with contextlib.suppress(OSError):
            self._reaper.stdin.write(line.encode())

    def __enter__(self) -> Self:
        self._handlers = contextlib.ExitStack()
        self._handlers.enter_context(postponing_handlers())
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        is_cause = type(error) is PerfkitError or isinstance(error, OSError)
        full = self._if_full(error) if is_cause else None
        with self._handlers:
            self.close()
        if full:
            raise full from None

    def close(self) -> None:
        if self.snapshot:
            self.snapshot.close()
        assert self._reaper.stdin
        self._reaper.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # the report need not wait for huge trees to go
            self._reaper.wait(_CLEANUP_SECONDS)

    def require_room(self, failure: object) -> None:
        """Raise DiskFull if the disk is full, so that a failure is not put down to the code under test."""
        if full := self._if_full(failure):
            raise full

    def _if_full(self, failure: object) -> "DiskFull | None":
        # Git, a compiler and a copy each fail in their own words on a full disk, and few of them name it.
        hint = f"free some space there, or set TMPDIR to a larger folder. What failed: {failure}"
        return None if self._has_room() else DiskFull(f"the temporary folder {self.folder.parent} is full", hint)

    def _has_room(self) -> bool:
        """Return whether a file can be written, since a quota or a lack of inodes does not show as used space."""
        try:
            (self.folder / "room").write_bytes(bytes(_ROOM))
        except OSError as error:
            return error.errno not in (errno.ENOSPC, errno.EDQUOT)
        return True
