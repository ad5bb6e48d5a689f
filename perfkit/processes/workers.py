"""The parent's handle on one worker process."""

import contextlib
import itertools
import os
import selectors
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from perfkit._errors import PerfkitError
from perfkit.processes import interrupts
from perfkit.processes.platforms import abilities
from perfkit.protocol import PERFKIT_FOLDERS, messages
from perfkit.protocol.channel import Channel
from perfkit.protocol.listing import CollectTests
from perfkit.protocol.messages import Failure, Loaded, R, Request
from perfkit.results import masking
from perfkit.results.model import Note, Status

# How soon a waiting job notices an interrupt.
_POLL_SECONDS = 0.25
# Only the end of a worker's log is ever shown, so one that prints in every call must not fill the disk.
_LOG_LIMIT = 1 << 20
_LOG_TAIL = 4000
# A process that dies closes its files a moment before it has ended.
_DYING_SECONDS = 0.1
_log_numbers = itertools.count()


class RowEnded(Exception):
    """A row cannot go on. The run does."""

    def __init__(
        self, status: Status, code: str, message: str, traceback: str | None = None, loaded: Loaded | None = None
    ) -> None:
        super().__init__(masking.mask_message(message))
        self.status, self.code, self.loaded = status, code, loaded or Loaded()
        self.traceback = traceback and masking.mask_message(traceback)
        self.remedy: Note | None = None


class CannotFork(Exception):
    """A fork of the caller does not run the code as the caller would. The message says why."""


