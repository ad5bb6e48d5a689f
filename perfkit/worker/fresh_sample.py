"""The script that takes one sample in an interpreter of its own, for `fresh` and for asv's `timeraw_`.

A sample may be the time of any import, so nothing but built-in modules is loaded before it.
"""

import marshal
import sys
import time

# What the option -P does from Python 3.11 on: this folder's modules must not hide others of the same names.
if __name__ == "__main__" and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def restart_profile() -> None:
    """Leave the set-up out of the profile, if this interpreter is being profiled."""
    if profiler := sys.modules.get("_perfkit_profiler"):
        profiler.start()


def time_with_inputs(pickled_job: bytes) -> "Any":
    """Return the seconds of a first call whose set-up needs the worker's own code."""
    import importlib
    import os

    package = sys.modules["_perfkit"] = type(sys)("_perfkit")  # as in boot.py
    package.__path__ = [os.path.dirname(os.path.dirname(__file__))]
    return importlib.import_module("_perfkit.worker.workloads.fresh").time_first_call(pickled_job)


def time_statements(path: list[str], names: "dict[str, Any]", setup: "list[Any]", run: "Any") -> "Any":
    """Return the seconds that `run` took, and the file of each module that is loaded by then."""
    sys.path[:] = path
    for code in setup:
        exec(code, names)
    restart_profile()
    start = time.perf_counter()
    exec(run, names)
    seconds = time.perf_counter() - start
    modules = [(name, module) for name, module in list(sys.modules.items()) if issubclass(type(module), type(sys))]
    files = {name: object.__getattribute__(module, "__dict__").get("__file__") for name, module in modules}
    return seconds, {name: file for name, file in files.items() if type(file) is str}


if __name__ == "__main__":
    reply_file = sys.argv.pop()
    task, *arguments = marshal.loads(sys.stdin.buffer.read())
    reply = globals()[task](*arguments)
    if profiler := sys.modules.get("_perfkit_profiler"):
        profiler.save()
    with open(reply_file, "wb") as file:
        marshal.dump(reply, file)
    # Threads that the benchmark left behind must not keep this process alive.
    __import__("os")._exit(0)
