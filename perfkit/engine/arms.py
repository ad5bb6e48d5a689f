"""The state of a run: each case, and its arms."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from perfkit.engine.plan import Observation, plan
from perfkit.judge.policy import reference_of
from perfkit.processes import kernel_caches
from perfkit.processes.cpus import choose_cpus
from perfkit.processes.nvml import Watch
from perfkit.processes.pool import Launch, Pool
from perfkit.processes.workers import RowEnded, Worker
from perfkit.protocol.messages import CallStyle, Footprint, Loaded, Open, SetUp
from perfkit.protocol.specs import Discovered
from perfkit.results.masking import mask_message, mask_name
from perfkit.results.model import Block, Note, Row, Status
from perfkit.results.plan import Plan
from perfkit.settings import Settings
from perfkit.sides.side import Side
from perfkit.suite.model import Case, Entry, Suite, definition_hash, portable_hash
from perfkit.suite.selection import resolve_conditions

# The same as asv's, so that its benchmarks keep their limit.
DEFAULT_TIMEOUT = 60.0
NUMPY = ("numpy", "numpy.random")  # what every row is given; NumPy imports the second only on first use
GPUS = "the GPUs"  # it sorts after the CPUs, so a run may reserve it later without risking a deadlock
UNREACHED = Note("not-measured", "the run was interrupted before it reached this row")


@dataclass(eq=False)
class Arm:
    index: int
    side: Side
    entry: Entry
    row: Row
    launch: Launch
    live: bool = True
    baseline: "Arm | None" = None  # the arm that it is judged against
    gpu: Watch | None = None
    seen: Observation = field(default_factory=Observation)
    loops: int = 1  # its part of the plan
    others_imports: tuple[str, ...] = ()  # what its interpreter imports for other arms alone
    helpers: set[str] = field(default_factory=set)
    footprints: list[Footprint] = field(default_factory=list)  # of the processes of its trial

    @property
    def label(self) -> str:
        side = self.side.result.side
        return f"{side}:{self.row.candidate}" if side else self.row.candidate

    @property
    def sample_seconds(self) -> float:
        return self.seen.calls.cost * self.loops

    def observe(self, **changes: Any) -> None:
        self.seen = replace(self.seen, **changes)

    def end(self, reason: RowEnded) -> None:
        self.vouch_for(reason.loaded)
        self.live, self.row.status, self.row.unmeasured = False, reason.status, False
        self.row.notes = [Note(reason.code, self.side.scrub(str(reason))), *filter(None, [reason.remedy])]
        self.row.traceback = reason.traceback and self.side.scrub(reason.traceback)

    def revive(self) -> None:
        row = self.row
        self.live, row.status, row.unmeasured, row.notes, row.traceback = True, Status.SKIPPED, True, [UNREACHED], None

    def vouch_for(self, loaded: Loaded) -> None:
        self.side.vouch_for(loaded, self.row.case)
        self.helpers.update(loaded.helpers)

    def note(self, code: str, message: str) -> None:
        self.row.add_note(code, self.side.scrub(mask_message(message)))

    def add_notes(self, notes: dict[str, str]) -> None:
        for code, message in notes.items():
            self.note(code, message)


@dataclass(eq=False)
class CaseRun:
    case: Case
    arms: list[Arm]
    folder: Path
    settings: Settings
    timeout: float
    plan: Plan = field(default_factory=Plan)
    trial_seconds: float | None = None  # known once it has had its trial
    input_seconds: float = 0.0  # that making its inputs and `expect` took
    blocks: int = 0
    visits: int = 0  # how often its arms have been set up for timing
    visit_seconds: float = 0.0  # of the last, without starting interpreters and templates
    seconds: float = 0.0  # of all of them
    decided_after: float | None = None  # the seconds that it had taken when its verdicts were first clear
    suspect: Arm | None = None  # it failed beside another arm, and goes first in the next block
    collision: str | None = None  # what showed that the arms cannot exist together
    done: bool = False
    footprint_of_inputs: tuple[Arm, Footprint] | None = None  # with the arm on whose side they were made
    is_for_later: bool = True  # its result may be wanted for a comparison with another run, not only for its verdicts
    script: list[Block] = field(default_factory=list)  # of a run that is being replayed
    scripted_loops: dict[int, int] = field(default_factory=dict)  # by the index of the arm

    @property
    def live(self) -> list[Arm]:
        return [arm for arm in self.arms if arm.live]

    @property
    def uses_gpu(self) -> bool:
        return any(arm.row.on_gpu for arm in self.live)

    @property
    def shared(self) -> str:
        """Cases that agree on this fork from the same templates."""
        return self.arms[0].entry.program.shared

    @property
    def is_audited(self) -> bool:
        return self.arms[0].entry.audit is not None

    @property
    def contests(self) -> list[tuple[Arm, Arm]]:
        return [(arm.baseline, arm) for arm in self.live if arm.baseline and arm.baseline.live]

    @property
    def contest_rows(self) -> list[tuple[Row, Row]]:
        return [(base.row, new.row) for base, new in self.contests]

    @property
    def is_judged(self) -> bool:
        """Before the trial, whether it is likely to be."""
        return len(self.live) > 1 if self.trial_seconds is None else bool(self.contests)

    def make_plan(self) -> None:
        """Again whenever something new has been seen."""
        self.plan = plan([arm.seen for arm in self.live], self.case.benchmark.table, self.settings)
        for arm, loops in zip(self.live, self.plan.loops, strict=True):
            arm.loops = arm.seen.call_style.calls_per_sample or self.scripted_loops.get(arm.index, loops)
            arm.row.plan = self.plan

    def set_up(self, worker: Worker) -> CallStyle:
        return worker.ask(SetUp(self.plan.reuses_set_up, self.plan.calls_once))

    def choose_baselines(self) -> None:
        """Across sides, the same candidate on the first side. Within one, the case's reference."""
        reference = reference_of(arm.row for arm in self.arms)
        for arm in self.arms:
            across = arm.side.result.side
            first = next((a for a in self.arms if (a.entry is arm.entry if across else a.row is reference)), arm)
            arm.baseline = None if first is arm else first

    def open(self, pool: Pool, arm: Arm, *, launch: Launch | None = None, heap_seed: int | None = None) -> Worker:
        """A new process that knows the arm's program. One with a `heap_seed` is going to be timed."""
        if not self.plan.together:  # a template may hold whatever the arms cannot share
            pool.end_templates()
        job = self.job_of(arm, heap_seed)
        return pool.start(launch or arm.launch, job, self.timeout, from_template=not launch and self.plan.together)

    def job_of(self, arm: Arm, heap_seed: int | None) -> Open:
        return Open(
            arm.entry.program,
            arm.side.place,
            str(self.folder),
            arm.index,
            arm.launch.threads,
            heap_seed,
            arm.others_imports,
        )

    @property
    def shared_launches(self) -> set[Launch]:
        """Those that serve both arms of every comparison that they have a part in."""
        if not self.contests and not self.is_for_later:
            return {arm.launch for arm in self.live}
        paired = {arm for pair in self.contests for arm in pair}
        unequal = {arm.launch for base, new in self.contests if base.launch != new.launch for arm in (base, new)}
        return {arm.launch for arm in paired} - unequal - {arm.launch for arm in self.live if arm not in paired}


