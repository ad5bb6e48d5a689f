"""A worker that answers perfkit's requests inside the test's own process, on a clock that only the test moves.

It is for tests of what perfkit decides: schedules, budgets, gates, CI, bisect and history. Ask for the fixture
`fake_workers`, and write the project as for a real run. A benchmark's snippets and the side's small modules say what a
case does: `clock.spend(seconds)` is its cost, the value of `run` is its output, an exception fails it, and a cost
beyond the timeout is a hang. Nothing else takes any time, and nothing about memory, threads, inputs or checks is
observed.
"""

import ast
import builtins
import importlib.util
import os
import platform
import types
from pathlib import Path

import numpy

from perfkit.processes.workers import Worker
from perfkit.protocol import messages
from perfkit.protocol.draws import Outcome

# What each request takes beside the benchmark's own time, so that even a run of empty calls moves the clock.
_REQUEST_SECONDS = 1e-4
_LEAST_CALL_SECONDS = 1e-7


class FakeMachine:
    """What the fake workers of one test share."""

    def __init__(self):
        self.now = 0.0
        self.control_seconds = 1e-3  # A test raises this to make the machine look slow.
        self.outputs = {}

    def spend(self, seconds):
        self.now += seconds

    def install(self, monkeypatch):
        def start(_pool, wanted, **_):
            worker = FakeWorker(_Process(self))
            worker.timeout = wanted.timeout
            worker.ask(wanted.job)
            return worker

        monkeypatch.setattr("time.perf_counter", lambda: self.now)
        monkeypatch.setattr("perfkit.processes.pool.Pool.start", start)
        monkeypatch.setattr("perfkit.processes.pool.Pool.prepare", lambda *_: None)


class FakeWorker(Worker):
    """The parent's real handle, with no process to signal behind it."""

    def __init__(self, process):
        super().__init__(os.getpid(), None, Path(os.devnull), lambda: None)
        self.channel = process

    def freeze(self):
        pass

    thaw = kill = freeze

    def close(self):
        self._closed = True


class _Modules:
    """The modules of one side, which are kept out of `sys.modules` so that each worker has its own."""

    def __init__(self, place, machine):
        self._folders = [Path(folder) for folder in (*place.import_paths, place.root, place.here) if folder]
        self.loaded = {"clock": types.SimpleNamespace(spend=machine.spend)}
        self.builtins = vars(builtins) | {"__import__": self._import}
        self.files = []

    def load(self, name):
        if name not in self.loaded:
            stem = name.replace(".", "/")
            paths = (folder / f"{stem}{ending}" for folder in self._folders for ending in (".py", "/__init__.py"))
            if not (path := next(filter(Path.exists, paths), None)):
                return None
            module = self.loaded[name] = types.ModuleType(name)
            package = name if path.stem == "__init__" else name.rpartition(".")[0]
            vars(module).update(__builtins__=self.builtins, __package__=package, __file__=str(path))
            self.files.append(path)
            exec(compile(path.read_text(), path, "exec"), vars(module))
            if "." in name:
                parent, _, own = name.rpartition(".")
                setattr(self.load(parent), own, module)
        return self.loaded[name]

    def _import(self, name, scope=None, _locals=None, names=(), level=0):
        name = importlib.util.resolve_name("." * level + name, scope.get("__package__"))
        if not (top := self.load(name.partition(".")[0])):
            return __import__(name, fromlist=names)
        module = self.load(name)
        return module if names else top


