"""How many calls make a sample, and how many rounds make a block."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from perfkit.results.model import Settings
from perfkit.stats import williams
from perfkit.suite.schema import BenchmarkTable

# Short, because the closer two arms' samples lie in time, the more of the noise they share.
SAMPLE_SECONDS = 0.0003
_ROUNDS = 60
# What one arm may spend on samples in one block, before rounds are dropped.
_ARM_SECONDS = 0.06
_WARMUP_SECONDS = 0.005
# A call this long is its own warm-up.
SLOW_CALL = 0.05


@dataclass(frozen=True)
class Pace:
    rounds: int
    warmups: int
    warmup_seconds: float


def loops_for(cost: float, partner_cost: float | None = None) -> int:
    """An arm takes the count of the arm that it is compared with, unless their calls differ over twofold."""
    if partner_cost and 0.5 <= cost / partner_cost <= 2:
        cost = partner_cost
    return max(1, round(SAMPLE_SECONDS / cost))


def pace_for(costs: Sequence[float], table: BenchmarkTable, settings: Settings) -> Pace:
    slowest = max(costs)
    design = len(williams.design(len(costs)))
    affordable = int(_ARM_SECONDS / max(slowest, SAMPLE_SECONDS))
    rounds = math.ceil(_ROUNDS / design) * design
    if affordable < rounds:
        step = design if affordable >= design else 2
        rounds = max(2, affordable // step * step)
    warmups = (settings.warmups, table.warmups, 0 if min(costs) >= SLOW_CALL else 1)
    seconds = (settings.warmup_time, table.warmup_time, _WARMUP_SECONDS)
    return Pace(
        settings.rounds or rounds,
        next(count for count in warmups if count is not None),
        next(time for time in seconds if time is not None),
    )
