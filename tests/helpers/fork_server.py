"""The script of a process that has done some slow start-up work, and forks a copy of itself on request.

`fork_server.py DESCRIPTOR import MODULE` imports a library, and each copy then runs this script with new arguments.
`fork_server.py DESCRIPTOR run SCRIPT ...` runs a worker's script up to its greeting, from where each copy goes on.
"""

import gc
import importlib
import json
import os
import socket
import sys
import types
import warnings


def serve_copies(descriptor):
    """Answer requests on the socket. Only a copy returns, with its arguments, and with its own socket in that place."""
    control, environment = socket.socket(fileno=os.dup(descriptor)), STARTING_ENVIRONMENT
    control.send(b"null")
    while True:
        message, descriptors, _, _ = socket.recv_fds(control, 1 << 20, 2)
        if not message:
            os._exit(0)
        request = json.loads(message)
        if "wait_for" in request:
            reply = os.waitstatus_to_exitcode(os.waitpid(request["wait_for"], 0)[1])
        else:
            with warnings.catch_warnings():  # Python 3.12 warns of the idle threads of OpenBLAS.
                warnings.simplefilter("ignore")
                reply = os.fork()
            if reply == 0:
                control.close()
                become_copy(request, environment, dict(zip((descriptor, 2), descriptors, strict=True)))
                return request["arguments"]
            for passed in descriptors:
                os.close(passed)
        control.send(json.dumps(reply).encode())


def become_copy(request, environment, descriptors):
    """Take on what a new process would have been given. Variables that an import has set stay as they are."""
    os.setsid()
    os.chdir(request["folder"])
    for number, passed in descriptors.items():
        os.dup2(passed, number, inheritable=number == 2)
        os.close(passed)
    for name in environment.keys() - request["environment"].keys():
        os.environ.pop(name, None)
    os.environ.update(request["environment"].items() - environment.items())
    environment.clear()
    environment.update(request["environment"])
    if tempfile := sys.modules.get("tempfile"):
        tempfile.tempdir = None


def run_until_greeting(descriptor, script, settings):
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
    STARTING_ENVIRONMENT = dict(os.environ)
    gc.disable()  # The worker's script turns it on again.
    control_descriptor, (action, *arguments) = int(sys.argv[1]), sys.argv[2:]
    while action == "import":
        importlib.import_module(*arguments)
        action, *arguments = serve_copies(control_descriptor)
    run_until_greeting(control_descriptor, *arguments)
