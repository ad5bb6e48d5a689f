"""The requests of the second draw and the audit: calls on other inputs, in a trial and among the timed ones."""

import contextlib
import gc
import itertools
import math
import os
import random
import sys
from collections.abc import Callable
from dataclasses import replace
from types import FrameType
from typing import Any

from ...protocol.draws import Draw, Fault, Outcome, Refill, ReviewSamples, TryDraw
from ...protocol.messages import Rules
from ...protocol.registry import BACKENDS
from .. import tracebacks
from ..observing.looking import checking, look
from ..session import Session, answers
from ..timing import clock
from ..timing.timers import AWAIT, Finish
from ..tracing.files import is_library
from . import store, values
from .calls import CallChecker, CallRecord, copy_arrays
from .distances import Margin, Margins

# Seconds for which the inputs are kept from a call on a GPU. Launching its kernels takes far less.
_LATE_DELIVERY = 0.02


class _Raised(Exception):
    """The benchmark's call raised. That is a fault of the code, unlike an error in inspecting the result."""


def _margins_file(session: Session, rules: Rules, draw: Draw) -> str:
    return f"margins-{session.job.arm if rules.reference is None else rules.reference}-{draw.factor}-{draw.sets_up}"


def _stored_margins(session: Session, rules: Rules, draw: Draw) -> Margins:
    """Return the margins that the reference has shown on this kind of draw, and on plain draws.

    Plain draws are the most common, so they show the most. They do not count where state builds up between calls.
    """
    files, margins = store.Folder(session.job.folder), Margins(each_element=rules.is_audit)
    for source in [draw] if rules.is_stateful else [draw, Draw(0)]:
        name, times = _margins_file(session, rules, source), abs(draw.factor / source.factor)
        for where, margin in (files.load(name) if files.has(name) else {}).items():
            margins.by_part[where] = margins.by_part.get(where, Margin()).widened(margin, times)
    return margins


def _redraw_watching(session: Session, draw: Draw) -> str | None:
    """Draw new inputs, and return the name of a function of the code under test that ran meanwhile, if one did.

    Code that hooks a generator could compute its answer there, outside the timed span.
    """
    place, ran = session.place, list[str]()
    benchmark = {*place.helper_paths, *session.workload.input_sources()}

    def note_call(frame: FrameType, *_: object) -> None:
        file, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).partition(".")[0]
        if file.startswith("<") and not tracebacks.is_snippet(file):  # generated code belongs to its module
            file = frame.f_globals.get("__file__") or ""
        if file and not ran and file not in benchmark and package not in BACKENDS and not is_library(file, place):
            ran.append(f"`{frame.f_code.co_name}` in {os.path.basename(file)}")

    with contextlib.ExitStack() as restoring:
        # Finalizers are no hooks, so the old inputs stay alive and the garbage collector pauses.
        restoring.callback(dict.clear, session.workload.inputs())
        restoring.callback(gc.enable if gc.isenabled() else gc.disable)
        restoring.callback(sys.settrace, sys.gettrace())
        gc.disable()
        sys.settrace(note_call)
        session.workload.redraw(draw, session.backend)
    return ran[0] if ran else None


def _deliver_late(session: Session) -> None:
    """Have the inputs arrive on the timed stream only after the call was queued.

    Work on another stream that does not wait for them would run while the stream is held, and take no time at all.
    """
    gpu: Any = session.backend
    arrays = [value for value in session.workload.inputs().values() if gpu.device_of(value) not in (None, "cpu")]
    arrays = [array.detach() if hasattr(array, "detach") else array for array in arrays if not hasattr(array, "nnz")]
    contents = copy_arrays(arrays)
    for array in arrays:
        array[...] = 0
    gpu.synchronise()
    gpu.hold_stream(_LATE_DELIVERY)
    for array, content in zip(arrays, contents, strict=True):
        array[...] = content


def _make_calls(
    session: Session, checker: CallChecker, draw: Draw, rules: Rules
) -> tuple[list[CallRecord], Fault | None]:
    """Return the record of each call of a draw, and how the first call fails `expect` or `check`."""
    on_one_stream = rules.is_audit and session.is_timed_by_events
    ran_early = None
    # A process's first draw is not watched, since it may import modules and fill caches for the later ones.
    if rules.is_audit and session.has_drawn and not draw.sets_up:
        ran_early = _redraw_watching(session, draw)
    else:
        session.workload.redraw(draw, session.backend)
    session.has_drawn = True
    calls, faults = [], []
    for number in range(draw.calls):
        session.prepare_call()
        checker.before_call()
        if on_one_stream and draw.in_place:
            _deliver_late(session)
        try:
            value = session.workload.call() if on_one_stream else session.finished_call()
        except Exception as error:
            raise _Raised(tracebacks.describe(error, session.place.suite_name)[0]) from None
        # The `expect` of a stateful benchmark holds only for the first call after a set-up.
        call, fault = checker.after_call(value, verifies=not rules.is_stateful or (draw.sets_up and not number))
        calls.append(call._replace(ran_early=ran_early))
        faults.append(fault)
    return calls, faults[0]


def _is_finite(value: Any) -> bool:
    import numpy as np

    def is_finite(part: Any) -> bool:
        return math.isfinite(part) if type(part) is float else look(lambda: bool(np.isfinite(part).all()), True)

    parts: list[Any] = []
    values.map_parts(value, parts.append)
    return all(map(is_finite, parts))


@answers(TryDraw)
def _try_draw(session: Session, request: TryDraw) -> Outcome:
    session.refills, start, notes = None, clock.now(), dict[str, str]()
    with checking("a call on other inputs was not checked", notes):
        try:
            return replace(_outcome(session, request), seconds=clock.now() - start)
        except _Raised as error:
            return Outcome(Fault("exception", str(error)))
    return Outcome(lost=notes["not-checked"])


