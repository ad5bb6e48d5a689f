"""Turning any result into plain data, and telling whether it is the expected one."""

import array
import gc
import itertools
import marshal
import math
import numbers
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .distances import DeviceArray, Errors, Margins
from .store import is_sparse

# By the size of a float. Each leaves room for a long sum in another order.
_RTOL_BY_BYTES = {2: 1e-2, 4: 1e-4}
_DOUBLE_RTOL = 1e-9
# Objects that refer to each other have no end, so they are compared only this deep.
_MAX_DEPTH = 6
# On drawn inputs, a list or dict with more items than this is compared column by column, which NumPy does quickly.
_MANY_ITEMS = 100
# Of a longer input that holds objects, only so many items are watched for changes.
_MOST_WATCHED_ITEMS = 2000
_NUMBERS_AND_TEXT = {type(None), bool, int, float, complex, str, bytes}
_PANDAS_SCALARS = ("Timestamp", "Timedelta", "Period", "Interval", "NAType", "NaTType")


class Tolerance(NamedTuple):
    rtol: float | None = None
    atol: float | None = None
    least_rtol: float = 0.0  # for formats coarser than the dtype that they reach the host in
    margins: Margins | None = None  # for drawn inputs
    refuses_all_nan: bool = False  # an `expect` that gives only NaN is a mistake in the suite


class Labelled(NamedTuple):
    """An array and what NumPy's form of it leaves out."""

    values: Any
    mask: Any = None
    axes: Any = None  # pandas' index and columns


def default_rtol(dtype: str) -> float:
    return _RTOL_BY_BYTES.get({"float16": 2, "float32": 4, "complex64": 4}.get(dtype, 8), 0.0)


def is_built_in(value: Any, depth: int = 0) -> bool:
    """Return whether a value is lists, tuples and dicts of numbers and text, which need no visit to each item."""
    level = [value]
    for _ in range(depth, _MAX_DEPTH):
        if not set(map(type, level)) <= {list, tuple, dict, *_NUMBERS_AND_TEXT}:
            return False
        level = gc.get_referents(*level)  # the items of all the containers, in one quick call
        if set(map(type, level)) <= _NUMBERS_AND_TEXT:
            return True
        if len(level) > 1 << 20:  # containers that hold each other multiply with each level
            return False
    return False


def map_parts(value: Any, convert: Callable[[Any], Any], *, skips_built_ins: bool = False, depth: int = 0) -> Any:
    """Return nested lists, tuples and dicts with `convert` applied to everything else in them."""
    if type(value) not in (list, tuple, dict):
        return convert(value)
    if depth >= _MAX_DEPTH or (skips_built_ins and is_built_in(value)):
        return value
    items = value.values() if type(value) is dict else value
    parts = [map_parts(item, convert, skips_built_ins=skips_built_ins, depth=depth + 1) for item in items]
    return dict(zip(value, parts, strict=True)) if type(value) is dict else type(value)(parts)


def widen(value: Any) -> Any:
    """Return a host value with its floats at double precision."""
    np = sys.modules.get("numpy")

    def widened(part: Any) -> Any:
        if np and _is_array(part) and part.dtype.kind in "fc":
            return part.astype(np.promote_types(part.dtype, np.float64), copy=False)
        return part

    return map_parts(value, widened)


def plain(value: Any, to_host: Callable[[Any], Any], depth: int = 0) -> Any:
    """Return a value as data that any process can load and compare. An object becomes its attributes."""
    if type(value) in (list, tuple, dict) and is_built_in(value, depth):
        return marshal.loads(marshal.dumps(value))  # the quickest deep copy
    value = to_host(value)
    np: Any = sys.modules.get("numpy")
    if type(value) in _NUMBERS_AND_TEXT or type(value) in (bytearray, range, Labelled, DeviceArray):
        return value
    if is_sparse(value) or (np and isinstance(value, np.generic)):
        return value
    if _is_masked(value):
        blanked = np.array(value.data)
        if not blanked.dtype.names:
            blanked[value.mask] = np.zeros((), blanked.dtype)
        return Labelled(plain(blanked, to_host, depth), mask=np.array(value.mask))
    if _is_from_pandas(value, "Series", "DataFrame"):
        return Labelled(plain(value.to_numpy(), to_host, depth), axes=plain(value.axes, to_host))
    if _is_from_pandas(value, *_PANDAS_SCALARS):
        return str(value)
    if np and (array := _as_array(value)) is not None:
        if not array.dtype.hasobject:
            return array if array.base is None else array.copy()
        value = array.tolist()
    if depth >= _MAX_DEPTH or callable(value) or isinstance(value, Iterator):
        return None
    if isinstance(value, list | tuple):
        if set(map(type, value)) <= _NUMBERS_AND_TEXT:
            return list(value)
        return [plain(item, to_host, depth + 1) for item in value]
    if isinstance(value, dict):
        return {key: plain(item, to_host, depth + 1) for key, item in value.items()}
    if type(value).__module__ in sys.stdlib_module_names and any("__eq__" in vars(c) for c in type(value).__mro__[:-1]):
        return value
    names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
    shown = [name for name in names if not name.startswith("_")] or [n for n in names if not n.startswith("__")]
    return plain({name: getattr(value, name, None) for name in shown}, to_host, depth) if shown else None


def thinned(value: Any) -> Any:
    """Return the length and an even sample of a long container of objects, which takes seconds to go through."""
    is_table = _is_from_pandas(value, "Series", "DataFrame")
    if not (is_table or isinstance(value, list | tuple | dict)) or len(value) <= _MOST_WATCHED_ITEMS:
        return value
    step = len(value) // _MOST_WATCHED_ITEMS + 1
    if is_table:
        return value.iloc[::step] if value.iloc[:1].to_numpy().dtype.hasobject else value
    return [len(value), *itertools.islice(value.items() if isinstance(value, dict) else value, 0, None, step)]


