"""A row's rate beside the most that its device was measured to do."""

from collections.abc import Sequence
from typing import NamedTuple

from perfkit._quantities import digits, format_rate
from perfkit.results.model import Note, Roof, Row

# Multiples of a roof. Bandwidth gets more room: the roofs are copies, and reading alone can be twice as fast.
_IMPLAUSIBLE_FLOPS, _IMPLAUSIBLE_BYTES = 2.0, 3.0


class Placement(NamedTuple):
    intensity: float | None = None  # FLOP per byte
    bound: str | None = None
    roof_percent: float | None = None


def roof_for(row: Row, roofs: Sequence[Roof]) -> Roof | None:
    device = "cuda:0" if row.device == "cuda" else row.device
    return next((roof for roof in roofs if (roof.device, roof.threads) == (device, row.threads)), None)


def _peak(row: Row, roof: Roof) -> float | None:
    if row.runtime.get("tf32") and row.dtype == "float32":
        return None  # the roof was measured without it
    return roof.peaks.get(row.dtype) if row.dtype else max(roof.peaks.values(), default=None)


def _bandwidth(row: Row, roof: Roof, working_set: float) -> float | None:
    """Of the fastest level that the bytes fit in. Declared bytes may count an array twice, so half is what must fit."""
    cold = row.on_gpu and row.cache == "cold"
    fitting = [b.rate for b in roof.bandwidths if b.capacity is None or (not cold and working_set / 2 <= b.capacity)]
    return max(fitting, default=None)


def place(row: Row, seconds: float | None, roofs: Sequence[Roof]) -> tuple[Placement, list[Note]]:
    roof = roof_for(row, roofs) if roofs else None
    if not roof or not seconds:
        return Placement(), []
    flops, moved = row.work.get("flops"), row.work.get("bytes")
    limits = {
        "compute": (flops, _peak(row, roof), "FLOP", _IMPLAUSIBLE_FLOPS),
        "memory": (moved, _bandwidth(row, roof, moved or 0), "B", _IMPLAUSIBLE_BYTES),
    }
    shares, notes = {}, []
    for bound, (amount, most, unit, implausible) in limits.items():
        if amount and most:
            shares[bound] = share = amount / seconds / most
            if share > implausible:
                notes.append(_implausible(format_rate(amount / seconds, unit), share, unit))
    if not shares:
        return Placement(), []
    bound = max(shares, key=shares.__getitem__)
    return Placement(flops / moved if flops and moved else None, bound, 100 * shares[bound]), notes


def _implausible(rate: str, share: float, unit: str) -> Note:
    return Note(
        "implausible-rate",
        f"{rate} is {digits(share)} times this device's measured roof; the usual causes are work that was not "
        f"synchronised, a cached result, or a wrong `{'flops' if unit == 'FLOP' else 'bytes'}`",
    )
