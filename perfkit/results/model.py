"""What a result holds, whichever tool wrote it. The field names are those of perfkit's file."""

from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain
from statistics import median
from typing import Any

from perfkit.protocol.metrics import METRICS, TIME
from perfkit.results.plan import Plan
from perfkit.results.summary import Summary, summarise
from perfkit.settings import TESTS_PREFIX, Recipe, Settings

# Raised when perfkit changes what a figure means. `migration.py` then says what that does to stored figures.
METHOD = 3
# The key under which a process of a baseline keeps its fastest sample, since most of its samples are dropped.
FLOOR = "floor"

RowName = tuple[str, str]  # the case and the candidate


class Status(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    FAILED = "failed"
    WRONG = "wrong"


@dataclass(frozen=True, slots=True)
class Note:
    code: str
    message: str


@dataclass(frozen=True, slots=True)
class Changed:
    """A function, another name or a whole file in which two sides differ."""

    name: str
    file: str


@dataclass(frozen=True, slots=True)
class Reading:
    """A row's figure for one metric."""

    unit: str
    value: int | float
    error: float | None = None  # how far off it may be, if that is known


@dataclass(slots=True)
class GpuState:
    """A GPU as NVML saw it around one block. None is unknown."""

    sm_clock: int | None = None  # MHz, as is the next
    memory_clock: int | None = None
    temperature: int | None = None  # °C
    throttle_reasons: int | None = None  # NVML's bits
    other_processes: int | None = None


@dataclass(slots=True)
class Process:
    """One row's samples from one process, in seconds per call and in the order of the rounds."""

    values: list[float] = field(default_factory=list)
    warmups: list[float] = field(default_factory=list)
    loops: int = 1
    block: int = 0
    recording: int = 0
    template: int | None = None  # processes that were forked from one template are not independent
    metrics: dict[str, float] = field(default_factory=dict)  # those that each process measures
    gpu: GpuState | None = None
    lost: float = 0.0  # the share of its samples that other programs took, where the plan could not leave that out

    @property
    def set_up(self) -> tuple[int, int]:
        """The recording and the block in which its set-up ran. Processes that agree on it count as one observation."""
        return self.recording, self.block if self.template is None else self.template

    @property
    def floor(self) -> float:
        """The process's fastest sample."""
        return self.metrics.get(FLOOR) or min(self.values)


@dataclass(frozen=True, slots=True)
class ArrayShape:
    shape: tuple[int, ...]
    dtype: str
    bytes: int


@dataclass(slots=True)
class Row:
    case: str
    candidate: str
    benchmark: str
    params: dict[str, Any] = field(default_factory=dict)
    status: Status = Status.OK
    notes: list[Note] = field(default_factory=list)
    traceback: str | None = None
    processes: list[Process] = field(default_factory=list)
    reported: Summary | None = None  # another tool's own figures, where its file has no samples
    definition: str | None = None
    portable_definition: str | None = None  # of an asv or pytest benchmark; it is the same under every Python
    parameter_digest: str | None = None  # of the values behind such a case's name, unless they vary between processes
    inputs: dict[str, str] = field(default_factory=dict)  # a hash of each
    arrays: list[ArrayShape] = field(default_factory=list)  # the inputs that move to the device
    dtype: str | None = None  # the floats that it computes in
    backend: str | None = None
    device: str | None = None
    timer: str | None = None
    cache: str | None = None
    threads: int | None = None  # those that were set, or else those that were seen to work
    threads_were_set: bool = True
    thread_counts: dict[str, int] = field(default_factory=dict)  # as the worker's libraries reported them
    affinity: list[int] | None = None
    gc: bool | None = None
    threshold: float | None = None
    tags: list[str] = field(default_factory=list)
    counters: dict[str, bool | int | float | str | None] = field(default_factory=dict)
    work: dict[str, int | float] = field(default_factory=dict)
    metrics: dict[str, Reading] = field(default_factory=dict)  # those measured once for the whole row
    runtime: dict[str, bool | int | str | None] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)  # what its suite asks a report to add
    plan: Plan = field(default_factory=Plan)
    unmeasured: bool = False  # the run was interrupted before it reached this row
    unlisted: bool = False  # only the other side's own benchmarks have this row
    overstated: float = 0.0  # the share by which the release that timed it may have read too much
    unaffected: bool = False  # it was not measured, since the change cannot reach it
    affected_by: list[Changed] | None = None  # None if that is not known
    doubt: str | None = None  # why it counts as affected, whatever its footprint says
    footprint: str | None = None  # a digest of all the code, data and settings that it used

    @property
    def case_key(self) -> tuple[str, ...]:
        """A key for the row's case, which is the same for the same parameters in any order."""
        return (self.benchmark, *sorted(f"{name}={value!r}" for name, value in self.params.items()))

    @property
    def key(self) -> tuple[str, ...]:
        return (*self.case_key, self.candidate)

    @property
    def name(self) -> str:
        return f"{self.case}/{self.candidate}" if self.candidate else self.case

    @property
    def main_metric(self) -> str:
        """The name of the time, or of the metric that the row measures instead."""
        return TIME if self.is_timed else next((name for name in METRICS if name in self.metrics), TIME)

    @property
    def is_timed(self) -> bool:
        """Whether the row has times. Some benchmarks measure only memory, or a figure of their own."""
        return bool(self.processes or self.reported)

    @property
    def thread_setting(self) -> int | None:
        """The threads that it was given. Code that chose its own counts as one, since its choice is part of it."""
        return self.threads if self.threads_were_set else 1

    @property
    def on_gpu(self) -> bool:
        return self.device not in (None, "cpu")

    def metric(self, name: str) -> Reading | None:
        """Return the median of the processes' figures for a metric, or else the row's own figure."""
        figures = [process.metrics[name] for process in self.processes if name in process.metrics]
        return Reading(METRICS[name].unit, median(figures)) if figures else self.metrics.get(name)

    def figure(self, name: str) -> float | None:
        return metric.value if (metric := self.metric(name)) else None

    @property
    def gpu_states(self) -> list[GpuState]:
        return [process.gpu for process in self.processes if process.gpu]

    def summary(self) -> Summary:
        if self.status is not Status.OK:
            return Summary(samples=0, processes=0)
        if not self.is_timed:
            return Summary()
        return self.reported or summarise(
            list(chain.from_iterable([p.values for p in self.processes])), len(self.processes)
        )

    def add_note(self, code: str, message: str) -> None:
        if (note := Note(code, message)) not in self.notes:
            self.notes.append(note)

    def has_note(self, code: str) -> bool:
        return any(note.code == code for note in self.notes)


