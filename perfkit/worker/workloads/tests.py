"""An ordinary pytest or unittest test, timed from the start of its body to the end.

Each call is a whole run by pytest with new fixtures, so `tmp_path`, mocks and `capsys` are as the test expects them.
A test that cannot run twice in a process is run once in each.
"""

# mypy: allow-untyped-decorators

import contextlib
import functools
import hashlib
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ...protocol.listing import CollectTests, Reach, TracedTest, TraceTest
from ...protocol.messages import CallStyle, Description
from ...protocol.specs import Found, Place, RunOnce
from ..backends import Absent
from ..listing import Listing
from ..observing import probes
from ..session import Session, answers
from ..timing import clock
from ..timing.timers import Finish, Loop, PartlyTimedLoop
from ..tracing.shares import TooSlow, Trace, WatchedFunctions
from . import pytest as benchmarks
from . import seed_generators
from .pytest_plugins import pytest
from .pytest_session import Collection, collect, uses_fixture

# A test that takes longer than this is traced only once, and the cost of tracing is not taken off.
_SLOW_TEST = 1.0
# The share of a quick test is taken from several runs, since one interruption can outweigh the whole test.
_QUICK_TEST, _RUNS_FOR_SHARE = 0.01, 3

# Gets the body of a test, and calls it.
_Around = Callable[[Callable[[], Any]], object]


def discover(target: str, listing: Listing) -> None:
    """List the tests that pytest would run, but for those that time themselves."""

    def describe(collection: Collection) -> Iterator[Found]:
        for item in collection.items[0].session.items if collection.items and collection.finished else ():
            if not uses_fixture(item):
                name, tags = collection.name_of(item), sorted({mark.name for mark in item.iter_markers()})
                version = _version_of(item, listing.place)
                yield Found(name, collection.file_of(item), [name], version, tags=tags, needs_hash_seed=True)

    benchmarks.list_tests(target, listing, describe)


def _version_of(item: Any, place: Place) -> str:
    """Return a hash of a test's file and of each conftest.py above it. A benchmark's finer hash takes too long."""
    files = [item.path, *(folder / "conftest.py" for folder in item.path.parents if folder.is_relative_to(place.here))]
    return "".join(map(_hash_of, files))


@functools.cache
def _hash_of(file: Path) -> str:
    return hashlib.sha256(file.read_bytes().replace(b"\r\n", b"\n")).hexdigest()[:16] if file.is_file() else ""


class _Runner:
    """A pytest plugin that can run a test any number of times, with other code around the test's body."""

    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self._around: _Around = lambda body: body()
        for item in collection.items[:1]:
            item.config.pluginmanager.register(self)

    def run(self, item: Any, around: _Around) -> None:
        self._around = around
        seed_generators(0)
        with benchmarks.outcomes():
            self._collection.run(item)

    def time(
        self, item: Any, context: AbstractContextManager[object] | None = None, fence: Callable[[], None] | None = None
    ) -> float:
        """Run a test with its body inside `context`, and return the seconds of the body."""
        seconds = []

        def timed(body: Callable[[], Any]) -> None:
            if fence:
                fence()
            waits, cpu = probes.switches().voluntary, clock.cpu()
            with context or contextlib.nullcontext():
                start = clock.now()
                body()
                if fence:
                    fence()
                wall = clock.now() - start
            seconds.append(clock.own_time(wall, clock.cpu() - cpu, probes.switches().voluntary - waits))

        self.run(item, timed)
        if not seconds:
            raise Absent("pytest did not call the test")
        return sum(seconds)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> bool:
        """Keep the fixtures that outlast a test, and log no report, since pytest would keep every one."""
        from _pytest.runner import runtestprotocol

        runtestprotocol(item, log=False, nextitem=item.parent)
        return True

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Iterator[None]:
        # A plugin or unittest has to await an asynchronous test, so there pytest's whole call counts as the body.
        is_plain = isinstance(item, pytest.Function) and not inspect.iscoroutinefunction(item.obj)
        attribute = "obj" if is_plain else "runtest"
        body = getattr(item, attribute)

        @functools.wraps(body)
        def wrapped(*args: Any, **kwargs: Any) -> None:
            self._around(functools.partial(body, *args, **kwargs))

        if hasattr(instance := getattr(item, "instance", None), "subTest"):
            # Reporting on a subtest takes far longer than most subtests do. A failure now ends the whole test.
            vars(instance)["subTest"] = lambda *_, **__: contextlib.nullcontext()
        setattr(item, attribute, wrapped)
        yield
        setattr(item, attribute, body)


