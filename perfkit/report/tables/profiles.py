"""The report of `profile --against`."""

from typing import Any

from perfkit._quantities import digits, format_change, format_seconds, plural
from perfkit.judge.findings import notes_to_dicts
from perfkit.report.html.figures import Card, Section
from perfkit.report.html.flames import flame_graph
from perfkit.report.model import Cell, Column, Line, Report, Table
from perfkit.report.pages import Page
from perfkit.report.steps import shorten
from perfkit.results.model import Note
from perfkit.search.profile_against import ROOT, Function, ProfileComparison
from perfkit.search.profiles import Difference

_SHOWN, _CALLER_WIDTH = 20, 20
_LEGEND = [
    "times are a function's own, for each call of the case, under a profiler that slows short Python calls most",
    "└ is an operator or a native call, and a part of the function above",
]


def profiles_page(comparison: ProfileComparison) -> Page:
    def document() -> dict[str, Any]:
        totals = {"base": comparison.base.total, "new": comparison.new.total}
        row = {"case": comparison.case, "candidate": comparison.candidate, **totals, "functions": _entries(comparison)}
        return {"notes": notes_to_dicts(_notes(comparison)), "rows": [row]}

    def sections() -> list[Section]:
        sides = {"new": comparison.new, "base": comparison.base}
        cards = [Card(f"{name}: {side.label}", [flame_graph(comparison, side)]) for name, side in sides.items()]
        explanation = "Widths are time, on one scale. A function whose own time grew is red, and one that shrank green."
        return [Section("Flame graphs", explanation, cards, leads=True)]

    return Page(lambda: _report(comparison), document, sections)


def _notes(comparison: ProfileComparison) -> list[Note]:
    message = (
        f"{_signed(comparison.unexplained)} a call belongs to no listed function: it is spread thinly or lost in "
        "the noise, which more --blocks would reduce"
    )
    return [*comparison.notes, *([Note("unplaced", message)] if comparison.unexplained else [])]


def _callers(comparison: ProfileComparison) -> dict[Function, Function]:
    """For each function, the caller through which its time changed most."""
    base, new = comparison.base.callees(), comparison.new.callees()
    edges = {(caller, callee) for side in (base, new) for caller in side for callee in side[caller]}
    sizes = {(a, b): abs(new.get(a, {}).get(b, 0) - base.get(a, {}).get(b, 0)) for a, b in sorted(edges) if a != b}
    return {callee: caller for caller, callee in sorted(sizes, key=sizes.__getitem__) if caller != ROOT}


def _figures(difference: Difference[Any]) -> dict[str, float]:
    return {name: getattr(difference, name) for name in ("base", "new", "calls_base", "calls_new")}


def _entries(comparison: ProfileComparison) -> list[dict[str, Any]]:
    entries, callers = [], _callers(comparison)
    for difference in comparison.changed:
        function = difference.key
        line = None if function == ROOT else (comparison.base.lines | comparison.new.lines)[function] or None
        shared = {"file": function.file, "line": line, "touched": function in comparison.touched}
        caller = callers[function].name if function in callers else None
        entries.append({"name": function.name, **shared, **_figures(difference), "caller": caller, "within": None})
        entries += [
            {"name": part.key, **shared, **_figures(part), "caller": None, "within": function.name}
            for part in comparison.operations.get(function, ())
        ]
    return entries


def _signed(seconds: float) -> str:
    return ("+" if seconds > 0 else "-") + format_seconds(abs(seconds))


def _line(entry: dict[str, Any]) -> Line:
    change, is_part = entry["new"] - entry["base"], bool(entry["within"])
    calls = (f"{n:.0f}" if n == round(n) else digits(n) for n in (entry["calls_base"], entry["calls_new"]))
    cells = [
        Cell(_signed(change), "faint" if is_part else "bad" if change > 0 else "good"),
        *(Cell(format_seconds(entry[side]) if entry[side] else "") for side in ("base", "new")),
        Cell(" → ".join(dict.fromkeys(calls)) if entry["calls_base"] or entry["calls_new"] else ""),
        Cell("touched" if entry["touched"] and not is_part else "", "doubt"),
        Cell("" if is_part else entry["file"].rpartition("/")[2] + (f":{entry['line']}" if entry["line"] else "")),
        Cell(shorten((entry["caller"] or "").rpartition(".")[2], _CALLER_WIDTH), "faint"),
    ]
    is_library = entry["name"] == f"<{entry['file'].rpartition('/')[2]}>"
    name = entry["name"] if is_library else ".".join(entry["name"].replace(".<locals>", "").split(".")[-2:])
    return Line(f"└ {entry['name']}" if is_part else name, cells)


def _report(comparison: ProfileComparison) -> Report:
    base, new, entries = comparison.base, comparison.new, _entries(comparison)
    columns = [
        *(Column(title, right=True) for title in ("change", "base", "new", "calls")),
        Column("diff"),
        Column("place", fold=2),
        Column("called by", fold=1),
    ]
    context = [
        ("" if comparison.is_sampled else "under the profiler ")
        + f"a call took {format_seconds(base.total)} at {base.label} and {format_seconds(new.total)} "
        f"at {new.label} ({format_change(new.total / (base.total or 1))}), in {plural(len(new.blocks), 'block')}"
    ]
    caveats = [note.message for note in _notes(comparison)]
    report = Report(f"profile of {comparison.case} against {base.label}", context, caveats=caveats)
    if not entries:
        report.summary = ["no function's time changed beyond the noise and the threshold"]
        return report
    first = comparison.changed[0]
    report.summary = [f"{first.key.name} changed most: {_signed(first.change)} a call"]
    report.tables = [Table(columns, list(map(_line, entries[:_SHOWN])), "function").without_empty_columns()]
    report.legend = _LEGEND[: 1 + any(entry["within"] for entry in entries[:_SHOWN])]
    if comparison.is_sampled:
        report.legend = ["times are a function's own, for each call of the case, from its share of the samples"]
    if len(entries) > _SHOWN:
        report.caveats.append(f"{plural(len(entries) - _SHOWN, 'smaller change')} can be seen with --format json")
    return report
