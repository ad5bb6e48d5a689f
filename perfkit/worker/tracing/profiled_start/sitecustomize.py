"""Profiles a Python that a row starts, from its start to its exit. Python imports this file through PYTHONPATH.

The row may be timing any import, so this loads only built-in modules and those that a starting interpreter has.
"""

import _lsprof
import atexit
import marshal
import os
import sys

_folder, _process = os.environ.pop("PERFKIT_PROFILE_FOLDER"), os.getpid()
_profiler = _lsprof.Profiler()


def start() -> None:
    """Start the profile, and forget what it held."""
    _profiler.disable()
    _profiler.clear()
    _profiler.enable(builtins=False)


def save() -> None:
    """End the profile, and write its entries into the folder as plain tuples."""
    _profiler.disable()
    if os.getpid() == _process:  # a fork would repeat what its parent had done until then
        entries = [(*entry[:5], list(map(tuple, entry.calls or ()))) for entry in _profiler.getstats()]
        with open(os.path.join(_folder, str(_process)), "wb") as file:
            marshal.dump(entries, file)


# The program's own children are not profiled, since their time already counts where it waits for them.
sys.path.remove(_here := os.path.dirname(__file__))
os.environ["PYTHONPATH"] = os.pathsep.join(one for one in os.environ["PYTHONPATH"].split(os.pathsep) if one != _here)
sys.modules["_perfkit_profiler"] = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")  # the environment's own, which this file has hidden
except ImportError:
    sys.modules["sitecustomize"] = sys.modules["_perfkit_profiler"]
atexit.register(save)
start()
