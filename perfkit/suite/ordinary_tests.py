"""One pass over the tests of a `tests:PATH` suite, which shows what each test reaches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from perfkit._errors import PerfkitError
from perfkit.processes.workers import RowEnded
from perfkit.protocol.listing import CollectTests, TracedTest, TraceTest, WatchedFunction
from perfkit.protocol.specs import Place, RunOnce
from perfkit.suite.discovery import TESTS, importing_workers
from perfkit.suite.model import Case

# The seconds for one test, unless --timeout says otherwise.
_TEST_TIMEOUT = 60.0
# A few slow tests take most of a suite's time. One that reaches no changed code in these seconds is stopped.
_PATIENCE = 1.0


def run_once(case: Case) -> Case:
    """Return the case of a test that must be run only once in each process."""
    entries = (replace(e, program=replace(e.program, spec=RunOnce(**vars(e.program.spec)))) for e in case.entries)
    return replace(case, entries=tuple(entries))


def trace_tests(
    cases: Sequence[Case], place: Place, functions: Sequence[WatchedFunction], timeout: float | None, *, repeats: bool
) -> Iterator[TracedTest]:
    """Run the tests in one process, and yield what each did. After a crash or a hang, a new process takes over."""
    waiting = [case.entries[0].program.spec.found for case in reversed(cases)]
    patience = _PATIENCE
    with importing_workers(TESTS, {}, place) as start_worker:
        while waiting:
            try:
                worker = start_worker()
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
