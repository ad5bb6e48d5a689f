"""Sharing the start of real workers between tests.

Starting Python and importing NumPy, pyperf and the worker takes longer than most tests measure, and torch or JAX takes
six times as long again. So each kind of interpreter is started once, and perfkit gets a fork of it in place of a new
one. A test of the start itself asks for the fixture `new_interpreters`.
"""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil

_SCRIPT = Path(__file__).with_name("fork_server.py")
# The first of these that a worker wants is imported once for all kinds of worker. The rest follow for each kind.
_LIBRARIES = ("torch", "jax", "numpy.random")
_READ_BY_LIBRARIES = re.compile(r".*_THREADS|PJRT_.*|XLA_.*|PYTHONHASHSEED")


class _Server:
    """A running fork_server.py, which is a fork of `parent` if there is one."""

    def __init__(self, arguments, environment, parent=None):
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, open(os.devnull, "w") as nothing:
            if parent:
                self.process = parent.fork(arguments, environment, theirs.fileno(), nothing)
            else:
                self.process = subprocess.Popen(
                    [sys.executable, _SCRIPT, str(theirs.fileno()), *arguments],
                    env=environment,
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=nothing,
                    stderr=nothing,
                    start_new_session=True,
                )
        self.is_ready = bool(self._control.recv(64))

    def ask(self, request, descriptors=()):
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                socket.send_fds(self._control, [json.dumps(request).encode()], [theirs.fileno(), *descriptors])
            return int(ours.recv(64))

    def fork(self, arguments, environment, descriptor, log):
        """Return a copy of this process. One without arguments is a worker, which has already pinned itself."""
        cpus = list(os.sched_getaffinity(0)) if arguments else None
        request = {"arguments": arguments, "environment": environment, "folder": os.getcwd(), "cpus": cpus}
        return _Copy(self, self.ask(request, [descriptor, log.fileno()]))

    def close(self):
        self._control.close()
        self.process.wait()


class _Copy:
    """The part of `subprocess.Popen` that perfkit uses."""

    def __init__(self, server, pid):
        self._server, self.pid = server, pid

    def wait(self):
        return self._server.ask({"wait_for": self.pid})


class SharedInterpreters:
    def __init__(self, folder_of_tests):
        self._temporary = str(folder_of_tests), os.path.join(tempfile.gettempdir(), "perfkit-")
        self._servers = {}
        self._lock = threading.Lock()

    def __getattr__(self, name):
        """This object stands in for the module `subprocess`, where perfkit starts its workers."""
        return getattr(subprocess, name)

    def Popen(self, command, *, env, stderr, **options):
        python, script, text = map(str, command)
        settings = json.loads(text)
        descriptor = settings.pop("socket")
        # These are read at the start, so a test that points them at its own files needs a new interpreter.
        read_at_start = [python, text, *(value for name, value in env.items() if name.startswith("PYTHON"))]
        if python == sys.executable and not any(map(self._is_temporary, read_at_start)):
            server = self._worker_server(script, settings, env)
            if server.is_ready:  # Otherwise an import crashed, which perfkit has to see for itself.
                return server.fork([], env, descriptor, stderr)
        return subprocess.Popen(command, env=env, stderr=stderr, **options)

    def _is_temporary(self, text):
        return any(folder in text for folder in self._temporary)

    def _worker_server(self, script, settings, environment):
        lasting = {name: value for name, value in environment.items() if not self._is_temporary(value)}
        lasting.pop("PYTEST_CURRENT_TEST", None)
        if not settings["keeps_hash_seed"]:  # perfkit draws a new one for each sweep
            lasting["PYTHONHASHSEED"] = "1"
        library, parent = next((name for name in _LIBRARIES if name in settings["preload"]), None), None
        # A library with several threads counts its CPUs as it is imported, so the worker has to be pinned first.
        if library and (lasting.get("OMP_NUM_THREADS") == "1" or settings["pins_late"]):
            relevant = {name: value for name, value in lasting.items() if _READ_BY_LIBRARIES.fullmatch(name)}
            without_path = {name: value for name, value in lasting.items() if name != "PYTHONPATH"}
            parent = self._server(["import", library], without_path, None, key=relevant)
            parent = parent if parent.is_ready else None  # the library may not be installed
        key = lasting | {"CPUs": frozenset(os.sched_getaffinity(0))}
        return self._server(["run", script, json.dumps(settings)], lasting, parent, key=key)

    def _server(self, arguments, environment, parent, *, key):
        key = *arguments, frozenset(key.items())
        with self._lock:
            if key not in self._servers:
                self._servers[key] = _Server(arguments, environment, parent)
            return self._servers[key]

    def close(self):
        while self._servers:
            self._servers.popitem()[1].close()

    def other_processes(self):
        """Return the processes that are still running below this one, but for the shared interpreters.

        A killed perfkit of an earlier test never waited for its workers, so those that have ended do not count.
        """
        shared = {server.process.pid for server in self._servers.values()}
        children = psutil.Process().children(recursive=True)
        return [child for child in children if child.pid not in shared and child.status() != psutil.STATUS_ZOMBIE]
