"""`profile`: the hot spots of one row."""

import functools
import marshal
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from perfkit._files import reserved_output
from perfkit.engine.one_side import only_side
from perfkit.engine.progress import Observer
from perfkit.engine.recording import blank_result, new_recording
from perfkit.processes.workspace import Workspace
from perfkit.protocol.profiles import FunctionTime, Profile
from perfkit.results.privacy import Scrubber
from perfkit.search.profiling import (
    LEAST_OPERATION,
    find_py_spy,
    is_harness,
    note_missing_symbols,
    only_case,
    profile_row,
)
from perfkit.settings import Settings
from perfkit.suite.model import Suite

# So many functions fit on a screen, and a second gives even the last of them many calls.
_SHOWN, _MAIN = 25, 3
_SECONDS = 1.0
# Operations are timed for this share of the profile's time, and shown if they have this share of the whole.
_STEPPING, _LEAST_SHARE = 0.05, 0.01
# Built-in functions that call each other could otherwise be followed in a circle.
_PLUMBING_DEPTH = 4


@dataclass(frozen=True)
class HotSpot:
    function: str
    place: str | None
    calls: int
    own_seconds: float
    total_seconds: float
    share: float  # of all the time, by its own
    operations: list[dict[str, str | float]] = field(default_factory=list)  # the name and share of parts of that


def find_hot_spots(
    suite: Suite, settings: Settings, observer: Observer, output: Path, *, overwrite: bool, native: bool = False
) -> tuple[str, list[HotSpot]]:
    """Profile the selected row, save the profile as `output`, and return the row's name and its costliest functions."""
    case, seconds = only_case(suite, settings), settings.budget or _SECONDS
    py_spy = find_py_spy() if native else None
    once = replace(settings, blocks=1, rounds=1, budget=None)
    sides = [only_side(suite, blank_result(suite, once, new_recording(once)))]
    with reserved_output(output, overwrite=overwrite), Workspace() as workspace:
        request = Profile(seconds, lists_built_ins=True, py_spy=py_spy)
        (arm,) = profile_row(suite, case, sides, once, workspace, observer, request)
        [[sample]], case = arm.profiles, replace(case, entries=(arm.entry,))
        functions, row_calls = _without_harness(sample.profile), sample.profiled_calls
        output.write_bytes(_to_pstats(functions, row_calls))
        shown = sorted(functions.values(), key=lambda function: -function.seconds)[:_SHOWN]
        stepped: Sequence[FunctionTime] = ()
        if not (native or arm.seen.call_style.starts_processes):
            request = Profile(seconds * _STEPPING, functions=[function.short_name for function in shown])
            stepped = profile_row(suite, case, sides, once, workspace, observer, request)[0].profiles[0][0].profile
    for note in note_missing_symbols((function.file, function.function) for function in shown[:_MAIN]):
        observer.say(f"note: {note.message}")
    scrub, everything = Scrubber([suite.folder]), sum(function.seconds for function in functions.values()) or 1
    spots = []
    for function in shown:
        share = function.seconds / everything
        operations: list[dict[str, str | float]] = [
            {"name": operation, "share": part * share}
            for operation, part in _operations(function, sample.profile, stepped)
            if part * share >= _LEAST_SHARE
        ]
        place = None if function.file == "~" else scrub(function.file) + (f":{function.line}" if function.line else "")
        times = function.seconds * row_calls, function.total_seconds * row_calls
        spots.append(HotSpot(function.short_name, place, round(function.calls * row_calls), *times, share, operations))
    return arm.description.name, spots


def _without_harness(profile: Sequence[FunctionTime]) -> dict[int, FunctionTime]:
    """Return the functions by their indices, without perfkit's own and the plumbing that only those call."""
    callers = defaultdict(list)
    for index, function in enumerate(profile):
        for callee, *_ in function.callees:
            callers[callee].append(index)

    @functools.cache
    def is_ours(index: int, depth: int = 0) -> bool:
        file = profile[index].file
        if file != "~" and os.path.basename(file) != "contextlib.py":
            return is_harness(file)
        # A built-in function that the timed loop calls is the benchmark itself.
        above = [profile[caller] for caller in callers[index]]
        if file == "~" and any(one.file == "<call>" or one.short_name == "_call_for_test" for one in above):
            return False
        return depth < _PLUMBING_DEPTH and all(is_ours(caller, depth + 1) for caller in callers[index])

    return {index: function for index, function in enumerate(profile) if not is_ours(index)}


def _operations(
    function: FunctionTime, profile: Sequence[FunctionTime], stepped: Sequence[FunctionTime]
) -> list[tuple[str, float]]:
    """Return the operations that the profile has no entry for, each with its share of the function's own time."""
    callees = [profile[index] for index, *_ in function.callees]
    listed_names = re.findall(r"\w+", " ".join(callee.function for callee in callees if callee.file == "~"))
    identity = function.file, function.line, function.function
    entries = [entry for entry in stepped if (entry.file, entry.line, entry.function) == identity]
    seconds: dict[str, float] = defaultdict(float)
    for entry in entries:
        name = entry.operation or ""
        is_listed = name.endswith("()") and name[:-2].rpartition(".")[2] in listed_names
        if entry.seconds > LEAST_OPERATION * entry.calls and not is_listed:
            seconds[name] += entry.seconds / entries[0].calls
    whole = max(function.seconds / (function.calls or 1), sum(seconds.values()))
    return sorted(((name, part / whole) for name, part in seconds.items()), key=lambda pair: -pair[1])


def _to_pstats(functions: Mapping[int, FunctionTime], row_calls: float) -> bytes:
    """Return a file for pstats, snakeviz and tuna. It has these functions, with totals over `row_calls` calls."""

    def count(calls: float) -> int:
        return round(calls * row_calls)

    names = {index: (one.file, one.line, one.short_name) for index, one in functions.items()}
    callers: dict[int, dict[Any, Any]] = {index: {} for index in functions}
    for index, function in functions.items():
        for callee, total, calls, own in function.callees:
            if callee in functions:
                callers[callee][names[index]] = count(calls), count(calls), own * row_calls, total * row_calls
    return marshal.dumps(
        {
            names[index]: (
                count(one.calls - one.recursive_calls),
                count(one.calls),
                one.seconds * row_calls,
                one.total_seconds * row_calls,
                callers[index],
            )
            for index, one in functions.items()
        }
    )
