"""The requests of the second draw and the audit: calls on other inputs, in a trial and among the timed ones."""

import itertools
import os
import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...protocol.messages import Draw, Fault, Outcome, Refill, ReviewSamples, Rules, TryDraw
from .. import tracebacks
from ..observing.looking import checking
from ..session import Session, answers
from ..timing import clock
from ..timing.timers import AWAIT, Finish
from . import store
from .margins import Floor, Margins
from .witness import Seen, Witness, copy_arrays, is_finite

# Seconds for which the inputs are kept from a call on a GPU. Launching its kernels takes far less.
_LATE_DELIVERY = 0.02


class _Raised(Exception):
    """The call itself raised, which unlike an error in looking at its result is the code's fault."""


def _floors_file(rules: Rules, session: Session, draw: Draw) -> str:
    return f"floors-{session.job.arm if rules.reference is None else rules.reference}-{draw.factor}-{draw.sets_up}"


def _witness_for(session: Session, rules: Rules, draw: Draw) -> Witness:
    """Most draws are plain ones, so the others also have the floors that those showed, unless state has built up."""
    files, margins = store.Folder(session.job.folder), Margins(each_element=rules.is_audit)
    for source in [draw] if rules.is_stateful else [draw, Draw(0)]:
        name, times = _floors_file(rules, session, source), abs(draw.factor / source.factor)
        for where, floor in (files.load(name) if files.has(name) else {}).items():
            margins.floors[where] = margins.floors.get(where, Floor()).widened(floor, times)
    return Witness(session, rules, margins)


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


def _calls(session: Session, witness: Witness, draw: Draw, rules: Rules) -> list[tuple[Seen, Fault | None]]:
    on_one_stream = rules.is_audit and session.backend.has_events and session.job.program.timer == "device"
    session.workload.redraw(draw, session.backend)
    found = []
    for number in range(draw.calls):
        session.prepare_call()
        witness.before_call()
        if on_one_stream and draw.in_place:
            _deliver_late(session)
        try:
            value = session.workload.call() if on_one_stream else session.finished_call()
        except Exception as error:
            raise _Raised(tracebacks.describe(error, session.place.suite_name)[0]) from None
        # The `expect` of a stateful benchmark holds only for the first call after a set-up.
        found.append(witness.after_call(value, verifies=not rules.is_stateful or (draw.sets_up and not number)))
    return found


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
    draw, rules, files = request.draw, request.rules, store.Folder(session.job.folder)
    witness = _witness_for(session, rules, draw)
    calls = _calls(session, witness, draw, rules)
    seen, fault = [one for one, _ in calls], calls[0][1]
    numbers = [name for name, value in session.workload.inputs().items() if isinstance(value, int | float)]
    outcome = Outcome(fault, is_verified=witness.is_verified, given=witness.given, numbers=numbers)
    if request.records:
        if draw.factor != 1 and not is_finite([one.result for one in seen]):
            return Outcome(lost="the reference's result is not finite")
        files.save(f"draw-{session.job.arm}-{draw.seed}", seen)
    elif rules.reference is not None:
        for number, pair in enumerate(zip(seen, files.load(f"draw-{rules.reference}-{draw.seed}"), strict=True)):
            found = witness.compare(*pair, is_verified=outcome.is_verified and not number)
            if found and (not fault or found.code == "wrong-type"):
                fault = replace(found, message=f"in call {number + 1} of {len(seen)}, " * (number > 0) + found.message)
        outcome = replace(outcome, fault=fault, error=witness.margins.error)
    if request.records or (request.probes and not fault):
        others = _calls(session, witness, replace(draw, nudged=True), rules) if request.probes else calls
        for one, (other, _) in zip(seen, others, strict=True):
            witness.learn(one, other)
        files.save(_floors_file(rules, session, draw), witness.margins.floors)
    if request.probes and not fault:
        earlier = f"draw-{session.job.arm}-{draw.seed - 1}"
        previous = files.load(earlier)[0] if files.has(earlier) else None
        outcome = replace(outcome, weakness=witness.weakness(seen[0], previous))
    return outcome


class Refills:
    """Gives every call new inputs, and looks at some of the timed calls. Nothing that a call can see says which."""

    def __init__(self, session: Session, request: Refill) -> None:
        self._session, self._request, self._rules = session, request, request.rules
        self._witness = _witness_for(session, request.rules, request.draw)
        self._seeds = random.Random(request.draw.seed)
        self._samples, self._calls = itertools.count(), itertools.count()
        self._sample = self._chosen_call = -1
        self._value: Any = None
        self._is_watching = False
        self._seen: dict[int, tuple[str, Seen, Fault | None]] = {}  # by the number of the sample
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
            self._witness.before_call()

    def keeping(self, finish: Finish) -> Callable[[Any], None]:
        """Each call's value is kept, and so the one before it is still freed in the timed span."""

        def keep(value: Any) -> None:
            self._value = finish(value) if finish and finish is not AWAIT else value

        vars(keep)["wants_awaited"] = finish is AWAIT  # by the loop itself, as without an audit
        return keep

    def after_call(self) -> None:
        if self._is_watching:
            where = "refilled in place" if self._chosen_seed & 1 else "at new addresses"
            call = f"timed call {self._chosen_call + 1} of sample {self._sample + 1}, on inputs {where}"
            with checking("a timed call was not checked", self._notes):
                seen, fault = self._witness.after_call(self._value, verifies=not self._rules.is_stateful)
                self._seen[self._sample] = call, seen, fault

    def review(self) -> Outcome:
        job, reference = self._session.job, self._rules.reference
        files, wanted = store.Folder(os.path.join(job.folder, "timed")), dict[int, Seen]()
        with checking("the timed calls were not compared", self._notes):
            if reference == job.arm:
                files.save(f"calls-{job.arm}", {sample: seen for sample, (_, seen, _) in self._seen.items()})
            elif reference is not None:
                wanted = files.load(f"calls-{reference}")
        for sample, (call, seen, fault) in self._seen.items():
            with checking("a timed call was not compared", self._notes):
                if sample in wanted and not fault:
                    fault = self._witness.compare(seen, wanted[sample], is_verified=self._witness.is_verified)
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
