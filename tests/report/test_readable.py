"""What a report says first, what it says once, and what it folds away."""

import re
from pathlib import Path

import pytest
from rich.cells import cell_len

from perfkit.report.cells import at_paired_times
from perfkit.results import file
from perfkit.results.model import Note, Reading
from perfkit.results.summary import Summary
from perfkit.settings import Settings

from helpers.cli import codes, perfkit
from helpers.files import QUIET, compared
from helpers.golden import commands
from helpers.simulated import result, row, steady

MIB = 1 << 20


def sides(*pairs, **fields):
    rows = zip(*pairs, strict=True)
    return [result(*own, side=side, **fields) for side, own in zip(("base", "new"), rows, strict=True)]


def table(*pairs, flags=(), **fields):
    return compared(*sides(*pairs, **fields), "--format", "table", *flags).out


def pair(case, change=1.0, seconds=1e-3, **new_fields):
    return steady(seconds, case), steady(seconds * change, case, seed=1, **new_fields)


def using(memory):
    return {"metrics": {"memory": Reading("bytes", memory, 1000)}}


def with_cold(made, seconds):
    for index, process in enumerate(made.processes):
        process.metrics["cold"] = seconds * (1 + index / 1000)
    return made


def test_memory_and_the_first_call_are_in_the_headline_unless_they_echo_the_time():
    grown = steady(1e-3, "grown", **using(MIB)), steady(1e-3, "grown", seed=1, **using(8 * MIB))
    noise = steady(1e-3, "noise", **using(100)), steady(1e-3, "noise", seed=1, **using(4000))
    compiles = with_cold(steady(1e-3, "compiles"), 0.01), with_cold(steady(2e-3, "compiles"), 0.5)
    echoes = with_cold(steady(0.1, "echoes"), 0.1), with_cold(steady(0.2, "echoes"), 0.2)
    text = table(grown, noise, compiles, echoes)
    assert text.startswith("2 slower, 2 same; 1 with slower first call, 1 with more memory\n")
    assert ("more memory (1.00 MiB → 8.00 MiB)" in text, text.count("slower first call (")) == (True, 1)
    rows = compared(*sides(grown, noise)).rows
    assert (codes(rows["grown"]), codes(rows["noise"])) == (["memory-changed"], [])


def test_a_changed_output_is_no_plain_win():
    pairs = (
        pair("cheat", 0.1, notes=[Note("outputs-differ", "it is 1, not 2")]),
        pair("a"),
        pair("b"),
    )
    text = table(*pairs)
    assert text.startswith("1 with changed output; 2 same\n")
    assert ("changed output ¹" in text, "faster" in text) == (True, False)
    assert text.index("it is 1, not 2") < text.index("`random = true`")
    assert 'class="good"' not in compared(*sides(*pairs), "--format", "html").out


def test_the_headline_says_what_two_inconclusive_runs_do_show():
    def run(seed):
        speeds = [1 + seed / 500, 1.1, 1.12, 1.15, 1.2]
        rows = (row([[1e-3 * speed] * 8 for speed in speeds], f"case{i}") for i in range(6))
        return result(*rows, controls=QUIET, recording=str(seed), commit="a" * 40, dirty=False)

    headline = compared(run(0), run(10), "--format", "table").out.partition("\n\n")[0]
    bound = max(max(r["ratio_high"] - 1, 1 - r["ratio_low"]) for r in compared(run(0), run(10)).json["rows"])
    assert f"no row changed by more than {int(100 * bound) + 1}%; these runs cannot resolve less" in headline
    assert ("geometric mean" in headline, "same commit (aaaaaaaaaa) and software" in headline) == (False, True)
    assert "1.30× slower" in table(pair("a", 1.3), pair("b", 1.3))


