"""What to run next. These functions are pure: they get states and numbers, and start no process.

A run goes in sweeps. A sweep gives each of its cases one step, and all of them share its interpreters and templates.
So shared set-up is paid once a sweep, while the blocks of one case never share a process.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from statistics import median

from perfkit.engine.plan import soak_for, watch_for
from perfkit.engine.state import CaseState, Effort
from perfkit.judge.pair import judge_pair
from perfkit.judge.paired import log_ratios
from perfkit.judge.policy import CHECKPOINTS, DEFAULT_THRESHOLD, Policy
from perfkit.judge.stopping import RowPairs, has_enough_blocks, wants_narrower_interval
from perfkit.judge.verdict import Verdict
from perfkit.results.model import Row
from perfkit.results.plan import Plan


class Need(Enum):
    TRIAL = auto()
    BLOCK = auto()
    WATCH = auto()  # a longer soak than it has had
    NOTHING = auto()


# A case that was spared its soak gets it if it is still open after this many visits.
_VISITS_WITHOUT_SOAK = 12
# A verdict whose interval is too wide to be of use gets up to this many visits, if each takes under these seconds.
_VISITS_FOR_NARROWING, _CHEAP_VISIT = 6, 1.0


def need_of(state: CaseState, policy: Policy, *, least_blocks: int = 0) -> Need:
    """Return the next step of a case. It gets `least_blocks` even if its verdicts are clear."""
    effort, blocks = state.effort, len(state.blocks)
    if not state.live:
        return Need.NOTHING
    if state.script:
        is_open = blocks < len(state.script)
    else:
        pairs, seconds = row_pairs(state), effort.seconds + (effort.trial_seconds or 0)
        is_open = blocks < least_blocks or not has_enough_blocks(pairs, blocks, policy, seconds)
        if effort.visits and (not is_open or effort.visits >= _VISITS_WITHOUT_SOAK) and watch_wanted(state, policy):
            return Need.WATCH
        if not is_open and 0 < effort.visits < _VISITS_FOR_NARROWING and effort.last_visit_seconds < _CHEAP_VISIT:
            is_open = wants_narrower_interval(pairs, policy)
    if not is_open:
        return Need.NOTHING
    return Need.TRIAL if effort.trial_seconds is None else Need.BLOCK


def row_pairs(state: CaseState) -> RowPairs:
    rows = state.rows()
    return [(rows[base], rows[new]) for base, new in state.judged_pairs]


def watch_wanted(state: CaseState, policy: Policy) -> tuple[float, list[int]] | None:
    """Return the seconds for which some arms must be watched before their verdicts stand, and those arms.

    A rare cost hides best in an arm that seems faster. A case that was spared its soak is watched unless it is `same`.
    """
    table, settings = state.case.benchmark.table, state.settings
    if settings.smoke or not any(arm.seen.can_be_soaked for arm in state.live):
        return None
    rows, soak = state.rows(), soak_for(table, settings)
    verdicts = {pair: judge_pair(rows[pair[0]], rows[pair[1]], policy).verdict for pair in state.judged_pairs}
    if state.watched < soak:
        unsure = [index for pair, verdict in verdicts.items() if verdict is not Verdict.SAME for index in pair]
        return (soak, unsure) if unsure else None
    faster = [new for (_, new), verdict in verdicts.items() if verdict is Verdict.FASTER]
    watch = watch_for([state.arms[index].seen for index in faster], table, settings)
    # Candidates are there to be faster, and a suite of many would spend its whole budget on being watched.
    is_affordable = state.arms[0].side.result.side or not settings.budget
    return (watch, faster) if faster and watch > state.watched and is_affordable else None


@dataclass(frozen=True)
class Progress:
    """What the choice of a sweep knows of a case."""

    need: Need
    effort: Effort


# So many cases are open at a time. They share the cost of starting a sweep, and the first verdicts still come early.
_OPEN_CASES = 48
# So that a slow case cannot use up the budget, it waits after these visits while it has had this multiple of the
# median case's time.
_VISITS_FOR_ALL, _LARGEST_SHARE = 5, 1.5


def next_sweep(cases: Sequence[Progress], seconds_left: float | None) -> list[int]:
    """Return the indices of the cases of the next sweep, or none if the run is over.

    The steps of a sweep are either all timed, or all untimed. `seconds_left` is that of the budget, if there is one.
    """
    untried, timed, watched = (
        [index for index, case in enumerate(cases) if case.need is need]
        for need in (Need.TRIAL, Need.BLOCK, Need.WATCH)
    )
    if seconds_left is None:
        if untried and len(timed) <= _OPEN_CASES // 2:
            return [*watched, *untried[: _OPEN_CASES - len(timed)]]
        return timed or watched  # the watches wait for each other, so that one sweep serves them all
    # Every case gets its trial and one block, whatever the budget.
    if first := [index for index in timed if not cases[index].effort.visits] or untried[:_OPEN_CASES]:
        return first
    if watched and seconds_left > 0:
        return watched
    fitting = [index for index in timed if fits(cases[index], seconds_left)]
    share = _LARGEST_SHARE * median([cases[index].effort.seconds for index in fitting] or [0])
    return [i for i in fitting if cases[i].effort.seconds <= share or cases[i].effort.visits < _VISITS_FOR_ALL]


def fits(case: Progress, seconds_left: float | None) -> bool:
    """Return whether the budget allows the case's next step."""
    return seconds_left is None or not case.effort.visits or case.effort.last_visit_seconds <= seconds_left


