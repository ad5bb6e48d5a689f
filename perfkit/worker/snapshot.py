"""Making a fork of the process that called `timeit` fit to be a worker. It must leave the caller's world unchanged."""

import contextlib
import ctypes
import errno
import gc
import mmap
import os
import queue
import signal
import stat
import sys
import tempfile
import threading
from collections.abc import Collection
from pathlib import Path
from typing import Any

_MAP_FIXED = 0x10

# In a snapshot and its forks: the objects of each payload by the payload's path, and all of the caller's variables.
payloads: dict[str, dict[str, Any]] = {}
variables: dict[str, Any] = {}
_files: list[int] = []
_callers_streams: list[Any] = []


def detach(connection: int, log: int, scratch: str) -> None:
    """Give up all that this new fork shares with the caller. The fork must end without running any exit handler."""
    os.setsid()
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGCHLD, signal.SIGCONT):  # perfkit itself causes these two
        signal.signal(number, signal.SIG_DFL)
    _replace_streams(log)
    _replace_descriptors({0, 1, 2, connection}, scratch)
    _unshare_memory()
    _reset_thread_pools()


def _replace_streams(log: int) -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for source, target in ((nowhere, 0), (nowhere, 1), (log, 2)):
        os.dup2(source, target)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        _callers_streams.append(old := getattr(sys, name))
        new = open(number, "w" if number else "r", errors="backslashreplace", closefd=False)  # noqa: SIM115
        setattr(sys, name, new)
        with contextlib.suppress(AttributeError):  # Logging handlers may hold on to a notebook's stream.
            old.write, old.flush = new.write, new.flush


def _replace_descriptors(kept: Collection[int], scratch: str) -> None:
    """Keep files readable, divert what is written to them, and make any use of a socket or a pipe an error."""
    import fcntl

    inherited = set(map(int, os.listdir("/proc/self/fd"))).difference(kept)
    for descriptor in [number for number in inherited if os.path.lexists(f"/proc/self/fd/{number}")]:
        mode = os.fstat(descriptor).st_mode
        if stat.S_ISDIR(mode) or (stat.S_ISCHR(mode) and not os.isatty(descriptor)):
            continue
        with contextlib.suppress(OSError):
            if stat.S_ISREG(mode):
                if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY:
                    _replace(descriptor, tempfile.mkstemp(dir=scratch)[0])
                else:
                    _reopen(descriptor)
                    _files.append(descriptor)
                continue
        _replace(descriptor, os.open(os.devnull, os.O_PATH))  # If it were closed, another file would get its number.


def lacks_descriptor(error: BaseException) -> bool:
    """Return whether an error may come from using a socket, pipe or file that `detach` has taken away."""
    errors = (error, error.__cause__, error.__context__)
    return bool(payloads) and any(isinstance(one, OSError) and one.errno == errno.EBADF for one in errors)


def separate_file_positions() -> None:
    """Give a new fork its own position in each file that the caller has open."""
    import fcntl

    for descriptor in _files:
        with contextlib.suppress(OSError):  # The code under test may have closed it.
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                _reopen(descriptor)


def _reopen(descriptor: int) -> None:
    position = os.lseek(descriptor, 0, os.SEEK_CUR)
    _replace(descriptor, os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY))
    os.lseek(descriptor, position, os.SEEK_SET)


def _replace(descriptor: int, replacement: int) -> None:
    os.dup2(replacement, descriptor, inheritable=False)
    os.close(replacement)


def _unshare_memory() -> None:
    """Make writes to shared memory private, such as those to a `numpy.memmap` or to a lock of `multiprocessing`."""
    remap = ctypes.CDLL(None).mmap
    remap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
    remap.restype = ctypes.c_void_p
    access, private = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
        addresses, permissions, offset, *_, path = line.split(maxsplit=5)
        start, end = (int(address, 16) for address in addresses.split("-"))
        if permissions == "rw-s" and os.path.isfile(path):
            with open(path, "rb") as file:
                remap(start, end - start, access, private, file.fileno(), int(offset, 16))
        elif permissions == "rw-s" and path.endswith("(deleted)"):
            content = bytes((ctypes.c_char * (end - start)).from_address(start))
            remap(start, end - start, access, private | mmap.MAP_ANONYMOUS, -1, 0)
            ctypes.memmove(start, content, end - start)


def _reset_thread_pools() -> None:
    """Make each ThreadPoolExecutor start new threads, since a fork has none of the old ones."""
    queues = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", None)
    for pool in instances_of(sys.modules["concurrent.futures"].ThreadPoolExecutor) if queues else ():
        pool._threads, pool._work_queue, pool._idle_semaphore = set(), queue.SimpleQueue(), threading.Semaphore(0)


def instances_of(*kinds: type) -> list[Any]:
    """Return the objects of some classes. Those of the caller are among them, although they are frozen."""
    if payloads:
        gc.unfreeze()
    objects = gc.get_objects()
    if payloads:
        gc.freeze()
    return [found for found in objects if issubclass(type(found), kinds)]
