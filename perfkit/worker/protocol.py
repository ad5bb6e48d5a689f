"""What the parent and a worker say to each other."""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar, dataclass_transform

R = TypeVar("R")
Scalar = bool | int | float | str | None

# Names that every row's namespace provides.
PROVIDED_NAMES = ("host", "np", "rng", "xp", "device", "to_device", "to_host", "here", "cuda_kernel")
# A call this long needs no warm-up, and is not repeated just to get a better estimate of its cost.
SLOW_CALL = 0.05

message_types: dict[str, type] = {}


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Message:
    """Every subclass is a dataclass that can cross the channel, and that mypy treats as frozen.

    Generating the methods below for each of them would add a sixth to the time that a worker takes to start.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        message_types[cls.__name__] = dataclass(eq=False, repr=False)(cls)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"


# What a row runs.


class Snippet(Message):
    key: str  # as in the suite: benchmarks.matmul.run
    text: str
    line: int  # of its first line in the suite's file

    def names(self) -> set[str]:
        return {node.id for node in ast.walk(ast.parse(self.text)) if isinstance(node, ast.Name)}


def names_in(snippets: Iterable[Snippet]) -> set[str]:
    return set().union(*(snippet.names() for snippet in snippets))


class Snippets(Message):
    """One candidate's part of a TOML benchmark."""

    run: Snippet
    params: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Snippet] = field(default_factory=dict)
    setup: Sequence[Snippet] = ()
    before: Snippet | None = None
    result: Snippet | None = None
    expect: Snippet | None = None
    check: Snippet | None = None
    counters: Snippet | None = None
    work: dict[str, Snippet] = field(default_factory=dict)
    rtol: float | None = None
    atol: float | None = None
    seed: int = 0
    stateful: bool = False
    transfer: bool = False


class Program(Message):
    """A workload, and where and how it is timed."""

    kind: str  # a key of registry.WORKLOADS
    spec: Any  # what that kind of workload needs to know
    backend: str = "numpy"
    device: str = "cpu"
    tf32: bool = False
    timer: str = "wall"
    cache: str = "warm"
    requires: Sequence[str] = ()
    shared: str = ""  # programs with one key fork from a process that has loaded what they have in common


class Place(Message):
    """Where a row's code comes from."""

    suite_name: str
    here: str
    cwd: str
    helpers: Sequence[str] = ()  # relative to `here`
    root: str | None = None  # the tree under test, when revisions are compared
    import_paths: Sequence[str] = ()
    project: Sequence[str] = ()  # top-level names that must come from `root`
    foreign_roots: Sequence[str] = ()  # trees that nothing may come from
    prefer_installed: bool = False  # the interpreter's own packages are what is under test


# Replies.


class Started(Message):
    pid: int
    modules: Sequence[str]  # the top-level names that it has imported


class Traits(Message):
    """What a backend declares about timing its calls."""

    # Short, because the closer two arms' samples lie in time, the more of the noise they share.
    sample_seconds: float = 0.0003
    warmup_seconds: float = 0.005
    # The arms share a device, which compiles kernels into a cache and pays for each switch between processes.
    accelerator: bool = False


class Device(Message):
    traits: Traits = Traits()
    identity: dict[str, str] = field(default_factory=dict)  # how NVML can find it


class Loaded(Message):
    """The code that a process has used so far."""

    own_modules: Sequence[str] = ()  # relative to the side's tree, as are the files
    own_files: Sequence[str] = ()
    helpers: Sequence[str] = ()
    strays: dict[str, str] = field(default_factory=dict)  # the project's modules that came from elsewhere


class Failure(Message):
    """Any request may be answered with this, which ends the row."""

    status: str
    message: str
    traceback: str | None
    loaded: Loaded


class Inputs(Message):
    hashes: dict[str, str]
    arrays: Sequence[tuple[Sequence[int], str, int]]  # the shape, dtype and bytes of each


class Figure(Message):
    unit: str
    value: float
    error: float = 0.0  # how far off it may be


Figures = dict[str, Figure]  # by the name of the metric


class Description(Message):
    counters: dict[str, Scalar] = field(default_factory=dict)
    work: dict[str, int | float] = field(default_factory=dict)
    dtype: str | None = None


class Checked(Message):
    seconds: float
    differs: str | None  # how the output differs from the other arm's
    description: Description


class Watched(Message):
    """What the soak saw."""

    seconds: float
    calls: int
    typical: float  # the median time that a call adds to a sample
    waits: bool
    spikes: int  # how many rare costs there were, if together they matter
    slows_down: bool

    @property
    def is_plain(self) -> bool:
        return not (self.waits or self.spikes or self.slows_down)


