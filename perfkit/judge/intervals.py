"""Confidence intervals on log ratios.

The estimators take the last axis of an array, so that a simulation can run the same code on many runs at once.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

# The share that is cut from each end. One wild value in ten is common on a shared machine.
TRIM = 0.1


@dataclass(frozen=True, slots=True)
class Interval:
    """A log ratio, and the range that it lies in."""

    centre: float
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def around(cls, centre: float, margin: float) -> Self:
        return cls(centre, centre - margin, centre + margin)

    @property
    def size(self) -> float:
        return abs(self.centre)

    @property
    def largest(self) -> float:
        return max(-self.low, self.high)

    @property
    def margin(self) -> float:
        return (self.high - self.low) / 2

    @property
    def is_certain(self) -> bool:
        return self.low > 0 or self.high < 0

    @property
    def ratio(self) -> float:
        return math.exp(self.centre)

    def less(self, log: float) -> "Interval":
        return Interval(self.centre - log, self.low - log, self.high - log)

    def relative_to(self, base: "Interval") -> "Interval":
        """Return the change from `base` to this figure, with room for the worst case of both ranges."""
        return Interval(self.centre - base.centre, self.low - base.high, self.high - base.low)

    def to_dict(self) -> dict[str, float | None]:
        # Beyond this, an end would not be a finite number in JSON.
        ends = (max(self.low, self.centre - 300), min(self.high, self.centre + 300))
        low, high = map(math.exp, ends) if math.isfinite(self.margin) else (None, None)
        return {"ratio": self.ratio, "ratio_low": low, "ratio_high": high}


NO_CHANGE = Interval(0.0, 0.0, 0.0)


class Estimate(NamedTuple):
    """Numbers, or arrays of them."""

    centre: Any
    error: Any  # the standard error
    freedom: Any

    def interval(self, alpha: float) -> Interval:
        return Interval.around(float(self.centre), t_quantile(alpha, float(self.freedom)) * float(self.error))


@functools.cache
def t_quantile(alpha: float, freedom: float) -> float:
    """Return the two-sided critical value of Student's t."""
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, alpha / 2))


def plain_mean(values: Any) -> Estimate:
    import numpy as np

    values = np.asarray(values)
    count = values.shape[-1]
    return Estimate(values.mean(-1), values.std(-1, ddof=1) / math.sqrt(count), count - 1)


def trimmed_mean(values: Sequence[float]) -> Estimate:
    """Return Yuen's estimate. A tenth is cut from each end, so that one wild block cannot move or widen it."""
    count = len(values)
    cut = int(count * TRIM)
    kept = sorted(values)[cut : count - cut]
    winsorised = plain_mean([kept[0]] * cut + kept + [kept[-1]] * cut)
    error = winsorised.error * math.sqrt(count * (count - 1) / (len(kept) * (len(kept) - 1)))
    return Estimate(sum(kept) / len(kept), error, len(kept) - 1)


def trimmed_mean_of_groups(values: Any, sizes: Sequence[int]) -> Estimate:
    """Return Yuen's estimate over the values of all groups, with its error from how the groups differ.

    All groups weigh alike. A group of two values cannot tell which of them is wild, but the other groups can.
    """
    import numpy as np

    # With few groups, cutting more would drop a whole one, and hide that a group can be that far off.
    trim = TRIM if len(sizes) * TRIM < 1 else 2 * TRIM
    values, counts = np.asarray(values), np.asarray(sizes)
    order = values.argsort(-1)
    ordered, weights = np.take_along_axis(values, order, -1), np.repeat(1 / counts, counts)[order]

    def first_beyond_the_cut(step: int) -> Any:
        is_beyond = weights[..., ::step].cumsum(-1) > trim * len(sizes) + 1e-9
        return np.take_along_axis(ordered[..., ::step], is_beyond.argmax(-1, keepdims=True), -1)

    def by_group(figures: Any) -> Any:
        return np.add.reduceat(figures, counts.cumsum() - counts, -1, float) / counts

    low, high = first_beyond_the_cut(1), first_beyond_the_cut(-1)
    winsorised = plain_mean(by_group(values.clip(low, high)))
    centre = (winsorised.centre - trim * (low + high)[..., 0]) / (1 - 2 * trim)
    # A group that was partly cut counts as part of an observation, by Kish's effective size of a sample.
    kept = by_group((low <= values) & (values <= high))
    count = kept.sum(-1) ** 2 / (kept**2).sum(-1)
    return Estimate(centre, winsorised.error / (1 - 2 * trim), np.maximum(1, (count - 1).round(1)))


def difference(base: Estimate, new: Estimate) -> Estimate:
    """Return the difference of two independent estimates, with Welch's degrees of freedom."""
    error = math.hypot(base.error, new.error)
    freedom = base.freedom + new.freedom
    if error:
        shares = (base.error / error) ** 4 / base.freedom + (new.error / error) ** 4 / new.freedom
        freedom = max(1, int(1 / shares + 1e-6))
    return Estimate(new.centre - base.centre, error, freedom)
