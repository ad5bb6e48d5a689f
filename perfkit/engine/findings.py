"""What a row says about its trial and its plan: the findings, and the remarks on how it was timed."""

import itertools

from perfkit.engine.arms import Arm, CaseRun
from perfkit.protocol.specs import Discovered

REMEDY = "undo that in `before` (in asv and pedantic, `setup`), or set `fresh = true` to time a first call"
_UNTIMED_WORK = {
    "first-call-only": "only the first call does the work, as with an import, a cached result or a sort in place; "
    + REMEDY,
    "lazy-result": "the call gives a {} that nothing reads, so the work behind it is not timed; consume it inside the "
    "call, for example with `list(...)`",
    "work-outlives-call": "other threads, tasks or processes were still working after the last call had returned, and "
    "that work is not timed; wait for it inside the call, for example with `.result()` or `.join()`",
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
    only_first = _work_only_at_first(run)
    for arm in run.live:
        soak, spec = arm.seen.calls.soak, arm.entry.program.spec
        found = arm in only_first, arm.seen.lazy_result, soak and soak.work_outlives_call
        for code in itertools.compress(_UNTIMED_WORK, found):
            arm.note(code, _UNTIMED_WORK[code].format(arm.seen.lazy_result))
        if isinstance(spec, Discovered) and spec.found.ignored:
            names = " or ".join(spec.found.ignored)
            arm.note("setting-ignored", f"perfkit does not use {names}, so its own tool may report other figures")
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
        if arm.gpu and arm.gpu.is_exclusive:
            arm.note("exclusive-gpu", "the GPU admits one process, so the arms took turns by block, which is noisier")
        else:
            cause = run.collision or "they write and read the same file"
            arm.note("one-at-a-time", f"the arms were set up alone and took turns by block, which is noisier; {cause}")


# So that noise cannot set a candidate's sides apart, one with this much of the evidence goes with one that has it all.
_BORDERLINE = 0.2
# One arm may keep a result that the other computes each time. Then it is this many times as quick, its first call is
# about as slow as all calls of the other, and these take longer than code that is merely cold.
_KEPT_SPEED_UP, _ALIKE, _COLD_CODE = 30, (0.5, 3), 1e-3


def _work_only_at_first(run: CaseRun) -> list[Arm]:
    sure = {arm.row.candidate for arm in run.live if arm.seen.calls.first_call_excess > 1}
    found = [arm for arm in run.live if arm.row.candidate in sure and arm.seen.calls.first_call_excess > _BORDERLINE]
    for pair in run.contests:
        quick, slow = sorted(pair, key=lambda arm: arm.seen.calls.cost)
        cost, first = slow.seen.calls.cost, quick.seen.calls.first_call_work
        if cost > max(_COLD_CODE, _KEPT_SPEED_UP * quick.seen.calls.cost) and _ALIKE[0] < first / cost < _ALIKE[1]:
            found.append(quick)
    return found
