"""What one call did, as it stood when the call ended, and how that differs from what the reference did."""

import numbers
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ...protocol.arrays import is_portable
from ...protocol.messages import Fault, Rules
from ..observing.looking import look
from ..session import Session
from ..workloads import Wrong
from . import checks, store
from .margins import Margins
from .outputs import comparable

# A result with more parts than this is described by its first ones.
_MOST_FORMS = 64
_UNREADABLE: object = "unreadable"
_FLOAT_BYTES = {"bfloat16": 1.5, "float16": 2, "float32": 4, "float64": 8, "complex64": 4, "complex128": 8}


class Form(NamedTuple):
    kind: str
    dtype: str = ""
    device: str = ""
    is_wrapper: bool = False  # it may compute its elements only when they are read

    def __str__(self) -> str:
        return self.kind + f" in {self.dtype}" * bool(self.dtype) + f" on {self.device}" * bool(self.device)


class Seen(NamedTuple):
    forms: dict[str, Form]  # of each part of the result
    result: Any
    changed: dict[str, Any]  # the inputs that the call changed, as it left them
    floor: float  # the least rtol that the result's precision allows
    given: dict[str, int | None]  # a checksum of each input before the call


def _array_kind(value: Any) -> str | None:
    """Of a library's own array, and of no subclass, since that can put its work off."""
    for library, name in (("numpy", "ndarray"), ("cupy", "ndarray"), ("torch", "Tensor"), ("torch.nn", "Parameter")):
        if type(value) is getattr(sys.modules.get(library), name, None):
            return "a torch tensor" if "torch" in library else f"a {library} array"
    jax = sys.modules.get("jax")
    return "a jax array" if jax and isinstance(value, jax.Array) and "jax" in type(value).__module__ else None


def copy_arrays(value: Any) -> Any:
    """On a GPU the copies are queued behind the call, so they show only what its own stream has done."""
    if type(value) in (tuple, list):
        return value if checks.all_simple(value) else type(value)(map(copy_arrays, value))
    if type(value) is dict:
        return {key: copy_arrays(item) for key, item in value.items()}
    kind = _array_kind(value)
    if kind == "a torch tensor":
        return sys.modules["torch"].clone(value).detach()
    return type(value).copy(value) if kind and kind != "a jax array" else value


def _forms(value: Any, where: str, found: dict[str, Form]) -> dict[str, Form]:
    dtype = str(getattr(value, "dtype", "")).removeprefix("torch.") if hasattr(type(value), "dtype") else ""
    if type(value) in (tuple, list, dict):
        found[where] = Form(f"a {type(value).__name__}")
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if len(found) >= _MOST_FORMS:
                break
            _forms(item, f"{where}[{key!r}]", found)
    elif isinstance(value, numbers.Number) or type(value).__name__ in ("bool", "bool_"):
        found[where] = Form("a number", dtype if _FLOAT_BYTES.get(dtype, 8) < 8 else "")
    elif kind := _array_kind(value):
        device = str(getattr(value, "device", "")) if kind == "a torch tensor" else ""
        found[where] = Form(kind, dtype if dtype.isalnum() else "", device)
    else:
        # The array types of libraries such as pandas hold their values. A class of the code under test may not.
        is_wrapper = hasattr(type(value), "__array__") and not is_portable(type(value))
        found[where] = Form("None" if value is None else f"a {type(value).__name__}", is_wrapper=is_wrapper)
    return found


