"""How much one metric of a row changed between two revisions."""

import math
from dataclasses import dataclass

from perfkit.judge.comparison import ComparedRow
from perfkit.judge.verdict import Verdict
from perfkit.results.metrics import KINDS
from perfkit.results.model import Status

TIME = "time"


@dataclass(frozen=True, slots=True)
class Change:
    """A log ratio and its interval."""

    centre: float
    low: float = -math.inf
    high: float = math.inf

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

    def less(self, log: float) -> "Change":
        return Change(self.centre - log, self.low - log, self.high - log)

    def to_dict(self) -> dict[str, float | None]:
        low, high = (math.exp(end) if math.isfinite(end) else None for end in (self.low, self.high))
        return {"ratio": self.ratio, "ratio_low": low, "ratio_high": high}


NO_CHANGE = Change(0.0, 0.0, 0.0)


def change_in(row: ComparedRow, metric: str) -> Change | None:
    """None if either side has no such figure."""
    if not (row.base and row.new and row.base.status is row.new.status is Status.OK):
        return None
    judged = row.judgement if metric == TIME else row.metrics.get(metric)
    if judged is None or not judged.ratio or judged.ratio < 0:
        return None
    if metric != TIME and abs(row.metrics[metric].new - row.metrics[metric].base) < (KINDS[metric].least or 0):
        return NO_CHANGE  # a few bytes or microseconds, however large their ratio
    if not (judged.ratio_low and judged.ratio_high):
        return Change(math.log(judged.ratio))
    return Change(math.log(judged.ratio), math.log(judged.ratio_low), math.log(judged.ratio_high))


def verdicts_of(row: ComparedRow) -> dict[str, Verdict]:
    """Of each metric that was judged: time, then memory, and last the first call, which the others move too."""
    timed = {TIME: row.verdict} if row.row.is_timed else {}
    names = sorted(row.metrics, key=lambda name: name == "cold")
    return timed | {name: verdict for name in names if (verdict := row.metrics[name].verdict)}
