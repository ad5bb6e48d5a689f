"""All that a run knows of a case so far. The state is frozen: each step of the engine returns a new one."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

from perfkit.engine.plan import Observation
from perfkit.processes import kernel_caches
from perfkit.processes.cpus import choose_cpus
from perfkit.processes.nvml import Watch
from perfkit.processes.pool import Launch
from perfkit.protocol.messages import Footprint, Sample
from perfkit.results.masking import mask_name
from perfkit.results.model import Block, Note, Process, Row, Status
from perfkit.results.plan import Plan
from perfkit.settings import Settings
from perfkit.sides.side import Side
from perfkit.suite.model import Case, Entry, Suite, definition_hash, portable_hash
from perfkit.suite.selection import resolve_conditions

# The same as asv's, so that its benchmarks keep their limit.
DEFAULT_TIMEOUT = 60.0
NUMPY = ("numpy", "numpy.random")  # what every row is given; NumPy imports the second only on first use
GPUS = "the GPUs"  # it sorts after the CPUs, so a run may reserve it later without risking a deadlock
_UNREACHED = Note("not-measured", "the run was interrupted before it reached this row")


@dataclass(frozen=True)
class Ending:
    """Why an arm gets no further samples. An arm that measures no time ends as `ok` in its trial."""

    status: Status
    notes: tuple[Note, ...] = ()
    traceback: str | None = None


@dataclass(frozen=True, eq=False)
class ArmState:
    side: Side
    entry: Entry
    launch: Launch
    description: Row  # its row, but for the status, the notes, the plan and the samples
    seen: Observation = field(default_factory=Observation)
    ending: Ending | None = None
    notes: tuple[Note, ...] = ()
    loops: int = 1  # its part of the plan
    fixed_loops: int | None = None  # what the caller asked for instead
    processes: tuple[Process, ...] = ()
    profiles: tuple[tuple[Sample, ...], ...] = ()  # of each block under a profiler
    gpu: Watch | None = None
    others_imports: tuple[str, ...] = ()  # what its interpreter imports for other arms alone
    helpers: frozenset[str] = frozenset()
    footprints: tuple[Footprint, ...] = ()  # of the processes of its trial

    @property
    def label(self) -> str:
        side = self.side.result.side
        return f"{side}:{self.description.candidate}" if side else self.description.candidate

    @property
    def works(self) -> bool:
        return not self.ending or self.ending.status is Status.OK

    def row(self, plan: Plan) -> Row:
        is_waiting = not (self.ending or self.processes)
        ending = self.ending or (Ending(Status.SKIPPED, (_UNREACHED,)) if is_waiting else Ending(Status.OK))
        return replace(
            self.description,
            status=ending.status,
            notes=[*ending.notes, *self.notes],
            traceback=ending.traceback,
            processes=list(self.processes),
            plan=plan if self.processes or is_waiting else Plan(),
            unmeasured=is_waiting,
        )


@dataclass(frozen=True)
class Effort:
    """The time that a case has taken, with its share of starting interpreters and templates."""

    trial_seconds: float | None = None  # None until it has had its trial
    visits: int = 0  # how often its arms have been set up for timing, each time from new templates
    seconds: float = 0.0  # of all visits
    last_visit_seconds: float = 0.0
    start_up_seconds: float = 0.0  # its share of the start-up for the last visit


@dataclass(frozen=True, eq=False)
class CaseState:
    case: Case
    arms: tuple[ArmState, ...]
    folder: Path
    settings: Settings
    plan: Plan = field(default_factory=Plan)
    blocks: tuple[Block, ...] = ()
    effort: Effort = field(default_factory=Effort)
    watched: float = 0.0  # the longest soak that was asked of it
    input_seconds: float = 0.0  # that making its inputs and `expect` took
    footprint_of_inputs: tuple[int, Footprint] | None = None  # with the index of the arm on whose side they were made
    suspect: int | None = None  # this arm failed beside another, and goes first in the next block
    collision: str | None = None  # what showed that the arms cannot exist together
    script: tuple[Block, ...] = ()  # of a run that is being replayed

    @property
    def live(self) -> list[ArmState]:
        return [arm for arm in self.arms if not arm.ending]

    @property
    def uses_gpu(self) -> bool:
        return any(arm.description.on_gpu for arm in self.live)

    def rows(self) -> list[Row]:
        return [arm.row(self.plan) for arm in self.arms]

    def baseline_of(self, index: int) -> int | None:
        """Return the arm that an arm is judged against: its candidate on the first side, or else the reference."""
        own = self.arms[index]
        if own.side.result.side:
            options = [arm.description.candidate == own.description.candidate for arm in self.arms]
        else:
            options = [not (arm.ending and arm.ending.status is Status.SKIPPED) for arm in self.arms]
        first = options.index(True) if any(options) else index
        return None if first == index else first

    @property
    def contests(self) -> list[tuple[int, int]]:
        """The indices of each pair of live arms that gets a verdict."""
        pairs = ((self.baseline_of(index), index) for index, arm in enumerate(self.arms) if not arm.ending)
        return [(base, new) for base, new in pairs if base is not None and not self.arms[base].ending]

    @property
    def resources(self) -> set[str]:
        """What no other perfkit run may use meanwhile. Without pinning, that is any CPU time."""
        cpus = {f"CPU {cpu}" for arm in self.live for cpu in arm.launch.cpus or ["time"]}
        return cpus | {GPUS for arm in self.live if arm.description.device != "cpu" and arm.side.result.machine["gpus"]}


def prepare_case(suite: Suite, case: Case, sides: list[Side], settings: Settings, folder: Path) -> CaseState:
    table = case.benchmark.table
    threads = settings.threads or table.threads
    cpus = choose_cpus(threads or 1, settings.cpus)
    arms = []
    for listed in case.entries:
        entry, is_skipped = resolve_conditions(suite, case, listed)
        if settings.audit or table.audit:
            entry = replace(entry, audit=tuple(table.fixed))
        program = entry.program
        description = Row(
            case=case.name,
            candidate=entry.candidate.name,
            benchmark=mask_name(case.benchmark.name),
            # Strict JSON has no inf or nan, which are fair parameters.
            params=mask_name(json.loads(json.dumps(case.params), parse_constant=str)),
            definition=definition_hash(entry, ()),
            portable_definition=portable_hash(entry),
            backend=program.backend,
            device=program.device,
            timer=program.timer,
            cache=program.cache,
            threads=threads,
            threads_were_set=bool(threads),
            threshold=table.threshold if settings.threshold is None else settings.threshold,
            tags=list(table.tags),
            columns=list(table.columns),
        )
        ending = Ending(Status.SKIPPED, (Note("skip", case.benchmark.skip_reason),)) if is_skipped else None
        preload = tuple(dict.fromkeys([*NUMPY, program.backend]))
        for side in sides:
            env = kernel_caches.environment(folder.parent, side.result.side, program) | entry.candidate.env
            # Code may choose its path by how many CPUs it has, so it keeps them all unless the user says otherwise.
            pins_late = not (settings.cpus or threads)
            launch = Launch(side.python, cpus, threads, tuple(sorted(env.items())), preload, program.kind, pins_late)
            arms.append(ArmState(side, entry, launch, description, ending=ending))
    return CaseState(case, tuple(arms), folder, settings)
