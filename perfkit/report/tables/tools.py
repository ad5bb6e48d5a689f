"""The reports of `doctor`, `profile` and `baseline list`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from perfkit._quantities import format_seconds, plural
from perfkit.processes.noise import Source
from perfkit.report import cells
from perfkit.report.model import Cell, Column, Line, Report, Table, Tone
from perfkit.report.pages import Page
from perfkit.results.model import Note, Result, Status
from perfkit.search.profile import HotSpot
from perfkit.tuning.health import Health
from perfkit.tuning.model import ABSENT, HEALTHY


def doctor_page(machine: dict[str, Any], backends: list[Health], sources: list[Source]) -> Page:
    def backend_line(health: Health) -> Line:
        word = health.state.partition(":")[0]
        tone: Tone = "good" if word == HEALTHY else "faint" if word == ABSENT else "bad"
        details = [Cell(health.version or ""), Cell(" ".join(health.devices)), Cell(" ".join(health.dtypes))]
        notes = [Note(word, f"{word}: {health.reason}")] if health.reason else []
        return Line(health.backend, [Cell(word, tone), *details], notes)

    def source_line(source: Source) -> Line:
        effect = Cell("adds noise", "doubt") if source.noisy else Cell("" if source.noisy is None else "fine")
        notes = [Note("remedy", source.remedy)] if source.noisy is not False else []
        return Line(source.name, [Cell(source.state or "unknown"), effect], notes)

    columns = [Column("state"), Column("version"), Column("devices", fold=1), Column("dtypes", fold=1)]
    report = Report(
        "doctor",
        [cells.describe_machine(machine)],
        [
            Table(columns, list(map(backend_line, backends)), "backend"),
            Table([Column("state"), Column("effect")], list(map(source_line, sources)), "source of noise"),
        ],
    )
    document = {"machine": machine, "backends": list(map(asdict, backends)), "noise": list(map(asdict, sources))}
    return Page(lambda: report, lambda: document, rows_key="backends")


def profile_page(name: str, spots: list[HotSpot]) -> Page:
    lines = []
    for spot in spots:
        times = (format_seconds(spot.own_seconds), format_seconds(spot.total_seconds))
        place = f" ({'/'.join(spot.place.split('/')[-2:])})" if spot.place else ""
        lines.append(Line(spot.function + place, list(map(Cell, (f"{spot.share:.1%}", *times, str(spot.calls or ""))))))
        lines += [
            Line(f"└ {part['name']}", [Cell(f"{part['share']:.1%}", "faint"), Cell(), Cell(), Cell()])
            for part in spot.operations
        ]
    columns = [Column(title, right=True) for title in ("share", "own time", "with callees", "calls")]
    legend = ["└ is a part of the own time of the function above; the profiler slows short Python calls most"]
    report = Report(f"hot spots of {name}", tables=[Table(columns, lines, "function").without_empty_columns()])
    report.legend = legend if any(spot.calls for spot in spots) else ["the shares are of the samples that were taken"]
    return Page(lambda: report, lambda: {"row": name, "rows": list(map(asdict, spots))})


def baselines_page(baselines: dict[Path, Result], this_machine: str) -> Page:
    rows: list[dict[str, Any]] = [
        {
            "suite": result.suite.name,
            "fingerprint": path.parent.name,
            "this_machine": result.machine.get("fingerprint") == this_machine,
            "cpu": result.machine.get("cpu"),
            "date": result.recordings[0].date if result.recordings else None,
            "commit": result.commit,
            "rows": sum(row.status is Status.OK for row in result.rows),
            "path": path.as_posix(),
        }
        for path, result in baselines.items()
    ]

    def line(row: dict[str, Any]) -> Line:
        machine = row["fingerprint"] + (" (this one)" if row["this_machine"] else "")
        texts = (machine, row["cpu"], row["date"], (row["commit"] or "")[:10], row["rows"])
        return Line(row["suite"], [Cell(str(text or "")) for text in texts])

    columns = [Column("machine"), Column("CPU", fold=1), Column("date"), Column("commit"), Column("rows", right=True)]
    report = Report(
        plural(len(rows), "baseline"), tables=[Table(columns, list(map(line, rows)), "suite")] if rows else []
    )
    return Page(lambda: report, lambda: {"rows": rows})
