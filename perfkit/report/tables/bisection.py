"""The report of `bisect`."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

from perfkit._quantities import format_change, plural
from perfkit.judge.findings import notes_to_dicts
from perfkit.judge.verdict import Verdict
from perfkit.protocol.metrics import TIME
from perfkit.report.cells import change_cell, change_fields, row_title, shorten
from perfkit.report.commands import MOST_COMMANDS, Commands
from perfkit.report.model import Cell, Cells, Column, Line, Report, Table, numeric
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
    search = outcome.search
    stretches = search.stretches if search else []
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
        for part in stretches
    ]
    return {
        "case": outcome.name[0],
        "candidate": outcome.name[1],
        "metric": outcome.metric,
        "verdict": outcome.verdict.value,
        **change_fields(outcome.whole),
        "steps": steps,
        "ranges": ranges,
        "untestable": search.untestable if search else [],
        "notes": notes_to_dicts([*_notes(outcome), *map(_range_note, stretches)]),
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


def _cells(change: Cell, commit: Cell | str, subject: Cell | str = "", share: str = "", merge: str = "") -> Cells:
    return {
        Column("change"): change,
        numeric("share"): share,
        Column("commit"): commit,
        Column("subject", fold=2): subject,
        Column("merged by", fold=1): merge[:10],
    }


def _lines(bisection: Bisection, outcome: RowOutcome) -> Iterator[Line]:
    title, search = row_title(outcome.name, outcome.metric), outcome.search
    if not search:
        cells = _cells(change_cell(outcome.whole, stands_out=False), "", Cell(outcome.verdict.value, "faint"))
        yield Line(title, cells, _notes(outcome), routine=True)
        return
    yield Line(title, _cells(change_cell(search.whole), Cell("end to end", "faint")), _notes(outcome))
    for step in search.steps:
        share, subject = step.change.centre / search.whole.centre, shorten(bisection.ancestry.subject(step.commit))
        cells = _cells(change_cell(step.change), step.commit[:10], subject, f"{share:.0%}", step.merged_by or "")
        yield Line(title, cells)
    for part in search.stretches:
        share, where = part.change.centre / search.whole.centre, f"{part.before[:10]}..{part.commit[:10]}"
        why = Cell(f"{plural(part.commits, 'commit')}, {_REASONS[part.reason][0]}", "doubt")
        yield Line(title, _cells(change_cell(part.change), where, why, f"{share:.0%}"), [_range_note(part)])


def _report(bisection: Bisection, commands: Commands) -> Report:
    outcomes = sorted(bisection.outcomes, key=lambda one: -one.search.whole.centre if one.search else math.inf)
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
        [Table.of(line for outcome in outcomes for line in _lines(bisection, outcome))],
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
