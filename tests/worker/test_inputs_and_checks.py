"""Inputs arrive as they were written or say how they changed, and checks see all of a value."""

import copy
import enum
import os
import tempfile
from collections import UserDict, deque
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from perfkit.worker.backends import Backend
from perfkit.worker.checking import checks, store, values

from helpers.cli import codes, measure, perfkit, said, write
from helpers.properties import seeded

NAN = float("nan")
MASKED = np.ma.masked_less([1.0, -2.0, 3.0], 0)
SERIES = pd.Series([1.0, 2.0], index=["a", "b"])
FRAME = pd.DataFrame({"when": pd.to_datetime(["2020-01-01", None]), "x": [1.0, NAN], "name": ["p", None]})
RECORDS = np.rec.fromarrays([[0.1, 0.7], [1, 2]], names="x,i")


def difference(result, expected):
    return checks.mismatch(
        *(values.comparable(value, Backend().to_host) for value in (result, expected)), checks.Tolerance()
    )


@pytest.mark.parametrize(
    ("result", "expected", "found"),
    [
        (np.array([NAN, 1]), np.array([NAN, 1 + 1e-12]), None),
        (np.array([1, NAN]), np.array([NAN, 1]), "NaN"),
        (np.array([NAN, 2]), np.array([NAN, 1]), "off by 1"),
        ({"a": [NAN, 1]}, {"a": [float("nan"), 1]}, None),
        (scipy.sparse.csr_array([[NAN, 0, 1]]), scipy.sparse.csc_array([[NAN, 0, 1]]), None),
        (scipy.sparse.csr_array([[NAN, 5, 1]]), scipy.sparse.csr_array([[NAN, 0, 1]]), "off by 5"),
        (np.array(["NaT"], "M8[s]"), np.array(["NaT"], "M8[s]"), None),
        (MASKED.data, MASKED, "no masked elements"),
        (np.ma.masked_greater(MASKED.data, 2), MASKED, "result.mask differs in 2 of 3"),
        (np.ma.array(MASKED.filled(NAN), mask=MASKED.mask), MASKED, None),
        (2 * MASKED, MASKED, "off by 1"),
        (np.ma.array([1.0]), np.array([1.0]), None),
        (SERIES.reset_index(drop=True), SERIES, "result.index"),
        (SERIES.to_numpy(), SERIES, None),
        (FRAME.copy(), FRAME, None),
        (FRAME.rename(columns={"x": "y"}), FRAME, "result.columns[1]"),
        (FRAME.assign(when=FRAME["when"] + pd.Timedelta(days=1)), FRAME, "2020-01-02"),
        (np.rec.fromarrays([RECORDS.x * (1 + 1e-13), RECORDS.i], names="x,i"), RECORDS, None),
        (np.rec.fromarrays([RECORDS.x, RECORDS.i + 1], names="x,i"), RECORDS, "result['i'] differs"),
        (np.rec.fromarrays([RECORDS.x, RECORDS.i], names="y,i"), RECORDS, "has the fields"),
    ],
)
def test_a_check_sees_all_of_a_value(result, expected, found):
    assert difference(result, expected) is None if found is None else found in difference(result, expected)


Colour = enum.Enum("Colour", ["RED", "BLUE"])


@dataclass(frozen=True, slots=True)
class Point:
    x: int


@dataclass(frozen=True, slots=True)
class Named(Point):
    name: str = ""


def nested(value, levels):
    return [{"inner": nested(value, levels - 1)}] if levels else value


@pytest.mark.parametrize(
    "holding",
    [
        lambda n: {Colour.RED: n},
        lambda n: {Colour(n): 0},
        lambda n: {(Point(n), int): 0},
        lambda n: {Point(0), Point(n)},
        lambda n: {0: Point(n)}.items(),
        lambda n: deque([Point(n)]),
        lambda n: UserDict(point=Point(n)),
        lambda n: SimpleNamespace(point=Point(n)),
        lambda n: Named(n),
        lambda n: nested(n, 20),
        lambda n: nested({Point(n)}, 20),
    ],
)
def test_a_result_is_compared_in_any_container_and_at_any_depth(holding, tmp_path):
    store.Folder(tmp_path).save("result", values.comparable(holding(1), Backend().to_host))
    stored = store.Folder(tmp_path).load("result")
    assert difference(holding(1), stored) is None
    assert difference(holding(2), stored)


