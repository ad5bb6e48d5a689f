"""The rules of judging: the threshold, the error rate, and when a run may stop.

The engine and the reports use the same policy, so a run stops on the verdict that is later printed.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from perfkit.results.model import Result, Row, Status
from perfkit.settings import Settings

# Smaller changes often come from the layout of code and data alone.
DEFAULT_THRESHOLD = 0.05
# The chance of a false alarm on the time of any row, in a whole run. A single test uses all of its share, and its real
# rate can be a third higher, since timings are not normally distributed. Tests at checkpoints overlap, and use less.
ALPHA, ALPHA_OF_ONE_TEST = 0.045, 0.03
# The same for each other metric that is judged by an interval.
_ALPHA_OF_A_METRIC = 0.003
# For each test of `same`. Over all checkpoints, a change as large as the threshold passes for it in under 5% of rows,
# for which the many late ones have to be stricter.
_ALPHA_FOR_SAME, _LATE_ALPHA_FOR_SAME, _LATE_BLOCKS = 0.01, 0.002, 68

# Enough for a later `compare` to find each row's fastest processes.
BLOCKS_WITH_NOTHING_TO_JUDGE = 10
# Without a budget, an undecided case is given up once it has had this many blocks and this many seconds.
_PATIENCE_BLOCKS, _PATIENCE_SECONDS = 20, 12.0
# It is also given up before it takes these seconds, unless its first blocks alone do.
_LONGEST_CASE = 60.0
# A case that would stop a gate gets twice those seconds to reach this many blocks, since fewer give wide intervals.
_FEW_BLOCKS = 7
# The numbers of blocks after which the verdicts are tested, and each one's share of ALPHA. The shares add up to one,
# and are largest where most changes are found.
CHECKPOINTS = {
    3: 0.025, 4: 0.07, 5: 0.16, 6: 0.05, 7: 0.12, 8: 0.04, 10: 0.10, 12: 0.04, 14: 0.08, 17: 0.035, 20: 0.07,
    24: 0.03, 28: 0.045, 34: 0.025, 40: 0.038,
} | dict.fromkeys([48, 56, 68, 80, 96, 112, 136, 160, 192, 224, 272, 320], 0.006)  # fmt: skip
_MAX_BLOCKS = max(CHECKPOINTS)


@dataclass(frozen=True)
class Policy:
    threshold: float | None = None  # None leaves it to each row's suite
    comparisons: int = 1  # how many share the error rate
    blocks: int | None = None  # a fixed number, which means a single test at the end
    budgeted: bool = False
    has_ended: bool = False  # no further test will follow

    @classmethod
    def for_run(cls, settings: Settings) -> Self:
        return cls(settings.threshold, 1, 1 if settings.smoke else settings.blocks, bool(settings.budget))

    @classmethod
    def for_result(cls, result: Result, threshold: float | None, comparisons: int) -> Self:
        comparisons = max(1, result.comparisons, comparisons)
        return cls(threshold, comparisons, result.settings.blocks, has_ended=True)

    def threshold_for(self, row: Row) -> float:
        return next(value for value in (self.threshold, row.threshold, DEFAULT_THRESHOLD) if value is not None)

    def alphas_at(self, blocks: int) -> list[float]:
        """Return the error rates for testing a change after that many blocks.

        The checkpoint's own rate comes first. A last test may also use the shares of the checkpoints that never came.
        """
        if self.blocks:
            alphas = [ALPHA_OF_ONE_TEST]
        else:
            unused = sum(share for count, share in CHECKPOINTS.items() if count >= min(blocks, _MAX_BLOCKS))
            shares = [CHECKPOINTS[blocks], *[unused] * self.has_ended] if blocks in CHECKPOINTS else [unused]
            alphas = [ALPHA * share for share in shares]
        return [alpha / self.comparisons for alpha in alphas]

    def alpha_for_same(self, blocks: int) -> float:
        return _LATE_ALPHA_FOR_SAME if blocks > _LATE_BLOCKS and not self.blocks else _ALPHA_FOR_SAME

    @property
    def alpha_for_metrics(self) -> float:
        return _ALPHA_OF_A_METRIC / self.comparisons

    def next_checkpoint(self, blocks: int) -> int:
        return min((count for count in CHECKPOINTS if count > blocks), default=blocks + 1)

    def block_limit(self, *, judged: bool) -> int:
        return self.blocks or (_MAX_BLOCKS if judged else BLOCKS_WITH_NOTHING_TO_JUDGE)

    def gives_up(self, blocks: int, seconds: float, *, is_urgent: bool = False) -> bool:
        """Return whether an undecided case gets no further block. One that would stop a gate gets more patience."""
        has_had_enough = min(blocks / _PATIENCE_BLOCKS, seconds / _PATIENCE_SECONDS) >= 1 + is_urgent
        # The next checkpoint must be reached within the limit too.
        longest = _LONGEST_CASE * (1 + (is_urgent and blocks < _FEW_BLOCKS))
        is_too_slow = seconds * self.next_checkpoint(blocks) / blocks >= longest
        return blocks >= _MAX_BLOCKS or (not self.budgeted and (has_had_enough or is_too_slow))


def reference_of(rows: Iterable[Row]) -> Row | None:
    """Return the row that the others are judged against: the first that is not skipped, or is still to be measured."""
    return next((row for row in rows if row.status is not Status.SKIPPED or row.unmeasured), None)
