"""check.py itself, on the simulated device. This takes half a minute, so only `.ci/run` asks for it."""

import os
import subprocess
import sys
from pathlib import Path

from helpers.cli import REPOSITORY, needs_compiler, write


@needs_compiler
def test_the_checks_for_real_hardware_all_pass_on_the_simulated_device(simulated_gpu, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY / "tests/absent_gpu/tools"), prepend=os.pathsep)
    write("../small.toml", """
        budget = "1s"
        [benchmarks]
        add = { candidates = "cupy", inputs.a = "rng.random(8)", run = "a + a", expect = "2 * a" }
    """)  # fmt: skip
    flags = ["-o", "report.md", "--libraries", "cupy", "--suites", "../small.toml"]
    done = subprocess.run([sys.executable, REPOSITORY / "tests/gpu/check.py", *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (os.listdir(), Path("report.md").read_text()) == (["report.md"], done.stdout)
    assert done.stdout.split()[-4:] == ["28", "passed,", "2", "recorded"]
