"""What the readers of result files do alike: checking times, and making rows from them."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from perfkit.results.model import Note, Process, Recording, Result, Row, Status
from perfkit.results.summary import Summary, summarise

# Outside this range a time is a mistake, and ratios of times would overflow.
SHORTEST, LONGEST = 1e-18, 1e12
MAX_ROWS = 200_000
_LAST_MILLISECOND = 1e14
_SECONDS_IN = {
    "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9,
    "second": 1.0, "millisecond": 1e-3, "microsecond": 1e-6, "nanosecond": 1e-9,
}  # fmt: skip
_TOO_FAST = Note("too-fast", "too fast for its tool to measure: the file has times of zero")


class Malformed(Exception):
    """A file of a known format that cannot be used, with the place in it."""

    def __init__(self, place: str, cause: str) -> None:
        super().__init__(f"{place}: {cause}")


def check_times(values: Any, place: str) -> list[float]:
    """Return the samples if they are a list of positive, finite times. The sum catches a NaN that `min` misses."""
    try:
        valid = isinstance(values, list) and min(values) >= SHORTEST and sum(values) < LONGEST
    except (TypeError, ValueError, OverflowError):
        valid = False
    if not valid:
        raise Malformed(place, "its samples are not a list of positive, finite times")
    checked: list[float] = values
    return checked


def named(name: Any, candidate: str = "", **fields: Any) -> Row:
    if not isinstance(name, str) or not name:
        raise Malformed("a benchmark's name", f"{name!r:.40} is not text")
    return Row(case=name, candidate=candidate, benchmark=name, **fields)


def with_samples(row: Row, processes: Sequence[Sequence[Any]], unit: float = 1.0) -> Row:
    """Give a row the samples of each process, and return it. `unit` is the seconds in one of their units."""
    scaled = [[_seconds(value, unit, row.name) for value in values] for values in processes]
    flat = [value for values in scaled for value in values]
    if not flat:
        raise Malformed(row.name, "it has no samples")
    if len(flat) == 1:  # one figure has no percentiles
        return with_figures(row, samples=1, median=flat[0], mean=flat[0], min=flat[0], max=flat[0])
    if min(flat) == 0:
        row.reported = summarise(flat, len(scaled))
        row.notes.append(_TOO_FAST)
    else:
        row.processes = [Process(check_times(values, row.name), block=i) for i, values in enumerate(scaled)]
    return row


def with_figures(row: Row, unit: float = 1.0, *, samples: Any = None, processes: int | None = 1, **figures: Any) -> Row:
    """Give a row its tool's own statistics, for a file that has no samples, and return it."""
    known: dict[str, Any] = {k: _seconds(v, unit, row.name) for k, v in figures.items() if v is not None and v == v}
    row.reported = Summary(**known, samples=None if samples is None else int(samples), processes=processes)
    if row.reported.typical is None:
        raise Malformed(row.name, "it has neither a median nor a mean")
    if row.reported.typical == 0:
        row.notes.append(_TOO_FAST)
    return row


def ended(row: Row, status: Status, reason: Any) -> Row:
    row.status = status
    row.notes.append(Note("absent" if status is Status.SKIPPED else "exception", str(reason)))
    return row


def _seconds(value: Any, unit: float, place: str) -> float:
    if type(value) not in (int, float) or not 0 <= value * unit < LONGEST:
        raise Malformed(place, f"{value!r:.40} is not a time")
    return float(value * unit) if value * unit >= SHORTEST else 0.0


def in_seconds(time: Any, unit: Any, row: Row) -> Any:
    if unit not in _SECONDS_IN:
        raise Malformed(row.name, f"the time unit {unit!r:.20} is not known")
    return time * _SECONDS_IN[unit]


def leave_out(result: Result, name: str, measures: str) -> None:
    result.add_note("not-a-time", f"{name} is left out: it measures {measures}, not time")


def machine(**facts: Any) -> dict[str, Any]:
    """Return a machine's description with only plain values, since the file could hold anything."""
    return {name: value if type(value) in (str, int) and value != "" else None for name, value in facts.items()}


def date_and_commit(result: Result, date: Any, commit: Any = None) -> None:
    """Record the date and the commit if the file has them. A date is text, or milliseconds since 1970."""
    if type(date) in (int, float) and 0 <= date < _LAST_MILLISECOND:
        date = datetime.fromtimestamp(date / 1000, UTC).isoformat(timespec="seconds")
    if isinstance(date, str):
        result.recordings = [Recording(date, date)]
    if isinstance(commit, str) and re.fullmatch("[0-9a-f]{7,64}", commit):
        result.commit = commit


def first_has(items: Any, key: str) -> bool:
    return isinstance(items, list) and bool(items) and isinstance(items[0], dict) and key in items[0]


def tell_twins_apart(rows: Iterable[Row]) -> None:
    """Number the rows that share a name in their order, so that none of them is lost."""
    counts: dict[str, int] = {}
    for row in rows:
        counts[row.name] = count = counts.get(row.name, 0) + 1
        if count > 1:
            row.case = row.benchmark = f"{row.case} ({count})"
            row.notes.append(Note("repeated-name", "several rows share this name, so they are matched by their order"))
