"""A fresh interpreter that imports the backend, computes nothing, and forks a child for each row."""

import contextlib
import ctypes
import faulthandler
import gc
import importlib
import os
import signal
import socket
import sys
from typing import Any, NoReturn

from . import borrowing, controls, profiling, timing, trial  # noqa: F401  (they register their handlers)
from .protocol import Channel
from .sampling import Sampler
from .session import Session
from .workloads import snippets  # noqa: F401  (so that no child has to import it)

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def serve(launch: dict[str, Any]) -> NoReturn:
    _prctl(_PR_SET_PDEATHSIG, 9)
    channel = Channel(socket.socket(fileno=launch["socket"]))
    channel.connection.set_inheritable(False)
    borrowing.offer(launch["borrowed"])
    sys.path[:0] = launch["path"]
    gc.disable()  # imports make no garbage, and scanning for it is a fifth of their time
    for name in launch["preload"]:
        # The row that needs the module imports it again, and reports the reason.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    sampler = Sampler()
    gc.freeze()  # a collection in a child would copy every page of these objects
    gc.enable()
    channel.send({"pid": os.getpid(), "modules": sorted({name.partition(".")[0] for name in sys.modules})})
    if not launch["fork"]:
        _serve_row(channel, sampler)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    while True:
        # Requests are tiny and alike, so that every child starts from the same heap.
        request, descriptors, _, _ = socket.recv_fds(channel.connection, 32, 2)
        if not request:
            os._exit(0)
        channel.send(_fork(channel, sampler, descriptors) if descriptors else _reap(int(request)))


def _fork(channel: Channel, sampler: Sampler, descriptors: list[int]) -> dict[str, Any]:
    connection, log = descriptors
    pid = os.fork()
    if pid == 0:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        channel.connection.close()
        os.dup2(log, 2)
        os.close(log)
        os.set_inheritable(connection, False)
        _serve_row(Channel(socket.socket(fileno=connection)), sampler)
    os.setpgid(pid, pid)
    os.close(connection)
    os.close(log)
    return {"pid": pid}


def _reap(pid: int) -> dict[str, Any]:
    """Wait for a child that was killed, and say whether anything else still runs below this process."""
    code = None
    with contextlib.suppress(ChildProcessError):
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return {"code": code, "others": False}
    return {"code": code, "others": True}


def _serve_row(channel: Channel, sampler: Sampler) -> NoReturn:
    try:
        faulthandler.enable()
        if hasattr(os, "register_at_fork"):
            # A snippet's own fork must neither answer for this process nor hide its death.
            os.register_at_fork(after_in_child=channel.connection.close)
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("1000")  # when memory runs out, this row goes first
        Session(channel, sampler).serve()
    finally:
        os._exit(0)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)
