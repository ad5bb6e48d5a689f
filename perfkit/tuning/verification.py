"""Testing the plans on sizes that no fit has seen."""

import itertools
from dataclasses import dataclass, replace

from perfkit._errors import PerfkitError
from perfkit.judge.paired import judge_paired
from perfkit.judge.policy import Policy
from perfkit.results.model import Row, Status
from perfkit.suite.loading import bundled_suites, load_suite
from perfkit.suite.model import Case
from perfkit.tuning.bench import Bench
from perfkit.tuning.model import Calibration, Operation, Params
from perfkit.tuning.operations import between
from perfkit.tuning.routing import make_plan

BLOCKS = 6
OVER_REFERENCE, OVER_FASTEST = 1.10, 1.25


@dataclass(frozen=True)
class PlanCheck:
    op: str
    size: float
    choice: str
    over_reference: float | None = None
    fastest: str | None = None
    over_fastest: float | None = None
    near_crossover: bool = False
    violation: str | None = None


def verify_plans(calibration: Calibration, bench: Bench) -> list[PlanCheck]:
    """Measure each operation halfway between each two calibrated sizes, and check the plan there."""
    points = [
        (operation, params)
        for operation in calibration.operations.values()
        for pair in itertools.pairwise(operation.params)
        if (params := between(*pair)) not in operation.params
    ]
    checks = []
    for origin in dict.fromkeys(operation.suite for operation, _ in points):
        bench = replace(bench, suite=load_suite(bundled_suites().get(origin, origin)), deadline=None)
        own = [(op, _case(bench, op, params)) for op, params in points if op.suite == origin]
        rows = bench.run([case for _, case in own], blocks=BLOCKS).rows
        for operation, case in own:
            ok = {row.candidate: row for row in rows if row.case == case.name and row.status is Status.OK}
            if operation.reference in ok:  # otherwise the benchmark does not take this size
                checks.append(_check(calibration, operation, ok, len(points)))
    if not checks:
        raise PerfkitError("no size between the calibrated ones could be measured, so nothing was verified")
    return checks


def _case(bench: Bench, operation: Operation, params: Params) -> Case:
    (case,) = bench.cases([(operation.benchmark, params)])
    return replace(case, entries=tuple(entry for entry in case.entries if entry.candidate.name in operation.curves))


def _check(calibration: Calibration, operation: Operation, ok: dict[str, Row], points: int) -> PlanCheck:
    """Check the plan against the working rows of one case. A violation counts only if the interval supports it."""
    size = ok[operation.reference].work["size"]
    choice = make_plan(calibration, operation.name, round(size), upload=False).backend
    if choice not in ok:
        return PlanCheck(operation.name, size, choice, violation=f"{choice} was chosen, and did not run")

    def against(other: str) -> tuple[float, float]:
        if other == choice:
            return 1.0, 1.0
        judged = judge_paired(ok[other], ok[choice], Policy(comparisons=2 * points, blocks=BLOCKS))
        return judged.ratio or 1.0, judged.ratio_low or 0.0

    ratios = {name: against(name) for name in ok}
    fastest = max(ratios, key=lambda name: ratios[name][0])
    near = _near_crossover(calibration, operation, size)
    violation = None
    if ratios[operation.reference][1] > OVER_REFERENCE:
        violation = f"over {OVER_REFERENCE - 1:.0%} slower than {operation.reference}"
    elif ratios[fastest][1] > OVER_FASTEST and not near:
        violation = f"over {OVER_FASTEST - 1:.0%} slower than {fastest}"
    return PlanCheck(
        operation.name, size, choice, ratios[operation.reference][0], fastest, ratios[fastest][0], near, violation
    )


def _near_crossover(calibration: Calibration, operation: Operation, size: float) -> bool:
    """Return whether the choice differs between the measured sizes just below and just above this one."""
    around = [s for s in operation.sizes if s <= size][-1:] + [s for s in operation.sizes if s >= size][:1]
    return len({make_plan(calibration, operation.name, round(s), upload=False).backend for s in around}) > 1
