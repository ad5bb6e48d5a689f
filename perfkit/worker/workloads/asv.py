"""A benchmark written for asv. asv_runner says what is one, and sets it up; perfkit makes the calls."""

import contextlib
import functools
import gc
import hashlib
import importlib
import inspect
import math
import os
import pickle
import pkgutil
import re
import sys
import tempfile
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from types import ModuleType
from typing import Any

from ...protocol.messages import CallStyle, Description, Figure, Figures, Open, Scalar
from ...protocol.specs import Discovered, Found, Place
from ..backends import Absent, Backend
from ..listing import Listing
from ..observing import memory, probes
from ..parent_packages import parents_copy
from ..timing import clock
from ..timing.timers import Finish, Loop, PartlyTimedLoop
from ..tracebacks import writing
from ..tracing import imports
from ..tracing.own_code import OwnCode
from . import Workload, if_data, loop_over, seed_generators, without_collector
from .fresh import time_in_new_interpreter
from .parameters import digest_of, digests_of, steady_digest

# A parameter's repr is cut here, so that a case's name fits on a line.
_LONGEST_LABEL = 80
# How far a process's peak moves with what the allocator and the kernel happen to do.
_PEAK_ERROR = 512 << 10
# With several threads it also moves by this share, since their allocations overlap by chance.
_THREADED_PEAK_SHARE = 0.1
# A set-up is worth sparing from this many seconds, if it outlasts a call and the calls after it differ this little.
_SLOW_SETUP, _ALIKE = 0.01, 1.1
_kept_importable = contextlib.ExitStack()


@functools.cache
def _runner() -> Any:
    """Return asv_runner's discovery module. The package stays importable, since benchmarks use its decorators."""
    for name in ("pympler", "asv_runner"):
        _kept_importable.enter_context(parents_copy(name))
    return importlib.import_module("asv_runner.discovery")


_runner()  # now, so that it is imported once, before any process is forked


def _import(place: Place, target: str, file: str) -> ModuleType:
    imports.enter_benchmarks(place)
    # A side's own folders, since asv's configuration may lie in its tree.
    config = os.path.normpath(os.path.join(place.here, os.environ.get("ASV_CONF_DIR", ".")))
    os.environ.update(ASV="true", ASV_CONF_DIR=config, ASV_BUILD_DIR=place.root or place.here, ASV_ENV_DIR=sys.prefix)
    os.environ.update(ASV_ENV_NAME="existing", ASV_ENV_TYPE="existing")
    _runner().update_sys_path(os.path.normpath(os.path.join(place.here, target)))
    seed_generators(0)
    parts = Path(file).relative_to(Path(target).parent).with_suffix("").parts
    return importlib.import_module(".".join(parts).removesuffix(".__init__"))


def _benchmark(module: ModuleType, *address: str) -> Any:
    """Return asv_runner's object for a benchmark, or None if asv would not run it."""
    owner = getattr(module, address[0]) if len(address) > 1 else None
    return _runner()._get_benchmark(address[-1], module, owner, getattr(owner or module, address[-1]))


def _labels(benchmark: Any, place: Place) -> dict[str, list[Any]]:
    """Return each parameter's values as they stand in the names of cases, which are the same in every process."""

    def label(value: Any) -> Any:
        if value is None or type(value) in (bool, int, float):
            return value
        text = (str(value) if isinstance(value, str | os.PathLike) else repr(value)).replace(place.here + os.sep, "")
        if isinstance(value, str):
            return text
        text = " ".join(re.sub(r"( at| @)? ?0x[0-9a-fA-F]{8,}", "", text).split())
        return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 3] + "..."

    def told_apart(values: list[Any]) -> list[Any]:
        texts = [value if isinstance(value, str) else str(value).lower() for value in values]
        counts = Counter(texts)
        return [f"{v} ({texts[:i].count(texts[i])})" if counts[texts[i]] > 1 else v for i, v in enumerate(values)]

    grid = zip(told_apart(benchmark.param_names), benchmark._params, strict=True)
    return {name: told_apart(list(map(label, values))) for name, values in grid}


def _addresses(module: ModuleType) -> Iterator[tuple[str, ...]]:
    for name, value in list(vars(module).items()):
        if inspect.isfunction(value) and not name.startswith("_"):
            yield (name,)
        elif inspect.isclass(value) and not name.startswith("_") and not inspect.isabstract(value):
            for method, _ in inspect.getmembers(value, lambda m: inspect.isfunction(m) or inspect.ismethod(m)):
                yield name, method


