"""The verdict on one row against another: two sides of a case, or a candidate and its reference."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from perfkit._quantities import format_seconds
from perfkit.judge.findings import Kind, excuse, excuse_old_flaws, has_kind, kind_of
from perfkit.judge.metrics import judge_metrics
from perfkit.judge.paired import judge_paired
from perfkit.judge.policy import Policy
from perfkit.judge.verdict import Judgement, Verdict
from perfkit.results.model import Note, Row

_WORST_FIRST = (Verdict.SLOWER, Verdict.INCONCLUSIVE, Verdict.SAME, Verdict.FASTER)


def judge_pair(
    base: Row,
    new: Row,
    policy: Policy,
    *,
    apart: Callable[[Row, Row], Judgement] | None = None,
    notes: Sequence[Note] = (),
) -> Judgement:
    """Judge two rows that are both `ok`, by their figures and then by what was found about them.

    `apart` judges the times of rows that did not take turns. `notes` are findings that hold for the pair as a whole.
    """
    metrics = judge_metrics(base, new, policy, paired=not apart)
    if new.is_timed:
        judgement = apart(base, new) if apart else judge_paired(base, new, policy)
    else:
        change = metrics.get(new.main_metric)
        judgement = Judgement(change.verdict if change else Verdict.INCOMPARABLE, final=True)
        judgement.decided_by = new.main_metric if change else None
    judgement.metrics = metrics
    if new.is_timed and all(row.has_note("first-call-only") for row in (base, new)):
        _weigh_first_call(judgement)
    judgement.by_figures = judgement.verdict
    if judgement.verdict is not Verdict.INCONCLUSIVE:
        judgement.notes = list(map(excuse, judgement.notes))
    found = [*notes, *(note for own in excuse_old_flaws(base.notes, new.notes) for note in own)]
    if judgement.verdict is Verdict.FASTER:
        doubts = [Note("gain-in-doubt", note.message) for note in new.notes if note.code == "may-defer-work"]
        judgement.notes += doubts
        found += doubts
    judgement.objections = [note for note in found if kind_of(note) in (Kind.DIFFERENT_WORK, Kind.UNSEEN_WORK)]
    if judgement.verdict is Verdict.FASTER and has_kind(found, Kind.DIFFERENT_WORK):
        return replace(judgement, verdict=Verdict.INCOMPARABLE, misleads=True)
    if has_kind(found, Kind.UNSEEN_WORK) and judgement.verdict is not Verdict.SLOWER:
        judgement.withhold()
    return judgement


def _weigh_first_call(judgement: Judgement) -> None:
    """Take the first call's verdict if it is the worse one, since the benchmark may be meant for the first call."""
    first = judgement.metrics.get("cold")
    if first and first.verdict and _WORST_FIRST.index(first.verdict) < _WORST_FIRST.index(judgement.verdict):
        judgement.verdict, judgement.decided_by = first.verdict, "cold"
        judgement.final = first.verdict is not Verdict.INCONCLUSIVE
        message = (
            "later calls leave out work that the first call does, so the verdict is that of the first call, which "
            f"went from {format_seconds(first.base)} to {format_seconds(first.new)}"
        )
        judgement.notes.append(Note("judged-on-first-call", message))
