"""How each case was sampled and judged, for --details."""

from collections.abc import Sequence

from perfkit._quantities import format_seconds, plural
from perfkit.report.model import Cell, Column, Line, Table
from perfkit.results.model import Row
from perfkit.results.plan import Plan

_COLUMNS = [Column("calls a sample", right=True), Column("rounds", right=True), Column("plan", fold=1, prose=True)]


def plans_table(rows: Sequence[Row]) -> Table:
    plans = {row.case: row.plan for row in rows if row.plan.is_recorded}
    return Table(_COLUMNS, [Line(case, list(map(Cell, _texts(plan))), routine=True) for case, plan in plans.items()])


def _texts(plan: Plan) -> list[str]:
    lead_in = f"a lead-in of {format_seconds(plan.lead_in)}" if plan.lead_in else "a lead-in of one call"
    decisions = {
        f"totals ({plan.totals})" if plan.totals else "typical rounds": True,
        "lost time left out": plan.leaves_out_lost_time,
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
    return [
        ", ".join(map(str, dict.fromkeys(plan.loops))),
        " to ".join(map(str, dict.fromkeys([plan.rounds, plan.most_rounds]))),
        ", ".join(text for text, holds in decisions.items() if holds),
    ]
