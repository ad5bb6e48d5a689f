"""The second draw, which every trial ends with, and the audit, which goes further and fails a row.

No arm is blamed for a draw on which the reference fails, or does not repeat its own result in a new process.
"""

import contextlib
import functools
import random
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace

from perfkit.engine import draws
from perfkit.engine.arms import Arm, CaseRun
from perfkit.engine.plan import Observation, draws_for, soak_for
from perfkit.processes.pool import Pool
from perfkit.processes.workers import RowEnded, Worker
from perfkit.protocol import messages
from perfkit.protocol.draws import Draw, Fault, Outcome, Refill, ReviewSamples, TryDraw
from perfkit.protocol.specs import Discovered
from perfkit.results.model import Reading, Status

# What every floating-point input is multiplied by. Powers of two add no rounding, and keep symmetry and zeros.
_OTHER_INPUTS = {-1.0: "with their signs changed", 64.0: "that are 64 times as large"}
# Code may never finish on such inputs. It gets this many times as long as on the usual ones, and these seconds.
_PATIENCE, _LEAST_PATIENCE = 20, 5.0


def first_check(run: CaseRun, arm: Arm) -> messages.Check:
    """Return the request for an arm's first call, whose result is compared with the reference's where that tells."""
    is_compared = len(run.live) > 1 and not run.case.benchmark.table.random
    return messages.Check(draws.rules_for(run, arm, arm.live_baseline) if is_compared else None)


def refill(run: CaseRun, arm: Arm, worker: Worker, seen: Observation) -> Observation:
    """Give an audited arm new inputs for each call from now on, so that the trial sees calls like the timed ones."""
    if not run.is_audited or isinstance(arm.entry.program.spec, Discovered) or seen.call_style.starts_processes:
        return seen
    worker.ask(Refill(draws.first_draw(run, "soak"), draws.rules_for(run, arm, None)))
    return replace(seen, is_refilled=True)


def second_draw(run: CaseRun, arm: Arm, worker: Worker, seen: Observation) -> Observation:
    """Call an arm on other inputs, as its trial's last step. Under an audit, only the reference does that here."""
    table, base = run.case.benchmark.table, arm.live_baseline
    has_purpose = run.is_audited or len(run.live) > 1 or table.expect or table.check
    if not (arm.live and has_purpose) or seen.call_style.calls_once or seen.call_style.starts_processes:
        return seen
    if base:
        chosen = [] if run.is_audited else [draw for draw, outcome in base.seen.drawn if not outcome.lost]
    else:
        spare = run.state.input_seconds, soak_for(table, run.settings)
        fixed = draws.fixed_inputs(run) if draws.needs_set_up(run) else None
        chosen = draws_for(seen, draws.first_draw(run, "trial"), fixed, *spare, table, is_audit=run.is_audited)
    rules = draws.rules_for(run, arm, base)
    return replace(seen, drawn=tuple((draw, worker.ask(TryDraw(draw, rules))) for draw in chosen))


@contextlib.contextmanager
def _new_process(run: CaseRun, pool: Pool, arm: Arm) -> Iterator[Worker]:
    with contextlib.closing(run.open(pool, arm)) as worker:
        worker.ask(run.set_up)
        worker.ask(messages.FirstCall())
        yield worker
        with contextlib.suppress(RowEnded):  # it may have been ended on inputs that it need not handle
            worker.ask(messages.TearDown())


def _is_clean(outcome: Outcome) -> bool:
    return not (outcome.fault or outcome.lost)


def _describe(draw: Draw, fault: Fault) -> str:
    if not draw.renews:
        return f"in a later call, {fault.message}"
    how = "after a new set-up" if draw.sets_up else "refilled in place" if draw.in_place else "at new addresses"
    return f"on inputs from another seed, {how}, {fault.message}"


def conclude(run: CaseRun, pool: Pool) -> None:
    """Audit the arms, or note the outputs that differ, after every arm has had its trial."""
    for base in [arm for arm in run.live if not arm.live_baseline]:
        others = [arm for arm in run.live if arm.baseline is base]
        if run.is_audited:
            _Audit(run, pool, base).hold(others)
        else:
            _review_second_draw(base, others)
        _note_changed_outputs(run, pool, base, others)
    shutil.rmtree(run.folder / "trial", ignore_errors=True)  # the stored results, which may be gigabytes
    for arm in run.live if "error" in run.case.benchmark.table.columns else ():
        errors = [outcome.error for _, outcome in arm.seen.drawn if outcome.error is not None]
        if errors and arm.baseline:
            arm.describe(metrics=arm.state.description.metrics | {"error": Reading("relative", max(errors))})


