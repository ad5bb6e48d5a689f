"""`history`: each case over many revisions, measured now or read from saved results."""

import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from perfkit._errors import PerfkitError
from perfkit._quantities import format_change, format_percent, plural
from perfkit.engine.progress import Observer
from perfkit.judge.intervals import NO_CHANGE, Interval
from perfkit.judge.policy import DEFAULT_THRESHOLD
from perfkit.judge.verdict import has_changed
from perfkit.protocol.metrics import JUDGED, TIME
from perfkit.results.model import Note, Result, RowName
from perfkit.search.commits import Commits, Measurement
from perfkit.search.trends import creep
from perfkit.settings import Recipe, Settings
from perfkit.sides.ancestry import Ancestry
from perfkit.sides.revisions import working_root
from perfkit.suite.model import Suite

# Both ends and two batches, which shows a trend in about the time of a few runs of `ab`.
_DEFAULT_STEPS = 12
# Measured in the same rounds as both ends. This bounds the number of processes that are alive at once.
_BATCH = 6
# A step is believed if its two measurements are within this factor of each other.
_AGREEMENT = 2.5


@dataclass(frozen=True)
class Jump:
    before: int  # an index into the revisions, as is the next
    after: int
    change: Interval


@dataclass
class Trend:
    name: RowName
    metric: str = TIME
    threshold: float = DEFAULT_THRESHOLD
    machine: str | None = None  # of saved results
    points: dict[int, Interval] = field(default_factory=dict)  # against the first that has a figure
    whole: Interval | None = None
    jumps: list[Jump] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    @property
    def is_judged(self) -> bool:
        return self.metric in (TIME, *JUDGED)

    def conclude(self) -> None:
        self.jumps.sort(key=lambda jump: -jump.change.size)
        if self.whole and (rest := creep(self.whole, [jump.change for jump in self.jumps], self.threshold)):
            message = (
                f"{format_change(math.exp(rest))} came little by little, "
                f"in no clear step beyond {format_percent(self.threshold)}"
            )
            self.notes.append(Note("creep", message))


@dataclass
class History:
    commits: list[str | None]  # a saved result may name none
    labels: list[str]
    trends: list[Trend]
    ancestry: Ancestry
    paired: bool
    notes: list[Note] = field(default_factory=list)
    interrupted: bool = False
    latest: Result | None = None  # of saved results, without its rows; it says how they were measured


def measure_history(
    suite: Suite,
    targets: Sequence[str],
    steps: int | None,
    recipe: Recipe,
    metric: str | None,
    settings: Settings,
    observer: Observer,
) -> History:
    """Measure the revisions in turns. After an interrupt or a spent budget, return what was measured so far."""
    ancestry = Ancestry(working_root(suite))
    labels = _choose(targets, steps, ancestry)
    line, commits = list(labels), Commits(suite, recipe, settings, observer)
    history = History([*line], [*labels.values()], [], ancestry, paired=True)
    # Each batch spans the whole range, so that a run that ends early still shows the trend.
    count = max(1, math.ceil((len(line) - 2) / _BATCH))
    with commits.open([line[0], line[-1]]) as names:
        history.trends = list(map(Trend, names))
        for number in range(count):
            if number and commits.seconds_left == 0:
                break
            batch = [line[-1], line[0], *line[1 + number : -1 : count]]
            observer.say(f"measuring {plural(len(batch), 'revision')} in turns, batch {number + 1} of {count}")
            measurement = commits.measure(batch, names, share=1 / (count - number + 1))
            for trend in history.trends:
                _add_points(trend, measurement, line, batch, metric, commits)
        if not any(trend.points for trend in history.trends):
            first = history.trends[0]
            raise PerfkitError(f"no case was measured at either end; {first.name[0]}: {first.notes[0].message}")
        _confirm_jumps(history, line, commits, observer)
    for trend in history.trends:
        _start_at_first(trend)
    history.notes, history.interrupted = commits.notes, commits.interrupted
    return history


