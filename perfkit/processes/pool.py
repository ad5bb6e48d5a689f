"""Starting workers, and sharing what is slow to start.

An interpreter imports the backend. From it is forked a template, which imports the code under test and sets up the
fixtures that cases share, and from that a process for each row. Interpreters and templates serve all the cases of a
sweep, which has each case only once, so that a case's blocks are independent of each other.
"""

import contextlib
import importlib.util
import json
import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from importlib import import_module
from typing import Any, NamedTuple

from perfkit.processes.forking import Forker
from perfkit.processes.platforms import abilities
from perfkit.processes.workers import RowEnded, Worker, new_log
from perfkit.processes.workspace import Workspace
from perfkit.protocol import BOOT_SCRIPT, messages, specs
from perfkit.protocol.registry import RUN_BY_PYTEST

# Importing torch from a cold network disk can take minutes.
START_TIMEOUT = 180.0
# Each may hold hundreds of megabytes of imports, so idle ones are ended beyond this number.
_MAX_SERVERS = _MAX_TEMPLATES = 6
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
    threads: int | None = 1  # None leaves each library its own default
    env: tuple[tuple[str, str], ...] = ()
    preload: tuple[str, ...] = ()
    kind: str = "snippets"  # of workload
    pins_late: bool = False  # its processes have every CPU until their samples begin
    own_python: str | None = None  # a side's interpreter, to start instead of `python`


class Start(NamedTuple):
    """What a row's process is started with."""

    launch: Launch
    job: messages.Open
    timeout: float


@dataclass
class _Template:
    forker: Forker
    server: Forker
    case: str = ""  # the folder of the case that it is ready for
    import_seconds: float = 0.0
    seconds: float = 0.0  # of the imports, and of what it set up for that case


class _Sharing(IntEnum):
    """What the rows of one module may share. A fork would lack the threads and children of its template."""

    NOTHING = 0
    IMPORTS = 1
    FIXTURES = 2


