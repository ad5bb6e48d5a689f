"""The verdict on the times of two arms that took turns. The engine and the reports both ask here, so they agree."""

import math
import operator
from collections.abc import Callable, Sequence
from statistics import fmean, median

from perfkit._quantities import format_change, format_percent
from perfkit.judge.intervals import Estimate, plain_mean, trimmed_mean_of_groups
from perfkit.judge.policy import Policy
from perfkit.judge.verdict import CHANGED, Judgement, Verdict, classify
from perfkit.results.model import Note, Row

# In standard errors. One stalled block, however long the stall, gives about one.
_TOTALS_EVIDENCE = 1.5
# Totals this far apart are doubted even if one block made all the difference.
_GROSS_TOTALS = math.log(1.25)
# A real change just inside the threshold is given up if even this share of its interval's width would not fit.
_TOO_CLOSE, _ENOUGH_TO_TELL = 0.5, 10

Pair = tuple[list[float], list[float]]  # the base's and the new side's samples from one block


def judge_paired(base: Row, new: Row, policy: Policy) -> Judgement:
    groups, threshold = pair_up(base, new), policy.threshold_for(new)
    on_totals = bool(new.plan.totals)
    totals = _by_set_up(groups, total_log_ratio)
    if len(groups) < 2:
        centres = totals if on_totals else _by_set_up(groups, typical_log_ratio)
        return Judgement(Verdict.INCONCLUSIVE, math.exp(centres[0]) if groups else None, notes=[_too_little(groups)])
    estimate = plain_mean(totals) if on_totals else _typical_change(groups)
    judgement = _decide(estimate, len(groups), threshold, policy)
    if not on_totals:
        judgement = _weigh_totals(judgement, plain_mean(totals), groups, threshold, policy)
        if judgement.verdict is Verdict.SAME:
            _weigh_processes(judgement, groups, threshold)
    return judgement


def pair_up(base: Row, new: Row) -> list[list[Pair]]:
    """Return both sides' samples of each block, grouped by set-up. Each group counts as one observation."""
    partners = {(process.recording, process.block): process.values for process in base.processes}
    groups: dict[tuple[int, int], list[Pair]] = {}
    for process in new.processes:
        if partner := partners.get((process.recording, process.block)):
            groups.setdefault(process.set_up, []).append((partner, process.values))
    return list(groups.values())


def _by_set_up(groups: list[list[Pair]], statistic: Callable[[list[float], list[float]], float]) -> list[float]:
    return [fmean(statistic(*pair) for pair in group) for group in groups]


def _typical_change(groups: list[list[Pair]]) -> Estimate:
    logs = [[value for pair in group for value in log_ratios(*pair)] for group in groups]
    return trimmed_mean_of_groups([value for group in logs for value in group], list(map(len, logs)))


def _too_little(groups: list[list[Pair]]) -> Note:
    if groups and len(groups[0][0][0]) < 2:
        return Note("too-few-samples", "there is one sample from one process, and a verdict needs several processes")
    message = "each side was set up only once, so there is no interval; give it more time with --budget or --blocks"
    return Note("one-process", message)


def _judged(estimate: Estimate, alpha: float, threshold: float) -> Judgement:
    interval = estimate.interval(alpha)
    return Judgement.of(interval, classify(interval, threshold))


def _decide(estimate: Estimate, count: int, threshold: float, policy: Policy) -> Judgement:
    """Return the verdict. `slower` and `faster` share the run's error rate, and `same` has a test of its own."""
    for alpha in policy.alphas_at(count):
        judgement = _judged(estimate, alpha, threshold)
        if judgement.verdict in CHANGED:
            return judgement
    if classify(narrow := estimate.interval(policy.alpha_for_same(count)), threshold) is Verdict.SAME:
        return Judgement.of(narrow, Verdict.SAME)
    if judgement.verdict is Verdict.SAME:  # the interval for a change can be the narrower one, and is no test of `same`
        judgement = Judgement.of(narrow, Verdict.INCONCLUSIVE)
    size, limit = narrow.size, math.log1p(threshold)
    judgement.final = count >= _ENOUGH_TO_TELL and narrow.margin < size < limit < size + narrow.margin * _TOO_CLOSE
    if judgement.final:
        message = (
            f"the change seems real, but too close to the threshold of {format_percent(threshold)} to say on which side"
        )
    else:
        message = (
            f"the samples fit both no change and a change of {format_percent(threshold)}; "
            "more time (--budget, --blocks), a wider --threshold or a quieter machine would settle it"
        )
    judgement.notes.append(Note("unsettled", message))
    return judgement


def _weigh_totals(
    typical: Judgement, totals: Estimate, groups: list[list[Pair]], threshold: float, policy: Policy
) -> Judgement:
    """Return the judgement after a look at the total times, which show the rare slow calls that medians hide.

    Totals that certainly disagree give the verdict. Totals that only seem to disagree withhold `same` or `faster`.
    """
    pairs = [pair for group in groups for pair in group]
    limit, centre = math.log1p(threshold), math.log(typical.ratio or 1)
    pooled = math.log(sum(fmean(new) for _, new in pairs) / sum(fmean(base) for base, _ in pairs))
    by_totals = _judged(totals, policy.alphas_at(len(groups))[0], threshold)
    apart = abs(totals.centre - centre) > max(limit / 2, _TOTALS_EVIDENCE * totals.error)
    certain = apart and by_totals.verdict in CHANGED and by_totals.verdict is not typical.verdict
    if typical.verdict is Verdict.SAME:
        likely = (apart and abs(totals.centre) > limit) or abs(pooled) > max(limit, _GROSS_TOTALS)
    else:
        likely = typical.verdict is Verdict.FASTER and apart and totals.centre > 0
    if not (certain or likely):
        return typical
    message = (
        f"the typical call changed by {format_change(math.exp(centre))} but the total time by "
        f"{format_change(math.exp(pooled))}: one side has rare slow calls, or the machine stalled on it"
    )
    if certain and typical.verdict is not Verdict.SLOWER:
        typical = by_totals
        typical.notes.append(Note("judged-on-totals", "the change and its interval are those of the total time"))
    elif typical.verdict is not Verdict.SLOWER:
        typical.withhold()
        typical.final = False
    typical.notes.append(Note("rare-slow-calls", message))
    return typical


def _weigh_processes(judgement: Judgement, groups: list[list[Pair]], threshold: float) -> None:
    """Withhold `same` if it holds only because trimming dropped processes that differ throughout."""
    mean = fmean(_by_set_up(groups, typical_log_ratio))
    if abs(mean) > math.log1p(threshold):
        message = (
            f"most processes agree, but with a few that differ the change is {format_change(math.exp(mean))}: "
            "the speed may hang on a hash seed or an address, or the machine was disturbed"
        )
        judgement.withhold(Note("uneven-processes", message))
        judgement.final = False


def log_ratios(base: Sequence[float], new: Sequence[float]) -> list[float]:
    """Return the log ratio of the new time to the base time in each round."""
    return list(map(math.log, map(operator.truediv, new, base)))


def typical_log_ratio(base: Sequence[float], new: Sequence[float]) -> float:
    """Return the mean of the median log ratios of the even and the odd rounds, in which the order cancels."""
    logs = log_ratios(base, new)
    return fmean(median(half) for half in (logs[::2], logs[1::2]) if half)


def total_log_ratio(base: Sequence[float], new: Sequence[float]) -> float:
    """Return the log ratio of the total times, which count the rare slow calls that a median ignores."""
    return math.log(fmean(new) / fmean(base))
