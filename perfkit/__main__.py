"""Starting the command line in a process of its own, whatever state its standard streams are in."""

import io
import os
import sys
from typing import Any

_EXIT_INTERRUPTED = 130


class _Log(io.FileIO):
    """Messages that nobody can read are dropped, since they are no reason to fail a run."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)
        except OSError:
            return len(data)


def _secure_streams() -> None:
    # In order, so that each takes the number of the closed stream. Otherwise a result file or a socket would.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.open(os.devnull, os.O_RDWR), mode, closefd=False))  # noqa: SIM115
    if not sys.stderr.isatty():
        sys.stderr = io.TextIOWrapper(
            io.BufferedWriter(_Log(sys.stderr.fileno(), "w", closefd=False)), line_buffering=True
        )


def main() -> None:
    try:
        _secure_streams()
        from perfkit.cli import app  # here, since the imports take long enough to be interrupted

        app.main()
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)


if __name__ == "__main__":
    main()
