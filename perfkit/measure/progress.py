"""What a run tells its caller. It speaks only between blocks, never during a sample."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Position:
    block: int  # counted from 1
    case: str
    cases_left: int
    cases: int
    elapsed: float
    remaining: float | None  # if every open verdict is settled at its next checkpoint


class Observer:
    """Says nothing."""

    def say(self, message: str) -> None:
        """Something that the user should know now."""

    def advance(self, position: Position) -> None:
        """A block is about to start."""
