"""Which backend to use for an operation at a size, and why. `perfkit.route` caches these plans."""

import functools
import operator
import os
import sys
from collections import deque
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from perfkit._errors import PerfkitError, suggest
from perfkit._quantities import digits
from perfkit.tuning import store
from perfkit.tuning.curves import WINNING_SPEED
from perfkit.tuning.model import ABSENT, Calibration, Operation

CPU = "numpy"
_REMEMBERED_PLANS, _REMEMBERED_FALLBACKS = 4096, 1000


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
    """Choose a backend for a shape, or for a size given as a number. `calibration` may say why there is none."""
    if isinstance(calibration, str) or not (operation := calibration.find(op)):
        reason = calibration if isinstance(calibration, str) else not_calibrated(calibration, op)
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


def not_calibrated(calibration: Calibration, op: str) -> str:
    return f"{op} is not calibrated; {suggest(op, calibration.operations)}"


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
    unhealthy = [f"{name} is {fault}" for name, fault in faults.items() if not fault.startswith(ABSENT)]
    if choice != reference:
        reason = f"predicted {digits(times[reference] / times[choice])}× as fast as {reference}"
    else:
        reason = "; ".join([f"no other backend beats it by {margin} here", *unhealthy])
    if not operation.sizes[0] <= size <= operation.sizes[-1]:
        reason += f" (extrapolated: sizes {operation.sizes[0]:.0f} to {operation.sizes[-1]:.0f} were measured)"
    return Plan(op, size, choice, reason, choice == reference and bool(unhealthy), tuple(options))


class _Router:
    def __init__(self) -> None:
        self._fallbacks: deque[Plan] = deque(maxlen=_REMEMBERED_FALLBACKS)
        self._calibration = functools.cache(store.load_or_reason)
        self._plan = functools.lru_cache(_REMEMBERED_PLANS)(self._make_plan)

    def __call__(self, op: str, shape: int | Iterable[int], *, upload: bool = False, threads: int = 1) -> Plan:
        """Return the plan for `op` on an input of this shape, or at this size. The first call reads the calibration.

        `upload` counts the time to move the inputs from the host. With no usable calibration the choice is the CPU.
        """
        try:
            key = tuple(map(operator.index, shape)) if isinstance(shape, Iterable) else operator.index(shape)
        except TypeError:
            raise PerfkitError(f"shape: {shape!r} is neither a whole number nor a sequence of them") from None
        plan = self._plan(op, key, upload, threads)
        if plan.fallback:
            self._fallbacks.append(plan)
        return plan

    def _make_plan(self, op: str, shape: int | tuple[int, ...], upload: bool, threads: int) -> Plan:
        # The plan is for the caller's own libraries, wherever the command line would measure.
        return make_plan(self._calibration(threads, sys.executable), op, shape, upload=upload)

    @property
    def fallbacks(self) -> list[Plan]:
        """The latest plans that fell back to the CPU, oldest first."""
        return list(self._fallbacks)

    def reset(self) -> None:
        """Empty the log, and read the calibration again on the next call."""
        self._fallbacks.clear()
        self._calibration.cache_clear()
        self._plan.cache_clear()


route = _Router()
