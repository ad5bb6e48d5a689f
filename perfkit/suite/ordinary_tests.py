"""The suite `tests:PATH`: a project's ordinary tests, and one pass over them that shows what each reaches."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from perfkit._errors import PerfkitError
from perfkit.processes.pool import Launch, Pool, Start
from perfkit.processes.workers import RowEnded
from perfkit.processes.workspace import Workspace
from perfkit.protocol.listing import CollectTests, TracedTest, TraceTest, WatchedFunction
from perfkit.protocol.messages import Open
from perfkit.protocol.specs import Place, Program, RunOnce
from perfkit.suite.model import Benchmark, Case, Suite

KIND = "tests"
# A test's inputs are so small that one more check can cost it 5%. Nor does it hold the steady load that a soak watches.
_SETTINGS = {"threshold": 0.1, "soak": 0.0}
# The seconds for importing all the tests, and for one test unless --timeout says otherwise.
_IMPORT_TIMEOUT, _TEST_TIMEOUT = 600.0, 60.0
# A few slow tests take most of a suite's time. One that reaches no changed code in these seconds is stopped.
_PATIENCE = 1.0


def with_settings_for_tests(suite: Suite) -> Suite:
    def collect(places: Sequence[Place], patterns: tuple[str, ...], timeout: float | None) -> tuple[Benchmark, ...]:
        found = suite.collect(places, patterns, timeout)
        return tuple(replace(one, table=one.table.model_copy(update=_SETTINGS)) for one in found)

    return replace(suite, collect=collect)


def run_once(case: Case) -> Case:
    """Return the case of a test that must be run only once in each process."""
    entries = (replace(e, program=replace(e.program, spec=RunOnce(**vars(e.program.spec)))) for e in case.entries)
    return replace(case, entries=tuple(entries))


def trace_tests(
    cases: Sequence[Case], place: Place, functions: Sequence[WatchedFunction], timeout: float | None, *, repeats: bool
) -> Iterator[TracedTest]:
    """Run the tests in one process, and yield what each did. After a crash or a hang, a new process takes over."""
    launch = Launch(place.python, cpus=(), threads=None, env=(("PYTHONHASHSEED", "0"),), kind=KIND)
    waiting = [case.entries[0].program.spec.found for case in reversed(cases)]
    patience = _PATIENCE
    with Workspace() as workspace, contextlib.closing(Pool(workspace)) as pool:
        job = Open(Program(KIND, None), place, str(workspace.data / "tests"), arm=0, threads=None, heap_seed=0)
        while waiting:
            try:
                worker = pool.start(Start(launch, job, _IMPORT_TIMEOUT), from_template=False)
                worker.ask(CollectTests(sorted({found.module for found in waiting}), functions))
            except RowEnded as reason:
                raise PerfkitError(f"the tests cannot be imported together: {reason}") from None
            worker.timeout = timeout or _TEST_TIMEOUT
            try:
                while waiting:
                    test = worker.ask(TraceTest(waiting.pop().name, repeats, None if repeats else patience))
                    # Each test in turn may be waiting for the same work, such as a compilation, which has to end once.
                    patience = 2 * patience if test.outcome == "stopped" else _PATIENCE
                    yield test
                    if test.left_threads:
                        break
            except RowEnded as reason:
                yield TracedTest("timeout" if reason.code == "timeout" else "failed")
            finally:
                worker.abandon()
