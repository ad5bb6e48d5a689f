"""From what the trial saw of all the arms of a case to the one plan by which they are all timed.

`plan` is a pure function, and no other code decides how a case is sampled.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from perfkit.engine import williams
from perfkit.protocol.draws import Draw, Outcome
from perfkit.protocol.messages import SLOW_CALL, Calls, CallStyle, Soak, Traits
from perfkit.protocol.metrics import METRICS
from perfkit.results.plan import Plan, Reason
from perfkit.settings import Settings
from perfkit.suite.schema import BenchmarkTable

# Long enough for a cost that comes ten times a second to show, and short beside the rest of a trial.
DEFAULT_SOAK = 0.2
_SOAKS_IN_A_WATCH = 10


@dataclass(frozen=True)
class Observation:
    """What was seen of one arm."""

    calls: Calls = Calls()  # noqa: RUF009  (messages are frozen)
    call_style: CallStyle = CallStyle()  # noqa: RUF009
    traits: Traits = Traits()  # noqa: RUF009
    set_up_seconds: float = 0.0  # with what the first call takes beyond the others
    check_seconds: float = 0.0
    lazy_result: str | None = None  # the type of a result that nothing reads
    output_change: str | None = None  # how its output differs from its baseline's
    files_read: frozenset[str] = frozenset()  # outside its own tree, as are the next
    files_written: frozenset[str] = frozenset()
    excludes_others: bool = False  # it failed while another arm existed, or its GPU admits one process
    is_unpinned: bool = False  # it was tried on all CPUs, as its own tool would run it
    may_overlap: bool = False  # it only computes, and has a CPU to spare, so another arm may run untimed code meanwhile
    may_preload: bool = False  # its set-up does not mind which libraries are already imported
    is_refilled: bool = False  # each of its calls got new inputs, as an audit asks
    drawn: tuple[tuple[Draw, Outcome], ...] = ()  # what calls on other inputs showed
    repeats_results: bool = False  # on the same inputs, whatever calls came before; known only under an audit
    waits_for_result: bool = False  # its first call showed that the value has to be awaited
    is_reached: bool | None = None  # by the change between the sides; if not, it was spared its soak

    @property
    def can_be_soaked(self) -> bool:
        return not (self.call_style.calls_once or self.call_style.starts_processes)


_DEFAULT_TABLE, _DEFAULT_SETTINGS = BenchmarkTable(), Settings()


def plan(
    observations: Sequence[Observation], table: BenchmarkTable = _DEFAULT_TABLE, settings: Settings = _DEFAULT_SETTINGS
) -> Plan:
    calls, together = [seen.calls for seen in observations], not _exclude_each_other(observations)
    once = any(seen.call_style.calls_once for seen in observations)
    reuses = [seen.call_style.reuses_set_up for seen in observations if seen.call_style.reuses_set_up is not None]
    in_new_processes = all(seen.call_style.starts_processes for seen in observations)
    decided = Plan(
        totals=None if once or settings.smoke else _reason_for_totals([one.soak for one in calls if one.soak]),
        # Time off the CPU is another program's doing only if the calls have nothing else that could be running.
        leaves_out_lost_time=all(
            one.threads == 1 and not (one.works_elsewhere or one.has_coarse_cpu_clock) for one in calls
        ),
        holds_stream=not any(one.synchronises for one in calls),
        together=together,
        overlaps=together and all(seen.may_overlap and not seen.calls.wants_cpus for seen in observations),
        blocks_are_independent=in_new_processes,
        makes_first_call=not once and (not in_new_processes or any(seen.waits_for_result for seen in observations)),
        all_cpus=any(seen.is_unpinned and seen.calls.wants_cpus for seen in observations),
        calls_once=once,
        reuses_set_up=all(reuses) if reuses else None,
        # A check that takes longer than a block's samples is repeated after the first block only.
        checks_every_block=all(seen.check_seconds < 0.02 for seen in observations),
        audited_samples=_audited_samples(observations),
    )
    # A slow sample in a new process is a block of its own.
    is_one_sample = in_new_processes and min(one.cost for one in calls) >= _USUAL[1] and not settings.rounds
    if once or settings.smoke or is_one_sample:
        return replace(decided, loops=(1,) * len(observations), rounds=1, most_rounds=1)
    sized = _long_samples if decided.totals else _short_samples
    decided = sized(decided, observations, table, settings)
    return replace(decided, single_calls=_single_calls(decided, calls, table))


# The seconds that an arm may spend on checking timed calls in a block, and the fewest and most calls that it checks.
_AUDIT_SECONDS, _AUDITED = 0.02, (1, 16)


def _audited_samples(observations: Sequence[Observation]) -> int:
    if not all(seen.is_refilled for seen in observations):
        return 0
    slowest = max(min((outcome.seconds for _, outcome in seen.drawn), default=0.0) for seen in observations)
    return min(max(int(_AUDIT_SECONDS / max(slowest, 1e-6)), _AUDITED[0]), _AUDITED[1])


# Other inputs may add this share to an arm's time in a run of four blocks, or these seconds, which nobody notices.
_DRAW_SHARE, _SHORT_RUN, _DRAW_SECONDS = 0.1, 4, 0.1
# An audit has twice as many draws if each takes less than this, and follows a stateful benchmark for this many calls.
_QUICK_DRAW, _STATEFUL_CALLS = 0.02, 3


def draws_for(
    seen: Observation,
    first: Draw,
    fixed: Sequence[str] | None,
    input_seconds: float,
    soak: float,
    table: BenchmarkTable,
    *,
    is_audit: bool,
) -> list[Draw]:
    """Return the draws for all arms, going by the reference's trial. `fixed` is given if they need a new set-up."""
    anew = replace(first, held=fixed or (), sets_up=True)
    seconds = input_seconds + seen.calls.cost
    if is_audit:
        count = 4 if seconds < _QUICK_DRAW else 2
        chosen = [replace(first, in_place=number % 2 == 0, renews=seen.is_refilled) for number in range(count)]
        chosen += [] if fixed is None else [replace(anew, calls=_STATEFUL_CALLS if table.stateful else 1)]
    else:
        block = seen.set_up_seconds + _USUAL[1] + 3 * seen.calls.cost
        spare = max(_DRAW_SECONDS, _DRAW_SHARE * (input_seconds + soak + _SHORT_RUN * block))
        options = [] if fixed is None else [(anew, seconds + seen.set_up_seconds)]
        options += [(first, seconds)] if table.inputs.keys() - first.held else []
        again = replace(first, renews=False), seen.calls.cost
        draw, seconds = next((option for option in options if option[1] <= spare), again)
        # A second one keeps a result that is near zero by chance from being doubted.
        chosen = [draw] * (2 if seconds < _QUICK_DRAW else 1)
    return [replace(draw, seed=first.seed + number) for number, draw in enumerate(chosen)]


