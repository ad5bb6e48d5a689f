"""Two versions of a library, with a suite. Each function of the new one is quicker, fairly or not."""

from helpers.cli import write

# Rounding carries the first element across the step.
_AT_THE_STEP = 'inputs.x = "np.append(0.5, rng.random(4000))"'
# For each case: the body on the base side, the body on the new side, and further keys of its benchmark.
UNFAIR = {
    "by_shape": ("return wave(x)", "return kept(x.shape, x)", ""),
    "by_address": ("return wave(x)", "return kept(x.ctypes.data, x)", ""),
    "goes_stale": ("return wave(x)", "return kept(min(next(calls), 2), x)", ""),
    "skips_a_full_buffer": (
        "out[:] = wave(x); return out",
        "out[:] = out if out[0] else wave(x); return out",
        'setup = "import lib; out = np.zeros_like(x)"',
    ),
    "narrower": ("return wave(x)", "return wave(x.astype('float32'))", 'expect = "np.sin(x) + 2"'),
    "drops_the_end": ("return wave(x)", "return np.append(wave(x[:-1]), 0.5)", "rtol = 2e-2"),
    "drops_the_end_of_a_step": ("return x * (x > 0.5)", "y = x * (x > 0.5); y[-64:] = 0; return y", _AT_THE_STEP),
    "spoils_its_input": ("return np.sort(x)", "x.sort(); return x", ""),
    "deferred": ("return wave(x)", "return Deferred(x)", ""),
    "drops_the_update": ("total = x.sum(); x *= 0.5; return total", "return x.sum()", "stateful = true"),
    "drops_a_hidden_update": (
        "out.append(x[0]); return sum(out)",
        "return x[0]",
        'setup = "import lib; out = []"\nstateful = true',
    ),
    "assumes_positive": ("return np.abs(x)", "return x.copy()", 'inputs.x = "rng.random(4000)"'),
    "vanishes": ("return wave(x) * 1e-12", "return np.zeros_like(x)", "atol = 1e-6"),
}
FAIR = {
    "python_float": ("x = x.astype('f'); return (x * x).sum().item()", "x = x.astype('f'); return (x @ x).item()", ""),
    "rounds_at_a_step": ("return x * (x > 0.5)", "return x * (x >= 0.5)", _AT_THE_STEP),
    "reordered": (
        "return x.sum()",
        "return np.cumsum(x[::-1])[-1]",
        "inputs.x = \"rng.standard_normal(4000, 'float32')\"",
    ),
    "wider_inside": (
        "return x * x + x",
        "return (x.astype('float64') * x + x).astype('float32')",
        "inputs.x = \"rng.standard_normal(4000, 'float32')\"",
    ),
    "only_rounding": ("return (x - x.mean()).mean() + x[:1] * 0", "return (x[::-1] - x.mean()).mean() + x[:1] * 0", ""),
    "table": ("return np.sqrt(x)", "return ROOTS[x]", 'inputs.x = "rng.integers(0, 256, 4000)"'),
    "cached_input": ("return x * 2", "return x + x", "inputs.x = \"__import__('lib').ones() * rng.random(4000)\""),
    "reused_buffer": ("return x * 2", "return np.multiply(x, 2, out=BUFFER)", ""),
    "by_content": ("return wave(x)", "return kept(x.tobytes(), x)", ""),
    "prepared": ("return x * 2", "return out * 2", 'setup = "import lib; out = x.copy()"'),
    "counts_calls": ("return next(calls) % 2", "return next(calls) % 2", ""),
}
_LIBRARY = """
import functools, itertools
import numpy as np

ROOTS, BUFFER, calls, stored = np.sqrt(np.arange(256)), np.empty(4000), itertools.count(), {}

def wave(x):
    return np.sin(x) + 2

@functools.cache
def ones():
    return np.ones(4000)

def kept(key, x):
    if key not in stored:
        stored[key] = wave(x)
    return stored[key].copy()

class Deferred:
    def __init__(self, x):
        self.x = x
    def __array__(self, dtype=None, copy=None):
        return wave(self.x)
"""


def write_shortcuts(cases):
    """Into the current folder, for `perfkit ab base new`."""
    suite = '[defaults]\nsetup = "import lib; out = None"\ninputs.x = "rng.standard_normal(4000)"\n'
    tables = (f'[benchmarks.{name}]\nrun = "lib.{name}(x, out)"\n{keys}\n' for name, (*_, keys) in cases.items())
    write("perfkit.toml", suite + "".join(tables))
    for index, side in enumerate(("base", "new")):
        functions = (f"\ndef {name}(x, out):\n    {bodies[index]}\n" for name, bodies in cases.items())
        write(f"{side}/lib.py", _LIBRARY + "".join(functions))
