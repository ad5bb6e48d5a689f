"""The verdict where a side is a single process, so that there is no interval to take."""

import math

from perfkit._quantities import plural
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.results.model import Note
from perfkit.stats.summary import Summary, overlap

_MIN_SAMPLES = 5


def judge_by_ranges(base: Summary, new: Summary, threshold: float) -> Judgement:
    # Like with like: a median is never set against a mean.
    old, now = (base.mean, new.mean) if None in (base.median, new.median) else (base.median, new.median)
    if not old or not now:
        message = "there is no ratio, since a side has a time of zero, or only a median against only a mean"
        return Judgement(Verdict.INCONCLUSIVE, notes=[Note("no-ratio", message)])
    judgement = Judgement(Verdict.INCONCLUSIVE, now / old)
    fewest = min(base.samples or 0, new.samples or 0)
    if fewest >= _MIN_SAMPLES and _apart(base, new) and abs(math.log(now / old)) > math.log1p(threshold):
        judgement.verdict = Verdict.SLOWER if now > old else Verdict.FASTER
        note = Note("one-process", "rests on one process and on ranges that are apart; another process may differ")
    elif 0 < fewest < _MIN_SAMPLES:
        needed = f"a verdict needs {_MIN_SAMPLES}, or more processes"
        note = Note("too-few-samples", f"a side has {plural(fewest, 'sample')} from one process; {needed}")
    elif overlap(base, new) is None:
        note = Note("no-samples", "a file has summary figures and no samples, which cannot support a verdict")
    else:
        note = Note("one-process", "rests on one process, which can show only a large change; measure several a side")
    judgement.notes.append(note)
    return judgement


def _apart(first: Summary, second: Summary) -> bool:
    """Where p5 and p95 are unknown the extremes stand in: if those ranges are apart, so are the narrower ones."""
    ranges = [s if s.p5 is not None else s._replace(p5=s.min, p95=s.max) for s in (first, second)]
    return overlap(*ranges) is False
