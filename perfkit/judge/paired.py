"""The verdict on two arms that took turns. The runner and the reports both ask here, so they agree."""

import math
from collections.abc import Sequence

from perfkit._quantities import format_change, format_percent
from perfkit.judge.policy import Policy
from perfkit.judge.ranges import judge_by_ranges
from perfkit.judge.verdict import Judgement, Verdict, classify
from perfkit.results.model import Note, Row
from perfkit.stats.blocks import total_log_ratio, typical_log_ratio
from perfkit.stats.intervals import Interval, plain_mean, trimmed_mean

# In standard errors. One stalled block, however long the stall, gives about one.
_TOTALS_EVIDENCE = 1.5
# Totals this far apart are doubted even if one block made all the difference.
_GROSS_TOTALS = math.log(1.25)

Pair = tuple[list[float], list[float]]


def judge_paired(base: Row, new: Row, policy: Policy) -> Judgement:
    threshold = policy.threshold_for(new)
    partners = {(process.recording, process.block): process.values for process in base.processes}
    pairs = [(partners[key], p.values) for p in new.processes if (key := (p.recording, p.block)) in partners]
    if len(pairs) < 2:
        return judge_by_ranges(base.summary(), new.summary(), threshold)
    alpha = policy.alpha_at(len(pairs))
    interval = trimmed_mean([typical_log_ratio(*pair) for pair in pairs]).interval(alpha)
    judgement = Judgement.from_interval(interval, threshold)
    if judgement.verdict is Verdict.INCONCLUSIVE:
        judgement.notes.append(_what_would_settle(len(pairs), threshold))
    _weigh_totals(judgement, interval, pairs, threshold, alpha)
    return judgement


def is_settled(contests: Sequence[tuple[Row, Row]], blocks: int, policy: Policy) -> bool:
    """Whether a case with these comparisons needs no further block."""
    if blocks >= policy.block_limit(judged=bool(contests)):
        return True
    if policy.blocks or not contests or not policy.is_checkpoint(blocks):
        return False
    return all(judge_paired(base, new, policy).final for base, new in contests)


def _what_would_settle(blocks: int, threshold: float) -> Note:
    return Note(
        "unsettled",
        f"after {blocks} blocks the interval allows both no change and a change of {format_percent(threshold)}; "
        "more blocks (--budget, --blocks), a wider --threshold or a quieter machine would settle it",
    )


def _weigh_totals(judgement: Judgement, typical: Interval, pairs: list[Pair], threshold: float, alpha: float) -> None:
    """Medians hide rare slow calls. Where the total times tell another story, the row is not `same`."""
    totals = plain_mean([total_log_ratio(*pair) for pair in pairs])
    pooled = math.log(sum(sum(new) / len(new) for _, new in pairs) / sum(sum(base) / len(base) for base, _ in pairs))
    limit = math.log1p(threshold)
    certain = classify(totals.interval(alpha), threshold) in (Verdict.SLOWER, Verdict.FASTER)
    if judgement.verdict in (Verdict.SLOWER, Verdict.FASTER):
        disagree = certain and totals.centre * typical.centre < 0
    else:
        likely = abs(totals.centre) > limit and abs(totals.centre - typical.centre) > _TOTALS_EVIDENCE * totals.error
        apart = judgement.verdict is Verdict.SAME or abs(pooled - typical.centre) > _GROSS_TOTALS
        gross = apart and abs(pooled) > max(limit, _GROSS_TOTALS)
        disagree = gross or (likely and (certain or judgement.verdict is Verdict.SAME))
    if not disagree:
        return
    message = (
        f"the typical call changed by {format_change(math.exp(typical.centre))} but the total time by "
        f"{format_change(math.exp(pooled))}: one side has rare slow calls, or the machine stalled on it"
    )
    judgement.notes.append(Note("rare-slow-calls", message))
    if judgement.verdict is Verdict.SAME:
        judgement.verdict, judgement.final = Verdict.INCONCLUSIVE, certain
