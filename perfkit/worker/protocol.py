"""What the parent and a worker say to each other."""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import FrozenInstanceError, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

if TYPE_CHECKING:
    from typing import dataclass_transform
else:  # a worker may run in Python 3.10, which lacks it
    dataclass_transform = lambda **_: lambda marked: marked  # noqa: E731

R = TypeVar("R")
Scalar = bool | int | float | str | None

# Names that every row's namespace provides.
PROVIDED_NAMES = ("host", "np", "rng", "xp", "device", "to_device", "to_host", "here", "cuda_kernel")
# A call this long warms its own caches and is a sample by itself, so it needs no warm-up and no calibration.
SLOW_CALL = 0.005

message_types: dict[str, type] = {}


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Message:
    """Every subclass is a frozen dataclass that can cross the channel.

    Generating the methods below for each of them would add a sixth to the time that a worker takes to start.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        message_types[cls.__name__] = dataclass(eq=False, repr=False)(cls)

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__:
            raise FrozenInstanceError(name)
        self.__dict__[name] = value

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
    parcel: str | None = None  # in a `timeit` call, the file for the objects that the caller sends
    tuples: Sequence[str] = ()  # and the parameters that it gave as tuples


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
    programs: Sequence[str] = ()  # folders of programs that the side's build made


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
    name: str = "cpu"


class Loaded(Message):
    """The code that a process has used so far."""

    own_modules: Sequence[str] = ()  # relative to the side's tree, as are the files
    own_files: Sequence[str] = ()
    helpers: Sequence[str] = ()
    strays: dict[str, str] = field(default_factory=dict)  # the project's modules that came from elsewhere
    extensions: dict[str, str] = field(default_factory=dict)  # the path of each compiled module
    libraries: Sequence[str] = ()  # the paths of compiled code, however it was loaded
    not_found: Sequence[str] = ()  # the project's modules and libraries that could not be loaded


OWN_WRITE_FAILED = "own-write-failed"  # a failure's code that ends the run, since no benchmark is to blame


class Failure(Message):
    """Any request may be answered with this, which ends the row."""

    status: str
    message: str
    traceback: str | None
    loaded: Loaded
    code: str | None  # of its note, if the status does not say enough
    environment: dict[str, str]  # the message may quote a variable that the benchmark set, as from a .env file


class Inputs(Message):
    hashes: dict[str, str]
    arrays: Sequence[tuple[Sequence[int], str, int]]  # the shape, dtype and bytes of each


class Figure(Message):
    unit: str
    value: float
    error: float | None = 0.0  # how far off it may be, if that is known


Figures = dict[str, Figure]  # by the name of the metric


class Description(Message):
    counters: dict[str, Scalar] = field(default_factory=dict)
    work: dict[str, int | float] = field(default_factory=dict)
    dtype: str | None = None


class Checked(Message):
    seconds: float = 0.0  # of the first call
    differs: str | None = None  # how the output differs from the other arm's
    lazy_result: str | None = None  # the type of a result whose work has yet to be done
    description: Description = Description()
    adopted: Device | None = None  # one that the row turned out to use by itself
    figures: Figures | None = None  # all that there is to know of a benchmark that measures no time


class Manner(Message):
    """What a benchmark itself says about how its calls may be made."""

    calls_per_sample: int | None = None
    starts_processes: bool = False
    reuses_set_up: bool | None = None  # None if it has no set-up that its own tool would repeat
    calls_once: bool = False
    may_call_once: bool = False  # its own tool does not repeat the call for as long as it likes


class Soak(Message):
    """What calls without a pause showed."""

    seconds: float
    calls: int
    waits: bool = False
    spikes: int = 0  # how many rare costs there were, if together they matter
    slows_down: bool = False
    work_outlives_call: bool = False

    @property
    def is_plain(self) -> bool:
        return not (self.waits or self.spikes or self.slows_down)


class Calls(Message):
    """What repeating the call showed."""

    cost: float = 1e-3  # the seconds that one call adds to a sample, untimed work included
    soak: Soak | None = None
    first_call_work: float = 0.0  # the first call's seconds, without what the machine added
    first_call_excess: float = 0.0  # above 1, the first call did work that later ones leave out
    threads: int = 1  # those of Python, and those of libraries that did work
    library_threads: int = 0  # the second kind alone
    works_elsewhere: bool = False  # in child processes, or on a device
    wants_cpus: bool = False  # it worked on other threads or processes, or asked how many CPUs it has
    can_fork: bool = False
    has_coarse_cpu_clock: bool = False
    synchronises: bool = False  # it waits for its GPU


class Software(Message):
    python: str
    libraries: dict[str, str]
    blas: Sequence[str]
    thread_counts: dict[str, int]
    runtime: dict[str, bool | int | str | None]
    preloadable: Sequence[str] | None  # None if set-up changed the environment, which an import may have to see


class Described(Message):
    software: Software
    loaded: Loaded
    notes: dict[str, str]  # by code
    files_read: Sequence[str]  # outside the side's tree and the run's folder, as are the next
    files_written: Sequence[str]


class Spent(Message):
    """What a function took for each call of the row, or what one operator or native call in it took."""

    file: str
    function: str  # its qualified name
    line: int
    calls: float
    seconds: float  # without the Python functions that it called
    callees: Sequence[tuple[int, float]] = ()  # the index of each in the same reply, and the seconds spent in it
    operation: str | None = None


class Sample(Message):
    seconds: float  # for each call
    spent: Sequence[Spent] = ()  # under a profiler


class Sampled(Message):
    values: Sequence[float]  # pyperf's, as are the next two
    warmups: Sequence[float]
    metadata: dict[str, int | float | str]
    metrics: dict[str, float]
    lost: float  # the share of the samples' time in which other programs had its CPU
    affinity: list[int] | None
    gc: bool
    notes: dict[str, str]
    loaded: Loaded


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
    others_imports: Sequence[str] = ()  # what its interpreter imported for other arms alone


class Probe(Request[Device]):
    doing = "opening the backend"


class PrepareInputs(Request[tuple[Inputs, Loaded]]):
    doing = "making the inputs and `expect`"


class Share(Request[bool]):
    """The reply says whether it is safe to fork the process afterwards."""

    doing = "the imports"


class SetUp(Request[Manner]):
    """Must be followed by TearDown. The fields are the plan's, or the defaults while there is none yet."""

    reuses_set_up: bool | None = None  # None leaves it to the benchmark to find out
    calls_once: bool = False


