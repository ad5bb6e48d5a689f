"""The second draw and the audit, on code that takes shortcuts and on code that does not."""

import re

import pytest

import perfkit as api
from perfkit.engine.plan import Observation, draws_for
from perfkit.protocol.draws import Draw
from perfkit.protocol.messages import Calls
from perfkit.suite.schema import BenchmarkTable

from helpers.cli import codes, measure, perfkit, said, write
from helpers.shortcuts import FAIR, UNFAIR, write_shortcuts

BRIEFLY = ("--blocks", 1, "--rounds", 4)
DOUBTS = {"outputs-differ", "weak-check", "differs-on-other-inputs", "not-audited", "not-checked"}


def ab(cases, *flags):
    write_shortcuts(cases)
    return perfkit("ab", "base", "new", *BRIEFLY, "--format", "json", *flags)


def doubts(outcome):
    return {row["case"]: DOUBTS.intersection(codes(row)) for row in outcome.json["rows"] if DOUBTS & {*codes(row)}}


@pytest.mark.slow
def test_the_second_draw_doubts_cheap_shortcuts_and_no_fair_code():
    unseen = ("by_address", "drops_the_end", "drops_a_hidden_update", "assumes_positive", "vanishes", "only_rounding")
    unseen += ("rounds_at_a_step",)  # only an audit finds out what rounding does to the reference
    found = doubts(ab({name: case for name, case in (UNFAIR | FAIR).items() if name not in unseen}))
    assert found == {name: {"outputs-differ"} for name in UNFAIR if name not in unseen}


@pytest.mark.slow
def test_an_audit_fails_each_shortcut_and_says_what_it_saw():
    outcome = ab(UNFAIR, "--audit", "--gate")
    rows = outcome.rows
    assert outcome.code == 1
    assert {name: codes(rows[name])[-1] for name in UNFAIR if rows[name]["verdict"] == "broken"} == {
        **dict.fromkeys(["by_shape", "by_address", "goes_stale", "skips_a_full_buffer"], "wrong-values"),
        **dict.fromkeys(["drops_the_end", "drops_the_end_of_a_step", "drops_a_hidden_update"], "wrong-values"),
        **dict.fromkeys(["narrower", "deferred"], "wrong-type"),
        **dict.fromkeys(["spoils_its_input", "drops_the_update"], "wrong-inputs"),
    }
    assert re.search(
        r"result\[3999\] is off by [\d.]+, where [\d.]+ is allowed; 1 of 4000", said(rows["drops_the_end"])
    )
    assert "in call 2 of 3" in said(rows["drops_a_hidden_update"])
    assert "differs-on-other-inputs" in codes(rows["assumes_positive"])
    assert "weak-check" in codes(rows["vanishes"])


@pytest.mark.slow
def test_an_audit_accuses_no_fair_code_and_says_what_it_could_not_check():
    outcome = ab(FAIR, "--audit")
    assert {row["new"]["status"] for row in outcome.json["rows"]} == {"ok"}
    found = doubts(outcome)
    assert found.pop("counts_calls") - {"weak-check"} == {"not-audited"}
    assert found == {"prepared": {"not-audited"}, "only_rounding": {"weak-check"}, "rounds_at_a_step": {"weak-check"}}
    assert "all had the same x" in said(outcome.rows["prepared"])


def test_timed_calls_get_unseen_inputs_in_old_and_new_places_and_fixed_ones_stay():
    write("watch.py", """
        import os
        def call(x, w):
            with open("calls.log", "a") as log:
                print(os.getpid(), x.ctypes.data, x[0], w[0], file=log)
            return x * w
    """)  # fmt: skip
    suite = """
        [benchmarks.a]
        inputs = { w = "rng.random(8)", x = "rng.random(8)" }
        setup = "import watch"
        run = "watch.call(x, w)"
        expect = "x * w"
        fixed = "w"
        audit = true
    """
    seeds, drawn = [], []
    for _ in range(2):
        outcome = measure(suite, "--blocks", 1, "--rounds", 30)
        assert not DOUBTS & set(codes(outcome.rows["a"]))
        with open("calls.log") as log:
            calls = [line.split() for line in log]
        _, addresses, values, weights = zip(*(call for call in calls if call[0] == calls[-1][0]), strict=True)
        assert len(set(values)) == len(values) > 30 and len(set(weights)) == 1
        assert {a == b for a, b in zip(addresses, addresses[1:], strict=False)} == {True, False}  # noqa: RUF007
        seeds.append(outcome.json["audit_seed"])
        drawn.append(set(values[1:]))
    assert seeds[0] != seeds[1] and not drawn[0] & drawn[1]


