"""The report of `bisect`."""

import math
from collections import Counter
from typing import Any

from perfkit._quantities import format_change, plural
from perfkit.judge.findings import notes_to_dicts
from perfkit.judge.verdict import Verdict
from perfkit.protocol.metrics import TIME
from perfkit.report.cells import change_cell, row_title, shorten
from perfkit.report.commands import MOST_COMMANDS, Commands
from perfkit.report.model import Cell, Column, Line, Report, Table
from perfkit.report.pages import Page
from perfkit.results.model import Note
from perfkit.search.bisect import Bisection, RowOutcome
from perfkit.search.bisect_search import Reason, Stretch

# What a table calls a range, and why it was narrowed no further.
_REASONS: dict[Reason, tuple[str, str]] = {
    "untestable": ("cannot be tested", "the commits in between do not build, fail or hang"),
    "gradual": ("in small steps", "no half of it holds a step that is large enough to place"),
    "unsettled": ("cannot tell", "the measurements stayed unclear; a quieter machine or more --blocks may settle it"),
    "other-branch": ("on another branch", "the older end has commits that the newer one lacks"),
    "unfinished": ("not finished", "the search ended early"),
}


def bisection_page(bisection: Bisection, commands: Commands) -> Page:
    def document() -> dict[str, Any]:
        rows = [_row(bisection, outcome) for outcome in bisection.outcomes]
        ends = {"good": bisection.line[0], "bad": bisection.line[-1]}
        return {**ends, "measured": bisection.measured, "notes": notes_to_dicts(bisection.notes), "rows": rows}

    return Page(lambda: _report(bisection, commands), document)


def _row(bisection: Bisection, outcome: RowOutcome) -> dict[str, Any]:
    search, whole = outcome.search, outcome.whole
    steps = [
        {
            "commit": step.commit,
            "subject": bisection.ancestry.subject(step.commit),
            **step.change.to_dict(),
            "share": step.change.centre / search.whole.centre,
            "parent": step.before,
            "merged_by": step.merged_by,
        }
        for step in (search.steps if search else ())
        if search
    ]
    ranges = [
        {"from": part.before, "to": part.commit, "commits": part.commits, "reason": part.reason} | part.change.to_dict()
        for part in (search.stretches if search else ())
    ]
    notes = [*_notes(outcome), *(_range_note(part) for part in (search.stretches if search else ()))]
    return {
        "case": outcome.name[0],
        "candidate": outcome.name[1],
        "metric": outcome.metric,
        "verdict": outcome.verdict.value,
        **(whole.to_dict() if whole else dict.fromkeys(["ratio", "ratio_low", "ratio_high"])),
        "steps": steps,
        "ranges": ranges,
        "untestable": search.untestable if search else [],
        "notes": notes_to_dicts(notes),
    }


def _range_note(part: Stretch) -> Note:
    where = f"{part.before[:10]}..{part.commit[:10]} ({plural(part.commits, 'commit')})"
    return Note(part.reason, f"{format_change(part.change.ratio)} lies in {where}: {_REASONS[part.reason][1]}")


def _notes(outcome: RowOutcome) -> list[Note]:
    search, notes = outcome.search, list(outcome.notes)
    if outcome.verdict is Verdict.SAME:
        notes.append(Note("ends-alike", "the ends do not differ by the threshold; --threshold looks for less"))
    if search and search.remainder:
        rest = format_change(math.exp(search.remainder))
        notes.append(Note("unplaced", f"a further {rest} could not be placed; it may have come in smaller steps"))
    if outcome.problems:
        commit, problem = next(iter(outcome.problems.items()))
        count, reason = plural(len(outcome.problems), "commit"), " ".join(problem.split())[:200]
        notes.append(Note("skipped-commits", f"{count} could not be tested; at {commit[:10]}, {reason}"))
    return notes


def _lines(bisection: Bisection, outcome: RowOutcome) -> list[Line]:
    title, search = row_title(outcome.name, outcome.metric), outcome.search
    if not search:
        cells = [change_cell(outcome.whole, stands_out=False), Cell(), Cell(), Cell(outcome.verdict.value, "faint")]
        return [Line(title, [*cells, Cell()], _notes(outcome), routine=True)]

    def share(centre: float) -> Cell:
        return Cell(f"{centre / search.whole.centre:.0%}")

    ends = [change_cell(search.whole), Cell(), Cell("end to end", "faint"), Cell(), Cell()]
    lines = [Line(title, ends, _notes(outcome))]
    for step in search.steps:
        subject = Cell(shorten(bisection.ancestry.subject(step.commit)))
        cells = [change_cell(step.change), share(step.change.centre), Cell(step.commit[:10]), subject]
        lines.append(Line(title, [*cells, Cell((step.merged_by or "")[:10])]))
    for part in search.stretches:
        where = Cell(f"{part.before[:10]}..{part.commit[:10]}")
        why = Cell(f"{plural(part.commits, 'commit')}, {_REASONS[part.reason][0]}", "doubt")
        cells = [change_cell(part.change), share(part.change.centre), where, why, Cell()]
        lines.append(Line(title, cells, [_range_note(part)]))
    return lines


def _report(bisection: Bisection, commands: Commands) -> Report:
    outcomes = sorted(bisection.outcomes, key=lambda one: -one.search.whole.centre if one.search else math.inf)
    columns = [
        Column("change"),
        Column("share", right=True),
        Column("commit"),
        Column("subject", fold=2),
        Column("merged by", fold=1),
    ]
    table = Table(columns, [line for outcome in outcomes for line in _lines(bisection, outcome)])
    searches = [(outcome, outcome.search) for outcome in outcomes if outcome.search]
    unfinished = [
        commands.bisect(part.before, part.commit, outcome.name, outcome.metric)
        for outcome, search in searches
        for part in search.stretches
        if part.reason == "unfinished"
    ]
    profiles = [
        commands.profile(search.steps[0].before, search.steps[0].commit, outcome.name)
        for outcome, search in searches
        if search.steps and outcome.metric == TIME
    ]
    good, bad = bisection.line[0], bisection.line[-1]
    return Report(
        f"bisect {good[:10]}..{bad[:10]}",
        [f"{plural(len(bisection.line) - 1, 'commit')} by first parents; {bisection.measured} measured"],
        [table.without_empty_columns()],
        ["a commit's change is against its parent, with a confidence interval; shares are of the change in log time"],
        [note.message for note in bisection.notes],
        summary=_summary(bisection),
        next_steps=list(filter(None, unfinished or profiles[:MOST_COMMANDS])),
    )


def _summary(bisection: Bisection) -> list[str]:
    searches = [outcome.search for outcome in bisection.outcomes if outcome.search]
    if not searches:
        alike = all(outcome.verdict in (Verdict.SAME, Verdict.SKIPPED) for outcome in bisection.outcomes)
        return ["no case differs between the ends" if alike else "cannot tell whether the ends differ"]
    culprits = Counter(step.commit for search in searches for step in search.steps)
    lines = [
        f"{commit[:10]} changed {plural(count, 'case')}: {bisection.ancestry.subject(commit)}"
        for commit, count in culprits.most_common(3)
    ]
    if len(culprits) > len(lines):
        lines.append(f"and {plural(len(culprits) - len(lines), 'other commit')}")
    if unplaced := sum(not search.steps for search in searches):
        lines.append(f"no single commit can be named for {plural(unplaced, 'case')}")
    return lines
