"""The promise on false alarms, with the real rule at its real horizon.

The estimator takes all simulated runs at once. Only the rows whose interval ever excludes no change can raise an alarm,
and those go through the engine's own stopping rule and the report's own verdict.
"""

import numpy as np
import pytest
import scipy.stats

from perfkit.judge.intervals import plain_mean, trimmed_mean_of_groups
from perfkit.judge.paired import judge_paired
from perfkit.judge.policy import CHECKPOINTS, Policy
from perfkit.judge.stopping import has_enough_blocks
from perfkit.results.model import Process

from helpers.simulated import NOISES, noisy_blocks, row

# With this many, a true rate of 8% stays under the bound of 5% less than once in a million times.
RUNS = 2000
# It is so small that it hides next to nothing, and the interval alone keeps the promise.
THRESHOLD = 1e-6


def may_alarm(logs, counts, policy, ended):
    """For each row. `logs` is shaped (row, block, round)."""
    found = np.zeros(len(logs), bool)
    for count in counts:
        alpha = max((ended if count == counts[-1] else policy).alphas_at(count))
        typical = trimmed_mean_of_groups(logs[:, :count, 0].reshape(len(logs), -1), [logs.shape[-1]] * count)
        for estimate in (typical, plain_mean(logs[:, :count, 1, 0])):
            freedoms, places = np.unique(estimate.freedom, return_inverse=True)
            found |= abs(estimate.centre) > scipy.stats.t.isf(alpha / 2, freedoms)[places] * estimate.error
    return found


def alarms(times, policy, ended):
    """Whether a row with these times, shaped (block, arm, round), ends as changed."""
    pair = row([], threshold=THRESHOLD), row([], threshold=THRESHOLD)
    for block, arms in enumerate(times.tolist()):
        for side, values in zip(pair, arms, strict=True):
            side.processes.append(Process(values, block=block))
        if has_enough_blocks([pair], block + 1, policy):
            break
    return judge_paired(*pair, ended).verdict in ("slower", "faster")


def false_alarm_rate(rows, horizon, rounds, *, fixed=False):
    policy = Policy(comparisons=rows, blocks=horizon if fixed else None)
    ended = Policy(comparisons=rows, blocks=policy.blocks, has_ended=True)
    counts = [*(count for count in CHECKPOINTS if count < horizon and not fixed), horizon]
    rng, hit = np.random.default_rng(horizon), 0
    for kind in NOISES:
        count = RUNS // len(NOISES) * rows
        times = np.exp(noisy_blocks(kind, rng, count * horizon, rounds)).reshape(count, horizon, 2, rounds)
        totals = np.log(times[:, :, 1].sum(-1) / times[:, :, 0].sum(-1))[..., None].repeat(rounds, -1)
        logs = np.stack([np.log(times[:, :, 1] / times[:, :, 0]), totals], axis=2)
        suspects = np.flatnonzero(may_alarm(logs, counts, policy, ended))
        hit += len({index // rows for index in suspects if alarms(times[index], policy, ended)})
    return hit / RUNS


@pytest.mark.parametrize(("rows", "horizon", "rounds"), [(1, max(CHECKPOINTS), 2), (1, 40, 12), (1, 9, 4), (10, 40, 2)])
def test_identical_code_raises_an_alarm_in_at_most_5_percent_of_runs(rows, horizon, rounds):
    assert 0.01 < false_alarm_rate(rows, horizon, rounds) <= 0.05


@pytest.mark.parametrize(("rows", "blocks", "rounds"), [(1, 3, 12), (1, 10, 2), (1, 10, 12), (1, 20, 2), (50, 10, 2)])
def test_so_it_does_with_a_fixed_number_of_blocks(rows, blocks, rounds):
    assert 0.01 < false_alarm_rate(rows, blocks, rounds, fixed=True) <= 0.05


def test_a_rule_that_breaks_the_promise_would_be_caught(monkeypatch):
    monkeypatch.setattr("perfkit.judge.policy.ALPHA_OF_ONE_TEST", 0.08)
    assert false_alarm_rate(1, 10, 2, fixed=True) > 0.05


def test_the_shares_of_the_error_add_up_to_no_more_than_the_whole_wherever_a_run_ends():
    running, ended = Policy(), Policy(has_ended=True)
    for blocks in range(2, max(CHECKPOINTS) + 1):
        spent = sum(running.alphas_at(count)[0] for count in CHECKPOINTS if count < blocks)
        assert spent + max(ended.alphas_at(blocks)) == pytest.approx(0.045)


def test_a_change_as_large_as_the_threshold_passes_for_same_in_under_5_percent_of_rows():
    values, missed = np.random.default_rng(0).standard_normal((20_000, max(CHECKPOINTS))), False
    for count in CHECKPOINTS:
        estimate = plain_mean(values[:, :count])
        missed |= estimate.centre > scipy.stats.t.isf(Policy().alpha_for_same(count) / 2, count - 1) * estimate.error
    assert (0.01 < missed.mean() < 0.05, Policy(blocks=10).alpha_for_same(10)) == (True, 0.01)
