"""Telling whether a result, as plain data, is the expected one."""

import array
import itertools
import math
import numbers
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .distances import DeviceArray, Errors, Margins
from .values import NUMBERS_AND_TEXT, Labelled, is_array, is_sparse

# The default `rtol` of the narrow floats, and of all others. Each leaves room for a long sum in another order.
NARROW_RTOL = {"float16": 1e-2, "float32": 1e-4, "complex64": 1e-4}
_DOUBLE_RTOL = 1e-9
# On drawn inputs, a list or dict with more items than this is compared column by column, which NumPy does quickly.
_MANY_ITEMS = 100


class Tolerance(NamedTuple):
    rtol: float | None = None
    atol: float | None = None
    least_rtol: float = 0.0  # for formats coarser than the dtype that they reach the host in
    margins: Margins | None = None  # for drawn inputs
    refuses_all_nan: bool = False  # an `expect` that gives only NaN is a mistake in the suite


def mismatch(result: Any, expected: Any, tolerance: Tolerance, where: str = "result") -> str | None:
    """Return how `result` differs from `expected`, or None if it does not."""
    if tolerance.rtol is None and _came_from_float32(result) and _came_from_float32(expected):
        tolerance = tolerance._replace(rtol=max(NARROW_RTOL["float32"], tolerance.least_rtol))
    if isinstance(result, Labelled) or isinstance(expected, Labelled):
        return _labelled_mismatch(result, expected, tolerance, where)
    if is_sparse(result) and is_sparse(expected) and result.shape == expected.shape:
        return _sparse_mismatch(result.tocsr(), expected.tocsr(), tolerance, where)
    if is_array(result) or is_array(expected):
        return _array_mismatch(result, expected, tolerance, where)
    if isinstance(expected, list | tuple) and isinstance(result, list | tuple):
        if len(result) != len(expected):
            return f"{where} has {len(result)} elements, not {len(expected)}"
        if _has_margins(tolerance, result, expected):
            return _array_mismatch(list(result), list(expected), tolerance, where)
        if tolerance.margins and len(expected) > _MANY_ITEMS and (columns := _columns(result, expected)):
            return mismatch(columns[0], columns[1], tolerance, f"{where}[:]")
        is_learning = tolerance.margins and tolerance.margins.learns and float in set(map(type, expected))
        if set(map(type, [*result, *expected])) <= NUMBERS_AND_TEXT and not is_learning and [*result] == [*expected]:
            return None
        pairs: Iterable[tuple[Any, Any, Any]] = zip(itertools.count(), result, expected)
    elif isinstance(expected, dict) and isinstance(result, dict) and result.keys() == expected.keys():
        if tolerance.margins and len(expected) > _MANY_ITEMS:
            return mismatch([result[key] for key in expected], list(expected.values()), tolerance, f"{where}.values()")
        pairs = [(key, result[key], expected[key]) for key in expected]
    elif _has_margins(tolerance, [result], [expected]) and math.isfinite(expected):
        return _array_mismatch(result, expected, tolerance, where)
    else:
        return None if _scalars_agree(result, expected, tolerance) else _differs(result, expected, where)
    found = (mismatch(left, right, tolerance, f"{where}[{key!r}]") for key, left, right in pairs)
    return next(filter(None, found), None)


def _columns(result: Sequence[Any], expected: Sequence[Any]) -> list[Any] | None:
    """Return two lists of records as their columns, or two ragged lists as their items. None means they are neither."""
    both = result, expected
    kinds = set(map(type, [*result, *expected]))
    if kinds == {dict} and len(set(map(frozenset, [*result, *expected]))) == 1:
        return [{key: [record[key] for record in records] for key in expected[0]} for records in both]
    if not kinds <= {list, tuple} or (lengths := list(map(len, expected))) != list(map(len, result)):
        return None
    if len(set(lengths)) == 1:
        return [dict(enumerate(zip(*records, strict=True))) for records in both]
    return [list(itertools.chain.from_iterable(rows)) for rows in both]


def _came_from_float32(value: Any) -> bool:
    """Return whether Python floats are exact in float32, as those from `item()` are. Whole numbers may be counts."""
    values = value if type(value) in (list, tuple) else [value]
    fits = all(type(one) is float and array.array("f", [one])[0] == one for one in values)
    return fits and not all(one.is_integer() for one in values)


def _has_margins(tolerance: Tolerance, found: Iterable[Any], wanted: Iterable[Any]) -> bool:
    """Return whether these are all floats on drawn inputs, which become arrays since NumPy works out the margins."""
    np = sys.modules.get("numpy")
    return bool(tolerance.margins and np and set(map(type, [*found, *wanted])) in ({float}, {np.float64}, {np.float32}))