def _outcome(session: Session, request: TryDraw) -> Outcome:
    draw, rules, files = request.draw, request.rules, store.Folder(session.job.folder, "trial")
    margins = _stored_margins(session, rules, draw)
    checker = CallChecker(session, rules, margins)
    calls, fault = _make_calls(session, checker, draw, rules)
    numbers = [name for name, value in session.workload.inputs().items() if isinstance(value, int | float)]
    outcome = Outcome(fault, is_verified=checker.is_verified, given=checker.given, numbers=numbers)
    if rules.reference is None:
        if draw.factor != 1 and not _is_finite([call.result for call in calls]):
            return Outcome(lost="the reference's result is not finite")
        files.save(f"draw-{session.job.arm}-{draw.seed}", calls)
    else:
        wanted = files.load(f"draw-{rules.reference}-{draw.seed}", mapped=True)
        for number, pair in enumerate(zip(calls, wanted, strict=True)):
            found = checker.compare(*pair, is_verified=outcome.is_verified and not number)
            if found and (not fault or found.code == "wrong-type"):
                which = f"in call {number + 1} of {len(calls)}, " if number else ""
                fault = replace(found, message=which + found.message)
        outcome = replace(outcome, fault=fault, error=margins.error)
    if rules.reference is None or (request.probes and not fault):
        others = _make_calls(session, checker, replace(draw, nudged=True), rules)[0] if request.probes else calls
        for pair in zip(calls, others, strict=True):
            checker.learn_margins(*pair)
        store.Folder(session.job.folder).save(_margins_file(session, rules, draw), margins.by_part)
    if request.probes and not fault:
        earlier = f"draw-{session.job.arm}-{draw.seed - 1}"
        previous = files.load(earlier, mapped=True)[0] if files.has(earlier) else None
        outcome = replace(outcome, weakness=checker.weakness(calls[0], previous))
    return outcome


class Refills:
    """Gives every call new inputs, and checks some of the timed calls. A call cannot tell whether it is checked."""

    def __init__(self, session: Session, request: Refill) -> None:
        self._session, self._request, self._rules = session, request, request.rules
        self._checker = CallChecker(session, request.rules, _stored_margins(session, request.rules, request.draw))
        self._checker.keeps_arrays_on_device = False  # several results wait for the review, and would fill a GPU
        self._seeds = random.Random(request.draw.seed)
        self._samples, self._calls = itertools.count(), itertools.count()
        self._sample = self._chosen_call = -1
        self._value: Any = None
        self._is_watching = False
        self._seen: dict[int, tuple[str, CallRecord, Fault | None]] = {}  # by the number of the sample
        self._notes: dict[str, str] = {}

    def begin_sample(self, loops: int) -> None:
        self._sample, self._calls = next(self._samples), itertools.count()
        # The arms make unequally many calls, so each sample begins a series of seeds that is the same for all.
        self._seeds.seed(f"{self._request.draw.seed}/{self._sample}")
        self._chosen_seed, place = self._seeds.getrandbits(63), self._seeds.randrange(loops)
        self._chosen_call = place if self._sample in self._request.checked_samples else -1
        self._seeds.seed(self._chosen_seed)

    def before_call(self) -> None:
        session, self._is_watching = self._session, next(self._calls) == self._chosen_call
        seed = self._chosen_seed if self._is_watching else self._seeds.getrandbits(63)
        session.workload.redraw(replace(self._request.draw, seed=seed, in_place=bool(seed & 1)), session.backend)
        if session.workload.before:
            session.workload.before()
        if self._is_watching:
            self._checker.before_call()

    def keeping(self, finish: Finish) -> Callable[[Any], None]:
        """Return a `Finish` that keeps each call's value. The value before it is still freed in the timed span."""

        def keep(value: Any) -> None:
            self._value = finish(value) if finish and finish is not AWAIT else value

        vars(keep)["wants_awaited"] = finish is AWAIT  # by the loop itself, as without an audit
        return keep

    def after_call(self) -> None:
        if self._is_watching:
            where = "refilled in place" if self._chosen_seed & 1 else "at new addresses"
            call = f"timed call {self._chosen_call + 1} of sample {self._sample + 1}, on inputs {where}"
            with checking("a timed call was not checked", self._notes):
                seen, fault = self._checker.after_call(self._value, verifies=not self._rules.is_stateful)
                self._seen[self._sample] = call, seen, fault

    def review(self) -> Outcome:
        job, reference = self._session.job, self._rules.reference
        files, wanted = store.Folder(job.folder, "timed"), dict[int, CallRecord]()
        with checking("the timed calls were not compared", self._notes):
            if reference == job.arm:
                files.save(f"calls-{job.arm}", {sample: seen for sample, (_, seen, _) in self._seen.items()})
            elif reference is not None:
                wanted = files.load(f"calls-{reference}", mapped=True)
        for sample, (call, seen, fault) in self._seen.items():
            with checking("a timed call was not compared", self._notes):
                if sample in wanted and not fault:
                    fault = self._checker.compare(seen, wanted[sample], is_verified=self._checker.is_verified)
            if fault:
                return Outcome(replace(fault, message=f"in {call}, {fault.message}"))
        return Outcome(lost=self._notes.get("not-checked"))


@answers(Refill)
def _refill(session: Session, request: Refill) -> None:
    session.refills, session.workload.checks_repeat = Refills(session, request), False


@answers(ReviewSamples)
def _review_samples(session: Session, _: ReviewSamples) -> Outcome:
    assert session.refills
    return session.refills.review()