class _Process:
    """The other end of a worker's channel. The method `on_NAME` answers the request of that name."""

    def __init__(self, machine):
        self._machine = machine

    @property
    def connection(self):
        return self

    def settimeout(self, seconds):
        self._timeout = seconds

    def send(self, request, _descriptors=None):
        answer = getattr(self, f"on_{type(request).__name__}")
        start = self._machine.now
        self._machine.spend(_REQUEST_SECONDS)
        try:
            self._reply = answer(request)
        except _BenchmarkFailed as failure:
            self._reply = messages.Failure("failed", str(failure), None, self._loaded(), None, {})
        # The time passes only while the parent waits, which it stops doing at the benchmark's timeout.
        self._ready_at, self._machine.now = self._machine.now, start

    def receive(self):
        self._machine.now += min(max(0, self._ready_at - self._machine.now), self._timeout)
        if self._machine.now < self._ready_at - 1e-9:
            raise TimeoutError
        return self._reply

    def _execute(self, snippet):
        """Run a snippet, and return the value of its last line."""
        *statements, last = ast.parse(snippet.text).body
        value = last.value if isinstance(last, ast.Expr) else ast.Constant(None, lineno=1, col_offset=0)
        statements += [] if isinstance(last, ast.Expr) else [last]
        try:
            exec(compile(ast.Module(statements, []), snippet.key, "exec"), self._names)
            return eval(compile(ast.Expression(value), snippet.key, "eval"), self._names)
        except Exception as error:
            raise _BenchmarkFailed(f"{snippet.key}: {type(error).__name__}: {error}") from error

    def _call(self):
        """Return the value of one call, and its time."""
        start = self._machine.now
        value = self._execute(self._job.program.spec.run)
        return value, max(_LEAST_CALL_SECONDS, round(self._machine.now - start, 12))

    def _loaded(self):
        place = self._job.place
        helpers = [name for name in place.helpers if Path(place.here, name) in self._modules.files]
        own = [os.path.relpath(path, place.root) for path in self._modules.files if place.root]
        return messages.Loaded(own_modules=[name for name in own if name not in helpers], helpers=helpers)

    def on_Open(self, job):
        self._job, self._modules = job, _Modules(job.place, self._machine)

    def on_SetUp(self, _):
        spec, start = self._job.program.spec, self._machine.now
        self._names = {"__builtins__": self._modules.builtins, "clock": self._modules.load("clock"), **spec.params}
        for snippet in spec.setup:
            self._execute(snippet)
        return messages.CallStyle(), self._machine.now - start

    def on_Check(self, request):
        output, seconds = self._call()
        outputs, case, spec = self._machine.outputs, self._job.folder, self._job.program.spec
        reference = request.rules.reference if request.rules else None
        expected = output if reference is None else outputs[case, reference]
        outputs[case, self._job.arm] = output
        differs = None if output == expected else f"result is {output!r}, not {expected!r}"
        work = {name: self._execute(snippet) for name, snippet in spec.work.items()}
        return messages.Checked(seconds, differs, description=messages.Description(work=work), is_self_contained=True)

    def on_Observe(self, request):
        cost = self._call()[1]
        soak = messages.Soak(request.soak, max(1, int(request.soak / cost))) if request.soak else None
        self._machine.spend(request.soak)
        return messages.Calls(cost, soak), {}

    def on_Describe(self, _):
        python = f"{platform.python_implementation()} {platform.python_version()}"
        modules = self._modules.loaded | {"numpy": numpy}
        versions = {name: module.__version__ for name, module in modules.items() if hasattr(module, "__version__")}
        software = messages.Software(python, versions, [], {}, {}, [])
        return messages.Described(software, self._loaded(), {}, [], [])

    def on_FirstCall(self, _):
        self._call()

    def on_StartSampling(self, request):
        self._sampling, self._samples = request, []

    def on_TakeSample(self, _):
        seconds = self._call()[1]
        self._machine.spend(seconds * (self._sampling.loops - 1))
        self._samples.append(seconds)
        return messages.Sample(seconds)

    def on_FinishSampling(self, _):
        warmups, values = self._samples[: self._sampling.warmups], self._samples[self._sampling.warmups :]
        return messages.Sampled(values, warmups, {}, {}, 0.0, None, True, {}, self._loaded())

    def on_TimeControls(self, _):
        return {"interpreter": self._machine.control_seconds}

    def on_Trace(self, _):
        return messages.Footprint(doubts=["a fake worker does not trace what ran"])

    def on_TryDraw(self, _):
        return Outcome()

    def on_Probe(self, _):
        return messages.Device()

    def on_TearDown(self, _):
        return None


class _BenchmarkFailed(Exception):
    """The benchmark's own code raised an exception. Any other exception is a fault of the test."""