# To fork a process, warm it up and end it, and the least that a turn takes with its messages.
_PROCESS_SECONDS, _TURN_SECONDS = 0.015, 0.001
# Processes from one template count as one observation, so more of them in a visit add little.
_MOST_BLOCKS_IN_A_VISIT = 8
# Where a visit is slow to start, a block may have this many times the rounds that its noise asks for.
_SPARE_ROUNDS = 4


def size_of_visit(state: CaseState, policy: Policy) -> tuple[int, int]:
    """Return the blocks of the next visit, and the rounds of each."""
    plan, effort, live, done = state.plan, state.effort, state.live, len(state.blocks)
    pairs = row_pairs(state)
    rounds = rounds_for(plan, pairs, policy)
    is_counted = bool(policy.blocks or state.script or not pairs)
    blocks_left = max(1, (len(state.script) or policy.block_limit(judged=bool(pairs))) - done)
    if plan.blocks_are_independent:
        wanted = blocks_left if is_counted else policy.next_checkpoint(done) - done
        return 1 if policy.budgeted else min(wanted, blocks_left, _MOST_BLOCKS_IN_A_VISIT), rounds
    if is_counted:
        return 1, rounds
    set_up = sum(arm.seen.set_up_seconds for arm in live)
    # Sampling is worth a quarter of the time that a visit takes to start, and all of it once the verdict proves hard.
    share = 1 if effort.visits >= min(CHECKPOINTS) else 1 / 4
    round_seconds = sum(max(arm.seen.calls.cost * arm.loops, _TURN_SECONDS) for arm in live)
    if plan.calls_once:
        block_seconds = set_up + round_seconds + _PROCESS_SECONDS * len(live)
        return max(1, min(_MOST_BLOCKS_IN_A_VISIT, int(share * effort.start_up_seconds / block_seconds))), rounds
    worthwhile = int(share * (effort.start_up_seconds + set_up) / round_seconds / plan.round_step) * plan.round_step
    if done:  # rounds do nothing about processes that have speeds of their own
        needed = max(_rounds_wanted(base, new, policy) for base, new in pairs)
        worthwhile = min(worthwhile, math.ceil(_SPARE_ROUNDS * needed / plan.round_step) * plan.round_step)
    return 1, max(rounds, min(plan.most_rounds, worthwhile))


# A block should know its own ratio to this share of the change, the threshold or the scatter between blocks.
# Beyond that, more blocks buy more than longer ones.
_PRECISION = 0.4
# Two mirrored pairs of rounds are always worth their time.
_FEW_ROUNDS = 4
# The noise changes during a run, so only this many of the latest blocks tell what it is.
_RECENT_BLOCKS = 12
# This makes a standard deviation of a median deviation.
_TO_DEVIATION = 1.48


def rounds_for(plan: Plan, pairs: RowPairs, policy: Policy) -> int:
    """Return the next block's rounds. They rise while the noise is large beside the change or the threshold."""
    if plan.rounds == plan.most_rounds:
        return plan.rounds
    wanted = max((_rounds_wanted(base, new, policy) for base, new in pairs if new.processes), default=0)
    # An interval from a few blocks is wide however long they are, so they lengthen only as they add up.
    blocks = max((len(new.processes) for _, new in pairs), default=0)
    wanted = min(wanted, max(_FEW_ROUNDS, plan.rounds * math.sqrt(blocks / 2)))
    return max(plan.rounds, min(plan.most_rounds, math.ceil(wanted / plan.round_step) * plan.round_step))


def _rounds_wanted(base: Row, new: Row, policy: Policy) -> float:
    recent = zip(base.processes[-_RECENT_BLOCKS:], new.processes[-_RECENT_BLOCKS:], strict=False)
    blocks = [log_ratios(old.values, now.values) for old, now in recent]
    centres = list(map(median, blocks))
    centre = median(centres)
    within = median(abs(value - own) for logs, own in zip(blocks, centres, strict=True) for value in logs)
    between = median(abs(own - centre) for own in centres)
    # More rounds do nothing about processes that have speeds of their own.
    worth_knowing = max(abs(centre), math.log1p(policy.threshold_for(new)), _TO_DEVIATION * between, 1e-4)
    return (_TO_DEVIATION * within / (_PRECISION * worth_knowing)) ** 2


# The visits that a verdict takes at the default threshold. They grow with the square root of the precision asked for.
_USUAL_VISITS = 5.5
# A case that is still unsettled after many visits tends to need this share of them again.
_STILL_TO_COME = 0.4


def seconds_to_go(cases: Sequence[Progress], policy: Policy, *, least_blocks: int) -> float | None:
    """Estimate the time that the open cases still need on one job. Return None while there is nothing to go by."""
    trials = [case.effort.trial_seconds for case in cases if case.effort.trial_seconds is not None]
    if not trials:
        return None
    # A visit is like a trial without its soak and its checks, so it takes about the same share of it in every case.
    visited = [case.effort for case in cases if case.effort.visits]
    their_trials = sum(effort.trial_seconds or 0 for effort in visited)
    share = sum(effort.last_visit_seconds for effort in visited) / their_trials if their_trials else 1 / 3
    threshold = max(0.001, DEFAULT_THRESHOLD if policy.threshold is None else policy.threshold)
    usual = policy.blocks or max(least_blocks, _USUAL_VISITS * math.sqrt(DEFAULT_THRESHOLD / threshold))

    def seconds(effort: Effort) -> float:
        is_counted = effort.visits < (policy.blocks or least_blocks)
        visits = max(usual - effort.visits, 1, 0 if is_counted else _STILL_TO_COME * effort.visits)
        trial = effort.trial_seconds or median(trials)
        return trial * (effort.trial_seconds is None) + visits * (effort.last_visit_seconds or share * trial)

    return sum(seconds(case.effort) for case in cases if case.need is not Need.NOTHING)