class Worker:
    def __init__(self, pid: int, connection: socket.socket, log: Path, reap: Callable[[], int | None]) -> None:
        """`reap` waits for the killed process, and gives its exit code."""
        self.pid, self.channel = pid, Channel(connection)
        self.timeout = 0.0
        self.may_freeze = True
        self.while_waiting: Callable[[], None] = lambda: None  # called now and then if a reply is slow to come
        self.shared_seconds = 0.0  # what its template took to import and set up
        self.is_idle = False  # a template, or a process that waits for its next case
        self.lacks_threads = False  # it descends from a fork of the caller, which may have had other threads
        self._log, self._reap = log, reap
        self._by_signal = abilities().signal_groups
        self._closed = self._is_set_up = False
        self._exit_code: int | None = None
        self._unanswered: Request[Any] | None = None

    def ask(self, request: Request[R], extra_seconds: float = 0.0, descriptors: list[int] | None = None) -> R:
        """`extra_seconds` is the time that the request is meant to take, which does not count towards the timeout."""
        self.send(request, descriptors)
        reply: R = self.collect(extra_seconds)
        return reply

    def send(self, request: Request[R], descriptors: list[int] | None = None) -> None:
        """Send a request whose reply is collected later, so that several workers can work at once."""
        if self._closed:
            raise RowEnded(Status.FAILED, "crash", f"the process had ended before {request.doing}")
        with contextlib.suppress(OSError):  # a dead worker shows as the end of its replies
            self.channel.send(request, descriptors)
        self._unanswered = request
        self._is_set_up &= not isinstance(request, messages.TearDown)
        self._is_set_up |= isinstance(request, messages.Share) and request.sets_up_fixtures

    def collect(self, extra_seconds: float = 0.0) -> Any:
        """Return the reply to the request that was sent last."""
        request, self._unanswered = self._unanswered, None
        assert request
        reply = self.await_reply(request.doing, extra_seconds)
        self._is_set_up |= isinstance(request, messages.SetUp | CollectTests)
        return reply

    def replies_within(self, seconds: float) -> bool:
        """Wait until there is a reply to collect, but no longer than those seconds."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.channel.connection, selectors.EVENT_READ)
            return bool(selector.select(seconds))

    def abandon(self) -> None:
        """Close it, but first let it undo its set-up, whose files or servers could get in the next one's way."""
        with contextlib.suppress(RowEnded):
            self.thaw()
            if self._unanswered and not self._closed:
                self.collect()
            if self._is_set_up:
                self.ask(messages.TearDown())
        self.close()

    def await_reply(self, doing: str, extra_seconds: float = 0.0) -> Any:
        # Counted in slices, so that time during which this process was itself suspended does not count.
        waited, step = 0.0, min(_POLL_SECONDS, self.timeout)
        self.channel.connection.settimeout(step)
        waits = None
        while True:
            try:
                reply = self.channel.receive()
            except TimeoutError:
                interrupts.check()
                self.while_waiting()
                waited += step
                earlier, waits = waits, self.lacks_threads and _endless_waits(self.pid)
                if waits and waits == earlier:
                    self.close()
                    raise CannotFork("the code waits for a thread that a fork lacks") from None
                if waited >= self.timeout + extra_seconds:
                    self.close()
                    message = f"timed out after {self.timeout:g} s in {doing}; raise `timeout` or --timeout"
                    raise RowEnded(Status.FAILED, "timeout", message) from None
                if self._log.stat().st_size > _LOG_LIMIT:
                    os.truncate(self._log, 0)
            except (EOFError, OSError, ValueError):
                raise self._crash(doing) from None
            else:
                if not isinstance(reply, Failure):
                    return reply
                if reply.code == messages.OWN_WRITE_FAILED:
                    self.close()
                    raise PerfkitError(reply.message, "free some space there, or set TMPDIR to another folder")
                if reply.code == messages.LOST_DESCRIPTOR:
                    self.close()
                    raise CannotFork("the code uses a socket, a pipe or a writable file that a fork must not share")
                masking.learn_variables(reply.environment)
                status = Status(reply.status)
                code = {Status.SKIPPED: "absent", Status.WRONG: "wrong-result"}.get(status, "exception")
                self.abandon()
                raise RowEnded(status, reply.code or code, reply.message, reply.traceback, reply.loaded)

    def _crash(self, doing: str) -> RowEnded:
        with open(self._log, "rb") as log:
            log.seek(max(0, self._log.stat().st_size - _LOG_TAIL))
            lines = log.read().decode(errors="replace").partition("\nExtension modules:")[0].splitlines()
        lines = [line for line in lines if not any(folder in line for folder in PERFKIT_FOLDERS)]
        tail = "\n".join(lines).strip()[-_LOG_TAIL // 2 :]
        with contextlib.suppress(psutil.Error):
            is_alive = False
            time.sleep(_DYING_SECONDS)
            is_alive = psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        self.close()
        code = self._exit_code
        if is_alive and code == -9:  # the signal was our own
            how = "closed its connection to perfkit"
        elif code is None or code >= 0:
            how = "exited" if code is None else f"exited with status {code}"
        else:
            name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
            how = f"was killed by {name}" + (", perhaps for lack of memory," if name == "SIGKILL" else "")
        return RowEnded(Status.FAILED, "crash", f"the process {how} in {doing}", tail or None)

    def freeze(self) -> None:
        """Stop every thread, since an idle BLAS thread spins."""
        if self.may_freeze:
            self._control("SIGSTOP", psutil.Process.suspend)

    def thaw(self) -> None:
        if self.may_freeze:
            self._control("SIGCONT", psutil.Process.resume)

    def _control(self, signal_name: str, equivalent: Callable[[psutil.Process], None]) -> None:
        if self._closed:
            return
        with contextlib.suppress(OSError, psutil.Error):
            if self._by_signal:
                os.killpg(self.pid, getattr(signal, signal_name))
            else:
                equivalent(psutil.Process(self.pid))

    def kill(self) -> None:
        if not abilities().fork:  # there is no fork server to inherit what it started
            kill_descendants(self.pid)
        self._control("SIGKILL", psutil.Process.kill)

    def close(self) -> None:
        """Kill it, and wait until it is gone, so that its exit cannot overlap a sample."""
        if self._closed:
            return
        self.kill()
        self._closed = True
        self._exit_code = self._reap()
        self.channel.connection.close()
        with contextlib.suppress(OSError):
            self._log.unlink()


def _endless_waits(pid: int) -> list[str]:
    """Return each thread's time on a CPU if all wait for a lock with no timeout, and no child could release it."""
    with contextlib.suppress(OSError, IndexError):
        threads = list(Path(f"/proc/{pid}/task").iterdir())
        if all(
            "futex" in (thread / "wchan").read_text()
            and (thread / "syscall").read_text().split()[4] == "0x0"
            and not (thread / "children").read_text()
            for thread in threads
        ):
            return [(thread / "schedstat").read_text() for thread in threads]
    return []


def new_log(folder: Path) -> Path:
    return folder / f"stderr-{next(_log_numbers)}"


def kill_descendants(pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                process.kill()