def _choose(targets: Sequence[str], steps: int | None, ancestry: Ancestry) -> dict[str, str]:
    """Return the label of each commit to measure. A range is thinned evenly, and a list only if `steps` is given."""
    labels: dict[str, str] = {}
    for target in targets:
        if ".." in target:
            old, new = (end or "HEAD" for end in re.split(r"\.{2,3}", target, maxsplit=1))
            line = ancestry.line(ancestry.commit(old), ancestry.commit(new))
            labels |= {commit: commit[:10] for commit in line} | {line[0]: old, line[-1]: new}
            steps = steps or _DEFAULT_STEPS
        elif re.search(r"[*?[]", target):
            if not (tags := ancestry.tags(target)):
                raise PerfkitError(f"no tag or file fits `{target}`")
            labels |= {ancestry.commit(f"refs/tags/{tag}"): tag for tag in tags}
        else:
            labels[ancestry.commit(target)] = target
    if len(labels) < 2:
        raise PerfkitError("a history needs two revisions or more", "give a range such as v1.0..HEAD")
    line, count = list(labels), min(steps or len(labels), len(labels))
    chosen = [line[round(index * (len(line) - 1) / (count - 1))] for index in range(count)]
    return {commit: commit[:10] if labels[commit] == commit else labels[commit] for commit in chosen}


def _add_points(
    trend: Trend, measurement: Measurement, line: list[str], batch: list[str], metric: str | None, commits: Commits
) -> None:
    """Add a batch's changes to a trend: against the first revision, or the last if the first cannot run the case."""
    for commit in batch:
        if problem := measurement.problem(commit, trend.name):
            trend.notes.append(Note("untestable", f"where it has no figure, {problem.splitlines()[0].rstrip(':')}"))
    trend.notes = list({note.code: note for note in trend.notes}.values())
    has_first = 0 in trend.points if trend.points else not measurement.problem(line[0], trend.name)
    anchor = line[0] if has_first else line[-1]
    if measurement.problem(anchor, trend.name) or not (row := measurement.row(anchor, trend.name)):
        return
    trend.metric, trend.threshold = metric or row.main_metric, commits.policy.threshold_for(row)
    others = [commit for commit in batch if commit != anchor and not measurement.problem(commit, trend.name)]
    changes = {commit: measurement.change(trend.name, trend.metric, anchor, commit) for commit in others}
    if metric and others and not any(changes.values()):
        if (note := Note("no-figure", f"it has no figure for {metric}")) not in trend.notes:
            trend.notes.append(note)
        return
    for commit, change in (changes | {anchor: NO_CHANGE}).items():
        if change:
            trend.points.setdefault(line.index(commit), change)


def _confirm_jumps(history: History, line: list[str], commits: Commits, observer: Observer) -> None:
    """Measure neighbours that seem to differ again as a pair, which gives each step a fair interval."""
    suspects: dict[tuple[int, int], list[Trend]] = {}
    for trend in history.trends:
        for (before, old), (after, new) in itertools.pairwise(sorted(trend.points.items())):
            if trend.is_judged and abs(new.centre - old.centre) > 0.8 * math.log1p(trend.threshold):
                suspects.setdefault((before, after), []).append(trend)
    for number, ((before, after), trends) in enumerate(suspects.items()):
        if commits.seconds_left == 0:
            return
        observer.say(f"checking the step from {history.labels[before]} to {history.labels[after]}")
        pair = line[before], line[after]
        measurement = commits.measure(pair, {trend.name for trend in trends}, share=1 / (len(suspects) - number + 1))
        for trend in trends:
            change = measurement.change(trend.name, trend.metric, *pair)
            if not (change and has_changed(change, trend.threshold)):
                continue
            if 1 / _AGREEMENT < (trend.points[after].centre - trend.points[before].centre) / change.centre < _AGREEMENT:
                trend.jumps.append(Jump(before, after, change))
            else:
                message = f"two measurements disagree about {history.labels[before]}..{history.labels[after]}"
                trend.notes.append(Note("unsettled", message))
    for trend in history.trends:  # only now is it known what the steps leave over
        _start_at_first(trend)
        trend.conclude()


def _start_at_first(trend: Trend) -> None:
    if len(trend.points) < 2:
        return
    first, last = trend.points[min(trend.points)], trend.points[max(trend.points)]
    trend.whole = last.relative_to(first)
    trend.points = {index: point.less(first.centre) for index, point in trend.points.items()}
