"""`history` from saved results. One file is open at a time, and only a few figures of each row are kept."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from perfkit._errors import PerfkitError
from perfkit._quantities import format_change, plural
from perfkit.judge.intervals import Interval
from perfkit.judge.policy import Policy
from perfkit.protocol.metrics import TIME
from perfkit.results.loading import load
from perfkit.results.machines import hardware
from perfkit.results.model import Note, Result, Row, RowName, Status
from perfkit.search.history import History, Jump, Trend
from perfkit.search.trends import between_ends, find_steps
from perfkit.settings import Settings, matching_names
from perfkit.sides.ancestry import Ancestry
from perfkit.sides.revisions import working_root

_APART = Note(
    "recorded-apart",
    "these runs were recorded apart, so a change in the machine can pass for a change in the code; "
    "`perfkit bisect` and `perfkit history RANGE` measure revisions in turns",
)
_ASV_INDEXES = ("benchmarks.json", "machine.json")


@dataclass(frozen=True, slots=True)
class _Figure:
    logs: Interval  # of the figure itself, with the spread of its samples
    metric: str
    threshold: float
    definition: object


@dataclass
class _Run:
    path: Path
    commit: str | None
    date: str
    machine: str  # everything that keeps two machines apart
    machine_name: str
    outline: Result  # without its rows
    figures: dict[RowName, _Figure]
    cases: list[str]  # all that it has, if none is selected


def read_history(paths: Sequence[Path], metric: str | None, settings: Settings) -> History:
    ancestry, notes = Ancestry(working_root()), [_APART]
    runs = list(_read(paths, metric, settings, notes))
    if not any(run.figures for run in runs):  # this names the nearest case
        matching_names(sorted({case for run in runs for case in run.cases}), settings.selection.patterns)
    runs = [run for run in runs if run.figures]
    if len(runs) < 2:
        raise PerfkitError(f"found {plural(len(runs), 'result')} with a selected row, and a history needs two or more")
    ordered = ancestry.in_order(run.commit or "" for run in runs) or []
    places = {commit: place for place, commit in enumerate(ordered)}
    runs.sort(key=lambda run: (places.get(run.commit or "", 0), run.date, _by_number(run.path)))
    names = _machine_names(runs)
    series: dict[tuple[RowName, str, object], dict[int, _Figure]] = {}
    for index, run in enumerate(runs):
        for name, figure in run.figures.items():
            series.setdefault((name, run.machine, figure.definition), {})[index] = figure
    versions = Counter(key[:2] for key in series)
    trends = []
    for (name, machine, _), figures in series.items():
        trends.append(trend := _trend(name, names[machine], figures))
        if versions[name, machine] > 1:
            message = "the benchmark or the way of timing it changed, so each version has a line of its own"
            trend.notes.append(Note("definition-differs", message))
    trends.sort(key=lambda trend: trend.machine or "")
    labels = [run.commit[:10] if run.commit else run.path.name for run in runs]
    return History(
        [run.commit for run in runs], labels, trends, ancestry, paired=False, notes=notes, latest=runs[-1].outline
    )


def _matching(cases: list[str], patterns: Sequence[str]) -> set[str]:
    """Return the cases that fit any pattern. A pattern may fit none, since old results may lack a case."""
    wanted: set[str] = set()
    for pattern in patterns:
        with contextlib.suppress(PerfkitError):
            wanted |= matching_names(cases, [pattern])
    return wanted if patterns else set(cases)


def _read(paths: Sequence[Path], metric: str | None, settings: Settings, notes: list[Note]) -> Iterator[_Run]:
    """Yield each saved run. A folder may hold other files too, but a file that was named must be a result."""
    for given in paths:
        found = (path for path in given.rglob("*") if path.name.endswith((".json", ".json.gz")))
        for path in sorted(path for path in found if path.name not in _ASV_INDEXES) if given.is_dir() else [given]:
            try:
                yield _run(path, load(path), metric, settings)
            except PerfkitError as error:
                if path == given:
                    raise
                notes.append(Note("unreadable", f"left out {error}"))


def _run(path: Path, result: Result, metric: str | None, settings: Settings) -> _Run:
    selection, figures = settings.selection, {}
    wanted = _matching([row.case for row in result.rows], selection.patterns)
    for row in (row for row in result.rows if row.case in wanted):
        if row.status is Status.OK and row.candidate in (selection.candidates or [row.candidate]):
            name = metric or row.main_metric
            if logs := _logs(row, name):
                # A figure without an error was measured in another way, and does not belong on the same line.
                has_error = name in row.metrics and row.metrics[name].error is not None
                definition = row.definition, row.timer, row.cache, row.thread_setting, has_error
                threshold = Policy(settings.threshold).threshold_for(row)
                figures[row.case, row.candidate] = _Figure(logs, name, threshold, definition)
    machine = result.machine
    named = [machine.get("name") or machine.get("cpu"), machine.get("env_name")]
    identity = repr([result.tool, named, hardware(machine, with_gpus=True)])
    date = (result.recordings[0].date if result.recordings else None) or ""
    return _Run(
        path,
        result.commit,
        date,
        identity,
        ", ".join(map(str, filter(None, named))) or result.tool,
        replace(result, rows=[], blocks={}),
        figures,
        [] if figures else [row.case for row in result.rows],
    )


def _logs(row: Row, metric: str) -> Interval | None:
    summary = row.summary()
    value = summary.typical if metric == TIME else row.figure(metric)
    if metric == TIME and row.processes and not row.plan.totals:  # a slow spell of the machine rarely hits them all
        value = min(median(process.values) for process in row.processes)
    if not value or value < 0:
        return None
    low, high = (summary.p5 or summary.q1, summary.p95 or summary.q3) if metric == TIME else (None, None)
    return Interval(math.log(value), math.log(min(low or value, value)), math.log(high or value))


def _by_number(path: Path) -> str:
    """Return a key for sorting paths by which run-9 comes before run-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))


def _machine_names(runs: list[_Run]) -> dict[str, str]:
    names = {run.machine: run.machine_name for run in runs}
    counts = Counter(names.values())
    return {key: name if counts[name] == 1 else f"{name} ({n})" for n, (key, name) in enumerate(names.items(), start=1)}


def _trend(name: RowName, machine: str, figures: dict[int, _Figure]) -> Trend:
    indices, logs = list(figures), [figure.logs.centre for figure in figures.values()]
    last = figures[indices[-1]]
    trend = Trend(name, last.metric, last.threshold, machine)
    trend.points = {index: figure.logs.less(logs[0]) for index, figure in figures.items()}
    if len(logs) < 2:
        return trend
    steps = find_steps(logs, trend.threshold)
    trend.whole = between_ends(logs)
    trend.jumps = [Jump(indices[before], indices[after], change) for (before, after), change in steps.items()]
    trend.conclude()
    level = logs[max((after for _, after in steps), default=0) : -1][-10:]
    latest = logs[-1] - median(level)
    if abs(latest) > max(math.log1p(trend.threshold), 2 * (max(level) - min(level))):
        message = f"the last run is at {format_change(math.exp(latest))}, but one run cannot tell a step from noise"
        trend.notes.append(Note("last-run-differs", message))
    return trend
