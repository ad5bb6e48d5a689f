"""Recording what a trial's process runs and reads, without slowing the calls that the trial observes."""

import ctypes
import inspect
import os
import re
import sys
import urllib.parse
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from types import CodeType, FrameType, FunctionType
from typing import Any

from ...protocol import PERFKIT_FOLDERS
from ...protocol.messages import Footprint, Loaded, Open
from ...protocol.specs import Place
from ..observing import probes
from . import imports
from .files import MACHINERY, absolute, caller, is_for_machinery, is_library, is_standard

# Python reserves the other numbers for debuggers, coverage tools, profilers and optimisers.
_TOOL = 4
# Keeping the code of every run of one file would look like a leak in the benchmark.
_MOST_RUNS = 8
_STARTS = ("os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.fork", "os.forkpty")
_STARTS_PROGRAM = "it starts another program"
_BYTECODE = re.compile(r"\.pyc(\.\d+)?$")
# Caches whose entries follow the source that they were made from, and so cannot mix two sides up.
_KEYED = re.compile(r"__pycache__|\.pyc|torchinductor")


class Tracer:
    def __init__(self) -> None:
        self._opened: set[str] = set()  # the files that were read, written or started as programs
        self._read: set[str] = set()
        self._data: set[str] = set()  # the files that were read, other than by importing them
        self._written: set[str] = set()
        self._temporary: set[str] = set()  # the written files whose names no other process has
        self._databases: dict[str, object] = {}  # the state of each of SQLite's files when it was first opened
        self._libraries: set[str] = set()  # those that ctypes tried to load
        self._modules: dict[str, dict[int, CodeType]] = {}  # by file, and then by identity
        self._late: set[str] = set()  # the files that a library imported, or that ran since the calls began
        self._are_calls_running = False
        self._started: set[tuple[str, int, str]] = set()  # the file, first line and name of each function
        self._has_run: Callable[[CodeType], bool] = lambda _: False
        self._folders: set[str] = set()
        self._names: set[str] = set()
        self.doubts: set[str] = set()

    def start(self) -> None:
        """Install the one audit hook. It costs time, so timed processes have none."""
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
            "pickle.find_class": lambda _, name: self._names.update(name.split(".")),
            "socket.connect": lambda *_: self.doubts.add("it talks to another program"),
            "object.__getattr__": self._look_inside,
            **dict.fromkeys(("os.listdir", "os.scandir"), self._list),
            **dict.fromkeys(_STARTS, self._start_program),
            "subprocess.Popen": self._start_named_program,
            "ctypes.dlopen": lambda library: self._use(library, self._libraries),
            "open": self._open,
            "os.rename": lambda _, target, *__: self._written.update(absolute(target)),
            "sqlite3.connect": self._connect,
        }

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                handlers[event](*arguments)

        sys.addaudithook(hook)

    def _execute(self, code: object) -> None:
        if type(code) is CodeType and not code.co_filename.startswith("<"):
            # A library that imports a module, as Django does its settings, may read any name in it.
            if self._are_calls_running or _is_imported_by_library(caller()):
                self._late.add(code.co_filename)
            if len(runs := self._modules.setdefault(code.co_filename, {})) < _MOST_RUNS:
                runs[id(code)] = code

    def _count(self, code: CodeType) -> Any:
        self._started.add((code.co_filename, code.co_firstlineno, code.co_name))

    def _look_inside(self, owner: object, name: str) -> None:
        """Count a function whose code is read, since a compiler such as Numba runs it without a Python call."""
        if name == "__code__" and type(owner) is FunctionType:
            reader = caller().f_code.co_filename
            if reader != __file__ and not (is_standard(reader) or MACHINERY.search(reader)):
                self._count(owner.__code__)

    def _list(self, folder: object) -> None:
        if not is_for_machinery(caller()):
            self._folders.update(absolute("." if folder is None else folder))

    def _start_program(self, *_: object) -> None:
        if not (caller().f_code.co_filename.endswith("forkserver.py") or is_for_machinery(caller())):
            self.doubts.add(_STARTS_PROGRAM)

    def _start_named_program(self, program: object, *_: object) -> None:
        self._use(program, self._opened)
        if not is_for_machinery(caller()):
            self.doubts.add(_STARTS_PROGRAM)

    def _open(self, file: object, _mode: object, flags: int) -> None:
        for path in absolute(file):
            self._opened.add(path)
            if flags & (os.O_WRONLY | os.O_RDWR) and not _BYTECODE.search(path):
                self._written.add(path)
                if caller().f_globals.get("__name__") == "tempfile":
                    self._temporary.add(path)
            if not flags & (os.O_WRONLY | os.O_TRUNC):
                self._read.add(path)
                if not (_BYTECODE.search(path) or (path.endswith(".py") and is_for_machinery(caller()))):
                    self._data.add(path)

    def _use(self, file: object, kind: set[str]) -> None:
        kind.update(absolute(file))
        self._read.update(absolute(file))

    def _connect(self, database: object) -> None:
        if isinstance(database, str) and database.startswith("file:"):
            database = urllib.parse.unquote(urllib.parse.urlsplit(database).path)
        self._use(database, self._data)
        self._databases |= {
            path: _state_of_database(path) for path in absolute(database) if path not in self._databases
        }

    def begin_calls(self) -> None:
        """Count every import from now on as part of the measured work."""
        self._are_calls_running = True

    def end_calls(self) -> None:
        """Look for child processes, which native code and `multiprocessing` can start without an audit event."""
        if probes.ended_children() or probes.descendants() or "multiprocessing.popen_spawn_win32" in sys.modules:
            self.doubts.add(_STARTS_PROGRAM)

    def shared_files(self, job: Open) -> tuple[list[str], list[str]]:
        """Return the files that another arm could use too: those that were read, and those that were written."""
        run_folder = os.path.dirname(os.path.dirname(job.folder))
        private = (run_folder + os.sep, "/dev/", "/proc/", "/sys/")

        def is_shared(path: str) -> bool:
            # tempfile makes its files by opening their folder.
            return not (path.startswith(private) or _KEYED.search(path) or os.path.isdir(path))

        databases = {path for path, state in dict(self._databases).items() if _state_of_database(path) != state}
        written = (self._written | databases) - self._temporary
        return list(filter(is_shared, set(self._read))), list(filter(is_shared, written))

    def loaded(self, place: Place) -> Loaded:
        """Return what came from this side's tree, and which of the project's modules came from anywhere else."""
        modules, helpers, tree = imports.module_files(), place.helper_paths, f"{place.root or place.here}{os.sep}"
        libraries, used = imports.loaded_libraries(self._libraries, modules), self._opened | set(modules.values())
        imports.cache_bytecode(modules, place)

        def in_tree(paths: Iterable[str]) -> list[str]:
            # Bytecode is left out, since it holds the tree's own path.
            inside = (path for path in paths if place.root and path.startswith(tree) and not path.endswith(".pyc"))
            return [path.removeprefix(tree) for path in inside]

        def is_own(module: str) -> bool:
            return imports.in_project(module, place) or modules.get(module.partition(".")[0], "").startswith(tree)

        absent_libraries = in_tree(path for path in self._libraries if not os.path.exists(path))
        return Loaded(
            own_modules=in_tree(file for file in modules.values() if file not in helpers),
            own_files=[name for name in in_tree({*self._opened, *libraries}) if os.path.isfile(tree + name)],
            helpers=[name for path, name in helpers.items() if path in used],
            strays=imports.strays(modules, place),
            extensions={name: file for name, file in modules.items() if file.endswith(tuple(EXTENSION_SUFFIXES))},
            libraries=libraries,
            not_found=[*filter(is_own, imports.sought - modules.keys()), *absent_libraries],
            packages=[name for name in {*imports.sought, *modules} if "." not in name],
            sought_files=in_tree({*self._data, *self._folders}),
            starts_programs=_STARTS_PROGRAM in self.doubts,
        )

    def footprint(self, job: Open) -> Footprint:
        folders, tree, scratch = set(self._folders), f"{job.place.root}{os.sep}", os.path.dirname(job.folder) + os.sep
        read = {path for path in set(self._data) if not path.startswith(scratch) or os.path.isfile(path)}

        def is_own(file: str) -> bool:
            return not is_library(file, job.place) and os.path.isfile(file)

        own = [code for file, runs in list(self._modules.items()) if is_own(file) for code in runs.values()]
        if any(len(self._modules[code.co_filename]) == _MOST_RUNS for code in own):
            self.doubts.add("it runs a module again and again")
        modules, loaded = {os.path.abspath(code.co_filename) for code in own}, imports.module_files()
        others = {*loaded.values(), *imports.loaded_libraries(self._libraries, loaded)} - modules
        if any(file.startswith(tree) and file.endswith((".py", ".pyc")) for file in others):
            self.doubts.add("the project was imported before the trial could watch it")
        files = (file for file in read | others if not file.startswith(("/proc/", "/sys/", *PERFKIT_FOLDERS)))
        return Footprint(
            modules=sorted(modules),
            late_modules=[os.path.abspath(code.co_filename) for code in own if code.co_filename in self._late],
            functions=[f"{os.path.abspath(code.co_filename)}::{name}" for code in own for name in self._ran(code)],
            files=[file for file in files if not is_standard(file)],
            folders=[folder for folder in folders if not folder.startswith(("/proc", "/sys", "/dev"))],
            written=sorted(self._written),
            imports=sorted(imports.sought | {name for name in sys.modules if "." not in name}),
            names=sorted(self._names),
            doubts=sorted(self.doubts),
        )

    def _ran(self, outer: CodeType, prefix: str = "") -> Iterator[str]:
        """Yield the functions and methods that ran. One that is defined inside a function counts as part of it."""
        for code in (constant for constant in outer.co_consts if type(constant) is CodeType):
            if code.co_name.startswith("<"):  # such as the scope of a definition's type parameters
                yield from self._ran(code, prefix)
            elif not code.co_flags & inspect.CO_OPTIMIZED:  # a class
                yield from self._ran(code, f"{prefix}{code.co_name}.")
            elif (code.co_filename, code.co_firstlineno, code.co_name) in self._started or self._has_run(code):
                yield prefix + code.co_name


def _state_of_database(path: str) -> object:
    """Return something that changes when SQLite writes to a database or to its log, which raises no audit event."""
    try:
        return os.stat(path).st_mtime_ns, os.path.getsize(f"{path}-wal") if os.path.exists(f"{path}-wal") else 0
    except (OSError, ValueError):
        return None


def _reader_of_call_counts() -> Callable[[CodeType], bool] | None:
    """Return a function that tells whether a code object has run, or None if this Python does not show that.

    Python 3.10 and 3.11 count each function's first calls, on any thread, to know when to optimise it. A profiling
    hook would slow the calls several times over, so that count is read instead. Its place is found by calling a
    function, and checked on another.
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


def _is_imported_by_library(frame: FrameType) -> bool:
    while "importlib" in (file := frame.f_code.co_filename) and is_standard(file) and frame.f_back:
        frame = frame.f_back
    is_library = is_standard(file) or "-packages" in file
    return is_library and not (file.startswith(PERFKIT_FOLDERS) or MACHINERY.search(file))
