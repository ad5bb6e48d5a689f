"""The reports of `calibrate` and `explain`."""

from dataclasses import asdict
from itertools import starmap
from typing import Any

from perfkit._quantities import digits, format_bytes, format_rate, format_seconds, plural
from perfkit.report import cells
from perfkit.report.html import figures
from perfkit.report.model import Cell, Cells, Column, Line, Report, Table, numeric
from perfkit.report.pages import Page
from perfkit.results.model import Note, Roof
from perfkit.tuning.curves import WINNING_SPEED
from perfkit.tuning.model import HEALTHY, Calibration, Curve, Noise, Operation
from perfkit.tuning.noise import ROWS
from perfkit.tuning.routing import Option, Plan
from perfkit.tuning.verification import PlanCheck


def calibration_page(calibration: Calibration) -> Page:
    models = [(op, *curve) for op in calibration.operations.values() for curve in op.curves.items()]
    document = {
        **asdict(calibration.key),
        "date": calibration.date,
        "machine": calibration.machine,
        "health": calibration.health,
        "noise": asdict(calibration.noise),
        "roofs": [asdict(roof) | {"ridges": _ridges(roof)} for roof in calibration.roofs],
        "rows": list(starmap(_model_row, models)),
    }
    noise = calibration.noise
    report = Report(
        f"calibration · {plural(calibration.key.threads, 'thread')} · {calibration.date[:10]}",
        [cells.describe_machine(calibration.machine)],
        [_noise_table(noise), _roofs_table(calibration.roofs), Table.of(starmap(_model_line, models), "operation")],
        legend=[
            f"a slowdown is found four times in five, in a suite of {ROWS} rows",
            "drift is the widest gap between three runs of the same code",
            "the ridge is the FLOP per byte of main memory above which compute is the limit",
            f"a backend wins where it beats the reference by {WINNING_SPEED - 1:.0%}; `explain` picks the fastest",
        ],
        caveats=[f"{name} is {state}" for name, state in calibration.health.items() if state != HEALTHY],
        summary=[
            f"recommended threshold: {noise.threshold:.0%} for `ab`, "
            f"{noise.separate_threshold:.0%} for runs recorded apart"
        ],
    )
    return Page(lambda: report, lambda: document, lambda: figures.of_calibration(calibration))


def _ridges(roof: Roof) -> dict[str, float]:
    return {dtype: peak / roof.bandwidths[-1].rate for dtype, peak in roof.peaks.items() if roof.bandwidths}


def _model_row(operation: Operation, backend: str, curve: Curve) -> dict[str, Any]:
    row: dict[str, Any] = {
        "op": operation.name,
        "backend": backend,
        "reference": operation.reference,
        "overhead": curve.overhead,
        "per_unit": curve.per_unit,
        "unit": operation.unit,
        "error": curve.error,
    }
    for upload, ending in ((False, ""), (True, "_with_upload")):
        row[f"crossover{ending}"] = (bracket := curve.crossover(upload=upload)) and bracket._asdict()
        row[f"wins{ending}"] = [span._asdict() for span in curve.wins(upload=upload)]
    return row


def _model_line(operation: Operation, backend: str, curve: Curve) -> Line:
    cost = format_seconds(curve.per_unit) if curve.per_unit >= 1e-9 else f"{digits(curve.per_unit * 1e12)} ps"
    wins, with_upload = (", ".join(starmap(_span, curve.wins(upload=upload))) or "never" for upload in (False, True))
    is_reference = backend == operation.reference
    filled: Cells = {
        Column("backend"): backend,
        numeric("overhead"): f"{digits(curve.overhead * 1e6)} µs",
        numeric("cost"): f"{cost}/{operation.unit}",
        numeric("fit error"): f"{curve.error:.0%}",
        Column("wins at sizes"): "reference" if is_reference else wins,
        Column("with upload", fold=1): "" if is_reference else with_upload,
    }
    return Line(operation.name, filled)


def _span(low: float | None, high: float | None) -> str:
    if low is None:
        return "all" if high is None else f"≤ {high:.0f}"
    return f"≥ {low:.0f}" if high is None else f"{low:.0f}" if low == high else f"{low:.0f}–{high:.0f}"


def _noise_table(noise: Noise) -> Table:
    facts = {
        f"slowdown that `ab` finds in {format_seconds(d.seconds)} a case": f"{d.change:.1%}" for d in noise.detectable
    }
    facts |= {
        "drift between separate runs": f"{noise.drift:.1%}",
        "timer resolution": format_seconds(noise.timer_resolution),
    }
    return Table.of((Line(name, {numeric(""): value}) for name, value in facts.items()), "noise")


def _roofs_table(roofs: list[Roof]) -> Table:
    lines, columns = [], [Column("roof"), numeric("rate"), Column("")]
    for roof in roofs:
        ridges = {dtype: f"ridge {digits(ridge)} FLOP/B" for dtype, ridge in _ridges(roof).items()}
        facts = [(dtype, format_rate(peak, "FLOP"), ridges.get(dtype, "")) for dtype, peak in roof.peaks.items()]
        facts += [
            (b.level, format_rate(b.rate, "B"), format_bytes(b.capacity) if b.capacity else "") for b in roof.bandwidths
        ]
        transfers = {"upload": roof.upload, "download": roof.download}
        facts += [(name, format_rate(rate, "B"), "") for name, rate in transfers.items() if rate]
        lines += [Line(roof.device, dict(zip(columns, fact, strict=True))) for fact in facts]
    return Table.of(lines, "device")


def verification_page(checks: list[PlanCheck]) -> Page:
    def line(check: PlanCheck) -> Line:
        held = "near a crossover" if check.near_crossover else "holds"
        filled: Cells = {
            numeric("size"): f"{check.size:.0f}",
            Column("choice"): check.choice,
            numeric("over reference"): cells.times(check.over_reference),
            numeric("over fastest"): cells.times(check.over_fastest),
            Column("contract", fold=1): Cell(check.violation, "bad") if check.violation else held,
        }
        return Line(check.op, filled)

    violations = sum(bool(check.violation) for check in checks)
    report = Report(
        "plans tested on sizes that were not used for fitting",
        tables=[Table.of(map(line, checks), "operation")],
        legend=[
            "ratios are the chosen backend's time over another's; only a violation that the interval supports counts"
        ],
        summary=[f"{plural(violations, 'violation')} at {plural(len(checks), 'size')}"],
    )
    return Page(lambda: report, lambda: {"violations": violations, "rows": list(map(asdict, checks))})


def plan_page(plan: Plan) -> Page:
    def line(option: Option) -> Line:
        filled: Cells = {
            numeric("predicted"): format_seconds(option.seconds) if option.seconds else "",
            Column(""): "rejected" if option.rejected else Cell("chosen", "good"),
        }
        return Line(option.backend, filled, [Note("rejected", option.rejected)] if option.rejected else [])

    table = Table.of(map(line, plan.options), "backend")
    title = plan.op if plan.size is None else f"{plan.op} at size {plan.size:.0f}"
    report = Report(title, tables=[table], summary=[f"choice: {plan.backend}; {plan.reason}"])
    return Page(lambda: report, plan.to_dict, rows_key="options")
