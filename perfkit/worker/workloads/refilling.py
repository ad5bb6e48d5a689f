"""Giving a call new inputs, in the memory of the old ones or elsewhere."""

import sys
from typing import Any

from ...protocol.draws import Draw
from ..checking.values import dtype_name

# A nudge, by the name of the dtype: enough to change how long sums are rounded, and far below the default `rtol`.
_NUDGE = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-20, "float64": 2.0**-46}
_NUDGE |= {"complex64": _NUDGE["float32"], "complex128": _NUDGE["float64"]}


def varied(value: Any, draw: Draw) -> Any:
    """Return an input with the draw's changes to its floats."""
    if draw.factor == 1 and not draw.nudged:
        return value
    if type(value) in (tuple, list):
        return type(value)(varied(item, draw) for item in value)
    dtype = "float64" if type(value) is float else dtype_name(value)
    return value * (draw.factor * (1 + _NUDGE[dtype] * draw.nudged)) if dtype in _NUDGE else value


def refilled(old: Any, new: Any, *, in_place: bool) -> Any:
    """Return `old` with the contents of `new` if that is wanted and can be done, and otherwise `new`."""
    if type(old) is not type(new):
        return new
    if type(old) is tuple and len(old) == len(new):
        return tuple(refilled(*pair, in_place=in_place) for pair in zip(old, new, strict=True))
    if type(old) in (list, bytearray) and in_place:
        old[:] = new
        return old
    library = type(old).__module__.partition(".")[0]
    if library not in ("numpy", "cupy", "torch") or not getattr(old, "ndim", 0):
        return new
    fits = in_place and (old.shape, old.dtype) == (new.shape, new.dtype)
    if library == "torch":
        if not fits or old.layout != sys.modules["torch"].strided or 0 in old.stride():
            return new.requires_grad_(old.requires_grad)
        old.detach().copy_(new)
    elif fits and getattr(old.flags, "writeable", True):
        old[...] = new
    else:
        return new
    return old