class Pool:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.start_up_seconds = 0.0  # spent on interpreters and templates in this sweep
        self._programs: Sequence[specs.Program] = ()
        self._hash_seed = _new_hash_seed()
        self._servers: dict[Launch, Forker] = {}
        self._started: dict[Launch, tuple[float, int, set[str]]] = {}  # the seconds it took, its hash seed, its modules
        self._templates: dict[object, _Template] = {}
        self._sharing: dict[object, _Sharing] = {}
        self._spares: dict[object, Worker] = {}

    def begin_sweep(
        self, programs: Sequence[specs.Program], must_be_new: Callable[[Launch], bool], *, has_new_seed: bool
    ) -> None:
        """End the templates. With a new hash seed, also end the interpreters that must be new, or are old."""
        self.end_templates()
        self._programs, self.start_up_seconds = programs, 0.0
        self._hash_seed = _new_hash_seed() if has_new_seed else self._hash_seed
        for launch, server in list(self._servers.items()):
            seconds, seed, _ = self._started[launch]
            is_old = time.perf_counter() - server.began > _LIFETIME * seconds
            if seed != self._hash_seed and (is_old or must_be_new(replace(launch, own_python=None))):
                self._servers.pop(launch).close()

    def prepare(self, starts: Sequence[Start]) -> None:
        """Make the interpreters and templates of a case's arms at the same time, since nothing is being timed."""
        if abilities().fork:
            with contextlib.suppress(RowEnded):  # starting the arm fails again, and names the cause
                self._start_servers([start.launch for start in starts if start.launch not in self._started])
                self._start_servers([self._own_launch(start) for start in starts])
                self._share(starts)

    def start(self, start: Start, *, from_template: bool) -> Worker:
        """Return a process that knows its job."""
        launch, job, _ = start
        if job.heap_seed is not None and (worker := self._spares.pop(_spare_key(start), None)):
            worker.is_idle = False
            worker.thaw()
        elif not abilities().fork:
            worker = self._spawn(replace(launch, own_python=job.place.own_python), fork=False)
            self._greet(worker, launch)
        elif from_template and (template := self._template_for(start)):
            worker = template.forker.fork()
            worker.shared_seconds = template.seconds
        else:
            worker = self._server_for(start).fork()
        return _opened(worker, start)

    def keep_for_next_case(self, worker: Worker, start: Start) -> None:
        """Let the next case with the same launch use this process, since a GPU context is slow to start."""
        # A fork of the caller has only one copy of the caller's objects, which this case may have changed.
        if (key := _spare_key(start)) not in self._spares and not self.workspace.snapshot:
            with contextlib.suppress(RowEnded):
                worker.ask(messages.Reset())
                worker.freeze()
                worker.is_idle = True
                self._spares[key] = worker
                return
        worker.close()

    @property
    def spares(self) -> int:
        return len(self._spares)

    def end_templates(self) -> None:
        while self._spares:
            self._spares.popitem()[1].close()
        while self._templates:
            self._end_template(next(iter(self._templates)))

    def close(self) -> None:
        self.end_templates()
        while self._servers:
            self._servers.popitem()[1].close()

    def _end_template(self, key: object) -> None:
        forker = self._templates.pop(key).forker
        if not (forker.broken or forker.children):
            forker.worker.abandon()  # its fixtures may have left files
        forker.close()

    def _sharing_of(self, job: messages.Open, program: specs.Program) -> _Sharing:
        usual = _Sharing.FIXTURES if program.kind in RUN_BY_PYTEST else _Sharing.IMPORTS
        return self._sharing.get((repr(job.place), program.shared), usual) if program.shared else _Sharing.NOTHING

    def _template_for(self, start: Start) -> _Template | None:
        """Return None if the imports fail or start threads. Each row then does them itself, and reports any error."""
        while self._sharing_of(start.job, start.job.program):
            self._share([start])
            if template := self._templates.get(_template_key(start)):
                return template
        return None

    def _share(self, starts: Sequence[Start]) -> None:
        """Have the templates of these arms load and set up what their case shares with others."""
        asked = []
        for key, start in {_template_key(start): start for start in starts}.items():
            job, template = start.job, self._templates.get(key)
            if template and (template.forker.broken or template.server.broken):
                self._end_template(key)
                template = None
            # A template that still has a child, such as a GPU's spare process, cannot be changed.
            is_ready = template and (template.case == job.folder or template.forker.children)
            if (sharing := self._sharing_of(job, job.program)) and not is_ready:
                asked.append((key, start, sharing, template, None if template else self._server_for(start)))
        began = time.perf_counter()
        for key, start, sharing, template, server in asked:
            if server:
                template = _Template(Forker(_opened(server.fork(), start), self.workspace), server)
            assert template
            self._templates.pop(key, None)
            self._templates[key] = template  # last, as the most recently used
            template.forker.broken = True  # until the reply is in
            template.forker.worker.send(
                messages.Share(start.job, self._modules_for(start.job), sharing is _Sharing.FIXTURES)
            )
        for key, start, sharing, _, _ in asked:
            template = self._templates[key]
            try:
                reply = template.forker.worker.collect()
            except RowEnded:
                reply = messages.Shared(0.0, can_fork=False)
            template.forker.broken, template.forker.worker.is_idle, template.case = False, True, start.job.folder
            template.seconds = template.import_seconds + reply.seconds
            template.import_seconds = template.import_seconds or reply.seconds
            if not reply.can_fork:
                self._end_template(key)
                self._sharing[repr(start.job.place), start.job.program.shared] = _Sharing(sharing - 1)
        while len(self._templates) > max(_MAX_TEMPLATES, len(starts)) and (idle := self._idle_template()):
            self._end_template(idle)
        self.start_up_seconds += time.perf_counter() - began

    def _idle_template(self) -> object:
        latest = next(reversed(self._templates.values())).case
        return next((key for key, one in self._templates.items() if one.case != latest), None)

    def _modules_for(self, job: messages.Open) -> list[str]:
        """Return the benchmark modules that a timed template will serve in this sweep."""
        programs = [one for one in self._programs if job.heap_seed is not None and self._sharing_of(job, one)]
        found = [one.spec.found.module for one in (job.program, *programs) if isinstance(one.spec, specs.Discovered)]
        return sorted(set(found))

    def _own_launch(self, start: Start) -> Launch:
        """Return the launch, with the side's own interpreter if it replaces a package that the shared one loads."""
        if start.launch not in self._started:
            self._start_servers([start.launch])
        is_own = self._started[start.launch][2].intersection(start.job.place.replaced)
        return replace(start.launch, own_python=start.job.place.own_python) if is_own else start.launch

    def _server_for(self, start: Start) -> Forker:
        self._start_servers([launch := self._own_launch(start)])
        self._servers[launch] = server = self._servers.pop(launch)  # last, as the most recently used
        return server

    def _start_servers(self, launches: Sequence[Launch]) -> None:
        missing = [one for one in dict.fromkeys(launches) if one not in self._servers or self._servers[one].broken]
        idle = [one for one, server in self._servers.items() if not server.children and one not in launches]
        for launch in idle[: max(0, len(self._servers) + len(missing) - _MAX_SERVERS)]:
            self._servers.pop(launch).close()
        began = time.perf_counter()
        with contextlib.ExitStack() as unfinished:
            workers = {
                one: unfinished.enter_context(contextlib.closing(self._spawn(one, fork=True))) for one in missing
            }
            greetings = {launch: self._greet(worker, launch) for launch, worker in workers.items()}
            unfinished.pop_all()
        seconds = time.perf_counter() - began
        for launch, worker in workers.items():
            self._servers[launch] = Forker(worker, self.workspace)
            self._started[launch] = seconds, self._hash_seed, set(greetings[launch].modules)
        self.start_up_seconds += seconds

    def _spawn(self, launch: Launch, *, fork: bool) -> Worker:
        threads = dict.fromkeys(_THREAD_VARIABLES, str(launch.threads)) if launch.threads else {}
        if snapshot := self.workspace.snapshot:
            worker, cpus = snapshot.fork(), () if launch.pins_late else launch.cpus
            environment = _DEFAULTS | os.environ | threads | dict(launch.env)
            worker.send(messages.Boot(cpus, launch.threads, launch.preload, environment))
            return worker
        ours, theirs = socket.socketpair()
        log = new_log(self.workspace.folder)
        with theirs, open(log, "ab") as stderr:
            process = subprocess.Popen(
                [launch.own_python or launch.python, BOOT_SCRIPT, json.dumps(boot_settings(launch, theirs, fork=fork))],
                env=_DEFAULTS | {"PYTHONHASHSEED": str(self._hash_seed)} | os.environ | threads | dict(launch.env),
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
        worker.timeout = START_TIMEOUT
        return worker

    def _greet(self, worker: Worker, launch: Launch) -> messages.Started:
        import_module("scipy.special")  # the verdicts need it, and this is a wait anyway
        doing = f"starting Python and importing {', '.join(launch.preload) or 'pyperf'}"
        greeting: messages.Started = worker.await_reply(doing)
        if sys.platform == "win32":  # a virtual environment's python.exe only launches the real one
            worker.pid = greeting.pid
        return greeting


def boot_settings(launch: Launch, connection: socket.socket, *, fork: bool) -> dict[str, Any]:
    """Return what the worker's script is started with."""
    return {
        "cpus": launch.cpus,
        "pins_late": launch.pins_late,
        "preload": launch.preload,
        "kind": launch.kind,
        "fork": fork,
        "keeps_hash_seed": "PYTHONHASHSEED" in (*os.environ, *dict(launch.env)),
        "socket": connection.fileno(),
        "parent_packages": {name: _origin(name) for name in ("pyperf", "threadpoolctl", "asv_runner", "pympler")},
    }


def _new_hash_seed() -> int:
    return random.SystemRandom().randrange(1, 2**32)


def _opened(worker: Worker, start: Start) -> Worker:
    worker.timeout = start.timeout
    try:
        worker.ask(start.job)
    except BaseException:
        worker.close()
        raise
    return worker


def _template_key(start: Start) -> object:
    """Return what decides a row's template. It holds a whole suite, as its own tool does, but one module in a trial."""
    launch, job, _ = start
    is_trial = job.heap_seed is None
    is_whole_suite = isinstance(job.program.spec, specs.Discovered) and not is_trial
    return launch, repr(job.place), is_whole_suite or job.program.shared, is_trial


def _spare_key(start: Start) -> object:
    return start.launch, repr(start.job.place), start.job.program.device, start.job.arm


def _inheriting(connection: socket.socket) -> dict[str, Any]:
    if sys.platform == "win32":
        connection.set_inheritable(True)
        return {"startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [connection.fileno()]})}
    return {"pass_fds": [connection.fileno()]}


def _origin(package: str) -> str:
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin
    return spec.origin
