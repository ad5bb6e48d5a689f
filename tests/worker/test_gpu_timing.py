"""GPU timing through real workers, on a simulated asynchronous device."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from perfkit.protocol.specs import Program
from perfkit.worker.backends import Absent, open_backend

from helpers.cli import codes, measure, perfkit, said, write

QUICKLY = ("--blocks", 2, "--rounds", 2, "--warmup-time", "1ms")
LAUNCH = 5e-6  # as in absent_gpu/cupy


def on_gpu(benchmarks, candidates='"cupy"'):
    return measure(f"[defaults]\ncandidates = [{candidates}]\n[benchmarks]\n{benchmarks}", *QUICKLY)


@pytest.fixture
def nvml(monkeypatch):
    """One GPU that is known by its bus id, on a driver that lacks the newer queries."""

    def by_bus_id(bus_id):
        assert bus_id == "0000:17:00.0"
        return "ours"

    state = SimpleNamespace(mode=0, reasons=0x1, processes=[], clock=1980)
    library = SimpleNamespace(
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetCount=lambda: 1,
        nvmlDeviceGetHandleByIndex=lambda index: "another",
        nvmlDeviceGetHandleByPciBusId=by_bus_id,
        nvmlDeviceGetName=lambda handle: b"Simulated GPU",
        nvmlDeviceGetUUID=lambda handle: "GPU-1",
        nvmlDeviceGetComputeMode=lambda handle: state.mode,
        nvmlDeviceGetComputeRunningProcesses=lambda handle: state.processes,
        nvmlDeviceGetClockInfo=lambda handle, kind: {"ours": state.clock}[handle],
        nvmlDeviceGetTemperature=lambda handle, sensor: 81,
        nvmlDeviceGetCurrentClocksThrottleReasons=lambda handle: state.reasons,
    )
    monkeypatch.setitem(sys.modules, "pynvml", library)
    return state


def test_without_a_gpu_its_rows_are_skipped_and_asking_for_only_those_exits_2():
    outcome = perfkit("run", "quick", "-k", "softmax", "--candidate", "cupy", "--format", "json")
    assert (outcome.code, {row["status"] for row in outcome.json["rows"]}) == (2, {"skipped"})
    assert "cupy" in said(outcome.json["rows"][0])


TIMED = """
[candidates]
own = { extends = "cupy", device = "cuda:1", env.BUSY_DEVICE = 1, tf32 = true }
unfenced = { extends = "cupy", env.BUSY_DEVICE = 1 }
absent = { extends = "cupy", device = "cuda:7" }
[defaults]
candidates = ["cupy"]
[benchmarks]
after_queued_work = { before = "xp.work(0.01)", run = "xp.work(1e-3)" }
devices = { candidates = ["own", "unfenced", "absent"], run = "xp.work(1e-3)" }
launches = { run = "xp.work(1e-6)" }
held = { run = "xp.work(1e-6)", timer = "device" }
waits = { run = "xp.work(1e-4); xp.ones(1).get()[0]", timer = "device" }
aside = { run = "xp.work(1e-6); xp.work_on_another_stream(5e-4)", timer = "device" }
warm = { run = "xp.work(1e-3, when_cold=1e-3)" }
warm_events = { run = "xp.work(1e-3, when_cold=1e-3)", timer = "device" }
cold = { run = "xp.work(1e-3, when_cold=1e-3)", cache = "cold" }
cold_events = { run = "xp.work(1e-3, when_cold=1e-3)", cache = "cold", timer = "device" }
compiles = { params.n = [1, 2], run = "xp.compile_once('kernel'); xp.work(1e-3)" }
too_much = { run = "xp.allocate(2**40)" }
on_the_host = { run = "np.ones(3)" }
fits = { run = "xp.allocate(2**20); xp.allocate(2**22); xp.work(1e-3)", columns = "memory" }
sparse = { inputs.a = "__import__('scipy.sparse').sparse.eye(3).tocsr()", run = "xp.work(1e-3); a", expect = "a" }
"""


def test_timers_caches_and_memory_are_right_even_if_nvml_fails(simulated_gpu, nvml):
    class NVMLLibraryMismatchError(Exception):
        pass

    def mismatched(*arguments):
        raise NVMLLibraryMismatchError

    library = sys.modules["pynvml"]
    library.NVMLLibraryMismatchError = NVMLLibraryMismatchError
    library.nvmlDeviceGetComputeMode = mismatched
    library.nvmlDeviceGetName = lambda handle: b"\xf8".decode()
    outcome = measure(TIMED, "--blocks", 1, "--rounds", 4, "--warmup-time", "1ms")
    rows, shown = outcome.rows, perfkit("show", "result.json").out
    assert outcome.json["machine"]["gpus"] == [{"name": None, "driver": None, "memory": None}]

    # `unfenced` shows what a missing fence looks like on this device. Events leave out the gaps between launches.
    medians = {
        "after_queued_work": 1e-3, "devices/own": 1e-3, "devices/unfenced": LAUNCH, "launches": LAUNCH, "held": 1e-6,
        "waits": 1e-4 + LAUNCH, "warm": 1e-3, "warm_events": 1e-3, "cold": 2e-3, "cold_events": 2e-3,
    }  # fmt: skip
    assert {name: rows[name]["median"] for name in medians} == pytest.approx(medians, rel=0.02)
    assert [codes(rows[name]) for name in ("held", "waits", "aside")] == [[], ["synchronises"], ["other-streams"]]
    assert [rows[name]["dispatch"] for name in ("warm", "after_queued_work")] == pytest.approx([LAUNCH] * 2, rel=0.01)
    assert rows["warm"]["runtime"].items() >= {
        "gpu": "Simulated GPU", "compute_capability": "9.0", "l2_cache": 1000, "cuda_runtime": "13.0", "compiler": "NVRTC 13.0", "tf32": False,
    }.items()  # fmt: skip
    assert (rows["devices/own"]["runtime"]["tf32"], rows["devices/absent"]["status"]) == (True, "skipped")

    # Compiling is in the cold time of every case, and in no sample.
    for row in (rows["compiles[n=1]"], rows["compiles[n=2]"]):
        assert (row["cold"], row["max"]) == pytest.approx((0.501, 1e-3), rel=0.01)

    assert "Out of memory" in said(rows["too_much"])
    assert "the result is on cpu, but the candidate's device is cuda" in said(rows["on_the_host"])
    assert (rows["fits"]["device_memory"], rows["sparse"]["status"]) == (2**22, "ok")
    assert "dispatch" in shown and "4.00 MiB" in shown


def test_throttling_and_neighbours_become_notes_and_clocks_explain_separate_runs(simulated_gpu, nvml):
    suite = """a = { setup = "cost = float(open('cost').read())", run = "xp.work(cost)", timer = "device" }"""
    write("cost", "1e-3")
    idle = on_gpu(suite)
    assert (codes(idle.rows["a"]), idle.json["machine"]["gpus"]) == (
        [],
        [{"name": "Simulated GPU", "driver": None, "memory": None}],
    )
    Path("result.json").rename("base.json")
    write("cost", "1.3e-3")
    on_gpu(suite)
    assert perfkit("compare", "base.json", "result.json", "--format", "json").rows["a"]["verdict"] == "slower"
    nvml.reasons, nvml.processes, nvml.clock = 0x21, ["someone"], 1500
    hot = on_gpu(suite).rows["a"]
    assert (codes(hot), hot["samples"]) == (["gpu-throttled", "gpu-shared"], 4)
    assert "2 of 2 blocks by heat (software) (1500 MHz, 81 °C)" in said(hot)
    compared = perfkit("compare", "base.json", "result.json", "--format", "json").rows["a"]
    assert (compared["verdict"], "gpu-throttled" in codes(compared)) == ("inconclusive", True)


def test_an_exclusive_gpu_has_one_arm_at_a_time(simulated_gpu, nvml):
    nvml.mode = 3
    outcome = measure(
        """
        [candidates]
        one = { extends = "cupy" }
        two = { extends = "cupy" }
        [benchmarks.a]
        setup = "import fcntl; context = open('gpu', 'w'); fcntl.flock(context, fcntl.LOCK_EX | fcntl.LOCK_NB)"
        run = { one = "xp.work(1e-3)", two = "xp.work(2e-3)" }
        """,
        *QUICKLY,
    )
    row = outcome.rows["a/two"]
    assert (outcome.code, codes(row), row["ratio"]) == (0, ["exclusive-gpu"], pytest.approx(2, rel=0.01))
    assert json.loads(Path("result.json").read_text())["perfkit"]["blocks"]["a"][0]["rounds"] == "0 0 1 1"


def test_cases_share_a_context_that_is_reset_between_them_and_replaced_once_spoilt(simulated_gpu, monkeypatch):
    monkeypatch.setenv("CONTEXT_LOG", str(log := Path("contexts").resolve()))
    write("meddle.py", """
        import os, cupy
        def meddle():
            pool = cupy.get_default_memory_pool()
            assert (pool.limit, pool.held, hasattr(cupy.cuda.get_current_stream(), "ours")) == (0, 0, False)
            pool.set_limit(5), cupy.allocate(4), cupy.cuda.Stream().use()
            cupy.cuda.get_current_stream().ours = True
            with open("served", "a+") as file:
                print(os.getpid(), file=file)
                file.seek(0)
                return file.read().split().count(str(os.getpid()))
    """)  # fmt: skip
    outcome = measure(
        """
        [benchmarks.a]
        candidates = "cupy"
        params.n = [1, 2, 3, 4, 5]
        setup = "from meddle import meddle; cases_served = meddle()"
        run = "xp.spoil_context() if cases_served == 3 else xp.work(0.01)"
        """,
        *("--blocks", 1, "--rounds", 2),
    )
    assert [row["status"] for row in outcome.json["rows"]] == ["ok", "ok", "failed", "ok", "ok"]
    assert "cudaErrorIllegalAddress" in said(outcome.rows["a[n=3]"])
    # One to look for the device, one for each trial, and for the timed rows one before the failure and one after.
    assert len(log.read_text().split()) == 1 + 5 + 2


def test_a_reset_restores_torchs_switches_and_an_old_torch_is_skipped(monkeypatch):
    import torch

    backend = open_backend(Program("snippets", None, "torch"), torch.get_num_threads())
    torch.set_grad_enabled(False), torch.set_default_dtype(torch.float64), torch.set_default_device("meta")
    torch.backends.cuda.enable_flash_sdp(False), torch.set_autocast_enabled("cpu", True)
    torch.backends.cudnn.benchmark, torch.backends.fp32_precision = True, "tf32"
    backend.reset()
    made = torch.ones(2, 2, requires_grad=True) @ torch.ones(2, 2)
    assert (made.dtype, made.device.type, made.requires_grad) == (torch.float32, "cpu", True)
    assert (torch.backends.cuda.flash_sdp_enabled(), torch.backends.cudnn.benchmark) == (True, False)
    assert torch.backends.fp32_precision == "none"
    for version, reason in (("2.4.1+cu121", r"need torch 2\.5 or later"), ("2.10.0", "finds no CUDA device")):
        monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
        with pytest.raises(Absent, match=reason):
            open_backend(Program("snippets", None, "torch", "cuda"), torch.get_num_threads())


def test_tf32_is_recorded_as_torch_has_it():
    import torch

    from perfkit.worker.backends.torch import read_tf32, set_tf32

    for matmul, cudnn in ((True, False), (False, True)):
        set_tf32(matmul=matmul, cudnn=cudnn)
        assert read_tf32() == {"tf32": matmul, "tf32_convolution": cudnn}
        assert torch.backends.cuda.matmul.allow_tf32 is matmul
