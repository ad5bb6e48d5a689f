"""Verdicts on what a row measures besides its time per call. Lower is better in each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from perfkit._quantities import format_metric, plural
from perfkit.judge.intervals import Interval, difference, plain_mean
from perfkit.judge.policy import Policy
from perfkit.judge.verdict import Judgement, Verdict, classify
from perfkit.protocol.metrics import METRICS, Metric, Rule
from perfkit.results.model import METHOD, Note, Reading, Row

# A figure of zero has no logarithm.
_TINY = 1e-9


@dataclass(slots=True)
class MetricChange:
    unit: str
    base: float
    new: float
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    verdict: Verdict | None = None  # a tracked value has none

    @property
    def interval(self) -> Interval | None:
        return Judgement(None, self.ratio, self.ratio_low, self.ratio_high).interval


def judge_metrics(
    base: Row, new: Row, policy: Policy, *, paired: bool, methods: tuple[int, int] = (METHOD, METHOD)
) -> dict[str, MetricChange]:
    changes = {}
    for name, metric in METRICS.items():
        rule = metric.rule
        if not (rule or name == new.main_metric) or not (old := base.metric(name)) or not (now := new.metric(name)):
            continue
        changes[name] = change = MetricChange(now.unit, old.value, now.value)
        if not rule:
            change.ratio = now.value / old.value if old.value else None
            continue
        change.ratio, change.verdict = max(now.value, _TINY) / max(old.value, _TINY), Verdict.INCONCLUSIVE
        threshold = max(policy.threshold_for(new), rule.threshold if new.is_timed else 0)
        if name in new.metrics:
            means_the_same = methods[0] == methods[1] or min(methods) >= metric.since_method
            interval = _from_errors(old, now, rule) if means_the_same else None
        else:
            enough = has_enough_calls(base, metric) and has_enough_calls(new, metric)
            interval = _from_processes(base, new, name, policy, paired=paired) if enough else None
            threshold = threshold if paired else max(threshold, rule.threshold_apart)
        if interval:
            change.ratio, change.ratio_low, change.ratio_high = interval.to_dict().values()
            change.verdict = classify(interval, max(threshold, rule.least / max(min(old.value, now.value), _TINY)))
    return changes


def has_enough_calls(row: Row, metric: Metric) -> bool:
    return row.plan.single_calls >= metric.single_calls


def metric_notes(base: Row, new: Row, changes: dict[str, MetricChange]) -> Iterator[Note]:
    for name, metric in METRICS.items():
        if (old := base.figure(name)) is None or (now := new.figure(name)) is None:
            continue
        verdict = changes[name].verdict if name in changes else None
        if metric.note and (note := metric.note(old, now, verdict, lambda value: format_metric(value, metric.unit))):  # noqa: B023
            yield Note(*note)


def too_few_calls(row: Row) -> Iterator[Note]:
    for name, metric in METRICS.items():
        if row.figure(name) is not None and not has_enough_calls(row, metric):
            yield Note(
                "too-few-calls",
                f"{name} needs {metric.single_calls} single calls in each process, and there was time for "
                f"{plural(row.plan.single_calls, 'call')}; --rounds {metric.single_calls} makes enough",
            )


def _from_errors(base: Reading, new: Reading, rule: Rule) -> Interval | None:
    errors = [rule.assumed_error if reading.error is None else reading.error for reading in (base, new)]
    if errors[0] is None or errors[1] is None:
        return None

    def logs(value: float, error: float) -> Interval:
        return Interval(*(math.log(max(1, value + sign * error)) for sign in (0, -1, 1)))

    old, now = logs(base.value, errors[0]), logs(new.value, errors[1])
    return Interval(now.centre - old.centre, now.low - old.high, now.high - old.low)


def _from_processes(base: Row, new: Row, name: str, policy: Policy, *, paired: bool) -> Interval | None:
    old, now = _by_set_up(base, name), _by_set_up(new, name)
    if min(len(old), len(now)) < 2:
        return None
    if paired and old.keys() == now.keys():
        estimate = plain_mean([now[key] - old[key] for key in old])
    else:
        estimate = difference(plain_mean([*old.values()]), plain_mean([*now.values()]))
    return estimate.interval(policy.alpha_for_metrics)


def _by_set_up(row: Row, name: str) -> dict[tuple[int, int], float]:
    """The mean log figure of the processes of each set-up, which count as one observation."""
    logs: dict[tuple[int, int], list[float]] = {}
    for process in row.processes:
        if name in process.metrics:
            logs.setdefault((process.recording, process.set_up), []).append(math.log(max(process.metrics[name], _TINY)))
    return {key: fmean(own) for key, own in logs.items()}
