"""The reports of `doctor`, `profile` and `baseline list`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from perfkit._quantities import format_seconds, plural
from perfkit.processes.noise import Source
from perfkit.report.cells import describe_machine
from perfkit.report.model import Cell, Cells, Column, Line, Report, Table, Tone, numeric
from perfkit.report.pages import Page
from perfkit.results.model import Note, Result, Status
from perfkit.search.profile import HotSpot
from perfkit.tuning.health import Health
from perfkit.tuning.model import ABSENT, HEALTHY


def doctor_page(machine: dict[str, Any], backends: list[Health], sources: list[Source]) -> Page:
    tables = [Table.of(map(_backend_line, backends), "backend"), Table.of(map(_noise_line, sources), "source of noise")]
    document = {"machine": machine, "backends": list(map(asdict, backends)), "noise": list(map(asdict, sources))}
    return Page(lambda: Report("doctor", [describe_machine(machine)], tables), lambda: document, rows_key="backends")


def _backend_line(health: Health) -> Line:
    word = health.state.partition(":")[0]
    tone: Tone = "good" if word == HEALTHY else "faint" if word == ABSENT else "bad"
    cells: Cells = {
        Column("state"): Cell(word, tone),
        Column("version"): health.version or "",
        Column("devices", fold=1): " ".join(health.devices),
        Column("dtypes", fold=1): " ".join(health.dtypes),
    }
    return Line(health.backend, cells, [Note(word, f"{word}: {health.reason}")] if health.reason else [])


def _noise_line(source: Source) -> Line:
    effect = Cell("adds noise", "doubt") if source.noisy else Cell("" if source.noisy is None else "fine")
    notes = [Note("remedy", source.remedy)] if source.noisy is not False else []
    return Line(source.name, {Column("state"): source.state or "unknown", Column("effect"): effect}, notes)


def profile_page(name: str, spots: list[HotSpot]) -> Page:
    lines, share = [], numeric("share")
    for spot in spots:
        place = f" ({'/'.join(spot.place.split('/')[-2:])})" if spot.place else ""
        cells: Cells = {
            share: f"{spot.share:.1%}",
            numeric("own time"): format_seconds(spot.own_seconds),
            numeric("with callees"): format_seconds(spot.total_seconds),
            numeric("calls"): str(spot.calls or ""),
        }
        lines.append(Line(spot.function + place, cells))
        lines += [Line(f"└ {part['name']}", {share: Cell(f"{part['share']:.1%}", "faint")}) for part in spot.operations]
    legend = ["└ is a part of the own time of the function above; the profiler slows short Python calls most"]
    report = Report(f"hot spots of {name}", tables=[Table.of(lines, "function")])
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
        return Line(row["suite"], {column: str(text or "") for column, text in zip(columns, texts, strict=True)})

    columns = [Column("machine"), Column("CPU", fold=1), Column("date"), Column("commit"), numeric("rows")]
    report = Report(plural(len(rows), "baseline"), tables=[Table.of(map(line, rows), "suite")])
    return Page(lambda: report, lambda: {"rows": rows})
