"""How many calls make a sample, and how many rounds make a block."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from perfkit.judge.ranking import threshold_for
from perfkit.results.model import Row, Settings
from perfkit.stats import williams
from perfkit.stats.summary import median
from perfkit.suite.schema import BenchmarkTable

# Short, because the closer two arms' samples lie in time, the more of the noise they share.
_SAMPLE_SECONDS = 0.0003
# A fence costs tens of microseconds, and a GPU's clock takes a while to rise.
_GPU_SAMPLE_SECONDS, _GPU_WARMUP_SECONDS = 0.003, 0.1
# A block's rounds, and the seconds that one arm may spend on them: at first, and when the noise asks for more.
_USUAL = 32, 0.1
_MOST = 120, 0.6
# A block should know its own ratio to this share of the change that is to be told from none.
# Beyond that, more blocks buy more than longer ones.
_PRECISION = 0.75
_WARMUP_SECONDS = 0.005
# A call this long is its own warm-up.
SLOW_CALL = 0.05


@dataclass(frozen=True)
class Pace:
    rounds: int
    most_rounds: int
    round_step: int
    warmups: int
    warmup_seconds: float

    def rounds_for(self, contests: Sequence[tuple[Row, Row]]) -> int:
        """For the next block: more while the noise between rounds is large beside the change or the threshold."""
        if self.rounds == self.most_rounds:
            return self.rounds
        wanted = max((_rounds_wanted(base, new) for base, new in contests if new.processes), default=0)
        return max(self.rounds, min(self.most_rounds, math.ceil(wanted / self.round_step) * self.round_step))


SMOKE = Pace(rounds=1, most_rounds=1, round_step=1, warmups=0, warmup_seconds=0)


def _rounds_wanted(base: Row, new: Row) -> float:
    recent = zip(base.processes[-8:], new.processes[-8:], strict=False)
    blocks = [[math.log(b / a) for a, b in zip(old.values, now.values, strict=False)] for old, now in recent]
    centres = list(map(median, blocks))
    # Within the blocks, since more rounds do nothing about a process that has a speed of its own.
    deviations = [abs(value - own) for logs, own in zip(blocks, centres, strict=True) for value in logs]
    # 1.48 makes a standard deviation of the median deviation, and a median's error is 1.25 times a mean's.
    noise, centre = 1.48 * 1.25 * median(deviations), median(centres)
    return (noise / (_PRECISION * max(abs(centre), math.log1p(threshold_for(new, None)), 1e-4))) ** 2


def sample_seconds(*, on_gpu: bool) -> float:
    return _GPU_SAMPLE_SECONDS if on_gpu else _SAMPLE_SECONDS


def loops_for(cost: float, partner_cost: float | None = None, *, on_gpu: bool = False) -> int:
    """An arm takes the count of the arm that it is compared with, unless their calls differ over twofold."""
    if partner_cost and 0.5 <= cost / partner_cost <= 2:
        cost = partner_cost
    return max(1, round(sample_seconds(on_gpu=on_gpu) / cost))


def _affordable(limits: tuple[int, float], slowest: float, design: int) -> int:
    """Whole Williams designs if there is time for one, and otherwise mirrored pairs."""
    rounds, seconds = limits
    affordable = int(seconds / slowest)
    step = design if affordable >= design else 2
    return min(math.ceil(rounds / design) * design, max(2, affordable // step * step))


def pace_for(costs: Sequence[float], table: BenchmarkTable, settings: Settings, *, on_gpu: bool = False) -> Pace:
    slowest = max(*costs, sample_seconds(on_gpu=on_gpu))
    design = len(williams.design(len(costs)))
    usual, most = (settings.rounds or _affordable(limits, slowest, design) for limits in (_USUAL, _MOST))
    warmups = (settings.warmups, table.warmups, 0 if min(costs) >= SLOW_CALL else 1)
    seconds = (settings.warmup_time, table.warmup_time, _GPU_WARMUP_SECONDS if on_gpu else _WARMUP_SECONDS)
    return Pace(
        usual,
        most,
        design if usual >= design else 2,
        next(count for count in warmups if count is not None),
        next(time for time in seconds if time is not None),
    )
