"""What runs next is decided by pure functions, so these tests give them fixed numbers."""

import pytest

from perfkit.engine.schedule import Need, Progress, next_sweep, seconds_to_go
from perfkit.engine.state import Effort
from perfkit.judge.policy import Policy
from perfkit.judge.stopping import has_enough_blocks

from helpers.simulated import row, steady

UNTRIED, WATCHED, DONE = (
    Progress(Need.TRIAL, Effort()),
    Progress(Need.WATCH, Effort(1, 3, 3, 1)),
    Progress(Need.NOTHING, Effort(1, 5, 5, 1)),
)


def timed(visits, each=1.0):
    return Progress(Need.BLOCK, Effort(1.0, visits, visits * each, each if visits else 0))


@pytest.mark.parametrize(
    ("cases", "seconds_left", "sweep"),
    [
        ([DONE, DONE], None, []),
        ([UNTRIED] * 100, None, range(48)),
        ([timed(3)] * 30 + [UNTRIED] * 70, None, range(30)),
        ([timed(3)] * 20 + [UNTRIED] * 80, None, range(20, 48)),
        ([DONE, timed(3), WATCHED], None, [1]),
        ([DONE, WATCHED, WATCHED], None, [1, 2]),
        # Under a budget every case gets its trial and one block first, even when the budget is spent.
        ([timed(1), UNTRIED], 100, [1]),
        ([timed(1), timed(0), UNTRIED], -5, [1]),
        ([timed(1), WATCHED], -5, []),
        ([timed(1, each=9), timed(1)], 5, [1]),
        # A slow case waits for the others, but not before its fifth visit.
        ([timed(4, each=9), timed(4), timed(4)], 100, [0, 1, 2]),
        ([timed(5, each=9), timed(5), timed(5)], 100, [1, 2]),
    ],
)
def test_the_next_sweep(cases, seconds_left, sweep):
    assert next_sweep(cases, seconds_left) == list(sweep)


def test_the_time_left_counts_the_trials_and_blocks_to_come():
    cases = [timed(4, each=0.5), timed(4, each=2), UNTRIED, DONE]
    untried = 1 + 10 * (0.5 + 2 + 1) / 3
    assert seconds_to_go(cases, Policy(blocks=10), least_blocks=0) == pytest.approx(6 * 0.5 + 6 * 2 + untried)
    assert seconds_to_go([UNTRIED], Policy(), least_blocks=0) is None


def test_one_slow_case_that_comes_first_does_not_set_the_pace_of_the_others():
    slow, quick = Progress(Need.BLOCK, Effort(20, 1, 10, 10)), timed(0)
    assert seconds_to_go([slow, *[quick] * 100], Policy(blocks=2), least_blocks=0) == pytest.approx(10 + 100 * 2 * 0.5)


@pytest.mark.parametrize(
    ("spread", "blocks", "seconds", "stops"),
    [
        (0.1, 20, 11, False), (0.1, 20, 12, True), (0.1, 10, 45, False), (0.1, 10, 50, True),
        # This interval reaches a slowdown of 25%, which would stop a gate.
        (0.5, 20, 30, False), (0.5, 40, 30, True), (0.5, 10, 50, True), (0.5, 6, 90, False), (0.5, 6, 110, True),
    ],
)  # fmt: skip
def test_an_open_case_is_given_up_within_a_minute_unless_it_has_few_blocks_and_would_stop_a_gate(
    spread, blocks, seconds, stops
):
    unclear = row([[(1 + spread) ** sign] * 4 for sign in (1, -1) * (blocks // 2)])
    assert has_enough_blocks([(steady(1, blocks=blocks), unclear)], blocks, Policy(), seconds) == stops
