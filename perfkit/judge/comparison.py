"""Two results, matched row by row and judged."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import geometric_mean
from typing import Any

from perfkit._errors import PerfkitError
from perfkit.judge.differences import differences
from perfkit.judge.doubts import counter_doubts, doubts_about, runtime_doubts
from perfkit.judge.drift import drift_between
from perfkit.judge.intervals import NO_CHANGE, Interval
from perfkit.judge.methods import allow_for_the_method
from perfkit.judge.metrics import MetricChange, judge_metrics, metric_notes
from perfkit.judge.paired import judge_paired, withhold_if_work_is_untimed
from perfkit.judge.policy import Policy
from perfkit.judge.ranges import judge_by_ranges, too_little
from perfkit.judge.same_code import SameCode
from perfkit.judge.separate import judge_separate
from perfkit.judge.verdict import CHANGED, Judgement, Verdict, classify, notes_to_dicts
from perfkit.protocol.metrics import JUDGED, METRICS, TIME
from perfkit.results.hardware import unlike_hardware
from perfkit.results.model import Changed, Note, Result, Row, Status
from perfkit.results.patterns import matching_names
from perfkit.results.summary import Summary, overlap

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
    metrics: dict[str, MetricChange] = field(default_factory=dict)
    paired: bool = False

    def has_note(self, *codes: str) -> bool:
        return any(note.code in codes for note in self.judgement.notes)

    @property
    def outputs_differ(self) -> bool:
        return any(row and row.outputs_differ for row in (self.base, self.new))

    @property
    def time_misleads(self) -> bool:
        """Its ratio is precise, but may not be that of the work."""
        return self.verdict is Verdict.INCONCLUSIVE and self.judgement.misleads

    @property
    def fails(self) -> bool:
        """On the new side, whatever the base side did."""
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
        """Of each metric that was judged."""
        judged = {name: self.metrics[name].verdict for name in JUDGED if name in self.metrics}
        timed = {TIME: self.verdict} if self.row.is_timed else {}
        return timed | {name: verdict for name, verdict in judged.items() if verdict}

    def is_news(self, metric: str) -> bool:
        """Whether it changed, in a way that the verdict on the time does not tell already."""
        change, rule = self.metrics[metric], JUDGED.get(metric)
        if change.verdict not in CHANGED or not rule:
            return False
        per_call = abs((self.new_summary.typical or 0) - (self.base_summary.typical or 0))
        return not (change.verdict is self.verdict and abs(change.new - change.base) <= rule.echo * per_call)

    def change_in(self, metric: str) -> Interval | None:
        """None if either side has no such figure."""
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
            if (ratio := row.judgement.estimate) and not (ratio < 1 and (row.outputs_differ or row.time_misleads))
        ]

    @property
    def geomean(self) -> float | None:
        ratios = [row.judgement.ratio or 1 for row in self.averaged]
        return geometric_mean(ratios) if ratios else None

    @property
    def mean_change(self) -> Judgement:
        """The geometric mean of the ratios that gave the verdicts, judged by an interval of its own."""
        parts = [row.judgement for row in self.averaged]
        mean = Judgement(ratio=self.geomean)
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
    """`patterns` select the cases, as -k does. A row's verdict does not depend on them."""
    matches = _match(base, new)
    judge = _RowJudge(base, new, matches, threshold, across_machines)
    if patterns:
        wanted = matching_names([row.case for row in (*base.rows, *new.rows)], patterns)
        matches = [match for match in matches if any(row and row.case in wanted for row in match)]
    rows = [judge.compare(*match) for match in matches]
    notes = list(dict.fromkeys([*([] if judge.paired else [RECORDED_APART]), *base.notes, *new.notes]))
    return Comparison(base, new, judge.paired, judge.policy, differences(base, new), notes, rows)


def _match(base: Result, new: Result) -> list[tuple[Row | None, Row | None]]:
    # Other tools have no parameters or candidates of ours, only whole names.
    by_name = base.tool != new.tool
    old, now = ({row.name if by_name else row.key: row for row in result.rows} for result in (base, new))
    if not old.keys() & now.keys():
        names = (", ".join(row.name for row in result.rows[:3]) or "no timings" for result in (base, new))
        raise PerfkitError("the two results have no row in common\n  base has: {}\n  new has:  {}".format(*names))
    return [(old.get(key), now.get(key)) for key in now | old]


