"""Confidence intervals on log ratios."""

import functools
import itertools
import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from perfkit.stats.summary import stdev

TRIM = 0.1


class Interval(NamedTuple):
    centre: float
    half_width: float

    @property
    def low(self) -> float:
        return self.centre - self.half_width

    @property
    def high(self) -> float:
        return self.centre + self.half_width


class Estimate(NamedTuple):
    centre: float
    error: float  # the standard error
    freedom: float

    def interval(self, alpha: float) -> Interval:
        return Interval(self.centre, t_quantile(alpha, self.freedom) * self.error)


@functools.cache
def t_quantile(alpha: float, freedom: float) -> float:
    """The two-sided critical value of Student's t."""
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, alpha / 2))


def plain_mean(values: Sequence[float]) -> Estimate:
    return Estimate(fmean(values), stdev(values) / math.sqrt(len(values)), len(values) - 1)


def trimmed_mean(values: Sequence[float]) -> Estimate:
    """Yuen's estimate: a tenth is cut from each end, so that one wild block cannot move or widen it."""
    count = len(values)
    cut = int(count * TRIM)
    if not cut:
        return plain_mean(values)
    kept = sorted(values)[cut:-cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    error = stdev(winsorised) * math.sqrt((count - 1) / (len(kept) * (len(kept) - 1)))
    return Estimate(fmean(kept), error, len(kept) - 1)


def trimmed_mean_of_groups(groups: Sequence[Sequence[float]]) -> Estimate:
    """Yuen's estimate over the values of all groups, with its error from how the groups differ. They weigh alike.

    A group of two values cannot tell which of them is wild, but the other groups can.
    """
    # With few groups, cutting more would drop a whole one, and hide that a group can be that far off.
    trim = TRIM if len(groups) * TRIM < 1 else 2 * TRIM
    weighted = sorted((value, 1 / len(group)) for group in groups for value in group)
    low, high = (_first_beyond(trim * len(groups), order) for order in (weighted, weighted[::-1]))
    winsorised = plain_mean([fmean([low if v < low else high if v > high else v for v in group]) for group in groups])
    centre = (winsorised.centre - trim * (low + high)) / (1 - 2 * trim)
    # A group that was partly cut counts as part of an observation, by Kish's effective size of a sample.
    kept = [fmean([low <= value <= high for value in group]) for group in groups]
    count = sum(kept) ** 2 / sum(share**2 for share in kept)
    return Estimate(centre, winsorised.error / (1 - 2 * trim), max(1, round(count - 1, 1)))


def _first_beyond(limit: float, weighted: Sequence[tuple[float, float]]) -> float:
    totals = itertools.accumulate(weight for _, weight in weighted)
    return next(value for (value, _), total in zip(weighted, totals, strict=True) if total > limit + 1e-9)


def difference(base: Estimate, new: Estimate) -> Estimate:
    """Of two independent estimates, with Welch's degrees of freedom."""
    error = math.hypot(base.error, new.error)
    freedom = base.freedom + new.freedom
    if error:
        shares = (base.error / error) ** 4 / base.freedom + (new.error / error) ** 4 / new.freedom
        freedom = max(1, int(1 / shares + 1e-6))
    return Estimate(new.centre - base.centre, error, freedom)
