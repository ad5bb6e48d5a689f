"""Two results, matched row by row and judged."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from statistics import geometric_mean
from typing import Any

from perfkit.judge.doubts import doubts_about
from perfkit.judge.findings import excuse_old_flaws, notes_to_dicts
from perfkit.judge.intervals import NO_CHANGE, Interval
from perfkit.judge.policy import Policy
from perfkit.judge.rows import RowJudge, match_rows
from perfkit.judge.verdict import CHANGED, Judgement, MetricChange, Verdict, classify
from perfkit.protocol.metrics import JUDGED, METRICS, TIME
from perfkit.results.machines import differences
from perfkit.results.model import Changed, Note, Result, Row, Status
from perfkit.results.summary import Summary, overlap
from perfkit.settings import matching_names

RECORDED_APART = Note(
    "recorded-apart",
    "these runs were recorded apart, so a change in the machine can pass for a change in the code, and false "
    "alarms have no 5% limit; `perfkit ab` measures two versions in turns",
)
_ORDER = {verdict: place for place, verdict in enumerate(Verdict)}
_ABSENT = {"status": None, **Summary()._asdict()}


def side_to_dict(row: Row, summary: Summary) -> dict[str, Any]:
    figures = {
        metric.key: row.figure(name) if row.status is Status.OK or name in row.metrics else None
        for name, metric in METRICS.items()
        if metric.key and (metric.unit or name in row.metrics)
    }
    plan = asdict(row.plan) | {"loops": list(row.plan.loops)} if row.plan.is_recorded else None
    return {"status": row.status.value, **summary._asdict(), "counters": row.counters, **figures, "plan": plan}


def _changes_to_dicts(changes: list[Changed] | None) -> list[dict[str, str]] | None:
    return None if changes is None else list(map(asdict, changes))


@dataclass(slots=True)
class ComparedRow:
    base: Row | None
    new: Row | None
    base_summary: Summary
    new_summary: Summary
    judgement: Judgement
    paired: bool = False

    @property
    def outputs_differ(self) -> bool:
        return any(note.code == "outputs-differ" for note in self.judgement.objections)

    @property
    def metrics(self) -> dict[str, MetricChange]:
        return self.judgement.metrics

    @property
    def fails(self) -> bool:
        """Whether the row failed or was wrong on the new side, whatever the base side did."""
        return self.new is not None and self.new.status in (Status.FAILED, Status.WRONG)

    @property
    def row(self) -> Row:
        row = self.new or self.base
        assert row
        return row

    @property
    def verdict(self) -> Verdict:
        assert self.judgement.verdict
        return self.judgement.verdict

    @property
    def verdicts(self) -> dict[str, Verdict]:
        """The verdict on each metric that was judged, going by the figures alone."""
        judged = {name: self.metrics[name].verdict for name in JUDGED if name in self.metrics}
        timed = {TIME: self.judgement.by_figures or self.verdict} if self.row.is_timed else {}
        return timed | {name: verdict for name, verdict in judged.items() if verdict}

    def is_news(self, metric: str) -> bool:
        """Return whether a metric changed in a way that the verdict on the time does not already tell."""
        change, rule = self.metrics[metric], JUDGED.get(metric)
        if change.verdict not in CHANGED or not rule or metric == self.judgement.decided_by:
            return False
        per_call = abs((self.new_summary.typical or 0) - (self.base_summary.typical or 0))
        return not (
            change.verdict is self.judgement.by_figures and abs(change.new - change.base) <= rule.echo * per_call
        )

    def change_in(self, metric: str) -> Interval | None:
        """Return the change in a metric, or None if either side has no such figure."""
        if not (self.base and self.new and self.base.status is self.new.status is Status.OK):
            return None
        if metric == TIME:
            return self.judgement.interval
        change, rule = self.metrics.get(metric), JUDGED.get(metric)
        if change and rule and abs(change.new - change.base) < rule.least:
            return NO_CHANGE  # a few bytes or microseconds, however large their ratio
        return change.interval if change else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "case": self.row.case,
            "candidate": self.row.candidate,
            "base": side_to_dict(self.base, self.base_summary) if self.base else _ABSENT,
            "new": side_to_dict(self.new, self.new_summary) if self.new else _ABSENT,
            "paired": self.paired,
            **self.judgement.to_dict(),
            "metrics": {name: asdict(change) for name, change in self.metrics.items()},
            "affected_by": _changes_to_dicts(self.row.affected_by if self.paired else None),
        }


@dataclass(slots=True)
class Comparison:
    base: Result
    new: Result
    paired: bool
    policy: Policy
    differences: list[str]
    notes: list[Note]
    rows: list[ComparedRow]

    @property
    def averaged(self) -> list[ComparedRow]:
        """The rows in the geometric mean. A gain does not count if the output changed, or the work went untimed."""
        return [
            row
            for row in self.rows
            if (ratio := row.judgement.estimate)
            and not (ratio < 1 and (row.judgement.objections or row.judgement.misleads))
        ]

    @property
    def mean_change(self) -> Judgement:
        """The geometric mean of the ratios that gave the verdicts, judged by an interval of its own."""
        parts = [row.judgement for row in self.averaged]
        mean = Judgement(ratio=geometric_mean(part.ratio or 1 for part in parts) if parts else None)
        if any(part.floor_ratio or part.total_ratio for part in parts):
            mean.floor_ratio = geometric_mean(part.estimate or 1 for part in parts)
        if not mean.estimate or not all(part.ratio_low and part.ratio_high for part in parts):
            return mean
        below = [math.log((part.estimate or 1) / (part.ratio_low or 1)) for part in parts]
        above = [math.log((part.ratio_high or 1) / (part.estimate or 1)) for part in parts]
        # The errors of paired rows partly cancel. Between runs recorded apart, the machine moves all rows together.
        down, up = ((math.hypot(*side) if self.paired else sum(side)) / len(parts) for side in (below, above))
        mean.ratio_low, mean.ratio_high = mean.estimate * math.exp(-down), mean.estimate * math.exp(up)
        threshold = min(self.policy.threshold_for(row.row) for row in self.averaged)
        mean.verdict = classify(mean.interval, threshold) if mean.interval else None
        return mean

    @property
    def counts(self) -> dict[Verdict, int]:
        counts = Counter(row.verdict for row in self.rows)
        return {verdict: counts[verdict] for verdict in Verdict if counts[verdict]}

    def worst_first(self) -> list[ComparedRow]:
        def size(row: ComparedRow) -> float:
            return abs(math.log(row.judgement.estimate or 1)) if row.verdict in CHANGED else 0

        return sorted(self.rows, key=lambda row: (_ORDER[row.verdict], -size(row)))

    def to_dict(self) -> dict[str, Any]:
        mean = self.mean_change
        return {
            "paired": self.paired,
            "geomean": mean.ratio,
            "geomean_of_floors": mean.floor_ratio,
            "geomean_low": mean.ratio_low,
            "geomean_high": mean.ratio_high,
            "geomean_rows": len(self.averaged),
            "counts": {verdict.value: count for verdict, count in self.counts.items()},
            "differences": self.differences,
            "notes": notes_to_dicts(self.notes),
            "unbenchmarked": _changes_to_dicts(self.new.unbenchmarked if self.paired else None),
            "rows": [row.to_dict() for row in self.rows],
        }


def compare(
    base: Result,
    new: Result,
    threshold: float | None = None,
    *,
    across_machines: bool = False,
    patterns: Sequence[str] = (),
) -> Comparison:
    """Match and judge the rows of two results. `patterns` select cases as -k does, and change no verdict."""
    matches = match_rows(base, new)
    judge = RowJudge(base, new, matches, threshold, across_machines)
    if patterns:
        wanted = matching_names([row.case for row in (*base.rows, *new.rows)], patterns)
        matches = [match for match in matches if any(row and row.case in wanted for row in match)]
    rows = [_compared(*match, judge) for match in matches]
    notes = list(dict.fromkeys([*([] if judge.paired else [RECORDED_APART]), *base.notes, *new.notes]))
    return Comparison(base, new, judge.paired, judge.policy, differences(base, new), notes, rows)


def _compared(base: Row | None, new: Row | None, judge: RowJudge) -> ComparedRow:
    old, now = (row.summary() if row else Summary() for row in (base, new))
    judgement = judge.judge(base, new)
    judgement.overlap = overlap(old, now) if judgement.by_figures else None
    doubts = [doubts_about(row, summary) if row else [] for row, summary in ((base, old), (new, now))]
    judgement.notes += _attribute(*excuse_old_flaws(*doubts))
    return ComparedRow(base, new, old, now, judgement, judge.paired)


def _attribute(base: list[Note], new: list[Note]) -> list[Note]:
    """Return both sides' notes, with the side named on those that only one has."""
    notes = [note if note in new else replace(note, message=f"base: {note.message}") for note in base]
    return notes + [replace(note, message=f"new: {note.message}") for note in new if note not in base]
