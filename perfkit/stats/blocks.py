"""One block's evidence about two arms that took turns."""

import math
import operator
from collections.abc import Sequence

from perfkit.stats.summary import median


def typical_log_ratio(base: Sequence[float], new: Sequence[float]) -> float:
    """The median log ratio of the rounds. Each is first averaged with its mirror image, which cancels order."""
    logs = list(map(math.log, map(operator.truediv, new, base)))
    if len(logs) < 2:
        return logs[0]
    return median(list(map(operator.add, logs[::2], logs[1::2]))) / 2


def total_log_ratio(base: Sequence[float], new: Sequence[float]) -> float:
    """Of the total times, which count the rare slow calls that a median ignores."""
    return math.log(sum(new) / len(new) / (sum(base) / len(base)))
