"""What the GPU libraries really do. Each probe runs in a process of its own: `probes.py ANSWER_FILE NAME LIBRARY`."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pynvml
import workloads

import perfkit
from perfkit.processes.nvml import Watch, attempt
from perfkit.protocol.specs import Program
from perfkit.worker.backends import Absent, open_backend
from perfkit.worker.timing.clock import cpu_step

OPERATIONS = ("matmul", "add")


def backend_of(library):
    return open_backend(Program("snippets", None, backend=library, device="cuda"), threads=1)


def seconds_of(action):
    start = time.monotonic()
    action()
    return round(time.monotonic() - start, 4)


def context(library):
    """What a new process pays before its first call, and what a shared one pays between two cases."""
    import numpy as np

    def first_use():
        backend = backend_of(library)
        backend.to_device(np.ones(1, "float32"))
        backend.synchronise()

    imported = seconds_of(lambda: __import__(library))
    return {"import": imported, "context": seconds_of(first_use), "reset": seconds_of(backend_of(library).reset)}


def nvml(library):
    backend = backend_of(library)
    backend.synchronise()
    pynvml.nvmlInit()
    gpu = Watch(pynvml, backend.identity())
    handle = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
    pids = attempt(lambda: [process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)])
    last = pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(pynvml.nvmlDeviceGetCount() - 1))
    facts = {"uuid": gpu.uuid, "last_gpu": last, "exclusive": gpu.is_exclusive, "processes": gpu.count_processes()}
    return gpu.read() | facts | {"our_pid_is_listed": pids and os.getpid() in pids}


def outcome(action):
    try:
        return str(action())
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:200]


def torch_settings(library):
    backend = backend_of(library)
    torch = backend.xp
    from perfkit.worker.backends.torch import read_tf32, set_tf32

    a = torch.randn(512, 512, device="cuda")
    exact, found = a.double() @ a.double(), {"torch": torch.__version__}

    def error():
        return float((a @ a - exact).norm() / exact.norm())

    set_tf32(matmul=True, cudnn=True)
    found["error_with_tf32"] = error()
    backend.reset()
    found["error_without_tf32"] = error()
    outcome(lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"))
    found["our_reading_after_a_new_write"] = outcome(read_tf32)
    found["old_getter_after_a_new_write"] = outcome(lambda: torch.backends.cuda.matmul.allow_tf32)
    backend.reset()
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        found["flash_on_float32"] = outcome(
            lambda: torch.nn.functional.scaled_dot_product_attention(*[a[None, None]] * 3).shape
        )
    torch.use_deterministic_algorithms(True)
    found["deterministic_matmul"] = outcome(lambda: (a @ a).shape)
    return found


def sampler(library):
    backend = backend_of(library)
    call = workloads.operation(backend.xp, "add")

    def sample():
        start = time.perf_counter()
        call()
        backend.synchronise()
        return time.perf_counter() - start

    return sample


def neighbour(library):
    sample = sampler(library)
    for _ in sys.stdin:
        print(sample(), flush=True)


def switching(library):
    """A sample just after another process had the GPU, and the one after it."""
    sample, first, second = sampler(library), [], []
    command = [sys.executable, __file__, os.devnull, "neighbour", library]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
        for _ in range(30):
            print(file=other.stdin, flush=True)
            float(other.stdout.readline())
            first.append(sample())
            second.append(sample())
    return {"first_sample": statistics.median(first), "second_sample": statistics.median(second)}


def timeit(library):
    """A function that holds arrays on the GPU, as one in a notebook does."""
    (row,) = perfkit.timeit(workloads.operation(backend_of(library).xp, "matmul"), blocks=1, rounds=4).rows
    return {key: row[key] for key in ("status", "device", "median", "notes")} | {"step_of_cpu_clock": cpu_step()}


def by_operation(library, timer):
    xp = backend_of(library).xp
    return {name: float(timer(workloads.operation(xp, name))) for name in OPERATIONS}


def do_bench(library):
    """It flushes the cache before each call, and gives milliseconds."""
    from triton.testing import do_bench

    return by_operation(library, lambda call: do_bench(call, warmup=200, rep=500, return_mode="median") / 1000)


def cupyx_benchmark(library):
    """It leaves the cache warm."""
    from cupyx.profiler import benchmark

    return by_operation(library, lambda call: statistics.median(benchmark(call, n_repeat=300).gpu_times[0]))


def nvbench(library):
    """Its main measurement flushes the cache before each call. It writes its own file, which perfkit can read."""
    from cuda import bench

    from perfkit.results.readers.nvbench import read

    cupy = backend_of(library).xp

    def timed(state):
        with cupy.cuda.ExternalStream(state.get_stream().addressof()):
            call = workloads.operation(cupy, state.get_string("name"))
            call()  # compiling would wait for a stream that nvbench holds
            state.exec(lambda launch: call(), batched=False)

    bench.register(timed).add_string_axis("name", list(OPERATIONS))
    path = Path(sys.argv[1]).with_suffix(".nvbench.json")
    bench.run_all_benchmarks(["nvbench", "--device", "0", "--timeout", "3", "--json", str(path)])
    summaries = (row.summary() for row in read(json.loads(path.read_text())).rows)
    return {name: summary.median or summary.mean for name, summary in zip(OPERATIONS, summaries, strict=True)}


if __name__ == "__main__":
    try:
        answer = globals()[sys.argv[2]](sys.argv[3])
    except (Absent, ModuleNotFoundError) as error:
        answer = {"absent": str(error)}
    Path(sys.argv[1]).write_text(json.dumps(answer))
