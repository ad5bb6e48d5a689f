"""How many calls make a sample, and how many rounds make a block."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

from perfkit.judge.policy import Policy
from perfkit.results.model import Row, Settings
from perfkit.stats import williams
from perfkit.stats.blocks import log_ratios
from perfkit.suite.schema import BenchmarkTable
from perfkit.worker.protocol import SLOW_CALL, Traits, Watched

DEFAULT_SOAK = 0.2
# A block's rounds, and the seconds that one arm may spend on them: at first, and when the noise asks for more.
_USUAL = 16, 0.03
_MOST = 120, 0.4
# A block should know its own ratio to this share of the change, the threshold or the scatter between blocks.
# Beyond that, more blocks buy more than longer ones.
_PRECISION = 0.4
_FEW_ROUNDS = 4
# Arms whose speeds differ by up to this factor share a number of calls.
_ALIKE, _ALIKE_ON_TOTALS = 8, 2.5
# A block of a case with rare costs spans about this many of them, or else the whole soak.
_SPIKES_IN_A_BLOCK = 8


class Load(NamedTuple):
    """What the trial found out about one arm."""

    cost: float  # the seconds that a call adds to a sample
    watched: Watched | None = None
    set_up: float = 0.0  # the seconds before a process can take its first sample


@dataclass(frozen=True)
class Pace:
    rounds: int
    most_rounds: int
    round_step: int
    warmups: int
    warmup_seconds: float
    sample_seconds: float
    soak_share: float = 0.0  # above 0, a block repeats this share of the soak's calls, and is judged on their total
    lead_in: float = 0.0  # untimed calls before each sample use up what became ready while the arm was frozen

    def rounds_for(self, contests: Sequence[tuple[Row, Row]], policy: Policy) -> int:
        """For the next block: more while the noise between rounds is large beside the change or the threshold."""
        if self.rounds == self.most_rounds:
            return self.rounds
        wanted = max((_rounds_wanted(base, new, policy) for base, new in contests if new.processes), default=0)
        # An interval from a few blocks is wide however long they are, so they lengthen only as they add up.
        blocks = max((len(new.processes) for _, new in contests), default=0)
        wanted = min(wanted, max(_FEW_ROUNDS, self.rounds * math.sqrt(blocks / 2)))
        return max(self.rounds, min(self.most_rounds, math.ceil(wanted / self.round_step) * self.round_step))

    def loops_for(self, loads: Sequence[Load]) -> list[int]:
        """Arms make equally many calls unless their speeds are far apart, since a sample's first calls are slower."""
        counts, reach = list(map(self._calls_in_a_sample, loads)), _ALIKE_ON_TOTALS if self.soak_share else _ALIKE
        shared: dict[float, float] = {}
        for count in sorted(counts, reverse=True):
            leader = min(shared.values(), default=count)
            shared[count] = leader if leader <= reach * count else count
        return [max(1, round(shared[count])) for count in counts]

    def _calls_in_a_sample(self, load: Load) -> float:
        if self.soak_share and load.watched:
            return load.watched.calls * self.soak_share / self.rounds
        return self.sample_seconds / load.cost


SMOKE = Pace(rounds=1, most_rounds=1, round_step=1, warmups=0, warmup_seconds=0, sample_seconds=1e-12)


def soak_for(table: BenchmarkTable, settings: Settings) -> float:
    return next(seconds for seconds in (settings.soak, table.soak, DEFAULT_SOAK) if seconds is not None)


def _rounds_wanted(base: Row, new: Row, policy: Policy) -> float:
    recent = zip(base.processes[-12:], new.processes[-12:], strict=False)
    blocks = [log_ratios(old.values, now.values) for old, now in recent]
    centres = list(map(median, blocks))
    centre = median(centres)
    # 1.48 makes a standard deviation of the median deviation.
    within = 1.48 * median(abs(value - own) for logs, own in zip(blocks, centres, strict=True) for value in logs)
    between = 1.48 * median(abs(own - centre) for own in centres)
    # More rounds do nothing about processes that have speeds of their own.
    worth_knowing = max(abs(centre), math.log1p(policy.threshold_for(new)), between, 1e-4)
    return (within / (_PRECISION * worth_knowing)) ** 2


def _affordable(limits: tuple[int, float], slowest: float, design: int) -> int:
    """Whole Williams designs if there is time for one, and otherwise mirrored pairs."""
    rounds, seconds = limits
    affordable = int(seconds / slowest)
    step = design if affordable >= design else 2
    return min(math.ceil(rounds / design) * design, max(2, affordable // step * step))


def pace_for(loads: Sequence[Load], table: BenchmarkTable, settings: Settings, traits: Traits) -> Pace:
    sample, design = traits.sample_seconds, len(williams.design(len(loads)))
    slowest, is_slow = max(*(load.cost for load in loads), sample), min(load.cost for load in loads) >= SLOW_CALL / 10
    warmups = next(count for count in (settings.warmups, table.warmups, 0 if is_slow else 1) if count is not None)
    asked_seconds = next((time for time in (settings.warmup_time, table.warmup_time) if time is not None), None)
    if not (unusual := [load.watched for load in loads if load.watched and not load.watched.is_plain]):
        # With a shared number of calls, the slowest arm's samples are that much longer.
        counts = replace(SMOKE, sample_seconds=sample).loops_for(loads)
        slowest = max(slowest, *(load.cost * count for load, count in zip(loads, counts, strict=True)))
        worthwhile = _USUAL[0], max(_USUAL[1], min(max(load.set_up for load in loads), _MOST[1]))
        usual, most = (settings.rounds or _affordable(limits, slowest, design) for limits in (worthwhile, _MOST))
        seconds = traits.warmup_seconds if asked_seconds is None else asked_seconds
        return Pace(usual, most, design if usual >= design else 2, warmups, seconds, sample)
    # No warm-up by the clock, so that identical arms make the same calls, and meet the same rare costs.
    soak, warmups = soak_for(table, settings), settings.warmups or table.warmups or 0
    if any(watched.waits for watched in unusual):
        rounds = settings.rounds or 2
        return Pace(rounds, rounds, 2, warmups, asked_seconds or 0, sample, soak_share=1, lead_in=soak / 8)
    share = max(1 if watched.slows_down else min(1, _SPIKES_IN_A_BLOCK / watched.spikes) for watched in unusual)
    rounds = settings.rounds or _affordable((32, soak * share), slowest, design)
    return Pace(rounds, rounds, 2, warmups, asked_seconds or 0, sample, soak_share=share)
