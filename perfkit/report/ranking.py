"""`show`: one result's rows, each judged against its case's reference."""

import itertools
from dataclasses import asdict, dataclass
from typing import Any

from perfkit.judge.comparison import side_to_dict
from perfkit.judge.doubts import clock_doubts, counter_doubts, doubts_about
from perfkit.judge.findings import Kind, excuse_old_flaws, has_kind, notes_to_dicts
from perfkit.judge.pair import judge_pair
from perfkit.judge.policy import Policy, reference_of
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.protocol.metrics import METRICS
from perfkit.results.model import Note, Result, Row, Status
from perfkit.results.summary import Summary, overlap
from perfkit.suite import kernelbench
from perfkit.tuning.curves import families
from perfkit.tuning.roofline import Placement, place


@dataclass(slots=True)
class RankedRow:
    row: Row
    summary: Summary
    reference: str | None
    threshold: float
    judgement: Judgement
    placement: Placement
    thread_speedup: float | None = None  # over the same case with the fewest threads
    thread_efficiency: float | None = None  # that speed-up as a share of the threads added

    @property
    def throughput(self) -> dict[str, float]:
        """The work per second, of each kind that the benchmark declares."""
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
            "thread_speedup": self.thread_speedup,
            "thread_efficiency": self.thread_efficiency,
            "thread_counts": row.thread_counts,
            "affinity": row.affinity,
            "device": row.device,
            "timer": row.timer,
            "cache": row.cache,
            "runtime": row.runtime,
            "metrics": {name: asdict(metric) for name in METRICS if (metric := row.metric(name))},
            "metrics_against_reference": {name: asdict(change) for name, change in self.judgement.metrics.items()},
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
            **({"audit_seed": self.result.settings.seed} if any(r.row.plan.audited_samples for r in self.rows) else {}),
            **({"tasks": self.tasks} if self.tasks else {}),
            "rows": [row.to_dict() for row in self.rows],
        }

    @property
    def tasks(self) -> dict[str, int] | None:
        """The number of KernelBench tasks, and of those with a right or a faster solution, if there are any."""
        text = self.result.suite.text or ""
        if not (text.startswith(kernelbench.PREFIX) and "\n" in text):
            return None
        # Only a row that works, and whose reference works, has a verdict.
        right = [
            ranked
            for ranked in self.rows
            if ranked.judgement.verdict and not has_kind(ranked.judgement.objections, Kind.DIFFERENT_WORK)
        ]
        return {
            "total": len({ranked.row.case for ranked in self.rows}),
            "right": len({ranked.row.case for ranked in right}),
            "faster": len({ranked.row.case for ranked in right if ranked.judgement.verdict is Verdict.FASTER}),
        }


def rank(result: Result, threshold: float | None = None) -> Ranking:
    cases: dict[str, list[Row]] = {}
    for row in result.rows:
        # Another tool's rows did not take turns, so each stands alone.
        cases.setdefault(row.case if result.tool == "perfkit" else row.name, []).append(row)
    comparisons = sum(max(0, sum(row.status is Status.OK for row in rows) - 1) for rows in cases.values())
    policy = Policy.for_result(result, threshold, comparisons)
    ranked = [row for rows in cases.values() for row in _rank_case(rows, policy, result)]
    _scale_by_threads(ranked)
    return Ranking(result, ranked)


def scaling_families(rows: list[RankedRow]) -> dict[str, dict[str, list[RankedRow]]]:
    """Return the rows that differ only in size, by family and then by candidate, in order of size."""
    by_row = {id(ranked.row): ranked for ranked in rows}
    found: dict[str, dict[str, list[RankedRow]]] = {}
    for name, members in families(ranked.row for ranked in rows if ranked.summary.typical).items():
        for row in members:
            found.setdefault(name, {}).setdefault(row.candidate, []).append(by_row[id(row)])
    return found


def faster_from(rows: list[RankedRow]) -> float | None:
    """Return the size from which all of a candidate's rows, given in order of size, have the verdict `faster`."""
    wins = itertools.takewhile(lambda ranked: ranked.judgement.verdict is Verdict.FASTER, reversed(rows))
    return min((ranked.row.work["size"] for ranked in wins), default=None)


def _scale_by_threads(rows: list[RankedRow]) -> None:
    groups: dict[tuple[str, ...], list[RankedRow]] = {}
    for ranked in rows:
        row = ranked.row
        if row.threads and row.params.get("threads") == row.threads and ranked.summary.typical:
            groups.setdefault(tuple(part for part in row.key if not part.startswith("threads=")), []).append(ranked)
    for family in (family for family in groups.values() if len(family) > 1):
        fewest = min(family, key=lambda ranked: ranked.row.params["threads"])
        for ranked in family:
            ranked.thread_speedup = speedup = (fewest.summary.typical or 1) / (ranked.summary.typical or 1)
            ranked.thread_efficiency = speedup * fewest.row.params["threads"] / ranked.row.params["threads"]


def _rank_case(rows: list[Row], policy: Policy, result: Result) -> list[RankedRow]:
    reference = reference_of(row for row in rows if not row.unmeasured) if result.tool == "perfkit" else None
    ranked = []
    for row in rows:
        summary, limit, judgement = row.summary(), policy.threshold_for(row), Judgement()
        if reference and row is not reference and row.status is Status.OK and row.is_timed:
            if reference.status is Status.OK:
                judgement = judge_pair(reference, row, policy, notes=result.notes)
                judgement.overlap = overlap(reference.summary(), summary)
                judgement.notes += counter_doubts(reference, row) + clock_doubts(reference, row)
            else:
                message = f"there is no ratio, since the reference, {reference.candidate}, is {reference.status}"
                judgement.notes.append(Note("no-reference", message))
        placement, implausible = place(row, summary.typical, result.roofs)
        _, doubts = excuse_old_flaws(
            reference.notes if reference and judgement.verdict else [], doubts_about(row, summary)
        )
        judgement.notes += implausible + doubts
        ranked.append(RankedRow(row, summary, (reference and reference.candidate) or None, limit, judgement, placement))
    return ranked
