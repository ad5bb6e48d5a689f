"""Whether each backend works, tried in a process of its own with a checked computation."""

from dataclasses import dataclass
from pathlib import Path

from perfkit.engine.one_side import measure_unsaved
from perfkit.engine.progress import Observer
from perfkit.results.model import Result, Row, Status
from perfkit.settings import Selection, Settings
from perfkit.suite.selection import select
from perfkit.suite.toml_suite import parse_suite
from perfkit.tuning.model import ABSENT, HEALTHY

_SUITE = '''
[benchmarks.probe]
candidates = ["numpy", "torch", "torch-cuda", "cupy", "jax", "jax-cuda"]
inputs.a = "rng.integers(-3, 4, (8, 8)).astype('float32')"
setup = """
import sys
version = sys.modules[xp.__name__.partition(".")[0]].__version__
dtypes = []
for name in ("float16", "bfloat16", "float32", "float64", "complex64", "int32", "int64"):
    try:
        x = a.to(getattr(xp, name)) if xp.__name__ == "torch" else a.astype(name)
        squares = to_host(x * x)
    except (TypeError, ValueError, RuntimeError, NotImplementedError):
        continue
    assert (squares == host.a**2).all(), f"a product in {name} is wrong"
    dtypes.append(name)
if device == "cpu":
    devices = ["cpu"]
elif xp.__name__ == "jax.numpy":
    devices = [f"cuda:{index}" for index in range(sys.modules["jax"].device_count())]
else:
    count = xp.cuda.device_count() if xp.__name__ == "torch" else xp.cuda.runtime.getDeviceCount()
    devices = [f"cuda:{index}" for index in range(count)]
"""
run = "a @ a"
expect = "np.einsum('ij,jk->ik', a, a)"
counters = "dict(dtypes=' '.join(dtypes), devices=' '.join(devices), version=version)"
'''


@dataclass(frozen=True)
class Health:
    backend: str
    state: str  # healthy, absent, or "unhealthy: reason"
    reason: str | None
    version: str | None
    devices: list[str]
    dtypes: list[str]


def state_of(rows: list[Row]) -> str:
    """Return whether a candidate is healthy, absent or unhealthy, going by its rows."""
    if faulty := next((row for row in rows if row.status in (Status.FAILED, Status.WRONG)), None):
        return f"unhealthy: {faulty.notes[0].message}"
    return HEALTHY if any(row.status is Status.OK for row in rows) else ABSENT


def probe_backends(observer: Observer) -> tuple[Result, list[Health]]:
    suite = parse_suite(_SUITE, "doctor", Path(__file__).parent, "doctor")
    result = measure_unsaved(suite, select(suite, Selection()), Settings(smoke=True), observer)
    return result, [
        Health(
            row.candidate,
            state_of([row]),
            None if row.status is Status.OK else row.notes[0].message,
            str(row.counters["version"]) if row.counters else None,
            *(str(row.counters.get(key, "")).split() for key in ("devices", "dtypes")),
        )
        for row in result.rows
    ]
