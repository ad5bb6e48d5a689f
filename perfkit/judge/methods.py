"""What a change in perfkit's own method of measuring can explain is no change in the code."""

from perfkit._quantities import format_percent
from perfkit.judge.separate import has_no_floor
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.results.model import Note, Row

# The newer method can take this share off the time of a tight loop.
_GAIN = 0.2


def allow_for_the_method(judgement: Judgement, base: Row, new: Row, threshold: float, *, base_is_older: bool) -> None:
    low, high, centre = (ratio or 1 for ratio in (judgement.ratio_low, judgement.ratio_high, judgement.estimate))
    if not base_is_older:
        high, centre = 1 / low, 1 / centre
    explained = centre < 1 and max(high, centre * (1 + threshold)) >= 1 - _GAIN
    if any(has_no_floor(row) or row.runtime.get("waits_for_result") for row in (base, new)):
        cause = "one run timed this row's waits and rare costs, which an older perfkit missed"
    elif judgement.verdict in (Verdict.SLOWER, Verdict.FASTER) and explained:
        cause = f"a newer perfkit reads up to {format_percent(_GAIN)} less for the same code"
    else:
        return
    judgement.verdict = Verdict.INCONCLUSIVE
    judgement.notes = [Note("method-differs", f"{cause}; record both runs with this version")]
