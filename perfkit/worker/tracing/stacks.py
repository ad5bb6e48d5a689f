"""Seeing native functions, by having py-spy take samples of this process's stack."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from ...protocol.profiles import FunctionTime
from ..observing.probes import prctl

_PR_SET_PTRACER = 0x59616D61
_RATE = 500
_FRAME = re.compile(r"(.*?) \((?!anonymous )(.*?)(?::(\d+))?\)")
# What compilers add to a function's name, and change from one build to the next.
_DECORATION = re.compile(r"::h[0-9a-f]{16}|\.(llvm|constprop|isra|part|lto_priv)\.\d+")
_REFUSED = (
    "py-spy may not attach to the worker. In a container add the capability SYS_PTRACE; otherwise lower the sysctl "
    "kernel.yama.ptrace_scope to 1"
)

_Frame = tuple[str, str, int]  # the file, the function and the line


@contextlib.contextmanager
def sampling(py_spy: str) -> Iterator[list[str]]:
    """Sample this process, and yield a list that afterwards has each stack's frames and how often it was seen."""
    prctl(_PR_SET_PTRACER, os.getpid())  # by default, a process may trace only its own descendants
    stacks: list[str] = []
    with tempfile.NamedTemporaryFile("r", errors="replace") as output:
        options = f"--pid={os.getpid()} --rate={_RATE} --native --idle --function --full-filenames --format=raw"
        command = [py_spy, "record", *options.split(), "--output", output.name]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as sampler:
            assert sampler.stdout
            # On this process's CPU it would get its turn mostly at system calls, and see little else.
            with contextlib.suppress(OSError):
                os.sched_setaffinity(sampler.pid, set(range(os.cpu_count() or 1)) - os.sched_getaffinity(0))
            said = ""
            while "Sampling process" not in said:
                if not (line := sampler.stdout.readline()):
                    is_refused = re.search("(?i)permission denied|not permitted", said)
                    raise RuntimeError(_REFUSED if is_refused else f"py-spy failed: {' '.join(said.split())[:300]}")
                said += line
            try:
                yield stacks
            finally:
                sampler.send_signal(signal.SIGINT)
                sampler.communicate()
        stacks += output.read().splitlines()


def by_function(stacks: list[str], entry: str, seconds: float) -> list[FunctionTime]:
    """Divide the seconds of a call among the functions that ran inside the one named `entry`."""
    own: Counter[tuple[str, str]] = Counter()
    inner: defaultdict[tuple[str, str], Counter[tuple[str, str]]] = defaultdict(Counter)
    lines: dict[tuple[str, str], int] = {}
    for stack, _, count in (line.rpartition(" ") for line in stacks):
        frames = [_identify(frame) for frame in map(_FRAME.fullmatch, re.split(r"(?<=\));", stack)) if frame]
        start = next((n for n, (_, function, _) in enumerate(frames) if function.endswith(entry)), None)
        if start is None:
            continue
        lines |= {(file, function): line for file, function, line in frames[start:]}
        path = list(dict.fromkeys(frame[:2] for frame in frames[start:]))  # recursion counts once
        own[frames[-1][:2]] += int(count)
        for caller, callee in pairwise(path):
            inner[caller][callee] += int(count)
    if not own:
        raise RuntimeError("py-spy saw none of the timed calls; a later version of it may know this Python")
    each, places = seconds / own.total(), {function: place for place, function in enumerate(lines)}
    profile = []
    for function, line in lines.items():
        callees = [(places[callee], count * each, 0.0, 0.0) for callee, count in inner[function].items()]
        total = own[function] + inner[function].total()
        profile.append(FunctionTime(*function, line, 0, own[function] * each, total * each, callees))
    return profile


def _identify(frame: re.Match[str]) -> _Frame:
    """Return a frame's file, function and line. Without symbols, the function is named after its library."""
    function, file, line = frame.groups()
    name = f"<{os.path.basename(file)}>" if function.startswith("0x") else _DECORATION.sub("", function)
    return file, name, int(line or 0)
