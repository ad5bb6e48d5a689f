"""How fast the controls usually run on this machine, from the runs that were made here."""

import contextlib
import hashlib
import json
import sys
from pathlib import Path

from pydantic import PositiveFloat, TypeAdapter

from perfkit._cache import cache_folder, writable_store
from perfkit._errors import PerfkitError
from perfkit._files import write_atomically

# So many runs are remembered. The lower quartile of them outlasts a slow afternoon, and follows a lasting change.
_KEPT_RUNS = 20


def usual_controls(fingerprint: str) -> dict[str, float]:
    runs = _earlier_runs(fingerprint)
    floors = {name: sorted(run[name] for run in runs if name in run) for name in (runs[-1] if runs else ())}
    return {name: own[len(own) // 4] for name, own in floors.items()}


def remember_controls(fingerprint: str, floors: dict[str, float]) -> None:
    with contextlib.suppress(PerfkitError, OSError):  # a cache that cannot be written must not fail a run
        writable_store("controls")
        write_atomically(_path(fingerprint), json.dumps([*_earlier_runs(fingerprint), floors][-_KEPT_RUNS:]))


def _earlier_runs(fingerprint: str) -> list[dict[str, float]]:
    with contextlib.suppress(OSError, ValueError):
        return TypeAdapter(list[dict[str, PositiveFloat]]).validate_json(_path(fingerprint).read_bytes())
    return []


def _path(fingerprint: str) -> Path:
    """Return the file for this machine and Python. The controls are Python code, so each build has its own speeds."""
    return cache_folder() / "controls" / f"{fingerprint}-{hashlib.sha256(sys.version.encode()).hexdigest()[:8]}.json"
