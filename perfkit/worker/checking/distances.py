"""How far one numeric array is from another, and how far it may be: in its norm, and in each element.

Among many draws, a sum will sometimes be near zero, and some results are nothing but rounding errors. So on drawn
inputs the margin also follows what the reference has shown: the usual size of its results, and how far rounding
moves them.
"""

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# The worst of millions of fair rounding errors is about six times the typical one.
_WORST_ELEMENT = 8
# Another order of operations may have this many times the reference's own rounding error.
_NOISE = 4
# A result that rounding moves by this share is little but rounding errors, and those vary this much more.
_ONLY_ROUNDING, _WILD_NOISE = 0.25, 32
# Rounding can carry an element across a threshold. Up to this share of the elements are taken for such jumps.
_MOST_JUMPS = 0.01
# The elements in one chunk: few enough for a CPU's cache, or enough to keep a GPU busy.
_CHUNK_ON_CPU, _CHUNK_ON_GPU = 1 << 15, 1 << 22


class DeviceArray:
    """A large torch or CuPy array of floats, which is compared on its own device. It is stored as a NumPy array."""

    def __init__(self, array: Any, to_host: Callable[[Any], Any]) -> None:
        self.flat, self._to_host = array.reshape(-1), to_host
        self.shape, self.dtype = tuple(array.shape), to_host(self.flat[:1]).dtype
        self.library = sys.modules[type(array).__module__.partition(".")[0]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._to_host(self.flat).reshape(self.shape)

    def __reduce__(self) -> Any:
        return sys.modules["numpy"].asarray, (self.__array__(),)

    def widened_beside(self, chunk: Any) -> Any:
        """Return a chunk of any array in double precision, on this array's device."""
        if self.library.__name__ == "cupy":
            return self.library.asarray(chunk, dtype="float64")
        tensor = self.library.asarray(chunk, device=self.flat.device, copy=True)
        return tensor.to(self.library.float64)


class Outliers(NamedTuple):
    """The elements that are further off than their own limits allow, and the error of all the others."""

    number: int
    others_distance: float
    others_largest: float
    worst: int  # the flat index of the element that is furthest beyond its limit
    worst_error: float
    worst_limit: float


class Errors:
    """The errors of `found` against `wanted`. They are worked out chunk by chunk, so they need little memory."""

    def __init__(self, found: Any, wanted: Any) -> None:
        import numpy as np

        self.shape, self.size = wanted.shape, math.prod(wanted.shape)
        arrays = found, wanted
        resident = [array for array in arrays if isinstance(array, DeviceArray)]
        self._xp: Any = np
        if len({array.library for array in resident}) == 1 and all(array.dtype in list("efd") for array in arrays):
            self._xp, self._widen = resident[0].library, resident[0].widened_beside
            self._flat = [array.flat if isinstance(array, DeviceArray) else array.reshape(-1) for array in arrays]
        else:
            wide = np.result_type(found.dtype, wanted.dtype, np.float64)
            self._widen = lambda chunk: chunk.astype(wide, copy=False)
            self._flat = [np.asarray(array).reshape(-1) for array in arrays]
        is_on_gpu = any(str(getattr(array, "device", "cpu")) != "cpu" for array in self._flat)
        self._step = _CHUNK_ON_GPU if is_on_gpu else _CHUNK_ON_CPU
        self.distance = self.scale = self.largest = 0.0  # the norms of the errors and of `wanted`, and the worst error
        for _, errors, sizes in self._chunks():
            self.distance, self.scale = math.hypot(self.distance, _norm(errors)), math.hypot(self.scale, _norm(sizes))
            self.largest = max(self.largest, float(errors.max()))

    def _chunks(self) -> Iterator[tuple[int, Any, Any]]:
        """Yield the start of each chunk, its absolute errors, and the absolute values that were wanted.

        A NaN or an infinity has no error where it is wanted, and an infinite one elsewhere.
        """
        xp = self._xp
        for start in range(0, self.size, self._step):
            found, wanted = (self._widen(array[start : start + self._step]) for array in self._flat)
            errors, sizes = abs(found - wanted), abs(wanted)
            if not math.isfinite(errors.max()):
                agrees = (found == wanted) | (xp.isnan(found) & xp.isnan(wanted))
                errors = xp.where(agrees, 0.0, xp.where(xp.isnan(errors), math.inf, errors))
                sizes = xp.where(xp.isfinite(sizes), sizes, 0.0)
            yield start, errors, sizes

    def outliers(self, limits_for: Callable[[Any], Any]) -> Outliers:
        """Return the elements that are beyond their limits, which `limits_for` works out from their absolute values."""
        number, distance, largest, worst = 0, 0.0, 0.0, (0, -math.inf, 0.0)
        for start, errors, sizes in self._chunks():
            limits = limits_for(sizes)
            others = self._xp.where(errors > limits, 0.0, errors)
            number += int((errors > limits).sum())
            distance, largest = math.hypot(distance, _norm(others)), max(largest, float(others.max()))
            index = int((errors - limits).argmax())
            if float(errors[index] - limits[index]) > worst[1] - worst[2]:
                worst = start + index, float(errors[index]), float(limits[index])
        return Outliers(number, distance, largest, *worst)


def _norm(sizes: Any) -> float:
    norm = math.sqrt(sizes @ sizes)
    if 1e-140 < norm < 1e140:
        return norm
    largest = float(sizes.max())  # the squares may have left the range of a double
    return largest * _norm(sizes / largest) if 0 < largest < math.inf else largest


class Margin(NamedTuple):
    """How far one part of a result may be off, whatever its `rtol`."""

    norm: float = 0.0
    element: float = 0.0
    jumps: int = 0  # so many elements are excused, and leave the norm
    jump: float = 0.0  # if they are no further off than this

    def widened(self, other: "Margin", times: float = 1.0) -> "Margin":
        scaled = Margin(times * other.norm, times * other.element, other.jumps, times * other.jump)
        return Margin._make(map(max, self, scaled))


@dataclass
class Margins:
    by_part: dict[str, Margin] = field(default_factory=dict)
    each_element: bool = False  # otherwise only the norm decides
    learns: bool = False  # both values are the reference's, so their distance only widens the margins
    error: float = 0.0  # the largest so far, as a share of the norm

    def judge(self, errors: Errors, rtol: float, atol: float, where: str) -> str | None:
        """Return a description of how the part `where` is too far off, or None if it is not."""
        margin, distance = self.by_part.get(where, Margin()), errors.distance
        allowed = max(rtol * errors.scale, margin.norm)
        typical = allowed / math.sqrt(errors.size or 1)

        def limits_for(sizes: Any) -> Any:
            return atol + (_WORST_ELEMENT * (typical + rtol * sizes)).clip(min=margin.element)

        if self.learns:
            noise = _rounding_margin(errors, errors.outliers(limits_for)) if 0 < distance < math.inf else Margin()
            self.by_part[where] = margin._replace(norm=allowed).widened(noise)
            return None
        if errors.scale and math.isfinite(distance):
            self.error = max(self.error, distance / errors.scale)
        may_have_outliers = self.each_element and errors.largest > atol + _WORST_ELEMENT * typical
        if distance <= atol + allowed and not may_have_outliers:
            return None
        outliers = errors.outliers(limits_for)
        if 0 < outliers.number <= margin.jumps and errors.largest <= margin.jump:
            distance, outliers = outliers.others_distance, outliers._replace(number=0)
        if distance <= atol + allowed and not outliers.number:
            return None
        index = list(map(int, sys.modules["numpy"].unravel_index(outliers.worst, errors.shape)))
        worst = f"{where}{index or ''} is off by {outliers.worst_error:.2g}"
        if outliers.number:
            count = f"{outliers.number} of {errors.size} elements are too far off"
            return f"{worst}, where {outliers.worst_limit:.2g} is allowed; {count}"
        return f"{worst}, and the whole by {distance:.2g} in norm, where {atol + allowed:.2g} is allowed"


def _rounding_margin(errors: Errors, outliers: Outliers) -> Margin:
    """Return the margin for a result that rounding moves by `errors`. A few jumps must not excuse the rest."""
    if 0 < outliers.number <= _MOST_JUMPS * errors.size:
        distance, largest = outliers.others_distance, outliers.others_largest
        jumps = _NOISE * outliers.number, _NOISE * errors.largest
    else:
        distance, largest, jumps = errors.distance, errors.largest, (0, 0.0)
    times = _WILD_NOISE if distance > _ONLY_ROUNDING * errors.scale else _NOISE
    return Margin(times * distance, times * largest, *jumps)
