"""Watching the files that a trial's process opens, and telling whose code a file holds."""

import os
import re
import sys
import urllib.parse
from collections.abc import Callable
from types import FrameType

from ...protocol import PERFKIT_FOLDERS
from ...protocol.specs import Place

_STANDARD = os.path.dirname(os.__file__) + os.sep
# These look through folders, sources and signatures on their own account, and not on the benchmark's.
MACHINERY = re.compile(r"<frozen importlib|[/\\](_pytest|pluggy|asv_runner|importlib.metadata|threadpoolctl)\b")
_BYTECODE = re.compile(r"\.pyc(\.\d+)?$")
# Caches whose entries follow the source that they were made from, and so cannot mix two sides up.
_KEYED = re.compile(r"__pycache__|\.pyc|torchinductor")


class FileWatch:
    """The files that this process reads, writes or starts as programs, and the libraries that it tries to load."""

    def __init__(self) -> None:
        self.opened: set[str] = set()
        self.libraries: set[str] = set()
        self.written: set[str] = set()
        self.data: set[str] = set()  # what was read, other than by importing it
        self._read: set[str] = set()
        self._temporary: set[str] = set()  # no other process has their names

    def handlers(self) -> dict[str, Callable[..., object]]:
        """Return the handler of each audit event that concerns a file."""
        return {
            "open": self._open,
            "os.rename": lambda _, target, *__: self.written.update(absolute(target)),
            "sqlite3.connect": self._connect,
            "subprocess.Popen": lambda program, *_: self._use(program, self.opened),
            "ctypes.dlopen": lambda library: self._use(library, self.libraries),
        }

    def _open(self, file: object, _mode: object, flags: int) -> None:
        for path in absolute(file):
            self.opened.add(path)
            if flags & (os.O_WRONLY | os.O_RDWR) and not _BYTECODE.search(path):
                self.written.add(path)
                self._temporary.update([path] * (caller().f_globals.get("__name__") == "tempfile"))
            if not flags & (os.O_WRONLY | os.O_TRUNC):
                self._read.add(path)
                if not (_BYTECODE.search(path) or (path.endswith(".py") and is_for_machinery(caller()))):
                    self.data.add(path)

    def _use(self, file: object, kind: set[str]) -> None:
        kind.update(absolute(file))
        self._read.update(absolute(file))

    def _connect(self, database: object) -> None:
        if isinstance(database, str) and database.startswith("file:"):
            database = urllib.parse.unquote(urllib.parse.urlsplit(database).path)
        self.data.update(absolute(database))

    def outside(self, run_folder: str) -> tuple[list[str], list[str]]:
        """Return the files outside the run's folder that were read, and those that were written."""
        private = (run_folder + os.sep, "/dev/", "/proc/", "/sys/")

        def is_shared(path: str) -> bool:
            # tempfile makes its files by opening their folder.
            return not (path.startswith(private) or _KEYED.search(path) or os.path.isdir(path))

        return list(filter(is_shared, set(self._read))), list(filter(is_shared, self.written - self._temporary))


def absolute(path: object) -> list[str]:
    """Return a list of the absolute path, which is empty for a descriptor or if the current folder is gone."""
    try:
        return [os.path.abspath(os.fsdecode(path))]  # type: ignore[arg-type]
    except (TypeError, OSError):
        return []


def caller() -> FrameType:
    """Return the frame that caused the audit event whose handler asks. A thread of native code may have none."""
    hook = sys._getframe(2)
    return hook.f_back or hook


def is_standard(file: str) -> bool:
    return file.startswith((_STANDARD, "<frozen")) and "-packages" not in file


def is_library(file: str, place: Place) -> bool:
    """Return whether a file is part of Python, of perfkit or of an installed package, and not of the side's tree."""
    is_installed = file.startswith((sys.prefix + os.sep, _STANDARD, "<frozen", *PERFKIT_FOLDERS)) or "-packages" in file
    return is_installed and not file.startswith(f"{place.root}{os.sep}")


def is_for_machinery(frame: FrameType) -> bool:
    """Return whether the nearest caller outside the standard library is the import system or a test runner."""
    while is_standard(file := frame.f_code.co_filename) and not MACHINERY.search(file) and frame.f_back:
        frame = frame.f_back
    return bool(MACHINERY.search(file))
