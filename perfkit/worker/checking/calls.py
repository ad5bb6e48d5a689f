"""The one check of a call: recording what the call did, and comparing that with what the reference's call did.

The first call, the second draw and the audit all use it. They differ only in their `Rules` and `Margins`.
"""

import functools
import itertools
import math
import numbers
import os
import sys
from typing import Any, NamedTuple

from ...protocol.arrays import is_portable
from ...protocol.draws import Fault
from ...protocol.messages import Rules
from ..observing.looking import look
from ..session import Session
from ..tracing.imports import module_files
from ..workloads import Wrong
from . import checks, store, values
from .distances import DeviceArray, Margins

# Results are compared up to this many parts, since objects that refer to each other have almost no end of them.
_MOST_PARTS = 200_000
# The types of a result with more parts than this are compared for its first parts only.
_MOST_TYPES = 64
# A smaller array reaches the host sooner than a device could compare it.
_LEAST_ELEMENTS_ON_DEVICE = 1 << 20
_UNREADABLE: object = "unreadable"
_FLOAT_BYTES = {"bfloat16": 1.5, "float16": 2, "float32": 4, "float64": 8, "complex64": 4, "complex128": 8}


class PartType(NamedTuple):
    kind: str
    dtype: str = ""
    device: str = ""
    is_wrapper: bool = False  # it may compute its elements only when they are read

    def __str__(self) -> str:
        return self.kind + f" in {self.dtype}" * bool(self.dtype) + f" on {self.device}" * bool(self.device)


class CallRecord(NamedTuple):
    types: dict[str, PartType]  # of each part of the result
    result: Any
    changed: dict[str, Any]  # the inputs that the call changed, as it left them
    least_rtol: float  # that the result's precision allows
    given: dict[str, int | None]  # a checksum of each input before the call
    ran_early: str | None = None  # a function of the code under test that ran while the inputs were drawn


def _array_kind(value: Any) -> str | None:
    """Return a name for a library's own array type. A subclass gets None, since it can defer its work."""
    for library, name in (("numpy", "ndarray"), ("cupy", "ndarray"), ("torch", "Tensor"), ("torch.nn", "Parameter")):
        if type(value) is getattr(sys.modules.get(library), name, None):
            return "a torch tensor" if "torch" in library else f"a {library} array"
    jax = sys.modules.get("jax")
    return "a jax array" if jax and isinstance(value, jax.Array) and "jax" in type(value).__module__ else None


def copy_arrays(value: Any) -> Any:
    """Return a value with its arrays copied. On a GPU the copies show only what the call's own stream has done."""

    def copied(part: Any) -> Any:
        kind = _array_kind(part)
        if kind == "a torch tensor":
            return sys.modules["torch"].clone(part).detach()
        return type(part).copy(part) if kind and kind != "a jax array" else part

    return values.map_parts(value, copied, skips_built_ins=True)


def _can_stay_on_device(part: Any) -> bool:
    return (
        _array_kind(part) in ("a torch tensor", "a cupy array")
        and values.dtype_name(part) in ("bfloat16", "float16", "float32", "float64")
        and str(getattr(part, "layout", "torch.strided")) == "torch.strided"
        and getattr(part.device, "type", "cuda") in ("cpu", "cuda")  # other devices may lack double precision
        and math.prod(part.shape) >= _LEAST_ELEMENTS_ON_DEVICE
    )


def _part_types(value: Any, where: str, found: dict[str, PartType]) -> dict[str, PartType]:
    dtype = values.dtype_name(value) if hasattr(type(value), "dtype") else ""
    if type(value) in (tuple, list, dict):
        found[where] = PartType(f"a {type(value).__name__}")
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if len(found) >= _MOST_TYPES:
                break
            _part_types(item, f"{where}[{key!r}]", found)
    elif isinstance(value, numbers.Number) or type(value).__name__ in ("bool", "bool_"):
        found[where] = PartType("a number", dtype if _FLOAT_BYTES.get(dtype, 8) < 8 else "")
    elif kind := _array_kind(value):
        device = str(getattr(value, "device", "")) if kind == "a torch tensor" else ""
        found[where] = PartType(kind, dtype if dtype.isalnum() else "", device)
    else:
        # The array types of libraries such as pandas hold their values. A class of the code under test may not.
        is_wrapper = hasattr(type(value), "__array__") and not is_portable(type(value))
        found[where] = PartType("None" if value is None else f"a {type(value).__name__}", is_wrapper=is_wrapper)
    return found