def unlabelled(value: Any) -> Any:
    """Return what the hash of an input covers. Stored results hold these hashes, so it must not cover more."""
    if _is_masked(value) or _is_from_pandas(value, "Series", "DataFrame"):
        return sys.modules["numpy"].asarray(value)
    return None if _is_from_pandas(value, *_PANDAS_SCALARS) else value


def _is_masked(value: Any) -> bool:
    masked = sys.modules.get("numpy.ma")
    return bool(masked and isinstance(value, masked.MaskedArray) and b"\1" in value.mask.tobytes())


def _is_from_pandas(value: Any, *kinds: str) -> bool:
    return "pandas" in sys.modules and any(
        kind.__name__ in kinds and kind.__module__.startswith("pandas") for kind in type(value).__mro__
    )


def _as_array(value: Any) -> Any:
    """Return a value as a NumPy array, or None if it is none or refuses, as a large sparse or lazy array may."""
    if not hasattr(type(value), "__array__"):
        return None
    try:
        array = sys.modules["numpy"].asarray(value)
    except Exception:
        return None
    return array.astype("float32") if array.dtype.name == "bfloat16" else array


def without_incidental_text(value: Any, roots: Iterable[str | None], versions: Sequence[str] = ()) -> Any:
    """Return a value from `plain` with the text masked that differs between runs or sides of the same work.

    That is the paths in `roots`, tempfile's names, the addresses of objects, and the project's own `versions`.
    """
    folder = tempfile.gettempdir()
    trees = sorted({form for root in roots if root for form in (root, os.path.realpath(root))}, key=len, reverse=True)
    # tempfile puts eight random characters between any prefix and suffix, and pytest numbers its folders.
    inside = r"(?:pytest-of-[\w.-]+.pytest-\d+|[\w.-]*[a-z0-9_]{8}[\w-]*)"
    named = (re.escape(form + os.sep) + inside for form in (folder, os.path.realpath(folder)))
    whole_versions = (rf"(?<![\d.]){re.escape(version)}(?!\.?\d)" for version in sorted(versions, reverse=True))
    others = r"\btmp[a-z0-9_]{8}", r"(?<= at )0x[0-9a-fA-F]{8,}"
    pattern = re.compile("|".join([*map(re.escape, trees), *named, *whole_versions, *others]))

    texts = *trees, *versions, folder, os.path.realpath(folder), "tmp", " at 0x"
    signs = [text.encode(errors="surrogatepass") for text in texts]

    def masked(item: Any) -> Any:
        if type(item) in (list, tuple, dict) and is_built_in(item):
            encoded = marshal.dumps(item)
            if not any(sign in encoded for sign in signs):
                return item
        if isinstance(item, str | os.PathLike):
            return pattern.sub("<temporary>", os.fsdecode(item))
        if isinstance(item, bytes):
            return re.sub(os.fsencode(pattern.pattern), b"<temporary>", item)
        if type(item) is dict:
            table = {masked(key): masked(entry) for key, entry in item.items()}
            # If keys became equal, the entries are compared in order.
            return table if len(table) == len(item) else masked(list(item.items()))
        if type(item) is Labelled:
            return Labelled(*map(masked, item))
        if type(item) in (list, tuple, set, frozenset):
            return type(item)(map(masked, item))
        return item

    return masked(value)


def mismatch(result: Any, expected: Any, tolerance: Tolerance, where: str = "result") -> str | None:
    """Return how `result` differs from `expected`, or None if it does not."""
    if tolerance.rtol is None and _came_from_float32(result) and _came_from_float32(expected):
        tolerance = tolerance._replace(rtol=max(default_rtol("float32"), tolerance.least_rtol))
    if isinstance(result, Labelled) or isinstance(expected, Labelled):
        return _labelled_mismatch(result, expected, tolerance, where)
    if is_sparse(result) and is_sparse(expected) and result.shape == expected.shape:
        return _sparse_mismatch(result.tocsr(), expected.tocsr(), tolerance, where)
    if _is_array(result) or _is_array(expected):
        return _array_mismatch(result, expected, tolerance, where)
    if isinstance(expected, list | tuple) and isinstance(result, list | tuple):
        if len(result) != len(expected):
            return f"{where} has {len(result)} elements, not {len(expected)}"
        if _has_margins(tolerance, result, expected):
            return _array_mismatch(list(result), list(expected), tolerance, where)
        if tolerance.margins and len(expected) > _MANY_ITEMS and (columns := _columns(result, expected)):
            return mismatch(columns[0], columns[1], tolerance, f"{where}[:]")
        is_learning = tolerance.margins and tolerance.margins.learns and float in set(map(type, expected))
        if set(map(type, [*result, *expected])) <= _NUMBERS_AND_TEXT and not is_learning and [*result] == [*expected]:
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


def _is_array(value: Any) -> bool:
    np = sys.modules.get("numpy")
    return bool(np and isinstance(value, np.ndarray | np.generic | DeviceArray)) or is_sparse(value)


def _differs(result: Any, expected: Any, where: str) -> str:
    return f"{where} is {_brief(result)}, not {_brief(expected)}"


def _brief(value: Any) -> str:
    if _is_array(value) and value.shape:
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
        size = found.dtype.itemsize // 2 if found.dtype.kind == "c" else found.dtype.itemsize
        rtol = max(_RTOL_BY_BYTES.get(size if found.dtype.kind in "fc" else 8, _DOUBLE_RTOL), tolerance.least_rtol)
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