def test_containers_that_hold_each_other_are_compared_as_far_as_objects_are():
    def ring(n):
        items = [n]
        items += [items, items]
        return items

    assert (difference(ring(1), ring(1)), difference(ring(2), ring(1))) == (None, "result[0] is 2, not 1")


@dataclass
class Box:
    parts: list


FORMS = [
    float,
    int,
    str,
    lambda n: np.full(3, n),
    lambda n: np.array([NAN, n], "float32"),
    lambda n: pd.Series([0.5, n]),
]
CONTAINERS = [list, tuple, lambda parts: dict(enumerate(parts)), Box]
# An output is described by the steps that build it, so that it can be built again with another number at one place.
outputs = st.recursive(
    st.tuples(st.sampled_from(FORMS), st.integers(1, 100)),
    lambda inner: st.tuples(st.sampled_from(CONTAINERS), st.lists(inner, min_size=1, max_size=3)),
    max_leaves=5,
)


def build(output, increments):
    """Return the value that `output` describes, with the next of `increments` added to each of its numbers."""
    form, content = output
    if isinstance(content, list):
        return form([build(part, increments) for part in content])
    return form(content + next(increments))


def count_numbers(output):
    return sum(map(count_numbers, output[1])) if isinstance(output[1], list) else 1


@seeded
@given(outputs, st.data())
def test_an_output_equals_its_copy_and_differs_once_any_one_number_has_changed(output, data):
    count = count_numbers(output)
    place = data.draw(st.integers(0, count - 1))
    original = build(output, iter([0] * count))
    changed = build(output, (int(index == place) for index in range(count)))
    assert difference(copy.deepcopy(original), original) is None
    assert difference(changed, original) and difference(original, changed)


@seeded
@given(st.integers(0, 999), st.integers(1, 500), st.sampled_from(["float32", "float64"]), st.integers(-12, 12))
def test_rounding_passes_and_an_error_of_one_percent_fails_at_any_scale(seed, size, dtype, exponent):
    terms = (np.random.default_rng(seed).uniform(1, 2, (size, 4)) * 10.0**exponent).astype(dtype)
    total = terms.sum(axis=0)
    assert difference(terms[::-1].cumsum(axis=0)[-1], total) is None
    assert "off by" in difference(total * 1.01, total)


def test_the_hash_of_a_labelled_input_is_still_that_of_its_values():
    hashes = [store.digest(values.plain(value, values.unlabelled)) for value in (SERIES, MASKED)]
    assert hashes == [store.digest(SERIES.to_numpy()), store.digest(MASKED.data)]


def test_inputs_arrive_as_written_or_with_a_note():
    rows = measure(
        """
        [defaults]
        candidates = ["torch"]
        run = "x"
        expect = "x"
        [benchmarks]
        strided = { inputs.x = "rng.random((6, 8))[1:, ::2].T[:, 1:]", setup = "assert x.stride() == (2, 8)" }
        broadcast = { inputs.x = "np.broadcast_to(rng.random(4), (3, 4))", setup = "assert x.stride() == (0, 1)" }
        fortran = { inputs.x = "np.asfortranarray(rng.random((3, 4)))", setup = "assert x.stride() == (1, 3)" }
        reversed = { inputs.x = "rng.random(9)[::-1]" }
        misaligned = { inputs.x = "rng.random(9)[1:]" }
        csc = { candidates = "numpy", inputs.x = "__import__('scipy.sparse').sparse.eye(3, format='csc')", setup = "assert x.format == 'csr'" }
        kept = { candidates = "numpy", inputs._x = "__import__('scipy.sparse').sparse.eye(3, format='csc')", run = "_x.format", expect = "'csc'" }
        read_only = { candidates = "numpy", inputs.x = "np.frombuffer(bytes(16))", setup = "assert not x.flags.writeable" }
        masked = { candidates = "numpy", inputs.x = "np.ma.masked_less(np.arange(8.0), 3)[::2]", setup = "assert x.strides == (16,)" }
        [benchmarks.aligned]
        candidates = ["numpy"]
        params.phase = [0, 16, 32, 40]
        inputs._memory = "np.zeros(256, 'uint8')"
        inputs.x = "_memory[(phase - _memory.ctypes.data) % 64 :][:128].view('float64')"
        setup = "assert x.ctypes.data % 64 == phase"
        """,
        "--smoke",
    ).json["rows"]
    assert {row["case"]: said(row) for row in rows if row["status"] != "ok"} == {}
    assert {row["case"]: said(row).partition(" (")[0] for row in rows if "input-converted" in codes(row)} == {
        "reversed": "`x` was copied into another layout",
        "misaligned": "`x` was moved to an aligned address",
        "csc": "`x` was converted from CSC to CSR",
    }


