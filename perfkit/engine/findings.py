"""What a row says about its trial and its plan: the findings, and the remarks on how it was timed."""

import itertools
import math
from collections.abc import Callable

from perfkit.engine.arms import Arm, CaseRun
from perfkit.protocol.messages import Soak, least_leak

REMEDY = "undo that in `before` (in asv and pedantic, `setup`), or set `fresh = true` to time a first call"
_UNTIMED_WORK = {
    "first-call-only": "only the first call does the work, as with an import, a cached result, a used-up stream or a "
    f"sort in place; {REMEDY}",
    "lazy-result": "the call gives a {lazy} that nothing reads, so the work behind it is not timed; consume it inside "
    "the call, for example with `list(...)`",
    "work-outlives-call": "other threads, tasks or processes still had work after the last call had returned, and that "
    "work is not timed; wait for it inside the call, for example with `.result()` or `.join()`",
    "leaks": "each call keeps about {kept:.0f} bytes, so memory grows with the number of calls; that is a leak, work "
    "that is only queued, or a large cache that has not filled yet",
}
_FAINT_SIGNS = {
    "first-call-only": "later calls leave out some of the first call's work",
    "work-outlives-call": "other threads or tasks still had work after the last call",
    "leaks": "each call keeps about {kept:.0f} bytes",
}
_TOTALS = {
    "waits": "this case waits for a timer, a thread, a process or a device",
    "rare costs": "some calls of this case cost much more than the others",
    "slows down": "the calls of this case slow down as they repeat",
}
_SETUP_REUSED = (
    "`setup` is slow, and repeated calls took as long as the first after it, so it ran once a process and not before "
    "each sample; set `number = 1` if a call spoils its state"
)


def record_findings(run: CaseRun) -> None:
    for arm in run.live:
        _note_untimed_work(run, arm)
        if run.plan.totals:
            reason = _TOTALS[run.plan.totals]
            arm.note(
                "judged-on-totals",
                f"{reason}, so the calls are sampled in long stretches and judged on their total time",
            )
        if run.plan.reuses_set_up:
            arm.note("setup-reused", _SETUP_REUSED)
    for writer, reader in itertools.permutations(run.live, 2):
        taken = (writer.seen.files_written & reader.seen.files_read) - reader.seen.files_written
        if taken and writer.side is not reader.side:
            reader.note(
                "shared-files",
                f"it read {min(taken)}, which the {writer.side.result.side} side wrote, so it may not have done "
                "its own work; keep such a cache in the project's tree, or in a temporary folder",
            )
    explain_turns(run)


def explain_turns(run: CaseRun) -> None:
    for arm in run.live if not run.plan.together else ():
        if arm.state.gpu and arm.state.gpu.is_exclusive:
            arm.note("exclusive-gpu", "the GPU admits one process, so the arms took turns by block, which is noisier")
        else:
            cause = run.state.collision or "they write and read the same file"
            arm.note("one-at-a-time", f"the arms were set up alone and took turns by block, which is noisier; {cause}")


# A sign is an amount that counts from 1. So that noise cannot set two arms apart, an arm with this much of a sign goes
# with another side that has all of it.
_BORDERLINE = 0.2
# The trial's times are rough, so an arm is surely quicker than another only from this ratio.
_QUICKER = 1.5
# A queue is falling behind if it grows by this many items a call.
_BACKLOG = 0.05
# Any code grows by about this much while it warms up.
_WARM_UP_BYTES = 16 << 10
# The growth of two arms with the same code differs by less than this ratio.
_FAR_MORE = 3


def _soak(arm: Arm) -> Soak:
    return arm.seen.calls.soak or Soak(0.0, 0)


def _unfinished_work(arm: Arm) -> float:
    soak = _soak(arm)
    return math.inf if soak.leaves_tasks or soak.threads_go_on else soak.kept_items / _BACKLOG


_SIGNS: dict[str, Callable[[Arm], float]] = {
    "first-call-only": lambda arm: arm.seen.calls.first.excess,
    "work-outlives-call": _unfinished_work,
    "leaks": lambda arm: _soak(arm).kept_bytes / least_leak(arm.seen.calls.cost),
}


def _note_untimed_work(run: CaseRun, arm: Arm) -> None:
    """Note the signs that some of an arm's work is not timed, weighed against those of the arms it is compared with."""
    rivals = [other for pair in run.judged_pairs if arm in pair for other in pair if other is not arm]
    sides = [rival for rival in rivals if rival.side is not arm.side]
    amounts = {"lazy": arm.seen.lazy_result, "kept": float(f"{_soak(arm).kept_bytes:.2g}")}
    certain = {
        "lazy-result": bool(arm.seen.lazy_result),
        "first-call-only": any(_keeps_result_of(arm, rival) for rival in rivals),
        "work-outlives-call": _soak(arm).leaves_tasks,
        "leaks": _SIGNS["leaks"](arm) > 1,
    }
    found = [code for code, is_certain in certain.items() if is_certain]
    faint: list[str] = []
    for code, sign in _SIGNS.items():
        if code in found:
            continue
        if sign(arm) > _BORDERLINE and any(sign(side) > 1 for side in sides):
            found.append(code)
        elif sign(arm) > 1:
            # If an arm is about as slow as its other side, which lacks the sign, then it may well do all the work.
            is_in_doubt = sides and all(sign(side) <= _BORDERLINE and not _is_quicker(arm, side) for side in sides)
            (faint if is_in_doubt else found).append(code)
    # A few hundred bytes a call are no leak, but they could stand for work that was only queued.
    if "leaks" not in found and any(_keeps_more_than(arm, side) for side in sides):
        faint.append("leaks")
    for code in found:
        arm.note(code, _UNTIMED_WORK[code].format(**amounts))
    if faint and not found:
        sign_seen = _FAINT_SIGNS[faint[0]].format(**amounts)
        arm.note("may-defer-work", f"{sign_seen}, so a gain in time could be work that was put off or left out")


def _keeps_more_than(arm: Arm, rival: Arm) -> bool:
    """Return whether only one arm's memory grows. Memory that is freed now and then may pass for kept on either arm."""
    own, other = _soak(arm), _soak(rival)
    if not own.kept_bytes or other.kept_bytes:
        return False
    others_total = other.grown_bytes * other.calls
    others_per_call = (others_total - _WARM_UP_BYTES) / max(other.calls, 1)
    return own.grown_bytes * own.calls > _FAR_MORE * others_total and own.grown_bytes > _FAR_MORE * others_per_call


def _is_quicker(arm: Arm, rival: Arm) -> bool:
    return _QUICKER * arm.seen.calls.cost < rival.seen.calls.cost


# One arm may keep a result that the other computes each time. Then it is this many times as quick, its first call is
# about as slow as all calls of the other, and these take longer than code that is merely cold.
_KEPT_SPEED_UP, _ALIKE, _COLD_CODE = 30, (0.5, 3), 1e-3


def _keeps_result_of(arm: Arm, rival: Arm) -> bool:
    """Return whether an arm does only in its first call what its rival does in every call."""
    cost, first = rival.seen.calls.cost, arm.seen.calls.first
    # A first call that ran other code and took far longer was busy importing or compiling.
    is_alike = first.seconds > _ALIKE[0] * cost and (first.seconds < _ALIKE[1] * cost or not first.ran_other_code)
    return is_alike and cost > max(_COLD_CODE, _KEPT_SPEED_UP * arm.seen.calls.cost)
