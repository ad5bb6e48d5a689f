"""Listing an asv or pytest suite, by importing it in a worker."""

import contextlib
import functools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from perfkit._errors import PerfkitError
from perfkit.processes.pool import Launch, Pool, Start
from perfkit.processes.workers import RowEnded
from perfkit.processes.workspace import Workspace
from perfkit.protocol.listing import Importing, ListBenchmarks
from perfkit.protocol.messages import Open
from perfkit.protocol.specs import Discovered, Found, Place, Program
from perfkit.results.masking import mask_message
from perfkit.suite import ordinary_tests
from perfkit.suite.model import Benchmark, Candidate, Entry, Environment
from perfkit.suite.schema import BenchmarkTable

# For each module, unless --timeout says otherwise. Some build their data as they are imported.
_TIMEOUT = 600.0
# Parameters that come from a set then have one order, so that shards and processes agree on the cases.
_HASH_SEED = {"PYTHONHASHSEED": "0"}


def discover(
    kind: str,
    target: str,
    timeout: float | None,
    environments: Sequence[Environment],
    places: Sequence[Place],
    patterns: tuple[str, ...],
    limit: float | None,
) -> tuple[Benchmark, ...]:
    """Return the benchmarks, with their cases in each environment.

    The cases of the first environment have their plain names. The others name the variables that differ from it.
    """
    first, benchmarks = environments[0], dict[str, Benchmark]()
    for env in environments:
        differing = {name: [env.get(name)] for name in first | env if env.get(name) != first.get(name)}
        for found in {one.name: one for one in _find(kind, target, env, places, patterns, limit)}.values():
            known = benchmarks.get(found.name) or _benchmark(kind, target, timeout, first, found)
            table = known.table.model_copy(update={"params": [*known.table.params, found.params | differing]})
            benchmarks[found.name] = replace(known, table=table, variables=(*known.variables, *differing))
    return tuple(benchmarks.values())


def _find(
    kind: str, target: str, env: Environment, places: Sequence[Place], patterns: tuple[str, ...], limit: float | None
) -> list[Found]:
    """Return the last side's benchmarks. A module that fails there is listed on an earlier side, to name its rows."""
    unwanted = _ruled_out(places[-1].helpers, patterns)
    list_on = functools.partial(_list_on, kind, target, _HASH_SEED | env, limit or _TIMEOUT)
    found = list_on(places[-1], unwanted) or (list_on(places[-1], []) if unwanted else [])
    for place in reversed(places[:-1]):
        if failed := [one.module for one in found if one.error]:
            fine = {one.module for one in found if not one.error and not one.module.endswith("__init__.py")}
            earlier = list_on(place, [*unwanted, *fine])
            rescued = [one for one in earlier if not one.error and _lies_in(one.module, failed)]
            found = [one for one in found if not any(_lies_in(other.module, [one.module]) for other in rescued)]
            found += rescued
    if not found:
        if kind == ordinary_tests.KIND:
            raise PerfkitError(f"{target}: has no tests that pytest would run")
        hint = "to time ordinary tests, write `tests:` before the path" if kind == "pytest" else None
        raise PerfkitError(f"{target}: has no benchmarks that {kind} would run", hint)
    module, _, node = target.partition("::")
    if node and re.search("ERROR: not found: |no match in any of", found[0].error or ""):
        raise PerfkitError(f"{module}: has no test `{node}`", "name only the file, with --list, to see its benchmarks")
    return found


def _ruled_out(files: Sequence[str], patterns: tuple[str, ...]) -> list[str]:
    """Return the modules that need no import, because every pattern names another one, as `bench_io.Read` does."""
    stems = {name: Path(name).stem for name in files if name.endswith(".py") and Path(name).stem != "__init__"}
    named = [set(re.findall(r"(\w+)\.", pattern.partition("[")[0])) & {*stems.values()} for pattern in patterns]
    wanted = set[str]().union(*named)
    return [name for name, stem in stems.items() if stem not in wanted] if named and all(named) else []


def _lies_in(module: str, outer: list[str]) -> bool:
    return any(Path(module).is_relative_to(name.removesuffix("__init__.py")) for name in outer)


def _benchmark(kind: str, target: str, timeout: float | None, env: dict[str, str], found: Found) -> Benchmark:
    table = BenchmarkTable().model_copy(
        update={"params": [], "timeout": found.timeout or timeout, "tags": list(found.tags)}
    )
    program = Program(kind, Discovered(target, found), shared=f"{kind}: {found.module}")
    title = f"cannot be imported: {mask_message(found.error)}" if found.error else found.title
    candidate = Candidate("python", env=_HASH_SEED | env if found.needs_hash_seed else env)
    return Benchmark(found.name, table, None, None, (Entry(candidate, program),), title, bool(found.error))


def _list_on(
    kind: str, target: str, env: dict[str, str], timeout: float, place: Place, unwanted: list[str]
) -> list[Found]:
    """Return the benchmarks of one side. After a module ends the worker or hangs, a new worker lists the others."""
    launch = Launch(place.python, cpus=(), threads=None, env=tuple(env.items()), kind=kind)
    fatal: dict[str, Found] = {}
    with Workspace() as workspace, contextlib.closing(Pool(workspace)) as pool:
        job = Open(Program(kind, None), place, str(workspace.data / "listing"), arm=0, threads=None, heap_seed=0)
        while True:
            importing = None
            try:
                with contextlib.closing(pool.start(Start(launch, job, _TIMEOUT), from_template=False)) as worker:
                    reply = worker.ask(ListBenchmarks(target, [*unwanted, *fatal]))
                    worker.timeout = timeout
                    while isinstance(reply, Importing):
                        importing = reply
                        reply = worker.await_reply("the import")
                    return [*reply, *fatal.values()]
            except RowEnded as reason:
                last_words = (reason.traceback or "").splitlines()[-1:] if reason.code == "crash" else []
                cause = ": ".join([str(reason), *last_words])
                if not importing:
                    raise PerfkitError(
                        f"{target}: its benchmarks cannot be listed with {place.python}: {cause}"
                    ) from None
                fatal[importing.module] = Found(importing.name, importing.module, error=cause)
