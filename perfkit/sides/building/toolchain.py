"""Everything outside a tree that can change what a build makes of it."""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator

from perfkit.processes.identity import identify
from perfkit.processes.interpreters import Interpreter
from perfkit.sides.packages import installed_in

# A build may read any variable, so every one counts but these, which tell one terminal or job from the next.
INCIDENTAL = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|DISPLAY|WINDOWID|STY|HOSTNAME|TMPDIR|TE?MP|(NO_|FORCE_|LS_)COLORS?|COLORTERM"
    r"|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|PYTEST_CURRENT_TEST|PS\d|TERM|TMUX"
    r"|(TERM|TMUX|ITERM|KITTY|WT|VSCODE|SSH|GPG|DBUS|XDG_SESSION|PERFKIT)_.*"
    r"|(GITHUB|ACTIONS|RUNNER|CI|GITLAB|BUILDKITE|CIRCLE|SLURMD?|PBS)_.*"
)
_TOOLS = (
    "cc", "c++", "gcc", "g++", "clang", "clang++", "cl", "gfortran", "nvcc", "rustc", "cargo", "go", "as", "ld",
    "make", "cmake", "meson", "ninja", "cython",
)  # fmt: skip
# These may only launch a compiler that is chosen elsewhere, as with ccache, Xcode and rustup.
_LAUNCHERS = ("cc", "rustc")
_NAMES_A_TOOL = re.compile(r"CC|CXX|CPP|FC|F77|F90|LD|LDSHARED|AR|NVCC|CUDACXX|RUSTC(_WRAPPER)?")


def describe(command: str, python: Interpreter, *, compiles: bool) -> list[object]:
    environment = dict(os.environ)
    named = set(re.findall(r"\w+", command))
    variables = {name: value for name, value in environment.items() if name in named or not INCIDENTAL.fullmatch(name)}
    tools = [value for name, value in sorted(variables.items()) if _NAMES_A_TOOL.fullmatch(name)]
    words = dict.fromkeys([*_TOOLS, *re.findall(r"[\w./\\+:~-]+", " ".join([os.path.expandvars(command), *tools]))])
    # Such as Cython, or NumPy with its headers. The names of these folders hold the versions. An installed copy of the
    # project itself may have another version at each commit, and is no part of its build.
    packages = sorted(one.info.name for one in installed_in(python.package_folders).values() if not one.source_folder)
    facts: list[object] = [command, sorted(variables.items()), python.path, python.description, packages]
    if compiles or command:
        machine = identify()
        facts += [list(_stamps(list(words), environment.get("PATH", os.defpath)))]
        facts += [_version(name, environment) for name in _LAUNCHERS]
        facts += [
            machine["cpu"],
            machine["cpu_generation"],
            machine["gpus"] and machine["fingerprint"],
        ]  # -march=native
    return facts


def _stamps(words: list[str], path: str) -> Iterator[tuple[str, int, int]]:
    """Yield the path, size and date of each program or script outside the tree that these words name."""
    for word in map(os.path.expanduser, words):
        if os.path.isabs(word):
            found = word if word.endswith((".py", ".sh", ".mk", ".cmake")) else shutil.which(word)
        else:
            found = None if os.path.dirname(word) else shutil.which(word, path=path)
        if found and os.path.isfile(found):
            status = os.stat(found)
            yield os.path.realpath(found), status.st_size, status.st_mtime_ns


def _version(program: str, environment: dict[str, str]) -> bytes | None:
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        command = [program, "--version"]
        return subprocess.run(
            command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        ).stdout
    return None
