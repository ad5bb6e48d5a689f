"""What a calibration holds. The field names are those of its file."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from perfkit.results.model import Roof
from perfkit.tuning.curves import WINNING_SPEED, Bracket, interpolate

HEALTHY, ABSENT = "healthy", "absent"

Params = dict[str, Any]


@dataclass(frozen=True)
class Point:
    size: float
    seconds: float
    ratio: float  # over the reference's time in the same rounds
    upload: float = 0.0  # the seconds that moving the inputs would add
    reference_seconds: float = 0.0

    def ratio_for(self, *, upload: bool) -> float:
        return self.ratio + self.upload / self.reference_seconds if upload else self.ratio

    def wins(self, *, upload: bool) -> bool:
        return self.ratio_for(upload=upload) * WINNING_SPEED <= 1


class Span(NamedTuple):
    """Sizes, with both ends included. None stands for an end beyond the measured ones."""

    low: float | None
    high: float | None


@dataclass(frozen=True)
class Curve:
    """One backend on one operation."""

    points: list[Point]  # in order of size
    overhead: float
    per_unit: float
    error: float
    device: str = "cpu"

    def crossover(self, *, upload: bool) -> Bracket | None:
        """Return the sizes between which the last unbroken run of wins begins, or None if the largest is not won."""
        points, first = self.points, len(self.points)
        while first and points[first - 1].wins(upload=upload):
            first -= 1
        return None if first == len(points) else Bracket(points[first - 1].size if first else None, points[first].size)

    def wins(self, *, upload: bool) -> list[Span]:
        """Return the spans of sizes in which it beats the reference. `calibrate`'s table and every plan go by these.

        A span ends at measured sizes, so that nothing is staked on where between two of them the winner changes.
        """
        runs = itertools.groupby(self.points, lambda point: point.wins(upload=upload))
        won = [list(points) for winning, points in runs if winning]
        first, last = self.points[0], self.points[-1]
        return [Span(None if p[0] is first else p[0].size, None if p[-1] is last else p[-1].size) for p in won]

    def wins_at(self, size: float, *, upload: bool) -> bool:
        return any((span.low or 0) <= size <= (span.high or math.inf) for span in self.wins(upload=upload))

    def ratio_at(self, size: float, *, upload: bool) -> float:
        sizes = [point.size for point in self.points]
        return interpolate(
            sizes, [p.ratio_for(upload=upload) for p in self.points], min(max(size, sizes[0]), sizes[-1])
        )


@dataclass(frozen=True)
class Operation:
    name: str
    benchmark: str
    suite: str
    reference: str
    unit: str  # of work: flop or element
    sizes: list[float]
    work: list[float]
    params: list[Params]  # of each size
    elements: list[float]  # in the largest input, at each size
    dimensions: int  # of that input
    curves: dict[str, Curve]
    faults: dict[str, str] = field(default_factory=dict)  # why a candidate has no curve

    def size_of(self, shape: tuple[int, ...]) -> float:
        """Return the size with as much work as a shape. For matrices, (m, k, n) counts as a cube of equal volume."""
        elements = math.prod(shape) ** (self.dimensions / len(shape) if self.dimensions > 1 else 1)
        if self.elements[0] >= self.elements[-1]:
            return float(math.prod(shape))
        ends = (self.elements[0], self.elements[-1]), (self.sizes[0], self.sizes[-1])
        return float(f"{interpolate(*ends, elements):.9g}")

    def predict(self, backend: str, size: float, *, upload: bool) -> float:
        """Return a backend's seconds at a size, as the reference's time multiplied by the measured ratio.

        The reference's time is interpolated between its measured sizes, and follows its cost model beyond them.
        """
        reference = self.curves[self.reference]
        sizes = [point.size for point in reference.points]
        nearest = min(max(size, sizes[0]), sizes[-1])
        modelled, at_nearest = (
            reference.overhead + reference.per_unit * interpolate(self.sizes, self.work, s) for s in (size, nearest)
        )
        seconds = interpolate(sizes, [point.seconds for point in reference.points], nearest) * modelled / at_nearest
        return seconds * self.curves[backend].ratio_at(size, upload=upload)


@dataclass(frozen=True)
class Detectable:
    blocks: int
    seconds: float  # for each case
    change: float


@dataclass(frozen=True)
class Noise:
    block_deviation: float
    detectable: list[Detectable]
    drift: float
    timer_resolution: float
    threshold: float  # recommended for `ab`
    separate_threshold: float  # and for runs recorded apart


@dataclass(frozen=True)
class Key:
    fingerprint: str
    libraries: dict[str, str]
    threads: int


@dataclass(frozen=True)
class Calibration:
    key: Key
    date: str
    machine: dict[str, Any]
    health: dict[str, str]  # by candidate: healthy, absent, or "unhealthy: reason"
    noise: Noise
    roofs: list[Roof]
    operations: dict[str, Operation]
    uploads: dict[str, tuple[float, float]]  # by backend and device: seconds for each array, and for each byte

    def find(self, name: str) -> Operation | None:
        """Return the operation with this name, or else the first operation of the benchmark with this name."""
        return self.operations.get(name) or next((op for op in self.operations.values() if op.benchmark == name), None)
