"""The sides take short turns within a slow call, unless the call could notice its pauses."""

from pathlib import Path

import pytest

from perfkit.judge.comparison import compare
from perfkit.results.plan import Plan

from helpers.projects import calls_to, two_sides
from helpers.simulated import result, steady

LIBRARY = """
import resource, sys, time
clock = sys.modules["_perfkit.worker.timing.clock"]
def repeat_for(seconds, read=time.thread_time):
    end = read() + seconds
    while read() < end: sum(range(1000))
def computes():
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    repeat_for({cost})
    if clock.own_timer:
        with open({log!r}, "a") as log: print(resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before, file=log)
def has_a_deadline(): repeat_for({cost}, time.perf_counter)
def waits_after_its_trial():
    repeat_for({cost})
    if any(frame.name == "bench_time_func" for frame in __import__("traceback").extract_stack()): time.sleep(0.05)
"""
# The kernel may stall any process now and then, which rightly ends the pauses, so some tests count no waits.
COUNTS_NO_WAITS = """
probes = sys.modules["_perfkit.worker.observing.probes"]
probes.switches = lambda: probes.Switches(0, 0)
"""


def timed(name, addition=""):
    sides = (LIBRARY.format(cost=cost, log=str(Path("pauses").absolute())) + addition for cost in (0.06, 0.09))
    return two_sides(*sides, calls_to(name), "--blocks", 2, "--rounds", 2).rows[name]


def test_a_paused_call_is_charged_only_with_its_own_turns(two_cpus):
    row = timed("computes", COUNTS_NO_WAITS)
    assert (row["new"]["plan"]["pauses_calls"], max(map(int, Path("pauses").read_text().split())) >= 3) == (True, True)
    assert [row[side]["min"] for side in ("base", "new")] == pytest.approx([0.06, 0.09], rel=0.1)


def test_a_call_that_reads_the_clock_is_not_paused(two_cpus):
    assert not timed("has_a_deadline", COUNTS_NO_WAITS)["new"]["plan"]["pauses_calls"]


@pytest.mark.slow
def test_a_wait_that_the_trial_missed_ends_the_pauses_and_is_timed(two_cpus):
    base = timed("waits_after_its_trial")["base"]
    assert (base["plan"]["pauses_calls"], base["processes"], base["min"] > 0.1) == (False, 2, True)


def test_what_pauses_may_add_to_a_call_is_no_change_from_another_run():
    def verdict(seconds, pauses_calls):
        new = steady(seconds, seed=1, plan=Plan(pauses_calls=pauses_calls))
        return compare(result(steady(1.0)), result(new, recording="two")).rows[0].verdict

    assert [verdict(1.12, False), verdict(1.12, True), verdict(1.4, True)] == ["slower", "inconclusive", "slower"]
