"""Turning any result or input into plain data, which every process can load, compare and hash."""

import enum
import gc
import itertools
import marshal
import os
import re
import sys
import tempfile
from collections import UserList, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from types import SimpleNamespace
from typing import Any, NamedTuple

from ...protocol.arrays import is_portable
from ..observing.looking import look
from .distances import DeviceArray

NUMBERS_AND_TEXT = {type(None), bool, int, float, complex, str, bytes}
_CONTAINERS = {list, tuple, dict}
# Objects that refer to each other have no end, so they are followed only this deep.
_MAX_DEPTH = 6
# Lists, tuples and dicts are taken to hold each other if they have more levels or more items than this.
_MOST_LEVELS, _MOST_ITEMS = 100, 1 << 20
# Of a longer input that holds objects, only so many items are watched for changes.
_MOST_WATCHED_ITEMS = 2000
_PANDAS_SCALARS = ("Timestamp", "Timedelta", "Period", "Interval", "NAType", "NaTType")


class Labelled(NamedTuple):
    """An array and what NumPy's form of it leaves out."""

    values: Any
    mask: Any = None
    axes: Any = None  # pandas' index and columns


def dtype_name(value: Any) -> str:
    """Return the name of any library's dtype as NumPy spells it, or "" for a value that has none."""
    return str(getattr(value, "dtype", "")).removeprefix("torch.")


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return bool(sparse and sparse.issparse(value))


def is_array(value: Any) -> bool:
    np = sys.modules.get("numpy")
    return bool(np and isinstance(value, np.ndarray | np.generic | DeviceArray)) or is_sparse(value)


def is_built_in(value: Any, depth: int = 0) -> bool:
    """Return whether a value is lists, tuples and dicts of numbers and text, which need no visit to each item."""
    level = [value]
    for _ in range(depth, _MAX_DEPTH):
        if not set(map(type, level)) <= _CONTAINERS | NUMBERS_AND_TEXT:
            return False
        level = gc.get_referents(*level)  # the items of all the containers, in one quick call
        if set(map(type, level)) <= NUMBERS_AND_TEXT:
            return True
        if len(level) > _MOST_ITEMS:  # containers that hold each other multiply with each level
            return False
    return False


def map_parts(value: Any, convert: Callable[[Any], Any], *, skips_built_ins: bool = False, depth: int = 0) -> Any:
    """Return nested lists, tuples and dicts with `convert` applied to everything else in them."""
    if type(value) not in _CONTAINERS:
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
        if np and is_array(part) and part.dtype.kind in "fc":
            return part.astype(np.promote_types(part.dtype, np.float64), copy=False)
        return part

    return map_parts(value, widened)


def plain(value: Any, to_host: Callable[[Any], Any], depth: int = 0) -> Any:
    """Return a value as data that any process can load and compare. An object becomes its attributes."""
    if type(value) in _CONTAINERS and is_built_in(value, depth):
        return marshal.loads(marshal.dumps(value))  # the quickest deep copy
    value = to_host(value)
    np: Any = sys.modules.get("numpy")
    if type(value) in NUMBERS_AND_TEXT or type(value) in (bytearray, range, Labelled, DeviceArray):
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
        if set(map(type, value)) <= NUMBERS_AND_TEXT:
            return list(value)
        return [plain(item, to_host, depth + 1) for item in value]
    if isinstance(value, dict):
        return {key: plain(item, to_host, depth + 1) for key, item in value.items()}
    if type(value).__module__ in sys.stdlib_module_names and any("__eq__" in vars(c) for c in type(value).__mro__[:-1]):
        return value
    names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
    shown = [name for name in names if not name.startswith("_")] or [n for n in names if not n.startswith("__")]
    return plain({name: getattr(value, name, None) for name in shown}, to_host, depth) if shown else None


def comparable(value: Any, to_host: Callable[[Any], Any]) -> Any:
    """Return a result as `plain` data, with all of its containers looked into, however deep they lie.

    `plain` itself must not see more than it does, since stored results hold hashes that were made from it.
    """

    def opened(item: Any) -> Any:
        item = to_host(item)
        return item if type(item) in NUMBERS_AND_TEXT else look(lambda: _opened(item, to_host), item)

    def follow(item: Any) -> Any:
        if type(item) not in _CONTAINERS or is_built_in(item):
            return plain(item, opened)
        item = opened(item)
        return {key: follow(entry) for key, entry in item.items()} if type(item) is dict else [*map(follow, item or ())]

    return follow(value) if _is_deep_tree(value) else plain(value, opened)


def _is_deep_tree(value: Any) -> bool:
    """Return whether lists, tuples and dicts are nested deeper than `plain` follows them, and yet come to an end."""
    level, items = [value], 0
    for depth in range(_MOST_LEVELS):
        if _CONTAINERS.isdisjoint(map(type, level)):
            return depth >= _MAX_DEPTH
        containers = [item for item in level if type(item) in _CONTAINERS]
        if (items := items + sum(map(len, containers))) > _MOST_ITEMS:
            break
        level = gc.get_referents(*containers)
    return False


def _opened(value: Any, to_host: Callable[[Any], Any]) -> Any:
    """Return a container as a list, or as a dict or set whose keys are data, so that `plain` can look into it."""

    def as_key(key: Any) -> Any:
        for kind in (tuple, frozenset):
            if isinstance(key, kind):
                return kind(map(as_key, key))
        return key if is_portable(type(key)) else _frozen(plain(key, lambda part: _contents(to_host(part))))

    if not (isinstance(value, dict | set | frozenset) or type(value).__module__ in sys.stdlib_module_names):
        return _contents(value)  # a container of the user's own is compared by its attributes
    if isinstance(value, Mapping | Set):
        keys = value if set(map(type, value)) <= NUMBERS_AND_TEXT else map(as_key, value)
        found = dict(zip(keys, value.values(), strict=True)) if isinstance(value, Mapping) else set(keys)
        return found if len(found) == len(value) else value  # keys that look alike cannot be matched
    if isinstance(value, SimpleNamespace):
        return vars(value)
    return list(value) if isinstance(value, deque | UserList) else _contents(value)


def _contents(value: Any) -> Any:
    """Return what stands for an enum's member, or the public attributes of an object that inherits slots."""
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value, int | str) or not value.name else value.name
    own, *inherited = (vars(kind).get("__slots__", ()) for kind in type(value).__mro__)
    public = [name for names in inherited for name in names if not name.startswith("_")]
    if not public or is_portable(type(value)) or hasattr(type(value), "__array__") or callable(value):
        return value
    names = [*public, *own, *getattr(value, "__dict__", ())]
    return {name: getattr(value, name, None) for name in names if not name.startswith("_")}


def _frozen(data: Any) -> Any:
    if type(data) in _CONTAINERS:
        return tuple(map(_frozen, sorted(data.items()) if type(data) is dict else data))
    return frozenset(data) if type(data) is set else data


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
        if type(item) in _CONTAINERS and is_built_in(item):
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
