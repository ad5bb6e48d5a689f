"""The requests that list a project's benchmarks, and find the ordinary tests that reach a change."""

from collections.abc import Sequence
from typing import Literal

from .channel import Message
from .messages import Request
from .specs import Found


class Importing(Message):
    name: str  # of the benchmark that stands for the module if the import fails
    module: str


class Listed(Message):
    found: Sequence[Found]
    environment: dict[str, str]  # an import's error may quote a variable that the import set, as from a .env file


class ListBenchmarks(Request[Listed | Importing]):
    """Before its reply, the worker sends an `Importing` for each module that it is about to import."""

    doing = "looking for the benchmarks"
    target: str
    left_out: Sequence[str]  # modules that must not be imported


class WatchedFunction(Message):
    """A changed function, as one side has it. Each span is a first and a last line."""

    file_name: str
    checksum: int  # the CRC-32 of its file
    spans: Sequence[tuple[int, int]]  # of its definitions
    statements: Sequence[tuple[int, int]]  # the spans of its changed statements


class CollectTests(Request[None]):
    """Must be followed by any number of TraceTest, and then by TearDown."""

    doing = "collecting the tests"
    modules: Sequence[str]
    functions: Sequence[WatchedFunction]


class Reach(Message):
    """What a test did in one watched function."""

    index: int  # of the function
    seconds: float
    statements: Sequence[int]  # the indices of the changed statements that ran


class TracedTest(Message):
    outcome: Literal["passed", "failed", "skipped", "stopped", "timeout"]
    seconds: float = 0.0
    is_repeatable: bool = False  # later runs in the same process passed too, and ran the same changed code
    reaches: Sequence[Reach] = ()
    left_threads: bool = False  # it was stopped, and its threads go on working


class TraceTest(Request[TracedTest]):
    doing = "a test"
    name: str
    repeats: bool  # the test runs several times, which gives truer times and shows whether it is repeatable
    patience: float | None  # it is stopped after these seconds, unless it has reached a watched function
