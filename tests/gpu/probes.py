"""What the GPU libraries really do. Each probe runs in a process of its own, and prints JSON."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time

import cupy
import pynvml
import torch

from perfkit.machine.nvml import Watch, attempt
from perfkit.worker.backends import open_backend
from perfkit.worker.backends.torch import read_tf32, set_tf32
from perfkit.worker.protocol import Program

# As in timers.toml.
MATMUL, ADD = 3072, 2**26


def watch(backend):
    program = Program("snippets", None, backend=backend, device="cuda")
    return Watch(pynvml, open_backend(program, threads=1).identity())


def identity():
    by_torch, by_cupy = watch("torch").uuid, watch("cupy").uuid
    last = pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(pynvml.nvmlDeviceGetCount() - 1))
    return {"uuid": by_torch, "same": by_torch is not None and by_torch == by_cupy, "last_gpu": last}


def nvml():
    gpu = watch("torch")
    handle = pynvml.nvmlDeviceGetHandleByUUID(gpu.uuid)
    torch.ones(1, device="cuda").item()
    pids = attempt(lambda: [process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)])
    energies, end = set(), time.monotonic() + 1
    while time.monotonic() < end:
        energies.add(attempt(lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)))
    facts = {
        "exclusive": gpu.is_exclusive,
        "processes": gpu.count_processes(),
        "energy_steps_a_second": len(energies) - 1,
    }
    return gpu.read() | facts | {"our_pid_is_listed": pids and os.getpid() in pids}


def outcome(action):
    try:
        return str(action())
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:200]


def torch_settings():
    a = torch.randn(512, 512, device="cuda")
    exact, found = a.double() @ a.double(), {"torch": torch.__version__}
    for name, allowed in (("error_with_tf32", True), ("error_without_tf32", False)):
        set_tf32(allowed)
        found[name] = float((a @ a - exact).norm() / exact.norm())
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    found["our_reading_after_a_new_write"] = outcome(read_tf32)
    found["old_getter_after_a_new_write"] = outcome(lambda: torch.backends.cuda.matmul.allow_tf32)
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        found["flash_on_float32"] = outcome(
            lambda: torch.nn.functional.scaled_dot_product_attention(*[a[None, None]] * 3).shape
        )
    torch.use_deterministic_algorithms(True)
    found["deterministic_matmul"] = outcome(lambda: (a @ a).shape)
    return found


def contexts():
    x = torch.ones(2**20, device="cuda")

    def sample():
        start = time.perf_counter()
        x.add_(1)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    sample()
    free = torch.cuda.mem_get_info()[0]
    script = "import sys, torch\nfor _ in sys.stdin: print(torch.ones(2**20, device='cuda').sum().item(), flush=True)"
    first, later = [], []
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as other:
        for _ in range(30):
            print(file=other.stdin, flush=True)
            other.stdout.readline()
            first.append(sample())
            later.append(sample())
        context = free - torch.cuda.mem_get_info()[0]
    return {
        "first_sample": statistics.median(first),
        "second_sample": statistics.median(later),
        "context_bytes": context,
    }


def other_timers():
    """(benchmark, candidate, tool, seconds). do_bench flushes the cache before each call, and CuPy's does not."""
    import cupyx.profiler
    import triton.testing

    set_tf32(False)
    found = []
    for library, xp in (("torch-cuda", torch), ("cupy", cupy)):
        draw = (lambda *shape: torch.randn(*shape, device="cuda")) if xp is torch else cupy.random.randn
        a, x = (xp.asarray(draw(*shape), dtype=xp.float32) for shape in ((MATMUL, MATMUL), (ADD,)))
        for name, call in (("matmul", lambda a=a: a @ a), ("add", lambda x=x: x + x)):
            if xp is torch:
                seconds = triton.testing.do_bench(call, warmup=200, rep=500, return_mode="median") / 1000
                found.append((f"{name}_cold", library, "triton.testing.do_bench", seconds))
            else:
                seconds = statistics.median(cupyx.profiler.benchmark(call, n_repeat=300, n_warmup=100).gpu_times[0])
                found.append((name, library, "cupyx.profiler.benchmark", float(seconds)))
    return found


if __name__ == "__main__":
    pynvml.nvmlInit()
    with contextlib.redirect_stdout(sys.stderr):
        answer = globals()[sys.argv[1]]()
    print(json.dumps(answer))
