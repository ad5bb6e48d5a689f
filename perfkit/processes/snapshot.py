"""A fork of the process that calls `timeit`. It stands in for a new interpreter, so the code is timed as it is there.

A fork has only the thread that made it. OpenMP, BLAS and a few other libraries start new threads in it. The rest would
wait for ever for their old ones, or quietly work on one thread, so code that uses them has to be sent instead.
"""

import contextlib
import gc
import os
import runpy
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import threadpoolctl

from perfkit.processes.forking import Forker
from perfkit.processes.pool import START_TIMEOUT, Launch, boot_settings
from perfkit.processes.workers import CannotFork, RowEnded, Worker, new_log
from perfkit.processes.workspace import Workspace
from perfkit.protocol import BOOT_SCRIPT

# These work in a fork whatever threads the caller had, unless it has started a GPU or an OpenMP that cannot pause.
_SURVIVE_A_FORK = {"numpy", "scipy", "pandas", "pyarrow", "sklearn", "torch"}
# The threads of a notebook's sockets and of an allocator do none of the timed work.
_BYSTANDERS = ("ZMQbg", "jemalloc_bg")
_OMP_PAUSE_SOFT = 1
# The threads of BLAS spin for about a tenth of a second after their last job.
_POLLS, _POLL_SECONDS = 100, 0.02


class _Thread(NamedTuple):
    name: str
    is_running: bool


def take_snapshot(
    workspace: Workspace,
    payloads: Mapping[str, Mapping[str, Any]],
    variables: Mapping[str, Any],
    libraries_used: Callable[[], Collection[str]],
) -> Forker:
    """Fork this process. `libraries_used` is called only if there are threads that the fork lacks."""
    has_paused_openmp, worker = _pause_openmp(), _fork(workspace, payloads, variables)
    try:
        worker.await_reply("copying the calling process")
        threads = [thread.name for thread in _library_threads()]  # only now, since BLAS ends its threads at a fork
        has_gpu = "cupy" in sys.modules or any(name.startswith(("cuda", "pt_autograd")) for name in threads)
        has_gpu |= bool((torch := sys.modules.get("torch")) and torch.cuda.is_initialized())
        if threads or has_gpu:
            survivors = _SURVIVE_A_FORK if has_paused_openmp and not has_gpu else {"numpy", "scipy", "pandas"}
            if doubtful := sorted(set(libraries_used()) - survivors):
                started = "a GPU" if has_gpu else "threads"
                raise CannotFork(f"a fork would lack {started} that {' or '.join(doubtful)} may have started")
    except BaseException as error:
        worker.close()
        raise CannotFork(str(error)) if isinstance(error, RowEnded) else error from None
    return Forker(worker, workspace)


def _fork(workspace: Workspace, payloads: Mapping[str, Mapping[str, Any]], variables: Mapping[str, Any]) -> Worker:
    (ours, theirs), log = socket.socketpair(), new_log(workspace.folder)
    settings = boot_settings(Launch(sys.executable, cpus=()), theirs, fork=True)
    with theirs, open(log, "ab") as stderr:
        caller = {
            "payloads": payloads,
            "variables": variables,
            "scratch": str(workspace.folder),
            "log": stderr.fileno(),
        }
        try:
            _wait_for_idle_libraries()
            with warnings.catch_warnings(action="ignore"):  # Python and JAX warn of any thread.
                pid = os.fork()
        except OSError as error:
            ours.close()
            raise CannotFork(f"this process cannot be forked ({error})") from None
        if pid == 0:
            _become_worker(settings | {"caller": caller})
    workspace.adopt(pid)

    def reap() -> None:
        workspace.release(pid)
        with contextlib.suppress(OSError):  # The caller may wait for its children by itself.
            os.kill(pid, signal.SIGKILL)  # It may not have its own group yet.
            os.waitpid(pid, 0)

    worker = Worker(pid, ours, log, reap)
    worker.timeout, worker.lacks_threads = START_TIMEOUT, True
    return worker


def _become_worker(settings: dict[str, Any]) -> NoReturn:
    """Serve from inside the caller's frames, so that its `with` blocks stay in force and are never left."""
    try:
        gc.freeze()  # Collecting the caller's garbage could delete its temporary files.
        runpy.run_path(BOOT_SCRIPT)["serve"](settings)
    finally:
        os._exit(1)


def _pause_openmp() -> bool:
    """End OpenMP's idle threads, for which GNU's would wait for ever in a fork. They start again on their next use."""
    libraries = [one.dynlib for one in threadpoolctl.ThreadpoolController().lib_controllers if one.prefix == "libgomp"]
    pauses = [getattr(library, "omp_pause_resource_all", None) for library in libraries]
    return all([pause is not None and pause(_OMP_PAUSE_SOFT) == 0 for pause in pauses])  # noqa: C419  (all must run)


def _wait_for_idle_libraries() -> None:
    """Wait until no other thread can be in the middle of a job for BLAS, since a fork would then hang the caller."""
    for _ in range(_POLLS):
        if threading.active_count() == 1 or not any(thread.is_running for thread in _library_threads()):
            return
        time.sleep(_POLL_SECONDS)
    raise TimeoutError("another of its threads keeps a library at work")


def _library_threads() -> list[_Thread]:
    """Return the threads of this process that Python did not start."""
    pythons, threads = {os.getpid(), *(thread.native_id for thread in threading.enumerate())}, []
    for task in (task for task in Path("/proc/self/task").iterdir() if int(task.name) not in pythons):
        with contextlib.suppress(OSError):  # It may have ended.
            name, _, state = os.fsdecode((task / "stat").read_bytes()).partition("(")[2].rpartition(") ")
            threads.append(_Thread(name, state.startswith("R")))
    return [thread for thread in threads if not thread.name.startswith(_BYSTANDERS)]
