"""Markdown for a pull request, the HTML page, the progress bar, and names that must stay text."""

import csv
import io
import os
import pty
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from perfkit.results.model import Note

from helpers.cli import measure, perfkit, start_perfkit, write
from helpers.files import compared
from helpers.simulated import result, steady

HOSTILE = [
    "<script>alert(1)</script><img src=x onerror=alert(2)>", "[red]a[/] \x1b[2J\x07\u202e", "::error::b\n::set-output x ##[error]c",
    "=SUM(1)", "d | *e* [f](http://g) ![h](i) `j` @k #1", "</details></svg>\"'",
]  # fmt: skip


def hostile_sides():
    for side, factor in (("base", 1), ("new", 2)):
        rows = (
            steady(factor, text, candidate=text, notes=[Note("exception", text)], counters={text: text})
            for text in HOSTILE
        )
        made = result(*rows, side=side, label=HOSTILE[0], notes=[Note("platform", text) for text in HOSTILE])
        made.suite.name = made.machine["cpu"] = HOSTILE[2]
        yield made


def many_rows(count, padding=0):
    def side(name, slowed):
        rows = (
            steady(
                1e-3 * (1 + slowed * (i % 3 == 0) * i / 100),
                f"case_{i}[size=1024,dtype=float32{'x' * padding}]",
                seed=i + slowed,
            )
            for i in range(count)
        )
        return result(*rows, side=name)

    return side("base", 0), side("new", 1)


@pytest.mark.parametrize("command", [("compare", "base.json", "new.json"), ("show", "new.json", "--details")])
def test_names_and_messages_stay_text_in_every_format(command):
    compared(*hostile_sides())
    texts = {
        format: perfkit(*command, "--format", format).out for format in ("table", "markdown", "json", "csv", "html")
    }
    for text in texts.values():
        assert not re.search("[\x1b\x07\u202e]|^\\s*::|##\\[", text, re.MULTILINE)
    assert "[red]a[/]" in texts["table"]
    assert not any(cell.startswith("=") for record in csv.reader(io.StringIO(texts["csv"])) for cell in record)
    rendered = MarkdownIt("commonmark").enable("table").render(texts["markdown"])
    assert not re.search(r"<(script|img|a |em>)|@k|#1\b", re.sub("<pre>.*?</pre>", "", rendered, flags=re.DOTALL))
    assert "d | *e* [f](http:<!---->//g) ![h](i) <code>j</code>" in rendered
    assert not re.search('<script|<img|</svg>"', texts["html"])


def test_a_suites_name_cannot_choose_where_its_result_goes(fake_workers):
    write("perfkit.toml", 'name = "../../out:side"\n[benchmarks.a]\nrun = "1"')
    assert re.search(r"saved perfkit-results/out-side-[\w-]+\.json", perfkit("run", "--smoke").err)


def test_markdown_leads_with_the_changes_and_folds_the_rest():
    shown, _, folded = compared(*many_rows(12), "--format", "markdown").out.partition("<details>")
    assert shown.startswith("### perfkit: 2 slower, 10 same\n")
    assert (re.findall(r"case_(\d+)", shown), "Model A" in shown) == (["9", "6"], True)
    assert ("10 other rows" in folded, "perfkit ab --suite simulated" in folded) == (True, True)


def test_markdown_is_cut_to_githubs_limit_with_the_worst_rows_kept():
    text = compared(*many_rows(400, padding=600), "--format", "markdown").out
    kept = list(map(int, re.findall(r"\| case_(\d+)", text)))
    assert 60_000 < len(text.encode()) < 65_536
    assert (kept[0] > 390, min(kept) > 100, f"{400 - len(kept)} more rows did not fit" in text) == (True, True, True)


def test_a_results_page_has_scaling_curves_with_crossovers(clock, fake_workers):
    measure("""
        [benchmarks.work]
        params.n = [10, 100, 1000]
        size = "n"
        setup = "from clock import spend"
        run = { lean = "spend(n * 1e-4)", strong = "spend(0.02 + n * 1e-5)" }
    """, "--blocks", 2, "--rounds", 2)  # fmt: skip
    page = perfkit("show", "result.json", "--format", "html").out
    assert "strong wins from 1,000" in page
    doubting = perfkit("show", "result.json", "--format", "html", "--threshold", "300%").out
    assert "strong has no clear win at the largest size" in doubting
    assert re.findall("<h2>(.*)</h2>", page) == [
        "Time against the reference",
        "Figures",
        "Scaling",
        "Samples",
        "Machine",
        "Protocol",
    ]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize(("rows", "scheme", "paper"), [(100, 1, "rgb(255, 255, 255)"), (20, 0, "rgb(18, 22, 27)")])
@pytest.mark.slow
def test_a_page_lays_out_in_a_real_browser(rows, scheme, paper, tmp_path):
    page = compared(*many_rows(rows), "--format", "html", "--details").out
    assert not re.search(r"https?:|src=|<script|<link|@import|url\(", page)
    probe = """<script>document.title = [
        getComputedStyle(document.body).backgroundColor, document.documentElement.scrollWidth <= innerWidth,
        document.querySelectorAll('tbody tr').length, document.querySelectorAll('figure').length,
        [...document.querySelectorAll('.strips svg')].filter(svg => svg.getBoundingClientRect().width > 100).length,
    ].join('|')</script>"""
    write("page.html", page.replace("default-src 'none'", "script-src 'unsafe-inline'") + probe)
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags += [
        f"--user-data-dir={tmp_path / 'profile'}",
        f"--blink-settings=preferredColorScheme={scheme}",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    dom = subprocess.run(
        ["chromium", *flags, "--dump-dom", Path("page.html").resolve().as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    assert re.search("<title>(.*?)</title>", dom)[1] == f"{paper}|true|{3 * rows}|{rows}|{rows + 1}"


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_a_log_gets_plain_lines():
    logged = measure('[benchmarks.a]\nrun = "import time; time.sleep(0.02)"')
    assert (logged.err.startswith("checking, 0 of 1 cases done"), "\x1b" in logged.err) == (True, False)
    ours, theirs = pty.openpty()
    process = start_perfkit("run", "--blocks", 300, "--rounds", 2, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.close(theirs)
    drawn = b""
    while not re.search(r"━.*about \d+:\d\d left.*block \d+: a", drawn.decode(errors="replace")):
        drawn += os.read(ours, 1 << 16)  # raises if the run ends first
    process.terminate()
    process.communicate()
    assert process.returncode == 130