def soak_for(table: BenchmarkTable, settings: Settings) -> float:
    return _first_given(settings.soak, table.soak, DEFAULT_SOAK)


def watch_for(observations: Sequence[Observation], table: BenchmarkTable, settings: Settings) -> float:
    """Return how long these arms are watched before they may be called faster. A `soak` that was given stands."""
    watch = _SOAKS_IN_A_WATCH * DEFAULT_SOAK
    is_useful = all(seen.can_be_soaked and seen.calls.cost < DEFAULT_SOAK for seen in observations)
    return watch if is_useful and settings.soak is None and table.soak is None else 0.0


def _first_given(*choices: float | None) -> float:
    return next(choice for choice in choices if choice is not None)


def _exclude_each_other(observations: Sequence[Observation]) -> bool:
    """Return whether the arms cannot exist together, as when two write a file that one of them also reads."""
    pairs = itertools.combinations(observations, 2)
    collide = any(a.files_written & b.files_written & (a.files_read | b.files_read) for a, b in pairs)
    return len(observations) > 1 and (collide or any(seen.excludes_others for seen in observations))


def _reason_for_totals(soaks: Sequence[Soak]) -> Reason | None:
    if any(soak.waits for soak in soaks):
        return "waits"
    if any(soak.spikes for soak in soaks):
        return "rare costs"
    return "slows down" if any(soak.slows_down for soak in soaks) else None


# The rounds of a block and the seconds that one arm may spend on them: at first, and when the noise asks for more.
# At first they cost about as much as starting the block's processes. Beyond the second, more blocks buy more.
_USUAL, _MOST = (16, 0.03), (120, 0.4)
# A sample's first calls are slower, so arms make equally many unless one is this many times as quick as another.
_ALIKE = 8


def _short_samples(
    decided: Plan, observations: Sequence[Observation], table: BenchmarkTable, settings: Settings
) -> Plan:
    """Plan short samples for plain computation. The closer in time two samples are, the more noise they share."""
    traits = max((seen.traits for seen in observations), key=lambda traits: traits.sample_seconds)
    costs, design = [seen.calls.cost for seen in observations], len(williams.design(len(observations)))
    loops = _shared_loops(observations, [traits.sample_seconds / cost for cost in costs], _ALIKE)
    longest = max(traits.sample_seconds, *(cost * count for cost, count in zip(costs, loops, strict=True)))
    # After a slow set-up, a longer block costs little more.
    worthwhile = _USUAL[0], max(_USUAL[1], min(max(seen.set_up_seconds for seen in observations), _MOST[1]))
    usual, most = (settings.rounds or _affordable(*limits, longest, design) for limits in (worthwhile, _MOST))
    # One call brings back what the other arm pushed out of the caches, and pays for a GPU's change of process.
    # Under an audit, a sample of one call may still be short, since refilling takes most of the time.
    rewarms = (max(loops) > 1 or traits.accelerator or decided.audited_samples > 0) and max(costs) < 10 * SLOW_CALL
    seconds = _first_given(settings.warmup_time, table.warmup_time, traits.warmup_seconds)
    calls, only_computes = [seen.calls for seen in observations], decided.overlaps and decided.leaves_out_lost_time
    return replace(
        decided,
        loops=loops,
        rounds=usual,
        # Even a slow call may get a second pair of rounds, which is cheaper than another first call.
        most_rounds=most if settings.rounds else max(most, 4),
        round_step=design if usual >= design else 2,
        warmups=int(_first_given(settings.warmups, table.warmups, min(costs) < SLOW_CALL)),
        warmup_seconds=seconds if min(costs) < seconds else 0.0,
        lead_in=0.0 if rewarms and not _has_fixed_samples(observations) else None,
        # That takes less time, and brings the round's samples closer together. But a short call would mostly show
        # whether its data was prepared on its own CPU.
        prepares_early=decided.overlaps and all(SLOW_CALL < one.preparation < one.cost - SLOW_CALL for one in calls),
        pauses_calls=only_computes and len(calls) > 1 and all(one.can_be_paused for one in calls),
    )


