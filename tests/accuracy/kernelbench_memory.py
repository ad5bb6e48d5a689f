"""Check the memory estimate against KernelBench's own tasks: `kernelbench_memory.py KernelBench/level1 [TASK...]`.

It prints the tasks that need the most on a GPU, and then the estimate beside the measured peak for some shrunk tasks
on the CPU. It exits 1 if a task does not fit an 80 GB card, or if an estimate is far from its peak.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import psutil

from perfkit.worker.workloads.kernelbench import Implementation

GIB = 2**30
# An 80 GB card has 79 GiB or more, and each of two processes needs some for its context.
CARD = 77 * GIB
AGREEMENT = 0.8, 1.25  # of the estimate over the peak
# By a task's number: constants that make its tensors about 64 to 128 MiB.
SHRUNK = {
    19: {"batch_size": 64},  # ReLU, with a result as large as its input
    47: {"batch_size": 2},  # a sum, with a small result
    7: {"M": 5632, "N": 5632},  # a product, with small inputs
    88: {"batch_size": 2048},  # GELU, with intermediate tensors
    94: {"batch_size": 512},  # a loss, with two inputs
    63: {"batch_size": 1, "height": 192},  # a convolution
    36: {"batch_size": 1},  # RMSNorm
}


def needs(task, params, on_gpu):
    workload = Implementation(
        SimpleNamespace(program=SimpleNamespace(spec=SimpleNamespace(path=str(task), params=params)))
    )
    workload.load_task()
    return workload.sizes().needs(2, on_gpu=on_gpu)


def total_bytes(processes, file, key):
    total = 0
    for process in processes:
        with contextlib.suppress(OSError, IndexError):
            total += 1024 * int(Path(f"/proc/{process.pid}/{file}").read_text().split(key)[1].split()[0])
    return total


def measured_peak(task, params):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "same.py").write_text("ModelNew = Model")
        command = [sys.executable, "-m", "perfkit", "run", f"kernelbench:{task}", "--solution=same.py"]
        command += [
            "--blocks=1",
            "--rounds=3",
            "--soak=0",
            *(f"--param={key}={value}" for key, value in params.items()),
        ]
        variables = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        run, peak = (
            psutil.Popen(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
            0,
        )
        highest = {}
        while run.poll() is None:
            # Mapped files are left out, since the system can drop them. Counting the pages that forks share only
            # once is slow, so it is done only when a set of processes has reached a new high.
            workers = tuple(run.children(recursive=True))
            if (resident := total_bytes(workers, "status", "RssAnon:")) > highest.get(workers, 0):
                highest[workers], peak = resident, max(peak, total_bytes(workers, "smaps_rollup", "Pss_Anon:"))
            time.sleep(0.01)
        assert run.returncode == 0, f"{task.name} did not pass"
    return peak


def main():
    tasks = {int(path.name.partition("_")[0]): path.resolve() for path in Path(sys.argv[1]).glob("*.py")}
    full_size = sorted(((*needs(task, {}, on_gpu=True)[::-1], task.stem) for task in tasks.values()), reverse=True)
    for gpu, host, name in full_size[:8]:
        print(f"{name}: {gpu / GIB:.1f} GiB on the GPU, {host / GIB:.1f} GiB on the host")
    fitting = sum(gpu <= CARD for gpu, _, _ in full_size)
    print(f"{fitting} of {len(tasks)} tasks fit an 80 GB card with one solution", flush=True)
    ratios, without_tensors = [], measured_peak(tasks[19], {"batch_size": 1, "dim": 2**17})
    for number in map(int, sys.argv[2:] or SHRUNK):
        task, params = tasks[number], SHRUNK[number]
        estimate, peak = needs(task, params, on_gpu=False)[0], measured_peak(task, params) - without_tensors
        ratios.append(estimate / peak)
        print(f"{task.stem}: estimated {estimate / GIB:.2f} GiB, measured {peak / GIB:.2f} GiB", flush=True)
    return int(fitting < len(tasks) or not all(AGREEMENT[0] <= ratio <= AGREEMENT[1] for ratio in ratios))


if __name__ == "__main__":
    sys.exit(main())
