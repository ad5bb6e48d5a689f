"""The tables that --details adds, both for one result and for a comparison."""

from collections.abc import Iterable

from perfkit._quantities import format_seconds, plural
from perfkit.report.model import Cells, Column, Line, Table, numeric
from perfkit.results.model import Row
from perfkit.results.plan import Plan
from perfkit.results.summary import Summary


def detail_line(row: Row, cells: Cells) -> Line:
    return Line(row.case, cells, routine=True, candidate=row.candidate)


def time_cells(summary: Summary, *statistics: str) -> Cells:
    seconds = {name: getattr(summary, name) for name in statistics}
    return {numeric(name): "" if time is None else format_seconds(time) for name, time in seconds.items()}


def count_cells(summary: Summary, *, fold: int = 0) -> Cells:
    return {numeric(name, fold=fold): str(getattr(summary, name) or "") for name in ("samples", "processes")}


def plans_table(rows: Iterable[Row]) -> Table:
    """Return a table of how each case was sampled and judged."""
    plans = {row.case: row.plan for row in rows if row.plan.is_recorded}
    return Table.of(Line(case, _plan_cells(plan), routine=True) for case, plan in plans.items())


def _plan_cells(plan: Plan) -> Cells:
    lead_in = f"a lead-in of {format_seconds(plan.lead_in)}" if plan.lead_in else "a lead-in of one call"
    decisions = {
        f"totals ({plan.totals})" if plan.totals else "typical rounds": True,
        "lost time left out": plan.leaves_out_lost_time,
        "turns within a call": plan.pauses_calls,
        "stream not held": not plan.holds_stream,
        "one arm at a time": not plan.together,
        "all CPUs": plan.all_cpus,
        "one call a set-up": plan.calls_once,
        "set-up reused": plan.reuses_set_up,
        plural(plan.warmups, "warm-up"): plan.warmups,
        lead_in: plan.lead_in is not None,
        f"{plural(plan.single_calls, 'single call')} a process": plan.single_calls,
        f"{plural(plan.audited_samples, 'audited call')} a process": plan.audited_samples,
    }
    return {
        numeric("calls a sample"): ", ".join(map(str, dict.fromkeys(plan.loops))),
        numeric("rounds"): " to ".join(map(str, dict.fromkeys([plan.rounds, plan.most_rounds]))),
        Column("plan", fold=1, prose=True): ", ".join(text for text, holds in decisions.items() if holds),
    }