def discover(target: str, listing: Listing) -> None:
    place, own_code = listing.place, OwnCode(listing.place)

    def describe(file: str, module: ModuleType, address: tuple[str, ...], benchmark: Any) -> Found:
        declared = any(getattr(source, "version", None) is not None for source in benchmark._attr_sources[:-1])
        declared |= isinstance(getattr(module, "version", None), str | int | float)
        functions = [benchmark.func, *benchmark._setups, benchmark._setup_cache]
        owner = getattr(module, address[0]) if len(address) > 1 else None
        version, portable = (benchmark.version, "") if declared else own_code.hash(functions, owner)
        timeout = max(map(float, filter(None, [benchmark.timeout, benchmark.setup_cache_timeout])), default=None)
        title = benchmark.pretty_name and str(benchmark.pretty_name)
        params = _labels(benchmark, place)
        # A label that ends in a number was told apart by its place, and a set prints in the order of its hashes.
        by_place = any(re.search(r" \(\d+\)$|\{", str(label)) for labels in params.values() for label in labels)
        grid = zip(params, benchmark._params, strict=True)
        digests = {name: [digests_of(value, place) for value in values] for name, values in grid}
        return Found(
            benchmark.name, file, address, version, params, timeout, title, (), None, portable, by_place, digests
        )

    def visit(path: Path, *, is_package: bool) -> None:
        file = (path / "__init__.py").as_posix() if is_package else f"{path.as_posix()}.py"
        name = ".".join(path.relative_to(target).parts)
        if not listing.may_import(name or path.name, file):
            return
        try:
            module = _import(place, target, file)
        except BaseException as error:
            listing.add_failure(name or path.name, file, error)
            return
        for address in _addresses(module):
            try:
                if benchmark := _benchmark(module, *address):
                    listing.found.append(describe(file, module, address, benchmark))
            except Exception:  # its row meets the same error, and reports it
                listing.found.append(Found(".".join([name, *address]).lstrip("."), file, address))
        for inner in pkgutil.iter_modules([os.path.join(place.here, path)] if is_package else []):
            visit(path / inner.name, is_package=inner.ispkg)

    visit(Path(target), is_package=True)


@contextlib.contextmanager
def _skipping_with_reason(function: str) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as reason:
        raise Absent(f"{function} skips this case: {str(reason) or 'it raised NotImplementedError'}") from None


