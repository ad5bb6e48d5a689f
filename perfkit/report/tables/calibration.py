"""The reports of `calibrate` and `explain`."""

from dataclasses import asdict
from typing import Any

from perfkit._quantities import digits, format_bytes, format_rate, format_seconds, plural
from perfkit.report import cells
from perfkit.report.html import figures
from perfkit.report.model import Cell, Column, Line, Report, Table
from perfkit.report.pages import Page
from perfkit.results.model import Note, Roof
from perfkit.tuning.curves import WINNING_SPEED
from perfkit.tuning.model import HEALTHY, Calibration, Noise
from perfkit.tuning.noise import ROWS
from perfkit.tuning.routing import Plan
from perfkit.tuning.verification import PlanCheck


def calibration_page(calibration: Calibration) -> Page:
    rows = _model_rows(calibration)
    document = {
        **asdict(calibration.key),
        "date": calibration.date,
        "machine": calibration.machine,
        "health": calibration.health,
        "noise": asdict(calibration.noise),
        "roofs": [asdict(roof) | {"ridges": _ridges(roof)} for roof in calibration.roofs],
        "rows": rows,
    }
    noise = calibration.noise
    report = Report(
        f"calibration · {plural(calibration.key.threads, 'thread')} · {calibration.date[:10]}",
        [cells.describe_machine(calibration.machine)],
        [_noise_table(noise), _roofs_table(calibration.roofs), _models_table(rows)],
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


def _model_rows(calibration: Calibration) -> list[dict[str, Any]]:
    return [
        {
            "op": operation.name,
            "backend": backend,
            "reference": operation.reference,
            "overhead": curve.overhead,
            "per_unit": curve.per_unit,
            "unit": operation.unit,
            "error": curve.error,
            **{
                key: (bracket := curve.crossover(upload=upload)) and bracket._asdict()
                for key, upload in (("crossover", False), ("crossover_with_upload", True))
            },
            "wins": [span._asdict() for span in curve.wins(upload=False)],
            "wins_with_upload": [span._asdict() for span in curve.wins(upload=True)],
        }
        for operation in calibration.operations.values()
        for backend, curve in operation.curves.items()
    ]


def _noise_table(noise: Noise) -> Table:
    facts = {
        f"slowdown that `ab` finds in {format_seconds(d.seconds)} a case": f"{d.change:.1%}" for d in noise.detectable
    }
    facts |= {
        "drift between separate runs": f"{noise.drift:.1%}",
        "timer resolution": format_seconds(noise.timer_resolution),
    }
    return Table([Column("", right=True)], [Line(name, [Cell(value)]) for name, value in facts.items()], "noise")


def _roofs_table(roofs: list[Roof]) -> Table:
    lines = []
    for roof in roofs:
        ridges = {dtype: f"ridge {digits(ridge)} FLOP/B" for dtype, ridge in _ridges(roof).items()}
        facts = [(dtype, format_rate(peak, "FLOP"), ridges.get(dtype, "")) for dtype, peak in roof.peaks.items()]
        facts += [
            (b.level, format_rate(b.rate, "B"), format_bytes(b.capacity) if b.capacity else "") for b in roof.bandwidths
        ]
        transfers = {"upload": roof.upload, "download": roof.download}
        facts += [(name, format_rate(rate, "B"), "") for name, rate in transfers.items() if rate]
        lines += [Line(roof.device, list(map(Cell, fact))) for fact in facts]
    return Table([Column("roof"), Column("rate", right=True), Column("")], lines, "device")


def _models_table(rows: list[dict[str, Any]]) -> Table:
    def span(low: float | None, high: float | None) -> str:
        if low is None:
            return "all" if high is None else f"≤ {high:.0f}"
        return f"≥ {low:.0f}" if high is None else f"{low:.0f}" if low == high else f"{low:.0f}–{high:.0f}"

    def wins_at(row: dict[str, Any], key: str) -> str:
        if row["backend"] == row["reference"]:
            return "reference" if key == "wins" else ""
        return ", ".join(span(**ends) for ends in row[key]) or "never"

    def line(row: dict[str, Any]) -> Line:
        cost = f"{digits(row['per_unit'] * 1e12)} ps/{row['unit']}"
        if row["per_unit"] >= 1e-9:
            cost = f"{format_seconds(row['per_unit'])}/{row['unit']}"
        model = (f"{digits(row['overhead'] * 1e6)} µs", cost, f"{row['error']:.0%}")
        spans = (wins_at(row, key) for key in ("wins", "wins_with_upload"))
        return Line(row["op"], list(map(Cell, (row["backend"], *model, *spans))))

    figures_of_model = (Column(title, right=True) for title in ("overhead", "cost", "fit error"))
    columns = [Column("backend"), *figures_of_model, Column("wins at sizes"), Column("with upload", fold=1)]
    return Table(columns, list(map(line, rows)), "operation")


def verification_page(checks: list[PlanCheck]) -> Page:
    def line(check: PlanCheck) -> Line:
        ratios = ("" if ratio is None else f"{digits(ratio)}×" for ratio in (check.over_reference, check.over_fastest))
        outcome = (
            Cell(check.violation, "bad")
            if check.violation
            else Cell("near a crossover" if check.near_crossover else "holds")
        )
        return Line(check.op, [*map(Cell, (f"{check.size:.0f}", check.choice or "", *ratios)), outcome])

    columns = [Column("size", right=True), Column("choice"), Column("over reference", right=True)]
    columns += [Column("over fastest", right=True), Column("contract", fold=1)]
    violations = sum(bool(check.violation) for check in checks)
    report = Report(
        "plans tested on sizes that were not used for fitting",
        tables=[Table(columns, list(map(line, checks)), "operation")],
        legend=[
            "ratios are the chosen backend's time over another's; only a violation that the interval supports counts"
        ],
        summary=[f"{plural(violations, 'violation')} at {plural(len(checks), 'size')}"],
    )
    return Page(lambda: report, lambda: {"violations": violations, "rows": list(map(asdict, checks))})


def plan_page(plan: Plan) -> Page:
    lines = [
        Line(
            option.backend,
            [
                Cell(format_seconds(option.seconds) if option.seconds else ""),
                Cell("rejected") if option.rejected else Cell("chosen", "good"),
            ],
            [Note("rejected", option.rejected)] if option.rejected else [],
        )
        for option in plan.options
    ]
    table = Table([Column("predicted", right=True), Column("")], lines, "backend").without_empty_columns()
    title = plan.op if plan.size is None else f"{plan.op} at size {plan.size:.0f}"
    report = Report(title, tables=[table], summary=[f"choice: {plan.backend}; {plan.reason}"])
    return Page(lambda: report, plan.to_dict, rows_key="options")
