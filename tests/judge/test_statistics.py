import itertools
from collections import Counter

import numpy as np
import pytest
import scipy.stats

from perfkit.engine import williams
from perfkit.engine.block import starting_order
from perfkit.judge import intervals
from perfkit.judge.comparison import compare
from perfkit.judge.policy import CHECKPOINTS, Policy
from perfkit.judge.stopping import wants_narrower_interval
from perfkit.report.ranking import rank
from perfkit.results.summary import summarise
from perfkit.worker.timing.timers import calibrate

from helpers.simulated import NOISES, ROUNDS, adaptive_run, result, row, steady


def judged(*run):
    return [row.judgement for row in compare(*adaptive_run(*run)).rows]


@pytest.mark.parametrize("kind", NOISES)
def test_three_percent_is_found_and_its_interval_holds_the_truth(kind):
    found = judged(kind, 1.03, 100, 0.01, np.random.default_rng(1))
    assert Counter(j.verdict for j in found)["slower"] >= 95
    assert not {j.verdict for j in found} & {"faster", "same"}
    assert sum(j.ratio_low <= 1.03 <= j.ratio_high for j in found) >= 98


@pytest.mark.parametrize("kind", NOISES)
def test_identical_code_is_resolved_as_same(kind):
    assert Counter(j.verdict for j in judged(kind, 1.0, 100, 0.05, np.random.default_rng(2)))["same"] >= 95


def test_a_clear_change_stops_early():
    base, _ = adaptive_run("heavy tails", 2.0, 5, 0.05, np.random.default_rng(3))
    assert {len(row.processes) for row in base.rows} <= {3, 4}


def paired(base, new):
    (compared,) = compare(result(base, side="base"), result(new, side="new")).rows
    return compared.judgement


@pytest.mark.parametrize(("blocks_hit", "verdict", "ratio"), [(8, "slower", 1.25), (4, "inconclusive", 1)])
def test_rare_slow_calls_are_never_same(blocks_hit, verdict, ratio):
    base, new = steady(1e-3, blocks=8, noise=0), steady(1e-3, blocks=8, noise=0)
    for process in new.processes[:blocks_hit]:
        process.values[3] *= 1 + 24 / blocks_hit
    judgement = paired(base, new)
    assert (judgement.verdict, judgement.ratio) == (verdict, pytest.approx(ratio))
    assert "total time by +25" in next(n.message for n in judgement.notes if n.code == "rare-slow-calls")


def test_a_large_unsettled_change_is_not_put_down_to_rare_slow_calls():
    base, new = row([[1.0] * ROUNDS] * 3), row([[level] * ROUNDS for level in (1.2, 2.0, 3.0)])
    (compared,) = compare(result(base, side="base"), result(new, side="new")).rows
    assert [note.code for note in compared.judgement.notes] == ["unsettled", "noisy"]


