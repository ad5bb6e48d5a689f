"""Listing an asv or pytest suite, by importing it in a worker."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit.processes import interrupts
from perfkit.processes.pool import Launch, Pool, Start
from perfkit.processes.workers import RowEnded, Worker
from perfkit.processes.workspace import Workspace
from perfkit.protocol.listing import Importing, ListBenchmarks
from perfkit.protocol.messages import Open
from perfkit.protocol.specs import Discovered, Found, Place, Program
from perfkit.results.masking import learn_variables, mask_message
from perfkit.suite.model import Benchmark, Candidate, Entry, Environment, lies_in
from perfkit.suite.schema import BenchmarkTable

TESTS = "tests"  # the kind of a project's ordinary tests
# For each module, unless --timeout says otherwise. Some build their data as they are imported.
_IMPORT_TIMEOUT = 600.0
# Parameters that come from a set then have one order, so that shards and processes agree on the cases.
_HASH_SEED = {"PYTHONHASHSEED": "0"}


@contextlib.contextmanager
def importing_workers(kind: str, env: Environment, place: Place) -> Iterator[Callable[[], Worker]]:
    """Yield a function that starts a new worker, in which a suite's modules can be imported."""
    launch = Launch(place.python, cpus=(), threads=None, env=tuple((_HASH_SEED | env).items()), kind=kind)
    with Workspace() as workspace, contextlib.closing(Pool(workspace)) as pool:
        job = Open(Program(kind, None), place, str(workspace.data / "listing"), arm=0, threads=None, heap_seed=0)
        yield lambda: pool.start(Start(launch, job, _IMPORT_TIMEOUT), from_template=False)


@dataclass(frozen=True)
class Discovery:
    kind: str  # asv, pytest or tests
    target: str  # the benchmarks' file, folder or node id, from the top of the project
    environments: Sequence[Environment]
    keys: Mapping[str, float | None]  # the benchmark keys that all of its benchmarks get

    def collect(self, places: Sequence[Place], patterns: tuple[str, ...], limit: float | None) -> tuple[Benchmark, ...]:
        """Return the benchmarks, with their cases in each environment. `limit` is the timeout of each import.

        The cases of the first environment have their plain names. The others name the variables that differ from it.
        """
        first, benchmarks = self.environments[0], dict[str, Benchmark]()
        for env in self.environments:
            differing = {name: [env.get(name)] for name in first | env if env.get(name) != first.get(name)}
            for found in {one.name: one for one in self._find(env, places, patterns, limit)}.values():
                known = benchmarks.get(found.name) or self._benchmark(found)
                table = known.table.model_copy(update={"params": [*known.table.params, found.params | differing]})
                benchmarks[found.name] = replace(known, table=table, variables=(*known.variables, *differing))
        return tuple(benchmarks.values())

    def _benchmark(self, found: Found) -> Benchmark:
        own = {"params": [], "tags": list(found.tags), "timeout": found.timeout or self.keys.get("timeout")}
        table, env = BenchmarkTable().model_copy(update={**self.keys, **own}), self.environments[0]
        program = Program(self.kind, Discovered(self.target, found), shared=f"{self.kind}: {found.module}")
        title = f"cannot be imported: {mask_message(found.error)}" if found.error else found.title
        candidate = Candidate("python", env=_HASH_SEED | env if found.needs_hash_seed else env)
        return Benchmark(found.name, table, None, None, (Entry(candidate, program),), title, bool(found.error))

    def _find(
        self, env: Environment, places: Sequence[Place], patterns: tuple[str, ...], limit: float | None
    ) -> list[Found]:
        """Return the last side's benchmarks. A module that fails there gets its rows' names from an earlier side."""
        unwanted = _ruled_out(places[-1].helpers, patterns)
        list_on = functools.partial(self._list_on, env, limit or _IMPORT_TIMEOUT)
        found = list_on(places[-1], unwanted) or (list_on(places[-1], []) if unwanted else [])
        for place in reversed(places[:-1]):
            if failed := [one.module for one in found if one.error]:
                fine = {one.module for one in found if not one.error and not one.module.endswith("__init__.py")}
                earlier = list_on(place, [*unwanted, *fine])
                rescued = [one for one in earlier if not one.error and lies_in(one.module, failed)]
                found = [one for one in found if not any(lies_in(other.module, [one.module]) for other in rescued)]
                found += rescued
        if not found:
            if self.kind == TESTS:
                raise PerfkitError(f"{self.target}: has no tests that pytest would run")
            hint = "to time ordinary tests, write `tests:` before the path" if self.kind == "pytest" else None
            raise PerfkitError(f"{self.target}: has no benchmarks that {self.kind} would run", hint)
        module, _, node = self.target.partition("::")
        if node and re.search("ERROR: not found: |no match in any of", found[0].error or ""):
            hint = "name only the file, with --list, to see its benchmarks"
            raise PerfkitError(f"{module}: has no test `{node}`", hint)
        return found

    def _list_on(self, env: Environment, timeout: float, place: Place, unwanted: list[str]) -> list[Found]:
        """Return one side's benchmarks. After a module ends the worker or hangs, a new worker lists the others."""
        fatal: dict[str, Found] = {}
        with importing_workers(self.kind, env, place) as start_worker:
            while True:
                importing = None
                try:
                    with contextlib.closing(start_worker()) as worker:
                        reply = worker.ask(ListBenchmarks(self.target, [*unwanted, *fatal]))
                        worker.timeout = timeout
                        while isinstance(reply, Importing):
                            interrupts.check()
                            importing = reply
                            reply = worker.await_reply("the import")
                        learn_variables(reply.environment)
                        return [*reply.found, *fatal.values()]
                except RowEnded as reason:
                    last_words = (reason.traceback or "").splitlines()[-1:] if reason.code == "crash" else []
                    cause = ": ".join([str(reason), *last_words])
                    if not importing:
                        problem = f"its benchmarks cannot be listed with {place.python}"
                        raise PerfkitError(f"{self.target}: {problem}: {cause}") from None
                    fatal[importing.module] = Found(importing.name, importing.module, error=cause)


def _ruled_out(files: Sequence[str], patterns: tuple[str, ...]) -> list[str]:
    """Return the modules that need no import, because every pattern names another one, as `bench_io.Read` does."""
    stems = {name: Path(name).stem for name in files if name.endswith(".py") and Path(name).stem != "__init__"}
    named = [set(re.findall(r"(\w+)\.", pattern.partition("[")[0])) & {*stems.values()} for pattern in patterns]
    wanted = set[str]().union(*named)
    return [name for name, stem in stems.items() if stem not in wanted] if named and all(named) else []