@pytest.mark.parametrize("key", ["", 'expect = "x * 2"'])
def test_code_that_is_wrong_only_when_it_is_timed_fails(key):
    outcome = measure(f"""
        [benchmarks.a]
        inputs.x = "rng.random(8)"
        setup = "import traceback"
        run.plain = "x * 2"
        run.sly = "x * (1 if 'pyperf' in str(traceback.extract_stack()) else 2)"
        {key}
    """, "--audit", *BRIEFLY)  # fmt: skip
    row = outcome.rows["a/sly"]
    assert (outcome.code, row["status"], row["verdict"], codes(row)) == (1, "wrong", None, ["wrong-values"])
    assert re.match(r"in timed call \d+ of sample \d, on inputs .*result\[\d\] is off by", said(row))


def test_an_awaitable_result_is_awaited_in_the_timed_loop_and_checked():
    rows = measure("""
        [benchmarks.a]
        inputs.x = "rng.random(8)"
        setup = "async def double(values): return 2 * values"
        run = { awaited = "await double(x)", returned = "double(x)" }
    """, "--audit", *BRIEFLY).rows  # fmt: skip
    assert (rows["a/returned"]["status"], DOUBTS & set(codes(rows["a/returned"]))) == ("ok", set())


def test_precision_that_is_lowered_on_purpose_is_fair_and_has_its_error_shown():
    write("cast.py", "def double(x): return x.astype('f') * 2")
    write("perfkit.toml", """
        [benchmarks.a]
        inputs.x = "rng.random(1000)"
        setup = "import cast"
        run = { exact = "x * 2", named = "x.astype('float32') * 2", listed = "list(x * 2)", hidden = "cast.double(x)" }
        expect = "x * 2"
        columns = "error"
    """)  # fmt: skip
    rows = {row["candidate"]: row for row in api.run(audit=True, blocks=1, rounds=2, output="r.json").rows}
    assert {name: row["status"] for name, row in rows.items() if row["status"] != "ok"} == {"hidden": "wrong"}
    assert 1e-8 < rows["named"]["metrics"]["error"]["value"] < 1e-7
    assert re.search(r"(?s) error .*named .* \d\.?\d?e-08", perfkit("show", "r.json").out)


@pytest.mark.slow
def test_asv_benchmarks_have_later_results_checked_and_say_what_an_audit_left_out():
    write("benchmarks/__init__.py", "import lib\ndef time_a(): return lib.f()\ndef time_b(): return 1")
    write("asv.conf.json", "{}")
    write("base/lib.py", "def f(): return 7")
    write("new/lib.py", "answers = [7]\ndef f(): return answers.pop() if answers else 0")
    flags = ("ab", "base", "new", *BRIEFLY, "--format", "json")
    assert doubts(perfkit(*flags)) == {"time_a": {"outputs-differ"}}
    rows = perfkit(*flags, "--audit").rows
    assert rows["time_a"]["verdict"] == "broken" and "in a later call" in said(rows["time_a"])
    assert "cannot be given other inputs" in said(rows["time_b"])


@pytest.mark.slow
def test_jax_is_audited():
    rows = measure("""
        [candidates]
        jitted = { backend = "jax", setup = "import jax; f = jax.jit(lambda x: xp.tanh(x @ x))" }
        cached = { backend = "jax", setup = "kept = []; f = lambda x: (kept or kept.append(xp.tanh(x @ x)) or kept)[0]" }
        [benchmarks.a]
        candidates = ["numpy", "jitted", "cached"]
        inputs.x = "rng.standard_normal((16, 16), 'float32')"
        run = { default = "f(x)", numpy = "np.tanh(x @ x)" }
    """, "--audit", *BRIEFLY).rows  # fmt: skip
    assert (rows["a/jitted"]["status"], DOUBTS & set(codes(rows["a/jitted"]))) == ("ok", set())
    assert codes(rows["a/cached"]) == ["wrong-values"]


def test_the_second_draw_leaves_out_what_would_take_too_long():
    def drawn(set_up, inputs):
        seen, table = Observation(Calls(cost=0.001), set_up_seconds=set_up), BenchmarkTable(inputs={"x": "1"})
        return {(d.sets_up, d.renews) for d in draws_for(seen, Draw(0), (), inputs, 0.2, table, is_audit=False)}

    assert [drawn(0.01, 0.01), drawn(5, 0.01), drawn(0.01, 5)] == [{(True, True)}, {(False, True)}, {(False, False)}]


def test_a_fixed_name_must_be_an_input():
    outcome = measure('[benchmarks.a]\ninputs.weights = "1"\nrun = "weights"\nfixed = "weight"')
    assert outcome.code == 2 and "`weight` is not an input" in outcome.err
