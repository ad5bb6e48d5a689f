"""The verdict on two rows that were recorded apart, when the machine may have changed speed in between."""

import math
from collections.abc import Sequence

from perfkit.judge.verdict import Judgement
from perfkit.results.model import Block, Row
from perfkit.stats import looks
from perfkit.stats.intervals import difference, trimmed_mean
from perfkit.stats.summary import median


def judge_separate(
    base: Row,
    new: Row,
    base_blocks: Sequence[Block],
    new_blocks: Sequence[Block],
    threshold: float,
    rows: int,
) -> Judgement:
    levels = [trimmed_mean([math.log(median(p.values)) for p in row.processes]) for row in (base, new)]
    return Judgement.from_interval(difference(*levels).interval(looks.ALPHA / rows), threshold)
