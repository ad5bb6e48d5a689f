"""`show`: one result's rows, each judged against its case's reference."""

from dataclasses import asdict, dataclass
from typing import Any

from perfkit.judge.comparison import side_to_dict
from perfkit.judge.doubts import clock_doubts, counter_doubts, doubts_about
from perfkit.judge.paired import judge_paired
from perfkit.judge.policy import Policy, reference_of
from perfkit.judge.verdict import Judgement, notes_to_dicts
from perfkit.results.metrics import KINDS
from perfkit.results.model import Note, Result, Roof, Row, Status
from perfkit.stats.summary import Summary, overlap
from perfkit.tuning.roofline import Placement, place


@dataclass(slots=True)
class RankedRow:
    row: Row
    summary: Summary
    reference: str | None
    threshold: float
    judgement: Judgement
    placement: Placement

    @property
    def throughput(self) -> dict[str, float]:
        """Work per second, of each kind that the benchmark declares."""
        seconds = self.summary.typical
        return {kind: amount / seconds for kind, amount in self.row.work.items() if kind != "size" and seconds}

    def to_dict(self) -> dict[str, Any]:
        row = self.row
        return {
            "case": row.case,
            "candidate": row.candidate,
            "benchmark": row.benchmark,
            "params": row.params,
            **side_to_dict(row, self.summary),
            "work": row.work,
            "throughput": self.throughput,
            **self.placement._asdict(),
            "threads": row.threads,
            "thread_counts": row.thread_counts,
            "affinity": row.affinity,
            "process_memory": row.figure("process_memory"),
            "device": row.device,
            "timer": row.timer,
            "cache": row.cache,
            "runtime": row.runtime,
            "metrics": {name: asdict(metric) for name in KINDS if (metric := row.metric(name))},
            "reference": self.reference,
            **self.judgement.to_dict(),
        }


@dataclass(slots=True)
class Ranking:
    result: Result
    rows: list[RankedRow]

    def to_dict(self) -> dict[str, Any]:
        return {
            "suite": self.result.suite.name or None,
            "complete": self.result.complete,
            "machine": self.result.machine,
            "roofs": [asdict(roof) for roof in self.result.roofs],
            "notes": notes_to_dicts(self.result.notes),
            "rows": [row.to_dict() for row in self.rows],
        }


def rank(result: Result, threshold: float | None = None) -> Ranking:
    cases: dict[str, list[Row]] = {}
    for row in result.rows:
        # Another tool's rows did not take turns, so each stands alone.
        cases.setdefault(row.case if result.tool == "perfkit" else row.name, []).append(row)
    contests = sum(max(0, sum(row.status is Status.OK for row in rows) - 1) for rows in cases.values())
    policy = Policy.for_result(result, threshold, contests)
    return Ranking(result, [ranked for rows in cases.values() for ranked in _rank_case(rows, policy, result.roofs)])


def _rank_case(rows: list[Row], policy: Policy, roofs: list[Roof]) -> list[RankedRow]:
    reference = reference_of(row for row in rows if not row.unmeasured)
    ranked = []
    for row in rows:
        summary, limit, judgement = row.summary(), policy.threshold_for(row), Judgement()
        if reference and row is not reference and row.status is Status.OK:
            if reference.status is Status.OK:
                judgement = judge_paired(reference, row, policy)
                judgement.overlap = overlap(reference.summary(), summary)
                judgement.notes += counter_doubts(reference, row) + clock_doubts(reference, row)
            else:
                message = f"there is no ratio, since the reference, {reference.candidate}, is {reference.status}"
                judgement.notes.append(Note("no-reference", message))
        placement, implausible = place(row, summary.typical, roofs)
        judgement.notes += implausible + doubts_about(row, summary)
        ranked.append(RankedRow(row, summary, (reference and reference.candidate) or None, limit, judgement, placement))
    return ranked