@pytest.mark.parametrize("columns", [80, 120])
def test_a_long_table_folds_the_same_rows_and_says_a_shared_doubt_once(columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    name = "tests/benchmarks/test_a_long_module_name.py::TestSomethingLong::test_operation[n={}]".format
    fields = {"notes": [Note("timer-bound", "the times are rough")], "metrics": {"watched": Reading("seconds", 0.2)}}
    pairs = [pair(name(i), 1.5 if i < 2 else 1, **fields) for i in range(30)]
    text, whole = (table(*pairs, flags=flags, commit="b" * 40) for flags in ((), ("--details",)))
    report = text.partition("To find")[0]
    assert max(map(cell_len, report.splitlines())) <= columns
    assert re.findall(r"(?m)^test_operation\[n=(\d+)]", text) == ["0", "1"]
    assert ("28 unchanged rows" in text, "test_operation[n=29]" in whole, "first call" in text) == (True, True, False)
    assert (text.count("the times are rough"), "on 30 of 30 rows" in text, "¹" in text) == (1, True, False)
    assert ("every 200 ms" in text, "every 200 ms" in whole) == (False, True)


def test_notes_of_one_kind_share_a_footnote():
    pairs = [pair(f"case{i}", notes=[Note("leaks", f"it keeps {i} B a call")] * (i < 4)) for i in range(10)]
    text, whole = table(*pairs), table(*pairs, flags=["--details"])
    assert ("²" in text + whole, text.count("it keeps"), whole.count("it keeps")) == (False, 1, 4)


def test_figures_stay_readable():
    text = table(pair("far", 1000, seconds=98e-9), (row([[1.0] * 4] * 6, "exact"), row([[1.3] * 4] * 6, "exact")))
    assert not re.search(r"\d{4,} \[|\d{5,}", text)
    assert re.search(r"\+30\.0% +\[\+29\.9%, \+30\.1%]", text)


def test_a_name_longer_than_the_line_is_broken_between_its_parts(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    name = "benchmarks.ModifiedBesselK0BackwardCPU.time_modified_bessel_k0_backward_cpu("
    assert f"\n{name}\n  100000, 0.5)\n" in table(pair(name + "100000, 0.5)"))


def test_a_bare_version_is_called_pythons():
    assert "\nPython 3.11; 1 thread at work\n" in table(pair("a"), machine={"python": "3.11"})


def test_the_suggested_commands_keep_the_limits_and_a_zero():
    settings = Settings(soak=0, warmups=0, warmup_time=0.5, timeout=900)
    text = compared(*sides(pair("a", 2), settings=settings), "--format", "markdown").out
    kept = "--warmups 0 --warmup-time 0.5s --timeout 900s"
    assert (f"simulated {kept} --soak 0s\n" in text, f"profile simulated -k a {kept}" in text) == (True, True)


def test_compare_selects_cases():
    both = sides(pair("sort[n=1]"), pair("sort[n=2]"), pair("hash"))
    assert len(compared(*both, "-k", "sort", "--format", "json").json["rows"]) == 2
    assert "did you mean `hash`" in compared(*both, "-k", "hsah").err


def test_markdown_has_short_hashes_code_spans_and_the_next_step():
    base, new = sides(pair("a", 2, notes=[Note("slowing", "reset it in `before`")]))
    base.commit, base.label, new.commit, new.label = "a" * 40, "a" * 40, "b" * 40, "b" * 40
    text = compared(base, new, "--format", "markdown").out
    assert ("a" * 11 in text, "\\`" in text, "in `before`" in text) == (False, False, True)
    assert text.endswith("\n```\nperfkit profile simulated -k a --against aaaaaaaaaa --at bbbbbbbbbb\n```\n")


@pytest.mark.parametrize("format", ["table", "markdown", "html"])
def test_rows_without_a_time_show_their_figure(format):
    def tracked(value):
        return row([], "track_nodes", metrics={"tracked": Reading("nodes", value)})

    memory = row([], "peakmem", **using(MIB)), row([], "peakmem", **using(3 * MIB))
    text = compared(*sides(memory, (tracked(40), tracked(-50)), pair("time")), "--format", format, "--details").out
    assert all(part in text for part in ("1 more memory, 1 lower value, 1 same", "+200%", "40 nodes", "-50 nodes"))
    shown = perfkit("show", "new.json", "--format", format, "--details").out
    assert ("3.00 MiB" in shown, "-50 nodes" in shown, "IQR" in shown) == (True, True, False)
    assert perfkit("show", "new.json", "--format", "json").rows["peakmem"]["median"] is None


def test_a_list_of_threads_gets_speed_up_and_efficiency():
    rows = (
        steady(seconds, f"sum[threads={n}]", benchmark="sum", params={"threads": n}, threads=n, noise=0)
        for n, seconds in ((2, 6.0), (4, 4.0), (8, 3.0))
    )
    file.save(result(*rows), Path("r.json"))
    figures = [
        (r["thread_speedup"], r["thread_efficiency"])
        for r in perfkit("show", "r.json", "--format", "json").json["rows"]
    ]
    assert figures == [(1, 1), (1.5, 0.75), (2, 0.5)]
    assert re.search(r"threads=4.* 1\.50× +75%", perfkit("show", "r.json").out)


def test_the_pages_ticks_are_round():
    page = compared(*sides(pair("a", 7.3), pair("b", 0.39)), "--format", "html").out
    scale = re.search("the scale of the changes(.*?)</svg>", page)[1]
    assert set(re.findall(r">([^<>]+)</text>", scale)) == {"×1", "×2", "÷2", "×5", "÷5", "×10", "÷10"}
    assert not re.search(r"-[\d.]+% faster", page)


def test_no_switch_looks_as_if_it_took_a_value():
    assert [path for path in commands() if "<bool>" in perfkit(*path, "--help").out] == []


def test_a_paired_table_shows_the_times_that_its_change_comes_from():
    """The machine is slow in half of the rounds, and a stray sample tips the new side's median into that half."""
    base, new = pair("a")
    for before, after in zip(base.processes, new.processes, strict=True):
        before.values, after.values = [1e-3] * 9 + [2e-3] * 7, [1e-3] * 7 + [1.9e-3, 2e-3] + [2e-3] * 7
    after.values[7:9] = before.values[7:9] = [1e-3, 2e-3]
    assert new.summary().median > 1.5 * base.summary().median
    times = re.search(r"(?m)^a +([\d.]+) \[.*?] ms +([\d.]+) \[.*?] ms +([-+.\d]+)%", table((base, new)))
    assert float(times[2]) / float(times[1]) == pytest.approx(1 + float(times[3]) / 100, abs=0.01)


def test_a_paired_time_stays_within_its_own_range():
    base, new = Summary(median=50.0, p5=49.0, p95=83.0), Summary(median=800.0, p5=782.0, p95=898.0)
    assert [one.median for one in at_paired_times([base, new], [1, 14.5], on_totals=False)] == pytest.approx(
        [782 / 14.5, 782]
    )
