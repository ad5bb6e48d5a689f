"""The requests that start, try and time a row, each after its reply. Other jobs have modules of their own."""

from collections.abc import Sequence
from dataclasses import field
from typing import ClassVar, Generic, TypeVar

from .channel import Message
from .profiles import FunctionTime, Profile
from .specs import Place, Program

R = TypeVar("R")
Scalar = bool | int | float | str | None

# A call this long warms its own caches and is a sample by itself, so it needs no warm-up and no calibration.
SLOW_CALL = 0.005
# A call this long may be paused midway, so that the arms take several turns in it.
PAUSED_CALL = 0.03


def least_leak(call_seconds: float) -> float:
    """Return the bytes that a call must keep to count as a leak.

    Ordinary libraries such as pandas keep about a kilobyte for each millisecond of work, and free it much later.
    """
    return min(max(1 << 10, 5e6 * call_seconds), 256 << 10)


class Request(Message, Generic[R]):
    """A message from the parent. The type in brackets is that of the reply."""

    doing: ClassVar[str] = "set-up"  # names the step if the process dies or hangs in it


class Loaded(Message):
    """The code that a process has used so far."""

    own_modules: Sequence[str] = ()  # relative to the side's tree, as are the files
    own_files: Sequence[str] = ()
    helpers: Sequence[str] = ()
    strays: dict[str, str] = field(default_factory=dict)  # the project's modules that came from elsewhere
    extensions: dict[str, str] = field(default_factory=dict)  # the path of each compiled module
    libraries: Sequence[str] = ()  # the paths of compiled code, however it was loaded
    not_found: Sequence[str] = ()  # the project's modules and libraries that could not be loaded
    packages: Sequence[str] = ()  # the top-level modules that were loaded or looked for
    sought_files: Sequence[str] = ()  # the paths in the tree that were opened or listed, even in vain
    starts_programs: bool = False


LOST_DESCRIPTOR = "lost-descriptor"  # the code of a failure that only a fork of the caller has
OWN_WRITE_FAILED = "own-write-failed"  # a failure's code that ends the run, since no benchmark is to blame


class Failure(Message):
    """Any request may be answered with this, which ends the row."""

    status: str
    message: str
    traceback: str | None
    loaded: Loaded
    code: str | None  # of its note, if the status does not say enough
    environment: dict[str, str]  # the message may quote a variable that the benchmark set, as from a .env file


# Starting and ending processes and rows.


class Fork(Request[int]):
    """Comes with the child's socket and log, and is answered with its process id."""

    doing = "forking"


class Started(Message):
    pid: int
    modules: Sequence[str]  # the top-level names that it has imported


class Boot(Request[Started]):
    """Turn a fork of the caller's snapshot into what a new interpreter with these settings would be."""

    cpus: Sequence[int]  # to pin it to, if any
    threads: int | None
    preload: Sequence[str]
    environment: dict[str, str]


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
    threads: int | None  # None leaves each library its own default
    heap_seed: int | None  # only a process that will be timed has one
    others_imports: Sequence[str] = ()  # what its interpreter imported for other arms alone


class Shared(Message):
    seconds: float
    can_fork: bool  # a fork would lack nothing, and share no position in a file


class Share(Request[Shared]):
    """Make this process the template for a case. It may have been the template for others before."""

    doing = "the imports"
    job: Open
    modules: Sequence[str]  # the benchmark modules of all the cases that it will serve
    sets_up_fixtures: bool


class CallStyle(Message):
    """What a benchmark itself says about how its calls may be made."""

    calls_per_sample: int | None = None
    starts_processes: bool = False
    reuses_set_up: bool | None = None  # None if it has no set-up that its own tool would repeat
    calls_once: bool = False
    may_call_once: bool = False  # its own tool does not repeat the call for as long as it likes
    timer: str | None = None  # the name of its own timer, if that is no wall clock


class SetUp(Request[tuple[CallStyle, float]]):
    """The reply also has the seconds that it took. It must be followed by TearDown.

    The fields are the plan's, or the defaults while there is none yet.
    """

    reuses_set_up: bool | None = None  # None leaves it to the benchmark to find out
    calls_once: bool = False


class TearDown(Request[dict[str, Scalar] | None]):
    """The reply has any counters that are known only at the end."""

    doing = "tearing down"


# The trial.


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


class Probe(Request[Device]):
    doing = "opening the backend"


class Inputs(Message):
    hashes: dict[str, str]
    arrays: Sequence[tuple[Sequence[int], str, int]]  # the shape, dtype and bytes of each


class PrepareInputs(Request[tuple[Inputs, Loaded]]):
    doing = "making the inputs and `expect`"


class Figure(Message):
    unit: str
    value: float
    error: float | None = 0.0  # how far off it may be, if that is known


Figures = dict[str, Figure]  # by the name of the metric


class Description(Message):
    counters: dict[str, Scalar] = field(default_factory=dict)
    work: dict[str, int | float] = field(default_factory=dict)
    dtype: str | None = None
    parameter_digest: str | None = None


