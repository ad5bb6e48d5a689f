"""Which parts of a row's time differ between two sides that were profiled in turns."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Generic, TypeVar

from perfkit.judge.policy import ALPHA
from perfkit.stats.intervals import trimmed_mean

K = TypeVar("K", bound=Hashable)

# A smaller share of the whole call is not worth naming, even if it is certain.
_LEAST_SHARE = 0.002


@dataclass(frozen=True, slots=True)
class Level:
    """One side's figures in one block."""

    typical: float = 0.0  # the median over the rounds, which ignores a stall
    mean: float = 0.0  # which counts a cost that few rounds have
    calls: float = 0.0


@dataclass(frozen=True)
class Difference(Generic[K]):
    key: K
    base: float  # seconds for each call of the row, as are the next two
    new: float
    margin: float
    calls_base: float
    calls_new: float

    @property
    def change(self) -> float:
        return self.new - self.base


def levels(rounds: Sequence[Mapping[K, tuple[float, float]]]) -> dict[K, Level]:
    """From each round's seconds and calls."""
    found = {}
    for key in {key for one in rounds for key in one}:
        seconds, calls = zip(*(one.get(key, (0.0, 0.0)) for one in rounds), strict=True)
        found[key] = Level(median(seconds), fmean(seconds), fmean(calls))
    return found


def differences(
    base: Sequence[Mapping[K, Level]], new: Sequence[Mapping[K, Level]], threshold: float
) -> list[Difference[K]]:
    """Those that are certain and beyond the threshold, largest first.

    Each block has processes of its own, so the speed that a process happens to have is part of the interval.
    """
    if len(base) < 2:
        return []
    least = _LEAST_SHARE * min(median(sum(x.typical for x in block.values()) for block in side) for side in (base, new))
    keys = {key for block in (*base, *new) for key, level in block.items() if level.mean > least}
    found = []
    for key in keys:
        old, now = ([block.get(key, Level()) for block in side] for side in (base, new))
        calls = fmean(level.calls for level in old), fmean(level.calls for level in now)
        for figure in ("typical", "mean"):
            before, after = ([getattr(level, figure) for level in side] for side in (old, now))
            changes = [b - a for a, b in zip(before, after, strict=True)]
            change, margin = trimmed_mean(changes).interval(ALPHA / (2 * len(keys)))
            smaller = trimmed_mean(before if change > 0 else after).centre
            if abs(change) > max(margin, least, threshold * smaller):
                # The larger figure follows from the paired change, which has none of the drift.
                figures = (smaller, smaller + change) if change > 0 else (smaller - change, smaller)
                found.append(Difference(key, *figures, margin, *calls))
                break
    return sorted(found, key=lambda difference: -abs(difference.change))
