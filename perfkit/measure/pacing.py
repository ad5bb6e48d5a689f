"""How many calls make a sample, and how many rounds make a block."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from perfkit.judge.policy import Policy
from perfkit.results.model import Row, Settings
from perfkit.stats import williams
from perfkit.suite.schema import BenchmarkTable
from perfkit.worker.protocol import SLOW_CALL, Traits

# A block's rounds, and the seconds that one arm may spend on them: at first, and when the noise asks for more.
_USUAL = 32, 0.1
_MOST = 120, 0.6
# A block should know its own ratio to this share of the change that is to be told from none.
# Beyond that, more blocks buy more than longer ones.
_PRECISION = 0.75


@dataclass(frozen=True)
class Pace:
    rounds: int
    most_rounds: int
    round_step: int
    warmups: int
    warmup_seconds: float

    def rounds_for(self, contests: Sequence[tuple[Row, Row]], policy: Policy) -> int:
        """For the next block: more while the noise between rounds is large beside the change or the threshold."""
        if self.rounds == self.most_rounds:
            return self.rounds
        wanted = max((_rounds_wanted(base, new, policy) for base, new in contests if new.processes), default=0)
        return max(self.rounds, min(self.most_rounds, math.ceil(wanted / self.round_step) * self.round_step))


SMOKE = Pace(rounds=1, most_rounds=1, round_step=1, warmups=0, warmup_seconds=0)


def _rounds_wanted(base: Row, new: Row, policy: Policy) -> float:
    recent = zip(base.processes[-8:], new.processes[-8:], strict=False)
    blocks = [[math.log(b / a) for a, b in zip(old.values, now.values, strict=False)] for old, now in recent]
    centres = list(map(median, blocks))
    # Within the blocks, since more rounds do nothing about a process that has a speed of its own.
    deviations = [abs(value - own) for logs, own in zip(blocks, centres, strict=True) for value in logs]
    # 1.48 makes a standard deviation of the median deviation, and a median's error is 1.25 times a mean's.
    noise, centre = 1.48 * 1.25 * median(deviations), median(centres)
    return (noise / (_PRECISION * max(abs(centre), math.log1p(policy.threshold_for(new)), 1e-4))) ** 2


def loops_for(cost: float, partner_cost: float | None, traits: Traits) -> int:
    """An arm takes the count of the arm that it is compared with, unless their calls differ over twofold."""
    if partner_cost and 0.5 <= cost / partner_cost <= 2:
        cost = partner_cost
    return max(1, round(traits.sample_seconds / cost))


def _affordable(limits: tuple[int, float], slowest: float, design: int) -> int:
    """Whole Williams designs if there is time for one, and otherwise mirrored pairs."""
    rounds, seconds = limits
    affordable = int(seconds / slowest)
    step = design if affordable >= design else 2
    return min(math.ceil(rounds / design) * design, max(2, affordable // step * step))


def pace_for(costs: Sequence[float], table: BenchmarkTable, settings: Settings, traits: Traits) -> Pace:
    slowest = max(*costs, traits.sample_seconds)
    design = len(williams.design(len(costs)))
    usual, most = (settings.rounds or _affordable(limits, slowest, design) for limits in (_USUAL, _MOST))
    warmups = (settings.warmups, table.warmups, 0 if min(costs) >= SLOW_CALL else 1)
    seconds = (settings.warmup_time, table.warmup_time, traits.warmup_seconds)
    return Pace(
        usual,
        most,
        design if usual >= design else 2,
        next(count for count in warmups if count is not None),
        next(time for time in seconds if time is not None),
    )