class TearDown(Request[dict[str, Scalar] | None]):
    """The reply has any counters that are known only at the end."""

    doing = "tearing down"


class Check(Request[Checked]):
    doing = "the first call or its check"
    keep_output: bool
    compare_with: int | None  # the index of an arm


class Observe(Request[tuple[Calls, Figures]]):
    doing = "calibration"
    sample_seconds: float
    soak: float


class Describe(Request[Described]):
    doing = "looking at the inputs"


class FirstCall(Request[None]):
    doing = "the first call"


class Profile(Message):
    """With a path, cProfile's statistics go there. With functions, their operations are timed; otherwise functions."""

    seconds: float  # of each sample
    path: str | None = None
    functions: Sequence[str] | None = None  # their plain names
    py_spy: str | None = None  # with this program's path, functions are sampled, and native ones too


class StartSampling(Request[None]):
    """Must be followed by a TakeSample for each warm-up and value, and then by FinishSampling."""

    doing = "warm-up"
    loops: int
    warmups: int
    values: int
    cpus: Sequence[int]  # where it moves first, if it was set up on all of them
    skipped_samples: int  # before any is recorded, it takes at least this many, for at least `warmup_seconds`
    warmup_seconds: float
    lead_in: float | None  # if given, untimed calls go before each sample: at least one, and for this long
    single_calls: int  # how many calls it times one by one; samples of one call are among them
    leaves_out_lost_time: bool
    counts_lost_time: bool
    holds_stream: bool
    checks_again: bool
    lists_loaded: bool
    profile: Profile | None


class TakeSample(Request[Sample]):
    doing = "a sample"


class FinishSampling(Request[Sampled]):
    doing = "the check after timing"


class TimeControls(Request[dict[str, float]]):
    doing = "the controls"
