"""Verdicts, and the rule that gives one from an interval."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from perfkit.results.model import Note
from perfkit.stats.intervals import Interval

_LARGEST_LOG = 300.0


class Verdict(StrEnum):
    """Worst first."""

    BROKEN = "broken"
    SLOWER = "slower"
    REMOVED = "removed"
    INCONCLUSIVE = "inconclusive"
    INCOMPARABLE = "incomparable"
    FASTER = "faster"
    FIXED = "fixed"
    ADDED = "added"
    SAME = "same"
    SKIPPED = "skipped"


@dataclass(slots=True)
class Judgement:
    verdict: Verdict | None = None
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    overlap: bool | None = None
    notes: list[Note] = field(default_factory=list)
    final: bool = False  # more blocks would not help
    floor_ratio: float | None = None  # of rows that were recorded apart, and judged on their fastest samples
    total_ratio: float | None = None  # of such rows that have no floor

    @property
    def estimate(self) -> float | None:
        """The ratio that the verdict used, and that the interval lies around."""
        return self.floor_ratio or self.total_ratio or self.ratio

    @classmethod
    def from_interval(cls, interval: Interval, threshold: float) -> Self:
        return cls.from_logs(classify(interval, threshold), interval.centre, interval.low, interval.high)

    @classmethod
    def from_logs(cls, verdict: Verdict, centre: float, low: float, high: float) -> Self:
        low, high = max(low, centre - _LARGEST_LOG), min(high, centre + _LARGEST_LOG)
        return cls(verdict, math.exp(centre), math.exp(low), math.exp(high), final=verdict is not Verdict.INCONCLUSIVE)

    def to_dict(self) -> dict[str, Any]:
        return {
            "ratio": self.ratio,
            "floor_ratio": self.floor_ratio,
            "total_ratio": self.total_ratio,
            "ratio_low": self.ratio_low,
            "ratio_high": self.ratio_high,
            "overlap": self.overlap,
            "verdict": self.verdict and self.verdict.value,
            "notes": notes_to_dicts(self.notes),
        }


def notes_to_dicts(notes: list[Note]) -> list[dict[str, str]]:
    return [{"code": note.code, "message": note.message} for note in notes]


def classify(interval: Interval, threshold: float) -> Verdict:
    """The threshold is symmetric in log time, so that swapping the sides mirrors every verdict."""
    limit, size = math.log1p(threshold), abs(interval.centre)
    if size > limit and size > interval.half_width:
        return Verdict.SLOWER if interval.centre > 0 else Verdict.FASTER
    return Verdict.SAME if size + interval.half_width <= limit else Verdict.INCONCLUSIVE
