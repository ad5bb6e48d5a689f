"""Which parts of a row's time differ between two sides that were profiled in turns."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Generic, TypeVar

from perfkit.judge.intervals import trimmed_mean

K = TypeVar("K", bound=Hashable)

# The chance that any function of unchanged code is named.
_ALPHA = 0.04
# A smaller share of the whole call is not worth naming, even if it is certain.
_LEAST_SHARE = 0.002


@dataclass(frozen=True, slots=True)
class Level:
    """One side's figures in one block."""

    typical: float = 0.0  # the median over the rounds, which ignores a stall
    mean: float = 0.0  # which counts a cost that few rounds have
    calls: float = 0.0


Blocks = Sequence[Mapping[K, Level]]


@dataclass(frozen=True)
class Difference(Generic[K]):
    key: K
    base: float  # seconds for each call of the row, as is the next
    new: float
    calls_base: float
    calls_new: float

    @property
    def change(self) -> float:
        return self.new - self.base


def levels(rounds: Sequence[Mapping[K, tuple[float, float]]]) -> dict[K, Level]:
    """Return a block's figures for each function, given the seconds and calls of each round."""
    found = {}
    for key in {key for one in rounds for key in one}:
        seconds, calls = zip(*(one.get(key, (0.0, 0.0)) for one in rounds), strict=True)
        found[key] = Level(median(seconds), fmean(seconds), fmean(calls))
    return found


def _total(block: Mapping[K, Level]) -> float:
    return sum(level.typical for level in block.values())


def _weights(base: Blocks[K], new: Blocks[K]) -> list[float]:
    """Return the factor that brings each block to the machine's usual speed. It is the same for both sides."""
    both = [_total(old) + _total(now) for old, now in zip(base, new, strict=True)]
    return [median(both) / total if total else 1 for total in both]


def totals(base: Blocks[K], new: Blocks[K]) -> tuple[float, float]:
    """Return the time of a whole call on each side."""
    weights = _weights(base, new)
    old, now = (median(_total(block) * w for block, w in zip(side, weights, strict=True)) for side in (base, new))
    return old, now


def unexplained(base: Blocks[K], new: Blocks[K], found: Sequence[Difference[K]], threshold: float) -> float:
    """Return the part of the whole call's change that `found` leaves over, or 0 if it is too small to matter."""
    old, now = totals(base, new)
    rest = now - old - sum(difference.change for difference in found)
    return rest if abs(rest) > max(threshold * min(old, now), abs(now - old) / 4) else 0


def differences(base: Blocks[K], new: Blocks[K], threshold: float) -> list[Difference[K]]:
    """Return the differences that are certain and beyond the threshold, largest first.

    Each block has processes of its own, so the speed that a process happens to have is part of the interval.
    """
    if len(base) < 2:
        return []
    least, weights = _LEAST_SHARE * min(totals(base, new)), _weights(base, new)
    keys = {key for block in (*base, *new) for key, level in block.items() if level.mean > least}
    found = []
    for key in keys:
        old, now = ([block.get(key, Level()) for block in side] for side in (base, new))
        calls = fmean(level.calls for level in old), fmean(level.calls for level in now)
        for figure in ("typical", "mean"):
            before, after = (
                [getattr(level, figure) * weight for level, weight in zip(side, weights, strict=True)]
                for side in (old, now)
            )
            changes = [b - a for a, b in zip(before, after, strict=True)]
            interval = trimmed_mean(changes).interval(_ALPHA / (2 * len(keys)))
            change, margin = interval.centre, interval.margin
            smaller = trimmed_mean(before if change > 0 else after).centre
            if abs(change) > max(margin, least, threshold * smaller):
                # The larger figure follows from the paired change, which has none of the drift.
                figures = (smaller, smaller + change) if change > 0 else (smaller - change, smaller)
                found.append(Difference(key, *figures, *calls))
                break
    return sorted(found, key=lambda difference: -abs(difference.change))