class Cost(Message):
    seconds: float  # what one call adds to a sample, untimed work included
    metrics: Figures
    watched: Watched | None
    first_call_excess: float  # above 1, the first call did work that later ones leave out
    can_fork: bool


class Software(Message):
    python: str
    libraries: dict[str, str]
    blas: Sequence[str]
    thread_counts: dict[str, int]
    runtime: dict[str, bool | int | str | None]
    preloadable: Sequence[str] | None  # None if set-up changed the environment, which an import may have to see


class Sample(Message):
    seconds: float  # for all of its calls, as are the metrics
    metrics: dict[str, float]


class Sampled(Message):
    metadata: dict[str, int | float | str]  # pyperf's
    affinity: list[int] | None
    gc: bool
    memory: int | None
    calls_timed_alone: bool


# Requests. The type in brackets is that of the reply.


class Request(Message, Generic[R]):
    doing: ClassVar[str] = "set-up"  # names the step if the process dies or hangs in it


class Fork(Request[int]):
    """Comes with the child's socket and log, and is answered with its process id."""

    doing = "forking"


class Reap(Request[int | None]):
    """Wait for a child that was killed, and give its exit code."""

    doing = "forking"
    pid: int
    spared: list[int] | None  # if given, every other child is an orphan of some row, and is killed


class Reset(Request[None]):
    """Forget a case, so that the next can use this process and its GPU context."""

    doing = "resetting the device"


class Open(Request[None]):
    program: Program
    place: Place
    folder: str  # for what the case's processes hand to each other
    arm: int
    threads: int
    heap_seed: int | None  # only a process that will be timed has one


class Probe(Request[Device]):
    doing = "opening the backend"


class PrepareInputs(Request[Inputs]):
    doing = "making the inputs and `expect`"


class Share(Request[bool]):
    """The reply says whether it is safe to fork the process afterwards."""

    doing = "the imports"


class Manner(Message):
    """How a row's calls have to be sampled."""

    calls_per_sample: int | None = None
    starts_processes: bool = False
    prepares_calls: bool = False


class SetUp(Request[Manner]):
    """Must be followed by TearDown."""

    notes: dict[str, str]  # what earlier processes of this row found


class TearDown(Request[dict[str, Scalar] | None]):
    """The reply has any counters that are known only at the end."""

    doing = "tearing down"


class ReadFigures(Request[Figures | None]):
    doing = "the benchmark"


class PrepareChecks(Request[None]):
    doing = "evaluating `expect`"


class CheckFirstCall(Request[Checked]):
    doing = "the first call or its check"
    keep_output: bool
    compare_with: int | None  # the index of an arm


class Calibrate(Request[Cost]):
    doing = "calibration"
    sample_seconds: float
    soak: float


class ListSoftware(Request[Software]): ...


class ListLoaded(Request[Loaded]): ...


class ListNotes(Request[dict[str, str]]):
    doing = "looking at the inputs"


class FirstCall(Request[float]):
    doing = "the first call"


class WarmUp(Request[None]):
    doing = "warm-up"
    loops: int
    batches: int  # at least this many, and for at least this long
    seconds: float


class StartSampling(Request[None]):
    """Must be followed by a TakeSample for each warm-up and value, and then by FinishSampling."""

    doing = "starting pyperf"
    loops: int
    warmups: int
    values: int
    lead_in: float | None  # if given, untimed calls go before each sample: at least one, and for this long


class TakeSample(Request[Sample]):
    doing = "a sample"


class FinishSampling(Request[Sampled]):
    doing = "finishing the pyperf run"


class CheckAgain(Request[None]):
    doing = "the check after timing"


class Profile(Request[None]):
    doing = "profiling"
    seconds: float
    path: str


class Spent(Message):
    """What a function took for each call of the row, or what one operator or native call in it took."""

    file: str
    function: str  # its qualified name
    line: int
    calls: float
    seconds: float  # without the Python functions that it called
    callees: Sequence[tuple[int, float]] = ()  # the index of each in the same reply, and the seconds spent in it
    operation: str | None = None


class TimeFunctions(Request[list[Spent]]):
    doing = "profiling"
    seconds: float


class TimeOperations(Request[list[Spent]]):
    doing = "profiling"
    seconds: float
    functions: Sequence[str]  # their plain names


class TimeControls(Request[dict[str, float]]):
    doing = "the controls"