class Witness:
    def __init__(self, session: Session, rules: Rules, margins: Margins) -> None:
        self._session, self._rules, self.margins = session, rules, margins
        self.given: dict[str, int | None] = {}
        self.is_verified = False

    def _checksums(self, inputs: dict[str, Any]) -> dict[str, int | None]:
        def checksum(value: Any) -> int | None:
            return look(lambda: store.checksum(checks.plain(value, self._session.backend.to_host)), None)

        return {name: checksum(value) for name, value in inputs.items()}

    def before_call(self) -> None:
        self._session.workload.remember_inputs()
        self.given = self._checksums(self._session.workload.inputs())

    def after_call(self, value: Any, *, verifies: bool) -> tuple[Seen, Fault | None]:
        session = self._session
        result, inputs = copy_arrays((session.workload.result(value), session.workload.inputs()))
        if self._rules.is_audit and self._rules.reference not in (None, session.job.arm):
            # The reference's result could be read, so one that cannot differs from it.
            data = look(lambda: comparable(session, result), _UNREADABLE)
        else:
            data = comparable(session, result)
        forms = _forms(result, "result", {})
        now = self._checksums(inputs)
        changed = {name: comparable(session, inputs[name]) for name in now if now[name] != self.given.get(name)}
        floor = max([session.backend.rtol_floor(result), *(checks.default_rtol(f.dtype) for f in forms.values())])
        return Seen(forms, data, changed, floor, self.given), self.verify(result) if verifies else None

    def verify(self, result: Any) -> Fault | None:
        """Against the suite's own `expect` and `check`."""
        workload, usual = self._session.workload, self._session.workload.tolerance
        workload.tolerance, self.is_verified = usual._replace(margins=self.margins), True
        try:
            self.is_verified = workload.verify(result)
        except Wrong as error:
            cause = error.__cause__
            return Fault("wrong-values", f"`check` raised {cause!r}" if cause else str(error))
        finally:
            workload.tolerance = usual
        return None

    def mismatch(self, found: Any, wanted: Any, floor: float, where: str = "result") -> str | None:
        tolerance = self._session.workload.tolerance._replace(floor=floor, margins=self.margins)
        return checks.mismatch(found, wanted, tolerance, where)

    def learn(self, seen: Seen, other: Seen) -> None:
        """Both are the reference's, so they show the size of its results and what may be put down to rounding."""
        self.margins.learns = True
        try:
            self.mismatch(other.result, seen.result, seen.floor)
            for name in seen.changed.keys() & other.changed.keys():
                self.mismatch(other.changed[name], seen.changed[name], seen.floor, name)
        finally:
            self.margins.learns = False

    def compare(self, seen: Seen, reference: Seen, *, is_verified: bool) -> Fault | None:
        rules, floor = self._rules, max(reference.floor, seen.floor if self._rules.may_narrow else 0)
        for where, form in seen.forms.items():
            if self._is_unfair(form, wanted := reference.forms.get(where)):
                return Fault("wrong-type", f"{where} is {form}, not {wanted or 'a plain value'}")
        self.margins.error = 0.0
        difference = None if rules.is_random else self.mismatch(seen.result, reference.result, floor)
        if difference and not is_verified:
            return Fault("wrong-values", difference)
        for name in sorted({*seen.changed, *reference.changed} - {*rules.ignored_inputs}):
            if name not in reference.changed:
                return Fault("wrong-inputs", f"it changed `{name}`, which the reference leaves as it is")
            if name not in seen.changed:
                return Fault("wrong-inputs", f"it left `{name}` as it was, which the reference changes")
            # Where `check` decides, two right answers may differ, and an input may hold the answer.
            is_compared = not (rules.is_random or is_verified)
            if is_compared and (difference := self.mismatch(seen.changed[name], reference.changed[name], floor, name)):
                return Fault("wrong-inputs", f"after the call, {difference}")
        return None

    def _is_unfair(self, form: Form, wanted: Form | None) -> bool:
        if wanted is None or form == wanted:
            return form.is_wrapper and wanted is None
        if form.is_wrapper or (self._rules.is_twin and form._replace(dtype="") != wanted._replace(dtype="")):
            return True
        if self._rules.may_narrow:
            return False
        # A Python number has no dtype to keep, so it may stand for any of NumPy's.
        is_narrower = _FLOAT_BYTES.get(form.dtype, 8) < _FLOAT_BYTES.get(wanted.dtype, 8 * (wanted.kind == "a number"))
        return is_narrower or (self._rules.is_twin and form.kind != "a number")

    def weakness(self, seen: Seen, other: Seen | None) -> str | None:
        """What would pass in place of the reference's result: zeros, or its result on another draw."""
        if jumps := max((floor.jumps for floor in self.margins.floors.values()), default=0):
            return f"since rounding carries some elements across a threshold, a result with {jumps} wrong ones"
        if seen.changed:
            return None
        if seen.result is None:
            return "any code, since the call gives no result and changes no input,"

        def passes(result: Any) -> bool:
            return not self.verify(result) and (self.is_verified or not self.mismatch(result, seen.result, seen.floor))

        if look(lambda: passes(_map_numbers(seen.result, lambda part: part * 0)), False):
            return "a result of zeros"
        is_replaceable = other and other.given != seen.given and look(lambda: passes(other.result), False)
        return "the result for other inputs" if is_replaceable else None


def _map_numbers(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _map_numbers(item, convert) for key, item in value.items()}
    return [_map_numbers(item, convert) for item in value] if type(value) is list else convert(value)


def is_finite(value: Any) -> bool:
    import numpy as np

    found: list[bool] = []
    _map_numbers(value, lambda part: found.append(look(lambda: bool(np.isfinite(part).all()), True)))
    return all(found)
