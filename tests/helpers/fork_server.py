"""The script of a process that has done some slow start-up work, and forks a copy of itself on request.

`fork_server.py DESCRIPTOR import MODULE` imports a library, and each copy then runs this script with new arguments.
`fork_server.py DESCRIPTOR run SCRIPT ...` runs a worker's script up to its greeting, from where each copy goes on.
"""

import contextlib
import gc
import importlib
import json
import os
import socket
import sys
import types
import warnings

given_environment = dict(os.environ)


def serve_copies(descriptor):
    """Answer requests on the socket. Only a copy returns, with its arguments, and with its own socket in that place.

    Each request comes with a socket for its reply, so that any thread or process may ask, and may be interrupted.
    """
    control = socket.socket(fileno=os.dup(descriptor))
    control.send(b"ready")
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, 1 << 20, 3)
        if not message:
            os._exit(0)
        request = json.loads(message)
        if "wait_for" in request:
            reply = os.waitstatus_to_exitcode(os.waitpid(request["wait_for"], 0)[1])
        else:
            with warnings.catch_warnings():  # Python 3.12 warns of the idle threads of OpenBLAS.
                warnings.simplefilter("ignore")
                reply = os.fork()
        is_copy = "wait_for" not in request and reply == 0
        if is_copy:
            control.close()
            os.dup2(descriptors[1], descriptor, inheritable=False)
            os.dup2(descriptors[2], sys.stderr.fileno())
        else:
            with contextlib.suppress(BrokenPipeError):
                os.write(descriptors[0], str(reply).encode())
        for passed in descriptors:
            os.close(passed)
        if is_copy:
            start_like_a_new_process(request["folder"], request["cpus"], request["environment"])
            return request["arguments"]


def start_like_a_new_process(folder, cpus, environment):
    """Take on what a child would inherit. The variables that an import has set stay as they are."""
    os.setsid()
    os.chdir(folder)
    os.sched_setaffinity(0, cpus or os.sched_getaffinity(0))
    if environment.get("PYTHONPATH") and "PYTHONPATH" not in given_environment:
        sys.path[1:1] = environment["PYTHONPATH"].split(os.pathsep)
    sys.dont_write_bytecode = bool(environment.get("PYTHONDONTWRITEBYTECODE"))
    for name in given_environment.keys() - environment.keys():
        os.environ.pop(name, None)
    os.environ.update(environment.items() - given_environment.items())
    given_environment.clear()
    given_environment.update(environment)
    if tempfile := sys.modules.get("tempfile"):
        tempfile.tempdir = None


def run_until_greeting(descriptor, script, settings):
    gc.freeze(), gc.enable()

    def send_greeting(connection, data):
        del socket.socket.sendall
        serve_copies(descriptor)
        connection.__init__(fileno=descriptor)  # A worker closes its socket in every fork.
        connection.sendall(data)

    socket.socket.sendall = send_greeting
    sys.argv[:] = script, json.dumps(json.loads(settings) | {"socket": descriptor})
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = script
    with open(script) as source:
        code = compile(source.read(), script, "exec")
    exec(code, vars(main))


if __name__ == "__main__":
    gc.disable()  # Imports make no garbage.
    control_descriptor, (action, *arguments) = int(sys.argv[1]), sys.argv[2:]
    while action == "import":
        importlib.import_module(*arguments)
        action, *arguments = serve_copies(control_descriptor)
    run_until_greeting(control_descriptor, *arguments)