class Implementation(benchmarks.Implementation):
    def run_item(self, collection: Collection, item: Any) -> None:
        self._runner, self._item = _Runner(collection), item
        if self.planned.calls_once or isinstance(self._spec, RunOnce):
            self._runner.run(item, lambda body: self.measure(body, ((), {}), benchmarks.Rounds(calls=1)))
        elif serve := self._serve:
            self._serve, self.call_style = None, CallStyle(may_call_once=True)
            serve()
        collection.tear_down()

    def call(self) -> None:
        if self.call_style.calls_once:
            super().call()
        else:
            self._runner.time(self._item)

    def loop(self, fence: Callable[[], None] | None, finish: Finish) -> Loop:
        return PartlyTimedLoop(functools.partial(self._runner.time, self._item, fence=fence))

    def describe(self, result: Any) -> Description:
        """Return no digest of the parameters. Those of a test are often objects of the code that has changed."""
        return Description()

    def variables(self) -> dict[str, Any]:
        return {}


@answers(CollectTests)
def _collect_tests(session: Session, request: CollectTests) -> None:
    """Answer TraceTest requests from inside pytest's session, until a TearDown arrives."""

    def serve(collection: Collection) -> None:
        items = {collection.name_of(item): item for item in collection.items}
        runner, watched = _Runner(collection), WatchedFunctions(request.functions)

        @answers(TraceTest)
        def trace_test(_: Session, asked: TraceTest) -> TracedTest:
            threads = threading.active_count()
            try:
                if asked.name not in items:
                    raise Absent("pytest does not collect it")
                with contextlib.suppress(Exception):  # the fixture of an earlier test may fail in its teardown
                    collection.prepare_for(items[asked.name], with_fixtures=False)
                return _trace(runner, items[asked.name], watched, asked)
            except TooSlow:
                return TracedTest("stopped", left_threads=threading.active_count() > threads)
            except BaseException as error:  # a test may raise SystemExit
                return TracedTest("skipped" if isinstance(error, Absent) else "failed")

        session.reply_and_serve(None)
        collection.tear_down()

    collect(session.place, request.modules, session.job.folder, serve)


def _trace(runner: _Runner, item: Any, watched: WatchedFunctions, asked: TraceTest) -> TracedTest:
    def traced(*, follows_lines: bool) -> Trace:
        trace = Trace(watched, follows_lines=follows_lines)
        runner.time(item, trace.running(asked.patience))
        return trace

    def described(traces: list[Trace], untraced: float | None, *, is_repeatable: bool) -> TracedTest:
        reaches = [
            Reach(index, min(trace.seconds_in(index, untraced) for trace in traces), sorted(statements))
            for index, statements in first.statements.items()
        ]
        return TracedTest("passed", untraced or first.total_seconds, is_repeatable, reaches)

    first = traced(follows_lines=True)
    if not asked.repeats or first.total_seconds > _SLOW_TEST:
        return described([first], None, is_repeatable=False)
    try:
        # A cache, or an input that is used up, would keep the changed code out of the later runs.
        if traced(follows_lines=True).statements == first.statements:
            runs = range(_RUNS_FOR_SHARE if first.total_seconds < _QUICK_TEST else 1)
            untraced = min(runner.time(item) for _ in runs)
            return described([traced(follows_lines=False) for _ in runs], untraced, is_repeatable=True)
    except Exception:
        pass  # it cannot run twice in one process
    return described([first], None, is_repeatable=False)
