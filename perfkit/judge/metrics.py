"""Verdicts on what a row measures besides its time per call. Lower is better in each."""

import math
from dataclasses import dataclass

from perfkit.judge.policy import Policy
from perfkit.judge.verdict import Verdict
from perfkit.results.metrics import KINDS, Metric
from perfkit.results.model import Row
from perfkit.stats.intervals import difference, plain_mean

# These figures come from single calls, so smaller changes are not worth an alarm.
_LEAST_THRESHOLD = 0.1
# The same for a first call, which is noisier; and between runs recorded apart, when a machine's speed can halve.
_COLD_THRESHOLD, _APART_THRESHOLD = 0.25, 1.5
# Time has most of the run's chance of a false alarm, and this share more goes to the first call.
_SHARE_OF_ALPHA = 0.25
# The error of a memory figure that was stored without one.
_ASSUMED_ERROR = 1 << 20


@dataclass(slots=True)
class MetricChange:
    unit: str
    base: float
    new: float
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    verdict: Verdict | None = None  # a tracked value has none


def judge_metrics(base: Row, new: Row, policy: Policy, *, paired: bool, same_method: bool) -> dict[str, MetricChange]:
    changes = {}
    threshold = max(policy.threshold_for(new), _LEAST_THRESHOLD if new.is_timed else 0)
    for name, kind in KINDS.items():
        if not (kind.least or name == "tracked") or not (old := base.metric(name)) or not (now := new.metric(name)):
            continue
        changes[name] = change = MetricChange(now.unit, old.value, now.value)
        if not kind.least:
            change.ratio = now.value / old.value if old.value else None
            continue
        if name in new.metrics:
            interval = _from_errors(old, now) if same_method else None
        else:
            interval = _from_processes(base, new, name, policy, paired=paired)
        change.ratio, change.verdict = max(now.value, 1e-9) / max(old.value, 1e-9), Verdict.INCONCLUSIVE
        if interval:
            low, high, centre = interval
            change.ratio, change.ratio_low, change.ratio_high = map(math.exp, (centre, low, high))
            limit = max(threshold, 0 if name in new.metrics else _COLD_THRESHOLD if paired else _APART_THRESHOLD)
            change.verdict = _verdict(interval, limit, kind.least / max(min(old.value, now.value), 1e-9))
    return changes


Logs = tuple[float, float, float]  # the low end, high end and estimate of a log ratio


def _verdict(logs: Logs, threshold: float, least_change: float) -> Verdict:
    """`least_change` is the smallest change that matters, as a share of the smaller figure."""
    low, high, centre = logs
    limit = math.log1p(max(threshold, least_change))
    if low > 0 and centre > limit:
        return Verdict.SLOWER
    if high < 0 and centre < -limit:
        return Verdict.FASTER
    return Verdict.SAME if -limit <= low and high <= limit else Verdict.INCONCLUSIVE


def _from_errors(base: Metric, new: Metric) -> Logs:
    def log(metric: Metric, sign: int) -> float:
        return math.log(max(1, metric.value + sign * (_ASSUMED_ERROR if metric.error is None else metric.error)))

    return log(new, -1) - log(base, 1), log(new, 1) - log(base, -1), log(new, 0) - log(base, 0)


def _from_processes(base: Row, new: Row, name: str, policy: Policy, *, paired: bool) -> Logs | None:
    old, now = (
        [math.log(max(p.metrics[name], 1e-9)) for p in row.processes if name in p.metrics] for row in (base, new)
    )
    if min(len(old), len(now)) < 2:
        return None
    if paired and len(old) == len(now):
        estimate = plain_mean([after - before for before, after in zip(old, now, strict=True)])
    else:
        estimate = difference(plain_mean(old), plain_mean(now))
    # The run did not stop on this metric, so it is tested once.
    centre, margin = estimate.interval(_SHARE_OF_ALPHA * policy.alpha_at(None))
    return centre - min(margin, 50), centre + min(margin, 50), centre
