"""JAX on the CPU, which is a real asynchronous backend."""

import pytest

from perfkit.suite.loading import load_suite

from helpers.cli import codes, measure, perfkit, said, write

# Each call fails unless the one before it has been finished, which holds on a machine of any speed.
PRODUCTS = """
import dataclasses
import jax

a, last = None, None

def multiply():
    global a, last
    assert last is None or last.is_ready(), "the last product was not awaited"
    a = jax.numpy.ones((400, 400), "float32") if a is None else a
    last = a @ a
    return last

@dataclasses.dataclass
class Box:
    content: object
"""


@pytest.mark.slow
def test_jax_rows_are_awaited_placed_and_checked(clock):
    write("products.py", PRODUCTS)
    rows = measure(
        """
        [defaults]
        candidates = ["jax"]
        setup = "import jax, os; from products import Box, multiply; from clock import spend"
        [benchmarks]
        from_another_candidate = { candidates = "python", run = "spend(1e-4); {'k': [Box((1, multiply()))]}" }
        fenced = { run = "spend(0.01); y = multiply()", before = "pass" }
        rounded = { candidates = "python", inputs.x = "rng.random(4)", run = "spend(0.01); jax.numpy.sin(x)" }
        wrong = { inputs.x = "rng.random(4)", run = "xp.sin(x) * (1 + 1e-6)", expect = "np.sin(x)" }
        [benchmarks.compiled]
        inputs.a = "__import__('scipy.sparse').sparse.eye(4, format='csr')"
        inputs.x = "rng.random(8)[::2]"
        setup = '''
        import jax, os
        from clock import spend
        assert isinstance(x, jax.Array) and x.dtype == "float64"
        assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
        traced = jax.jit(lambda a, x: spend(0.5) or {"y": a @ xp.sin(x)})
        '''
        run = "spend(0.01); traced(a, x)"
        expect = "{'y': np.sin(x)}"
        """.replace("\n        ", "\n"),
        *("--blocks", 1, "--rounds", 2, "--warmup-time", "1ms", "--soak", "1ms"),
    ).rows
    assert {row["case"]: row["status"] for row in rows.values() if row["status"] != "ok"} == {"wrong": "wrong"}
    assert (rows["compiled"]["cold"], rows["compiled"]["max"]) == pytest.approx((0.51, 0.01))
    assert "`x` was copied into another layout" in said(rows["compiled"])
    assert "`x` is float64, which JAX rounds to float32" in said(rows["rounded"])
    assert "input-converted" not in codes(rows["from_another_candidate"])


@pytest.mark.parametrize(
    ("suite", "backend"),
    [
        ('benchmarks.a = { candidates = ["jax"], run = "1" }', "jax"),
        ('benchmarks.a = { candidates = ["jax-cuda"], run.jax = "1" }', "jax"),
        ('benchmarks.a = { candidates = ["jax"], run.jax = "1" }', "jax"),
        ('candidates.mine.extends = "jax"\nbenchmarks.a.run = "1"', "jax"),
        ('candidates.jax.backend = "jax"\nbenchmarks.a.run = "1"', "jax"),
        ('benchmarks.a.run.jax = "1"', "jax"),
        ('candidates.jax = { backend = "numpy", device = "cpu" }\nbenchmarks.a.run.jax = "1"', "numpy"),
    ],
)
def test_the_candidate_jax_gets_jax_inputs_unless_the_suite_says_otherwise(suite, backend):
    (benchmark,) = load_suite(str(write("perfkit.toml", suite))).benchmarks
    assert [entry.program.backend for entry in benchmark.entries] == [backend]


@pytest.mark.slow
def test_an_asv_benchmark_that_drops_its_jax_array_is_waited_for():
    write("asv.conf.json", "{}"), write("benchmarks/__init__.py", "")
    write("benchmarks/a.py", """
        import functools
        @functools.cache
        def setup():
            global slow, x
            import jax
            slow = jax.jit(lambda x: jax.lax.fori_loop(0, 300, lambda _, y: jax.numpy.sin(y @ y), x))
            x = jax.numpy.ones((64, 64))
        def time_dropped(): slow(x)
        def time_awaited(): slow(x).block_until_ready()
    """)  # fmt: skip
    rows = perfkit("run", "--blocks", 1, "--rounds", 2, "--format", "json").rows
    dropped, awaited = rows["a.time_dropped"], rows["a.time_awaited"]
    # To queue the work takes a hundredth of its time. A busy machine adds to the time, but not to the CPU time.
    assert (dropped["min"] > awaited["cpu"] / 10, "work-outlives-call" in codes(dropped)) == (True, False)
