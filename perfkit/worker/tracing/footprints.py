"""Recording what a trial's process runs and reads, without slowing the calls that the trial observes."""

import ctypes
import inspect
import os
import re
import sys
import urllib.parse
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

from ...protocol import PERFKIT_FOLDERS
from ...protocol.messages import Footprint, Open
from ...protocol.specs import Place
from ..observing import probes
from . import imports

# Python reserves the other numbers for debuggers, coverage tools, profilers and optimisers.
_TOOL = 4
# Keeping the code of every run of one file would look like a leak in the benchmark.
_MOST_RUNS = 8
_STANDARD = os.path.dirname(os.__file__) + os.sep
# These look through folders, sources and signatures on their own account, and not on the benchmark's.
_MACHINERY = re.compile(r"<frozen importlib|[/\\](_pytest|pluggy|asv_runner|importlib.metadata|threadpoolctl)\b")
_BYTECODE = re.compile(r"\.pyc(\.\d+)?$")
_STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.fork", "os.forkpty")
_STARTS_PROGRAM = "it starts another program"


class Tracer:
    def __init__(self) -> None:
        self._modules: dict[str, dict[int, CodeType]] = {}  # by file, and then by identity
        self._late: set[str] = set()  # the files that a library imported, or that ran since the calls began
        self._are_calls_running = False
        self._started: set[tuple[str, int, str]] = set()  # the file, first line and name of each function
        self._has_run: Callable[[CodeType], bool] = lambda _: False
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._folders: set[str] = set()
        self._names: set[str] = set()
        self.doubts: set[str] = set()

    def start(self) -> None:
        if (monitoring := getattr(sys, "monitoring", None)) and not monitoring.get_tool(_TOOL):
            monitoring.use_tool_id(_TOOL, "perfkit")
            monitoring.register_callback(
                _TOOL, monitoring.events.PY_START, lambda code, _: self._count(code) or monitoring.DISABLE
            )
            monitoring.set_events(_TOOL, monitoring.events.PY_START)
        elif not monitoring and (has_run := _reader_of_call_counts()):
            self._has_run = has_run
        else:
            self.doubts.add("this Python cannot tell which functions ran")
        handlers: dict[str, Callable[..., object]] = {
            "exec": self._execute,
            "open": self._open,
            "sqlite3.connect": self._connect,
            "os.rename": lambda _, path, *__: self._written.update(_paths(path)),
            "pickle.find_class": lambda _, name: self._names.update(name.split(".")),
            "socket.connect": lambda *_: self.doubts.add("it talks to another program"),
            "object.__getattr__": self._look_inside,
            **dict.fromkeys(("os.listdir", "os.scandir"), self._list),
            **dict.fromkeys(_STARTS, self._start_program),
        }
        sys.addaudithook(lambda event, arguments: event in handlers and handlers[event](*arguments))

    def _execute(self, code: object) -> None:
        if type(code) is CodeType and not code.co_filename.startswith("<"):
            # A library that imports a module, as Django does its settings, may read any name in it.
            self._late.update([code.co_filename] * (self._are_calls_running or _is_imported_by_library(_caller())))
            if len(runs := self._modules.setdefault(code.co_filename, {})) < _MOST_RUNS:
                runs[id(code)] = code

    def _count(self, code: CodeType) -> Any:
        self._started.add((code.co_filename, code.co_firstlineno, code.co_name))

    def _look_inside(self, owner: object, name: str) -> None:
        """A compiler such as Numba runs a function from its code, and Python never sees the call."""
        if name == "__code__" and type(owner) is FunctionType:
            reader = _caller().f_code.co_filename
            if reader != __file__ and not (_is_standard(reader) or _MACHINERY.search(reader)):
                self._count(owner.__code__)

    def _open(self, file: object, _mode: object, flags: int) -> None:
        for path in _paths(file):
            if _BYTECODE.search(path) or (path.endswith(".py") and _is_for_machinery(_caller())):
                continue
            self._written.update([path] if flags & (os.O_WRONLY | os.O_RDWR) else [])
            self._read.update([] if flags & (os.O_WRONLY | os.O_TRUNC) else [path])

    def _connect(self, database: object) -> None:
        if isinstance(database, str) and database.startswith("file:"):
            database = urllib.parse.unquote(urllib.parse.urlsplit(database).path)
        self._read.update(_paths(database))

    def _list(self, folder: object) -> None:
        if not _is_for_machinery(_caller()):
            self._folders.update(_paths("." if folder is None else folder))

    def _start_program(self, *_: object) -> None:
        if not (_caller().f_code.co_filename.endswith("forkserver.py") or _is_for_machinery(_caller())):
            self.doubts.add(_STARTS_PROGRAM)

    def begin_calls(self) -> None:
        """From here on an import is part of the work."""
        self._are_calls_running = True

    def end_calls(self) -> None:
        """Native code and `multiprocessing` can start a process without an event."""
        if probes.ended_children() or probes.descendants() or "multiprocessing.popen_spawn_win32" in sys.modules:
            self.doubts.add(_STARTS_PROGRAM)

    def footprint(self, job: Open, watch: imports.FileWatch) -> Footprint:
        folders, tree, scratch = set(self._folders), f"{job.place.root}{os.sep}", os.path.dirname(job.folder) + os.sep
        read = {path for path in set(self._read) if not path.startswith(scratch) or os.path.isfile(path)}

        def is_own(file: str) -> bool:
            return not is_library(file, job.place) and os.path.isfile(file)

        own = [code for file, runs in list(self._modules.items()) if is_own(file) for code in runs.values()]
        if any(len(self._modules[code.co_filename]) == _MOST_RUNS for code in own):
            self.doubts.add("it runs a module again and again")
        modules, loaded = {os.path.abspath(code.co_filename) for code in own}, imports.module_files()
        others = {*loaded.values(), *imports.libraries_of(watch, loaded)} - modules
        if any(file.startswith(tree) and file.endswith((".py", ".pyc")) for file in others):
            self.doubts.add("the project was imported before the trial could watch it")
        files = (file for file in read | others if not file.startswith(("/proc/", "/sys/", *PERFKIT_FOLDERS)))
        return Footprint(
            modules=sorted(modules),
            late_modules=[os.path.abspath(code.co_filename) for code in own if code.co_filename in self._late],
            functions=[f"{os.path.abspath(code.co_filename)}::{name}" for code in own for name in self._ran(code)],
            files=[file for file in files if not _is_standard(file)],
            folders=[folder for folder in folders if not folder.startswith(("/proc", "/sys", "/dev"))],
            written=sorted(self._written),
            imports=sorted(imports.sought | {name for name in sys.modules if "." not in name}),
            names=sorted(self._names),
            doubts=sorted(self.doubts),
        )

    def _ran(self, outer: CodeType, prefix: str = "") -> Iterator[str]:
        """The functions and methods that ran. One that is defined inside a function counts as part of it."""
        for code in (constant for constant in outer.co_consts if type(constant) is CodeType):
            if code.co_name.startswith("<"):  # such as the scope of a definition's type parameters
                yield from self._ran(code, prefix)
            elif not code.co_flags & inspect.CO_OPTIMIZED:  # a class
                yield from self._ran(code, f"{prefix}{code.co_name}.")
            elif (code.co_filename, code.co_firstlineno, code.co_name) in self._started or self._has_run(code):
                yield prefix + code.co_name


