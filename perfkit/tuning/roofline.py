"""The roofs of a device, which are its peak rates and bandwidths, and where a row's rate lies beside them."""

from collections.abc import Sequence
from typing import NamedTuple

from perfkit._quantities import digits, format_rate
from perfkit.results.model import Bandwidth, Note, Roof, Row, Status
from perfkit.tuning.model import Params

# Multiples of a roof. Bandwidth gets more room: the roofs are copies, and reading alone can be twice as fast.
_IMPLAUSIBLE_FLOPS, _IMPLAUSIBLE_BYTES = 2.0, 3.0
_MAIN_MEMORY = "main memory"
# Source and target together. memcpy bypasses the caches, and so reaches its full rate, only far beyond the last one.
_BEYOND_CACHE, _SMALLEST_STREAM, _LARGEST_STREAM = 16, 256 << 20, 1 << 30
_SMALLEST_GPU_L2 = 4 << 20  # of any recent GPU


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
    """Return the rate of the fastest level that holds half of the bytes, since they may count an array twice."""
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


def copy_cases(caches: dict[str, int]) -> list[tuple[str, Params]]:
    """Return the copies to time. Each fills half of a private cache, or a quarter of a large, shared one."""
    sizes = {level: size // (4 if size > 4 << 20 else 2) for level, size in caches.items()}
    sizes[_MAIN_MEMORY] = min(
        _LARGEST_STREAM, max([_SMALLEST_STREAM, *(_BEYOND_CACHE * size for size in caches.values())])
    )
    on_cpu: list[tuple[str, Params]] = [("aligned_copy", {"level": name, "kib": n >> 10}) for name, n in sizes.items()]
    return [*on_cpu, ("copy", {"on": "cuda", "level": _MAIN_MEMORY, "kib": _LARGEST_STREAM >> 10})]


def _best_rates(rows: list[Row], benchmark: str, work: str, parameter: str) -> dict[str, float]:
    """Return the best rate for each value of a parameter. It is taken at p5, since a roof is the undisturbed rate."""
    rates: dict[str, float] = {}
    for row in rows:
        if row.benchmark == benchmark and (seconds := row.summary().p5):
            key = row.params.get(parameter, "")
            rates[key] = max(rates.get(key, 0), row.work[work] / seconds)
    return rates


def find_roofs(rows: list[Row], caches: dict[str, int], threads: int) -> list[Roof]:
    ok = [row for row in rows if row.status is Status.OK]
    devices = dict.fromkeys(row.device for row in ok)
    return [_roof([row for row in ok if row.device == device], caches, threads) for device in devices]


def _roof(rows: list[Row], caches: dict[str, int], threads: int) -> Roof:
    peaks = _best_rates(rows, "peak", "flops", "dtype")
    if rows[0].device == "cpu":
        copies = _best_rates(rows, "aligned_copy", "bytes", "level")
        return Roof("cpu", threads, peaks, [Bandwidth(level, caches.get(level), r) for level, r in copies.items()])
    l2 = next((size for row in rows if isinstance(size := row.runtime.get("l2_cache"), int)), _SMALLEST_GPU_L2)
    bandwidths = [Bandwidth("L2", l2, rate) for rate in _best_rates(rows, "reread", "bytes", "").values()]
    bandwidths += [Bandwidth(level, None, rate) for level, rate in _best_rates(rows, "copy", "bytes", "level").items()]
    upload, download = (_best_rates(rows, name, "bytes", "").get("") for name in ("upload", "download"))
    return Roof("cuda:0", threads, peaks, bandwidths, upload, download)
