"""Two results, matched row by row and judged."""

import math
from collections import Counter
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from perfkit._errors import PerfkitError
from perfkit.judge.differences import differences
from perfkit.judge.doubts import counter_doubts, doubts_about, resource_doubts
from perfkit.judge.metrics import MetricChange, judge_metrics
from perfkit.judge.paired import judge_paired
from perfkit.judge.policy import Policy
from perfkit.judge.ranges import judge_by_ranges
from perfkit.judge.separate import judge_separate
from perfkit.judge.verdict import Judgement, Verdict, notes_to_dicts
from perfkit.machine.identity import unlike_hardware
from perfkit.results.metrics import KINDS
from perfkit.results.model import Note, Result, Row, Status
from perfkit.stats.summary import Summary, overlap

_SEPARATE = Note(
    "recorded-apart",
    "these runs were recorded apart, so a change in the machine can pass for a change in the code, and false "
    "alarms have no 5% limit; `perfkit ab` measures two versions in turns",
)
_ORDER = {verdict: place for place, verdict in enumerate(Verdict)}
_ABSENT = {"status": None, **Summary()._asdict()}


def side_to_dict(row: Row, summary: Summary) -> dict[str, Any]:
    figures = {
        KINDS[name].key: row.figure(name) for name in ("memory", "device_memory", "faults", "dispatch", "watched")
    }
    cold = row.figure("cold") if row.status is Status.OK else None
    if tracked := row.metric("tracked"):
        figures |= {"tracked": tracked.value}
    return {"status": row.status.value, **summary._asdict(), "cold": cold, "counters": row.counters, **figures}


@dataclass(slots=True)
class ComparedRow:
    base: Row | None
    new: Row | None
    base_summary: Summary
    new_summary: Summary
    judgement: Judgement
    metrics: dict[str, MetricChange] = field(default_factory=dict)

    @property
    def outputs_differ(self) -> bool:
        return any(note.code == "outputs-differ" for note in self.judgement.notes)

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

    def to_dict(self) -> dict[str, Any]:
        return {
            "case": self.row.case,
            "candidate": self.row.candidate,
            "base": side_to_dict(self.base, self.base_summary) if self.base else _ABSENT,
            "new": side_to_dict(self.new, self.new_summary) if self.new else _ABSENT,
            **self.judgement.to_dict(),
            "metrics": {name: asdict(change) for name, change in self.metrics.items()},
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
    def ratios(self) -> list[float]:
        return [row.judgement.ratio for row in self.rows if row.judgement.ratio]

    @property
    def geomean(self) -> float | None:
        return math.exp(fmean(list(map(math.log, ratios)))) if (ratios := self.ratios) else None

    @property
    def counts(self) -> dict[Verdict, int]:
        counts = Counter(row.verdict for row in self.rows)
        return {verdict: counts[verdict] for verdict in Verdict if counts[verdict]}

    def worst_first(self) -> list[ComparedRow]:
        def size(row: ComparedRow) -> float:
            return abs(math.log(row.judgement.ratio or 1)) if row.verdict is not Verdict.SAME else 0

        return sorted(self.rows, key=lambda row: (_ORDER[row.verdict], -size(row)))

    def to_dict(self) -> dict[str, Any]:
        return {
            "paired": self.paired,
            "geomean": self.geomean,
            "geomean_rows": len(self.ratios),
            "counts": {verdict.value: count for verdict, count in self.counts.items()},
            "differences": self.differences,
            "notes": notes_to_dicts(self.notes),
            "rows": [row.to_dict() for row in self.rows],
        }


def compare(base: Result, new: Result, threshold: float | None = None, *, across_machines: bool = False) -> Comparison:
    matches = _match(base, new)
    judge = _RowJudge(base, new, matches, threshold, across_machines)
    rows = [judge.compare(*match) for match in matches]
    notes = list(dict.fromkeys([*([] if judge.paired else [_SEPARATE]), *base.notes, *new.notes]))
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

    def compare(self, base: Row | None, new: Row | None) -> ComparedRow:
        old, now = (row.summary() if row else Summary() for row in (base, new))
        metrics = {}
        if base is None or new is None:
            judgement = Judgement(Verdict.REMOVED if base else Verdict.ADDED)
        elif base.status is not Status.OK or new.status is not Status.OK:
            judgement = Judgement(_by_status(base, new))
        elif reasons := self._incomparable(base, new):
            judgement = Judgement(Verdict.INCOMPARABLE, notes=reasons)
        else:
            same_method = self._base.method == self._new.method
            metrics = judge_metrics(base, new, self.policy, paired=self.paired, same_method=same_method)
            judgement = self._judge_times(base, new, old, now) if new.is_timed else _by_metric(metrics)
            judgement.overlap = overlap(old, now)
            judgement.notes += [
                *_input_doubts(base, new),
                *counter_doubts(base, new),
                *resource_doubts(base, new),
            ]
        doubts = [doubts_about(row, summary) if row else [] for row, summary in ((base, old), (new, now))]
        judgement.notes += _attribute(*doubts)
        return ComparedRow(base, new, old, now, judgement, metrics)

    def _judge_times(self, base: Row, new: Row, old: Summary, now: Summary) -> Judgement:
        threshold = self.policy.threshold_for(new)
        if self.paired:
            return judge_paired(base, new, self.policy)
        if min(len(base.processes), len(new.processes)) < 2:
            return judge_by_ranges(old, now, threshold)
        blocks = self._base.blocks.get(base.case, ()), self._new.blocks.get(new.case, ())
        return judge_separate(base, new, *blocks, threshold)

    def _incomparable(self, base: Row, new: Row) -> list[Note]:
        notes = []
        if base.definition and new.definition and base.definition != new.definition:
            message = "the benchmark's own snippets, seed or helpers changed; measure both sides with one suite"
            notes.append(Note("definition-differs", message))
        for key in ("timer", "cache", "threads"):
            old, now = getattr(base, key), getattr(new, key)
            if old and now and old != now:
                notes.append(Note(f"{key}-differs", f"`{key}` was {old} on the base side and {now} on the new"))
        unlike = unlike_hardware(self._base.machine, self._new.machine, with_gpus=new.on_gpu)
        if unlike and not self._across_machines:
            message = f"the machines differ in {', '.join(unlike)}; --across-machines compares them all the same"
            notes.append(Note("machine-differs", message))
        return notes


def _by_metric(metrics: dict[str, MetricChange]) -> Judgement:
    """A memory benchmark has that metric's verdict. A tracked value is shown, and never judged."""
    if memory := metrics.get("memory"):
        return Judgement(memory.verdict)
    return Judgement(Verdict.SKIPPED, notes=[Note("not-a-time", "a tracked value is shown, and never judged")])


def _by_status(base: Row, new: Row) -> Verdict:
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
