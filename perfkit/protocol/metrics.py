"""The metrics: what a row measures besides its time per call, and how each figure is judged and shown.

`worker/metrics.py` reads the figures, under the same names.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

# The name that stands for the time per call wherever a metric can be chosen.
TIME = "time"

# Makes the code and message of a note from both sides' figures, their verdict and a function that formats a figure.
NoteMaker = Callable[[float, float, str | None, Callable[[float], str]], tuple[str, str] | None]


class Rule(NamedTuple):
    """How a metric is judged. Lower is better."""

    worse: str  # what a table says for `slower`, as in "more memory"
    better: str
    gate: str  # its word for --gate-on, besides its name
    least: float  # the smallest change that matters, in its unit
    threshold: float = 0.1  # the smallest as a share, since these figures are rougher than the time
    # For times that come from each process. Between runs recorded apart, a machine's speed can halve.
    threshold_apart: float = 1.5
    # Beside the same verdict on the time, a change of up to this many times as many seconds is no news.
    echo: float = 0.0
    is_any_number: bool = False  # it may be zero or negative


class Metric(NamedTuple):
    unit: str
    key: str | None = None  # under which a row's JSON has the bare figure
    rule: Rule | None = None  # without one it gets no verdict
    label: str | None = None  # in prose, if its name will not do

    single_calls: int = 0  # how many each process must time one by one. Only a suite that lists its column pays that.
    is_peak: bool = False  # the row keeps only the largest figure of its processes, and a baseline keeps none

    # Its title in each table that has it: "main", "details" and "gpu" of a result, and "sides" of a comparison.
    titles: dict[str, str] = {}  # noqa: RUF012
    column: str | None = None  # the main table has it only if the suite's `columns` lists this
    stands_out: Callable[[float, float], bool] | None = None  # or only if this holds of it and the time
    on_gpu: bool = False  # for rows on a GPU, it takes the place of another metric with the same title
    multiple_title: str | None = None  # of a further column in the details, for the figure over the time
    legend: str | None = None
    note: NoteMaker | None = None


def _memory_rule(kind: str) -> Rule:
    # The least change is more than the allocators' own caches vary by.
    return Rule(f"more {kind}", f"less {kind}", "memory", least=32 << 10)


def _memory_note(kind: str) -> NoteMaker:
    return lambda base, new, verdict, show: (
        ("memory-changed", f"a call's peak {kind} went from {show(base)} to {show(new)}")
        if verdict in ("slower", "faster")
        else None
    )


def _faults_note(base: float, new: float, *_: object) -> tuple[str, str] | None:
    is_large = abs(new - base) > 10 and max(base, new) > 2 * min(base, new)
    return ("page-faults-changed", f"page faults per call went from {base:.0f} to {new:.0f}") if is_large else None


def _is_far_from_time(cpu: float, seconds: float) -> bool:
    clock_error = 2e-6
    return max(cpu, seconds) > 1.5 * min(cpu, seconds) + clock_error


# In the order of the columns, which is also the order in which `bisect` chooses what to follow.
METRICS = {
    # The first call in a process, which pays for lazy imports, compiling and cold caches.
    "cold": Metric(
        "seconds",
        key="cold",
        label="first call",
        # A first call pays the time per call too, and up to a few times that while the caches are cold.
        rule=Rule("slower first call", "faster first call", "cold", least=1e-3, threshold=0.25, echo=5),
        titles={"details": "cold", "sides": "first call"},
        multiple_title="cold/warm",
    ),
    # The memory that one warm call adds at its peak, on the host and on a GPU.
    "memory": Metric(
        "bytes",
        key="peak_memory",
        rule=_memory_rule("memory"),
        titles={"main": "peak memory", "details": "call memory", "sides": "memory"},
        column="memory",
        note=_memory_note("memory"),
    ),
    "device_memory": Metric(
        "bytes",
        key="device_memory",
        label="device memory",
        rule=_memory_rule("GPU memory"),
        titles={"main": "peak memory", "gpu": "GPU memory", "sides": "memory"},
        column="memory",
        on_gpu=True,
        note=_memory_note("GPU memory"),
    ),
    "cpu": Metric(
        "seconds",
        key="cpu",
        label="CPU time",
        rule=Rule("more CPU time", "less CPU time", "cpu", least=1e-7, echo=math.inf),
        titles={"main": "CPU time"},
        stands_out=_is_far_from_time,
        legend="CPU time is that of all threads and children, shown where it is far from the time",
    ),
    "p99": Metric(
        "seconds",
        key="p99",
        # A tail is rough, and an interrupt alone adds microseconds to a call.
        rule=Rule("slower p99", "faster p99", "p99", least=5e-6, threshold=0.25),
        single_calls=100,
        titles={"main": "p99"},
        column="p99",
        legend="p99 is the time that one call in a hundred exceeds, from calls that were timed one by one",
    ),
    # What a process needs to import the code and to set the benchmark up, where work may have moved.
    "setup": Metric(
        "seconds",
        key="setup",
        label="set-up",
        rule=Rule("slower set-up", "faster set-up", "setup", least=0.05, threshold=0.25),
        titles={"details": "set-up"},
    ),
    # The largest resident set of a timed process.
    "process_memory": Metric("bytes", key="process_memory", is_peak=True, titles={"details": "process memory"}),
    "error": Metric(
        "relative",
        titles={"main": "error"},
        column="error",
        legend="error is the distance from the reference's result, as a share of that result's norm",
    ),
    "faults": Metric("faults", key="page_faults", titles={"details": "faults/call"}, note=_faults_note),
    "dispatch": Metric(
        "seconds",
        key="dispatch",
        titles={"main": "dispatch"},
        legend="dispatch is the host's time to queue a call; the median runs until the GPU has done it",
    ),
    # How long the trial watched the calls without a pause.
    "watched": Metric("seconds", key="watched"),
    # A benchmark's own figure, such as that of asv's `track_`, which brings its own unit.
    "tracked": Metric(
        "", key="tracked", rule=Rule("higher value", "lower value", "tracked", least=0, is_any_number=True)
    ),
}

_rules = {name: metric.rule for name, metric in METRICS.items() if metric.rule}
# The rules of the metrics that get a verdict. Metrics that the time moves too come last, since they tell least.
JUDGED = dict(sorted(_rules.items(), key=lambda item: item[1].echo > 0))
