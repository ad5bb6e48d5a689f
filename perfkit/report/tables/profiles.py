"""The report of `profile --against`."""

from typing import Any

from perfkit._quantities import digits, format_change, format_seconds, plural
from perfkit.judge.findings import notes_to_dicts
from perfkit.report.html.figures import Card, Section
from perfkit.report.html.flames import flame_graph
from perfkit.report.model import Cell, Cells, Column, Line, Report, Table, numeric
from perfkit.report.pages import Page
from perfkit.results.model import Note
from perfkit.search.calls import ROOT, Function
from perfkit.search.profile_against import ProfileComparison
from perfkit.search.profile_differences import Difference

# The table of own times has this many lines below a culprit, and without one. A longer path loses its middle.
_SHOWN_BELOW_CULPRIT, _SHOWN, _LONGEST_PATH = 5, 15, 8


def profiles_page(comparison: ProfileComparison) -> Page:
    def document() -> dict[str, Any]:
        totals = {"base": comparison.base.total, "new": comparison.new.total}
        steps = [_entry(comparison, step) for step in comparison.path]
        found = {"culprit": steps[0] if steps else None, "path": steps[1:], "functions": _entries(comparison)}
        row = {"case": comparison.case, "candidate": comparison.candidate, **totals, **found}
        return {"notes": notes_to_dicts(_notes(comparison)), "rows": [row]}

    def sections() -> list[Section]:
        sides = {"new": comparison.new, "base": comparison.base}
        cards = [Card(f"{name}: {side.label}", [flame_graph(comparison, side)]) for name, side in sides.items()]
        explanation = "Widths are time, on one scale. A function whose own time grew is red, and one that shrank green."
        return [Section("Flame graphs", explanation, cards, leads=True)]

    return Page(lambda: _report(comparison), document, sections)


def _notes(comparison: ProfileComparison) -> list[Note]:
    message = "no single function carries the change: it is noise or is spread thinly, and more --blocks may tell"
    is_unplaced = comparison.differs and not comparison.path
    return [*comparison.notes, *([Note("unplaced", message)] if is_unplaced else [])]


def _callers(comparison: ProfileComparison) -> dict[Function, Function]:
    """Return, for each function, the caller through which its time changed most."""
    base, new = comparison.base.callees(), comparison.new.callees()
    edges = {(caller, callee) for side in (base, new) for caller in side for callee in side[caller]}
    sizes = {(a, b): abs(new.get(a, {}).get(b, 0) - base.get(a, {}).get(b, 0)) for a, b in sorted(edges) if a != b}
    return {callee: caller for caller, callee in sorted(sizes, key=sizes.__getitem__) if caller != ROOT}


def _figures(difference: Difference[Any]) -> dict[str, float]:
    return {name: getattr(difference, name) for name in ("base", "new", "calls_base", "calls_new")}


def _entry(comparison: ProfileComparison, difference: Difference[Function]) -> dict[str, Any]:
    function = difference.key
    line = None if function == ROOT else comparison.new.lines.get(function) or comparison.base.lines.get(function)
    place = {"name": function.name, "file": function.file, "line": line or None}
    return {**place, "touched": function in comparison.touched, **_figures(difference)}


def _entries(comparison: ProfileComparison) -> list[dict[str, Any]]:
    """Return the functions whose own time changed, each followed by its operations."""
    entries, callers = [], _callers(comparison)
    for difference in comparison.changed:
        function, entry = difference.key, _entry(comparison, difference)
        entries.append(entry | {"caller": callers[function].name if function in callers else None, "within": None})
        entries += [
            entry | {"name": part.key, **_figures(part), "caller": None, "within": function.name}
            for part in comparison.operations.get(function, ())
        ]
    return entries


def _name(entry: dict[str, Any]) -> str:
    if entry["name"] == "<module>":
        return f"top level of {'/'.join(entry['file'].split('/')[-2:])}"
    is_library = entry["name"] == f"<{entry['file'].rpartition('/')[2]}>"
    return str(entry["name"]) if is_library else ".".join(entry["name"].replace(".<locals>", "").split(".")[-2:])


