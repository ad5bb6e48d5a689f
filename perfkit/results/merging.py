"""Joining the shards of one run, or several runs of one suite."""

from collections import Counter
from dataclasses import dataclass, replace

from perfkit._errors import PerfkitError
from perfkit.results.machines import unlike_hardware
from perfkit.results.model import Result, Row, Status

# Of one row's statuses in several runs, the first here stands.
_PRECEDENCE = (Status.WRONG, Status.FAILED, Status.OK, Status.SKIPPED)
_MUST_AGREE = ("definition", "timer", "cache", "thread_setting")


@dataclass(frozen=True)
class Allowances:
    gaps: bool = False
    duplicates: bool = False
    across_machines: bool = False


def merge(named: list[tuple[str, Result]], allow: Allowances) -> Result:
    named = _without_copies(named, allow)
    # In an order that does not depend on the command line's, so that the two sides of `ab` stay paired.
    named.sort(key=lambda part: [(r.shard or (0, 0), r.date or "", r.id) for r in part[1].recordings])
    first = named[0][1]
    merged = replace(first, rows=[], blocks={}, recordings=[], notes=[], machine=dict(first.machine), comparisons=0)
    _check_alike(named, merged, allow)
    _check_shards(named, merged, allow)
    rows: dict[tuple[str, ...], Row] = {}
    places: dict[str, int] = {}
    for name, part in named:
        offset = len(merged.recordings)
        merged.recordings += part.recordings
        merged.notes += [note for note in part.notes if note not in merged.notes]
        libraries = merged.machine.get("libraries", {}) | part.machine.get("libraries", {})
        merged.machine = part.machine | {k: v for k, v in merged.machine.items() if v} | {"libraries": libraries}
        merged.pyperf_metadata = merged.pyperf_metadata or part.pyperf_metadata
        for place, case in enumerate(dict.fromkeys(row.case for row in part.rows)):
            places.setdefault(case, place if part.settings.selection.shard else len(places))
        for case, blocks in part.blocks.items():
            merged.blocks.setdefault(case, []).extend(replace(b, recording=b.recording + offset) for b in blocks)
        for row in part.rows:
            moved = replace(row, processes=[replace(p, recording=p.recording + offset) for p in row.processes])
            rows[row.key] = _joined(rows[row.key], moved, name) if row.key in rows else moved
    merged.rows = sorted(rows.values(), key=lambda row: places[row.case])  # shards were dealt like cards
    if known := [part.unbenchmarked for _, part in named if part.unbenchmarked is not None]:
        merged.unbenchmarked = [one for one in known[0] if all(one in others for others in known)]
    merged.complete = all(part.complete for _, part in named)
    fixed = all(part.settings.blocks for _, part in named)
    selection = replace(first.settings.selection, shard=None)
    merged.settings = replace(first.settings, selection=selection, blocks=first.settings.blocks if fixed else None)
    return merged


def _without_copies(named: list[tuple[str, Result]], allow: Allowances) -> list[tuple[str, Result]]:
    """Return the results with each recording only once, since repeated samples would pass for more evidence."""
    seen: dict[tuple[str, str | None], str] = {}
    kept = []
    for name, part in named:
        keys = [(recording.id, part.side) for recording in part.recordings]
        if earlier := next((seen[key] for key in keys if key in seen), None):
            if not (allow.duplicates and all(key in seen for key in keys)):
                raise PerfkitError(f"{name} duplicates what is in {earlier}", "--allow-duplicates counts a copy once")
            continue
        seen |= dict.fromkeys(keys, name)
        kept.append((name, part))
    return kept


def _check_alike(named: list[tuple[str, Result]], merged: Result, allow: Allowances) -> None:
    first_name, first = named[0]
    for name, part in named:
        facts = {
            "suite": (first.suite.name, part.suite.name),
            "side": (first.side, part.side),
            "commit": (first.commit, part.commit),
            "uncommitted edits": (first.edits or "none", part.edits or "none"),
            "method": (first.method, part.method),
            "--smoke": (first.settings.smoke, part.settings.smoke),
            "choice of affected cases": (first.affected or "all", part.affected or "all"),
            "--audit": (first.settings.audit, part.settings.audit),
        }
        for fact, (expected, found) in facts.items():
            if expected != found:
                raise PerfkitError(f"{name} and {first_name} differ in their {fact}: {found} and {expected}")
        if unlike := unlike_hardware(first.machine, part.machine, with_gpus=True):
            if not allow.across_machines:
                hint = "--across-machines joins them all the same"
                raise PerfkitError(f"{name} and {first_name} come from machines of unlike {', '.join(unlike)}", hint)
            merged.add_note("machine-differs", "its parts were measured on unlike machines; the first is described")
        if not part.complete and not allow.gaps:
            raise PerfkitError(f"{name} is an interrupted run", "finish it with `run --resume`, or add --allow-gaps")


def _check_shards(named: list[tuple[str, Result]], merged: Result, allow: Allowances) -> None:
    shards = [recording.shard for _, part in named for recording in part.recordings if recording.shard]
    if not shards:
        return
    splits = {
        (r.shard and r.shard[1], part.suite.text, repr(replace(part.settings.selection, shard=None)))
        for _, part in named
        for r in part.recordings
    }
    if len(splits) > 1:
        raise PerfkitError("these are not shards of one run: their count, suite or selection differs")
    total, counts = shards[0][1], Counter(index for index, _ in shards)
    if (repeated := [index for index, count in counts.items() if count > 1]) and not allow.duplicates:
        raise PerfkitError(
            f"shard {repeated[0]}/{total} is there twice", "--allow-duplicates joins both as repeated runs"
        )
    if missing := ", ".join(f"{index}/{total}" for index in range(1, min(total, 10_000) + 1) if index not in counts):
        if not allow.gaps:
            raise PerfkitError(f"a shard is missing: {missing}", "--allow-gaps joins the rest")
        merged.add_note("shards-missing", f"merged without shard {missing}")


def _joined(earlier: Row, later: Row, name: str) -> Row:
    if earlier.status is later.status is Status.OK:
        for key in _MUST_AGREE:
            if getattr(earlier, key) != getattr(later, key):
                raise PerfkitError(f"{name}: {later.name} has another {key.replace('_', ' ')} than in the other files")
    leading = min(earlier, later, key=lambda row: _PRECEDENCE.index(row.status))
    notes = [note for row in (earlier, later) if row.status is leading.status for note in row.notes]
    leading = replace(
        leading,
        plan=replace(leading.plan, totals=earlier.plan.totals or later.plan.totals),
        unmeasured=earlier.unmeasured and later.unmeasured,
        footprint=earlier.footprint if earlier.footprint == later.footprint else None,
    )
    return replace(leading, processes=earlier.processes + later.processes, notes=list(dict.fromkeys(notes)))
