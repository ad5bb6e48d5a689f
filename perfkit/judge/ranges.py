"""The verdict where a side is a single process, so that there is no interval to take."""

import math

from perfkit._quantities import plural
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.results.model import Note
from perfkit.stats.summary import Summary, overlap

_MIN_SAMPLES = 5


def judge_by_ranges(base: Summary, new: Summary, threshold: float) -> Judgement:
    assert base.median and new.median
    ratio = new.median / base.median
    judgement = Judgement(Verdict.INCONCLUSIVE, ratio)
    fewest = min(base.samples or 0, new.samples or 0)
    if fewest < _MIN_SAMPLES:
        message = (
            f"a side has {plural(fewest, 'sample')} from one process; a verdict needs {_MIN_SAMPLES}, or more processes"
        )
        judgement.notes.append(Note("too-few-samples", message))
    elif overlap(base, new) is False and abs(math.log(ratio)) > math.log1p(threshold):
        judgement.verdict = Verdict.SLOWER if ratio > 1 else Verdict.FASTER
        message = "rests on one process a side and on p5–p95 ranges that are apart; another process may differ"
        judgement.notes.append(Note("one-process", message))
    else:
        message = "rests on one process, which can show only a large change; measure several processes a side"
        judgement.notes.append(Note("one-process", message))
    return judgement
