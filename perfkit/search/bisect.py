"""`bisect`: find the commits that changed each case."""

import functools
import math
import time
from dataclasses import dataclass, field, replace

from perfkit._errors import PerfkitError
from perfkit._quantities import format_change, plural
from perfkit.engine.progress import Observer
from perfkit.engine.state import DEFAULT_TIMEOUT
from perfkit.engine.two_sides import NamedSides
from perfkit.judge.findings import Kind, finding_of
from perfkit.judge.intervals import Interval
from perfkit.judge.verdict import CHANGED, Verdict
from perfkit.protocol.metrics import TIME
from perfkit.results.model import Note, RowName
from perfkit.search.bisect_search import MOST_EFFORT, Lead, Search
from perfkit.search.commits import Commits, Measurement
from perfkit.settings import Settings
from perfkit.sides.ancestry import Ancestry
from perfkit.sides.revisions import working_root
from perfkit.suite.model import Suite

# The most that one measurement may take of the remaining budget.
_BUDGET_SHARE = 0.25
# A commit is taken to hang after this many times as long as both ends took, and never sooner than this in seconds.
_PATIENCE = 10
# A split is checked by all that follows, so it gets this share of the blocks that the verdict on the ends took.
_BLOCKS_SHARE, _FEWEST_BLOCKS = 0.5, 4
_GROWTH = 2.25  # of the blocks, each time that a measurement leaves doubt


@dataclass
class RowOutcome:
    """What the search has found out about one row."""

    name: RowName
    metric: str = TIME
    verdict: Verdict = Verdict.INCONCLUSIVE  # between the ends
    whole: Interval | None = None
    search: Search | None = None  # if the ends differ
    notes: list[Note] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)  # why each of these commits could not be tested
    blocks: int = _FEWEST_BLOCKS  # for a split
    needs_soak: bool = False  # it waits, or has rare costs


@dataclass
class Bisection:
    line: list[str]
    outcomes: list[RowOutcome]
    ancestry: Ancestry
    measured: int = 0
    notes: list[Note] = field(default_factory=list)
    interrupted: bool = False


def run_bisect(
    suite: Suite, named_sides: NamedSides, metric: str | None, settings: Settings, observer: Observer
) -> Bisection:
    """Find the commits that changed each row. After an interrupt or a spent budget, return what is known so far."""
    ancestry = Ancestry(working_root(suite))
    line = ancestry.line(ancestry.commit(named_sides.base), ancestry.commit(named_sides.new or "HEAD"))
    commits = Commits(suite, named_sides.recipe, settings, observer)
    bisection = Bisection(line, [], ancestry)
    with commits.open([line[0], line[-1]]) as names:
        bisection.outcomes = [RowOutcome(name, metric or TIME) for name in names]
        observer.say(f"measuring both ends of {plural(len(line) - 1, 'commit')}")
        began = time.monotonic()
        _compare_ends(bisection, commits, metric)
        patience = math.ceil(_PATIENCE * max(1, time.monotonic() - began))
        if patience < DEFAULT_TIMEOUT and not any(case.benchmark.table.timeout for case in commits.cases):
            commits.settings = replace(commits.settings, timeout=settings.timeout or patience)
        if not any(outcome.needs_soak for outcome in bisection.outcomes):
            commits.settings = replace(commits.settings, soak=settings.soak or 0)
        while commits.seconds_left != 0 and (leads := _next_leads(bisection.outcomes)):
            _follow(leads, commits, observer)
    bisection.measured, bisection.interrupted = len(commits.measured), commits.interrupted
    bisection.notes = commits.notes
    return bisection


def _compare_ends(bisection: Bisection, commits: Commits, metric: str | None) -> None:
    ends, doubted = (bisection.line[0], bisection.line[-1]), bisection.outcomes
    for effort in (0, 1):
        blocks = _blocks(doubted, effort) if effort else None
        # While no case is known to differ, there is no search to keep the budget for.
        share = 1 if effort and not any(outcome.search for outcome in bisection.outcomes) else _BUDGET_SHARE
        measurement = commits.measure(ends, {outcome.name for outcome in doubted}, share=share, blocks=blocks)
        doubted = [outcome for outcome in doubted if not _judge_ends(outcome, bisection, measurement, commits, metric)]
        if not doubted or commits.seconds_left == 0:
            break
    if all(outcome.verdict is Verdict.SKIPPED for outcome in bisection.outcomes):
        first = bisection.outcomes[0]
        raise PerfkitError(f"no case can be compared between the ends; {first.name[0]}: {first.notes[0].message}")


