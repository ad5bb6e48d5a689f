"""What a run tells its caller. It speaks only between blocks, never during a sample."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Position:
    block: int  # counted from 1
    case: str
    cases_left: int
    cases: int
    elapsed: float
    remaining: float | None  # an estimate


class Observer:
    """Says nothing."""

    began: float | None = None  # when the command did, by `time.perf_counter`, until a run has counted that time

    def say(self, message: str) -> None:
        """Something that the user should know now."""

    def advance(self, position: Position) -> None:
        """A block is about to start."""
