"""Results with known truth, made without measuring."""

import numpy as np

from perfkit.judge.policy import Policy
from perfkit.judge.stopping import has_enough_blocks
from perfkit.results.model import METHOD, Block, Process, Recording, Result, Row, SuiteRecord

MACHINE = {"cpu": "Model A", "logical_cpus": 2, "memory": 2**34, "gpus": None, "libraries": {"numpy": "2.0"}}
ROUNDS = 12
NOISES = ["drift", "bursts", "heavy tails", "process offsets"]


def row(processes, case="work", candidate="python", **fields):
    made = [Process([float(v) for v in values], block=block) for block, values in enumerate(processes)]
    defaults = {"definition": "d", "timer": "wall", "cache": "warm", "threads": 1, "device": "cpu"}
    return Row(case, candidate, **{"benchmark": case, "processes": made} | defaults | fields)


def steady(seconds, case="work", blocks=6, noise=0.002, seed=0, **fields):
    return row(seconds * np.exp(np.random.default_rng(seed).normal(0, noise, (blocks, ROUNDS))), case, **fields)


def result(*rows, side=None, recording="one", controls=None, **fields):
    """`controls` gives the control's time in each block."""
    blocks = {
        row.case: [
            Block(index, controls={"interpreter": float(t)}, control_floors={"interpreter": float(t)})
            for index, t in enumerate(controls)
        ]
        for row in (rows if controls is not None else ())
    }
    defaults = {"machine": dict(MACHINE), "suite": SuiteRecord("simulated"), "blocks": blocks, "method": METHOD}
    return Result(rows=list(rows), side=side, recordings=[Recording(recording)], **defaults | fields)


def noisy_blocks(kind, rng, blocks, count=ROUNDS):
    """Log times of two arms that take turns, shaped (block, arm, round)."""
    turns = rng.normal(0, 0.01, (blocks, 2 * count))
    if kind == "drift":
        turns += np.cumsum(rng.normal(0.002, 0.02, turns.size)).reshape(turns.shape) % 1.0
    if kind == "bursts":
        turns += 0.7 * (np.cumsum(rng.random(turns.shape) < 0.1, axis=1) % 2)
    if kind == "heavy tails":
        turns += np.minimum(0.01 * np.abs(rng.standard_t(1.5, turns.shape)), 3)
    rounds = turns.reshape(blocks, count, 2)
    rounds[:, 1::2] = rounds[:, 1::2, ::-1].copy()  # mirrored
    arms = rounds.transpose(0, 2, 1)
    swapped = rng.random(blocks) < 0.5
    arms[swapped] = arms[swapped, ::-1]
    if kind == "process offsets":
        arms += rng.normal(0, 0.015, (blocks, 2, 1)) + 0.5 * (rng.random((blocks, 2, 1)) < 0.02)
    return arms


def adaptive_run(kind, ratio, rows, threshold, rng, most_blocks=40):
    """Both sides of a run that the real stopping rule ends, or else a budget."""
    sides = [], []
    for index in range(rows):
        times = (1e-3 * np.exp(noisy_blocks(kind, rng, most_blocks)) * np.array([1, ratio])[:, None]).tolist()
        pair = [row([], f"case{index}", threshold=threshold) for _ in sides]
        for block, arms in enumerate(times):
            for side, values in zip(pair, arms, strict=True):
                side.processes.append(Process(values, block=block))
            if has_enough_blocks([pair], block + 1, Policy(comparisons=rows)):
                break
        for collected, side in zip(sides, pair, strict=True):
            collected.append(side)
    return result(*sides[0], side="base"), result(*sides[1], side="new")
