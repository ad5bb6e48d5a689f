"""A stand-in for nvbench's Python package, on the simulated device. It takes one benchmark with one axis."""

import json
from pathlib import Path
from types import SimpleNamespace

import cupy

_states = []


def register(fn, /):
    return SimpleNamespace(add_string_axis=lambda name, values: _states.extend((fn, {name: v}) for v in values))


def _run(fn, axes):
    summaries = []

    def execute(launcher, /, *, batched=None, sync=False):
        seconds = cupy.device_seconds(lambda: launcher(None))
        summaries.append({"tag": "nv/cold/time/gpu/mean", "data": [{"name": "value", "value": str(seconds)}]})

    fn(SimpleNamespace(get_stream=lambda: SimpleNamespace(addressof=lambda: 0), get_string=axes.get, exec=execute))
    return {"summaries": summaries}


def run_all_benchmarks(argv):
    document = {"devices": [], "benchmarks": [{"name": "timed", "states": [_run(*state) for state in _states]}]}
    Path(argv[argv.index("--json") + 1]).write_text(json.dumps(document))
