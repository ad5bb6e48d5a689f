"""Starting workers, and sharing what is slow to start.

An interpreter imports the backend. From it is forked a template for each side, which imports the code under test, and
from that a process for each row. Interpreters and templates serve many cases, but each case only once, so that a case's
blocks are independent of each other.
"""

import contextlib
import importlib.util
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Container
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import psutil

from perfkit.processes.forking import Forker
from perfkit.processes.platforms import abilities
from perfkit.processes.workers import RowEnded, Worker, new_log
from perfkit.processes.workspace import Workspace
from perfkit.protocol import BOOT_SCRIPT, messages, specs

# Importing torch from a cold network disk can take minutes.
_START_TIMEOUT = 180.0
# Each may hold hundreds of megabytes of imports, so idle ones are ended beyond this number.
_MAX_SERVERS = 6
# A template is ended when this many cases in a row have not used it.
_TEMPLATE_PATIENCE = 4
# An interpreter that may be kept is replaced once it has lived this many times as long as it took to start.
_LIFETIME = 40
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "PJRT_NPROC",
)  # fmt: skip


# JAX would take most of a GPU's memory, which the other arms need too.
_DEFAULTS = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


@dataclass(frozen=True)
class Launch:
    """Everything that is fixed when an interpreter starts. Arms that agree on it fork from the same one."""

    python: str
    cpus: tuple[int, ...]
    threads: int = 1  # 0 leaves each library its own default
    env: tuple[tuple[str, str], ...] = ()
    preload: tuple[str, ...] = ()
    kind: str = "snippets"  # of workload
    pins_late: bool = False  # its processes have every CPU until their samples begin
    path: tuple[str, ...] = ()