def test_a_set_up_may_refuse_to_densify_use_a_pool_or_stop_the_clock():
    outcome = measure('''
        [benchmarks.lazy]
        setup = """
        class Lazy:
            def __init__(self, value): self.value = value
            def __array__(self, *arguments, **options): raise RuntimeError("too large")
        """
        run = { one = "Lazy(1)", two = "Lazy(2)" }
        [benchmarks.pool]
        setup = """
        import multiprocessing
        def negate(i): return -i
        pool = multiprocessing.get_context("fork").Pool(1)
        """
        run = "pool.map(negate, [1, 2])"
        expect = "[-1, -2]"
        [benchmarks.stopped_clock]
        setup = "import time; time.perf_counter = time.monotonic = time.time = lambda: 0.0"
        run = "sum(range(100))"
        timeout = "10s"
    ''')
    assert {row["case"]: said(row) for row in outcome.json["rows"] if row["status"] != "ok"} == {}
    assert "result['value'] is 2, not 1" in said(outcome.rows["lazy/two"])


def test_the_suites_own_objects_as_keys_and_a_child_with_a_long_foreign_name_fail_no_row():
    rows = measure("""
        [defaults]
        setup = "import enum; Key = enum.Enum('Key', 'A')"
        [benchmarks]
        expected = { run = "{Key.A: 1}", expect = "{Key.A: 1}" }
        differs = { run = { a = "{Key.A: 1}", b = "{Key.A: 2}" } }
        unmatched = { run = { a = "{Key: 1}", b = "{Key: 2}" } }
        [benchmarks.child]
        setup = "import os, subprocess, tempfile; os.symlink('/bin/sh', name := tempfile.mkdtemp(dir='.') + '/aプログラム名前'); child = subprocess.Popen(name, stdin=-1)"
        run = "1"
    """).rows
    assert {name: said(row) for name, row in rows.items() if row["status"] != "ok"} == {}
    assert "outputs-differ" in codes(rows["differs/b"])
    assert "another process cannot load" in said(rows["unmatched/a"])


def test_sides_that_differ_only_in_a_temporary_path_do_not_differ():
    for side in ("old", "new"):
        write(f"{side}/lib.py", f"SIDE = {side!r}")
    write("perfkit.toml", """
        [defaults]
        setup = "import lib, pathlib, tempfile; file = tempfile.NamedTemporaryFile(prefix='out-', suffix='.csv')"
        [benchmarks]
        tree = { run = "{lib.__file__: [pathlib.Path(lib.__file__), lib.__file__.encode()]}" }
        temporary = { run = "f'wrote {file.name}'" }
        more_than_the_path = { run = "f'{lib.__file__}.{lib.SIDE}'" }
    """)  # fmt: skip
    rows = perfkit("ab", "old", "new", "--smoke", "--format", "json").json["rows"]
    assert [row["case"] for row in rows if "outputs-differ" in codes(row)] == ["more_than_the_path"]


def test_only_the_random_part_of_a_temporary_path_is_masked():
    folder = Path(tempfile.gettempdir())
    paths = [folder / "tmpab_12xyz/a.txt", folder / "x-ab_12xyz.csv", folder / "b.txt", "tmpab_12xyz.npy", "template"]
    assert values.without_incidental_text(list(map(os.fspath, paths)), [None]) == [
        "<temporary>/a.txt", "<temporary>.csv", str(folder / "b.txt"), "<temporary>.npy", "template",
    ]  # fmt: skip