class _RowJudge:
    def __init__(
        self,
        base: Result,
        new: Result,
        matches: list[tuple[Row | None, Row | None]],
        threshold: float | None,
        across_machines: bool,
    ) -> None:
        self._base, self._new = base, new
        together = [recording.id for recording in base.recordings] == [recording.id for recording in new.recordings]
        self.paired = together and None not in (base.side, new.side) and base.side != new.side
        contests = sum(all(row and row.status is Status.OK for row in match) for match in matches)
        self.policy = Policy.for_result(new, threshold, contests)
        self._across_machines = across_machines
        self._same_code = SameCode(base, new, [] if self.paired else matches)

    def compare(self, base: Row | None, new: Row | None) -> ComparedRow:
        old, now = (row.summary() if row else Summary() for row in (base, new))
        metrics = {}
        if base is None or new is None:
            judgement = Judgement(Verdict.REMOVED if base else Verdict.ADDED)
        elif base.status is not Status.OK or new.status is not Status.OK:
            judgement = Judgement(_by_status(base, new, paired=self.paired))
        elif reasons := self._incomparable(base, new):
            judgement = Judgement(Verdict.INCOMPARABLE, notes=reasons)
        else:
            methods = self._base.method, self._new.method
            metrics = judge_metrics(base, new, self.policy, paired=self.paired, methods=methods)
            judgement = (
                self._judge_times(base, new, old, now) if new.is_timed else _by_metric(metrics.get(new.main_metric))
            )
            self._same_code.review(judgement, new)
            judgement.overlap = overlap(old, now)
            judgement.notes += [
                *_input_doubts(base, new),
                *counter_doubts(base, new),
                *runtime_doubts(base, new),
                *metric_notes(base, new, metrics),
            ]
        doubts = [doubts_about(row, summary) if row else [] for row, summary in ((base, old), (new, now))]
        judgement.notes += _attribute(*doubts)
        return ComparedRow(base, new, old, now, judgement, metrics, self.paired)

    def _judge_times(self, base: Row, new: Row, old: Summary, now: Summary) -> Judgement:
        threshold = self.policy.threshold_for(new)
        if self.paired:
            return judge_paired(base, new, self.policy)
        if min(len({(p.recording, p.set_up) for p in row.processes}) for row in (base, new)) < 2:
            ours = self._base.tool == self._new.tool == "perfkit"
            return too_little(old, now) if ours else judge_by_ranges(base, new, threshold)
        drift = self._same_code.widen(drift_between((self._base, self._new), (base, new)), new)
        judgement = withhold_if_work_is_untimed(judge_separate(base, new, drift, threshold), base, new)
        if self._base.tool == self._new.tool and self._base.method != self._new.method:
            allow_for_the_method(judgement, (base, new), (self._base.method, self._new.method), threshold)
        return judgement

    def _incomparable(self, base: Row, new: Row) -> list[Note]:
        notes = []
        is_portable = base.portable_definition and base.portable_definition == new.portable_definition
        if base.definition and new.definition and base.definition != new.definition and not is_portable:
            message = "the benchmark's own snippets, seed or helpers changed; measure both sides with one suite"
            notes.append(Note("definition-differs", message))
        for key in ("timer", "cache", "threads"):
            old, now = getattr(base, key), getattr(new, key)
            if old and now and old != now:
                notes.append(Note(f"{key}-differs", f"`{key}` was {old} on the base side and {now} on the new"))
        unlike = unlike_hardware(self._base.machine, self._new.machine, with_gpus=new.on_gpu)
        gpus = {row.runtime["gpu"] for row in (base, new) if row.runtime.get("gpu")}  # NVML lists only NVIDIA's
        unlike += ["gpus"] * (len(gpus) > 1 and "gpus" not in unlike and not self.paired)
        if unlike and not self._across_machines:
            message = f"the machines differ in {', '.join(unlike)}; --across-machines compares them all the same"
            notes.append(Note("machine-differs", message))
        return notes


def _by_metric(change: MetricChange | None) -> Judgement:
    """A memory benchmark has that metric's verdict. A tracked value is shown, and never judged."""
    if change and change.verdict:
        return Judgement(change.verdict)
    return Judgement(Verdict.SKIPPED, notes=[Note("not-a-time", "a tracked value is shown, and never judged")])


def _by_status(base: Row, new: Row, *, paired: bool) -> Verdict:
    if base.unaffected or new.unaffected:  # that says nothing about a side of another run
        return Verdict.UNAFFECTED if paired else Verdict.SKIPPED
    if Status.OK not in (base.status, new.status):
        return Verdict.SKIPPED
    if base.unmeasured or new.unmeasured:
        return Verdict.INCONCLUSIVE
    return Verdict.BROKEN if base.status is Status.OK else Verdict.FIXED


def _input_doubts(base: Row, new: Row) -> list[Note]:
    names = [name for name, digest in new.inputs.items() if base.inputs.get(name, digest) != digest]
    message = f"the values of {', '.join(names)} differ between the runs, perhaps only in their last bits"
    return [Note("inputs-differ", message)] if names else []


def _attribute(base: list[Note], new: list[Note]) -> list[Note]:
    """Both sides' notes, with the side named on those that only one has."""
    notes = [note if note in new else Note(note.code, f"base: {note.message}") for note in base]
    return notes + [Note(note.code, f"new: {note.message}") for note in new if note not in base]