class Pool:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.start_up_seconds = 0.0  # spent on interpreters and templates
        self.template_seconds: dict[str, float] = {}  # by `Program.shared`
        self._case, self._visits = "", 0
        self._servers: dict[Launch, Forker] = {}
        self._started: dict[Launch, tuple[float, set[str]]] = {}  # the seconds that it took, and its modules
        self._templates: dict[object, tuple[Forker, Forker, int]] = {}  # with its interpreter, and its last use
        self._unshareable: set[object] = set()
        self._spares: dict[object, tuple[Worker, Forker | None]] = {}
        self._spares_served: set[str] = set()

    def begin_run(self) -> None:
        """Take the interpreters of an earlier run as new ones, unless they have died since."""
        self._unshareable.clear()
        self.template_seconds.clear()
        for launch, server in list(self._servers.items()):
            server.served, server.began = set(), time.perf_counter()
            if psutil.Process(server.worker.pid).status() == psutil.STATUS_ZOMBIE:
                self._servers.pop(launch).close()

    def begin(self, case: str, keep: Container[Launch] = ()) -> None:
        """End whatever has served this case before.

        An interpreter in `keep` serves both arms of every comparison, so its layout and hash seed cancel.
        """
        self._case, self._visits = case, self._visits + 1
        now = time.perf_counter()
        ending = [
            server
            for launch, server in self._servers.items()
            if case in server.served
            and (launch not in keep or now - server.began > _LIFETIME * self._started[launch][0])
        ]
        if case in self._spares_served or any(server in ending for _, server in self._spares.values()):
            self.drop_spares()
        for key, (template, server, used) in list(self._templates.items()):
            if case in template.served or server in ending or self._visits - used > _TEMPLATE_PATIENCE:
                self._templates.pop(key)[0].close()
        for launch in [launch for launch, server in self._servers.items() if server in ending]:
            self._servers.pop(launch).close()

    def start(self, launch: Launch, job: messages.Open, timeout: float, *, from_template: bool) -> Worker:
        """A process that knows its job."""
        if job.heap_seed is not None and (spare := self._spares.pop(_spare_key(launch, job), None)):
            worker, worker.is_idle = spare[0], False
            worker.thaw()
        elif not abilities().fork:
            worker = self._spawn(replace(launch, path=tuple(job.place.import_paths)), fork=False)[0]
        else:
            parent = self._server_for(launch, job.place)
            if from_template and job.program.shared:
                parent = self._template(parent, launch, job, timeout) or parent
            worker = parent.fork()
        return _opened(worker, job, timeout)

    def keep_for_next_case(self, worker: Worker, launch: Launch, job: messages.Open) -> None:
        """Let the next case with the same launch use this process, since a GPU context is slow to start."""
        if (key := _spare_key(launch, job)) not in self._spares:
            with contextlib.suppress(RowEnded):
                worker.ask(messages.Reset())
                worker.freeze()
                worker.is_idle = True
                self._spares[key] = worker, self._servers.get(launch)
                self._spares_served.add(self._case)
                return
        worker.close()

    @property
    def spares(self) -> int:
        return len(self._spares)

    def drop_spares(self) -> None:
        self._spares_served.clear()
        while self._spares:
            self._spares.popitem()[1][0].close()

    def end_templates(self) -> None:
        self.drop_spares()
        while self._templates:
            self._templates.popitem()[1][0].close()

    def close(self) -> None:
        self.end_templates()
        while self._servers:
            self._servers.popitem()[1].close()

    def _template(self, server: Forker, launch: Launch, job: messages.Open, timeout: float) -> Forker | None:
        """None if the imports fail or start threads. Each row then does them itself, and reports any error."""
        key = launch, repr(job.place), job.program.shared, job.heap_seed is None
        if key[1:3] in self._unshareable:
            return None
        template, parent, _ = self._templates.pop(key, (None, None, 0))
        if template is None or template.broken or parent is not server:
            start = time.perf_counter()
            template = Forker(server.fork(), self.workspace)
            try:
                template.worker.is_idle = _opened(template.worker, job, timeout).ask(messages.Share())
            except RowEnded:
                pass
            finally:
                if not template.worker.is_idle:
                    template.close()
            if template.broken:
                self._unshareable.add(key[1:3])
                return None
            self.template_seconds[job.program.shared] = seconds = time.perf_counter() - start
            self.start_up_seconds += seconds
        template.served.add(self._case)
        self._templates[key] = template, server, self._visits
        return template

    def _server_for(self, launch: Launch, place: specs.Place) -> Forker:
        if launch not in self._started:
            self._server(launch)
        if self._started[launch][1].intersection(place.project):
            # The code under test is a package that the backend imports, so each side needs its own interpreter.
            launch = replace(launch, path=tuple(place.import_paths))
        server = self._server(launch)
        server.served.add(self._case)
        return server

    def _server(self, launch: Launch) -> Forker:
        server = self._servers.pop(launch, None)
        if server is None or server.broken:
            idle = [key for key, other in self._servers.items() if not other.children]
            if len(self._servers) >= _MAX_SERVERS and idle:
                self._servers.pop(idle[0]).close()
            start = time.perf_counter()
            worker, started = self._spawn(launch, fork=True)
            server = Forker(worker, self.workspace)
            self._started[launch] = server.began - start, set(started.modules)
            self.start_up_seconds += server.began - start
        self._servers[launch] = server  # last, as the most recently used
        return server

    def _spawn(self, launch: Launch, *, fork: bool) -> tuple[Worker, messages.Started]:
        ours, theirs = socket.socketpair()
        settings = {
            "cpus": launch.cpus,
            "pins_late": launch.pins_late,
            "preload": launch.preload,
            "kind": launch.kind,
            "path": launch.path,
            "fork": fork,
            "socket": theirs.fileno(),
            "parent_packages": {name: _origin(name) for name in ("pyperf", "threadpoolctl", "asv_runner", "pympler")},
        }
        threads = dict.fromkeys(_THREAD_VARIABLES, str(launch.threads)) if launch.threads else {}
        log = new_log(self.workspace.folder)
        with theirs, open(log, "ab") as stderr:
            process = subprocess.Popen(
                [launch.python, BOOT_SCRIPT, json.dumps(settings)],
                env=_DEFAULTS | os.environ | threads | dict(launch.env),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                start_new_session=True,
                **_inheriting(theirs),
            )
        self.workspace.adopt(process.pid)

        def reap() -> int:
            self.workspace.release(process.pid)
            return process.wait()

        worker = Worker(process.pid, ours, log, reap)
        worker.timeout = _START_TIMEOUT
        import_module("scipy.special")  # while the interpreter imports its own
        greeting = worker.await_reply(f"starting Python and importing {', '.join(launch.preload) or 'pyperf'}")
        if sys.platform == "win32":  # a virtual environment's python.exe only launches the real one
            worker.pid = greeting.pid
        return worker, greeting


def _opened(worker: Worker, job: messages.Open, timeout: float) -> Worker:
    worker.timeout = timeout
    try:
        worker.ask(job)
    except BaseException:
        worker.close()
        raise
    return worker


def _spare_key(launch: Launch, job: messages.Open) -> object:
    return launch, repr(job.place), job.program.device, job.arm


def _inheriting(connection: socket.socket) -> dict[str, Any]:
    if sys.platform == "win32":
        connection.set_inheritable(True)
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [connection.fileno()]})}
    return {"pass_fds": [connection.fileno()]}


def _origin(package: str) -> str:
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin
    return spec.origin