@dataclass(slots=True)
class Block:
    """How one block of one case ran."""

    index: int = 0
    recording: int = 0
    start: float = 0.0  # seconds into the recording
    arms: list[str] = field(default_factory=list)  # in the order in which they started
    rounds: str = ""  # a word a round, of indices into `arms`: "0,1 1,0"
    controls: dict[str, float] = field(default_factory=dict)  # median seconds
    control_floors: dict[str, float] = field(default_factory=dict)  # the seconds of each one's fastest sample


@dataclass(slots=True)
class SuiteRecord:
    name: str = ""
    source: str | None = None  # a bundled name, or a path from the folder in which perfkit ran
    text: str | None = None
    helpers: dict[str, str] = field(default_factory=dict)  # a hash of each

    @property
    def is_ordinary_tests(self) -> bool:
        return (self.source or "").startswith(TESTS_PREFIX)


@dataclass(slots=True)
class Recording:
    """One occasion of measuring. Both sides of `ab` share it, which is what makes them paired."""

    id: str
    date: str | None = None
    seconds: float | None = None
    shard: tuple[int, int] | None = None


@dataclass(frozen=True, slots=True)
class Bandwidth:
    level: str
    capacity: int | None  # bytes; main memory has none
    rate: float  # bytes read and written a second


@dataclass(frozen=True, slots=True)
class Roof:
    """The most that one device was measured to do."""

    device: str
    threads: int
    peaks: dict[str, float]  # FLOP/s by dtype
    bandwidths: list[Bandwidth]  # nearest level first
    upload: float | None = None  # bytes a second, as is the next
    download: float | None = None


@dataclass(slots=True)
class Result:
    __pydantic_config__ = {"allow_inf_nan": False}  # noqa: RUF012

    tool: str = "perfkit"
    version: str | None = None
    method: int = 1
    suite: SuiteRecord = field(default_factory=SuiteRecord)
    machine: dict[str, Any] = field(default_factory=dict)
    commit: str | None = None
    dirty: bool | None = None
    edits: str | None = None  # a hash of the uncommitted changes
    side: str | None = None
    label: str | None = None
    build: str | None = None
    import_paths: list[str] = field(default_factory=list)
    no_build: bool = False
    isolated: bool = False
    shared: list[str] = field(default_factory=list)  # the paths of --share
    affected: str | None = None  # with --affected, a digest of the cases that were, on which shards must agree
    unbenchmarked: list[Changed] | None = None  # the changed functions that no row runs, if that is known
    settings: Settings = field(default_factory=Settings)
    comparisons: int = 0  # how many the run's error rate was divided among
    complete: bool = True
    recordings: list[Recording] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    blocks: dict[str, list[Block]] = field(default_factory=dict)  # by case
    usual_controls: dict[str, float] = field(default_factory=dict)  # their floors in earlier runs on this machine
    roofs: list[Roof] = field(default_factory=list)
    pyperf_metadata: dict[str, int | float | str] = field(default_factory=dict)

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.build, self.no_build, False, self.isolated, self.import_paths, self.shared)

    def add_note(self, code: str, message: str) -> None:
        if (note := Note(code, message)) not in self.notes:
            self.notes.append(note)
