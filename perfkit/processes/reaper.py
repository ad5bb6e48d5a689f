"""A small process that outlives the parent just long enough to clean up after it, even after `kill -9`.

It reads lines on standard input: `+PID` and `-PID` as workers come and go. At the end of the input it kills
the workers that are left, and removes the scratch folder named on its command line.
"""

import contextlib
import os
import shutil
import signal
import sys
import time


def main(scratch: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    alive: set[int] = set()
    for line in sys.stdin:
        (alive.add if line[0] == "+" else alive.discard)(int(line[1:]))
    for pid in alive:
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                os.kill(pid, signal.SIGTERM)
            else:
                os.killpg(pid, signal.SIGKILL)
    if alive:
        time.sleep(0.2)  # they may still be writing there
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
