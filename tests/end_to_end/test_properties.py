"""Seeded properties of the statistics, the readers, merging and the suite loader."""

import contextlib
import copy
import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfkit import PerfkitError
from perfkit.judge.comparison import compare
from perfkit.report.pages import page_of
from perfkit.report.ranking import rank
from perfkit.results import file
from perfkit.results.loading import load
from perfkit.results.merging import Allowances, merge
from perfkit.results.model import Note, Recording, Status
from perfkit.settings import Selection, Settings
from perfkit.suite.schema import BenchmarkTable
from perfkit.suite.selection import select
from perfkit.suite.toml_suite import parse_suite

from helpers.cli import REPOSITORY
from helpers.files import as_toml, pyperf_file, pytest_benchmark_file
from helpers.properties import seeded
from helpers.simulated import result, row, steady

MIRROR = {"slower": "faster", "faster": "slower"}
scalars = st.none() | st.booleans() | st.integers(-5, 10**12) | st.floats(allow_nan=False) | st.text(max_size=6)
anything = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)
samples = st.lists(st.lists(st.floats(1e-9, 1e3), min_size=1, max_size=4), min_size=1, max_size=3)


@st.composite
def two_sides(draw):
    blocks, paired = draw(st.integers(1, 12)), draw(st.booleans())

    def side(name):
        noise, seed = draw(st.sampled_from([0.001, 0.03, 0.3])), draw(st.integers(0, 999))
        level = draw(st.sampled_from([1.0, 1.02, 1.07, 1.5]))
        controls = [draw(st.sampled_from([1.0, 1.01, 1.2]))] * blocks
        return result(
            steady(level, blocks=blocks, noise=noise, seed=seed), side=name if paired else None, controls=controls
        )

    return side("base"), side("new")


@seeded
@given(two_sides())
def test_swapping_the_sides_inverts_every_ratio_and_mirrors_every_verdict(sides):
    forward, backward = (compare(*order).rows[0].judgement for order in (sides, sides[::-1]))
    assert forward.ratio * backward.ratio == pytest.approx(1)
    assert (forward.ratio_low or 1) * (backward.ratio_high or 1) == pytest.approx(1)
    assert backward.verdict == MIRROR.get(forward.verdict, forward.verdict)


@seeded
@given(two_sides(), st.floats(1e-8, 1e3))
def test_scaling_both_sides_changes_no_verdict(sides, factor):
    scaled = [
        replace(side, rows=[row([[v * factor for v in p.values] for p in side.rows[0].processes])]) for side in sides
    ]
    before, after = (compare(*pair).rows[0].judgement for pair in (sides, scaled))
    assert (after.verdict, after.ratio) == (before.verdict, pytest.approx(before.ratio))


@seeded
@given(
    st.dictionaries(st.text(min_size=1), st.tuples(samples, st.sampled_from(Status), st.text()), max_size=3),
    st.sampled_from(["r.json", "r.json.gz"]),
)
def test_a_result_survives_a_round_trip(rows, name):
    original = result(
        *(row(values, case, status=status, notes=[Note("code", text)]) for case, (values, status, text) in rows.items())
    )
    file.save(original, Path(name))
    assert load(name) == original


@st.composite
def runs_to_merge(draw):
    """Return the shards of one run, or repeated runs, with the name of each."""
    count, are_shards = draw(st.integers(2, 4)), draw(st.booleans())
    parts = []
    for index in range(count):
        shard = (index + 1, count) if are_shards else None
        cases = "abcde"[index::count] if are_shards else "ab"
        rows = [steady(1e-3, case, blocks=2, seed=index, status=draw(st.sampled_from(Status))) for case in cases]
        part = result(*rows, settings=Settings(Selection(shard=shard)), controls=[1.0 + index] * 2)
        part.recordings = [Recording(f"run{index}", shard=shard)]
        parts.append((f"{index}.json", part))
    return parts


