"""Containing the errors of a user's object that perfkit inspects. They may cost a check, but never fail the row."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")


def look(probe: Callable[[], T], default: T) -> T:
    """Return the value of `probe`, or `default` if it raises."""
    try:
        return probe()
    except Exception:
        return default


@contextlib.contextmanager
def checking(what: str, notes: dict[str, str]) -> Iterator[None]:
    """Turn an exception in the block into the note `not-checked`, which begins with `what`."""
    try:
        yield
    except Exception as error:
        cause = look(lambda: " ".join(str(error).split())[:120], "")  # noqa: F821
        notes["not-checked"] = f"{what}, since looking at it raised {type(error).__name__}: {cause}".rstrip(": ")
