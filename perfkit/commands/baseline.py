"""Results under version control, one folder for each machine."""

from dataclasses import dataclass, replace
from pathlib import Path

from perfkit._errors import PerfkitError, suggest
from perfkit._files import claim_output, file_stem, json_by_lines, write_atomically
from perfkit.commands.run import run_suite
from perfkit.judge.comparison import Comparison, compare
from perfkit.judge.policy import BLOCKS_WITH_NOTHING_TO_JUDGE
from perfkit.machine.identity import identify
from perfkit.measure.engine import Engine
from perfkit.measure.progress import Observer
from perfkit.results import file
from perfkit.results.loading import load
from perfkit.results.model import FLOOR, Block, Process, Recording, Result, Row, Status
from perfkit.settings import Selection, Settings, as_arguments, command_line
from perfkit.suite.model import Suite
from perfkit.worker.metrics import METRICS

# Of each process. With its floor, that is enough for a median and keeps the file small enough to review.
_KEPT_PAIRS = 4
_MAX_NAMED = 5


@dataclass(frozen=True)
class Stored:
    path: Path
    result: Result
    is_this_machine: bool


def own_path(suite: Suite, folder: Path) -> Path:
    return folder / str(identify()["fingerprint"]) / f"{file_stem(suite.name)}.json"


def list_baselines(suite_name: str | None, folder: Path) -> list[Stored]:
    ours = identify()["fingerprint"]
    paths = sorted(folder.glob(f"*/{file_stem(suite_name) if suite_name else '*'}.json"))
    results = [(path, load(path)) for path in paths]
    return [Stored(path, result, result.machine.get("fingerprint") == ours) for path, result in results]


def _measure(suite: Suite, settings: Settings, observer: Observer, output: Path, overwrite: bool) -> Result:
    """A fixed number of blocks, since what settles a contest between candidates is too few to compare with later."""
    if settings.smoke or settings.selection.shard:
        raise PerfkitError("a baseline is a whole, measured run", "leave out --smoke and --shard")
    counted = settings if settings.budget else replace(settings, blocks=settings.blocks or BLOCKS_WITH_NOTHING_TO_JUDGE)

    def allow_waiting(engine: Engine, _: Result) -> None:
        engine.may_wait = not settings.blocks

    return run_suite(suite, counted, observer, output, overwrite=overwrite, direct=allow_waiting)


def update(
    suite: Suite, settings: Settings, observer: Observer, folder: Path, output: Path, *, force: bool
) -> tuple[Result, str | None]:
    """The run, and why it did not become the baseline, if it did not."""
    path = own_path(suite, folder)
    earlier = load(path) if path.exists() and not force else None
    claim_output(path, overwrite=True)
    result = _measure(suite, settings, observer, output, overwrite=False)
    measured = {row.key for row in result.rows if row.status is Status.OK}
    faults = [f"{row.name} is {row.status}" for row in result.rows if row.status in (Status.FAILED, Status.WRONG)]
    missing = (row for row in (earlier.rows if earlier else ()) if row.status is Status.OK and row.key not in measured)
    faults += [f"{row.name} is missing" for row in missing]
    if not measured:
        return result, "nothing was measured"
    if faults and not force:
        return result, f"{', '.join(faults[:_MAX_NAMED])}; --force takes the run all the same"
    write_atomically(path, json_by_lines(file.to_document(thinned(result)), depth=3))
    return result, None


def check(
    suite: Suite,
    settings: Settings,
    observer: Observer,
    folder: Path,
    output: Path,
    *,
    machine: str | None = None,
    overwrite: bool = False,
) -> Comparison:
    """`machine` is the fingerprint of another machine, whose baseline is then used."""
    baseline = _find(suite, settings, folder, machine)
    result = _measure(suite, settings, observer, output, overwrite)
    if settings.selection != Selection():  # what was not asked for has not been removed
        selected = {row.key for row in result.rows}
        baseline.rows = [row for row in baseline.rows if row.key in selected]
        if not baseline.rows:
            hint = f"add them with `{_update_command(suite, settings, folder)}`"
            raise PerfkitError("the baseline has none of the selected rows", hint)
    if machine:
        baseline.add_note("machine-differs", f"the baseline is that of another machine, {machine}")
    return compare(baseline, result, settings.threshold, across_machines=machine is not None)


def stand_in_machine(suite: Suite, folder: Path) -> str | None:
    """For --across-machines: the one other machine with a baseline, if this one has none."""
    own = own_path(suite, folder)
    others = [path.parent.name for path in folder.glob(f"*/{own.name}")]
    return others[0] if len(others) == 1 and not own.exists() else None


def _find(suite: Suite, settings: Settings, folder: Path, machine: str | None) -> Result:
    own = own_path(suite, folder)
    others = {path.parent.name: path for path in sorted(folder.glob(f"*/{own.name}"))}
    if machine:
        if machine not in others:
            raise PerfkitError(f"--machine {machine}: it has no baseline of {suite.name}", suggest(machine, others))
        return load(others[machine])
    if not own.exists():
        hint = f"record one with `{_update_command(suite, settings, folder)}`"
        hint += f", or use another machine's with --machine ({', '.join(others)})" if others else ""
        raise PerfkitError(f"this machine has no baseline of {suite.name} at {own}", hint)
    baseline = load(own)
    if baseline.machine.get("fingerprint") != own.parent.name:
        hint = f"replace it with `{_update_command(suite, settings, folder)} --force`"
        raise PerfkitError(f"{own} was recorded on another machine", hint)
    return baseline


def _update_command(suite: Suite, settings: Settings, folder: Path) -> str:
    """A baseline holds the whole suite, so of the selection only the values of parameters are kept."""
    whole = replace(settings, selection=Selection(params=settings.selection.params), threshold=None)
    place = [] if folder == Path("baselines") else ["--dir", folder]
    return command_line("baseline", "update", suite.origin, *place, *as_arguments(whole))


def thinned(result: Result) -> Result:
    """Small enough to review, and without what changes in every run and says nothing of speed."""

    def controls_only(block: Block) -> Block:
        return Block(block.index, controls=_all_short(block.controls), control_floors=_all_short(block.control_floors))

    blocks = {case: list(map(controls_only, own)) for case, own in result.blocks.items()}
    recording = Recording("baseline", (result.recordings[0].date or "")[:10])
    rows = list(map(_thinned_row, result.rows))
    return replace(
        result,
        usual_controls=_all_short(result.usual_controls),
        rows=rows,
        blocks=blocks,
        recordings=[recording],
        settings=replace(result.settings, seed=None),
    )


def _thinned_row(row: Row) -> Row:
    def fewer(process: Process) -> Process:
        """Mirrored pairs of rounds from across the block, so that the candidates stay paired."""
        pairs = -(-len(process.values) // 2)
        chosen = sorted({pair * pairs // _KEPT_PAIRS for pair in range(_KEPT_PAIRS)})
        kept = [value for pair in chosen for value in process.values[2 * pair : 2 * pair + 2]]
        if row.plan.totals:  # its total needs every sample
            kept = process.values
        metrics = process.metrics | ({FLOOR: min(process.values)} if process.values else {})
        return replace(process, values=list(map(_short, kept)), warmups=[], metrics=_all_short(metrics))

    metrics = {name: metric for name, metric in row.metrics.items() if not (name in METRICS and METRICS[name].is_peak)}
    return replace(row, processes=list(map(fewer, row.processes)), metrics=metrics)


def _all_short(figures: dict[str, float]) -> dict[str, float]:
    return {name: _short(figure) for name, figure in figures.items()}


def _short(figure: float) -> float:
    return float(f"{figure:.4g}")
