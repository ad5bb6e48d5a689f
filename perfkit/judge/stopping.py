"""When a case needs no further block. It goes by the verdicts that the report will print."""

import math
from collections.abc import Sequence

from perfkit.judge.metrics import has_enough_calls
from perfkit.judge.pair import judge_pair
from perfkit.judge.paired import judge_paired, pair_up
from perfkit.judge.policy import CHECKPOINTS, Policy
from perfkit.judge.verdict import CHANGED, Judgement, Verdict
from perfkit.protocol.metrics import METRICS
from perfkit.results.model import Row

RowPairs = Sequence[tuple[Row, Row]]

# Other metrics are rougher than the time, and one that is unclear after so many blocks tends to stay so.
_BLOCKS_FOR_METRICS = 14
# An interval is of little use for a change beyond this if it reaches over this share of it to each side.
_LARGE, _WIDE = math.log(1.15), 0.25


def has_enough_blocks(pairs: RowPairs, blocks: int, policy: Policy, seconds: float = 0) -> bool:
    """Return whether a case needs no further block. `seconds` is the time that it has taken so far."""
    if policy.blocks or not pairs:
        return blocks >= policy.block_limit(judged=bool(pairs))
    set_ups = len(pair_up(*pairs[0]))
    if set_ups not in CHECKPOINTS:
        return False
    judgements, new_rows = [judge_pair(base, new, policy) for base, new in pairs], [new for _, new in pairs]
    if all(judgement.final for judgement in judgements):
        awaits = set_ups < _BLOCKS_FOR_METRICS and any(map(_awaits_a_metric, judgements, new_rows))
        return not awaits or policy.gives_up(set_ups, seconds)
    would_stop_a_gate = any(
        not judgement.final and judgement.may_hide_a_slowdown(policy.threshold_for(new))
        for judgement, new in zip(judgements, new_rows, strict=True)
    )
    return policy.gives_up(set_ups, seconds, is_urgent=would_stop_a_gate)


def _awaits_a_metric(judgement: Judgement, new: Row) -> bool:
    """Return whether an undecided metric was asked for by the suite, or seems to have moved far more than the time."""
    time = math.log(judgement.ratio or 1)
    for name, change in judgement.metrics.items():
        metric, interval = METRICS[name], change.interval
        if change.verdict is Verdict.INCONCLUSIVE and interval and metric.rule and name not in new.metrics:
            is_asked = metric.single_calls and has_enough_calls(new, metric)
            is_large = min(interval.size, abs(interval.centre - time)) > 2 * math.log1p(metric.rule.threshold)
            if is_asked or (is_large and abs(change.new - change.base) > metric.rule.least):
                return True
    return False


def wants_narrower_interval(pairs: RowPairs, policy: Policy) -> bool:
    judgements = [] if policy.blocks else [judge_paired(base, new, policy) for base, new in pairs]
    changes = filter(None, (judgement.interval for judgement in judgements if judgement.verdict in CHANGED))
    return any(change.size > _LARGE and change.margin > _WIDE * change.size for change in changes)
