"""Confidence intervals on log ratios."""

import functools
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
    freedom: int

    def interval(self, alpha: float) -> Interval:
        return Interval(self.centre, t_quantile(alpha, self.freedom) * self.error)


@functools.cache
def t_quantile(alpha: float, freedom: int) -> float:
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


def difference(base: Estimate, new: Estimate) -> Estimate:
    """Of two independent estimates, with Welch's degrees of freedom."""
    error = math.hypot(base.error, new.error)
    freedom = base.freedom + new.freedom
    if error:
        shares = (base.error / error) ** 4 / base.freedom + (new.error / error) ** 4 / new.freedom
        freedom = max(1, int(1 / shares + 1e-6))
    return Estimate(new.centre - base.centre, error, freedom)
