"""`bisect`: the search on simulated histories, and the command on real repositories with a fake clock."""

import math
import random
import shlex
import signal

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfkit.judge.intervals import Interval, plain_mean
from perfkit.search.bisect_search import Search

from helpers.cli import codes, fork_perfkit, git, perfkit, said
from helpers.histories import QUICK, SUITE, commit, found, snapshot, start
from helpers.properties import seeded


class Straight:
    """A history without merges, whose commits are numbers."""

    def parents(self, commit):
        return [str(int(commit) - 1)]

    def fork_point(self, first, second):
        return min(first, second, key=int)

    def line(self, old, new):
        return list(map(str, range(int(old), int(new) + 1)))


def simulate(steps, noise=0.0, broken=(), seed=0):
    """Search 256 commits. Each block of each commit has a speed of its own, and one in twenty is disturbed."""
    rng, broken = random.Random(seed), set(map(str, broken))

    def level(commit):
        return sum(math.log(ratio) for at, ratio in steps.items() if at <= int(commit))

    search = Search(Straight(), Straight().line(0, 256), Interval(level(256), level(256), level(256)), 0.05)
    search.measurements = 0
    while search.leads:
        lead = search.leads[-1]
        blocks = {
            commit: [level(commit) + rng.gauss(0, noise * (5 if rng.random() < 0.05 else 1)) for _ in range((4, 10, 30)[lead.effort])]
            for commit in search.commits_for(lead)
        }  # fmt: skip

        def changes(old, new, blocks=blocks):
            interval = plain_mean([b - a for a, b in zip(blocks[old], blocks[new], strict=True)]).interval(0.02)
            return None if {old, new} & broken else Interval(interval.centre, interval.low, interval.high)

        search.learn(lead, changes, broken & blocks.keys())
        search.measurements += 1
    return search


def named(search):
    return [int(step.commit) for step in search.steps]


def left(search):
    return [(int(part.before), int(part.commit), part.reason) for part in search.stretches]


def test_every_position_is_found_in_eight_splits_and_one_confirmation():
    for at in range(1, 257):
        search = simulate({at: 1.1 if at % 2 else 0.9})
        assert (named(search), left(search), search.measurements) == ([at], [], 9)


@pytest.mark.parametrize(("noise", "least_right"), [(0.005, 200), (0.03, 195), (0.1, 0)])
def test_noise_costs_answers_and_gives_next_to_no_wrong_one(noise, least_right):
    searches = {at: simulate({at: 1.1}, noise, seed=at) for at in range(1, 201)}
    assert sum(named(search) == [at] for at, search in searches.items()) >= least_right
    assert sum(bool(set(named(search)) - {at}) for at, search in searches.items()) <= (noise > 0.03)
    assert all(search.steps or search.stretches or search.remainder for search in searches.values())


def test_several_steps_are_each_found_even_against_the_direction_of_the_whole():
    search = simulate({40: 1.1, 41: 1.3, 200: 0.92, 90: 1.2}, noise=0.003)
    assert named(search) == [41, 90, 40, 200]
    assert [step.change.ratio for step in search.steps] == pytest.approx([1.3, 1.2, 1.1, 0.92], abs=0.02)
    assert not search.remainder


def test_creep_is_blamed_on_no_commit():
    search = simulate(dict.fromkeys(range(8, 257, 16), 1.01))
    assert (named(search), {reason for *_, reason in left(search)}) == ([], {"gradual"})
    assert sum(part.change.centre for part in search.stretches) == pytest.approx(16 * math.log(1.01))


def test_broken_commits_are_passed_over_or_bound_the_smallest_range():
    assert named(simulate({150: 1.1}, broken=range(60, 149))) == [150]
    search = simulate({100: 1.1}, broken=range(60, 149))
    assert (named(search), left(search)) == ([], [(59, 149, "untestable")])
    assert search.measurements < 25


@seeded
@given(
    st.dictionaries(st.integers(1, 256), st.sampled_from([1.1, 1.3, 2.0]), min_size=1, max_size=4),
    st.sets(st.integers(1, 255), max_size=40),
    st.booleans(),
)
def test_every_step_is_named_or_lies_in_a_range_and_no_other_commit_is_blamed(steps, broken, is_faster):
    search = simulate({at: 1 / ratio if is_faster else ratio for at, ratio in steps.items()}, broken=broken)
    in_ranges = {at for at in steps for before, last, _ in left(search) if before < at <= last}
    assert sorted([*named(search), *in_ranges]) == sorted(steps)
    assert not broken.intersection(named(search))
    assert broken or not in_ranges


def bisect(*arguments):
    return perfkit("bisect", *arguments, *QUICK, "--format", "json")


def test_cases_are_followed_into_a_merged_branch_and_share_their_builds(fake_workers):
    good = start()
    git("checkout", "-qb", "topic")
    slower = commit("slow a down", a="A = 0.015")
    git("checkout", "-q", "main")
    faster = commit("speed b up", b="B = 0.005")
    git("merge", "-q", "--no-ff", "topic")
    merge = git("rev-parse", "HEAD")
    before = snapshot()
    outcome = bisect(good, "--build", "true")
    rows = outcome.rows
    assert found(rows["alpha"]) == [(slower, 1.5)]
    assert found(rows["beta"]) == [(faster, 0.5)]
    first = rows["alpha"]["steps"][0]
    assert (first["subject"], first["merged_by"]) == ("slow a down", merge)
    assert (rows["steady"]["steps"], codes(rows["steady"])) == ([], ["ends-alike"])
    assert outcome.json["measured"] == outcome.err.count("building ") == 4
    assert (outcome.code, snapshot()) == (0, before)