def _review_second_draw(base: Arm, others: Sequence[Arm]) -> None:
    """Note a reference that fails its own check on every draw, and the arms whose draws could not be checked."""
    recorded = base.seen.drawn
    if recorded and all(outcome.fault and outcome.is_verified and draw.renews for draw, outcome in recorded):
        base.note("differs-on-other-inputs", _describe(recorded[0][0], recorded[0][1].fault or Fault("", "")))
    for arm in others:
        lost = next((outcome.lost for _, outcome in (*recorded, *arm.seen.drawn) if outcome.lost), None)
        if lost and not any(note.code == "not-checked" for note in arm.state.notes):
            arm.note("not-checked", lost)


def _note_changed_outputs(run: CaseRun, pool: Pool, base: Arm, others: Sequence[Arm]) -> None:
    """Note each arm that differs from the reference in its first call, or else on every draw."""
    repeats = functools.cache(functools.partial(_repeats, run, pool, base))
    recorded = base.seen.drawn
    for arm in [arm for arm in others if arm.live and base.live]:
        across, change = bool(arm.side.result.side), arm.seen.output_change
        faults = [_describe(draw, outcome.fault) for draw, outcome in arm.seen.drawn if outcome.fault]
        if change:
            change = change if not across or repeats(on_draws=False) else None
        elif faults and len(faults) == len(recorded) and all(_is_clean(outcome) for _, outcome in recorded):
            change = faults[0] if repeats(on_draws=True) else None
        if change:
            other = "the base side" if across else base.entry.candidate.name
            arm.note("outputs-differ", f"the output changed: against {other}, {change}")
            if run.is_audited and not recorded:  # this was all that the audit could compare
                arm.end(RowEnded(Status.WRONG, "wrong-values", f"in the first call, {change}"))


def _repeats(run: CaseRun, pool: Pool, base: Arm, *, on_draws: bool) -> bool:
    """Return whether the reference gives the same results in a new process, which one with a time stamp does not.

    Each draw is made twice, since a result that depends on the number of earlier calls could be right once by chance.
    """
    rules = draws.rules_for(run, base, base)
    again = [TryDraw(draw, rules) for draw, _ in base.seen.drawn if on_draws for _ in range(2)]
    with contextlib.suppress(RowEnded), contextlib.closing(run.open(pool, base)) as worker:
        worker.ask(run.set_up)
        is_same = not worker.ask(messages.Check(rules)).differs and all(_is_clean(worker.ask(one)) for one in again)
        worker.ask(messages.TearDown())
        return is_same
    return not on_draws


