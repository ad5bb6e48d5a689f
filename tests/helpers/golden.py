"""The fixed inputs under `golden/`, and the list of commands."""

import contextlib
import hashlib
import importlib.metadata
import json
import os
import platform
import shutil
from pathlib import Path

import perfkit as api
from perfkit.cli.app import COMMANDS, command_group

from helpers.cli import REPOSITORY, write

GOLDEN = REPOSITORY / "tests/golden"


def commands(command=None, path=()):
    """Every command and group, by the words that reach it."""
    command = command or command_group(*COMMANDS)
    found = {path: command}
    for name, child in getattr(command, "commands", {}).items():
        found |= commands(child, (*path, name))
    return found


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


FINGERPRINT = []


def install_calibration():
    """Store the fixed calibration under the key of this machine and stack."""
    if not FINGERPRINT:
        suite = write("probe.toml", "benchmarks.nothing.run = 'None'")
        FINGERPRINT.append(api.run(suite, smoke=True).machine["fingerprint"])
    libraries = {"python": f"{platform.python_implementation()} {platform.python_version()}"}
    for name in ("numpy", "scipy", "torch", "cupy", "cupy-cuda12x", "cupy-cuda13x"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            libraries[name.partition("-")[0]] = importlib.metadata.version(name)
    body = json.loads((GOLDEN / "inputs/calibration.json").read_text())
    body["key"] = {"fingerprint": FINGERPRINT[0], "libraries": libraries, "threads": 1}
    path = Path(os.environ["PERFKIT_CACHE_DIR"], "calibrations", f"{FINGERPRINT[0]}-{digest(libraries)[:8]}-1.json")
    write(path, json.dumps({"format": 1, "checksum": digest(body), "calibration": body}))


def copy_inputs():
    """Into the current folder, so that no report holds a path."""
    shutil.copytree(GOLDEN / "inputs", ".", dirs_exist_ok=True)
    shutil.copytree(REPOSITORY / "tests/fixtures/format-1", "format-1")
