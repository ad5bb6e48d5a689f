"""Verdicts, and the rule that gives one from an interval."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from perfkit.judge.intervals import Interval
from perfkit.results.model import Note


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
    UNAFFECTED = "unaffected"
    SKIPPED = "skipped"


CHANGED = (Verdict.SLOWER, Verdict.FASTER)


@dataclass(slots=True)
class Judgement:
    verdict: Verdict | None = None
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    overlap: bool | None = None
    notes: list[Note] = field(default_factory=list)
    final: bool = False  # more blocks would not help
    misleads: bool = False  # the ratio is precise, but may not be that of the work
    floor_ratio: float | None = None  # of rows that were recorded apart, and judged on their fastest samples
    total_ratio: float | None = None  # of such rows that have no floor

    @property
    def estimate(self) -> float | None:
        """The ratio that the verdict used, and that the interval lies around."""
        return self.floor_ratio or self.total_ratio or self.ratio

    @property
    def interval(self) -> Interval | None:
        if not self.estimate or self.estimate < 0:
            return None
        ends = (self.ratio_low, self.ratio_high) if self.ratio_low and self.ratio_high else ()
        return Interval(*map(math.log, (self.estimate, *ends)))

    @classmethod
    def of(cls, interval: Interval, verdict: Verdict | None) -> Self:
        ratio, low, high = interval.to_dict().values()
        return cls(verdict, ratio, low, high, final=verdict is not Verdict.INCONCLUSIVE)

    def withhold(self, *notes: Note) -> None:
        """Take back a verdict that the figures support, since they may not mean what they seem to."""
        self.verdict, self.misleads = Verdict.INCONCLUSIVE, True
        self.notes += notes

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
    """The one rule for verdicts. The threshold is symmetric in log time, so swapping the sides mirrors each verdict."""
    limit = math.log1p(threshold)
    if interval.is_certain and interval.size > limit:
        return Verdict.SLOWER if interval.centre > 0 else Verdict.FASTER
    return Verdict.SAME if interval.largest <= limit else Verdict.INCONCLUSIVE


def has_changed(interval: Interval | None, threshold: float) -> bool:
    return interval is not None and classify(interval, threshold) in CHANGED