class _Audit:
    """The audit of one reference, and of the arms that are judged against it."""

    def __init__(self, run: CaseRun, pool: Pool, base: Arm) -> None:
        self._run, self._pool, self._base = run, pool, base
        self._trusted: list[Draw] = []  # the reference repeats its results on these
        self._variations: list[Draw] = []
        self._gap: str | None = None  # why some draws are not among them
        self._notes: list[tuple[str, str]] = []  # for all the arms

    def hold(self, others: Sequence[Arm]) -> None:
        for arm in (self._base, *others):
            try:
                if arm is self._base and arm.seen.drawn:
                    self._try_reference()
                elif arm is not self._base and self._base.live:
                    self._try_candidate(arm)
            except RowEnded as reason:
                arm.end(reason)
        self._note_gaps()
        for arm in (arm for arm in (self._base, *others) if arm.live):
            for code, message in self._notes:
                arm.note(code, message)

    def _try_reference(self) -> None:
        run, base, recorded = self._run, self._base, self._base.seen.drawn
        rules = draws.rules_for(run, base, base)
        with _new_process(run, self._pool, base) as worker:
            again = [(draw, worker.ask(TryDraw(draw, rules, probes=draw.renews))) for draw, _ in recorded]
            for (draw, first), (_, second) in zip(recorded, again, strict=True):
                if first.fault and second.fault and first.is_verified and first.given == second.given:
                    raise RowEnded(Status.WRONG, first.fault.code, _describe(draw, first.fault))
                if _is_clean(second) and not first.lost:
                    self._trusted.append(draw)
                else:
                    cause = first.lost or second.lost or _describe(draw, second.fault or Fault("", ""))
                    self._gap = f"some results were not compared, since the reference does not repeat its own: {cause}"
            weaknesses = [outcome.weakness for draw, outcome in again if draw in self._trusted]
            # The first draw has no other to be compared with, and a single one could pass by chance.
            if weaknesses and all(weaknesses[1:] or weaknesses):
                self._notes.append(("weak-check", f"{weaknesses[-1]} would pass the check, so it shows little"))
            repeats = all(draw in self._trusted for draw, _ in recorded if not draw.sets_up)
            # The reference makes each variation only once, so it must have repeated its results on the usual inputs.
            factors = _OTHER_INPUTS if repeats and self._trusted and again[0][1].given else {}
            with contextlib.suppress(RowEnded):
                for number, factor in enumerate(factors, start=1):
                    last = self._trusted[-1]
                    draw = replace(last, seed=last.seed + number, factor=factor, in_place=False)
                    request = TryDraw(draw, draws.rules_for(run, base, None), probes=True)
                    if _is_clean(self._ask_briefly(base, worker, request)):
                        self._variations.append(draw)
        base.observe(repeats_results=repeats)

    def _ask_briefly(self, arm: Arm, worker: Worker, request: TryDraw) -> Outcome:
        usual = max(outcome.seconds for _, outcome in arm.seen.drawn)
        worker.timeout = min(self._run.timeout, max(_LEAST_PATIENCE, _PATIENCE * usual))
        return worker.ask(request)

    def _try_candidate(self, arm: Arm) -> None:
        rules = draws.rules_for(self._run, arm, self._base)
        if not self._trusted:
            return
        with _new_process(self._run, self._pool, arm) as worker:
            for draw in self._trusted:
                outcome = worker.ask(TryDraw(draw, rules))
                if fault := outcome.fault:
                    status = Status.FAILED if fault.code == "exception" else Status.WRONG
                    raise RowEnded(status, fault.code, _describe(draw, fault))
                if outcome.lost:
                    arm.note("not-audited", outcome.lost)
                arm.observe(drawn=(*arm.seen.drawn, (draw, outcome)), output_change=None)
            for draw in self._variations:
                try:
                    fault = self._ask_briefly(arm, worker, TryDraw(draw, rules)).fault
                except RowEnded as reason:
                    fault = Fault(reason.code, str(reason))
                if fault:
                    arm.note("differs-on-other-inputs", f"on inputs {_OTHER_INPUTS[draw.factor]}, {fault.message}")
                    break

    def _note_gaps(self) -> None:
        run, base, gaps = self._run, self._base, [self._gap]
        outcomes = [outcome for draw, outcome in base.seen.drawn if not (draw.sets_up or outcome.lost)]
        given = outcomes[0].given if outcomes else {}
        varying = {name for name in given if len({outcome.given.get(name) for outcome in outcomes}) > 1}
        # Beside inputs that vary, a constant number is nothing that a cache could gain from.
        excused = {*varying, *draws.fixed_inputs(run), *(outcomes[0].numbers if varying else ())}
        stale = [name for name in given if name not in excused]
        if not base.seen.is_refilled:
            gaps.append("this kind of benchmark cannot be given other inputs, and no timed call was checked")
        elif stale:
            gaps.append(
                f"the timed calls all had the same {', '.join(stale)}, so a cache would go unseen; an input is "
                "refilled if it is drawn from `rng` and no `setup` reads its values; list weights under `fixed`"
            )
        elif outcomes and not varying:
            gaps.append("the benchmark has no `inputs` to refill, so a cache would go unseen")
        if not any(outcome.is_verified for _, outcome in base.seen.drawn):
            if not base.live or base.baseline or not any(arm.baseline for arm in run.arms):
                gaps.append("there is no working reference, `expect` or `check` to compare results with")
            elif run.case.benchmark.table.random:
                gaps.append("values were not compared, since the benchmark is `random`")
        self._notes += [("not-audited", gap) for gap in gaps if gap]


class BlockAudit:
    """The audit's part in one block. The reference must be finished before the arms that are judged against it."""

    def __init__(self, run: CaseRun, rounds: int) -> None:
        self._run, self._draw = run, draws.first_draw(run, (run.state.effort.visits, len(run.state.blocks)))
        self._samples = random.Random(self._draw.seed).sample(range(rounds), min(rounds, run.plan.audited_samples))

    def close(self) -> None:
        shutil.rmtree(self._run.folder / "timed", ignore_errors=True)

    def begin(self, arm: Arm, worker: Worker) -> None:
        base = arm.baseline or arm
        rules = draws.rules_for(self._run, arm, base if base.live and base.seen.repeats_results else None)
        worker.ask(Refill(self._draw, rules, self._samples))

    def review(self, arm: Arm, worker: Worker) -> bool:
        """Return whether the arm passed. One that did not is never tried again, since it may be wrong only at times."""
        outcome = worker.ask(ReviewSamples())
        if outcome.fault:
            message = f"{outcome.fault.message} (block {len(self._run.state.blocks) + 1})"
            arm.end(RowEnded(Status.WRONG, outcome.fault.code, message))
        elif outcome.lost:
            arm.note("not-audited", outcome.lost)
        return not outcome.fault