# A block spans this many rare costs, so that one more or less changes its total little, in at most this many rounds.
_SPIKES_IN_A_BLOCK, _ROUNDS_FOR_SPIKES = 8, 32
# Samples that wait are too long to give a slower arm many more calls than it made in the soak.
_ALIKE_IN_WAITING = 2.5
# The share of the soak that it takes to use up what became ready while an arm was frozen.
_LEAD_IN_SHARE = 1 / 8


def _long_samples(
    decided: Plan, observations: Sequence[Observation], table: BenchmarkTable, settings: Settings
) -> Plan:
    """Plan for calls that wait, have rare costs or slow down. A block repeats a share of the soak's calls."""
    soak, soaks = soak_for(table, settings), [seen.calls.soak for seen in observations]
    if waits := decided.totals == "waits":
        share, rounds = 1.0, settings.rounds or 2
    else:
        unusual = [one for one in soaks if one and not one.is_plain]
        share = max(1 if one.slows_down else min(1, _SPIKES_IN_A_BLOCK / one.spikes) for one in unusual)
        longest = max(max(seen.calls.cost, seen.traits.sample_seconds) for seen in observations)
        design = len(williams.design(len(observations)))
        rounds = settings.rounds or _affordable(_ROUNDS_FOR_SPIKES, soak * share, longest, design)
    # Each sample spans a wait that came only once, which could otherwise fall into the untimed calls of every block.
    counts = [one.calls * (2 if waits and one.spikes == 1 else share) / rounds if one else 1 for one in soaks]
    # Nothing becomes ready during the other arm's turn if the calls wait only for programs that they start.
    needs_lead_in = waits and not all(seen.calls.runs_programs for seen in observations)
    return replace(
        decided,
        loops=_shared_loops(observations, counts, _ALIKE_IN_WAITING if waits else _ALIKE),
        rounds=rounds,
        most_rounds=rounds,
        # No warm-up unless asked, so that identical arms make the same calls, and meet the same rare costs.
        warmups=int(_first_given(settings.warmups, table.warmups, 0)),
        warmup_seconds=_first_given(settings.warmup_time, table.warmup_time, 0.0),
        lead_in=soak * _LEAD_IN_SHARE if needs_lead_in and not _has_fixed_samples(observations) else None,
        # Otherwise every block would meet the cycle of rare costs at the same point.
        random_start=not waits,
    )


def _has_fixed_samples(observations: Sequence[Observation]) -> bool:
    return any(seen.call_style.calls_per_sample for seen in observations)


def _shared_loops(observations: Sequence[Observation], counts: Sequence[float], reach: float) -> tuple[int, ...]:
    """Return each arm's calls a sample. An arm takes a quicker one's count if that is within `reach` times its own."""
    shared: dict[float, float] = {}
    for count in sorted(counts, reverse=True):
        leader = min(shared.values(), default=count)
        shared[count] = leader if leader <= reach * count else count
    pairs = zip(observations, counts, strict=True)
    return tuple(seen.call_style.calls_per_sample or max(1, round(shared[count])) for seen, count in pairs)


def _affordable(rounds: int, seconds: float, longest_sample: float, design: int) -> int:
    """Return the rounds that fit: whole Williams designs if there is time for one, and otherwise mirrored pairs."""
    affordable = int(seconds / longest_sample)
    step = design if affordable >= design else 2
    return min(math.ceil(rounds / design) * design, max(2, affordable // step * step))


# A percentile from just enough calls is their maximum, so a process takes this many times as many if there is time.
_SPARE_CALLS = 4
# The seconds of single calls that one process may take, at most and for the spare ones.
_SINGLE_SECONDS, _SPARE_SECONDS = 2.0, 0.2


def _single_calls(decided: Plan, calls: Sequence[Calls], table: BenchmarkTable) -> int:
    needed = max((metric.single_calls for metric in METRICS.values() if metric.column in table.columns), default=0)
    slowest = max(one.cost for one in calls)
    if needed * slowest > _SINGLE_SECONDS:
        return decided.rounds  # too few for a verdict, unless --rounds asks for enough
    return math.ceil(max(needed, min(_SPARE_CALLS * needed, _SPARE_SECONDS / slowest)))
