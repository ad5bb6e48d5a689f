"""Grouping rows into series that differ only in size."""

from collections.abc import Iterable

from perfkit.results.model import Row, Status


def families(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """By a name such as `matmul[dtype=float32]`, and in order of size."""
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
    """Those that take several values at one size."""
    names = dict.fromkeys(name for row in rows for name in row.params)
    sizes = len({row.work["size"] for row in rows})
    return [name for name in names if len({(row.work["size"], repr(row.params.get(name))) for row in rows}) > sizes]