def resources_of(runs: list[CaseRun]) -> set[str]:
    """What no other perfkit run may use meanwhile. Without pinning, that is any CPU time."""
    arms = [arm for run in runs for arm in run.live]
    cpus = {f"CPU {cpu}" for arm in arms for cpu in arm.launch.cpus or ["time"]}
    return cpus | {GPUS for arm in arms if arm.row.device != "cpu" and arm.side.result.machine["gpus"]}


def prepare_case(suite: Suite, case: Case, sides: list[Side], settings: Settings, folder: Path) -> CaseRun:
    table = case.benchmark.table
    threads = settings.threads or table.threads
    cpus = choose_cpus(threads, settings.cpus)
    arms: list[Arm] = []
    for listed in case.entries:
        entry, skipped = resolve_conditions(suite, case, listed)
        if settings.audit or table.audit:
            entry = replace(entry, audit=tuple(table.fixed))
        program = entry.program
        for side in sides:
            row = Row(
                case=case.name,
                candidate=entry.candidate.name,
                benchmark=mask_name(case.benchmark.name),
                # Strict JSON has no inf or nan, which are fair parameters.
                params=mask_name(json.loads(json.dumps(case.params), parse_constant=str)),
                status=Status.SKIPPED,
                notes=[Note("skip", case.benchmark.skip_reason) if skipped else UNREACHED],
                definition=definition_hash(entry, ()),
                portable_definition=portable_hash(entry),
                backend=program.backend,
                device=program.device,
                timer=program.timer,
                cache=program.cache,
                threads=threads,
                threshold=table.threshold if settings.threshold is None else settings.threshold,
                tags=list(table.tags),
                columns=list(table.columns),
                unmeasured=not skipped,
            )
            # Their own tools give these benchmarks every CPU, and code may choose its path by how many there are.
            pins_late = isinstance(program.spec, Discovered) and not (settings.cpus or settings.threads)
            preload = tuple(dict.fromkeys([*NUMPY, program.backend]))
            env = kernel_caches.environment(folder.parent, side.result.side, program) | entry.candidate.env
            launch = Launch(side.python, cpus, threads, tuple(sorted(env.items())), preload, program.kind, pins_late)
            arms.append(Arm(len(arms), side, entry, row, launch, live=not skipped))
    return CaseRun(case, arms, folder, settings, settings.timeout or table.timeout or DEFAULT_TIMEOUT)