def _judge_ends(
    outcome: RowOutcome, bisection: Bisection, measurement: Measurement, commits: Commits, metric: str | None
) -> bool:
    """Choose the metric to follow. Return False if a metric may have changed and more blocks could tell."""
    ends = bisection.line[0], bisection.line[-1]
    outcome.verdict = Verdict.SKIPPED
    problems = {end: problem for end in ends if (problem := measurement.problem(end, outcome.name))}
    outcome.notes = [Note("end-untestable", f"at {end[:10]}, {problem}") for end, problem in problems.items()]
    if problems:
        return True
    row = measurement.compared(*ends)[outcome.name]
    verdicts = {name: verdict for name, verdict in row.verdicts.items() if metric in (None, name)}
    changes = {name: change for name in verdicts if (change := row.change_in(name))}
    if not changes:
        outcome.notes = [Note("no-figure", f"it has no figure for {metric or 'time or memory'}")]
        return True
    set_ups = {process.set_up for process in row.row.processes}
    threshold, needed = commits.policy.threshold_for(row.row), math.ceil(_BLOCKS_SHARE * len(set_ups))
    outcome.blocks = commits.settings.blocks or max(_FEWEST_BLOCKS, needed)
    outcome.needs_soak = bool(row.row.plan.totals)
    differing = [name for name in changes if verdicts[name] in CHANGED]
    if row.judgement.decided_by in differing:  # The verdict on the time is then borrowed from that metric.
        differing = [name for name in differing if name != TIME]
    outcome.metric = next(iter(differing or changes))
    outcome.verdict, outcome.whole = verdicts[outcome.metric], changes[outcome.metric]
    is_unclear = outcome.verdict is Verdict.INCONCLUSIVE  # then any note may be the reason
    outcome.notes = [note for note in row.judgement.notes if is_unclear or finding_of(note).kind is not Kind.REMARK]
    for name in differing[1:]:
        if row.is_news(name):
            message = f"{name} changed by {format_change(changes[name].ratio)} too; --metric {name} follows that"
            outcome.notes.append(Note("also-changed", message))
    if differing:
        suspects = commits.suspects.of_row(outcome.name)
        outcome.search = Search(bisection.ancestry, bisection.line, outcome.whole, threshold, suspects)
        return True
    return not any(
        verdicts[name] is Verdict.INCONCLUSIVE and change.size > math.log1p(threshold) * (1 if name == TIME else 4)
        for name, change in changes.items()
    )


def _blocks(outcomes: list[RowOutcome], effort: int) -> int:
    return math.ceil(max(outcome.blocks for outcome in outcomes) * _GROWTH**effort)


Leads = list[tuple[RowOutcome, Search, Lead]]


def _next_leads(outcomes: list[RowOutcome]) -> Leads:
    """Return the next lead, and those of other rows that need the same commits. Large steps come before small ones."""
    leads = [(one, one.search, lead) for one in outcomes if one.search for lead in reversed(one.search.leads)]
    if not leads:
        return []
    _, search, first = min(leads, key=lambda entry: entry[2].change.size < entry[1].whole.size / 2)
    wanted = search.commits_for(first), first.effort
    return [(one, search, lead) for one, search, lead in leads if (search.commits_for(lead), lead.effort) == wanted]


def _follow(leads: Leads, commits: Commits, observer: Observer) -> None:
    outcome, search, lead = leads[0]
    wanted = search.commits_for(lead)
    cases = outcome.name[0] + (f" and {len(leads) - 1} more" if len(leads) > 1 else "")
    doing = f"measuring {wanted[1][:10]}" + (" again, with more blocks" if lead.effort else "")
    left = f"{plural(len(lead.line) - 1, 'commit')} left" if len(lead.line) > 2 else "one commit left to confirm"
    observer.say(f"{cases}: {left}; {doing}")
    # A pair gives the reported interval, so it gets the blocks of a split in doubt, unless --blocks counts them.
    effort = lead.effort + (len(wanted) == 2 and not commits.settings.blocks and lead.effort < MOST_EFFORT)
    blocks = _blocks([outcome for outcome, _, _ in leads], effort)
    names = {outcome.name for outcome, _, _ in leads}
    measurement = commits.measure(wanted, names, share=_BUDGET_SHARE, blocks=blocks)
    for outcome, search, lead in leads:
        problems = {commit: problem for commit in wanted if (problem := measurement.problem(commit, outcome.name))}
        outcome.problems |= problems
        search.learn(lead, functools.partial(measurement.change, outcome.name, outcome.metric), problems)
