"""Verdicts on what a row measures besides its time per call. Lower is better in each."""

import math
from collections.abc import Iterator
from statistics import fmean

from perfkit._quantities import format_metric, plural
from perfkit.judge.intervals import Interval, difference, plain_mean
from perfkit.judge.policy import Policy
from perfkit.judge.verdict import MetricChange, Verdict, classify
from perfkit.protocol.metrics import METRICS, Metric
from perfkit.results.model import Note, Reading, Row

# A figure of zero has no logarithm.
_TINY = 1e-9


def judge_metrics(base: Row, new: Row, policy: Policy, *, paired: bool) -> dict[str, MetricChange]:
    changes = {}
    for name, metric in METRICS.items():
        if not (rule := metric.rule) or not (old := base.metric(name)) or not (now := new.metric(name)):
            continue
        changes[name] = change = MetricChange(now.unit, old.value, now.value, verdict=Verdict.INCONCLUSIVE)
        threshold = max(policy.threshold_for(new), rule.threshold if new.is_timed or rule.is_any_number else 0)
        if rule.is_any_number and min(old.value, now.value) <= 0:
            change.verdict = _by_difference(old, now, threshold)
            continue
        change.ratio = max(now.value, _TINY) / max(old.value, _TINY)
        if name in new.metrics:
            interval = _from_errors(old, now)
        else:
            enough = has_enough_calls(base, metric) and has_enough_calls(new, metric)
            interval = _from_processes(base, new, name, policy, paired=paired) if enough else None
            threshold = threshold if paired else max(threshold, rule.threshold_apart)
        if interval:
            change.ratio, change.ratio_low, change.ratio_high = interval.to_dict().values()
            change.verdict = classify(interval, max(threshold, rule.least / max(min(old.value, now.value), _TINY)))
            # A row that measures only memory is as exact as it will ever be, however small its figure beside its error.
            if not new.is_timed and now.unit == "bytes" and change.verdict is Verdict.INCONCLUSIVE:
                change.verdict = Verdict.SAME
    return changes


def _by_difference(base: Reading, new: Reading, threshold: float) -> Verdict:
    """Judge values that have no ratio, since one of them is zero or negative."""
    change, error = new.value - base.value, (base.error or 0) + (new.error or 0)
    limit = threshold * max(abs(base.value), abs(new.value))
    if abs(change) > max(limit, error):
        return Verdict.SLOWER if change > 0 else Verdict.FASTER
    return Verdict.SAME if abs(change) + error <= limit else Verdict.INCONCLUSIVE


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


def _from_errors(base: Reading, new: Reading) -> Interval | None:
    if base.error is None or new.error is None:
        return None

    def logs(value: float, error: float) -> Interval:
        least = 1 if base.unit == "bytes" else _TINY * value
        return Interval(*(math.log(max(least, value + sign * error)) for sign in (0, -1, 1)))

    return logs(new.value, new.error).relative_to(logs(base.value, base.error))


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
    """Return the mean log figure of the processes of each set-up, which count as one observation."""
    logs: dict[tuple[int, int], list[float]] = {}
    for process in row.processes:
        if name in process.metrics:
            logs.setdefault(process.set_up, []).append(math.log(max(process.metrics[name], _TINY)))
    return {key: fmean(own) for key, own in logs.items()}
