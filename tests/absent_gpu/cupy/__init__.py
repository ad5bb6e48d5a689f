"""A stand-in for an absent GPU, with as much of CuPy's interface as perfkit and its suites use.

Arrays are NumPy's. Kernels really run, through the host shim. Time is simulated: `work(seconds)` queues device time
and returns after LAUNCH, so a timer with a missing fence reads LAUNCH.
"""

import functools
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy

from .shim import HostKernel

__version__ = "simulated"

LAUNCH, FENCE, COMPILE, FLUSH = 5e-6, 1e-6, 0.5, 3e-3
L2_BYTES, MEMORY_BYTES = 1000, 2**18
# What `+` or `@` takes, and one `fmaf` of a kernel.
OPERATOR, STEP = 0.01, 1e-7


class _Timeline:
    now = 0.0
    busy_until = side_stream_until = 0.0
    cached = spoilt = False


def work(seconds, when_cold=0.0):
    if Stream.current.non_blocking:
        return work_on_another_stream(seconds)
    _Timeline.now += LAUNCH
    _Timeline.busy_until = max(_Timeline.now, _Timeline.busy_until) + seconds + when_cold * (not _Timeline.cached)
    _Timeline.cached |= bool(when_cold)
    return None


def device_seconds(call):
    """What the stand-ins for other timers report."""
    _wait_for(_Timeline.busy_until)
    start = _Timeline.now + LAUNCH
    call()
    return _Timeline.busy_until - start


def work_on_another_stream(seconds):
    _Timeline.side_stream_until = max(_Timeline.now, _Timeline.side_stream_until) + seconds


def spoil_context():
    """As after a kernel's illegal access: the launch succeeds, and every later wait in this process fails."""
    _Timeline.spoilt = True


def _wait_for(moment):
    _Timeline.now = max(_Timeline.now, moment) + FENCE


time.perf_counter = lambda: _Timeline.now
if _clock := sys.modules.get("_perfkit.worker.timing.clock"):
    _clock.now = _clock.cpu = time.perf_counter


@functools.cache
def _open_context(pid):
    """Once in a process. It takes CONTEXT_SECONDS of real time, and adds a line to the file CONTEXT_LOG."""
    time.sleep(float(os.environ.get("CONTEXT_SECONDS", "0")))
    if log := os.environ.get("CONTEXT_LOG"):
        with open(log, "a") as file:
            print(pid, file=file)


class Stream:
    def __init__(self, non_blocking=False):
        self.non_blocking = non_blocking

    def use(self):
        Stream.current = self

    def record(self):
        """The moment at which what is queued will be done stands for an event."""
        return max(_Timeline.now, _Timeline.side_stream_until if self.non_blocking else _Timeline.busy_until)

    def wait_event(self, moment):
        setattr(_Timeline, "side_stream_until" if self.non_blocking else "busy_until", max(self.record(), moment))

    def __enter__(self):
        self._previous, Stream.current = Stream.current, self

    def __exit__(self, *_):
        self._previous.use()


Stream().use()


class _Pool:
    limit = held = 0  # like CuPy's, it holds on to what was freed
    malloc = None

    def total_bytes(self):
        return self.held + bool(_Timeline.busy_until)  # work needs arrays

    def get_limit(self):
        return self.limit

    def set_limit(self, size):
        self.limit = size

    def free_all_blocks(self):
        self.held = 0


get_default_memory_pool, get_default_pinned_memory_pool = functools.cache(_Pool), functools.cache(_Pool)


class Device:
    compute_capability, pci_bus_id = "90", "0000:17:00.0"

    def __init__(self, id=0):
        self.id, self.attributes = id, {"L2CacheSize": L2_BYTES, "MultiProcessorCount": 1, "MaxThreadsPerBlock": 1}

    def use(self):
        _open_context(os.getpid())

    def synchronize(self):
        if _Timeline.spoilt:
            raise RuntimeError("cudaErrorIllegalAddress: an illegal memory access was encountered")
        if self.id == int(os.environ.get("BUSY_DEVICE", "0")):
            _wait_for(max(_Timeline.busy_until, _Timeline.side_stream_until))


