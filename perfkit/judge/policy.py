"""The rules of judging: the threshold, the error rate, and when a run may stop.

The engine and the reports use the same policy, so a run stops on the verdict that is later printed.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from perfkit.results.model import Result, Row, Settings, Status

DEFAULT_THRESHOLD = 0.05
# The chance of any false alarm in a run. It is below the promised 5%, since timings are not normally distributed.
ALPHA = 0.04

BLOCKS_WITH_NOTHING_TO_JUDGE = 10
# Without a budget, an unsettled case is given up once it has had this many blocks and this many seconds.
_PATIENCE_BLOCKS, _PATIENCE_SECONDS = 20, 12.0
_MAX_BLOCKS = 320
# A checkpoint is a number of blocks after which the verdicts are tested. Each test is a chance of a false alarm, so
# each gets a share of ALPHA. The shares may add up to more than one, since neighbouring tests mostly fail together.
_CHECKPOINTS = {3: 0.03, 4: 0.08, 5: 0.20, 6: 0.06, 7: 0.16, 10: 0.14, 14: 0.12, 20: 0.10, 28: 0.08, 40: 0.08}
_CHECKPOINTS |= dict.fromkeys([8, 12, 17, 24, 34], 0.06)
_CHECKPOINTS |= dict.fromkeys([48, 56, 68, 80, 96, 112, 136, 160, 192, 224, 272, _MAX_BLOCKS], 0.01)
# For a run that the budget or an interrupt ends between two checkpoints.
_UNPLANNED_SHARE = 0.06
# For each test of `same`. A change as large as the threshold passes for `same` in under 5% of rows.
_ALPHA_FOR_SAME = 0.01


@dataclass(frozen=True)
class Policy:
    threshold: float | None = None  # None leaves it to each row's suite
    comparisons: int = 1  # how many share the error rate
    blocks: int | None = None  # a fixed number, which means a single test at the end
    budgeted: bool = False
    is_first_release: bool = False  # its results keep the verdicts that ended their runs
    has_ended: bool = False  # no further test will follow

    @classmethod
    def for_run(cls, settings: Settings) -> Self:
        return cls(settings.threshold, 1, 1 if settings.smoke else settings.blocks, bool(settings.budget))

    @classmethod
    def for_result(cls, result: Result, threshold: float | None, comparisons: int) -> Self:
        comparisons = max(1, result.comparisons, comparisons)
        return cls(threshold, comparisons, result.settings.blocks, is_first_release=result.method < 2, has_ended=True)

    def threshold_for(self, row: Row) -> float:
        return next(value for value in (self.threshold, row.threshold, DEFAULT_THRESHOLD) if value is not None)

    def alpha_at(self, blocks: int | None) -> float:
        """None is for a test that has no part in stopping the run."""
        share = 1.0 if self.blocks or blocks is None else _CHECKPOINTS.get(blocks, _UNPLANNED_SHARE)
        return ALPHA * share / self.comparisons

    def last_alpha_at(self, blocks: int) -> float:
        """A row that was still unsettled when its run ended also gets the shares of the checkpoints that never came."""
        if self.blocks or self.is_first_release or not self.has_ended:
            return self.alpha_at(blocks)
        unused = sum(share for count, share in _CHECKPOINTS.items() if count > blocks) / sum(_CHECKPOINTS.values())
        return self.alpha_at(blocks) + ALPHA * unused / self.comparisons

    @property
    def alpha_for_same(self) -> float:
        return ALPHA if self.blocks else _ALPHA_FOR_SAME

    def is_checkpoint(self, blocks: int) -> bool:
        return blocks in _CHECKPOINTS

    def block_limit(self, *, judged: bool) -> int:
        return self.blocks or (_MAX_BLOCKS if judged else BLOCKS_WITH_NOTHING_TO_JUDGE)

    def fewest_blocks(self, *, judged: bool) -> int:
        return self.blocks or (min(_CHECKPOINTS) if judged else BLOCKS_WITH_NOTHING_TO_JUDGE)

    def gives_up(self, blocks: int, seconds: float) -> bool:
        impatient = not self.budgeted and blocks >= _PATIENCE_BLOCKS and seconds >= _PATIENCE_SECONDS
        return blocks >= _MAX_BLOCKS or (impatient and self.is_checkpoint(blocks))


def reference_of(rows: Iterable[Row]) -> Row | None:
    """What the others are judged against: the first that is not skipped. One that is still to be measured counts."""
    return next((row for row in rows if row.status is not Status.SKIPPED or row.unmeasured), None)
