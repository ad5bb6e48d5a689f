"""The verdict where a side is a single process, so that there is no interval to take."""

import math
from collections.abc import Iterator

from perfkit._quantities import format_percent, plural
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.results.model import Note, Row
from perfkit.stats.summary import Summary, overlap

_MIN_SAMPLES = 5
# How far apart a file's own figures must lie. A shared machine can run a whole process at little over half its speed.
_MARGIN = 0.75
_NO_RATIO = Note("no-ratio", "there is no ratio, since a side has a time of zero, or only a median against only a mean")

Range = tuple[float | None, float | None]


def too_little(base: Summary, new: Summary) -> Judgement:
    """For perfkit's own rows, which can be measured again."""
    message = "a side has only one process, and another may differ; a verdict needs more blocks (--blocks, --budget)"
    ratio = _ratio(base, new)
    return Judgement(Verdict.INCONCLUSIVE, ratio, notes=[Note("one-process", message) if ratio else _NO_RATIO])


def judge_by_ranges(base_row: Row, new_row: Row, threshold: float) -> Judgement:
    """For other tools' rows."""
    base, new = base_row.summary(), new_row.summary()
    if not (ratio := _ratio(base, new)):
        return Judgement(Verdict.INCONCLUSIVE, notes=[_NO_RATIO])
    judgement = Judgement(Verdict.INCONCLUSIVE, ratio)
    fewest = min(base.samples or _MIN_SAMPLES, new.samples or _MIN_SAMPLES)
    evidence = next(_ranges_apart(*((base_row, new_row) if ratio > 1 else (new_row, base_row))), None)
    if evidence and abs(math.log(ratio)) > math.log1p(threshold):
        judgement.verdict = Verdict.SLOWER if ratio > 1 else Verdict.FASTER
        note = Note("one-process", f"rests on one process, and on {evidence}; another process may differ")
    elif overlap(base, new) is None and fewest > 1:
        needed = f"its figures show only a change that leaves the ranges {format_percent(_MARGIN)} apart"
        note = Note("no-samples", f"a file has no samples, and {needed}")
    elif fewest < _MIN_SAMPLES:
        needed = f"a verdict needs {_MIN_SAMPLES}, or more processes"
        note = Note("too-few-samples", f"a side has {plural(fewest, 'sample')} from one process; {needed}")
    else:
        note = Note("one-process", "rests on one process, which can show only a large change; measure several a side")
    judgement.notes.append(note)
    return judgement


def _ratio(base: Summary, new: Summary) -> float | None:
    """Like with like: a median is never set against a mean."""
    old, now = (base.mean, new.mean) if None in (base.median, new.median) else (base.median, new.median)
    return now / old if old and now else None


def _ranges_apart(*rows: Row) -> Iterator[str]:
    """In words, each kind of range in which the second row lies far enough above the first."""
    fast, slow = sides = [row.summary() for row in rows]
    enough = min(side.samples or 0 for side in sides) >= _MIN_SAMPLES

    def apart(ranges: list[Range]) -> bool:
        (_, top), (bottom, _) = ranges
        return top is not None and bottom is not None and bottom > top * (1 + _MARGIN)

    if enough and overlap(fast, slow) is False:
        yield "p5–p95 ranges that are apart"
    if enough and apart([(s.min, s.max) for s in sides]):
        yield f"extremes that are over {format_percent(_MARGIN)} apart"
    # Noise only adds time, so a real change moves the fastest sample too.
    if 1 in (fast.samples, slow.samples) or (fast.min and slow.min and slow.min <= fast.min * (1 + _MARGIN)):
        return
    middles: dict[str, list[Range]] = {
        "99% intervals": [(row.figure("ci_low"), row.figure("ci_high")) for row in rows],
        "quartiles": [(s.q1, s.q3) for s in sides],
        "ranges of a standard deviation around the means": [
            (s.mean - s.stdev, s.mean + s.stdev) for s in sides if s.mean and s.stdev is not None
        ],
    }
    for name, ranges in middles.items():
        if len(ranges) == 2 and apart(ranges):
            yield f"{name} that are over {format_percent(_MARGIN)} apart"
