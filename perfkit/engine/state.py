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
from perfkit.protocol.specs import Place, Snippets
from perfkit.results.masking import mask_name
from perfkit.results.model import Block, Note, Process, Row, Status
from perfkit.results.plan import Plan
from perfkit.settings import Settings
from perfkit.sides.side import Side
from perfkit.suite.matching import differ_only_in_unused_imports
from perfkit.suite.model import Case, Entry, Lineup, Suite, definition_hash, portable_hash
from perfkit.suite.selection import resolve_conditions

# The same as asv's, so that its benchmarks keep their limit.
DEFAULT_TIMEOUT = 60.0
NUMPY = ("numpy", "numpy.random")  # what every row is given; NumPy imports the second only on first use
GPUS = "the GPUs"  # it sorts after the CPUs, so a run may reserve it later without risking a deadlock
_UNREACHED = Note("not-measured", "the run was interrupted before it reached this row")
_NOT_LISTED = Note("not-listed", "this side's benchmarks have no such case")
_OWN_BENCHMARK = Note("own-benchmark", "the base cannot run the working tree's benchmark, so it ran its own version")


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
    place: Place
    folder: Path  # where its inputs are
    defined_by: Entry  # its entry as the suite has it, whatever this side calls the case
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
    own_suite: Suite | None = None
    fallback: "ArmState | None" = None  # the base's own version of the benchmark, in case this one does not work there

    @property
    def label(self) -> str:
        side = self.side.result.side
        return f"{side}:{self.description.candidate}" if side else self.description.candidate

    @property
    def is_bases_own(self) -> bool:
        """Whether it runs the base's own version of a benchmark, and not the working tree's."""
        return self.own_suite is not None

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
    def judged_pairs(self) -> list[tuple[int, int]]:
        """The indices of each pair of live arms that gets a verdict."""
        pairs = ((self.baseline_of(index), index) for index, arm in enumerate(self.arms) if not arm.ending)
        return [(base, new) for base, new in pairs if base is not None and not self.arms[base].ending]

    @property
    def resources(self) -> set[str]:
        """What no other perfkit run may use meanwhile. Without pinning, that is any CPU time."""
        cpus = {f"CPU {cpu}" for arm in self.live for cpu in arm.launch.cpus or ["time"]}
        return cpus | {GPUS for arm in self.live if arm.description.device != "cpu" and arm.side.result.machine["gpus"]}


def prepare_case(suite: Suite, case: Case, sides: list[Side], settings: Settings, folder: Path) -> CaseState:
    state = CaseState(case, (), folder, settings)
    return replace(state, arms=tuple(_arm_on(side, suite, state, entry) for entry in case.entries for side in sides))


def _arm_on(side: Side, suite: Suite, state: CaseState, entry: Entry) -> ArmState:
    """Return a side's arm for an entry. The base runs the working tree's benchmark if it can, and else its own."""
    lineup = state.case.lineups.get(entry.candidate.name, Lineup(shared=entry))
    arm = _new_arm(side, suite, state, entry)
    is_base = side.result.side == "base"
    if not (lineup.is_on_base if is_base else not lineup.is_removed):
        arm = replace(arm, description=replace(arm.description, unlisted=True))
    unlisted = replace(arm, ending=arm.ending or Ending(Status.SKIPPED, (_NOT_LISTED,)))
    if not is_base or arm.ending:
        return unlisted if lineup.is_removed and not is_base else arm
    own = None
    if lineup.own and suite.base and suite.base.own:
        own = _with_own_benchmark(arm, suite.base.own, state, lineup.own)
    if not lineup.shared:
        return own or unlisted
    if lineup.shared.program != entry.program:  # this side knows the case by another name
        arm = replace(arm, entry=replace(arm.entry, program=lineup.shared.program))
    return replace(arm, fallback=own)


def _with_own_benchmark(arm: ArmState, suite: Suite, state: CaseState, entry: Entry) -> ArmState:
    own = replace(_new_arm(arm.side, suite, state, entry), place=suite.places[0], own_suite=suite)
    if differ_only_in_unused_imports(own.entry, arm.entry):
        own = replace(own, defined_by=arm.defined_by, description=arm.description)
    if _inputs_of(own.entry) != _inputs_of(arm.entry):
        own = replace(own, folder=state.folder.with_name(f"{state.folder.name}-own"))
    return own if state.case.lineups[entry.candidate.name].is_removed else replace(own, notes=(_OWN_BENCHMARK,))


def _inputs_of(entry: Entry) -> object:
    if not isinstance(spec := entry.program.spec, Snippets):
        return None
    return [(name, snippet.text) for name, snippet in spec.inputs.items()], spec.expect and spec.expect.text, spec.seed


def _new_arm(side: Side, suite: Suite, state: CaseState, listed: Entry) -> ArmState:
    case, settings, table = state.case, state.settings, state.case.benchmark.table
    threads = settings.threads or table.threads
    entry, is_skipped = resolve_conditions(suite, case, listed)
    if settings.audit or table.audit:
        entry = replace(entry, audit=tuple(table.fixed))
    program = entry.program
    defined_by = entry.with_spec(params=case.params) if suite.is_discovered else entry
    description = Row(
        case=case.name,
        candidate=entry.candidate.name,
        benchmark=mask_name(case.benchmark.name),
        # Strict JSON has no inf or nan, which are fair parameters.
        params=mask_name(json.loads(json.dumps(case.params), parse_constant=str)),
        definition=definition_hash(defined_by, ()),
        portable_definition=portable_hash(defined_by),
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
    env = kernel_caches.environment(state.folder.parent, side.result.side, program) | entry.candidate.env
    cpus, preload = choose_cpus(threads or 1, settings.cpus), tuple(dict.fromkeys([*NUMPY, program.backend]))
    # Code may choose its path by how many CPUs it has, so it keeps them all unless the user says otherwise.
    pins_late = not (settings.cpus or threads)
    launch = Launch(side.python, cpus, threads, tuple(sorted(env.items())), preload, program.kind, pins_late)
    return ArmState(side, entry, launch, side.place, state.folder, defined_by, description, ending=ending)
