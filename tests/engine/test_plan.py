"""The plan is a pure function, so none of these needs a process."""

from dataclasses import replace

import pytest

from perfkit.engine.plan import Observation, plan
from perfkit.engine.schedule import rounds_for
from perfkit.judge.policy import Policy
from perfkit.protocol.messages import Calls, CallStyle, Soak
from perfkit.suite.schema import BenchmarkTable

from helpers.simulated import ROUNDS, row, steady


def observed(cost=1e-3, call_style=None, **facts):
    own = {name: facts.pop(name) for name in list(facts) if name in Observation.__dataclass_fields__}
    return Observation(Calls(cost, **facts), call_style or CallStyle(), **own)


def plan_of(*costs):
    return plan(list(map(observed, costs)))


@pytest.mark.parametrize(
    ("awkward", "decision", "usual", "then"),
    [
        (observed(threads=2), "leaves_out_lost_time", True, False),
        (observed(works_elsewhere=True), "leaves_out_lost_time", True, False),
        (observed(synchronises=True), "holds_stream", True, False),
        (observed(excludes_others=True), "together", True, False),
        (observed(is_unpinned=True, wants_cpus=True), "all_cpus", False, True),
        (observed(call_style=CallStyle(calls_once=True)), "rounds", 16, 1),
        (observed(check_seconds=1), "checks_every_block", True, False),
        (observed(soak=Soak(0.2, 100, waits=True)), "totals", None, "waits"),
        (observed(soak=Soak(0.2, 100, spikes=4)), "totals", None, "rare costs"),
        (observed(soak=Soak(0.2, 100, slows_down=True)), "totals", None, "slows down"),
    ],
)
def test_one_awkward_arm_decides_for_all_wherever_it_stands(awkward, decision, usual, then):
    plain = observed()
    plans = [plan(arms) for arms in ([plain, plain], [plain, awkward], [awkward, plain])]
    assert [getattr(one, decision) for one in plans] == [usual, then, then]


def test_a_row_whose_threads_were_set_stays_pinned():
    assert not plan([observed(wants_cpus=True)]).all_cpus


def test_a_slow_sample_in_a_new_process_is_a_block_of_its_own():
    slow, quick = (plan([observed(cost, CallStyle(starts_processes=True))] * 2) for cost in (0.2, 0.001))
    assert (slow.rounds, slow.blocks_are_independent, slow.makes_first_call, quick.rounds) == (1, True, False, 16)


def test_a_set_up_is_reused_only_if_every_arm_bears_it():
    yes, no = (observed(call_style=CallStyle(reuses_set_up=answer)) for answer in (True, False))
    assert [plan(arms).reuses_set_up for arms in ([yes, yes], [yes, no], [observed()])] == [True, False, None]


def test_arms_that_write_and_read_one_file_are_kept_apart_but_not_those_that_share_a_log():
    logs = observed(files_written=frozenset(["f"]))
    uses = replace(logs, files_read=frozenset(["f"]))
    assert (plan([logs, logs]).together, plan([uses, uses]).together) == (True, False)


def test_arms_share_a_loop_count_unless_their_speeds_are_far_apart():
    assert plan_of(3e-6, 1e-6, 7e-6, 1e-5, 3e-5, 0.1).loops == (300, 300, 300, 30, 30, 1)


def test_slow_calls_get_one_call_a_sample_two_rounds_and_no_warm_up():
    slow = plan_of(0.5, 0.4, 0.6)
    assert (slow.loops, slow.rounds, slow.warmups, slow.warmup_seconds) == ((1, 1, 1), 2, 0, 0)


@pytest.mark.parametrize(("cost", "calls"), [(1e-5, 400), (0.01, 100), (0.1, 2)])
def test_single_calls_are_timed_only_for_a_suite_that_asks_and_only_while_there_is_time(cost, calls):
    asked = plan([observed(cost)], BenchmarkTable(columns=["p99"]))
    assert (plan_of(cost).single_calls, asked.single_calls) == (0, calls)


def test_blocks_lengthen_for_noise_between_rounds_but_not_for_processes_with_speeds_of_their_own():
    planned, base = plan_of(1e-3, 1e-3), steady(1e-3, noise=0, blocks=20)
    by_round = row([[0.8e-3, 1.25e-3] * (ROUNDS // 2)] * 20)
    by_process = row([[0.8e-3] * ROUNDS, [1.25e-3] * ROUNDS] * 10)
    assert [rounds_for(planned, [(base, new)], Policy()) for new in (base, by_round, by_process)] == [16, 52, 16]


def test_each_sample_spans_a_wait_that_came_only_once_in_the_soak():
    rare, usual = (plan([observed(soak=Soak(0.2, 8000, waits=True, spikes=count))]) for count in (1, 2))
    assert (rare.loops, usual.loops) == ((8000,), (4000,))


def test_calls_that_wait_only_for_their_own_programs_need_no_lead_in():
    waiting = Soak(0.2, 1, waits=True)
    program, other = observed(0.4, soak=waiting, runs_programs=True), observed(0.4, soak=waiting)
    table = BenchmarkTable(soak=0.2)
    assert (plan([program, program], table).lead_in, plan([program, other], table).lead_in) == (None, 0.025)


def test_an_arm_that_made_fewer_calls_in_its_soak_gets_as_many_as_its_twin():
    usual, slowed = (Observation(Calls(4e-6, Soak(0.2, calls, spikes=4))) for calls in (32_000, 6_400))
    assert plan([usual, slowed]).loops == (2000, 2000)