def _reader_of_call_counts() -> Callable[[CodeType], bool] | None:
    """Python 3.10 and 3.11 count each function's first calls, on any thread, to know when to optimise it.

    A profiling hook would slow the calls several times over, so that count is read instead. Its place is found by
    calling a function, and checked on another.
    """

    def header(code: CodeType) -> bytes:
        return ctypes.string_at(id(code), CodeType.__basicsize__)

    first, second = (compile(text, "", "eval") for text in ("0", "1"))
    fresh = header(first)
    eval(first)
    changed = [place for place, (old, now) in enumerate(zip(fresh, header(first), strict=True)) if old != now]
    start = max(changed, default=0) // 2 * 2

    def has_run(code: CodeType) -> bool:
        return header(code)[start : start + 2] != fresh[start : start + 2]

    if not changed or has_run(second):
        return None
    eval(second)
    return has_run if has_run(second) else None


def _paths(path: object) -> list[str]:
    try:
        return [os.path.abspath(os.fsdecode(path))]  # type: ignore[arg-type]
    except (TypeError, OSError):  # a descriptor, or the current folder is gone
        return []


def _caller() -> FrameType:
    """The code that caused the event whose handler asks. A thread that native code started may have none."""
    hook = sys._getframe(2)
    return hook.f_back or hook


def is_library(file: str, place: Place) -> bool:
    """Return whether a file is part of Python, of perfkit or of an installed package, and not of the side's tree."""
    is_installed = file.startswith((sys.prefix + os.sep, _STANDARD, "<frozen", *PERFKIT_FOLDERS)) or "-packages" in file
    return is_installed and not file.startswith(f"{place.root}{os.sep}")


def _is_standard(file: str) -> bool:
    return file.startswith((_STANDARD, "<frozen")) and "-packages" not in file


def _is_imported_by_library(frame: FrameType) -> bool:
    while "importlib" in (file := frame.f_code.co_filename) and _is_standard(file) and frame.f_back:
        frame = frame.f_back
    is_library = _is_standard(file) or "-packages" in file
    return is_library and not (file.startswith(PERFKIT_FOLDERS) or _MACHINERY.search(file))


def _is_for_machinery(frame: FrameType) -> bool:
    while _is_standard(file := frame.f_code.co_filename) and not _MACHINERY.search(file) and frame.f_back:
        frame = frame.f_back
    return bool(_MACHINERY.search(file))
