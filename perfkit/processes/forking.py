"""A worker that forks others: an interpreter, or a template that has done the imports."""

import contextlib
import socket
import threading
import time

from perfkit.processes.workers import RowEnded, Worker, kill_descendants, new_log
from perfkit.processes.workspace import Workspace
from perfkit.protocol.messages import Fork, R, Reap, Request
from perfkit.results.model import Status

# Ending a child that holds many gigabytes can take minutes on a machine that swaps.
_TIMEOUT = 180.0


class Forker:
    def __init__(self, worker: Worker, workspace: Workspace) -> None:
        self.worker, self._workspace = worker, workspace
        self.began = time.perf_counter()
        self.children: dict[int, Worker] = {}
        self.broken = False
        self._turn = threading.RLock()  # All jobs share the caller's snapshot.

    def fork(self) -> Worker:
        with self._turn:
            return self._fork()

    def _fork(self) -> Worker:
        (ours, theirs), log = socket.socketpair(), new_log(self._workspace.folder)
        with theirs, open(log, "ab") as stderr:
            pid = self._ask(Fork(), [theirs.fileno(), stderr.fileno()])
        if pid is None:
            ours.close()
            raise RowEnded(Status.FAILED, "crash", "the interpreter that starts this row's processes died")
        self._workspace.adopt(pid)
        self.children[pid] = child = Worker(pid, ours, log, lambda: self._reap(pid))
        child.timeout, child.lacks_threads = self.worker.timeout, self.worker.lacks_threads
        return child

    def _ask(self, request: Request[R], descriptors: list[int] | None = None) -> R | None:
        if not self.broken:
            # Until the reply is in: after an interrupt, replies would no longer match requests.
            self.broken = True
            with contextlib.suppress(RowEnded):
                reply = self.worker.ask(request, _TIMEOUT, descriptors)
                self.broken = False
                return reply
            self.close()
        return None

    def _reap(self, pid: int) -> int | None:
        self._workspace.release(pid)
        with self._turn:
            del self.children[pid]
            # A daemon that a benchmark started may belong to any row that is still running.
            rows_left = any(not child.is_idle for child in self.children.values())
            return self._ask(Reap(pid, None if rows_left else list(self.children)))

    def close(self) -> None:
        if self.children:
            kill_descendants(self.worker.pid)
        self.broken = True
        self.worker.close()
