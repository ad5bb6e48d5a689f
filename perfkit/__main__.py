"""Starting the command line in a process of its own, whatever state its standard streams are in."""

import io
import os
import sys
from typing import Any

from perfkit._errors import EXIT_INTERRUPTED


class _Stream(io.FileIO):
    """A standard stream that drops its output after one of the `harmless` errors, so that the job goes on."""

    def __init__(self, descriptor: int, harmless: type[OSError]) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self._harmless = harmless

    def write(self, data: Any) -> int:
        try:
            return super().write(data) or len(data)
        except self._harmless:
            return len(data)
        except OSError:
            self._harmless = OSError  # it is reported once, and not again as Python exits
            raise


def _secure_streams() -> None:
    # In order, so that each takes the number of the closed stream. Otherwise a result file or a socket would.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.open(os.devnull, os.O_RDWR), mode, closefd=False))  # noqa: SIM115
    # A reader that has gone, as after `| head`, has not made the job fail. Nor has a log that cannot be written.
    for name, harmless in (("stdout", BrokenPipeError), ("stderr", OSError)):
        if not (stream := getattr(sys, name)).isatty():
            buffer = io.BufferedWriter(_Stream(stream.fileno(), harmless))
            setattr(sys, name, io.TextIOWrapper(buffer, line_buffering=True))


def main() -> None:
    try:
        _secure_streams()
        from perfkit.cli import app  # here, since the imports take long enough to be interrupted

        app.main()
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)


if __name__ == "__main__":
    main()
