"""A small process that outlives the parent just long enough to clean up after it, even after `kill -9`.

It reads lines on standard input: `+PID` and `-PID` as workers come and go, and `*` if programs have been marked.
At the end of the input it kills those that are left, with all that they started, and removes
the scratch folder named on its command line.
"""

import contextlib
import os
import shutil
import signal
import sys
import time

_MAX_PASSES = 20


def main(scratch: str, libraries: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    alive: set[int] = set()
    marked = False
    for line in sys.stdin:
        if line[0] == "*":
            marked = True
        else:
            (alive.add if line[0] == "+" else alive.discard)(int(line[1:]))
    sys.path.append(libraries)
    if marked:
        _kill_marked(scratch)
    if alive:
        _kill_descendants(alive)
    for pid in alive:
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                os.kill(pid, signal.SIGTERM)
            else:
                os.killpg(pid, signal.SIGKILL)
    if alive:
        time.sleep(0.2)  # they may still be writing there
    shutil.rmtree(scratch, ignore_errors=True)


def _kill_marked(scratch: str) -> None:
    """Kill the processes with this run's mark in their environment, which even a daemon keeps."""
    import psutil

    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get("PERFKIT_WORKSPACE") == scratch:
                process.kill()


def _kill_descendants(workers: set[int]) -> None:
    """Kill the workers' descendants. The fork server inherits a daemon, and lingers until it has been found."""
    import psutil

    killed: set[psutil.Process] = set()
    for _ in range(_MAX_PASSES):  # one may fork while the others are being killed
        found: set[psutil.Process] = set()
        for pid in workers:
            with contextlib.suppress(psutil.Error):
                found.update(psutil.Process(pid).children(recursive=True))
        if found <= killed:
            return
        for process in found - killed:
            with contextlib.suppress(psutil.Error):
                process.kill()
        killed |= found


if __name__ == "__main__":
    main(*sys.argv[1:])