@settings(seeded, max_examples=50)
@given(runs_to_merge(), st.data())
def test_merging_in_any_order_gives_one_result_that_holds_every_sample(parts, data):
    def merged(named):
        return merge(copy.deepcopy(named), Allowances())

    def samples_of(*results):
        return sorted((row.case, process.values) for one in results for row in one.rows for process in row.processes)

    whole = merged(parts)
    assert merged(data.draw(st.permutations(parts))) == whole
    assert samples_of(whole) == samples_of(*(part for _, part in parts))
    failed = {row.case for _, part in parts for row in part.rows if row.status in (Status.FAILED, Status.WRONG)}
    assert {row.case for row in whole.rows if row.status in (Status.FAILED, Status.WRONG)} == failed


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value[:2]) if isinstance(value, list) else ()
    return [place for key, child in children for place in [(*path, key), *places(child, (*path, key))]]


DOCUMENTS = [
    json.loads(json.dumps(file.to_document(result(steady(1e-3, work={"flops": 1, "size": 2}), controls=[1.0] * 6)))),
    json.loads(pyperf_file(1e-3)),
    pytest_benchmark_file(1e-3),
    {"results": [{"command": "ls", "times": [1.0, 2.0], "exit_codes": [0, 0], "parameters": {"a": "1"}}]},
    {"context": {"num_cpus": 2}, "benchmarks": [{"name": "b", "run_name": "b", "run_type": "iteration", "real_time": 1.0, "time_unit": "ns"}]},
    {"commit_hash": "c", "version": 2, "params": {"cpu": "x"}, "result_columns": ["result", "params", "version"], "results": {"time_a": [[1.0], [["1"]], "v"]}},
    {"devices": [{"id": 0, "name": "g"}], "benchmarks": [{"name": "b", "states": [{"device": 0, "summaries": [{"tag": "nv/cold/time/gpu/mean", "data": [{"name": "value", "value": "1"}]}]}]}]},
    {"HostEnvironmentInfo": {"ProcessorName": "x"}, "Benchmarks": [{"FullName": "b", "Statistics": {"N": 2, "OriginalValues": [1, 2], "Mean": 1.5}}]},
]  # fmt: skip


@settings(seeded, max_examples=600)
@given(st.sampled_from([(document, place) for document in DOCUMENTS for place in places(document)]), anything)
@pytest.mark.slow
def test_a_damaged_file_is_read_or_refused_and_never_crashes(target, value):
    document = parent = copy.deepcopy(target[0])
    for key in target[1][:-1]:
        parent = parent[key]
    parent[target[1][-1]] = value
    Path("damaged.json").write_text(json.dumps(document))
    try:
        loaded = load("damaged.json")
    except PerfkitError as error:
        assert str(error).startswith("damaged.json")
        return
    with contextlib.suppress(PerfkitError):
        for page in (page_of(rank(loaded), details=True), page_of(compare(loaded, loaded))):
            assert json.loads(page.render("json")) and page.render("markdown")


toml_values = st.recursive(
    st.booleans() | st.integers(-2, 99) | st.sampled_from([0.5, "", "x", "1 +", "n", "numpy", "5%", "30s"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["n", "default", "torch", "a b"]), inner, max_size=2)
    ),
    max_leaves=3,
)


@settings(seeded, max_examples=400)
@given(st.dictionaries(st.sampled_from(list(BenchmarkTable.model_fields)), toml_values, max_size=2))
def test_any_suite_gives_cases_or_a_message_that_names_its_file(keys):
    text = "[benchmarks]\na = " + as_toml({"run": "pass"} | keys)
    try:
        cases = select(parse_suite(text, "s.toml", REPOSITORY, "s.toml"), Selection())
    except PerfkitError as error:
        assert str(error).startswith("s.toml:2: benchmarks.a")
    else:
        assert len({case.name for case in cases}) == len(cases) > 0
