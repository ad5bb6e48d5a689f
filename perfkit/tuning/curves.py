"""Time as a function of size: series of rows, interpolation, cost models and crossovers."""

import bisect
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from perfkit.results.model import Row, Status

# A backend wins where it is this many times as fast as the reference.
WINNING_SPEED = 1.1


class Fit(NamedTuple):
    overhead: float
    per_unit: float
    error: float  # root mean square, relative to the times


class Bracket(NamedTuple):
    below: float | None  # the largest size at which it did not win; None if it always won
    above: float


def interpolate(xs: Sequence[float], ys: Sequence[float], x: float) -> float:
    """Return the value at `x` along straight lines in log-log space. The first and the last line are extended."""
    if len(xs) == 1:
        return ys[0]
    right = min(max(bisect.bisect_left(xs, x), 1), len(xs) - 1)
    share = math.log(x / xs[right - 1]) / math.log(xs[right] / xs[right - 1])
    return float(ys[right - 1] * (ys[right] / ys[right - 1]) ** share)


def fit_cost(work: Sequence[float], seconds: Sequence[float]) -> Fit:
    """Fit seconds = overhead + per_unit × work by relative error, so that small sizes count as much as large ones."""
    import numpy as np
    from scipy.optimize import nnls

    design = np.array([[1 / time, amount / time] for amount, time in zip(work, seconds, strict=True)])
    scales = design.max(axis=0)
    solution, residual = nnls(design / scales, np.ones(len(work)))
    overhead, per_unit = map(float, solution / scales)
    return Fit(overhead, per_unit, float(residual) / math.sqrt(len(work)))


def families(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """Return the series of rows that differ only in size, sorted by size, under names like `matmul[dtype=float32]`."""
    benchmarks: dict[str, list[Row]] = {}
    for row in rows:
        if row.status is Status.OK and row.work.get("size"):
            benchmarks.setdefault(row.benchmark, []).append(row)
    found: dict[str, list[Row]] = {}
    for benchmark, members in benchmarks.items():
        for row in sorted(members, key=lambda row: row.work["size"]):
            others = ",".join(f"{name}={row.params.get(name)}" for name in _other_params(members))
            found.setdefault(f"{benchmark}[{others}]" if others else benchmark, []).append(row)
    return {name: members for name, members in found.items() if len({row.work["size"] for row in members}) > 1}


def _other_params(rows: list[Row]) -> list[str]:
    """Return the names of the parameters that take several values at one size."""
    names = dict.fromkeys(name for row in rows for name in row.params)
    sizes = len({row.work["size"] for row in rows})
    return [name for name in names if len({(row.work["size"], repr(row.params.get(name))) for row in rows}) > sizes]
