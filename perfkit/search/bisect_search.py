"""The search for the commits behind one change. It says what to measure next, and measures nothing itself.

A range is split at a commit that is measured in the same rounds as both of its ends. Each half that holds a change
is searched in turn, so a change that came in several steps is found as several.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from perfkit.judge.intervals import Interval
from perfkit.judge.verdict import has_changed
from perfkit.search.trends import creep

# A measurement that leaves doubt is repeated with more effort, up to this level.
MOST_EFFORT = 2
# A step is looked for if it is beyond the threshold, or has this share of the whole change.
_LEAST_SHARE = 0.2
# How many commits of a broken stretch are tried, once its edges are known.
_MOST_BROKEN = 8

Reason = Literal["untestable", "gradual", "unsettled", "other-branch", "unfinished"]
Changes = Callable[[str, str], Interval | None]
# The places in a line of those commits that can affect the row.
Suspects = Callable[[list[str]], Sequence[int]]


class Graph(Protocol):
    def parents(self, commit: str) -> list[str]: ...
    def fork_point(self, first: str, second: str) -> str | None: ...
    def line(self, old: str, new: str) -> list[str]: ...


@dataclass(frozen=True)
class Step:
    """A commit that was confirmed to differ from its parent, `before`."""

    before: str
    commit: str
    change: Interval
    merged_by: str | None = None


@dataclass(frozen=True)
class Stretch:
    """A range that holds a change, and why it was narrowed no further."""

    before: str
    commit: str
    commits: int
    change: Interval
    reason: Reason


@dataclass(frozen=True, eq=False)
class Lead:
    """A range that is thought to hold a change."""

    line: list[str]
    change: Interval
    effort: int = 0
    merge: Step | None = None  # the merge that brought this range in
    is_guess: bool = False  # `change` is the merge's, and this branch has not been measured yet
    origin: "Lead | None" = None  # the range whose change this half seemed to hold


class Search:
    """The search for one row. The caller measures `commits_for` one of the `leads`, and then calls `learn`."""

    def __init__(
        self, graph: Graph, line: list[str], whole: Interval, threshold: float, suspects: Suspects = lambda _: ()
    ) -> None:
        self._graph, self.whole, self._suspects = graph, whole, suspects
        self.least = min(math.log1p(threshold), _LEAST_SHARE * whole.size)
        self.leads = [Lead(line, whole)]
        self.untestable: list[str] = []
        self._steps: list[Step] = []
        self._stretches: list[Stretch] = []
        self._explained: set[str] = set()  # merges whose change was found again in their branch

    @property
    def steps(self) -> list[Step]:
        steps = (step for step in self._steps if step.commit not in self._explained)
        return sorted(steps, key=lambda step: -step.change.size)

    @property
    def stretches(self) -> list[Stretch]:
        unfinished = [_stretch(lead, "unfinished") for lead in self.leads if not lead.is_guess]
        return sorted([*self._stretches, *unfinished], key=lambda stretch: -stretch.change.size)

    @property
    def remainder(self) -> float:
        """The part of the whole change that was not placed, or 0 if the intervals or its size make it nothing."""
        parts = [part.change for part in self.steps] + [part.change for part in self.stretches]
        return creep(self.whole, parts, math.expm1(self.least)) or 0

    def commits_for(self, lead: Lead) -> tuple[str, ...]:
        """Return the commits to measure in the same rounds: a lead's ends, and the commit that splits it."""
        middle = None if lead.is_guess else self._middle(lead.line)
        return (lead.line[0], middle, lead.line[-1]) if middle else (lead.line[0], lead.line[-1])

    def learn(self, lead: Lead, changes: Changes, failed: Collection[str]) -> None:
        """Take in the measurement of `commits_for(lead)`."""
        commits = self.commits_for(lead)
        self.leads.remove(lead)
        self.untestable += [commit for commit in commits if commit in failed and commit not in self.untestable]
        parts = [changes(old, new) for old, new in itertools.pairwise(commits)]
        if lead.is_guess:
            self._enter_branch(lead, parts[0])
        elif len(commits) == 2:
            self._confirm(lead, parts[0])
        elif commits[1] in failed:
            self.leads.append(lead)
        elif parts[0] and parts[1]:
            self._split(lead, commits[1], parts[0], parts[1])
        elif not self._try_harder(lead):
            self._give_up(lead)

    def _middle(self, line: list[str]) -> str | None:
        """Return the commit at which to split. A broken stretch has its edges found first, and then its inside."""
        broken = [index for index, commit in enumerate(line[1:-1], start=1) if commit in self.untestable]
        if not broken and len(line) > 2 and (suspects := self._suspects(line)):
            # Half of them lie on each side. A lone one is cut off from what follows it, and then from what precedes it.
            return line[min(suspects[max(0, len(suspects) // 2 - 1)], len(line) - 2)]
        gaps = list(itertools.pairwise([0, *broken, len(line) - 1]))
        for choice in ([gaps[0], gaps[-1]], gaps if len(broken) < _MOST_BROKEN else gaps[:1]):
            start, end = max(choice, key=lambda gap: gap[1] - gap[0])
            if end - start > 1:
                return line[(start + end) // 2]
        return None

    def _matters(self, change: Interval) -> bool:
        """Return whether a change is certain, and large enough to look for."""
        return has_changed(change, math.expm1(self.least))

    def _is_flat(self, change: Interval, lead: Lead) -> bool:
        return change.size < self.least and change.largest < max(self.least, lead.change.size / 2)

    def _try_harder(self, lead: Lead) -> bool:
        """Have a lead measured again with more blocks. Return False if it has had the most already."""
        if lead.effort < MOST_EFFORT:
            self.leads.append(replace(lead, effort=lead.effort + 1))
        return lead.effort < MOST_EFFORT

    def _go_back(self, lead: Lead) -> None:
        """Have the split that led to a range measured again, since the range turned out to hold no change."""
        if lead.origin and not self._try_harder(lead.origin):
            self._give_up(lead.origin)

    def _give_up(self, lead: Lead) -> None:
        self._stretches.append(_stretch(lead, "unsettled"))

    def _split(self, lead: Lead, middle: str, left: Interval, right: Interval) -> None:
        index = lead.line.index(middle)
        parts = (lead.line[: index + 1], left), (lead.line[index:], right)
        halves = [Lead(line, change, merge=lead.merge) for line, change in parts]
        small, large = sorted(halves, key=lambda half: half.change.size)
        both, expected = left.centre + right.centre, lead.change.centre
        if self._matters(small.change) and self._matters(large.change):
            self.leads += [small, large]
        elif self._stands_out(large.change, small.change, lead):
            self.leads.append(replace(large, origin=lead))
        elif lead.origin and both / expected < _LEAST_SHARE and not self._matters(large.change):
            self._go_back(lead)
        elif self._try_harder(lead):
            return
        elif self._matters(large.change):
            self.leads.append(replace(large, origin=lead))
        elif not all(self._is_flat(change, lead) for change in (left, right)) and abs(both) >= self.least:
            self._give_up(lead)
        elif abs(both) >= self.least:
            self._stretches.append(_stretch(lead, "gradual"))

    def _stands_out(self, large: Interval, small: Interval, lead: Lead) -> bool:
        """Return whether one half plainly holds the change. Later splits check that, so it need not be certain."""
        if self._matters(large) and self._is_flat(small, lead):
            return True
        is_likely = large.centre / lead.change.centre > 0.5 and large.size > max(self.least, large.margin / 2)
        return is_likely and small.size < large.size / 2

    def _confirm(self, lead: Lead, change: Interval | None) -> None:
        """Take in a range's last measurement. It had no part in choosing the commit, so its interval is fair."""
        before, commit = lead.line[0], lead.line[-1]
        falls_short = change and change.size < lead.change.size / 2 and lead.effort < MOST_EFFORT
        if not (change and self._bears_out(change, lead)) or falls_short:
            if change and self._is_flat(change, lead):
                self._go_back(lead)
            elif not self._try_harder(lead):
                self._give_up(lead)
        elif before not in self._graph.parents(commit):
            reason: Reason = "untestable" if len(lead.line) > 2 else "other-branch"
            self._stretches.append(_stretch(replace(lead, change=change), reason))
        else:
            step = Step(before, commit, change, lead.merge.commit if lead.merge else None)
            self._steps.append(step)
            self.leads += [Lead(line, change, merge=step, is_guess=True) for line in self._branches(step)]

    def _bears_out(self, change: Interval, lead: Lead) -> bool:
        return self._matters(change) and change.centre * lead.change.centre > 0

    def _branches(self, merge: Step) -> Iterator[list[str]]:
        for parent in self._graph.parents(merge.commit):
            fork = self._graph.fork_point(merge.before, parent)
            if fork and fork != parent:
                yield self._graph.line(fork, parent)

    def _enter_branch(self, lead: Lead, change: Interval | None) -> None:
        """Search a merged branch if it has the change by itself. Otherwise the merge stays the answer."""
        assert lead.merge
        if change and self._bears_out(change, lead):
            self._explained.add(lead.merge.commit)
            self.leads.append(Lead(lead.line, change, merge=lead.merge))
        elif change and not self._is_flat(change, lead):
            self._try_harder(lead)
        elif not change and len(lead.line) > 2:  # an end of the branch is broken, so the next commit stands in
            line = lead.line[:-1] if lead.line[-1] in self.untestable else lead.line[1:]
            self.leads.append(replace(lead, line=line))


def _stretch(lead: Lead, reason: Reason) -> Stretch:
    """Return the smallest range around the lead that surely holds its change."""
    while lead.origin and not lead.change.is_certain:
        lead = lead.origin
    return Stretch(lead.line[0], lead.line[-1], len(lead.line) - 1, lead.change, reason)