class Implementation(Workload):
    collects_garbage = False
    _benchmark: Any

    def __init__(self, job: Open) -> None:
        super().__init__(job)
        self._spec: Discovered = job.program.spec

    def import_shared(self) -> None:
        _import(self.job.place, self._spec.target, self._spec.found.module)

    def hold(self, backend: Backend, serve: Callable[[], None]) -> None:
        found = self._spec.found
        module = _import(self.job.place, self._spec.target, found.module)
        self._benchmark = benchmark = _benchmark(module, *found.address) if found.address else None
        if not benchmark:
            raise Absent("asv would not run this benchmark on this side")
        benchmark._current_params = tuple(self._parameters())
        self._parameter_digest = steady_digest(benchmark._current_params, self.job)
        os.makedirs(self.job.folder, exist_ok=True)
        # As in asv, the files that a benchmark writes go to a temporary folder.
        os.chdir(tempfile.mkdtemp(dir=self.job.folder))
        if benchmark.setup_cache_key:
            benchmark.set_cache(self._cache())
        seed_generators(0)
        start = clock.now()
        # asv_runner would only print why a set-up skips its case.
        benchmark._setups = [_skipping_with_reason("`setup`")(setup) for setup in benchmark._setups]
        if benchmark.do_setup():
            raise Absent("the benchmark's `skip_params` leave this case out")
        setup_seconds, self._arguments = clock.now() - start, benchmark._build_params()
        self._is_timed = hasattr(benchmark, "benchmark_timing")
        self._is_raw = type(benchmark).__name__ == "TimerawBenchmark"
        reuses = self.planned.reuses_set_up
        if not (self._is_timed and (benchmark._setups or benchmark._teardowns)):
            reuses = None
        elif reuses is None:
            reuses = self._calls_are_alike(setup_seconds)
        self.before = benchmark.redo_setup if reuses is False else None
        is_single = self._is_raw or (self._is_timed and benchmark.number == 1)
        timer = self.use_timer(getattr(benchmark, "timer", None) if self._is_timed else None)
        self.call_style = CallStyle(1 if is_single else None, self._is_raw, reuses, timer=timer)
        serve()
        benchmark.do_teardown()

    def _parameters(self) -> Iterator[Any]:
        """Yield the case's values. A side of `bisect` may list other values, or print them in another way."""
        found, place = self._spec.found, self.job.place
        for (name, own), values in zip(_labels(self._benchmark, place).items(), self._benchmark._params, strict=True):
            if name not in found.params:
                raise Absent(f"on this side the benchmark also has the parameter {name}")
            wanted, listed = self._spec.params[name], list(map(repr, found.params[name]))
            if repr(wanted) in (known := list(map(repr, own))):
                yield values[known.index(repr(wanted))]
            elif repr(wanted) not in listed:  # it comes from --param
                yield wanted
            else:
                digest = found.digests[name][listed.index(repr(wanted))][1]
                if not (equal := [value for value in values if digest_of(value, place, is_exact=True) == digest]):
                    raise LookupError(
                        f"the benchmark has no {name} = {wanted} here; its `params` must not vary by process"
                    )
                yield equal[0]

    def _cache(self) -> Any:
        """Return the value of `setup_cache`, which runs once for each side, and move to the folder with its files."""
        benchmark, run_folder = self._benchmark, Path(self.job.folder).parent
        key = repr((self.job.place.root, sys.executable, benchmark.setup_cache_key))
        stored = run_folder / f"setup-cache-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
        if not stored.exists():
            os.chdir(folder := tempfile.mkdtemp(dir=run_folder))
            seed_generators(0)
            partial = Path(f"{folder}.pickle")
            with _skipping_with_reason("`setup_cache`"):
                pickled = pickle.dumps((folder, benchmark.do_setup_cache()))
            with writing(stored):
                partial.write_bytes(pickled)
                partial.replace(stored)
            memory.resident_growth(gc.collect)  # forgets the peak, which is not the benchmark's
        folder, cache = pickle.loads(stored.read_bytes())
        os.chdir(folder)
        return cache

    def _calls_are_alike(self, setup_seconds: float) -> bool:
        """Return whether one set-up could serve all calls, because later calls take as long as the first."""
        benchmark = self._benchmark
        if setup_seconds < _SLOW_SETUP or benchmark.number or self._is_raw:
            return False
        loop, ratios = self.loop(None, None), list[float]()
        for _ in range(3):  # the machine's speed may change during any one try
            benchmark.redo_setup()  # does nothing the first time
            with self._skipping():
                first = loop(1)[0]
            if first > setup_seconds and ratios:
                return False
            try:
                ratios.append(first / max(1e-9, median(loop(1)[0] for _ in range(3))))
            except Exception:
                return False
            # A process's very first call may pay for more than its state, so only a later one can rule reuse out.
            if 1 / _ALIKE <= ratios[-1] <= _ALIKE or (len(ratios) > 1 and not 0.5 < ratios[-1] < 2):
                break
        return 1 / _ALIKE <= ratios[-1] <= _ALIKE

    @contextlib.contextmanager
    def _skipping(self) -> Iterator[None]:
        try:
            yield
        except importlib.import_module("asv_runner.benchmarks.mark").SkipNotImplemented as reason:
            raise Absent(f"the benchmark skips this case: {reason}") from None

    def call(self) -> Any:
        with self._skipping():
            if not self._is_raw:
                return self._benchmark.func(*self._arguments)
            self._time_raw()
            return None

    def loop(self, fence: Callable[[], None] | None, finish: Finish) -> Loop:
        if self._is_raw:
            return PartlyTimedLoop(lambda _: self._time_raw())
        return without_collector(loop_over(self._benchmark.func, lambda: (self._arguments, {}), fence, finish))

    def _time_raw(self) -> float:
        source = self._benchmark.func(*self._arguments)
        texts = source if isinstance(source, tuple) else (source, "")
        run, setup = (compile(textwrap.dedent(text), f"<{self._spec.found.name}>", "exec") for text in texts)
        environment = os.environ | (self._benchmark._timeraw_env or {})
        return time_in_new_interpreter(self.job, {}, [setup], run, environment)

    def figures(self) -> Figures | None:
        benchmark = self._benchmark
        if self._is_timed:
            return None
        if benchmark.type == "peakmemory":
            return self._peak_memory()
        with self._skipping():
            value = benchmark.do_run()
        if isinstance(value, dict) and value.keys() >= {"samples", "number"}:  # several values, as for a time
            value = median(value["samples"]) if value["samples"] else None
        if value is None or math.isnan(value := float(value)):
            raise Absent("the benchmark gave no value")
        if type(benchmark).__name__ == "MemBenchmark":
            return {"memory": Figure("bytes", int(value))}
        if math.isinf(value):
            raise ValueError(f"the benchmark's value is {value}")
        return {"tracked": Figure(str(benchmark.unit), value)}

    def _peak_memory(self) -> Figures:
        """Return what the call adds at its peak. asv gives the process's peak, which may be the set-up's."""
        peaks = [probes.resident_peak() or 0]
        gc.collect()  # The call must not be credited with freeing the set-up's garbage.
        with self._skipping():
            growth = memory.resident_growth(lambda: peaks.append(self._benchmark.do_run()))
        if growth is None:  # This system cannot forget a peak.
            return {"memory": Figure("bytes", peaks[-1], _PEAK_ERROR)}
        error = _PEAK_ERROR + (_PEAK_ERROR + _THREADED_PEAK_SHARE * growth if probes.count_threads() > 1 else 0)
        return {"memory": Figure("bytes", growth, error), "process_memory": Figure("bytes", max(peaks))}

    def result(self, value: Any) -> Any:
        return if_data(value)

    def variables(self) -> dict[str, Any]:
        return dict(getattr(getattr(self._benchmark.func, "__self__", None), "__dict__", {}))

    def describe(self, result: Any) -> Description:
        counters: dict[str, Scalar] = {"pretty_name": title} if (title := self._spec.found.title) else {}
        return Description(counters, parameter_digest=self._parameter_digest)
