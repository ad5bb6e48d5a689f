"""perfkit harms nothing of the user's, and its exit codes and printed commands do not mislead."""

import dataclasses
import os
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from perfkit._errors import PerfkitError
from perfkit._files import reserved_output
from perfkit.cli import options
from perfkit.processes.interrupts import shielded
from perfkit.processes.workspace import Workspace
from perfkit.report.commands import Commands
from perfkit.settings import Recipe, Selection, Settings, as_arguments

from helpers.cli import commit_all, git, perfkit, start_perfkit, write

SUITE = "[benchmarks.a]\nrun = 'pass'"


def test_ci_replaces_only_the_files_that_it_wrote():
    """There is no base here, so each job ends at once with a report of its failure."""
    write("perfkit.toml", SUITE)
    write("docs/index.md", "mine")
    commit_all()
    mine = write("docs/base.json", "mine")
    refused = perfkit("ci", "-o", "docs")
    assert (refused.code, "base.json" in refused.err, mine.read_text()) == (2, True, "mine")
    mine.unlink()
    assert [perfkit("ci", *flags).code for flags in (["-o", "docs"], ["-o", "docs"], [], [])] == [0] * 4
    assert git("status", "--porcelain", "-uall") == ""
    write("docs/page.md", "mine")
    assert git("status", "--porcelain", "-uall") == "?? docs/page.md"

    edited = write("docs/report.md", "mine")
    assert (perfkit("ci", "-o", "docs").code, edited.read_text()) == (2, "mine")
    assert (perfkit("ci", "-o", "docs", "--force").code, edited.read_text()[:11]) == (0, "### perfkit")


def test_two_runs_never_hold_one_output():
    holders, counts = [], []

    def contend():
        for _ in range(300):
            try:
                with reserved_output(Path("result.json"), overwrite=True):
                    holders.append(None)
                    os.sched_yield()
                    counts.append(len(holders))
                    holders.pop()
            except PerfkitError as error:
                assert "another perfkit run" in str(error) or "cannot be written" in str(error)

    threads = [threading.Thread(target=contend) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert set(counts) == {1}


def test_a_closed_pipe_changes_no_exit_code_and_a_full_disk_exits_2():
    write("perfkit.toml", SUITE)
    reader, writer = os.pipe()
    os.close(reader)
    assert start_perfkit("run", "--list", stdout=writer, stderr=writer).wait() == 0
    os.close(writer)
    with open("/dev/full", "w") as full:
        process = start_perfkit("run", "--list", stdout=full)
    assert ("No space left" in process.communicate()[1], process.returncode) == (True, 2)


def test_a_failed_write_of_perfkits_own_is_not_blamed_on_the_benchmark():
    limit = "(lambda r: r.setrlimit(r.RLIMIT_FSIZE, (9999, 9999)))(__import__('resource'))"
    write("perfkit.toml", f'[benchmarks.a]\ninputs.x = "{limit} or np.ones(99999)"\nrun = "x.sum()"')
    outcome = perfkit("run", "--smoke")
    assert (outcome.code, "perfkit cannot write its own file" in outcome.err) == (2, True)


def test_the_callers_signal_handler_runs_once_saving_is_over():
    seen = []
    previous = signal.signal(signal.SIGTERM, lambda *_: seen.append("handled"))
    try:
        with Workspace(), shielded():
            signal.raise_signal(signal.SIGTERM)
            seen.append("saved")
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert seen == ["saved", "handled"]


def test_sigterm_ends_a_program_that_calls_timeit():
    script = "import os, perfkit; perfkit.timeit(f'os.kill({os.getpid()}, 15)', setup='import os', smoke=True)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == -signal.SIGTERM


def test_a_statement_with_an_invisible_character_is_timed_and_shown_escaped():
    rows = perfkit("timeit", "len('a\u200db')", "--smoke", "--format", "json").json["rows"]
    assert [(row["candidate"], row["status"]) for row in rows] == [("len('a\\u200db')", "ok")]


EVERY_SETTING = Settings(
    Selection(("a b", "-c"), ("x", "y"), ("t",), {"n": ["1", "[2,3]"]}, (2, 8)),
    cpus=(0, 2), threads=2, warmups=0, warmup_time=0.001, blocks=3, rounds=4, budget=90.0, timeout=0.5, soak=0.0,
    jobs=2, smoke=True, audit=True, threshold=0.0,
)  # fmt: skip


@pytest.mark.parametrize("recipe", [Recipe("make -j 2", False, True, True, ("a",), ("b",)), Recipe(no_build=True)])
def test_printed_flags_give_the_same_settings_again(recipe):
    import typer

    unset = [
        f.name for f in dataclasses.fields(Settings) if getattr(EVERY_SETTING, f.name) == getattr(Settings(), f.name)
    ]
    assert unset == ["seed"]
    app, parsed = typer.Typer(), []

    @app.command()
    @options.with_settings
    @options.with_recipe
    def command(settings: Settings, recipe: Recipe):
        parsed.extend([settings, recipe])

    app([*as_arguments(EVERY_SETTING), *as_arguments(recipe)], standalone_mode=False)
    assert parsed == [EVERY_SETTING, recipe]


@pytest.mark.parametrize(
    "commands",
    [Commands("timeit", Recipe(), Settings()), Commands("a.toml", Recipe("A_TOKEN=<secret:A_TOKEN> make"), Settings())],
)
def test_a_command_that_would_not_run_is_left_out(commands):
    assert (commands.ab("main", None), commands.profile("main", None, ("a", ""))) == (None, None)


def test_the_printed_command_repeats_an_audit_of_a_suite_in_another_folder():
    write("../elsewhere/my suite.toml", "[benchmarks.a]\ninputs.x = 'rng.random(4)'\nrun = 'x * 2'")
    commit_all()
    report = perfkit(
        "ab", "HEAD", "--suite", "../elsewhere/my suite.toml", "--audit", "--smoke", "--format", "markdown"
    )
    (printed,) = [line for line in report.out.splitlines() if line.startswith("perfkit ")]
    (row,) = perfkit(*shlex.split(printed)[1:], "--format", "json").json["rows"]
    assert (row["new"]["status"], row["new"]["plan"]["audited_samples"] > 0) == ("ok", True)