class Rules(Message):
    """What a result is held to."""

    reference: int | None  # the index of the arm whose results are the right ones, or None for that arm itself
    is_audit: bool
    is_twin: bool = True  # the reference runs the same snippet, so types and dtypes must be equal
    may_narrow: bool = False  # its floats may be less precise than the reference's
    ignored_inputs: Sequence[str] = ()
    is_random: bool = False
    is_stateful: bool = False


class Checked(Message):
    seconds: float = 0.0  # of the first call
    differs: str | None = None  # how the output differs from the other arm's
    lazy_result: str | None = None  # the type of a result whose work has yet to be done
    description: Description = Description()
    adopted: Device | None = None  # one that the row turned out to use by itself
    figures: Figures | None = None  # all that there is to know of a benchmark that measures no time
    is_self_contained: bool = False  # so far it has only computed, on one thread, and written no file


class Check(Request[Checked]):
    doing = "the first call or its check"
    rules: Rules | None  # without them, the result is compared with no other arm's


class Soak(Message):
    """What calls without a pause showed."""

    seconds: float
    calls: int
    waits: bool = False
    spikes: int = 0  # how many large rare costs there were, if together they matter
    slows_down: bool = False
    leaves_tasks: bool = False  # the calls keep starting tasks or processes that they do not wait for
    threads_go_on: bool = False  # other threads were still working after the last call
    grown_bytes: float = 0.0  # roughly what each of these calls added to the memory in use
    kept_bytes: float = 0.0  # what each further call went on adding
    kept_items: float = 0.0  # what each call adds to a container that another thread or task can reach

    @property
    def is_plain(self) -> bool:
        return not (self.waits or self.spikes or self.slows_down)


class FirstWork(Message):
    """How the first call compares with the later ones."""

    seconds: float = 0.0  # without what the machine and the watching added
    excess: float = 0.0  # above 1, the first call did work that later calls find done or used up
    ran_other_code: bool = False  # as an import, a compiler or a cache miss does


class Calls(Message):
    """What repeating the call showed."""

    cost: float = 1e-3  # the seconds that one call adds to a sample, untimed work included
    soak: Soak | None = None
    first: FirstWork = FirstWork()
    threads: int = 1  # the threads and child processes that worked during the calls
    library_threads: int = 0  # those among them that a native library started
    works_elsewhere: bool = False  # in child processes, or on a device
    runs_programs: bool = False  # its calls start processes, and leave neither those nor threads behind
    wants_cpus: bool = False  # it worked on other threads or processes, or asked how many CPUs it has
    has_coarse_cpu_clock: bool = False
    synchronises: bool = False  # it waits for its GPU
    preparation: float = 0.0  # the untimed seconds before each call
    can_be_paused: bool = False  # it is slow, and would not notice


class Observe(Request[tuple[Calls, Figures]]):
    doing = "calibration"
    sample_seconds: float
    soak: float
    may_be_paused: bool  # as far as the parent knows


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


class Describe(Request[Described]):
    doing = "looking at the inputs"


class Footprint(Message):
    """What a row ran and read, at import, in its set-up and in its calls."""

    modules: Sequence[str] = ()  # the files of those that are not installed libraries
    late_modules: Sequence[str] = ()  # those whose import is measured, or was made by a library
    helpers: Sequence[str] = ()  # those that belong to the benchmark
    functions: Sequence[str] = ()  # as FILE::NAME
    files: Sequence[str] = ()  # data, compiled code, and the modules of libraries
    folders: Sequence[str] = ()  # those that it listed
    written: Sequence[str] = ()
    imports: Sequence[str] = ()  # the modules that it looked for, found or not
    names: Sequence[str] = ()  # those that its pickles asked for
    doubts: Sequence[str] = ()  # why it may have used more

    def __or__(self, other: "Footprint") -> "Footprint":
        return Footprint(**{name: sorted({*own, *vars(other)[name]}) for name, own in vars(self).items()})


class Trace(Request[Footprint]):
    doing = "listing what ran"


# The timed process.


class FirstCall(Request[None]):
    doing = "the first call"


class StartSampling(Request[None]):
    """Must be followed by a TakeSample for each warm-up and value, and then by FinishSampling."""

    doing = "warm-up"
    loops: int
    warmups: int
    values: int
    cpus: Sequence[int]  # where it takes its samples, if it was set up on all of them
    skipped_samples: int  # before any is recorded, it takes at least this many, for at least `warmup_seconds`
    warmup_seconds: float
    lead_in: float | None  # if given, untimed calls go before each sample: at least one, and for this long
    single_calls: int  # how many calls it times one by one; samples of one call are among them
    leaves_out_lost_time: bool
    counts_lost_time: bool
    is_paused: bool  # the parent freezes it during its samples
    holds_stream: bool
    checks_again: bool
    lists_loaded: bool
    profile: Profile | None


class Prepare(Request[None]):
    """Do the untimed work that goes before the first call of the next sample."""

    doing = "the set-up of a call"


class Sample(Message):
    seconds: float  # for each call
    profile: Sequence[FunctionTime] = ()
    profiled_calls: int = 0
    waits: int = 0  # how often it gave up the CPU, if it is paused; each pause is one of them


class TakeSample(Request[Sample]):
    doing = "a sample"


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


class FinishSampling(Request[Sampled]):
    doing = "the check after timing"


class TimeControls(Request[dict[str, float]]):
    doing = "the controls"
