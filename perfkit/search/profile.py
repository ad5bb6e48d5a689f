"""`profile`: the hot spots of one row."""

import marshal
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit._files import reserved_output
from perfkit.engine.one_side import only_side
from perfkit.engine.progress import Observer
from perfkit.engine.recording import cases_for
from perfkit.processes.identity import identify
from perfkit.processes.workspace import Workspace
from perfkit.protocol.messages import Profile, Spent
from perfkit.results.model import Result
from perfkit.results.privacy import Scrubber
from perfkit.search.profiling import LEAST_OPERATION, Statistics, find_py_spy, note_missing_symbols, profiling
from perfkit.settings import Settings
from perfkit.suite.model import Case, Suite

# So many functions fit on a screen, and a second gives even the last of them many calls.
_SHOWN, _MAIN = 25, 3
_SECONDS = 1.0
# Operations are timed for this share of the profile's time, and shown if they have this share of the whole.
_STEPPING, _LEAST_SHARE = 0.05, 0.01


@dataclass(frozen=True)
class HotSpot:
    function: str
    place: str | None
    calls: int
    own_seconds: float
    total_seconds: float
    share: float  # of all the time, by its own
    operations: list[dict[str, str | float]] = field(default_factory=list)  # the name and share of parts of that


def only_case(suite: Suite, settings: Settings) -> Case:
    cases = cases_for(suite, settings)
    if len(cases) > 1:
        raise PerfkitError(f"{len(cases)} cases are selected", f"choose one, such as -k '{cases[0].name}'")
    if not cases:
        raise PerfkitError("this shard has no case")
    return cases[0]


def find_hot_spots(
    suite: Suite, settings: Settings, observer: Observer, output: Path, *, overwrite: bool, native: bool = False
) -> tuple[str, list[HotSpot]]:
    case, seconds = only_case(suite, settings), settings.budget or _SECONDS
    py_spy = find_py_spy() if native else None
    side = only_side(suite, Result(machine=identify()))
    with (
        reserved_output(output, overwrite=overwrite),
        Workspace() as workspace,
        profiling(suite, case, [side], settings, workspace, observer) as profiler,
    ):
        statistics = profiler.sampled_statistics(seconds, py_spy) if py_spy else profiler.statistics(seconds)
        output.write_bytes(marshal.dumps(statistics))
        shown = sorted(statistics, key=lambda function: -statistics[function][2])[:_SHOWN]
        stepping = Profile(seconds * _STEPPING, functions=[name for _, _, name in shown])
        stepped = () if native else profiler.block(stepping, 1)[0][0]
    for note in note_missing_symbols((file, name) for file, _, name in shown[:_MAIN]):
        observer.say(f"note: {note.message}")
    scrub, everything = Scrubber([suite.folder]), sum(entry[2] for entry in statistics.values()) or 1
    spots = []
    for function in shown:
        (file, line, name), (_, calls, own, total, _) = function, statistics[function]
        shares = [] if native else _operations(function, statistics, stepped)
        operations: list[dict[str, str | float]] = [
            {"name": operation, "share": share * own / everything}
            for operation, share in shares
            if share * own / everything >= _LEAST_SHARE
        ]
        place = None if file == "~" else scrub(file) + (f":{line}" if line else "")
        spots.append(HotSpot(name, place, calls, own, total, own / everything, operations))
    return profiler.row.name, spots


def _operations(
    function: tuple[str, int, str], statistics: Statistics, stepped: Sequence[Spent]
) -> list[tuple[str, float]]:
    """Those that cProfile has no line for, each with its share of the function's own time."""
    listed = " ".join(name for (file, _, name), entry in statistics.items() if file == "~" and function in entry[4])
    listed_names = re.findall(r"\w+", listed)
    own = [spent for spent in stepped if (spent.file, spent.line, spent.function.rpartition(".")[2]) == function]
    seconds: dict[str, float] = defaultdict(float)
    for spent in own:
        name = spent.operation or ""
        is_listed = name.endswith("()") and name[:-2].rpartition(".")[2] in listed_names
        if spent.seconds > LEAST_OPERATION * spent.calls and not is_listed:
            seconds[name] += spent.seconds / own[0].calls
    _, calls, own_seconds, _, _ = statistics[function]
    whole = max(own_seconds / calls, sum(seconds.values()))
    return sorted(((name, part / whole) for name, part in seconds.items()), key=lambda pair: -pair[1])
