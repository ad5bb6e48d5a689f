"""The requests of the second draw and the audit, which make calls on other inputs."""

from collections.abc import Sequence
from dataclasses import field

from .channel import Message
from .messages import Request, Rules


class Draw(Message):
    """One way to give a call other inputs."""

    seed: int
    held: Sequence[str] = ()  # the inputs that stay as they are
    renews: bool = True  # otherwise all of them stay
    in_place: bool = False  # into the memory of the present inputs
    sets_up: bool = False  # the set-up runs again
    factor: float = 1.0  # on every floating-point input
    nudged: bool = False  # those are also moved in their last bits
    calls: int = 1


class Fault(Message):
    code: str
    message: str


class Outcome(Message):
    """What the calls on one draw showed."""

    fault: Fault | None = None
    lost: str | None = None  # why nothing can be said
    is_verified: bool = False  # `expect` or `check` had the last word on it
    error: float | None = None  # against the reference, as a share of its norm
    weakness: str | None = None  # what else would have passed
    given: dict[str, int | None] = field(default_factory=dict)  # a checksum of each input
    numbers: Sequence[str] = ()  # the inputs that are single numbers
    seconds: float = 0.0


class TryDraw(Request[Outcome]):
    doing = "a call on other inputs"
    draw: Draw
    rules: Rules
    probes: bool = False  # it finds out what rounding does to its result, and whether the check is weak


class Refill(Request[None]):
    """From now on, every call gets new inputs."""

    draw: Draw
    rules: Rules
    checked_samples: Sequence[int] = ()  # one call of each of these is checked


class ReviewSamples(Request[Outcome]):
    doing = "the audit of the timed calls"
