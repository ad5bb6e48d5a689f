"""Every .cu file: compiled for real GPUs by NVRTC, and run on the host with its suite's own launch geometry."""

import ctypes
import importlib.metadata
import re
import shutil

import pytest

from helpers.cli import REPOSITORY, needs_compiler, perfkit, write

SUITES = REPOSITORY / "suites"
VARIANTS = {"gemm.cu": ["-DHALF"], "sparse.cu": ["-DDOUBLE"]}


def installed(distribution, pattern):
    try:
        return next(file.locate() for file in importlib.metadata.files(distribution) if re.search(pattern, file.name))
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"needs {distribution}")


def compile_with_nvrtc(source, *options):
    """The size of the machine code, and the compiler's log."""
    ctypes.CDLL(installed("nvidia-cuda-nvrtc", r"^libnvrtc-builtins\.so"))
    nvrtc = ctypes.CDLL(installed("nvidia-cuda-nvrtc", r"^libnvrtc\.so"))
    headers = installed("nvidia-cuda-runtime", r"^cuda_fp16\.h$").parent
    flags = [flag.encode() for flag in ("--std=c++17", f"-I{headers}", f"-I{SUITES / 'cuda'}", *options)]
    program, size, log = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.create_string_buffer(1 << 20)
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    nvrtc.nvrtcCompileProgram(program, len(flags), (ctypes.c_char_p * len(flags))(*flags))
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size))
    return size.value, log.value.decode()


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.slow
def test_every_source_compiles_without_a_warning(architecture):
    target = f"--gpu-architecture={architecture}"
    spin = re.search('_SPIN = """(.*?)"""', (REPOSITORY / "perfkit/worker/backends/cupy.py").read_text(), re.DOTALL)[1]
    builds = [(spin, "-DNONE")]
    builds += [(p.read_text(), flag) for p in SUITES.rglob("*.cu") for flag in ["-DNONE", *VARIANTS.get(p.name, [])]]
    builds.append(((REPOSITORY / "tests/gpu/chain.cu").read_text(), "-DNONE"))
    assert len(builds) >= 9
    for source, flag in builds:
        size, log = compile_with_nvrtc(source, target, flag)
        assert (size > 0, log) == (True, "")
    assert "error" in compile_with_nvrtc("__global__ void f() { nonsense; }", target)[1]


def smoke(suite, *flags):
    return perfkit("run", suite, "--smoke", "--format", "json", "-o", "r.json", "--force", *flags)


AWKWARD_SIZES = ("--param", "n=37", "--param", "rows=5", "--param", "width=300")
OUR_KERNELS = ("--candidate", "cuda-naive,cuda-tiled,cuda-kernel")


@needs_compiler
@pytest.mark.slow
def test_the_kernels_agree_with_numpy_at_sizes_that_are_no_multiple_of_a_tile(simulated_gpu):
    outcome = smoke("kernels", *AWKWARD_SIZES, *OUR_KERNELS, "-k", "gemm", "-k", "norm", "-k", "softmax")
    assert [row["status"] for row in outcome.json["rows"]] == ["ok"] * 8, outcome.err
    # One full block, and one that is not.
    outcome = smoke("kernels", "-k", "sp", "--param", "n=300", "--candidate", "cupy,cuda-kernel")
    assert [row["status"] for row in outcome.json["rows"]] == ["ok"] * 4, outcome.err


@needs_compiler
def test_gemm_takes_matrices_that_are_not_square(simulated_gpu):
    shutil.copytree(SUITES, "suites")
    suite = write("suites/s.toml", """
        helpers = ["launchers.py"]
        [benchmarks.gemm]
        candidates = "cupy"
        params.kernel = ["gemm_naive", "gemm_tiled"]
        inputs = { a = "rng.standard_normal((19, 45), 'float32')", b = "rng.standard_normal((45, 33), 'float32')" }
        setup = "call = launchers.gemm(cuda_kernel, kernel, a, b)"
        run = "call()"
        expect = "a @ b"
    """)  # fmt: skip
    assert smoke(suite).code == 0


@needs_compiler
@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("cuda/gemm.cu", "        __syncthreads();\n    }", "    }"),
        ("launchers.py", "-(-count // per_block)", "count // per_block"),
    ],
)
def test_a_missing_barrier_or_a_short_grid_is_caught(simulated_gpu, file, right, wrong):
    path = shutil.copytree(SUITES, write("x", "").with_name("suites")) / file
    assert right in path.read_text()
    path.write_text(path.read_text().replace(right, wrong))
    outcome = smoke("suites/kernels.toml", "-k", "gemm*float32*", "--param", "n=37", "--candidate", "cuda-tiled")
    assert outcome.json["rows"][0]["status"] == "wrong"


@pytest.mark.slow
@needs_compiler
def test_both_native_solvers_take_the_same_steps_as_numpy(simulated_gpu):
    # 19 × 19 needs two blocks, and more than 50 iterations.
    sizes = ("--param", "n=13", "--param", "grid=19", "--param", "scope=api", "-k", "dense", "-k", "*poisson*jacobi*")
    outcome = smoke("solvers", *sizes, "--candidate", "numpy,cupy,cuda-native-host,cuda-native-device")
    assert outcome.code == 0, outcome.err
    steps = {(row["case"], row["counters"]["iterations"], row["counters"]["matvecs"]) for row in outcome.json["rows"]}
    assert (len(outcome.json["rows"]), len(steps)) == (12, 3)
    assert max(iterations for _, iterations, _ in steps) > 50