def test_an_advantage_for_going_second_cancels():
    base = row([[1.06, 1.0] * (ROUNDS // 2)] * 5)
    new = row([[1.0 * 1.02, 1.06 * 1.02] * (ROUNDS // 2)] * 5)
    assert compare(result(base, side="base"), result(new, side="new")).rows[0].judgement.ratio == pytest.approx(1.02)


@pytest.mark.parametrize(("slope", "code"), [(-0.04, "still-warming"), (0.04, "slowing")])
def test_a_trend_that_every_process_shares_gets_a_note(slope, code):
    (ranked,) = rank(result(row([np.exp(slope * np.arange(ROUNDS))] * 5))).rows
    assert code in [note.code for note in ranked.judgement.notes]


def test_every_early_block_is_a_checkpoint_and_later_ones_are_never_far_apart():
    checkpoints = sorted(CHECKPOINTS)
    assert checkpoints[:6] == [3, 4, 5, 6, 7, 8]
    assert max(later / earlier for earlier, later in itertools.pairwise(checkpoints[5:])) <= 1.25


def test_a_large_change_wants_more_blocks_only_while_its_interval_is_wide():
    def wants(*levels):
        pair = row([[1.0] * ROUNDS] * 3), row([[level] * ROUNDS for level in levels])
        assert paired(*pair).verdict == "slower"
        return wants_narrower_interval([pair], Policy())

    assert [wants(1.39, 1.4, 1.41), wants(1.399, 1.4, 1.401), wants(1.098, 1.1, 1.102)] == [True, False, False]


def test_a_certain_change_within_the_threshold_is_same():
    assert paired(steady(1e-3), steady(1.02e-3, seed=1)).verdict == "same"


def test_a_change_that_sits_on_the_threshold_is_given_up_early():
    judgement = paired(steady(1e-3, noise=0.01, blocks=10), steady(1.05e-3, noise=0.01, blocks=10, seed=1))
    assert (judgement.verdict, judgement.final) == ("inconclusive", True)


def test_forks_of_one_set_up_give_the_interval_of_one_block():
    levels = (1.0, 1.1, 1.3)
    base, forked = row([[1.0] * 2] * 12), row([[level] * 2 for level in levels for _ in range(4)])
    for process in (*base.processes, *forked.processes):
        process.template = process.block // 4 * 4
    alone = paired(row([[1.0] * 2] * 3), row([[level] * 2 for level in levels]))
    assert paired(base, forked).ratio_high == pytest.approx(alone.ratio_high)


def test_a_short_series_has_students_interval():
    values = [0.1, 0.4, 0.2, 0.3]
    ours, students = intervals.plain_mean(values).interval(0.01), scipy.stats.ttest_1samp(values, 0)
    assert (ours.low, ours.high) == pytest.approx(tuple(students.confidence_interval(0.99)))


def test_intervals_agree_with_scipy():
    values = np.random.default_rng(0).standard_t(3, 20)
    ours = intervals.trimmed_mean(list(values))
    assert ours.centre == pytest.approx(scipy.stats.trim_mean(values, intervals.TRIM))
    yuen = scipy.stats.ttest_ind(values, np.zeros(20), equal_var=False, trim=intervals.TRIM).confidence_interval(0.99)
    assert (ours.interval(0.01).low, ours.interval(0.01).high) == pytest.approx(tuple(yuen))


def test_groups_of_equal_values_give_the_trimmed_mean_of_the_groups():
    levels, sizes = np.random.default_rng(0).standard_t(3, 20), [2 + index % 5 for index in range(20)]
    ours = intervals.trimmed_mean_of_groups(levels.repeat(sizes), sizes)
    error = scipy.stats.mstats.trimmed_stde(levels, (0.2, 0.2))
    assert ours == pytest.approx((scipy.stats.trim_mean(levels, 0.2), error, 11))


def test_wild_rounds_in_blocks_of_two_do_not_hide_a_change():
    rng = np.random.default_rng(0)
    times = 1.03 * np.exp(rng.normal(0, 0.002, (10, 2)))
    times[:6, 0] *= [1.5, 1 / 1.5] * 3
    sides = {"base": row([[1.0, 1.0]] * 10, threshold=0.01), "new": row(times, threshold=0.01)}
    now = compare(*(result(r, side=s) for s, r in sides.items())).rows[0].judgement
    assert (now.verdict, now.ratio) == ("slower", pytest.approx(1.03, abs=0.002))


def test_summaries_agree_with_numpy():
    values = np.random.default_rng(0).random(37)
    expected = (
        *np.percentile(values, [50, 5, 95]),
        values.mean(),
        values.std(ddof=1),
        values.min(),
        values.max(),
        37,
        3,
    )
    assert summarise(list(values), 3)[:9] == pytest.approx(expected)


@pytest.mark.parametrize("arms", range(2, 9))
def test_williams_orders_balance_places_and_neighbours(arms):
    orders = williams.design(arms)
    assert len(orders) == (2 * arms if arms % 2 else arms)
    places = Counter(pair for order in orders for pair in enumerate(order))
    neighbours = Counter(pair for order in orders for pair in itertools.pairwise(order))
    assert (len(places), len(set(places.values()))) == (arms * arms, 1)
    assert (len(neighbours), len(set(neighbours.values()))) == (arms * (arms - 1), 1)
    assert orders[1::2] == [order[::-1] for order in orders[::2]]


@pytest.mark.parametrize("handed_on_in_reverse", [False, True])
def test_slow_pages_that_pass_from_block_to_block_are_not_taken_for_a_change(handed_on_in_reverse):
    for seed in range(40):
        times = np.exp(np.random.default_rng(seed).normal(0, 0.005, (2, 12, ROUNDS)))
        for visit in range(12):
            times[starting_order(2, visit, str(seed))[visit % 2 * handed_on_in_reverse], visit] *= 1.3
        for blocks in range(3, 13):
            assert paired(row(times[0, :blocks]), row(times[1, :blocks])).verdict not in ("slower", "faster")


def test_calibration_is_not_fooled_by_one_stall(monkeypatch):
    now, stalls = [0.0], [0.5]

    def timer(loops):
        now[0] += loops * 2e-6 + (stalls.pop() if stalls else 0)

    monkeypatch.setattr("perfkit.worker.timing.clock.now", lambda: now[0])
    assert calibrate(timer, 0.001) == pytest.approx(2e-6)
