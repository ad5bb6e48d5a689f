"""`-- COMMAND`, which stands in for a suite."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from perfkit.report.commands import Commands
from perfkit.settings import Recipe, Settings
from perfkit.suite.command import origin_of

from helpers.cli import codes, commit_all, perfkit, write


def test_each_side_runs_its_own_script_and_the_result_can_be_replayed(tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "log"
    script = "import sys, lib\nprint({!r}, lib.NAME, sys.argv[2], file=open(sys.argv[1], 'a'))"
    write("job.py", script.format("old"))
    write("lib.py", "NAME = 'old'")
    commit_all()
    write("job.py", script.format("new"))
    write("lib.py", "NAME = 'new'")
    command = sys.executable, Path("job.py").resolve(), log, "--help me"
    outcome = perfkit("ab", "HEAD", "--smoke", "-o", "saved", "--", *command)
    assert outcome.code == 0, outcome.err
    assert set(log.read_text().splitlines()) == {"old old --help me", "new new --help me"}
    log.unlink()
    assert perfkit("replay", "saved/new.json").code == 0
    assert set(log.read_text().splitlines()) == {"new new --help me"}


def test_a_new_script_runs_on_a_revision_that_lacks_it_but_a_built_program_does_not():
    write("lib.py", "")
    commit_all()
    write("tools/job.py", "import sys\nopen(sys.argv[1])")
    write("input.txt", "")
    outcome = perfkit("ab", "HEAD", "--smoke", "--format", "json", "--", "python", "tools/job.py", "input.txt")
    assert (outcome.json["rows"][0]["verdict"], codes(outcome.json)) == ("inconclusive", [])
    os.chmod(write("built", "#!/bin/sh"), 0o755)
    assert perfkit("ab", "HEAD", "--smoke", "--format", "json", "--", "./built").json["rows"][0]["verdict"] == "fixed"


def test_an_environment_runs_its_own_package_and_not_the_one_beside_the_script():
    write("json5/__init__.py", "raise SystemExit('this is the checkout')")
    write("sibling.py", "")
    write("job.py", "import json5, sibling")
    outcome = perfkit("ab", sys.executable, sys.executable, "--smoke", "--", "python", "job.py")
    assert outcome.code == 0, outcome.err


def test_printed_commands_end_with_the_command():
    words = ["python", "-c", "print([1],\n'--suite')"]
    (row,) = perfkit("run", "--list", "--format", "json", "--", *words).json["rows"]
    commands, name = Commands(origin_of(words), Recipe(no_build=True), Settings()), (row["case"], "")
    for line in (
        commands.ab("v1", None),
        commands.bisect("v1", "v2", name, "time"),
        commands.profile("v1", None, name),
    ):
        assert shlex.split(line)[-4:] == ["--", *words]
        assert "command:" not in line
    listing = perfkit("bisect", "--list", *shlex.split(commands.bisect("v1", "v2", name, "time"))[2:])
    assert listing.out.startswith(row["case"])


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["ab", "HEAD", "--suite", "job.py"], ["-- python job.py"]),
        (["run", "job"], ["-- ./job"]),
        (["run", "sh job"], ["-- sh job"]),
        (["run"], ["--suite tests:tests", "-- COMMAND", "perfkit init"]),
        (["run", "--"], ["no command after --"]),
        (["profile", "--suite", "quick", "--", "true"], ["give only one"]),
        (["bisect", "HEAD", "--suite", "quick", "--", "true"], ["give only one"]),
    ],
)
def test_what_is_no_suite_gets_advice(arguments, advice):
    write("job.py", "print(1)")
    os.chmod(write("job", "#!/bin/sh\necho 1"), 0o755)
    outcome = perfkit(*arguments)
    assert (outcome.code, [text for text in advice if text in outcome.err]) == (2, advice)
