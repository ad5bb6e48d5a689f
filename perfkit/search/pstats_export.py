"""Writing a profile as a file that pstats, snakeviz and tuna open."""

import marshal
from collections.abc import Mapping
from typing import Any

from perfkit.protocol.messages import FunctionTime


def to_pstats(functions: Mapping[int, FunctionTime], row_calls: float) -> bytes:
    """Return the file for some functions of a profile, given by their indices, as totals over `row_calls` calls."""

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
