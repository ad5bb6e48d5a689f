"""A test that uses the fixture or the mark of pytest-benchmark or pytest-codspeed, run by the user's own pytest.

The row is measured in the middle of the test, when it calls `benchmark`. So its fixtures are alive meanwhile, and its
assertions come afterwards.
"""

import contextlib
import functools
import importlib
import inspect
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...protocol.messages import CallStyle, Description, Open, Scalar
from ...protocol.specs import Discovered, Found
from ..backends import Absent, Backend
from ..listing import Listing
from ..observing.looking import look
from ..timing import clock
from ..timing.timers import Finish, Loop
from ..tracing.own_code import OwnCode
from . import Workload, Wrong, if_data, loop_over, scalar, seed_generators, without_collector
from .parameters import digests_of, steady_digest
from .pytest_plugins import Statistics, offer_modules, pytest, with_plugins_classes
from .pytest_session import NAMES, Collection, collect, functions_of, parameters_of, uses_fixture, without_capture

_Arguments = tuple[Sequence[Any], dict[str, Any]]
_shared: list[Collection] = []


def discover(target: str, listing: Listing) -> None:
    own_code = OwnCode(listing.place)

    def describe(collection: Collection) -> Iterator[Found]:
        for module, error in collection.errors.items():
            if isinstance(error, pytest.skip.Exception) and _mentions_benchmarks(Path(listing.place.here, module)):
                yield Found(module, module, [module])  # its row will be skipped, with pytest's reason
        for item in collection.benchmarks:
            name, params = collection.name_of(item), parameters_of(item)
            version, portable = own_code.hash(functions_of(item), getattr(item, "cls", None))
            yield Found(
                name,
                collection.file_of(item),
                [name],
                version,
                tags=sorted({mark.name for mark in item.iter_markers()} - {*NAMES, "parametrize"}),
                portable_version=portable,
                # pytest names a parameter that is no plain value by its place, as in `options0`.
                needs_hash_seed=any(re.search(rf"[\[-]{param}\d+[]-]", name) for param in params),
                digests={"": [digests_of(params, listing.place)]} if params else {},
            )

    list_tests(target, listing, describe)


def list_tests(target: str, listing: Listing, describe: Callable[[Collection], Iterator[Found]]) -> None:
    """List the modules that pytest cannot collect, and then the tests that `describe` yields."""

    def add(collection: Collection) -> None:
        for module, error in collection.errors.items():
            if not isinstance(error, pytest.skip.Exception):
                listing.add_failure(module, module, error)
        listing.found += describe(collection)

    collect(listing.place, [target], listing.folder, add, lambda file: listing.may_import(file, file))


def _mentions_benchmarks(path: Path) -> bool:
    return any(b"benchmark" in file.read_bytes() for file in ([path] if path.is_file() else path.rglob("*.py")))


def _needs_arguments(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError) as error:  # ValueError means a built-in function that has no signature
        return isinstance(error, TypeError)
    return False


class Fixture:
    """What a test gets as `benchmark`."""

    enabled, disabled, skipped, has_error = True, False, False, False

    def __init__(self, workload: "Implementation", item: Any) -> None:
        self._workload, self.name, self.fullname = workload, item.name, item.nodeid
        mark, call = item.get_closest_marker("benchmark"), getattr(item, "callspec", None)
        self.group = mark.kwargs.get("group") if mark else None
        self.param, self.params = getattr(call, "id", None), getattr(call, "params", None)
        self.extra_info: dict[str, Any] = {}
        self.stats: Statistics | None = None

    def __repr__(self) -> str:
        """Return the fixture's name, which reads well in the message of a failed assertion."""
        return "benchmark"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if args:
            return self._measure(args[0], (args[1:], kwargs), Rounds())
        # pytest-benchmark and CodSpeed have different names for the first argument.
        target = kwargs.pop("function_to_benchmark" if "function_to_benchmark" in kwargs else "target")
        return self._measure(target, ((), kwargs), Rounds())

    def _measure(self, target: Callable[..., Any], arguments: _Arguments, rounds: "Rounds") -> Any:
        value, seconds = self._workload.measure(target, arguments, rounds)
        description = {name: getattr(self, name) for name in ("name", "fullname", "group", "param", "params")}
        self.stats = Statistics(seconds, **description, extra_info=self.extra_info, options={}, has_error=False)
        return value

    def weave(self, target: Any, **options: Any) -> None:
        """Measure `target` when the test next calls it. As in pytest-benchmark, this needs aspectlib."""

        def measured(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *args, **kwargs: self(function, *args, **kwargs)

        importlib.import_module("aspectlib").weave(target, measured, **options)

    patch = weave

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., Any] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        if setup and (args or kwargs) and _needs_arguments(setup):
            setup = functools.partial(setup, *args, **kwargs or {})  # CodSpeed passes the arguments to `setup` too
        # A loop of several iterations keeps no value, so the plugins make one more call to get one.
        calls = (warmup_rounds + rounds) * iterations + (iterations > 1)
        return self._measure(target, (args, kwargs or {}), Rounds(setup, teardown, calls))


offer_modules(Fixture)


class Rounds(NamedTuple):
    setup: Callable[[], Any] | None = None
    teardown: Callable[..., Any] | None = None
    calls: int | None = None  # how many the test expects, if it says
    asks_for_one: bool = True  # False for a mark, whose test is called once or repeatedly, by the plugin's mode


