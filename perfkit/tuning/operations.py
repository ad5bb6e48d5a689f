"""From rows measured at several sizes to cost models and crossovers."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

from perfkit.judge.paired import judge_paired
from perfkit.judge.policy import Policy
from perfkit.results.model import Row, Status
from perfkit.tuning.curves import families, fit_cost
from perfkit.tuning.model import ABSENT, Curve, Operation, Params, Point

# Measures each benchmark at the parameters beside it.
Measure = Callable[[list[tuple[str, Params]]], list[Row]]
Uploads = dict[str, tuple[float, float]]

_BISECTIONS = 3
_NARROW_ENOUGH = 1.2


def route_of(row: Row) -> str:
    return f"{row.backend}/{row.device}"


def fit_uploads(rows: Iterable[Row]) -> Uploads:
    by_route: dict[str, list[Row]] = {}
    for row in rows:
        if row.status is Status.OK and row.backend != "numpy":
            by_route.setdefault(route_of(row), []).append(row)
    fits = {
        route: fit_cost([r.work["bytes"] for r in own], list(map(_seconds, own))) for route, own in by_route.items()
    }
    return {route: (fit.overhead, fit.per_unit) for route, fit in fits.items()}


def calibrate_operations(rows: list[Row], suite: str, uploads: Uploads, measure: Measure) -> dict[str, Operation]:
    """Return the operations, after measuring more sizes where a backend starts or stops winning."""
    rows = list(rows)
    tried = {(row.benchmark, repr(row.params)) for row in rows}
    for _ in range(_BISECTIONS):
        middles = (point for operation in describe(rows, suite, uploads).values() for point in _bisections(operation))
        wanted = {key: point for point in middles if (key := (point[0], repr(point[1]))) not in tried}
        if not wanted:
            break
        tried |= wanted.keys()
        # A benchmark may not take every size, and a failure at one of ours is no fault of a backend.
        rows += [row for row in measure(list(wanted.values())) if row.status is Status.OK]
    return describe(rows, suite, uploads)


def _bisections(operation: Operation) -> Iterable[tuple[str, Params]]:
    params = dict(zip(operation.sizes, operation.params, strict=True))
    for curve in operation.curves.values():
        for upload, (low, high) in itertools.product((False, True), itertools.pairwise(p.size for p in curve.points)):
            if curve.wins_at(low, upload=upload) != curve.wins_at(high, upload=upload) and high > _NARROW_ENOUGH * low:
                yield operation.benchmark, between(params[low], params[high])


def between(smaller: Params, larger: Params) -> Params:
    """Return the parameters geometrically halfway. Larger whole numbers become multiples of 8, like real sizes."""

    def halfway(low: Any, high: Any) -> Any:
        if low == high or not all(type(value) in (int, float) and value > 0 for value in (low, high)):
            return low
        middle = math.sqrt(low * high)
        step = 8 if middle >= 32 else 1
        return round(middle / step) * step if type(low) is type(high) is int else middle

    return {name: halfway(value, larger.get(name, value)) for name, value in smaller.items()}


def describe(rows: list[Row], suite: str, uploads: Uploads) -> dict[str, Operation]:
    found = (_operation(name, members, rows, suite, uploads) for name, members in families(rows).items())
    return {operation.name: operation for operation in found if operation}


def _operation(name: str, members: list[Row], rows: list[Row], suite: str, uploads: Uploads) -> Operation | None:
    benchmark = members[0].benchmark
    own = [row for row in rows if row.benchmark == benchmark]
    faults = {r.candidate: f"unhealthy: {r.notes[0].message}" for r in own if r.status in (Status.FAILED, Status.WRONG)}
    usable = [row for row in members if row.candidate not in faults]
    on_cpu = {row.candidate for row in usable if not row.on_gpu}
    reference = next((row.candidate for row in own if row.candidate in on_cpu), None)
    references = {row.work["size"]: row for row in usable if row.candidate == reference}
    if reference is None or len(references) < 2:
        return None
    kind = next(kind for kind in ("flops", "items", "size") if all(row.work.get(kind) for row in references.values()))
    curves = {}
    for candidate in dict.fromkeys(row.candidate for row in own):
        series = [r for r in usable if r.candidate == candidate and r.work["size"] in references and r.work.get(kind)]
        if len(series) > 1:
            points = [_point(row, references[row.work["size"]], uploads) for row in series]
            fit = fit_cost([row.work[kind] for row in series], [point.seconds for point in points])
            curves[candidate] = Curve(points, *fit, device=series[0].device or "cpu")
        elif candidate not in faults:
            notes = (note.message for row in own if row.candidate == candidate for note in row.notes)
            faults[candidate] = f"{ABSENT}: {next(notes, 'it ran at only one size')}"
    largest = [max((a.shape for a in row.arrays), key=math.prod, default=(1,)) for row in references.values()]
    return Operation(
        name,
        benchmark,
        suite,
        reference,
        unit="flop" if kind == "flops" else "element",
        sizes=list(map(float, references)),
        work=[float(row.work[kind]) for row in references.values()],
        params=[row.params for row in references.values()],
        elements=[float(math.prod(shape)) for shape in largest],
        dimensions=len(largest[-1]),
        curves=curves,
        faults=faults,
    )


def _seconds(row: Row) -> float:
    seconds = row.summary().median
    assert seconds
    return seconds


def _point(row: Row, reference: Row, uploads: Uploads) -> Point:
    size, seconds = float(row.work["size"]), _seconds(row)
    if row is reference:
        return Point(size, seconds, 1.0, 0.0, seconds)
    ratio = judge_paired(reference, row, Policy()).ratio
    assert ratio
    per_array, per_byte = uploads.get(route_of(row), (0.0, 0.0))
    return Point(size, seconds, ratio, sum(per_array + per_byte * a.bytes for a in row.arrays), _seconds(reference))
