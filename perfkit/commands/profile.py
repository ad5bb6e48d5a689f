"""`profile`: the hot spots of one row."""

import marshal
from dataclasses import dataclass
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit._files import claim_output
from perfkit.measure.profiling import profile_case
from perfkit.measure.progress import Observer
from perfkit.results.model import Settings
from perfkit.results.privacy import Scrubber
from perfkit.suite.model import Suite
from perfkit.suite.selection import select

_SHOWN = 25


@dataclass(frozen=True)
class HotSpot:
    function: str
    place: str | None
    calls: int
    own_seconds: float
    total_seconds: float
    share: float  # of all the time, by its own


def find_hot_spots(
    suite: Suite, settings: Settings, observer: Observer, output: Path, *, overwrite: bool
) -> tuple[str, list[HotSpot]]:
    cases = select(suite, settings.selection)
    if len(cases) > 1:
        raise PerfkitError(f"{len(cases)} cases are selected", f"choose one, such as -k '{cases[0].name}'")
    claim_output(output, overwrite=overwrite)
    name, statistics = profile_case(suite, cases[0], settings, observer)
    output.write_bytes(marshal.dumps(statistics))
    scrub, everything = Scrubber([suite.folder]), sum(entry[2] for entry in statistics.values())
    spots = [
        HotSpot(function, None if file == "~" else f"{scrub(file)}:{line}", calls, own, total, own / (everything or 1))
        for (file, line, function), (_, calls, own, total, _) in statistics.items()
    ]
    return name, sorted(spots, key=lambda spot: -spot.own_seconds)[:_SHOWN]
