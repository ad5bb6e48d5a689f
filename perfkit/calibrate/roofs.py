"""Peak rates and bandwidths, from large products and from copies that fit each level of cache."""

from collections.abc import Iterable

from perfkit.calibrate.operations import Params
from perfkit.results.model import Bandwidth, Roof, Row, Status

_MAIN_MEMORY = "main memory"
_SMALLEST_STREAM, _LARGEST_STREAM = 128 << 20, 1 << 30
# What a copy uses of a GPU's L2 cache, and the least that any recent one has.
_GPU_STREAMS = {"L2": 4 << 20, _MAIN_MEMORY: 1 << 30}


def copy_cases(caches: dict[str, int]) -> list[tuple[str, Params]]:
    """Source and target together fill half of a private cache, or a quarter of a large one that others share."""
    sizes = {level: size // (4 if size > 4 << 20 else 2) for level, size in caches.items()}
    sizes[_MAIN_MEMORY] = min(_LARGEST_STREAM, max([_SMALLEST_STREAM, *(6 * size for size in caches.values())]))
    return [
        ("copy", {"on": on, "level": level, "kib": size >> 10})
        for on, levels in (("cpu", sizes), ("cuda", _GPU_STREAMS))
        for level, size in levels.items()
    ]


def _best_rate(rows: Iterable[Row], kind: str) -> float | None:
    """At the fast end of the samples, since a roof should be what the device does when nothing disturbs it."""
    return max((row.work[kind] / seconds for row in rows if (seconds := row.summary().p5)), default=None)


def find_roofs(rows: list[Row], caches: dict[str, int], threads: int) -> list[Roof]:
    roofs = []
    for device in dict.fromkeys(row.device for row in rows if row.status is Status.OK):
        groups: dict[tuple[str, str], list[Row]] = {}
        for row in rows:
            if row.device == device and row.status is Status.OK:
                groups.setdefault((row.benchmark, row.params.get("level") or row.params.get("dtype", "")), []).append(
                    row
                )
        on_cpu = device == "cpu"
        reported = next(
            (r.runtime.get("l2_cache") for g in groups.values() for r in g if r.runtime.get("l2_cache")), None
        )
        capacities = caches if on_cpu else {"L2": reported if isinstance(reported, int) else _GPU_STREAMS["L2"]}
        peaks = {
            key: rate for (name, key), own in groups.items() if name == "peak" and (rate := _best_rate(own, "flops"))
        }
        copies = {
            key: rate for (name, key), own in groups.items() if name == "copy" and (rate := _best_rate(own, "bytes"))
        }
        upload, download = (
            None if on_cpu else _best_rate(groups.get((n, ""), ()), "bytes") for n in ("upload", "download")
        )
        bandwidths = [Bandwidth(level, capacities.get(level), rate) for level, rate in copies.items()]
        roofs.append(Roof("cpu" if on_cpu else "cuda:0", threads, peaks, bandwidths, upload, download))
    return roofs
