"""Verdicts, and the rule that gives one from an interval."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from perfkit.judge.findings import notes_to_dicts
from perfkit.judge.intervals import Interval
from perfkit.protocol.metrics import JUDGED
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
# No gate passes a row that may be slower by this share, or by twice the threshold if that is more.
_INTOLERABLE = 0.25


@dataclass(slots=True)
class MetricChange:
    unit: str
    base: float
    new: float
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    verdict: Verdict | None = None

    @property
    def interval(self) -> Interval | None:
        return Judgement(None, self.ratio, self.ratio_low, self.ratio_high).interval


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
    metrics: dict[str, MetricChange] = field(default_factory=dict)
    decided_by: str | None = None  # the metric that gave the verdict, if the time did not
    by_figures: Verdict | None = None  # the verdict before the findings had their say
    objections: list[Note] = field(default_factory=list)  # the findings that count against the new arm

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

    @property
    def largest_slowdown(self) -> float:
        """The largest slowdown, as a share, that the deciding interval allows."""
        high = self.metrics[self.decided_by].ratio_high if self.decided_by else self.ratio_high
        return high - 1 if high else math.inf

    def may_hide_a_slowdown(self, threshold: float) -> bool:
        """Return whether an inconclusive row could be slower by so much that a gate must not pass it."""
        threshold = max(threshold, JUDGED[self.decided_by].threshold) if self.decided_by else threshold
        return self.largest_slowdown >= max(_INTOLERABLE, 2 * threshold)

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


def classify(interval: Interval, threshold: float) -> Verdict:
    """Return the verdict on an interval. The threshold is symmetric in log time, so swapping the sides mirrors it."""
    limit = math.log1p(threshold)
    if interval.is_certain and interval.size > limit:
        return Verdict.SLOWER if interval.centre > 0 else Verdict.FASTER
    return Verdict.SAME if interval.largest <= limit else Verdict.INCONCLUSIVE


def has_changed(interval: Interval | None, threshold: float) -> bool:
    return interval is not None and classify(interval, threshold) in CHANGED
