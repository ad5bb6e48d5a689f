"""How much of a plan the next visit carries out: its blocks, and their rounds. This follows the samples so far."""

import math
from collections.abc import Sequence
from statistics import median

from perfkit.engine.arms import CaseRun
from perfkit.judge.blocks import log_ratios
from perfkit.judge.policy import Policy
from perfkit.results.model import Row
from perfkit.results.plan import Plan

# A block should know its own ratio to this share of the change, the threshold or the scatter between blocks.
# Beyond that, more blocks buy more than longer ones.
_PRECISION = 0.4
# Two mirrored pairs of rounds are always worth their time.
_FEW_ROUNDS = 4
# The noise changes during a run, so only this many of the latest blocks tell what it is.
_RECENT_BLOCKS = 12
# This makes a standard deviation of a median deviation.
_TO_DEVIATION = 1.48


def rounds_for(plan: Plan, contests: Sequence[tuple[Row, Row]], policy: Policy) -> int:
    """For the next block: more while the noise between rounds is large beside the change or the threshold."""
    if plan.rounds == plan.most_rounds:
        return plan.rounds
    wanted = max((_rounds_wanted(base, new, policy) for base, new in contests if new.processes), default=0)
    # An interval from a few blocks is wide however long they are, so they lengthen only as they add up.
    blocks = max((len(new.processes) for _, new in contests), default=0)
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


# Set-up that takes longer than this, for all arms together, serves several blocks.
_SLOW_SET_UP = 0.3
# Forks of one set-up count as one observation, so more of them add little.
_MOST_FORKS = 8
# To fork a process, warm it up and end it, and the least that a turn takes with its messages.
_PROCESS_SECONDS, _TURN_SECONDS = 0.015, 0.001
# With a fixed number of blocks, the set-ups that they are spread over, so that each can be judged by the others.
_SET_UPS = 5


def blocks_in_visit(run: CaseRun, policy: Policy, import_seconds: float) -> int:
    """More than one where set-up is slow. `import_seconds` is each arm's share of the time to make a template."""
    set_ups, turns = sum(arm.seen.set_up_seconds for arm in run.live), run.plan.rounds + 2
    overhead = import_seconds * len(run.live)
    block = sum(_PROCESS_SECONDS + max(arm.sample_seconds, _TURN_SECONDS) * turns for arm in run.live)
    # Where each call needs a set-up of its own, blocks can share only the imports.
    overhead, block = (overhead, block + set_ups) if run.plan.calls_once else (overhead + set_ups, block)
    if overhead < max(_SLOW_SET_UP, block):
        return 1
    if run.contests and not (policy.blocks or run.script):
        # Sampling gets a quarter of the set-up's time, and as much as the set-up once the verdict proves hard.
        is_hard = run.visits >= policy.fewest_blocks(judged=True)
        return max(1, min(_MOST_FORKS, int(overhead / block / (1 if is_hard else 4))))
    blocks_left = (len(run.script) or policy.block_limit(judged=False)) - run.blocks
    return max(1, blocks_left // max(1, _SET_UPS - run.visits))