class Implementation(Workload):
    def __init__(self, job: Open) -> None:
        super().__init__(job)
        self._spec: Discovered = job.program.spec
        self._serve: Callable[[], None] | None = None
        self._needs_teardown = False

    def _collect(self, modules: Sequence[str], then: Callable[[Collection], None]) -> None:
        collect(self.job.place, modules, os.path.dirname(self.job.folder), then)

    def hold_template(self, modules: Sequence[str], serve: Callable[[], None]) -> None:
        def offer(collection: Collection) -> None:
            _shared.append(collection)
            serve()

        self._collect(modules, offer)

    def set_up_shared(self, *, with_fixtures: bool) -> None:
        item = _shared[0].find(self._spec)
        if item is not None:
            _shared[0].prepare_for(item, with_fixtures=with_fixtures)

    def tear_down_shared(self) -> None:
        _shared[0].tear_down()

    def hold(self, backend: Backend, serve: Callable[[], None]) -> dict[str, Scalar]:
        self._serve = serve
        if _shared:
            _shared[0].disown_fixtures()
            self._run_test(_shared[0])
        else:
            self._collect([self._spec.found.module], self._run_test)
        return {str(name): scalar(value) for name, value in self._fixture.extra_info.items()}

    def _run_test(self, collection: Collection) -> None:
        with outcomes():
            for path, error in collection.errors.items():
                if Path(self._spec.found.module).is_relative_to(path.removesuffix("__init__.py")):
                    raise error
        item = collection.find(self._spec)
        if item is None:
            raise LookupError(
                "pytest does not collect this test here; if its id differs in each process, give it `ids`"
            )
        self._parameter_digest = steady_digest([parameters_of(item)], self.job)
        self._fixture = collection.fixture = with_plugins_classes(Fixture)(self, item)
        mark = item.get_closest_marker("benchmark")
        options = collection.benchmark_options() | (mark.kwargs if mark else {})
        self._timer_name, self.collects_garbage = self.use_timer(options.get("timer")), not options.get("disable_gc")
        self.run_item(collection, item)

    def run_item(self, collection: Collection, item: Any) -> None:
        """Run the test, which serves the parent when it calls `benchmark`."""
        if not uses_fixture(item):  # CodSpeed's mark: the whole test is timed
            is_plain = type(item) is pytest.Function and not inspect.iscoroutinefunction(item.obj)
            attribute = "obj" if is_plain else "runtest"
            body = getattr(item, attribute)
            setattr(item, attribute, functools.wraps(body)(lambda **kwargs: self._time_test(body, kwargs)))
        seed_generators(0)
        with outcomes():
            collection.run(item)
        if self._serve:
            raise Absent("the test never called `benchmark`")

    def _time_test(self, body: Callable[..., Any], kwargs: dict[str, Any]) -> None:
        self.measure(body, ((), kwargs), Rounds(calls=1, asks_for_one=False))

    def measure(self, target: Callable[..., Any], arguments: _Arguments, rounds: Rounds) -> tuple[Any, float]:
        """Serve the parent. As in pytest-benchmark, the test then gets the value of a last call, and its seconds."""
        serve, self._serve = self._serve, None
        if not serve:
            raise RuntimeError("`benchmark` can be used only once in a test")
        self._target, self._arguments, self._setup, self._teardown = target, arguments, rounds.setup, rounds.teardown
        if self._setup or self._teardown:
            self.before = self._next_round
        may_call_once = rounds.calls is not None
        once = may_call_once and (self.planned.calls_once or (rounds.calls == 1 and rounds.asks_for_one))
        self.call_style = CallStyle(
            1 if once else None, calls_once=once, may_call_once=may_call_once, timer=self._timer_name
        )
        self._last: tuple[Any, float] | None = None
        # A test may assert on what its only call logged or printed.
        with contextlib.nullcontext() if once else without_capture():
            serve()
        for _ in range((rounds.calls or 1) - bool(self._last) if once else 1):
            self._next_round()
            self._call_for_test()
        if self._last is None or look(lambda: once and inspect.iscoroutine(self._last and self._last[0]), False):
            self._call_for_test()  # a coroutine can be awaited only once
        self._end_round()
        assert self._last
        return self._last

    def _call_for_test(self) -> Any:
        start = clock.now()
        value = self._target(*self._arguments[0], **self._arguments[1])
        self._last = value, clock.now() - start
        return value

    def _next_round(self) -> None:
        self._end_round()
        if self._setup and (given := self._setup()):
            self._arguments = given
        self._needs_teardown = True

    def _end_round(self) -> None:
        if self._teardown and self._needs_teardown:
            self._teardown(*self._arguments[0], **self._arguments[1])

    def call(self) -> Any:
        with outcomes():
            if self.call_style.calls_once:
                return self._call_for_test()
            return self._target(*self._arguments[0], **self._arguments[1])

    def loop(self, fence: Callable[[], None] | None, finish: Finish) -> Loop:
        timed = loop_over(self._target, lambda: self._arguments, fence, finish)
        return outcomes()(timed if self.collects_garbage else without_collector(timed))

    def result(self, value: Any) -> Any:
        return if_data(value)

    def describe(self, result: Any) -> Description:
        return Description(parameter_digest=self._parameter_digest)

    def variables(self) -> dict[str, Any]:
        args, kwargs = self._arguments
        return {f"argument {number}": value for number, value in enumerate(args, start=1)} | kwargs


@contextlib.contextmanager
def outcomes() -> Iterator[None]:
    """Turn a skip into `Absent`, and a failed assertion into `Wrong`."""
    try:
        yield
    except (pytest.skip.Exception, pytest.xfail.Exception) as reason:
        raise Absent(reason.msg or "the test skips this case") from None
    except (AssertionError, pytest.fail.Exception) as error:
        raise Wrong from error
