"""Every decision about how a case is sampled and judged. It holds for all of the case's arms, and is stored."""

from dataclasses import dataclass
from typing import Literal

# Why a case is judged on the total time of long samples, and not on its typical round.
Reason = Literal["waits", "rare costs", "slows down", "unrecorded"]


@dataclass(frozen=True, slots=True)
class Plan:
    # Judging.
    totals: Reason | None = None

    # The clock.
    leaves_out_lost_time: bool = False  # what other programs took from a sample
    holds_stream: bool = True  # on a GPU, while the calls are queued

    # Processes.
    together: bool = True  # the arms are set up at the same time, and take turns sample by sample
    overlaps: bool = False  # what is not timed runs in all arms at once
    forks: bool = False  # several blocks were forked from one set-up, as only earlier releases did
    blocks_are_independent: bool = False  # each sample starts a new process, so blocks need no new template
    makes_first_call: bool = True  # a timed process makes one call before its samples
    all_cpus: bool = False  # the timed processes are not pinned
    calls_once: bool = False  # each sample is the only call after a set-up of its own
    reuses_set_up: bool | None = None  # asv's `setup` runs once a process, and not before each call

    # Samples.
    loops: tuple[int, ...] = ()  # the calls in a sample of each arm
    rounds: int = 0  # of the first blocks
    most_rounds: int = 0
    round_step: int = 1
    warmups: int = 0
    warmup_seconds: float = 0.0
    lead_in: float | None = None  # untimed calls go before each sample: at least one, and for this many seconds
    prepares_early: bool = False  # all arms do the set-up of their calls at once, before a round
    pauses_calls: bool = False  # the arms take short turns within their slow calls, which are timed by their CPU time
    random_start: bool = False  # a block first skips a random number of samples
    single_calls: int = 0  # how many calls each process times one by one
    checks_every_block: bool = True
    audited_samples: int = 0  # if any, each call gets new inputs, and one call is checked in this many samples a block

    @property
    def is_recorded(self) -> bool:
        return bool(self.loops)