def test_a_merge_is_named_when_neither_side_has_the_change_alone(fake_workers):
    start(SUITE.replace("lib.A)", "max(0.01, lib.A * lib.B * 50))"))
    git("checkout", "-qb", "topic")
    commit("one half", a="A = 0.02")
    git("checkout", "-q", "main")
    commit("the other half", b="B = 0.02")
    git("merge", "-q", "--no-ff", "-m", "<b>both</b>", "topic")
    page = perfkit("bisect", "HEAD~1", "-k", "alpha", *QUICK, "--format", "html").out
    assert f"{git('rev-parse', 'HEAD')[:10]} changed 1 case: &lt;b&gt;both" in page


@pytest.mark.slow
def test_commits_that_do_not_build_fail_or_hang_leave_a_range(fake_workers):
    good = start()
    broken = [
        commit("does not build", build="exit 1"),
        commit("builds for ever", build="sleep 600"),
        commit("fails", build="", a="raise ValueError('no')"),
        commit("hangs", a="import clock; clock.spend(1e6)"),
    ]
    bad = commit("works again", a="A = 0.02")
    build = "test ! -s lib/build.py || . lib/build.py"
    outcome = bisect(good, "-k", "alpha", "--timeout", "1s", "--build", build)
    row = outcome.rows["alpha"]
    assert f"{broken[1][:10]} cannot be tested: --build did not end within" in outcome.err
    assert not [child for child in psutil.process_iter(["cmdline"]) if build in (child.info["cmdline"] or ())]
    assert (row["steps"], sorted(row["untestable"])) == ([], sorted(broken))
    assert [(r["from"], r["to"], r["commits"], r["reason"]) for r in row["ranges"]] == [(good, bad, 5, "untestable")]
    assert f"+100% lies in {good[:10]}..{bad[:10]}" in said(row)
    ends = bisect(broken[2], "-k", "alpha")
    assert (ends.code, "ValueError: no" in ends.err) == (2, True)


@pytest.mark.slow
def test_memory_and_the_first_call_are_followed_when_the_time_is_the_same():
    suite = """
    helpers = ["clock.py"]
    [defaults]
    setup = "import lib; costs = [lib.B]"
    [benchmarks]
    memory.run = "clock.spend(0.01); len(bytearray(b'x') * int(lib.A * 4e8)) > 0"
    first.run = "clock.spend(costs.pop() if costs else 0.01)"
    """
    good = start(suite)
    larger, colder = commit("allocate more", a="A = 0.04"), commit("start slowly", b="B = 0.04")
    rows = bisect(good).rows
    assert {name: (rows[name]["metric"], [s["commit"] for s in rows[name]["steps"]]) for name in ("memory", "first")} == {
        "memory": ("memory", [larger]),
        "first": ("cold", [colder]),
    }  # fmt: skip


def test_a_finding_that_casts_doubt_on_the_ends_is_shown_beside_the_commit():
    good = start()
    slower = commit("slower", a="A = 0.02")
    row = bisect(good, "-k", "alpha", "--audit").rows["alpha"]
    assert (found(row), "not-audited" in codes(row)) == ([(slower, 2)], True)


def test_a_spent_budget_is_said_and_an_interrupt_gives_the_command_that_goes_on():
    good = start()
    commit("waits", b="import threading; threading.Event().wait()")
    middle = commit("slower", a="A = 0.02", b="B = 0.01")
    spent = bisect(good, "-k", "alpha", "--budget", "1ms")
    assert "the budget of 0.001 s ended the run early" in said(spent.json)
    assert (spent.rows["alpha"]["verdict"], "one-process" in codes(spent.rows["alpha"])) == ("inconclusive", True)
    process = fork_perfkit("bisect", good, "-k", "alpha", *QUICK)
    for line in process.stderr:
        if "2 commits left" in line:
            process.send_signal(signal.SIGINT)
            break
    out = process.communicate()[0]
    assert process.returncode == 130
    assert shlex.join(["perfkit", "bisect", git("rev-parse", f"{middle}~2")[:10], middle[:10], "-k", "alpha"]) in out


def test_a_first_call_is_traced_to_its_commit_and_a_profile_is_offered_for_it():
    good = start("""
        helpers = ["clock.py"]
        [benchmarks.load]
        fresh = true
        warmup_time = 0
        setup = "import clock"
        run = "import lib; clock.spend(lib.A)"
    """)
    slower = commit("loads slowly", a="A = 0.02")
    steps = perfkit("ab", good, slower, "--threshold", "2%", "--details", *QUICK).out.partition("To find the cause")[2]
    assert ("--threshold 2%" in steps, "perfkit bisect" in steps, "perfkit profile" in steps) == (True, True, True)
    report = perfkit("bisect", good, *QUICK).out
    assert f"{slower[:10]} changed 1 case: loads slowly" in report
    assert ("+100%" in report, "perfkit profile" in report) == (True, True)


def test_ends_that_make_no_range_are_refused(fake_workers):
    good = start()
    commit("later")
    assert "name an older revision first" in bisect("HEAD", good).err
    assert "both ends are the same commit" in bisect("HEAD").err
    assert "did you mean `main`" in bisect("mian").err
    assert "it is a range, so name its ends one by one: v1.0 HEAD~1" in bisect("v1.0..HEAD~1").err
    assert "one block gives no interval" in perfkit("bisect", good, "--smoke").err
