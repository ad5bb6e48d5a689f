"""Testing the plans on sizes that no fit has seen."""

import itertools
from dataclasses import dataclass

from perfkit.judge.paired import judge_paired
from perfkit.judge.policy import Policy
from perfkit.results.model import Row, Status
from perfkit.tuning.model import Calibration, Operation, Params
from perfkit.tuning.operations import between
from perfkit.tuning.routing import make_plan

BLOCKS = 6
OVER_REFERENCE, OVER_FASTEST = 1.10, 1.25


@dataclass(frozen=True)
class PlanCheck:
    op: str
    size: float | None
    choice: str | None = None
    over_reference: float | None = None
    fastest: str | None = None
    over_fastest: float | None = None
    near_crossover: bool = False
    violation: str | None = None


def held_out(operation: Operation) -> list[Params]:
    """Return the parameters halfway between each two measured sizes."""
    middles = (between(*pair) for pair in itertools.pairwise(operation.params))
    return [params for params in middles if params not in operation.params]


def judge_point(calibration: Calibration, operation: Operation, rows: list[Row], points: int) -> PlanCheck:
    """Check the plan against the rows of one case. A violation counts only if the interval supports it."""
    ok = {row.candidate: row for row in rows if row.status is Status.OK}
    if operation.reference not in ok:
        return PlanCheck(operation.name, None)  # the benchmark does not take this size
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
