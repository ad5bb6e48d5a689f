"""The state of a run: each case, and its arms."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from perfkit.judge.policy import reference_of
from perfkit.machine.cpus import choose_cpus
from perfkit.machine.nvml import Watch
from perfkit.measure.pacing import Pace
from perfkit.processes import kernel_caches
from perfkit.processes.pool import Launch, Pool
from perfkit.processes.workers import RowEnded, Worker
from perfkit.results.masking import mask_name
from perfkit.results.model import NOT_MEASURED, Block, Note, Row, Settings, Status
from perfkit.sides.side import Side
from perfkit.suite.model import Case, Entry, Suite, definition_hash
from perfkit.suite.selection import resolve_conditions
from perfkit.worker.protocol import Loaded, Manner, Open, SetUp, Traits, Watched

DEFAULT_TIMEOUT = 60.0
NUMPY = ("numpy", "numpy.random")  # what every row is given; NumPy imports the second only on first use
UNREACHED = Note(NOT_MEASURED, "the run was interrupted before it reached this row")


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
    traits: Traits = field(default_factory=Traits)
    findings: dict[str, str] = field(default_factory=dict)  # the workers' notes, by code
    manner: Manner = field(default_factory=Manner)
    cold: float | None = None  # with an empty kernel cache
    cost: float = 0.0  # wall seconds that one call adds to a sample
    set_up_seconds: float = 0.0  # with what the first call takes beyond the others
    watched: Watched | None = None
    first_call_excess: float = 0.0
    output_change: str | None = None  # how its output differs from its baseline's
    can_fork: bool = False
    may_preload: bool = False  # its set-up does not mind which libraries are already imported
    loops: int = 1
    scripted_loops: int | None = None
    check_cost: float = 0.0
    helpers: set[str] = field(default_factory=set)

    @property
    def label(self) -> str:
        side = self.side.result.side
        return f"{side}:{self.row.candidate}" if side else self.row.candidate

    def end(self, reason: RowEnded) -> None:
        self.vouch_for(reason.loaded)
        self.live, self.row.status = False, reason.status
        self.row.notes = [Note(reason.code, self.side.scrub(str(reason))), *filter(None, [reason.remedy])]
        self.row.traceback = reason.traceback and self.side.scrub(reason.traceback)

    def vouch_for(self, loaded: Loaded) -> None:
        self.side.vouch_for(loaded, self.row.case)
        self.helpers.update(loaded.helpers)

    def note(self, code: str, message: str) -> None:
        self.row.add_note(code, self.side.scrub(message))

    def set_up(self, worker: Worker) -> None:
        self.manner = worker.ask(SetUp(self.findings))

    def learn(self, findings: dict[str, str]) -> None:
        self.findings |= findings
        for code, message in findings.items():
            self.note(code, message)


@dataclass(eq=False)
class CaseRun:
    case: Case
    arms: list[Arm]
    folder: Path
    timeout: float
    pace: Pace | None = None  # known once the case has had its trial
    blocks: int = 0
    visits: int = 0  # how often its arms have been set up for timing
    visit_seconds: float = 0.0  # of the last, without starting interpreters and templates
    seconds: float = 0.0  # of all of them
    done: bool = False
    script: list[Block] = field(default_factory=list)  # of a run that is being replayed

    @property
    def live(self) -> list[Arm]:
        return [arm for arm in self.arms if arm.live]

    @property
    def shared(self) -> str:
        """Cases that agree on this fork from the same templates."""
        return self.arms[0].entry.program.shared

    @property
    def traits(self) -> Traits:
        """Those of the backend that needs the longest samples, since all arms are paced alike."""
        return max((arm.traits for arm in self.live), key=lambda traits: traits.sample_seconds)

    @property
    def contests(self) -> list[tuple[Arm, Arm]]:
        return [(arm.baseline, arm) for arm in self.live if arm.baseline and arm.baseline.live]

    @property
    def contest_rows(self) -> list[tuple[Row, Row]]:
        return [(base.row, new.row) for base, new in self.contests]

    @property
    def is_judged(self) -> bool:
        """Before the trial, whether it is likely to be."""
        return len(self.live) > 1 if self.pace is None else bool(self.contests)

    def choose_baselines(self) -> None:
        """Across sides, the same candidate on the first side. Within one, the case's reference."""
        reference = reference_of(arm.row for arm in self.arms)
        for arm in self.arms:
            across = arm.side.result.side
            first = next((a for a in self.arms if (a.entry is arm.entry if across else a.row is reference)), arm)
            arm.baseline = None if first is arm else first

    def open(self, pool: Pool, arm: Arm, *, launch: Launch | None = None, heap_seed: int | None = None) -> Worker:
        """A new process that knows the arm's program. One with a `heap_seed` is going to be timed."""
        return pool.start(launch or arm.launch, self.job_of(arm, heap_seed), self.timeout, from_template=not launch)

    def job_of(self, arm: Arm, heap_seed: int | None) -> Open:
        return Open(arm.entry.program, arm.side.place, str(self.folder), arm.index, arm.launch.threads, heap_seed)

    @property
    def shared_launches(self) -> set[Launch]:
        """Those that serve both arms of every comparison that they have a part in."""
        paired = {arm for pair in self.contests for arm in pair}
        unequal = {arm.launch for base, new in self.contests if base.launch != new.launch for arm in (base, new)}
        return {arm.launch for arm in paired} - unequal - {arm.launch for arm in self.live if arm not in paired}


def resources_of(runs: list[CaseRun]) -> set[str]:
    """What no other perfkit run may use meanwhile. Without pinning, that is any CPU time."""
    arms = [arm for run in runs for arm in run.live]
    cpus = {f"CPU {cpu}" for arm in arms for cpu in arm.launch.cpus or ["time"]}
    return cpus | {"the GPUs" for arm in arms if arm.row.device != "cpu" and arm.side.result.machine["gpus"]}


def plan_case(suite: Suite, case: Case, sides: list[Side], settings: Settings, folder: Path) -> CaseRun:
    table = case.benchmark.table
    threads = settings.threads or table.threads
    cpus = choose_cpus(threads, settings.cpus)
    arms: list[Arm] = []
    for listed in case.entries:
        entry, skipped = resolve_conditions(suite, case, listed)
        program = entry.program
        for side in sides:
            row = Row(
                case=case.name,
                candidate=entry.candidate.name,
                benchmark=mask_name(case.benchmark.name),
                # Strict JSON has no inf or nan, which are fair parameters.
                params=mask_name(json.loads(json.dumps(case.params), parse_constant=str)),
                status=Status.SKIPPED,
                notes=[Note("skip", "left out by the suite's `skip`") if skipped else UNREACHED],
                definition=definition_hash(entry, ()),
                backend=program.backend,
                device=program.device,
                timer=program.timer,
                cache=program.cache,
                threads=threads,
                threshold=table.threshold if settings.threshold is None else settings.threshold,
                tags=list(table.tags),
                columns=list(table.columns),
            )
            preload = tuple(dict.fromkeys([*NUMPY, program.backend]))
            env = kernel_caches.environment(folder.parent, side.result.side, program) | entry.candidate.env
            launch = Launch(side.python, cpus, threads, tuple(sorted(env.items())), preload, program.kind)
            arms.append(Arm(len(arms), side, entry, row, launch, live=not skipped))
    return CaseRun(case, arms, folder, settings.timeout or table.timeout or DEFAULT_TIMEOUT)
