"""Whether a case needs another block."""

from collections.abc import Sequence

from perfkit.judge.paired import Design, judge_paired
from perfkit.judge.ranking import threshold_for
from perfkit.results.model import Row, Settings
from perfkit.stats import looks


def block_limit(settings: Settings, *, judged: bool) -> int:
    if settings.smoke:
        return 1
    if settings.blocks:
        return settings.blocks
    if not judged:
        return looks.BLOCKS_WITH_NOTHING_TO_JUDGE
    return looks.MAX_BLOCKS_WITH_BUDGET if settings.budget else looks.MAX_BLOCKS


def next_stop(blocks: int, settings: Settings, *, judged: bool) -> int:
    """The number of blocks at which a case may next turn out to be done."""
    limit = block_limit(settings, judged=judged)
    return min(limit, looks.next_look(blocks)) if judged and not settings.blocks else limit


def is_done(contests: Sequence[tuple[Row, Row]], blocks: int, settings: Settings, comparisons: int) -> bool:
    if blocks >= block_limit(settings, judged=bool(contests)):
        return True
    if settings.blocks or not contests or not looks.is_look(blocks):
        return False
    design = Design(comparisons, adaptive=True)
    return all(judge_paired(base, new, threshold_for(new, None), design).final for base, new in contests)
