"""Which backend to use for an operation at a size, and why."""

import os
from dataclasses import asdict, dataclass
from typing import Any

from perfkit._errors import suggest
from perfkit._quantities import digits
from perfkit.tuning.curves import WINNING_SPEED
from perfkit.tuning.model import ABSENT, HEALTHY, Calibration, Operation

CPU = "numpy"


@dataclass(frozen=True)
class Option:
    backend: str
    seconds: float | None  # predicted
    rejected: str | None  # the reason; None for the one that was chosen


@dataclass(frozen=True)
class Plan:
    op: str
    size: float | None
    backend: str
    reason: str
    fallback: bool  # the CPU was chosen for want of something, and not on its merits
    options: tuple[Option, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"options": [asdict(option) for option in self.options]}


def make_plan(calibration: Calibration | str, op: str, shape: int | tuple[int, ...], *, upload: bool) -> Plan:
    """`calibration` may be the reason why there is none. A whole number is a size, and not a shape."""
    if isinstance(calibration, str):
        return Plan(op, None, CPU, calibration, True, (Option(CPU, None, None),))
    operation = calibration.find(op)
    if operation is None:
        reason = f"{op} is not calibrated; {suggest(op, calibration.operations)}"
        return Plan(op, None, CPU, reason, True, (Option(CPU, None, None),))
    dimensions = (shape,) if isinstance(shape, int) else shape
    if not dimensions or min(dimensions) <= 1:
        reason = f"the shape {'×'.join(map(str, dimensions)) or '()'} is degenerate, and unlike any that was measured"
        names = [*operation.curves, *operation.faults]
        options = tuple(
            Option(name, None, None if name == operation.reference else "degenerate shape") for name in names
        )
        return Plan(op, None, operation.reference, reason, True, options)
    return _choose(operation, op, shape if isinstance(shape, int) else operation.size_of(shape), upload)


def _choose(operation: Operation, op: str, size: float, upload: bool) -> Plan:
    reference, faults = operation.reference, dict(operation.faults)
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        hidden = (name for name, curve in operation.curves.items() if curve.device != "cpu")
        faults |= dict.fromkeys(hidden, "unhealthy: CUDA_VISIBLE_DEVICES hides every GPU")
    times = {name: operation.predict(name, size, upload=upload) for name in operation.curves if name not in faults}
    winners = [name for name in times if name != reference and operation.curves[name].wins_at(size, upload=upload)]
    choice = min(winners, key=times.__getitem__, default=reference)
    margin = f"{WINNING_SPEED - 1:.0%}"

    def rejection(name: str) -> str | None:
        if name == choice:
            return None
        if name == reference or name in winners:
            return f"predicted {digits(times[name] / times[choice])}× the time of {choice}"
        return f"does not beat {reference} by {margin} at the measured sizes around this one"

    options = [Option(name, seconds, rejection(name)) for name, seconds in times.items()]
    options += [Option(name, None, fault) for name, fault in faults.items()]
    unhealthy = [f"{name} is {fault}" for name, fault in faults.items() if not fault.startswith((ABSENT, HEALTHY))]
    if choice != reference:
        reason = f"predicted {digits(times[reference] / times[choice])}× as fast as {reference}"
    else:
        reason = "; ".join([f"no other backend beats it by {margin} here", *unhealthy])
    if not operation.sizes[0] <= size <= operation.sizes[-1]:
        reason += f" (extrapolated: sizes {operation.sizes[0]:.0f} to {operation.sizes[-1]:.0f} were measured)"
    return Plan(op, size, choice, reason, choice == reference and bool(unhealthy), tuple(options))