def _labelled_mismatch(result: Any, expected: Any, tolerance: Tolerance, where: str) -> str | None:
    found, wanted = (value if isinstance(value, Labelled) else Labelled(value) for value in (result, expected))
    if (found.mask is None) != (wanted.mask is None):
        return f"{where} has {'no' if found.mask is None else 'unexpected'} masked elements"
    # A bare array has no labels to get wrong, so it can stand for a Series.
    axes = zip(("index", "columns"), found.axes or (), wanted.axes or (), strict=False)
    for name, left, right in [("mask", found.mask, wanted.mask), *axes]:
        if difference := mismatch(left, right, Tolerance(), f"{where}.{name}"):
            return difference
    return mismatch(found.values, wanted.values, tolerance, where)


def _sparse_mismatch(result: Any, expected: Any, tolerance: Tolerance, where: str) -> str | None:
    import numpy as np

    places = ((result != 0) + (expected != 0)).nonzero()
    if not len(places[0]):
        return None
    return _array_mismatch(np.ravel(result[places]), np.ravel(expected[places]), tolerance, where)


def _differs(result: Any, expected: Any, where: str) -> str:
    return f"{where} is {_brief(result)}, not {_brief(expected)}"


def _brief(value: Any) -> str:
    if is_array(value) and value.shape:
        return f"an array of shape {value.shape}"
    if isinstance(value, int) and value.bit_length() > 190:
        return f"an integer of {value.bit_length()} bits"
    return text if len(text := repr(value)) <= 60 else text[:57] + "..."


def _scalars_agree(result: Any, expected: Any, tolerance: Tolerance) -> bool:
    if result == expected or (result != result and expected != expected):  # NaN is not equal to itself
        return True
    if not (isinstance(result, numbers.Complex) and isinstance(expected, numbers.Complex)):
        return False
    exact = isinstance(result, int) and isinstance(expected, int)
    if exact and not (tolerance.rtol or tolerance.atol):
        return False
    rtol = (0 if exact else _DOUBLE_RTOL) if tolerance.rtol is None else tolerance.rtol
    size, error = abs(complex(expected)), abs(complex(result) - complex(expected))
    return math.isfinite(size) and error <= (tolerance.atol or 0) + rtol * size


def _array_mismatch(result: Any, expected: Any, tolerance: Tolerance, where: str) -> str | None:
    import numpy as np

    def dense(value: Any) -> Any:
        return value if isinstance(value, DeviceArray) else np.asarray(value.toarray() if is_sparse(value) else value)

    try:
        found, wanted = dense(result), dense(expected)
    except ValueError:  # ragged
        return _differs(result, expected, where)
    numeric = found.dtype.kind in "biufc" and wanted.dtype.kind in "biufc"
    if found.shape != wanted.shape:
        return _differs(result, expected, where)
    if found.dtype.names or wanted.dtype.names:
        if found.dtype.names != wanted.dtype.names:
            return f"{where} has the fields {found.dtype.names or ()}, not {wanted.dtype.names or ()}"
        fields = (_array_mismatch(found[f], wanted[f], tolerance, f"{where}[{f!r}]") for f in found.dtype.names or ())
        return next(filter(None, fields), None)
    inexact = "f" in (found.dtype.kind, wanted.dtype.kind) or "c" in (found.dtype.kind, wanted.dtype.kind)
    if not numeric or not (inexact or tolerance.rtol or tolerance.atol):
        found, wanted = np.asarray(found), np.asarray(wanted)
        unequal = (found != wanted) & ((found == found) | (wanted == wanted))  # NaT is like NaN
        if not (count := np.count_nonzero(unequal)):
            return None
        first = tuple(map(int, np.unravel_index(np.argmax(unequal), wanted.shape)))
        example = f": {where}{list(first) or ''} is {found[first]}, not {wanted[first]}" if tolerance.margins else ""
        return f"{where} differs in {count} of {wanted.size} elements{example}"
    with np.errstate(all="ignore"):
        return _numeric_mismatch(found, wanted, tolerance, where)


def _numeric_mismatch(found: Any, wanted: Any, tolerance: Tolerance, where: str) -> str | None:
    errors, rtol, atol = Errors(found, wanted), tolerance.rtol, tolerance.atol or 0
    if rtol is None:
        rtol = max(NARROW_RTOL.get(found.dtype.name, _DOUBLE_RTOL), tolerance.least_rtol)
    if tolerance.margins:
        return tolerance.margins.judge(errors, rtol, atol, where)
    may_be_all_nan = tolerance.refuses_all_nan and wanted.shape and errors.size and not errors.scale
    if may_be_all_nan and sys.modules["numpy"].isnan(wanted).all():
        return f"{where} is compared with nothing but NaN, which shows nothing"
    if not math.isfinite(errors.distance):
        return f"{where} has NaN or infinities in other places than expected"
    if errors.distance <= atol + rtol * errors.scale:
        return None
    if not errors.scale:
        return f"{where} has norm {errors.distance:.2g} where zero is expected (atol {atol:g})"
    return f"{where} is off by {errors.distance / errors.scale:.2g} of its norm (rtol {rtol:g})"
