"""`perfkit.route`: the plan, fast enough to ask for on every call."""

import functools
import operator
from collections import deque
from collections.abc import Iterable

from perfkit._errors import PerfkitError
from perfkit.tuning import store
from perfkit.tuning.model import Calibration
from perfkit.tuning.plan import Plan, make_plan

_REMEMBERED_PLANS, _REMEMBERED_FALLBACKS = 4096, 1000


def calibration_or_reason(threads: int) -> Calibration | str:
    try:
        return store.load(threads)
    except PerfkitError as error:
        return str(error)


class _Router:
    def __init__(self) -> None:
        self._fallbacks: deque[Plan] = deque(maxlen=_REMEMBERED_FALLBACKS)
        self._calibration = functools.cache(calibration_or_reason)
        self._plan = functools.lru_cache(_REMEMBERED_PLANS)(self._make_plan)

    def __call__(self, op: str, shape: int | Iterable[int], *, upload: bool = False, threads: int = 1) -> Plan:
        """The backend for `op` on an input of this shape, or at this size. The first call reads the calibration.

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
        return make_plan(self._calibration(threads), op, shape, upload=upload)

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