class CallChecker:
    def __init__(self, session: Session, rules: Rules, margins: Margins | None = None) -> None:
        """Only the first call has no `margins`, since they come from the reference's results on drawn inputs."""
        self._session, self._rules, self._margins = session, rules, margins
        self.given: dict[str, int | None] = {}
        self.is_verified = False  # whether `expect` or `check` had the last word on the latest result
        self.keeps_arrays_on_device = True

    def _checksums(self, inputs: dict[str, Any]) -> dict[str, int | None]:
        def checksum(value: Any) -> int | None:
            return look(lambda: store.checksum(values.plain(value, self._session.backend.to_host)), None)

        return {name: checksum(value) for name, value in inputs.items()}

    def _comparable(self, value: object) -> object:
        """Return a value as data that is the same in every process and on every side."""
        place, backend, visited = self._session.place, self._session.backend, itertools.count()

        def kept(part: Any) -> Any:
            stays = self.keeps_arrays_on_device and _can_stay_on_device(part)
            return DeviceArray(part.detach() if hasattr(part, "detach") else part, backend.to_host) if stays else part

        value = values.map_parts(value, kept, skips_built_ins=True)
        data = values.comparable(value, lambda part: backend.to_host(part) if next(visited) < _MOST_PARTS else None)
        return values.without_incidental_text(data, [place.root, *place.foreign_roots, place.here], self._versions)

    @functools.cached_property
    def _versions(self) -> list[str]:
        """The versions of the side's own packages. A short one such as 1.5 is left out, since it may be data too."""
        root = self._session.place.root
        own = [name for name, file in module_files().items() if root and file.startswith(root + os.sep)]
        found = [getattr(sys.modules.get(name), "__dict__", {}).get("__version__") for name in own if "." not in name]
        return [version for version in found if type(version) is str and version.count(".") > 1]

    def before_call(self) -> None:
        self._session.workload.remember_inputs()
        self.given = self._checksums(self._session.workload.inputs())

    def after_call(self, value: Any, *, verifies: bool) -> tuple[CallRecord, Fault | None]:
        """Return the record of the call that gave `value`, and how its result fails `expect` or `check`."""
        result, inputs = copy_arrays((self._session.workload.result(value), self._session.workload.inputs()))
        return self.record(result, inputs), self.verify(result) if verifies else None

    def record(self, result: Any, inputs: dict[str, Any]) -> CallRecord:
        session = self._session
        if self._rules.is_audit and self._rules.reference not in (None, session.job.arm):
            # The reference's result could be read, so one that cannot differs from it.
            data = look(lambda: self._comparable(result), _UNREADABLE)
        else:
            data = self._comparable(result)
        types, now = _part_types(result, "result", {}), self._checksums(inputs)
        changed = {name: self._comparable(inputs[name]) for name in now if now[name] != self.given.get(name)}
        # On drawn inputs, the rounding of the least precise part may show in every other part.
        parts = types.values() if self._margins else [types["result"]]
        rtols = (checks.NARROW_RTOL.get(part.dtype, 0.0) for part in parts)
        least_rtol = max([session.backend.least_rtol(result), *rtols])
        return CallRecord(types, data, changed, least_rtol, self.given)

    def verify(self, result: Any) -> Fault | None:
        """Return how a result fails the suite's own `expect` or `check`, if it does."""
        workload, usual = self._session.workload, self._session.workload.tolerance
        workload.tolerance, self.is_verified = usual._replace(margins=self._margins), True
        try:
            self.is_verified = workload.verify(result)
        except Wrong as error:
            cause = error.__cause__
            return Fault("wrong-values", f"`check` raised {cause!r}" if cause else str(error))
        finally:
            workload.tolerance = usual
        return None

    def _mismatch(self, found: Any, wanted: Any, least_rtol: float, where: str = "result") -> str | None:
        tolerance = self._session.workload.tolerance._replace(least_rtol=least_rtol, margins=self._margins)
        return checks.mismatch(found, wanted, tolerance, where)

    def learn_margins(self, call: CallRecord, other: CallRecord) -> None:
        """Widen the margins by the size of the reference's result, and by how far two of its calls differ."""
        assert self._margins
        self._margins.learns = True
        try:
            self._mismatch(other.result, call.result, call.least_rtol)
            for name in call.changed.keys() & other.changed.keys():
                self._mismatch(other.changed[name], call.changed[name], call.least_rtol, name)
        finally:
            self._margins.learns = False

    def compare(self, call: CallRecord, reference: CallRecord, *, is_verified: bool = False) -> Fault | None:
        """Return the first way in which a call differs from the reference's call on the same inputs."""
        rules = self._rules
        least_rtol = max(reference.least_rtol, call.least_rtol if rules.may_narrow else 0)
        if call.ran_early and not reference.ran_early:
            return Fault("wrong-inputs", f"{call.ran_early} ran while the inputs were drawn, which is not timed")
        for where, found in call.types.items():
            if self._is_unfair(found, wanted := reference.types.get(where)):
                return Fault("wrong-type", f"{where} is {found}, not {wanted or 'a plain value'}")
        if self._margins:
            self._margins.error = 0.0
        difference = None if rules.is_random else self._mismatch(call.result, reference.result, least_rtol)
        if difference and not is_verified:
            return Fault("wrong-values", difference)
        for name in sorted({*call.changed, *reference.changed} - {*rules.ignored_inputs}):
            if name not in reference.changed:
                return Fault("wrong-inputs", f"it changed `{name}`, which the reference leaves as it is")
            if name not in call.changed:
                return Fault("wrong-inputs", f"it left `{name}` as it was, which the reference changes")
            if rules.is_random or is_verified:  # two right answers may differ, and an input may hold the answer
                continue
            if difference := self._mismatch(call.changed[name], reference.changed[name], least_rtol, name):
                return Fault("wrong-inputs", f"after the call, {difference}")
        return None

    def _is_unfair(self, found: PartType, wanted: PartType | None) -> bool:
        if wanted is None or found == wanted:
            return found.is_wrapper and wanted is None
        if found.is_wrapper or (self._rules.is_twin and found._replace(dtype="") != wanted._replace(dtype="")):
            return True
        if self._rules.may_narrow:
            return False
        # A Python number has no dtype to keep, so it may stand for any of NumPy's.
        is_narrower = _FLOAT_BYTES.get(found.dtype, 8) < _FLOAT_BYTES.get(wanted.dtype, 8 * (wanted.kind == "a number"))
        return is_narrower or (self._rules.is_twin and found.kind != "a number")

    def weakness(self, call: CallRecord, other: CallRecord | None) -> str | None:
        """Return what would pass in place of the reference's result, such as zeros or its result on another draw."""
        assert self._margins
        if jumps := max((margin.jumps for margin in self._margins.by_part.values()), default=0):
            return f"since rounding carries some elements across a threshold, a result with {jumps} wrong ones"
        if call.changed:
            return None
        if call.result is None:
            return "any code, since the call gives no result and changes no input,"

        def passes(result: Any) -> bool:
            if self.verify(result):
                return False
            return self.is_verified or not self._mismatch(result, call.result, call.least_rtol)

        def zeros(part: Any) -> Any:
            return sys.modules["numpy"].zeros(part.shape, part.dtype) if type(part) is DeviceArray else part * 0

        if look(lambda: passes(values.map_parts(call.result, zeros)), False):
            return "a result of zeros"
        is_replaceable = other and other.given != call.given and look(lambda: passes(other.result), False)
        return "the result for other inputs" if is_replaceable else None


def check_first_call(session: Session, rules: Rules, result: Any) -> Fault | None:
    """Store the reference's first result, or compare another arm's with it. The inputs are watched by the workload."""
    checker, files = CallChecker(session, rules), store.Folder(session.job.folder, "trial")
    call = checker.record(result, inputs={})
    if rules.reference is None:
        files.save(name := f"first-{session.job.arm}", call)
        if not files.has(name):
            raise TypeError("it holds objects that another process cannot load")
    elif files.has(name := f"first-{rules.reference}"):
        return checker.compare(call, files.load(name, mapped=True))
    return None
