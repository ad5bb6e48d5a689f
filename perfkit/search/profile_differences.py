"""Which parts of a row's time differ between two sides that were profiled in turns."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Generic, TypeVar

from perfkit.judge.intervals import trimmed_mean

K = TypeVar("K", bound=Hashable)

# The chance that any function of unchanged code is named.
_ALPHA = 0.04
# A smaller share of the whole call is not worth naming, even if it is certain.
_LEAST_SHARE = 0.002
# A change needs no interval if it is this share of the whole call, and every block shows this factor.
_LARGE_SHARE, _LARGE_FACTOR = 0.05, 2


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


def levels(rounds: Sequence[Iterable[tuple[K, float, float]]]) -> dict[K, Level]:
    """Return a block's figures for each key. A round has keys with their seconds and calls; repeats add up."""
    seconds: dict[K, list[float]] = defaultdict(lambda: [0.0] * len(rounds))
    calls: dict[K, float] = defaultdict(float)
    for number, entries in enumerate(rounds):
        for key, time, count in entries:
            seconds[key][number] += time
            calls[key] += count
    return {key: Level(median(times), fmean(times), calls[key] / len(rounds)) for key, times in seconds.items()}


def total_of(block: Mapping[K, Level]) -> float:
    return sum(level.typical for level in block.values())


def _weights(base: Blocks[K], new: Blocks[K]) -> list[float]:
    """Return the factor that brings each block to the machine's usual speed. It is the same for both sides."""
    both = [total_of(old) + total_of(now) for old, now in zip(base, new, strict=True)]
    return [median(both) / total if total else 1 for total in both]


def totals(base: Blocks[K], new: Blocks[K]) -> tuple[float, float]:
    """Return the time of a whole call on each side."""
    weights = _weights(base, new)
    old, now = (median(total_of(block) * w for block, w in zip(side, weights, strict=True)) for side in (base, new))
    return old, now


def always_differ(base: Sequence[float], new: Sequence[float], factor: float) -> bool:
    """Return whether the same side took `factor` times as long as the other in every pair of times."""
    pairs = list(zip(base, new, strict=True))
    return all(now > factor * old for old, now in pairs) or all(old > factor * now for old, now in pairs)


def _centre(values: Sequence[float]) -> float:
    return trimmed_mean(values).centre if len(values) > 1 else values[0]


def _is_beyond_noise(changes: Sequence[float], functions: int) -> bool:
    interval = trimmed_mean(changes).interval(_ALPHA / (2 * functions)) if len(changes) > 1 else None
    return bool(interval and abs(interval.centre) > interval.margin)


def differences(
    base: Blocks[K], new: Blocks[K], threshold: float, own: tuple[Blocks[K], Blocks[K]] | None = None
) -> list[Difference[K]]:
    """Return the differences that are certain and beyond the threshold, largest first.

    Each block has processes of its own, so the speed that a process happens to have is part of the interval.
    If the times include those of callees, `own` has the times that add up to the whole call.
    """
    whole, weights = totals(*own or (base, new)), _weights(*own or (base, new))
    least = _LEAST_SHARE * min(whole)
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
            change = _centre(changes)
            smaller = _centre(before if change > 0 else after)
            is_large = abs(change) > _LARGE_SHARE * max(whole) and always_differ(before, after, _LARGE_FACTOR)
            if abs(change) > max(least, threshold * smaller) and (is_large or _is_beyond_noise(changes, len(keys))):
                # The larger figure follows from the paired change, which has none of the drift.
                figures = (smaller, smaller + change) if change > 0 else (smaller - change, smaller)
                found.append(Difference(key, *figures, *calls))
                break
    return sorted(found, key=lambda difference: -abs(difference.change))
