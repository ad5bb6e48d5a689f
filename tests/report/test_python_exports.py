"""What a result offers in Python: files, figures, tables and advice."""

import gzip
from pathlib import Path

import pytest

import perfkit as api
from perfkit.report.keywords import with_keywords
from perfkit.results.model import Note

from helpers.cli import measure, perfkit


@pytest.fixture
def result(clock, fake_workers):
    """`close` is 7% quicker from 100 on, which is `faster`. `other` is far quicker, but gives another result."""
    measure("""
        [benchmarks.work]
        params.n = [10, 100, 1000]
        size = "n"
        setup = "from clock import spend"
        run = { plain = "spend(n * 1e-4)", close = "spend(n * (1e-4 if n == 10 else 0.93e-4))", other = "spend(n * 1e-5)" }
    """, "--blocks", 3, "--rounds", 2)  # fmt: skip
    loaded = api.load("result.json")
    for row in (row for row in loaded._model.rows if row.candidate == "other"):
        row.notes.append(Note("outputs-differ", "the output changed; more blocks (--budget) do not help"))
    return loaded


def test_a_file_gets_the_format_that_its_ending_names(result):
    for name in ("a.json", "a.HTML", "a.md", "a.csv.gz", "v1.2"):
        result.save(name)
    assert api.load("a.json").rows == api.load("v1.2").rows == result.rows
    assert Path("a.HTML").read_text().lower().startswith("<!doctype html>")
    assert Path("a.md").read_text().startswith("### perfkit")
    assert gzip.decompress(Path("a.csv.gz").read_bytes()).startswith(b"case,candidate,")
    with pytest.raises(api.PerfkitError, match=r"cannot write \.png"):
        result.save("a.png")
    with pytest.raises(api.PerfkitError, match="add `force=True` to replace it"):
        result.save("a.md")
    for command in (["timeit", "1"], ["merge", "a.json"]):
        outcome = perfkit(*command, "-o", "b.html")
        assert (outcome.code, "not as .html" in outcome.err) == (2, True)
    assert not (Path("a.png").exists() or Path("b.html").exists())


def test_figures_have_named_axes_and_intervals_and_shade_what_was_judged_faster(result, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    curves, changes = result.plot().axes
    assert (curves.get_xlabel(), curves.get_ylabel()[:13]) == ("n", "time per call")
    assert [(span.get_label(), span.get_x()) for span in curves.patches] == [("close is faster from 100", 100)]
    assert "close wins from 100; other has no clear win" in result._repr_html_()
    judged = [row for row in result.rows if row["ratio"]]
    drawn = [(bar.get_label(), *bar.lines[2][0].get_segments()[0][:, 0]) for bar in changes.containers]
    assert drawn == [(r["verdict"], pytest.approx(r["ratio_low"]), pytest.approx(r["ratio_high"])) for r in judged]
    assert len(api.compare(result, result).plot().axes[0].containers) == 9


def test_tables_lead_with_the_verdict_and_advice_names_keywords(result):
    assert list(result.to_pandas())[:7] == ["case", "candidate", "params.n", "verdict", "ratio", "ratio_low", "ratio_high"]  # fmt: skip
    for text in (str(result), result._repr_html_(), str(result.details())):
        assert ("`budget=`" in text, "--budget" in text) == (True, False)
    assert "--budget" in str(result.rows)  # The data stays that of --format json.
    assert with_keywords("--rounds 20 or --warmup-time, not --share") == "`rounds=20` or `warmup_time=`, not --share"
