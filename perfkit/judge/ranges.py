"""The verdict where a side is a single process, so that there is no interval to take."""

from collections.abc import Iterator

from perfkit._quantities import format_percent, plural
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.results.model import Note, Row
from perfkit.results.summary import Summary, overlap

# With fewer samples, the tails of identical code often lie apart by chance.
_MIN_SAMPLES = 5
# The change that one process a side must show. A shared machine can run a whole process at little over half its speed.
_MARGIN = 0.85
# The room between two ranges, since those of a few samples can just miss each other by chance.
_GAP = 0.25
# Medians this many times apart need no tight ranges. It is about twice what a slow machine explains.
_FAR = 4
# The fewest samples whose median one stall cannot move.
_MIN_FOR_MEDIAN = 3
_NO_RATIO = Note("no-ratio", "there is no ratio, since a side has a time of zero, or only a median against only a mean")


def too_little(base: Summary, new: Summary) -> Judgement:
    """Return `inconclusive` for perfkit's own rows with one process, since they can be measured again."""
    message = "a side has only one process, and another may differ; a verdict needs more blocks (--blocks, --budget)"
    ratio = _ratio(base, new)
    return Judgement(Verdict.INCONCLUSIVE, ratio, notes=[Note("one-process", message) if ratio else _NO_RATIO])


def judge_by_ranges(base_row: Row, new_row: Row, threshold: float) -> Judgement:
    """Judge other tools' rows by whether their spreads lie far apart."""
    base, new = base_row.summary(), new_row.summary()
    if not (ratio := _ratio(base, new)):
        return Judgement(Verdict.INCONCLUSIVE, notes=[_NO_RATIO])
    judgement = Judgement(Verdict.INCONCLUSIVE, ratio)
    fewest = min(base.samples or _MIN_SAMPLES, new.samples or _MIN_SAMPLES)
    fast, slow = (base_row, new_row) if ratio > 1 else (new_row, base_row)
    size = max(ratio, 1 / ratio) - 1
    evidence = next(_evidence(fast, slow), None) if size > _MARGIN else None
    needed = f"only a change of over {format_percent(_MARGIN)} that stands clear of the spread"
    if evidence and size > threshold:
        judgement.verdict = Verdict.SLOWER if ratio > 1 else Verdict.FASTER
        note = Note("one-process", f"rests on one process, and on {evidence}; another process may differ")
    elif overlap(base, new) is None and fewest > 1:
        note = Note("no-samples", f"a file has no samples, and its figures can show {needed}")
    elif fewest < _MIN_SAMPLES:
        message = f"a side has {plural(fewest, 'sample')} from one process; measure several processes a side"
        note = Note("too-few-samples", message)
    else:
        note = Note("one-process", "rests on one process, which can show only a large change; measure several a side")
    judgement.notes.append(note)
    return judgement


def _ratio(base: Summary, new: Summary) -> float | None:
    """Return the ratio of the medians, or else of the means. A median is never set against a mean."""
    old, now = (base.mean, new.mean) if None in (base.median, new.median) else (base.median, new.median)
    return now / old if old and now else None


def _evidence(fast_row: Row, slow_row: Row) -> Iterator[str]:
    """Yield, in words, each way in which the slow row stands clear of the fast one despite any lucky sample."""
    fast, slow = fast_row.summary(), slow_row.summary()
    if 1 in (fast.samples, slow.samples):
        return
    fewest = min(fast.samples or 0, slow.samples or 0)
    if fewest >= _MIN_SAMPLES and overlap(fast, slow) is False:
        yield "p5–p95 ranges that are apart"
    apart = f"that are over {format_percent(_GAP)} apart"
    if _clear(fast_row.figure("ci_high"), slow_row.figure("ci_low")):
        yield f"99% intervals {apart}"
    if _clear(fast.q3, slow.q1):
        yield f"quartiles {apart}"
    if fewest >= _MIN_SAMPLES and _clear(fast.max, slow.min):
        yield f"extremes {apart}"
    if _clear(_from_mean(fast, 1), _from_mean(slow, -1)):
        yield f"ranges of a standard deviation around the means {apart}"
    if fewest >= _MIN_FOR_MEDIAN and fast.median and slow.median and slow.median > _FAR * fast.median:
        # Where code has two speeds, its median can jump from one to the other while the quartiles stay.
        stayed = fast.q3 and slow.q1 and not (_clear(fast.q3, slow.median) or _clear(fast.median, slow.q1))
        if not stayed:
            yield f"medians that are over {_FAR} times apart"


def _clear(top: float | None, bottom: float | None) -> bool:
    return top is not None and bottom is not None and bottom > top * (1 + _GAP)


def _from_mean(summary: Summary, deviations: int) -> float | None:
    return None if summary.mean is None or summary.stdev is None else summary.mean + deviations * summary.stdev
