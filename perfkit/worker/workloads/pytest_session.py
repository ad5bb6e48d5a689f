"""A session of the user's pytest, in which perfkit collects the tests and runs them itself."""

# mypy: allow-untyped-decorators

import argparse
import contextlib
import inspect
import io
import logging
import os
import pkgutil
import sys
import warnings
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

from ...protocol.specs import Discovered, Place
from ..tracing import imports
from . import seed_generators
from .parameters import digest_of, without_addresses
from .pytest_plugins import StandIn, pytest

NAMES = ("benchmark", "codspeed_benchmark")  # of the fixtures, and of the marks
# Options in the project's settings that belong to the two plugins, or would trace, spread or report the run.
_DROPPED = ("--benchmark-", "--codspeed", "--cov", "--no-cov", "-n", "--numprocesses", "--maxprocesses", "--dist",
            "-d", "--tx", "--max-worker-restart", "--junit", "--html", "--pdb")  # fmt: skip


def functions_of(item: Any) -> list[Any]:
    """Return the function of a test and the functions of its fixtures."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).values()
    return [getattr(item, "function", None), *(one.func for chain in definitions for one in chain)]


def parameters_of(item: Any) -> dict[str, Any]:
    return dict(sorted(getattr(getattr(item, "callspec", None), "params", {}).items()))


def uses_fixture(item: Any) -> bool:
    """Return whether a test gets `benchmark`, as an argument or through `request.getfixturevalue`."""
    arguments = getattr(item, "fixturenames", ())
    if any(name in arguments for name in NAMES):
        return True
    if "request" not in arguments:
        return False
    functions = list(filter(inspect.isfunction, map(inspect.unwrap, functions_of(item))))
    named = [function.__globals__.get(name) for function in functions for name in function.__code__.co_names]
    return any(_asks_for_fixture(function.__code__) for function in (*functions, *filter(inspect.isfunction, named)))


def _asks_for_fixture(code: CodeType) -> bool:
    if "getfixturevalue" in code.co_names and any(constant in NAMES for constant in code.co_consts):
        return True
    return any(_asks_for_fixture(inner) for inner in code.co_consts if isinstance(inner, CodeType))


class Collection:
    """The pytest plugin that collects the tests and runs one of them, and what it has collected."""

    def __init__(self, place: Place, then: Callable[["Collection"], None], may_import: Callable[[str], bool]) -> None:
        self._place, self._then, self._may_import = place, then, may_import
        self.items: list[Any] = []
        self.benchmarks: list[Any] = []
        self.errors: dict[str, BaseException] = {}  # by the file or folder that could not be collected
        self.fixture: object = None
        self._arguments: list[str] = []
        self.finished = False
        self.raised: BaseException | None = None
        self._names: dict[Any, str] = {}
        self._node_ids: dict[str, dict[str, int]] = defaultdict(dict)  # the place of each among those with one name
        self._failures: list[BaseException] = []
        self._lasting_fixtures: set[Any] = set()

    def name_of(self, item: Any) -> str:
        return self._names.get(item) or str(item.nodeid)  # a plugin may have made the item after the collection

    def file_of(self, node: Any) -> str:
        return Path(os.path.relpath(node.path, self._place.here)).as_posix()

    def find(self, spec: Discovered) -> Any:
        """Return a case's test by its name, or else by its values, since an id may be new in every process."""
        name = spec.found.name
        if named := [item for item in self.items if self.name_of(item) == name]:
            return named[0]
        siblings = (item for item in self.items if self._names[item].startswith(name.partition("[")[0] + "["))
        wanted = spec.digest(is_exact=True)
        return next(
            (one for one in siblings if digest_of(parameters_of(one), self._place, is_exact=True) == wanted), None
        )

    def benchmark_options(self) -> dict[str, Any]:
        """Return those of pytest-benchmark's options that change its figures, under the names that its mark has."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--benchmark-timer", dest="timer")
        parser.add_argument("--benchmark-disable-gc", dest="disable_gc", action="store_true")
        options = parser.parse_known_args(self._arguments)[0]
        # pytest-benchmark takes `pep418` for the `time` module.
        return vars(options) | {
            "timer": options.timer and pkgutil.resolve_name(options.timer.replace("pep418.", "time."))
        }

    def prepare_for(self, item: Any, *, with_fixtures: bool) -> None:
        """Leave the session as it is just before `item`, with the fixtures that outlast a test set up if that is asked.

        The test is run for that with no body and no other fixture, so that marks and hooks can still skip it.
        """
        item.session._setupstate.teardown_exact(item.parent)
        definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
        lasting = [name for name, chain in definitions.items() if chain[-1].scope != "function"]
        if not with_fixtures or all(definitions[n][-1].cached_result and n not in parameters_of(item) for n in lasting):
            return
        names, item.runtest = item.fixturenames, lambda: None
        item.fixturenames = [name for name in names if name in lasting]
        try:
            item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
        finally:
            item.fixturenames = names
            del item.runtest
            self._failures.clear()  # pytest keeps a fixture's error, and raises it again for the test itself

    def disown_fixtures(self) -> None:
        """In a fork, leave the teardown of the template's fixtures to the template, which other cases still need."""
        for definition in self._lasting_fixtures:
            definition._finalizers.clear()

    def tear_down(self) -> None:
        if self.items:
            self.items[0].session._setupstate.teardown_exact(None)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Any:
        """Give a lasting fixture the same random numbers, whichever tests and fixtures came before it."""
        if is_lasting := fixturedef.scope != "function":
            self._lasting_fixtures.add(fixturedef)
            seed_generators(zlib.crc32(fixturedef.argname.encode()))
        yield
        if is_lasting:
            seed_generators(0)

    def run(self, item: Any) -> None:
        """Run a test, and raise whatever ended the test or its fixtures."""
        self._failures.clear()
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        for failure in self._failures:
            raise failure

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any, args: list[str]) -> Any:
        kept, awaits_value = [], False
        for word in args:
            if not word.startswith(_DROPPED) and (word.startswith("-") or not awaits_value):
                kept.append(word)
            awaits_value = word.startswith(_DROPPED) and "=" not in word
        self._arguments, args[:] = list(args), kept
        early_config.known_args_namespace.cov_source = []  # pytest-cov has read its options already
        if (outcome := (yield)).excinfo:
            error = outcome.excinfo[1]
            self.errors[""] = getattr(error, "cause", None) or error.__cause__ or error

    def pytest_configure(self, config: Any) -> None:
        for name in NAMES:
            config.addinivalue_line("markers", f"{name}: a benchmark")

    @pytest.fixture
    def benchmark(self) -> object:
        return self.fixture

    @pytest.fixture
    def codspeed_benchmark(self) -> object:
        return self.fixture

    @pytest.fixture
    def benchmark_weave(self, benchmark: Any) -> object:
        return benchmark.weave

    @pytest.hookimpl(hookwrapper=True, specname="pytest_make_collect_report")
    def pytest_contain_exit(self, collector: Any) -> Any:
        """Keep a module that calls `sys.exit` from ending pytest's whole session."""
        if (outcome := (yield)).excinfo and isinstance(error := outcome.excinfo[1], SystemExit):
            self.errors[self.file_of(collector)] = error
            outcome.force_result(pytest.CollectReport(collector.nodeid, "passed", None, []))

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Any:
        if isinstance(collector, pytest.Module):
            if not self._may_import(self.file_of(collector)):
                return pytest.CollectReport(collector.nodeid, "passed", None, [])
            seed_generators(0)
        return None

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        if call.when == "collect":
            error = call.excinfo.value
            self.errors[self.file_of(node)] = getattr(error, "cause", None) or error.__cause__ or error

    def pytest_internalerror(self, excinfo: Any) -> None:
        """Keep an error that a hook raised, which pytest would only print."""
        self.errors[""] = excinfo.value

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        """Keep the reason that a hook gave to `pytest.exit`."""
        self.errors.setdefault("", excinfo.value)

    def pytest_collectreport(self, report: Any) -> None:
        if report.skipped and "::" not in report.nodeid:
            self.errors[report.nodeid] = pytest.skip.Exception(report.longrepr[2].removeprefix("Skipped: "))

    def pytest_itemcollected(self, item: Any) -> None:
        """Name a test by its node id, without any address or path of this side's that a parameter has left in it."""
        name = without_addresses(str(item.nodeid).replace(self._place.here + os.sep, ""))
        twins = self._node_ids[name]
        number = twins.setdefault(item.nodeid, len(twins))
        self._names[item] = f"{name} ({number})" if number else name
        self.items.append(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        def is_benchmark(item: Any) -> bool:
            return uses_fixture(item) or any(map(item.get_closest_marker, NAMES))

        everything, selected = list(filter(is_benchmark, self.items)), set(session.items)
        # Settings that deselect every benchmark are there to keep them out of ordinary test runs.
        self.benchmarks = [item for item in everything if item in selected] or everything
        self.finished, sys.stderr = True, sys.__stderr__
        try:
            self._then(self)
        except BaseException as error:  # pytest would report it as its own
            self.raised = error
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Any:
        report = (yield).get_result()
        if hasattr(report, "wasxfail") and call.excinfo:
            self._failures.append(pytest.xfail.Exception(f"it is expected to fail: {report.wasxfail}".rstrip(": ")))
        elif call.excinfo and isinstance(error := call.excinfo.value, pytest.FixtureLookupError):
            self._failures.append(LookupError(error.formatrepr().errorstring.partition("\n")[0]))
        elif call.excinfo:
            self._failures.append(call.excinfo.value)

    @pytest.hookimpl(optionalhook=True)
    def pytest_timeout_set_timer(self) -> bool:
        """Turn pytest-timeout off, since a test lasts as long as its row is measured."""
        return True


@contextlib.contextmanager
def without_capture() -> Iterator[None]:
    """Keep pytest from storing log records, warnings and output, which would add a cost and a leak of its own."""
    root = logging.getLogger()
    capturing, silent = [one for one in root.handlers if _is_pytests(one)], logging.NullHandler()
    root.handlers = [*(one for one in root.handlers if one not in capturing), silent]
    redirections = (sys.stdout, contextlib.redirect_stdout), (sys.stderr, contextlib.redirect_stderr)
    try:
        with contextlib.ExitStack() as stack:
            for stream, redirect in redirections:
                if _is_pytests(stream):
                    stack.enter_context(redirect(stack.enter_context(open(os.devnull, "w", encoding="utf-8"))))
            stack.enter_context(warnings.catch_warnings())
            warnings.showwarning = lambda *_, **__: None
            yield
    finally:
        root.handlers = [*(one for one in root.handlers if one is not silent), *capturing]


def _is_pytests(value: object) -> bool:
    return type(value).__module__.startswith("_pytest")


def collect(
    place: Place,
    targets: Sequence[str],
    scratch: str,
    then: Callable[[Collection], None],
    may_import: Callable[[str], bool] = lambda _: True,
) -> None:
    """Call `then` inside the session, with the tests of `targets` collected and none of them run."""
    imports.enter_benchmarks(place)
    os.makedirs(scratch, exist_ok=True)
    os.environ["PYTEST_DEBUG_TEMPROOT"] = scratch
    arguments = ["-pno:randomly", "--capture=no", "--maxfail=0", "--tb=no", f"--rootdir={place.here}"]
    arguments += [os.path.join(place.here, target) for target in targets]
    for setting in (f"cache_dir={scratch}/pytest-cache", "required_plugins=", "faulthandler_timeout=0"):
        arguments += ["-o", setting]
    collection = Collection(place, then, may_import)
    with contextlib.redirect_stderr(io.StringIO()) as complaint:
        pytest.main(arguments, plugins=[StandIn(), collection])
    if not collection.finished:
        cause = collection.errors.get("") or next(iter(collection.errors.values()), None)
        cause = cause or pytest.UsageError(complaint.getvalue().strip()[-400:])
        collection.errors = {target.partition("::")[0]: cause for target in targets}
        then(collection)
    if collection.raised:
        raise collection.raised
