"""Rows whose code did not change between two runs, which show how far the machine did."""

import math
from collections.abc import Iterable
from statistics import median

from perfkit.judge.drift import Drift
from perfkit.judge.intervals import Interval
from perfkit.judge.verdict import CHANGED, Judgement
from perfkit.results.machines import differences
from perfkit.results.model import Note, Result, Row, Status

SAME_CODE = Note(
    "same-code",
    "its code, inputs, libraries and environment are the same in both runs, so any change is the machine's",
)


class SameCode:
    def __init__(self, base: Result, new: Result, matches: Iterable[tuple[Row | None, Row | None]]) -> None:
        pairs = [(old, now) for old, now in matches if old and now and _is_same(old, now)]
        if pairs and differences(base, new):
            pairs = []
        self._moves = {now.key: (now.device, math.log(_floor(now) / _floor(old))) for old, now in pairs}

    def widen(self, drift: Drift | None, row: Row) -> Drift | None:
        """Return the drift, widened to the median change of the other unchanged rows on the same device."""
        moves = [move for key, (device, move) in self._moves.items() if device == row.device and key != row.key]
        if not (drift and moves):
            return drift
        move = median(moves)
        controls, allowed = (Interval(0.0, min(own.low, move), max(own.high, move)) for own in drift[:2])
        return Drift(controls, allowed, drift.calm)

    def review(self, judgement: Judgement, row: Row) -> None:
        if row.key in self._moves:
            if judgement.verdict in CHANGED:
                judgement.notes.clear()  # they explain the verdict that is taken back
                judgement.withhold()
            judgement.notes.append(SAME_CODE)


def _is_same(old: Row, now: Row) -> bool:
    is_timed = all(row.status is Status.OK and row.processes for row in (old, now))
    return is_timed and bool(old.footprint) and old.footprint == now.footprint


def _floor(row: Row) -> float:
    return min(process.floor for process in row.processes)
