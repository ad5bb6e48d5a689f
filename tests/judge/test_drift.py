"""Runs recorded apart, on a machine that stays slow from start to end."""

import numpy as np
import pytest

from perfkit.judge.comparison import compare
from perfkit.results.model import Block
from perfkit.results.plan import Plan
from perfkit.results.thinning import thinned

from helpers.cli import codes, measure
from helpers.simulated import ROUNDS, result, row, steady

CONTROLS = (
    "interpreter",
    "floating point",
    "objects",
    "multiplication",
    "cache",
    "memory",
    "page faults",
    "shared cache",
)
USUAL = dict.fromkeys(CONTROLS, 1.0)


def recorded(timed, name, floors=USUAL, **fields):
    blocks = [Block(controls=floors, control_floors=floors)]
    return result(timed, recording=name, blocks={"work": blocks}, **fields)


def verdict(base, new):
    return compare(base, new).rows[0].verdict


@pytest.mark.parametrize(("rows_by", "expected"), [(1.31, "inconclusive"), (1.44, "inconclusive"), (2.0, "slower")])
def test_code_may_suffer_more_than_the_controls(rows_by, expected):
    slow = recorded(steady(rows_by, seed=1), "slow", dict.fromkeys(CONTROLS, 1.22))
    assert verdict(recorded(steady(1.0), "quiet"), slow) == expected


def test_two_runs_that_are_slow_alike_are_set_against_the_usual_speed():
    slow = dict.fromkeys(CONTROLS, 1.25)
    base, new = recorded(steady(1.25), "one", slow), recorded(steady(1.45), "two", slow)
    assert verdict(base, new) == "slower"
    new.usual_controls = USUAL
    assert verdict(base, new) == "inconclusive"


def test_a_small_lag_that_both_runs_share_hides_nothing():
    slow = dict.fromkeys(CONTROLS, 1.08)
    base, new = (recorded(steady(time), str(time), slow, usual_controls=USUAL) for time in (1.08, 1.2))
    assert verdict(base, new) == "slower"


def test_a_row_whose_own_processes_differ_needs_a_larger_change():
    def scattered(floor):
        return row(np.outer([1, 1, 1, 1.2, 1.2, 1.2, 1.2], [floor] * ROUNDS))

    assert verdict(recorded(steady(1.0), "one"), recorded(steady(1.15), "two")) == "slower"
    assert verdict(recorded(scattered(1.0), "one"), recorded(scattered(1.15), "two")) == "inconclusive"


def in_blocks(name, times, slowness, slowed=CONTROLS):
    """A run with one process in each block, where the `slowed` controls take `slowness` times as long as usual."""
    floors = [USUAL | dict.fromkeys(slowed, factor) for factor in slowness]
    blocks = [Block(index, controls=own, control_floors=own) for index, own in enumerate(floors)]
    return result(row(np.outer(times, [1] * ROUNDS)), recording=name, blocks={"work": blocks})


@pytest.mark.parametrize("prepare", [lambda run: run, thinned])
def test_processes_that_met_a_slow_machine_do_not_widen_the_margin(prepare):
    times = np.array([1, 1, 1, 1.8, 1.8, 1.8, 1.8])
    base = prepare(in_blocks("one", times, slowness=times))
    assert verdict(base, in_blocks("two", times, slowness=times)) == "same"
    assert verdict(base, in_blocks("two", 1.15 * times, slowness=times)) == "slower"
    assert verdict(base, in_blocks("two", 1.15 * times, slowness=[1] * 7)) == "inconclusive"


def test_a_row_is_excused_only_by_the_controls_that_it_follows():
    of_memory, base = CONTROLS[-3:], in_blocks("quiet", [1] * 5, [1] * 5)
    changing, constant = np.array([1.3, 1.35, 1.4, 1.45, 1.5]), [1.3] * 5
    assert verdict(base, in_blocks("steady", [1.3] * 5, changing, of_memory)) == "slower"
    assert verdict(base, in_blocks("following", changing, changing, of_memory)) == "inconclusive"
    assert verdict(base, in_blocks("untested", [1.3] * 5, constant, of_memory)) == "inconclusive"
    assert verdict(base, in_blocks("all slow", [1.3] * 5, changing)) == "inconclusive"


def test_a_change_must_pass_the_threshold_by_its_margin():
    times, calm = np.array([1, 1.01, 1.03, 1.03, 1.03]), [1] * 5
    base = in_blocks("one", times, calm)
    verdicts = [verdict(base, in_blocks("two", ratio * times, calm)) for ratio in (1.09, 1.11)]
    assert verdicts == ["inconclusive", "slower"]


def test_time_that_other_programs_took_is_no_change():
    base, new = (recorded(steady(time, plan=Plan("waits")), str(time)) for time in (1.0, 2.0))
    assert verdict(base, new) == "slower"
    for process in new.rows[0].processes:
        process.lost = 0.5
    assert verdict(base, new) == "inconclusive"


def test_forks_of_one_set_up_count_as_one_process():
    base, new = recorded(steady(1.0), "one"), recorded(row(np.outer([1.1] * 6 + [1.4] * 3, [1] * ROUNDS)), "two")
    assert verdict(base, new) == "slower"
    for process in new.rows[0].processes:
        process.template = process.block // 3
    assert verdict(base, new) == "inconclusive"


def test_a_run_that_misses_the_usual_speed_goes_on_for_a_while_and_says_so(fake_workers):
    def run_with_controls_of(seconds):
        fake_workers.control_seconds = seconds
        outcome = measure('[benchmarks.a]\nrun = "1"', "--rounds", 2)
        return outcome.rows["a"]["processes"], codes(outcome.json)

    assert run_with_controls_of(1e-3) == (10, [])
    assert run_with_controls_of(2e-3) == (40, ["slow-machine"])
    assert run_with_controls_of(5e-4) == (10, [])


def test_processes_with_speeds_of_their_own_are_rarely_called_changed():
    rng = np.random.default_rng(0)

    def run(name):
        return recorded(row(np.outer(rng.lognormal(0, 0.08, 10), [1] * 4)), name)

    assert sum(verdict(run("one"), run("two")) in ("slower", "faster") for _ in range(300)) <= 3
