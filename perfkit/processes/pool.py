"""Starting workers: a fresh interpreter for each block, and from it a forked process for each row."""

import contextlib
import importlib.util
import itertools
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Container
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from perfkit.machine.platforms import abilities
from perfkit.processes.workers import RowEnded, Worker, kill_descendants
from perfkit.processes.workspace import Workspace
from perfkit.results.model import Status
from perfkit.worker import protocol

_START_TIMEOUT = 180.0
_MAX_SERVERS = 6
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS",
)  # fmt: skip


@dataclass(frozen=True)
class Launch:
    """Everything that is fixed when an interpreter starts. Arms that agree on it fork from the same one."""

    python: str
    cpus: tuple[int, ...]
    threads: int = 1
    env: tuple[tuple[str, str], ...] = ()
    preload: tuple[str, ...] = ()
    path: tuple[str, ...] = ()

    @property
    def is_slow_to_start(self) -> bool:
        """Importing torch or SciPy takes longer than a block of most suites."""
        return bool(set(self.preload) - {"numpy"})


class Pool:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.start_up_seconds = 0.0
        self._servers: dict[Launch, _ForkServer] = {}
        self._modules: dict[Launch, set[str]] = {}
        self._logs = (workspace.folder / f"stderr-{number}" for number in itertools.count())

    def start(self, launch: Launch, place: protocol.Place) -> Worker:
        if not abilities().fork:
            return self._spawn(replace(launch, path=tuple(place.import_paths)), fork=False)[0]
        if launch not in self._modules:
            self._server(launch)
        if self._modules[launch].intersection(place.project):
            # The code under test is a package that the backend imports, so each side needs its own.
            launch = replace(launch, path=tuple(place.import_paths))
        log = next(self._logs)
        with open(log, "ab") as stderr:
            return self._server(launch).fork(log, stderr)

    def refresh(self, keep: Container[Launch] = ()) -> None:
        """End the interpreters, so that the next block has a new address layout and hash seed."""
        for launch in [launch for launch in self._servers if launch not in keep]:
            self._servers.pop(launch).close()

    def close(self) -> None:
        self.refresh()

    def _server(self, launch: Launch) -> "_ForkServer":
        server = self._servers.pop(launch, None)
        if server is None or server.broken:
            idle = [key for key, other in self._servers.items() if not other.children]
            if len(self._servers) >= _MAX_SERVERS and idle:
                self._servers.pop(idle[0]).close()
            start = time.perf_counter()
            worker, greeting = self._spawn(launch, fork=True)
            self.start_up_seconds += time.perf_counter() - start
            server = _ForkServer(worker, self._workspace)
            self._modules[launch] = set(greeting["modules"])
        self._servers[launch] = server  # last, as the most recently used
        return server

    def _spawn(self, launch: Launch, *, fork: bool) -> tuple[Worker, dict[str, Any]]:
        ours, theirs = socket.socketpair()
        settings = {
            "cpus": launch.cpus,
            "preload": launch.preload,
            "path": launch.path,
            "fork": fork,
            "socket": theirs.fileno(),
            "borrowed": {name: _origin(name) for name in ("pyperf", "threadpoolctl", "asv_runner", "pympler")},
        }
        script = Path(protocol.__file__).with_name("boot.py")
        log = next(self._logs)
        with theirs, open(log, "ab") as stderr:
            process = subprocess.Popen(
                [launch.python, "-P", script, json.dumps(settings)],
                env=os.environ | dict.fromkeys(_THREAD_VARIABLES, str(launch.threads)) | dict(launch.env),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                start_new_session=True,
                **_inheriting(theirs),
            )
        self._workspace.adopt(process.pid)

        def reap() -> int:
            self._workspace.release(process.pid)
            return process.wait()

        worker = Worker(process.pid, ours, log, reap)
        worker.timeout = _START_TIMEOUT
        greeting = worker.await_reply(f"starting Python and importing {', '.join(launch.preload) or 'pyperf'}")
        if sys.platform == "win32":  # a virtual environment's python.exe only launches the real one
            worker.pid = greeting["pid"]
        return worker, greeting


def _inheriting(connection: socket.socket) -> dict[str, Any]:
    if sys.platform == "win32":
        connection.set_inheritable(True)
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [connection.fileno()]})}
    return {"pass_fds": [connection.fileno()]}


def _origin(package: str) -> str:
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin
    return spec.origin


class _ForkServer:
    def __init__(self, worker: Worker, workspace: Workspace) -> None:
        self._worker, self._workspace = worker, workspace
        self.children: set[int] = set()
        self.broken = False

    def fork(self, log: Path, stderr: BinaryIO) -> Worker:
        ours, theirs = socket.socketpair()
        with theirs:
            pid = self._request(b"fork", [theirs.fileno(), stderr.fileno()]).get("pid")
        if pid is None:
            ours.close()
            raise RowEnded(Status.FAILED, "crash", "the interpreter that starts this row's processes died")
        self.children.add(pid)
        self._workspace.adopt(pid)
        return Worker(pid, ours, log, lambda: self._reap(pid))

    def _request(self, request: bytes, descriptors: list[int]) -> dict[str, Any]:
        if not self.broken:
            # Until the reply is in: after an interrupt, replies would no longer match requests.
            self.broken = True
            with contextlib.suppress(OSError, RowEnded):
                socket.send_fds(self._worker.channel.connection, [request], descriptors)
                reply: dict[str, Any] = self._worker.await_reply("forking")
                self.broken = False
                return reply
            self.close()
        return {}

    def _reap(self, pid: int) -> int | None:
        self._workspace.release(pid)
        self.children.discard(pid)
        reply = self._request(b"%d" % pid, [])
        if reply.get("others") and not self.children:  # a snippet's daemon, which left its process group
            kill_descendants(self._worker.pid, sparing=self.children)
        code: int | None = reply.get("code")
        return code

    def close(self) -> None:
        if self.children:
            kill_descendants(self._worker.pid, sparing=set())
        self._worker.close()