class Event:
    def record(self):
        self.moment = _Timeline.busy_until = max(_Timeline.now, _Timeline.busy_until)

    @property
    def done(self):
        return self.moment <= _Timeline.now

    def synchronize(self):
        _wait_for(self.moment)


class MemoryHook:
    active = None

    def __enter__(self):
        MemoryHook.active = self

    def __exit__(self, *_):
        MemoryHook.active = None


def allocate(size):
    if size > 2**36:
        raise MemoryError(f"Out of memory allocating {size} bytes")
    get_default_memory_pool().held += size
    if MemoryHook.active:
        MemoryHook.active.malloc_postprocess(mem_size=size)
        MemoryHook.active.free_postprocess(mem_size=size)


class ndarray(numpy.ndarray):
    device = Device(0)
    _written_at = 0.0

    def __setitem__(self, key, value):
        self._earlier, self._written_at = numpy.array(self), Stream.current.record()
        super().__setitem__(key, value)

    def copy(self, order="C"):
        """A stream that gets here before another has made its assignment sees the earlier contents."""
        is_early = Stream.current.record() < self._written_at
        return _on_device(numpy.array(self._earlier if is_early else self, order=order))

    def get(self):
        _wait_for(_Timeline.busy_until)
        return numpy.array(self)

    def __add__(self, other):
        work(OPERATOR)
        return super().__add__(other)

    def __matmul__(self, other):
        work(OPERATOR)
        return super().__matmul__(other)

    def fill(self, value):
        work(FLUSH)
        _Timeline.cached = self.nbytes < L2_BYTES


def _on_device(value):
    if isinstance(value, tuple):
        return tuple(map(_on_device, value))
    return value.view(ndarray) if isinstance(value, numpy.ndarray) else value


def _lift(function):
    return lambda *arguments, **options: _on_device(function(*arguments, **options))


class _Lifted:
    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        found = getattr(self._module, name)
        return found if isinstance(found, type) or not callable(found) else _lift(found)


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(_Lifted(numpy), name)


def empty(shape, dtype=float):
    """Poisoned, so that an element that a kernel never writes shows."""
    return _on_device(numpy.full(shape, numpy.nan if numpy.dtype(dtype).kind == "f" else 99, dtype))


def compile_once(name):
    if "CUPY_CACHE_DIR" in os.environ and not (cached := Path(os.environ["CUPY_CACHE_DIR"], name)).exists():
        _Timeline.now += COMPILE
        cached.touch()


def RawKernel(code, name):
    assert "clock64" in code
    return lambda grid, block, arguments: work(int(arguments[0]) / 1.5e9)


def RawModule(code, options, name_expressions):
    def get_function(name):
        kernel = HostKernel(code, options, name)
        return lambda *launch, shared_mem=0: work(STEP * kernel(*launch))

    return SimpleNamespace(get_function=get_function)


asarray, linalg, random = _lift(numpy.array), _Lifted(numpy.linalg), SimpleNamespace(reset_states=lambda: None)
fft = SimpleNamespace(config=SimpleNamespace(clear_plan_cache=lambda: None))
cuda = SimpleNamespace(
    Stream=Stream,
    ExternalStream=lambda address: Stream(),
    get_current_stream=lambda: Stream.current,
    set_allocator=lambda allocator: None,
    set_pinned_memory_allocator=lambda allocator: None,
    Device=Device,
    Event=Event,
    MemoryHook=MemoryHook,
    get_elapsed_time=lambda start, stop: (stop.moment - start.moment) * 1000,
    nvrtc=SimpleNamespace(getVersion=lambda: (13, 0)),
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 2,
        getDeviceProperties=lambda index: {"name": b"Simulated GPU"},
        memGetInfo=lambda: (MEMORY_BYTES, MEMORY_BYTES),
        runtimeGetVersion=lambda: 13000,
    ),
)
