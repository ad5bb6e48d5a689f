"""The whole output and exit code of every report, on stored files that never change.

After changing a report on purpose, renew the files and read their diff:

    PERFKIT_RENEW_GOLDEN=1 .venv/bin/pytest tests/report/test_golden.py

The inputs were timed on a simulated clock; their machine, GPU rows and roofs are made up.
"""

import os
import re

import pytest
import typer.main

from helpers.cli import perfkit
from helpers.golden import GOLDEN, commands, copy_inputs, install_calibration

RENEW = os.environ.get("PERFKIT_RENEW_GOLDEN") == "1"


def in_every_format(name, command):
    tables = {f"{name}-{width}": (command, width) for width in (80, 120)}
    return tables | {f"{name}-{f}": (f"{command} --format {f}", 120) for f in ("markdown", "json", "csv", "html")}


# By the name of the file: the arguments, and the terminal's width.
REPORTS = {
    **in_every_format("show", "show wide.json"),
    **in_every_format("show-details", "show wide.json --details"),
    **in_every_format("compare-paired", "compare base.json new.json"),
    **in_every_format("compare-apart", "compare earlier.json later.json"),
    **in_every_format("explain", "explain matmul --size 512"),
    **in_every_format("list", "run wide.toml --list"),
    "show-one-side": ("show new.json", 120),
    "show-threshold": ("show wide.json --threshold 10%", 120),
    "show-format-1": ("show format-1/result.json --details", 120),
    "show-missing": ("show missing.json", 120),
    "compare-mirrored": ("compare new.json base.json", 120),
    "compare-threshold": ("compare base.json new.json --threshold 40%", 120),
    "compare-gate-fails": ("compare base.json new.json --gate", 120),
    "compare-gate-passes": ("compare base.json new.json --gate-on fixed", 120),
    "compare-candidates": ("compare wide.json wide.json", 120),
    "compare-format-1": ("compare format-1/baseline.json format-1/result.json", 120),
    "compare-nothing-in-common": ("compare wide.json format-1/result.json", 120),
    "explain-small": ("explain matmul --size 8", 120),
    "explain-upload": ("explain matmul --shape 256x256 --upload", 120),
    "explain-extrapolated": ("explain add --size 100000000", 120),
    "explain-degenerate": ("explain matmul --shape 1x4096", 120),
    "explain-unknown": ("explain matmull --size 8", 120),
    "list-selected": ("run wide.toml --list --tag arrays --param n=7,8,9 --candidate gpu,numpy --shard 1/2", 120),
    "list-nothing": ("run wide.toml --list -k scael", 120),
}
HELP = {"-".join(("help", *path)): " ".join((*path, "--help")) for path in commands()}


def transcript(command, outcome):
    text = f"$ perfkit {command}\n[exit {outcome.code}]\n[stdout]\n{outcome.out}[stderr]\n{outcome.err}"
    # The last digits of a float depend on SciPy's version. Line ends stay visible, whatever a checkout does to them.
    text = re.sub(r"\d+\.\d{10,}(e[-+]\d+)?", lambda number: repr(float(f"{float(number[0]):.6g}")), text)
    return text.replace("\r", "\\r")


def check(name, text):
    path = GOLDEN / f"{name}.txt"
    if RENEW:
        path.write_text(text, encoding="utf-8")
    assert path.exists(), "renew the golden files, as the top of this file says"
    assert text == path.read_text(encoding="utf-8")


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_is_as_stored(name, monkeypatch):
    command, width = REPORTS[name]
    copy_inputs()
    monkeypatch.delenv("TTY_COMPATIBLE", raising=False)
    if command.startswith("explain"):
        install_calibration()
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")  # or the stored GPU would count as hidden
    monkeypatch.setenv("COLUMNS", str(width))
    outcome = perfkit(*command.split())
    assert "Traceback" not in outcome.err  # or renewing would store a fault as right
    check(name, transcript(command, outcome))


@pytest.mark.parametrize("name", HELP)
def test_a_help_page_is_as_stored(name, monkeypatch):
    series = "typer {}.{}\n".format(*typer.__version__.split("."))
    if RENEW:
        check("typer", series)
    elif series != (GOLDEN / "typer.txt").read_text():
        pytest.skip("typer lays these pages out, and they were stored with another version of it")
    monkeypatch.setenv("COLUMNS", "120")
    text = transcript(HELP[name], perfkit(*HELP[name].split()))
    # Typer colours its pages on some CI services, and pads every line.
    check(name, re.sub(r" +$", "", re.sub(r"\x1b\[[\d;]*m", "", text), flags=re.MULTILINE))


def test_no_file_is_left_over():
    unused = {path for path in GOLDEN.glob("*.txt") if path.stem not in {*REPORTS, *HELP, "typer"}}
    while RENEW and unused:
        unused.pop().unlink()
    assert not unused
