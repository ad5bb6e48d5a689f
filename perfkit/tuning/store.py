"""Calibrations in the user's cache folder, one for each machine, software stack and thread count."""

import contextlib
import hashlib
import importlib.metadata
import json
import sys
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from perfkit._cache import cache_folder, writable_store
from perfkit._errors import PerfkitError
from perfkit._files import claim_output, read_text, write_atomically
from perfkit.processes.identity import identify
from perfkit.processes.interpreters import examine, project_python
from perfkit.protocol.specs import python_name
from perfkit.results.machines import unlike_hardware
from perfkit.results.model import Roof
from perfkit.tuning.model import Calibration, Key

FORMAT = 1
_MAX_BYTES = 16 << 20
_LIBRARIES = ("numpy", "scipy", "torch", "cupy")
# CuPy is also distributed under these names.
_CUPY_WHEELS = ("cupy-cuda12x", "cupy-cuda13x")


def installed_versions(names: Iterable[str], python: str | None = None) -> dict[str, str]:
    """Return the versions of Python and of these distributions, by default where the benchmarks run.

    Nothing is imported, and a distribution that is not installed is left out.
    """
    folders, versions = sys.path, {"python": python_name()}
    if (python := python or project_python()) != sys.executable:
        other = examine(python)
        folders, versions = list(other.folders), {"python": python_name(other.description)}
    for name in names:
        if found := next(iter(importlib.metadata.distributions(name=name, path=folders)), None):
            versions[name] = found.version
    return versions


def current_key(threads: int, python: str | None = None) -> Key:
    versions = installed_versions([*_LIBRARIES, *_CUPY_WHEELS], python)
    libraries = {name.partition("-")[0]: version for name, version in versions.items()}
    return Key(identify()["fingerprint"], libraries, threads)


def _folder() -> Path:
    return cache_folder() / "calibrations"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def path_for(key: Key) -> Path:
    return _folder() / f"{key.fingerprint}-{_digest(key.libraries)[:8]}-{key.threads}.json"


def claim(key: Key) -> None:
    writable_store("calibrations")
    claim_output(path_for(key), overwrite=True)


def save(calibration: Calibration) -> Path:
    path, body = path_for(calibration.key), asdict(calibration)
    claim(calibration.key)
    write_atomically(
        path, json.dumps({"format": FORMAT, "checksum": _digest(body), "calibration": body}, allow_nan=False)
    )
    return path


def read(path: Path) -> Calibration:
    try:
        document = json.loads(read_text(path, _MAX_BYTES))
        if document["format"] > FORMAT:
            raise PerfkitError(f"{path}: calibration format {document['format']} is newer than this perfkit reads")
        if document["checksum"] == _digest(document["calibration"]):
            return TypeAdapter(Calibration).validate_python(document["calibration"])
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise PerfkitError(f"{path}: this calibration is damaged", "run `perfkit calibrate` again")


def load(threads: int, python: str | None = None) -> Calibration:
    """Return the calibration for this machine and stack, or raise an error that says how the nearest one differs."""
    key = current_key(threads, python)
    if (own := path_for(key)).exists() and (calibration := read(own)).key == key:
        return calibration
    others = []
    for path in _folder().glob("*.json"):
        with contextlib.suppress(PerfkitError):
            others.append(read(path))
    hint = "run `perfkit calibrate" + (f" --threads {threads}`" if threads != 1 else "`")
    if not others:
        raise PerfkitError("this machine has no calibration", hint)
    differences = min((_differences(other, key) for other in others), key=len)
    raise PerfkitError(f"the stored calibration is for another machine or stack ({'; '.join(differences)})", hint)


def load_or_reason(threads: int, python: str | None = None) -> Calibration | str:
    try:
        return load(threads, python)
    except PerfkitError as error:
        return str(error)


def _differences(stored: Calibration, key: Key) -> list[str]:
    old, now = ({**k.libraries, "threads": k.threads} for k in (stored.key, key))
    found = [
        f"{name} {old.get(name, 'absent')} → {now.get(name, 'absent')}"
        for name in old | now
        if old.get(name) != now.get(name)
    ]
    if stored.key.fingerprint != key.fingerprint:
        unlike = unlike_hardware(stored.machine, identify(), with_gpus=True) or ["fingerprint"]
        found.insert(0, f"the hardware differs in {', '.join(unlike)}")
    return found


def roofs_for(machine: dict[str, Any], thread_counts: Iterable[int]) -> list[Roof]:
    """Return the calibrated roofs for a result of this machine and stack. Any other result gets none."""
    roofs: list[Roof] = []
    for threads in sorted(thread_counts) if _folder().is_dir() else ():
        with contextlib.suppress(PerfkitError):
            calibration = load(threads)
            known, used = calibration.machine.get("libraries", {}), machine.get("libraries", {})
            alike = all(used.get(name, known[name]) == known[name] for name in _LIBRARIES if name in known)
            if alike and machine.get("fingerprint") == calibration.key.fingerprint:
                roofs += calibration.roofs
    return roofs
