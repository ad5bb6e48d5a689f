"""One block's evidence about two arms that took turns."""

import math
import operator
from collections.abc import Sequence


def log_ratios(base: Sequence[float], new: Sequence[float]) -> list[float]:
    """One for each round."""
    return list(map(math.log, map(operator.truediv, new, base)))


def typical_log_ratio(base: Sequence[float], new: Sequence[float]) -> float:
    """The median log ratio of the rounds, taken apart for each order and its mirror image so that order cancels."""
    ratios = list(map(operator.truediv, new, base))
    halves = [half for half in (ratios[::2], ratios[1::2]) if half]
    return sum(map(_log_median, halves)) / len(halves)


def _log_median(ratios: list[float]) -> float:
    ratios.sort()
    middle = len(ratios) // 2
    return math.log(ratios[middle] * ratios[~middle]) / 2


def total_log_ratio(base: Sequence[float], new: Sequence[float]) -> float:
    """Of the total times, which count the rare slow calls that a median ignores."""
    return math.log(sum(new) / len(new) / (sum(base) / len(base)))