def _place(entry: dict[str, Any]) -> str:
    return "/".join(entry["file"].split("/")[-2:]) + (f":{entry['line']}" if entry["line"] else "")


def _line(entry: dict[str, Any]) -> Line:
    change, is_part = entry["new"] - entry["base"], bool(entry.get("within"))
    calls = (f"{n:.0f}" if n == round(n) else digits(n) for n in (entry["calls_base"], entry["calls_new"]))
    signed = ("+" if change > 0 else "-") + format_seconds(abs(change))
    cells: Cells = {
        numeric("change"): Cell(signed, "faint" if is_part else "bad" if change > 0 else "good"),
        **{numeric(side): format_seconds(entry[side]) if entry[side] else "" for side in ("base", "new")},
        numeric("calls"): " → ".join(dict.fromkeys(calls)) if entry["calls_base"] or entry["calls_new"] else "",
    }
    if is_part:
        return Line(f"└ {entry['name']}", cells)
    touched = Cell("touched" if entry["touched"] else "", "doubt")
    return Line(_name(entry), cells | {Column("diff"): touched, Column("place", fold=1): _place(entry)})


def _summary(path: list[dict[str, Any]]) -> list[str]:
    culprit, change = path[0], path[0]["new"] - path[0]["base"]
    name = _name(culprit) + ("" if culprit["name"] == "<module>" else f" ({_place(culprit)})")
    lines = [f"culprit: {name} takes {format_seconds(abs(change))} {'more' if change > 0 else 'less'}"]
    edited = (
        "Its code was edited (`touched`). "
        if culprit["touched"]
        else "It is your code that pays for the change. " * bool(path[1:])
    )
    if path[1:]:
        return [*lines, f"{edited}Most of the change is down in {_name(path[-1])} ({_place(path[-1])})."]
    return [*lines, f"{edited}None of the functions that it calls carries most of the change."]


def _report(comparison: ProfileComparison) -> Report:
    base, new, entries = comparison.base, comparison.new, _entries(comparison)
    context = [
        ("" if comparison.is_sampled else "under the profiler ")
        + f"a call took {format_seconds(base.total)} at {base.label} and {format_seconds(new.total)} "
        f"at {new.label} ({format_change(new.total / (base.total or 1))}), in {plural(len(new.blocks), 'block')}"
    ]
    caveats = [note.message for note in _notes(comparison)]
    report = Report(f"profile of {comparison.case} against {base.label}", context, caveats=caveats)
    if path := [_entry(comparison, step) for step in comparison.path]:
        report.summary, lines = _summary(path), list(map(_line, path))
        if len(lines) > _LONGEST_PATH:
            half = _LONGEST_PATH // 2
            lines[half : 1 - half] = [Line(f"({len(lines) - 2 * half + 1} more)", {})]
        report.tables.append(Table.of(lines, "function", "From the culprit down, each function with all that it calls"))
    elif entries:
        report.summary = ["no culprit: time moved between functions, but none carries a change of the whole call"]
    else:
        report.summary = ["no function's time changed beyond the noise and the threshold"]
    shown, on_path = entries[: _SHOWN_BELOW_CULPRIT if path else _SHOWN], [(one["name"], one["file"]) for one in path]
    if any((entry["name"], entry["file"]) not in on_path for entry in shown):
        report.tables.append(Table.of(map(_line, shown), "function", "The largest changes in a function's own time"))
        if any(entry["within"] for entry in shown):
            report.legend.append("└ is an operator or a native call, and a part of the function above")
    if report.tables and not comparison.is_sampled:
        report.legend.append("the profiler slows short Python calls most, so take the size of a change from `ab`")
    if len(entries) > len(shown):
        report.legend.append(f"--format json lists {plural(len(entries) - len(shown), 'smaller change')}")
    return report
