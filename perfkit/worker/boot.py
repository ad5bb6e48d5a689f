"""The script that starts a worker in any interpreter, whether or not perfkit is installed there."""

import sys

# What the option -P does from Python 3.11 on: this folder's modules must not hide others of the same names.
if __name__ == "__main__" and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]

import ctypes
import importlib
import json
import os
import types
from typing import Any


def main() -> None:
    launch = json.loads(sys.argv[1])
    del sys.argv[1:]
    if not launch["keeps_hash_seed"]:  # it was for this process alone, and not for those that a benchmark starts
        os.environ.pop("PYTHONHASHSEED", None)
    # Affinity is per thread on Linux, so it is set before any library can start one.
    is_pinned = launch["cpus"] and not launch["pins_late"]
    if is_pinned and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, launch["cpus"])
    elif is_pinned and sys.platform == "win32":
        mask = ctypes.c_size_t(sum(1 << cpu for cpu in launch["cpus"]))
        ctypes.windll.kernel32.SetProcessAffinityMask(ctypes.c_void_p(-1), mask)
    serve(launch)


def serve(launch: dict[str, Any]) -> None:
    # Under its own name the package would shadow a perfkit that is itself under test.
    package = sys.modules["_perfkit"] = types.ModuleType("_perfkit")
    package.__path__ = [os.path.dirname(os.path.dirname(__file__))]
    importlib.import_module("_perfkit.worker.forkserver").serve(launch)


if __name__ == "__main__":
    main()
