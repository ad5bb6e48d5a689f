"""A fresh interpreter that imports the backend, and the forking of any worker into another.

Some modules are imported here only so that they register their handlers before any fork.
"""

import contextlib
import faulthandler
import gc
import importlib
import os
import random
import signal
import socket
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from ..protocol.channel import Channel
from ..protocol.messages import Boot, Fork, Reap, Share, Shared, Started
from . import listing, parent_packages, snapshot  # noqa: F401
from .checking import draws  # noqa: F401
from .observing import trial  # noqa: F401
from .observing.probes import affinity, anonymous_memory, children, count_threads, open_files, prctl
from .session import Session, answers
from .timing import clock, controls, sampling  # noqa: F401
from .timing.pyperf_runner import Sampler
from .workloads import module_of, open_workload

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def serve(launch: dict[str, Any]) -> NoReturn:
    if caller := launch.get("caller"):
        snapshot.payloads.update(caller["payloads"])
        snapshot.variables.update(caller["variables"])
        snapshot.detach(launch["socket"], caller["log"], caller["scratch"])
    channel = Channel(socket.socket(fileno=launch["socket"]), takes_descriptors=launch["fork"])
    channel.connection.set_inheritable(False)
    parent_packages.offer(launch["parent_packages"])
    with _loading():
        import_bytes = dict(_preload(launch["preload"]))
        with contextlib.suppress(Exception):
            module_of(launch["kind"])
        clock.cpu_step()  # once, and not in every fork
        session = Session(channel, Sampler(), import_bytes)
    faulthandler.enable()
    if hasattr(os, "register_at_fork"):
        # No fork, ours or a benchmark's, may answer for its parent or hide its death.
        os.register_at_fork(after_in_child=lambda: session.channel.connection.close())
    channel.send(_greeting())
    # If the parent is killed, its reaper finds the daemons that rows started through this process, and then ends it.
    _serve_until_killed(session, linger=5)


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    collects = gc.isenabled()
    gc.disable()  # imports make no garbage, and scanning for it is a fifth of their time
    yield
    gc.freeze()  # a collection in a child would copy every page of these objects
    if collects:
        gc.enable()


def _preload(modules: Iterable[str]) -> Iterator[tuple[str, int]]:
    """Import each module, and yield its name with the memory that it took."""
    for name in modules:
        before = anonymous_memory()
        # The row that needs the module imports it again, and reports the reason.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
        yield name, anonymous_memory() - before


def _greeting() -> Started:
    return Started(os.getpid(), sorted({name.partition(".")[0] for name in sys.modules}))


@answers(Boot)
def _boot(session: Session, request: Boot) -> Started:
    os.environ.update(request.environment)
    if request.cpus:
        os.sched_setaffinity(0, request.cpus)
    session.affinity_at_start = affinity()
    if request.threads:  # The libraries that the caller has loaded no longer read the environment.
        with parent_packages.parents_copy("threadpoolctl") as threadpoolctl:
            threadpoolctl.threadpool_limits(request.threads)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(request.threads)
    with _loading():
        session.import_bytes = dict(_preload(request.preload))
    return _greeting()


def _serve_until_killed(session: Session, linger: float = 0) -> NoReturn:
    try:
        while True:
            session.serve()
    finally:
        time.sleep(linger)
        os._exit(0)


@answers(Share)  # type: ignore[arg-type]
def _share(session: Session, request: Share) -> Shared | None:
    start, workload = clock.now(), open_workload(request.job)

    def share() -> Shared:
        workload.import_shared()
        files = open_files()
        workload.set_up_shared(with_fixtures=request.sets_up_fixtures)
        return Shared(clock.now() - start, open_files() <= files and _can_fork())

    def serve() -> None:
        session.is_template = True
        session.reply_and_serve(share())
        workload.tear_down_shared()
        session.reply_and_serve(None)

    if session.is_template:
        return share()
    workload.hold_template(request.modules, serve)
    return None


def _can_fork() -> bool:
    """Return whether a fork would have all that this process has, which it would not with threads or children."""
    if children("self"):
        return False
    if count_threads() > 1:
        # Some libraries, such as OpenBLAS, end their threads when the process forks.
        if (pid := _fork_quietly()) == 0:
            os._exit(0)
        os.waitpid(pid, 0)
    return count_threads() <= 1


def _fork_quietly() -> int:
    with warnings.catch_warnings():  # from 3.12, about the idle threads of libraries such as OpenBLAS
        warnings.simplefilter("ignore")
        return os.fork()


@answers(Fork)
def _fork(session: Session, _: Fork) -> int:
    connection, log = session.channel.descriptors
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    random_state = random.getstate()  # Python would seed a child anew
    if (pid := _fork_quietly()) == 0:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        random.setstate(random_state)
        snapshot.separate_file_positions()
        os.dup2(log, 2)
        os.close(log)
        os.set_inheritable(connection, False)
        session.channel = Channel(socket.socket(fileno=connection), takes_descriptors=True)
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")  # when memory runs out, this row goes first
        _serve_until_killed(session)
    os.setpgid(pid, pid)
    os.close(connection)
    os.close(log)
    return pid


@answers(Reap)
def _reap(session: Session, request: Reap) -> int | None:
    code = None
    with contextlib.suppress(ChildProcessError):
        code = os.waitstatus_to_exitcode(os.waitpid(request.pid, 0)[1])
    # The children of an orphan that is killed become orphans of this process in turn.
    while request.spared is not None and (orphans := children("self") - set(request.spared)):
        for pid in orphans:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    return code
